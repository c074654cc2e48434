"""One progress bar for a whole call, shown only in a terminal or a notebook."""

import io
import sys
from html import escape
from typing import Any

from tqdm import tqdm

_LONG_SECONDS = 60  # A shorter wait needs no warning.
_FORMAT = "{desc} {bar} {n_fmt}/{total_fmt} {unit}, {elapsed} spent, {remaining} left"


class _NotebookBar(tqdm):
    """Draws in one updating output, and needs no widget extension."""

    _handle: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        from IPython.display import display

        text = self.format_meter(**self.format_dict | {"bar_format": _FORMAT.replace("{bar} ", "")})
        html = f'<progress value="{self.n}" max="{self.total or 1}"></progress> {escape(text)}'
        bundle = {"text/plain": ""} if msg == "" else {"text/html": html, "text/plain": text}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
        return True


class Progress:
    """Counts tasks, such as fits. The total grows as the work reveals itself."""

    def __init__(self, enabled: bool, noun: str = "tasks") -> None:
        self._enabled = enabled
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        options = {"total": 0, "leave": False, "bar_format": _FORMAT, "smoothing": 0.05}
        options["unit"] = noun
        if enabled and hasattr(shell, "kernel"):
            self._bar = _NotebookBar(file=io.StringIO(), mininterval=0.3, **options)
        else:
            self._bar = tqdm(disable=None if enabled else True, dynamic_ncols=True, **options)

    def describe(self, text: str) -> None:
        """Say what is being worked on."""
        self._bar.set_description_str("".join(c if c.isprintable() else " " for c in text))

    def expect(self, count: int) -> None:
        """Add tasks to the total."""
        self._bar.total += count
        self._bar.refresh()

    def advance(self) -> None:
        """Count a finished task."""
        self._bar.update()

    def announce(self, fits: int, seconds: float, advice: str | None) -> None:
        """Say what lies ahead, if it is long or there is advice, in a batch job's log too.

        ``seconds`` is 0 when no fit has been timed, as with a supplied trace.
        """
        if self._enabled and (seconds > _LONG_SECONDS or advice):
            time = f", about {max(1, round(seconds / 60)):,} min" if seconds else ""
            tqdm.write(f"bayescv: {fits:,} fits ahead{time}. {advice or ''}".strip(), sys.stderr)

    def close(self) -> None:
        """Remove the bar."""
        self._bar.close()
