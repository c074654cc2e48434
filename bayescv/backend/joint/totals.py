"""Find the support of a joint density, by totalling a few of its cells at trial parameters."""

from collections.abc import Sequence

import numpy as np

from bayescv.backend.joint.density import JointDensity, State, Terms
from bayescv.backend.joint.supports import Support
from bayescv.backend.joint.tabulation import ACCURACY, Nodes, tabulate
from bayescv.backend.reading.normalisation import NARROWING


def support_of_steps(
    steps: Terms, y: np.ndarray, supports: Sequence[Support], points: np.ndarray
) -> Support | None:
    """Return the first support over which the steps total 1, if there is one."""

    def first(*, is_discrete: bool) -> Support | None:
        tried = (each for each in supports if each.is_discrete == is_discrete)
        tried = (each for each in tried if _may_hold_all(steps, y, each, points[0]))
        return next((each for each in tried if _total_one(steps, y, each, points)), None)

    whole, continuous = first(is_discrete=True), first(is_discrete=False)
    if whole and continuous:  # A wide density sums to 1 over the integers too, but no narrow one.
        narrow = points[:1] + NARROWING * ~steps.inputs.discrete
        if _total_one(steps, y, continuous, narrow) and not _total_one(steps, y, whole, narrow):
            return continuous
    return whole or continuous


def has_conditionals(density: JointDensity, points: np.ndarray) -> bool:
    """Say whether each value has a distribution given the others, and could have been another."""
    cells, state = _tried_cells(density.y), State(points, np.tile(density.y, (len(points), 1)), {})
    logs = density.conditionals(state, cells, np.ones(1, bool)).at(density.y[cells])
    return bool(np.isfinite(logs).all() and logs.any())


def _tried_cells(y: np.ndarray) -> np.ndarray:
    return np.unique([0, 1, len(y) // 2, len(y) - 1, y.argmin(), y.argmax()])


def _total_one(steps: Terms, y: np.ndarray, support: Support, points: np.ndarray) -> bool:
    cells = _tried_cells(y)

    def own_step(which: np.ndarray, values: np.ndarray) -> np.ndarray:
        draws, changed = np.divmod(which, len(cells))
        responses = np.where(cells[changed, None] == np.arange(len(y)), values[:, None], y)
        return steps(State(points[draws], responses, {}))[None, range(len(which)), cells[changed]]

    table = tabulate(own_step, Nodes.around(np.tile(y[cells], len(points)), y, support))
    # A trial point may make a series explode, so a step need have a total at only one of them.
    errors = np.fmax.reduce(np.abs(table.log_totals).reshape(len(points), -1))
    return bool((errors < ACCURACY).all())


def _may_hold_all(steps: Terms, y: np.ndarray, support: Support, point: np.ndarray) -> bool:
    """Rule out the data's own range of whole numbers, unless they are all the classes there are.

    Counts may come near to a total of 1 on that range, but only classes reach it exactly.
    """
    if not support.is_discrete or support.high == np.inf:
        return True
    if np.ptp(y) > len(y):
        return False
    classes = np.arange(support.low, support.high + 1)
    responses = np.column_stack([np.tile(y[:-1], (len(classes), 1)), classes])
    return bool(abs(np.exp(steps.at_point(point, responses)[:, -1]).sum() - 1) < 1e-9)
