"""Which rows each fold trains on and scores."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayescv.records import Plan, Record
from bayescv.report.plots.canvas import ORANGE, WIDTH, Size
from bayescv.report.plots.marks import legend, plain

_ROLES = {"unused": "#f0f0f0", "training": "#9fc0e0", "scored": ORANGE}
_UNUSED, _TRAINING, _SCORED = range(3)
_MOST_FOLDS, _MOST_COLUMNS = 30, 250


def folds(ax: Axes, record: Record) -> Size:
    """Draw a strip for each fold, or for an even sample of them."""
    plan = record.plan
    shown = np.linspace(0, plan.n_folds - 1, min(plan.n_folds, _MOST_FOLDS)).round().astype(int)
    order, sequence = _row_order(plan)
    strips = np.array([_strip(plan, fold, order) for fold in shown])
    extent = (-0.5, len(order) - 0.5, len(shown) - 0.5, -0.5)
    colours = ListedColormap(list(_ROLES.values()))
    ax.imshow(strips, colours, vmin=0, vmax=2, aspect="auto", interpolation="none", extent=extent)
    ax.hlines(np.arange(len(shown) - 1) + 0.5, *extent[:2], color="white", linewidth=1.5)
    ticks = range(0, len(shown), -(-len(shown) // 15))
    ax.set_yticks(ticks, [f"{shown[tick]:,}" for tick in ticks])
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.spines[:].set_visible(False)
    ax.set(
        title=fill(f"Folds: {plain(plan.design, 120)}", 64),
        xlabel=f"rows, {sequence}",
        ylabel="fold" if len(shown) == plan.n_folds else f"fold ({len(shown)} of {plan.n_folds:,})",
    )
    roles = [Patch(color=color, label=role) for role, color in _ROLES.items()]
    legend(ax, [roles[role] for role in np.unique(strips)])
    return WIDTH, 2.0 + min(0.16 * len(shown), 2.5)


def _row_order(plan: Plan) -> tuple[np.ndarray, str]:
    n_rows = len(plan.usable)
    if plan.time is not None:
        return plan.time.argsort(kind="stable"), "in time order"
    if n_rows <= _MOST_COLUMNS or plan.predicts == "future":
        return np.arange(n_rows), "in data order"
    first_fold = np.full(n_rows, plan.n_folds)
    np.minimum.at(first_fold, plan.scored.values, plan.fold[plan.scored.owners])
    return first_fold.argsort(kind="stable"), "sorted by the fold that scores them"


def _strip(plan: Plan, fold: int, order: np.ndarray) -> np.ndarray:
    """Return the roles of evenly spaced rows, always showing at least one that is scored."""
    roles = np.where(plan.train(fold), _TRAINING, _UNUSED)
    roles[plan.scored.take(plan.scorings(fold)).values] = _SCORED
    roles, n_columns = roles[order], min(len(order), _MOST_COLUMNS)
    strip = roles[np.arange(n_columns) * len(order) // n_columns]
    if _SCORED not in strip:
        strip[roles.argmax() * n_columns // len(order)] = _SCORED
    return strip
