"""ROC, calibration and decision curves, with a line for each model."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bayescv.checking import classifiers
from bayescv.checking.findings import departures
from bayescv.checking.pairs import events_of
from bayescv.checking.smoothing import smoother
from bayescv.errors import naming
from bayescv.records import Record
from bayescv.report.plots.canvas import GREY, WIDTH, Picture, Size, distinct, plain

_MOST_BANDS = 3  # More would hide each other.
_STYLES = ["-", "--", "-.", ":"]  # Tell lines apart once the ten colours are used up.
_NEAR_SQUARE = (WIDTH - 1, 5.2)


def roc(
    ax: Axes,
    records: Mapping[str, Record],
    *,
    response: str | None = None,
    time: float | None = None,
) -> Size:
    """Draw each model's ROC curve, from pairs of rows that were held out together."""
    table = classifiers.auc_table(records, response, time)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle="--")
    for (name, record), (prefix, style) in zip(records.items(), _lines(records), strict=True):
        rates = classifiers.roc_curve(record, events_of(record, response, time, "An ROC curve"))
        auc, se = table.loc[name, ["auc", "se"]]
        ax.plot(*rates, label=f"{prefix}AUC {auc:.3f} (se {se:.3f})", **style)
    ax.set(
        title=f"Held-out ROC curve{_by(time)}",
        xlabel="false positive rate (1 − specificity)",
        ylabel="true positive rate (sensitivity)",
    )
    return _with_legend(ax)


def calibration(ax: Axes, records: Mapping[str, Record], *, response: str | None = None) -> Size:
    """Draw how often the event happened, against its held-out probability."""
    top = 0.0
    for (name, record), (prefix, style) in zip(records.items(), _lines(records), strict=True):
        with naming(name):
            found = classifiers.binary_residuals(record, response)
        # A weak model's probabilities span too little for a curve with many bends.
        smooth = smoother(found.prediction, worth=found.signal)
        fitted = classifiers.calibration(found)
        excess, margin = smooth.with_margins(departures(found, found.y - found.prediction))
        low, share, high = np.clip(smooth.x + excess + np.outer([-1, 0, 1], margin), 0, 1)
        terms = [f"{term} {v:z.2f} (se {se:.2f})" for term, (v, se) in fitted.dropna().iterrows()]
        label, color = prefix + ", ".join(terms), style["color"]
        if not smooth.is_curve:
            errors = [share - low, high - share]
            ax.errorbar(smooth.x, share, errors, fmt="o", ms=4, color=color, label=label)
        else:
            ax.plot(smooth.x, share, label=label, **style)
            if len(records) <= _MOST_BANDS:
                ax.fill_between(smooth.x, low, high, color=color, alpha=0.15, linewidth=0)
        top = max(top, high.max(), smooth.x.max())
    top = min(1.1 * top, 1)
    ax.plot([0, top], [0, top], color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    event = _of_event(records, response, None, "A calibration curve")
    ax.set(
        title="Calibration of the held-out probabilities",
        xlabel=f"held-out probability{event}",
        ylabel="observed share" + ", with 95% band" * (len(records) <= _MOST_BANDS),
    )
    return _with_legend(ax)


def decision(
    ax: Axes,
    records: Mapping[str, Record],
    *,
    response: str | None = None,
    time: float | None = None,
    thresholds: ArrayLike | None = None,
) -> Size:
    """Draw the net benefit of acting on each model, and of treating all the rows or none."""
    if thresholds is None:
        chances = [events_of(r, response, time, "Net benefit").chance for r in records.values()]
        thresholds = np.linspace(0, min(1.1 * np.nanquantile(chances, 0.99), 0.99), 100)
    table = classifiers.net_benefit(records, thresholds, response, time).sort_index()
    for name, (prefix, style) in zip(records, _lines(records), strict=True):
        ax.plot(table[name], label=prefix.removesuffix(": ") or "model", **style)
    ax.plot(table[classifiers.TREAT_ALL], color=GREY, lw=1, linestyle="--", label="treat all")
    ax.axhline(0, color="black", linewidth=0.8, label="treat none")
    if (top := table.to_numpy().max()) > 0:
        ax.set_ylim(-0.2 * top, 1.08 * top)
    ax.set(
        title=f"Held-out decision curve{_by(time)}",
        xlabel="threshold probability" + _of_event(records, response, time, "Net benefit"),
        ylabel="net benefit, in true positives for each row",
    )
    return _with_legend(ax, columns=3)


def _of_event(
    records: Mapping[str, Record], response: str | None, time: float | None, purpose: str
) -> str:
    """Name the class that every model takes as the event, unless it is just 1."""
    first, *_ = classifiers.common_events(records, response, time, purpose).values()
    classes = first.predictive.response.classes
    return "" if classes in ((), ("0", "1")) else f" of '{plain(classes[1], 24)}'"


def _by(time: float | None) -> str:
    return "" if time is None else f", for an event by time {time:g}"


def _lines(records: Mapping[str, Record]) -> list[tuple[str, dict]]:
    """Return the start of each model's entry in the legend, and the style of its line."""
    return [
        (f"{name}: " if name else "", {"color": f"C{i}", "linestyle": _STYLES[i // 10 % 4]})
        for i, name in enumerate(distinct(list(records), 24))
    ]


def _with_legend(ax: Axes, columns: int = 1) -> Size:
    """Add the legend, below our own figure, and return a size that leaves room for it."""
    handles = ax.get_legend_handles_labels()[0]
    if isinstance(ax.figure, Picture):
        options = {"ncols": columns, "frameon": False, "fontsize": "small"}
        ax.figure.legend(handles=handles, loc="outside lower center", **options)
    else:
        ax.legend(handles=handles, fontsize="small")
    return _NEAR_SQUARE[0], _NEAR_SQUARE[1] - 0.8 + 0.2 * len(handles) / columns
