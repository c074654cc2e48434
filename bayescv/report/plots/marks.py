"""Dots and labels that stay legible for any number of units and any name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayescv.report.plots.canvas import GREY, Picture
from bayescv.report.text import printable

_LINE = 0.06  # The height of a line of text, as a share of the axes.
_LETTER = 0.012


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


def name_points(ax: Axes, x: np.ndarray, y: np.ndarray, names: Iterable[str]) -> None:
    """Write a name beside each point, stepping aside from the names already written."""
    ax.scatter(x, y, s=45, facecolors="none", edgecolors=GREY, linewidths=0.6)
    ax.autoscale_view()
    points = np.column_stack([x, y])
    shares = (ax.transData - ax.transAxes).transform(points)
    taken: list[tuple[float, float, float]] = []
    for name, point, (across, up) in zip(names, points, shares, strict=True):
        leftwards, length = across > 0.6, _LETTER * len(name)
        anchor = across + (-0.025 if leftwards else 0.025)
        start = anchor - length * leftwards
        step = _LINE / 2 if up < 0.8 else -_LINE / 2
        up += 1.5 * step
        while any(a < start + length and start < b and abs(up - c) < _LINE for a, b, c in taken):
            up += step
        taken.append((start, start + length, up))
        ax.annotate(
            name,
            tuple(point),
            (anchor, up),
            textcoords="axes fraction",
            ha="right" if leftwards else "left",
            va="center",
            fontsize="small",
            arrowprops={
                "arrowstyle": "-",
                "color": GREY,
                "linewidth": 0.5,
                "relpos": (int(leftwards), 0.5),
                "shrinkA": 0,
            },
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
        ).set_in_layout(False)


def legend(ax: Axes, handles: list[Any] | None = None) -> None:
    """Put the legend below our own figure, where it hides nothing, or inside a user's axes."""
    entries = handles or ax.get_legend_handles_labels()[0]
    if isinstance(ax.figure, Picture):
        ax.figure.legend(
            handles=entries, loc="outside lower center", ncols=4, frameon=False, fontsize="small"
        )
    else:
        ax.legend(handles=entries, fontsize="small")


def dot(color: str, label: str) -> Line2D:
    """Return a legend entry that stays visible however faint the plotted dots are."""
    return Line2D([], [], color=color, label=label, marker="o", markersize=4, linestyle="")
