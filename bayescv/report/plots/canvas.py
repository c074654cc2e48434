"""The figure, and dots and labels that stay legible for any number of units and any name."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from bayescv.report.text import printable

type Size = tuple[float, float]

WIDTH = 7.0  # Inches: the text width of a page.
HEIGHT, HEIGHT_WITH_LEGEND = 4.0, 4.3  # A legend takes one line below the axes.
# Blue against orange can be told apart with any common kind of colour blindness.
BLUE, ORANGE, GREY, PALE = "#2a6fb0", "#d9730d", "#666666", "#d9dde2"
_LINE = 0.06  # The height of a line of text, as a share of the axes.
_LETTER = 0.014  # The width of a letter, likewise.
# The thin line from a name to its point.
_LEADER = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}


class Picture(Figure):
    """A figure that pyplot does not own, so that it is shown once and freed like any object."""

    def show(self, warn: bool = True) -> None:
        """Open the figure in a window, or display it in the middle of a notebook cell."""
        from matplotlib import pyplot

        if self.canvas.manager is None or not pyplot.fignum_exists(self.canvas.manager.num):
            pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_axes() -> Axes:
    """Return the only axes of a new figure."""
    ax = Picture((WIDTH, HEIGHT), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(label: object, width: int = 32) -> str:
    """Make a user's label literal text, cutting out its middle if it is long."""
    parts = label if isinstance(label, tuple) else (label,)
    text = printable(", ".join(str(part).removesuffix(" 00:00:00") for part in parts))
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text.replace("$", r"\$")


def distinct(labels: Sequence[object], width: int) -> list[str]:
    """Shorten names, but less so where that would make two of them the same."""
    for allowed in range(width, 2 * width + 1, 4):
        names = [plain(label, allowed) for label in labels]
        if len(set(names)) == len(names):
            break
    return names


def density(n: int) -> dict[str, Any]:
    """Return the style of ``n`` dots: smaller and fainter as they grow many."""
    return {
        "s": np.clip(250 / np.sqrt(max(n, 1)), 3, 28),
        "alpha": np.clip(25 / np.sqrt(max(n, 1)), 0.25, 0.9),
        "linewidths": 0,
        "rasterized": n > 1000,
    }


def pin_infinite(ax: Axes, x: np.ndarray, y: np.ndarray, color: str) -> np.ndarray:
    """Mark infinite values at the edges of the axes, and return where every value now stands."""
    low, high = ax.get_ylim()
    gap = 0.08 * (high - low)
    for value, edge, marker in [(-np.inf, low - gap, "v"), (np.inf, high + gap, "^")]:
        if (beyond := y == value).any():
            ax.scatter(x[beyond], np.full(beyond.sum(), edge), marker=marker, color=color)
    return np.clip(y, low - gap, high + gap)


def name_points(ax: Axes, x: np.ndarray, y: np.ndarray, names: Mapping[int, str]) -> None:
    """Ring the points at the given positions, and name each where it hides the least."""
    ax.scatter(x[[*names]], y[[*names]], s=45, facecolors="none", edgecolors=GREY, linewidths=0.6)
    ax.autoscale_view()
    shares = (ax.transData - ax.transAxes).transform(np.column_stack([x, y]))
    taken: list[Bbox] = []
    for point, name in names.items():
        slots = _slots(shares[point], _LETTER * len(name))
        costs = [
            100 * slot.count_overlaps(taken) + min(slot.count_contains(shares), 20)
            for slot in slots
        ]
        taken.append(slot := slots[np.argmin(costs)])
        leftwards = bool(slot.x0 < shares[point, 0])
        ax.annotate(
            name,
            (x[point], y[point]),
            (slot.x1 if leftwards else slot.x0, slot.y0 + _LINE / 2),
            textcoords="axes fraction",
            ha="right" if leftwards else "left",
            va="center",
            fontsize="small",
            arrowprops={**_LEADER, "relpos": (int(leftwards), 0.5)},
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
        ).set_in_layout(False)


def _slots(point: np.ndarray, length: float) -> list[Bbox]:
    """List the places inside the axes for a name of this length, the nearest to the point first."""
    across, up = point
    starts = [across + 0.025, across - 0.025 - length]
    fitting = [start for start in starts if 0 <= start <= 1 - length] or [starts[int(across > 0.5)]]
    bottoms = up + _LINE / 2 * (np.array(sorted(range(-34, 35), key=abs)) - 1)
    return [
        Bbox.from_bounds(start, bottom, length, _LINE)
        for bottom in bottoms[(bottoms >= 0) & (bottoms <= 1 - _LINE)]
        for start in fitting
    ]


def legend(ax: Axes, handles: list[Any] | None = None) -> None:
    """Put the legend below our own figure, where it hides nothing, or inside a user's axes."""
    entries = handles or ax.get_legend_handles_labels()[0]
    if isinstance(ax.figure, Picture):
        ax.figure.set_figheight(HEIGHT_WITH_LEGEND)
        ax.figure.legend(
            handles=entries, loc="outside lower center", ncols=4, frameon=False, fontsize="small"
        )
    else:
        ax.legend(handles=entries, fontsize="small")


def dot(color: str, label: str) -> Line2D:
    """Return a legend entry that stays visible however faint the plotted dots are."""
    return Line2D([], [], color=color, label=label, marker="o", markersize=4, linestyle="")
