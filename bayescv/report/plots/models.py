"""Every model of a comparison, or of a search, side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from bayescv.comparison import Ranking, predictions
from bayescv.comparison.estimates import expected_loss, training_loss
from bayescv.records import Record
from bayescv.report.plots.canvas import (
    BLUE,
    GREY,
    HEIGHT_WITH_LEGEND,
    ORANGE,
    WIDTH,
    Size,
    distinct,
    legend,
    name_points,
    pin_infinite,
    plain,
)

_MOST_NAMED = 8  # More names than this cover the lines.


def ranking(ax: Axes, ranked: Ranking) -> Size:
    """Draw each model's paired difference from the best, with one and two standard errors."""
    if ranked.is_log:
        gap, error = ranked.overview[["elpd_diff", "diff_se"]].to_numpy().T
        ax.set_xlabel("elpd − best elpd, in nats (higher is better)")
    else:
        gap, error = ranked.table[["diff", "diff_se"]].to_numpy().T
        ax.set_xlabel(f"{plain(ranked.loss.title, 40)} − best (lower is better)")
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    for row, record in enumerate(ranked.records.values()):
        color = BLUE if record.reliable else ORANGE
        if np.isfinite(ranked.table["loss"].iloc[row]):
            reach = np.array([2, 1]) * error[row]
            ax.hlines(
                [row, row], gap[row] - reach, gap[row] + reach, colors=color, linewidths=[1, 3]
            )
            ax.plot(gap[row], row, "o", color=color, markerfacecolor="white", markeredgewidth=1.5)
        else:
            note = "elpd is −∞" if ranked.is_log else "infinite loss"
            ax.text(0.03, row, note, transform=ax.get_yaxis_transform(), va="center", color=ORANGE)
    names = [
        name if record.reliable else f"{name} (unreliable)"
        for name, record in zip(distinct(ranked.names, 32), ranked.records.values(), strict=True)
    ]
    _spread_the_leaders(ax, np.abs(gap) + 2 * error)
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(axis="y", alpha=0.25)
    ax.set_title("Ranking, with 1 and 2 paired standard errors")
    return WIDTH + 0.03 * max(map(len, names)), 1.6 + 0.28 * len(names)


def _spread_the_leaders(ax: Axes, reach: np.ndarray) -> None:
    """Compress the axis far from zero, where a hopeless model would otherwise squash the rest."""
    reach = reach[np.isfinite(reach) & (reach > 0)]
    if reach.size and reach.max() > 30 * reach[0]:
        near = 10 ** np.ceil(np.log10(max(reach[0], reach.max() / 1e5)))
        ax.set_xscale("symlog", linthresh=near)
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.set_xlabel(f"{ax.get_xlabel()}\nlogarithmic beyond {near:,g}")


def complexity(ax: Axes, ranked: Ranking) -> None:
    """Draw the loss on training and on held-out data against each model's complexity."""
    records = list(ranked.records.values())
    x = np.array([predictions.complexity(record) for record in records], dtype=float)
    held_out, error = ranked.table[["loss", "diff_se"]].to_numpy().T
    training = np.array([training_loss(record, ranked.loss) for record in records])
    order = np.argsort(x, kind="stable")
    ax.plot(x[order], training[order], "s--", color=ORANGE, markersize=4, label="training")
    label = "held out, ± 1 paired standard error"
    ax.errorbar(x[order], held_out[order], error[order], fmt="o-", color=BLUE, lw=1, label=label)
    shown = pin_infinite(ax, x, held_out, BLUE)
    named = np.flatnonzero(np.isfinite(x))
    if len(named) > _MOST_NAMED:
        named = named[(named == 0) | np.isinf(held_out[named])][:_MOST_NAMED]
    names = {int(i): plain(ranked.names[i], 24) for i in named}
    for i in names:
        if np.isinf(held_out[i]):
            names[i] += " (∞)"
        elif i == 0:
            names[i] += " (best)"
    ax.margins(0.08)
    # Unnamed points along both lines keep the names off them.
    along = np.linspace(*ax.get_xlim(), 100)
    lines = [
        np.interp(along, x[order], loss[order], np.nan, np.nan) for loss in (held_out, training)
    ]
    name_points(ax, np.concatenate([x, along, along]), np.concatenate([shown, *lines]), names)
    own = any(record.complexity is not None for record in records)
    ax.set(
        title="Loss against complexity",
        xlabel="complexity" if own else "effective number of parameters",
        ylabel=f"mean {plain(ranked.loss.title, 40)}",
    )
    legend(ax)


def search(ax: Axes, ranked: Ranking, added: Mapping[str, str], chosen: str, test: Record) -> Size:
    """Draw the loss of the best model of each size, beside the honest loss of the search."""
    names = list(added)
    loss, error = ranked.table.loc[names, ["loss", "diff_se"]].to_numpy().T
    sizes = np.array([ranked.records[name].complexity for name in names], int)
    ax.errorbar(sizes, loss, error, fmt="o-", color=BLUE, lw=1, label="± 1 paired standard error")
    shown, at = pin_infinite(ax, sizes, loss, BLUE), names.index(chosen)
    ax.scatter(sizes[at], shown[at], 160, facecolors="none", edgecolors=ORANGE, label="chosen")
    # Log scores of a row, a group and a forecast window cannot share an axis.
    units = {(p.unit_noun, p.scores_single_rows) for p in (ranked.plan, test.plan)}
    if len(units) == 1 or not ranked.is_log:
        tested = expected_loss(test, ranked.loss)
        label = "nested estimate" if test.plan.n_folds > 1 else "test set"
        ax.axhline(tested, color=GREY, linestyle="--", linewidth=1, label=label)
    labels = [f"+ {plain(term, 20)}" if term else "none" for term in added.values()]
    ax.set_xticks(sizes, labels, rotation=45, ha="right", rotation_mode="anchor")
    ax.set(
        title="The best model of each size",
        xlabel="terms, in the order in which they were added",
        ylabel=f"mean held-out {plain(ranked.loss.title, 40)}",
    )
    legend(ax)
    return max(WIDTH, 0.25 * len(names)), HEIGHT_WITH_LEGEND
