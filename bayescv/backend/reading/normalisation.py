"""Measure whether a likelihood is a density: take out its weights, and find its point masses."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Variable, clone_replace, graph_inputs
from pytensor.scalar import Add

from bayescv.backend.graphs import Inputs, is_array
from bayescv.backend.reading.curves import Curve, factorings, trial_points
from bayescv.backend.reading.distributions import is_derived, is_standard, parts_of
from bayescv.backend.reading.intervals import are_bins, interval_cells
from bayescv.backend.reading.quadrature import LARGE, TOLERANCE, Grid, jumps, nudge, share_an_end
from bayescv.backend.reading.terms import Term
from bayescv.errors import BayesCVError

# With no more distinct values than this, the response may be a set of codes, such as -1 and 1.
_MOST_CODES = 12
# How many arrays are tried as a Potential's response, or as a bound. Each try has its cost.
MOST_ARRAYS = 3
# A wide curve sums over the integers to what it integrates to. This shift of the unconstrained
# parameters divides scales and rates by 400, which tells a density from a probability.
NARROWING = -6
# Just beyond each margin that people use to test a float for equality.
_MARGINS = 2 * 10.0 ** np.arange(-15, -3)


class Verdict(Enum):
    """Whether a curve is a normalised density, or a probability, of the response."""

    DENSITY = auto()
    UNKNOWN = auto()
    NOT_A_DENSITY = auto()


class _Rule(Enum):
    """How a curve is totalled: over the integers, or over the real line."""

    SUM = auto()
    INTEGRAL = auto()


@dataclass(frozen=True, eq=False)
class Finding:
    """A verdict on a curve, with its masses as in ``Term``, or the total that it came to.

    That total ``is_steady`` if it was the same for every row and parameter value that was tried.
    It ``has_intervals`` if some rows give the probability of an interval.
    """

    verdict: Verdict
    masses: np.ndarray | None = None
    total: float = np.nan
    is_steady: bool = False
    has_intervals: bool = False


def normalised(term: Term, inputs: Inputs, *, is_vouched: bool, is_alone: bool) -> Term:
    """Return an observed variable's term with its weights apart and its masses marked.

    ``is_vouched`` is ``Candidate.normalized``, and ``is_alone`` says that nothing else is scored.

    Raises
    ------
    BayesCVError
        If it is not a density, with or without a factor taken out.
    """
    curve, rv = term.curve, term.distribution
    assert rv is not None
    if curve is None:
        return replace(term, is_checked=is_vouched or (is_standard(rv) and not term.is_wrapped))
    options = list(_weightings(curve, term.positions))
    if is_standard(rv):
        own = curve.with_graph(pm.logp(rv, curve.symbol)) if term.is_wrapped else curve
        for factor, rest in options:
            if rest is own or agree(rest.as_observed, own.as_observed):
                is_continuous = term.y.shape[1] == 1 and "float" in rv.dtype
                may_have_masses = is_continuous and len(list(parts_of(rv))) > 1
                masses = _jumping_cells(rest)[0][term.positions] * 1 if may_have_masses else None
                return _separated(term, factor, rest, masses)

    options = [(factor, _with_exact_points(rest, term)) for factor, rest in options]
    uneven = [_extremes(_values(factor, curve), term.positions) for factor, _ in options[1:]]
    findings = []
    for factor, rest in options:
        findings.append(examine(rest, term, np.array(uneven, int).ravel(), is_alone))
        if findings[-1].verdict is Verdict.DENSITY:
            return _separated(term, factor, rest, findings[-1].masses)
    for (factor, rest), finding in zip(options[1:], findings[1:], strict=True):
        if is_from_pymc(rest.graph) and (is_vouched or finding.verdict is Verdict.UNKNOWN):
            return replace(_separated(term, factor, rest, finding.masses), is_checked=is_vouched)
    if findings[0].verdict is Verdict.NOT_A_DENSITY and not (is_vouched or _is_baked_in(curve)):
        raise total_error(term.name, findings[0].total)
    is_checked = is_vouched or (is_derived(rv) and not term.is_wrapped)
    return replace(term, masses=findings[0].masses, is_checked=is_checked)


def _weightings(curve: Curve, cells: np.ndarray) -> Iterator[tuple[Variable | None, Curve]]:
    """Yield the factorings whose factor could be a weight for each element."""
    for factor, rest in factorings(curve.graph, curve.inputs):
        if factor is None:
            yield None, curve
        elif rest.broadcastable == curve.graph.broadcastable:
            weights = _values(factor, curve)[cells]
            if (np.isfinite(weights) & (weights >= 0)).all():
                yield factor, curve.with_graph(rest)


def _values(factor: Variable | None, curve: Curve) -> np.ndarray:
    """Evaluate a factor for each cell."""
    spread = pt.broadcast_to(factor, curve.inputs.shape_of(curve.graph))
    return curve.with_graph(spread).at(curve.observed, curve.inputs.initial)


def _extremes(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return cells[[values[cells].argmin(), values[cells].argmax()]]


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether two arrays of log densities are equal but for rounding."""
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 1e-9, equal_nan=True)


def is_from_pymc(graph: Variable) -> bool:
    """Say whether a graph is what ``pm.logp`` or ``pm.logcdf`` returned, or a sum of them.

    Those end in a check of their parameters.
    """
    if (node := graph.owner) and isinstance(getattr(node.op, "scalar_op", None), Add):
        return all(map(is_from_pymc, node.inputs))
    return node is not None and isinstance(node.op, CheckParameterValue)


def _separated(term: Term, factor: Variable | None, rest: Curve, masses: np.ndarray | None) -> Term:
    """Rewrite a term as weights times a log density."""
    if factor is None:
        return replace(term, masses=masses)
    assert term.value is not None
    response = term.value
    is_partial = rest.observed.size != term.y.size
    if is_partial:
        whole = pt.as_tensor(rest.observed.ravel())[term.drawn.ravel()].set(term.value.ravel())
        response = whole.reshape(rest.observed.shape)
    density = rest.expression(response)
    shape = rest.inputs.shape_of(rest.graph)
    weights = pt.broadcast_to(rest.substituted(factor, response), shape).ravel()[term.positions]
    density = density.ravel()[term.positions] if is_partial else density
    is_even = (_values(factor, rest)[term.positions] == 1).all() and not rest.inputs.data
    return replace(
        term, density=density, curve=rest, masses=masses, weights=None if is_even else weights
    )


def _is_baked_in(curve: Curve) -> bool:
    """Say whether a density holds a transform of its data, such as ``np.log(y)``, as a constant."""
    y = curve.observed.ravel()
    arrays = (v.data for v in graph_inputs([curve.graph]) if is_array(v))
    moves = (np.diff(a.ravel()[y.argsort()].astype(float)) for a in arrays if a.size == y.size)
    # An indicator or a weight that follows the outcome has only a value or two.
    return any(np.count_nonzero(m) > 3 and ((m >= 0).all() or (m <= 0).all()) for m in moves)


def _with_exact_points(curve: Curve, term: Term) -> Curve:
    """Narrow a point mass that was written with a margin, as ``y < 1e-8`` is, to its one value."""
    if "float" not in curve.symbol.dtype or term.y.shape[1] > 1:
        return curve
    values, first, counts = np.unique(term.y, return_index=True, return_counts=True)
    commonest = [i for i in np.argsort(-counts)[:2] if counts[i] > 1]
    for i, way in product(commonest, (1, -1)):
        with suppress(Exception):  # A user's code may fail at values that it was not meant for.
            margin = _level_margin(curve, term.positions[first[i]], way)
            if (np.abs(values - values[i]) < margin).sum() == 1:
                beyond = way * (curve.symbol - values[i])
                is_within = (beyond > 0) & (beyond < margin)
                moved = pt.switch(is_within, values[i] + way * margin, curve.symbol)
                curve = curve.with_graph(clone_replace(curve.graph, {curve.symbol: moved}))
    return curve


def _level_margin(curve: Curve, cell: int, way: int) -> float:
    """Return how far a cell's density stays exactly level before it jumps, or 0 if it does not."""
    y, point = curve.observed.flat[cell], trial_points(curve.inputs)[0]
    for tried, margin in enumerate(max(abs(y), 1) * _MARGINS):
        if change := curve.at(y + way * margin, point)[cell] - curve.as_observed[0, cell]:
            return margin if tried and abs(change) > 1e-3 else 0.0
    return 0.0


def _jumping_cells(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Flag cells whose density jumps on both sides of the response, and on just one side."""
    y, step = curve.observed, nudge(curve.observed)
    both, one = np.zeros((2, y.size), bool)
    for at, point in zip(curve.as_observed, trial_points(curve.inputs), strict=True):
        near = [curve.at(y + way * step, point) for way in (1, -1)]
        further = [curve.at(y + 2 * way * step, point) for way in (1, -1)]
        up, down = map(jumps, [at, at], near, further)
        both |= up & down
        # A density that merely starts or ends at the response is not a step.
        one |= up & np.isfinite(near[0]) | down & np.isfinite(near[1])
    return both, one & ~both


def tail_probabilities(curve: Curve) -> tuple[np.ndarray, np.ndarray]:
    """Flag cells that give P(Y > y), and those that give P(Y < y): they reach 1 at one end."""
    far = 1e100 if "float" in curve.symbol.dtype else 1e15
    points = trial_points(curve.inputs)
    # A time is survived for certain at zero, or at the time of entry.
    ends: list[float | np.ndarray] = [far, -far, 1e-300, *curve.columns[:MOST_ARRAYS]]
    highest, *lowest = (
        np.all([np.abs(curve.at(end, point)) < 1e-9 for point in points], axis=0) for end in ends
    )
    is_probability = ~(curve.as_observed > 0).any(axis=0) & (curve.as_observed < 0).any(axis=0)
    return np.any(lowest, axis=0) & is_probability, highest & is_probability


def _ignores_response(curve: Curve) -> np.ndarray:
    """Flag cells whose probability is chosen by an indicator, such as ``is_zero``, and not by y."""
    point, seen = trial_points(curve.inputs)[0], curve.as_observed[0]
    others = (curve.observed + 1, curve.observed - 1, 1e9, -1e9)
    return (seen < 0) & np.all([curve.at(each, point) == seen for each in others], axis=0)


@np.errstate(all="ignore")
def examine(curve: Curve, term: Term, wanted: np.ndarray, is_alone: bool) -> Finding:
    """Total the density of the ``wanted`` cells and of a few others.

    If that is not 1, some rows may give the probability of an interval, which need not total 1.
    """
    finding = _totalled(curve, term, wanted, is_alone, np.zeros(curve.observed.size, bool))
    if finding.verdict is Verdict.DENSITY or "float" not in curve.symbol.dtype:
        return finding
    if finding.is_steady and are_bins(term.y, finding.total):
        return Finding(Verdict.DENSITY, np.ones(len(term.y), int))
    if not (is_interval := interval_cells(curve))[term.positions].any():
        return finding
    rest = _totalled(curve, term, wanted, is_alone, is_interval)
    masses = np.where(is_interval[term.positions], 1, -1 if rest.masses is None else rest.masses)
    return replace(rest, masses=masses, has_intervals=True)


def _totalled(
    curve: Curve, term: Term, wanted: np.ndarray, is_alone: bool, is_interval: np.ndarray
) -> Finding:
    y, cells = curve.observed.ravel(), term.positions
    is_float = "float" in curve.symbol.dtype
    is_whole = (term.y == np.round(term.y)).all(axis=0)
    is_ambiguous = is_float and is_whole.any()  # Whole floats may be counts or measurements.
    unknown = Finding(Verdict.UNKNOWN, np.full(len(cells), -1) if is_ambiguous else None)
    probabilities = Finding(Verdict.DENSITY, np.ones(len(cells), int))
    if curve.as_observed.shape[1] != y.size:
        return unknown
    try:
        above, below = tail_probabilities(curve)
        isolated, stepped = _jumping_cells(curve) if is_float else np.zeros((2, y.size), bool)
        is_indicated = _ignores_response(curve)
        if _sums_over_codes(curve, cells):
            return probabilities
    except Exception:  # A user's code may fail in any way at values that it was not meant for.
        return unknown
    # If every row is censored from above, it is likelier that a factor has been left out.
    is_censored = (above | below) & (not (is_alone and above[cells].all()))
    is_censored |= is_interval | is_indicated & (not is_indicated[cells].all())
    masses = (isolated | is_censored)[cells] * 1
    if not (open_cells := cells[~is_censored[cells]]).size:
        return Finding(Verdict.DENSITY, masses)
    chosen = [*_extremes(y, open_cells), open_cells[len(open_cells) // 2], *wanted]
    chosen += [*open_cells[stepped[open_cells]][:1], *open_cells[isolated[open_cells]][:1]]
    chosen += [c for column in curve.columns[:1] for c in _extremes(column.ravel(), open_cells)]
    tried = np.intersect1d(chosen, open_cells)

    has_censoring = bool(is_censored[cells].any())

    def judged_at(shift: float, rule: _Rule) -> Finding:
        return _judge(curve.shifted(shift).tabulated(tried, rule is _Rule.SUM), has_censoring)

    applies = {_Rule.SUM: is_whole.all(), _Rule.INTEGRAL: is_float}
    rules = [rule for rule in _Rule if applies[rule]]
    tables = {rule: curve.tabulated(tried, rule is _Rule.SUM) for rule in rules}
    is_binary = len(np.unique(term.y)) <= 2
    found = {rule: _judge(tables[rule], has_censoring, is_binary) for rule in rules}
    if len(rules) == 2 and found[_Rule.SUM].verdict is Verdict.NOT_A_DENSITY:
        # Probabilities that lack a constant can integrate to 1 by chance, but not everywhere.
        elsewhere = judged_at(-1, _Rule.INTEGRAL)
        if elsewhere.verdict is Verdict.NOT_A_DENSITY:
            found[_Rule.INTEGRAL] = elsewhere
    passing = [rule for rule in rules if found[rule].verdict is Verdict.DENSITY]
    if len(passing) == 2:
        passing = [r for r in rules if judged_at(NARROWING, r).verdict is Verdict.DENSITY] or rules

    integrated = tables.get(_Rule.INTEGRAL, [])
    if passing == [_Rule.SUM]:
        return probabilities
    if passing == [_Rule.INTEGRAL]:
        by_cell = zip(tried, integrated, strict=True)
        at_steps = [grid for cell, grids in by_cell if stepped[cell] for grid in grids]
        if 2 * sum(grid.total().ends_in_mass for grid in at_steps) > len(at_steps):
            masses |= stepped[cells]
        return Finding(Verdict.DENSITY, masses)
    if is_ambiguous:
        masses = np.where(masses, 1, -1)
    if passing:  # The density and the probability are one number, as F(y + 1/2) - F(y - 1/2) is.
        return Finding(Verdict.DENSITY, masses)
    if all(each.verdict is Verdict.NOT_A_DENSITY for each in found.values()):
        return replace(found[rules[0]], masses=masses)
    if not has_censoring and any(grid.is_monotone() for grids in integrated for grid in grids):
        masses[:] = -1  # Some rows seem to be censored, and there is no telling which.
    return Finding(Verdict.UNKNOWN, masses)


def _sums_over_codes(curve: Curve, cells: np.ndarray) -> bool:
    """Say whether the probabilities of the few values in the data add up to 1."""
    codes = np.unique(curve.observed.ravel()[cells])
    return len(codes) <= _MOST_CODES and all(
        np.allclose(sum(np.exp(curve.at(code, point)[cells]) for code in codes), 1, 0, 1e-6)
        for point in trial_points(curve.inputs)
    )


def _judge(tables: list[list[Grid]], has_censoring: bool, is_binary: bool = False) -> Finding:
    """Decide from each cell's totals. One odd trial point is outvoted by the other two."""
    passed, doubtful, failed, every = 0, 0, [], []
    for grids in filter(None, tables):
        totals = [grid.total() for grid in grids]
        wrong = [total.value for total in totals if total.is_sure and not total.is_one]
        every += [total.value if total.is_sure else np.nan for total in totals]
        # Among survival times, a shortfall may be the chance of a cure or of another cause.
        may_be_sound = has_censoring and max(wrong, default=0) < 1
        if 2 * sum(total.is_one for total in totals) > len(totals) or share_an_end(grids):
            passed += 1
        elif 2 * len(wrong) <= len(totals):
            doubtful += 1
        else:
            may_be_sound |= all(grid.is_interval() for grid in grids)
            failed.append((wrong[0], may_be_sound, all(grid.is_monotone() for grid in grids)))
    for total, may_be_sound, is_monotone in failed:
        # Beside rows that are densities, a monotone curve may be a censored row's probability.
        if not may_be_sound and not (passed and is_monotone and not is_binary):
            is_steady = total < LARGE and np.allclose(every, total, TOLERANCE, 0)
            return Finding(Verdict.NOT_A_DENSITY, total=total, is_steady=bool(is_steady))
    return Finding(Verdict.DENSITY if passed > doubtful and not failed else Verdict.UNKNOWN)


def total_error(name: str, total: float) -> BayesCVError:
    """Word the refusal of a likelihood that comes to another total than 1."""
    digits = 4 if abs(total - 1) < 10 * TOLERANCE else 3
    shown = f"{total:.{digits}g}" if total < LARGE else f"more than {LARGE:,.0f}"
    return BayesCVError(
        f"The likelihood {name!r} is not a normalised density: over the values that one row could "
        f"take, it comes to {shown} and not to 1, so its scores would be wrong. Include every "
        "constant in logp, write any weight as w * logp, and give a point mass a probability of "
        "its own, as the Hurdle distributions do. If it is normalised on a range that was not "
        "tried, pass Candidate(model, normalized=True)."
    )
