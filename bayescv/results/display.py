"""How every result shows itself."""

from abc import ABC, abstractmethod

from bayescv.report import html, text
from bayescv.report.summary import Summary


class Displayed(ABC):
    """Shown as text in a terminal and as HTML in a notebook."""

    @abstractmethod
    def _summaries(self) -> list[Summary]: ...

    def __repr__(self) -> str:
        return "\n\n".join(map(text.render, self._summaries()))

    def _repr_html_(self) -> str:
        return html.STYLE + "".join(map(html.render, self._summaries()))
