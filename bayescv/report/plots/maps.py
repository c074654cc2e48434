"""Maps of a spatial design: its folds, and a value at each unit."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from scipy.spatial import ConvexHull

from bayescv.errors import BayesCVError
from bayescv.records import Plan
from bayescv.records.sites import Sites, centres
from bayescv.report.plots.canvas import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    WIDTH,
    Size,
    density,
    dot,
    legend,
    plain,
)

_MOST_OUTLINED = 30  # With more blocks, their numbers would hide the rows.
SIZE = WIDTH, 5.4
_SIDES = LinearSegmentedColormap.from_list("sides", [ORANGE, PALE, BLUE])


def has_map(plan: Plan) -> bool:
    """Tell whether a plan has at least two coordinates. The first two are drawn."""
    return plan.sites is not None and len(plan.sites.names) > 1


def folds(ax: Axes, plan: Plan, fold: int | None) -> Size:
    """Colour the rows by their part in one fold, by default the most central; outline blocks."""
    places = _lay_out(ax, plan)
    middles = centres(places[plan.scored.values], plan.fold[plan.scored.owners])
    if fold is None:
        fold = int(np.linalg.norm(middles - middles.mean(axis=0), axis=1).argmin())
    if not isinstance(fold, int | np.integer) or not 0 <= fold < plan.n_folds:
        raise BayesCVError(f"fold={fold!r} must be a whole number from 0 to {plan.n_folds - 1}.")
    roles = [
        ("training", BLUE, np.flatnonzero(plan.train(fold))),
        ("unused", "#b4b8bd", plan.omitted[fold]),
        ("scored", ORANGE, plan.test_rows(fold)),
    ]
    for _, color, rows in roles:
        # A lone scored row must stand out among any number of others.
        style = density(len(places))
        if len(rows) == 1 and color == ORANGE:
            style.update(s=60, alpha=1)
        ax.scatter(*places[rows].T, color=color, **style)
    if 1 < plan.n_folds <= min(_MOST_OUTLINED, plan.n_units / 3) and len(plan.unit) == plan.n_units:
        for number, middle in enumerate(middles):
            _outline(ax, places[plan.test_rows(number)], middle, number)
    legend(ax, [dot(color, role) for role, color, rows in roles if len(rows)])
    ax.set_title(
        fill(f"Fold {fold:,} (of 0 to {plan.n_folds - 1:,}): {plain(plan.design, 120)}", 64)
    )
    return SIZE


def unit_values(
    ax: Axes, plan: Plan, values: np.ndarray, label: str, *, is_signed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Colour each unit by its value, and return where the units stand."""
    units = plan.scored.take(plan.first_scorings)
    x, y = centres(_lay_out(ax, plan)[units.values], units.owners).T
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    # The colours stop short of the most extreme units, which would leave the rest all alike.
    if is_signed:
        reach = np.quantile(np.abs(finite), 0.98) or 1.0
        colours = ScalarMappable(Normalize(-reach, reach), _SIDES)
    else:
        colours = ScalarMappable(Normalize(np.quantile(finite, 0.02), finite.max()), "viridis")
    order = np.argsort(np.abs(values) if is_signed else -values)  # The extremes go on top.
    shades = colours.to_rgba(np.clip(values[order], colours.norm.vmin, colours.norm.vmax))
    style = density(len(x))
    style.update(s=2 * style["s"], alpha=1)
    ax.scatter(x[order], y[order], color=shades, **style)
    extend = "both" if is_signed else "min"
    ax.figure.colorbar(colours, ax=ax, label=label, aspect=30, extend=extend)
    ax.apply_aspect()
    return x, y


def _lay_out(ax: Axes, plan: Plan) -> np.ndarray:
    """Give both axes one scale of distance, and return where each row stands."""
    sites = plan.sites
    assert sites is not None
    places, aspect = sites.coordinates[:, :2].copy(), 1.0
    if sites.degrees:
        places[:, 0] = _longitudes(sites, plan.usable)
        # Towards the poles a degree of longitude shrinks, but the map must keep some width.
        aspect = 1 / max(np.cos(np.radians(places[plan.usable, 1].mean())), 0.1)
    ax.set_aspect(aspect, adjustable="datalim")
    ax.ticklabel_format(useOffset=False)
    ax.set(xlabel=plain(sites.names[0], 60), ylabel=plain(sites.names[1], 60))
    return places


def _longitudes(sites: Sites, usable: np.ndarray) -> np.ndarray:
    """Count from -180 or from 0, so that sites on both sides of either meridian stay together."""
    given = sites.coordinates[:, 0]
    ways = [given, (given + 180) % 360 - 180, given % 360]
    spans = np.array([np.ptp(way[usable]) for way in ways])
    return ways[spans.argmin() if spans.min() < spans[0] / 2 else 0]


def _outline(ax: Axes, places: np.ndarray, middle: np.ndarray, number: int) -> None:
    if len(places) > 2 and np.linalg.matrix_rank(places - places[0]) == 2:
        corners = places[ConvexHull(places - middle, qhull_options="QJ").vertices]
        ax.fill(*corners.T, facecolor="none", edgecolor=GREY, linewidth=0.6)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    ax.text(middle[0], middle[1], str(number), ha="center", va="center", bbox=box)
