"""Find what a likelihood Potential is the log density of, and take out its weights."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable, clone_replace
from pytensor.graph.traversal import toposort, walk

from bayescv.backend.graphs import Inputs
from bayescv.backend.reading.addends import addends
from bayescv.backend.reading.curves import Curve, factorings, trial_points
from bayescv.backend.reading.normalisation import (
    MOST_ARRAYS,
    Finding,
    Verdict,
    agree,
    examine,
    is_from_pymc,
    tail_probabilities,
    total_error,
)
from bayescv.backend.reading.terms import Structure, Term, potential_term
from bayescv.errors import BayesCVError

_Trial = tuple[np.ndarray, Finding]
"""An array, and what was found when a Potential was taken for its log density."""


def with_observed(term: Term, values: ArrayLike) -> Term:
    """Give a Potential the values that ``Candidate.observed`` says it explains."""
    if isinstance(values, str):
        raise BayesCVError(
            f"observed= names the column {values!r}, which data= must then have. Pass that frame, "
            "or the values themselves."
        )
    try:
        y = np.array(values, float)
    except (TypeError, ValueError):
        raise BayesCVError(f"observed= for {term.name!r} must hold numbers.") from None
    if y.shape[: len(term.shape)] != term.shape and y.shape != term.cells.shape:
        raise BayesCVError(
            f"observed= has shape {y.shape}, but the Potential {term.name!r} has shape "
            f"{term.shape}. Give the value that each of its terms explains."
        )
    if np.isnan(y).any():
        raise BayesCVError(
            f"observed= for {term.name!r} has missing values, and every term of a Potential is "
            "scored. Leave those rows out of both."
        )
    return replace(term, explained=y.reshape(len(term.cells), -1))


def by_rows(term: Term, values: ArrayLike | None, inputs: Inputs) -> Term:
    """Read a Potential that is one number: as a sum over rows if it is one, or else as a whole.

    ``values`` are those that ``Candidate.observed`` says it explains.
    """
    pieces = addends(term.density, inputs)
    shape, *others = {inputs.shape_of(each) for each in pieces}
    if shape and not others:
        with suppress(BayesCVError):  # Its terms are not those of the rows, or are no densities.
            rows = potential_term(term.name, sum(pieces[1:], pieces[0]), shape)
            rows = rows if values is None else with_observed(rows, values)
            found = normalised_potential(rows, inputs, is_vouched=False, is_alone=True)
            if found.is_checked and found.explained is not None:
                return rows
    if values is None:
        raise BayesCVError(
            f"The Potential {term.name!r} is one joint number, and the values that it is the "
            "density of cannot be found. Name them with Candidate(model, observed=y), or leave out "
            "the sum, so that it has a term for each row. If it is a penalty, declare it as "
            "'prior'."
        )
    whole = potential_term(term.name, term.density, np.shape(values))
    return replace(with_observed(whole, values), structure=Structure.JOINT)


def normalised_potential(term: Term, inputs: Inputs, *, is_vouched: bool, is_alone: bool) -> Term:
    """Return a Potential's term with its weights apart, if what they multiply is a log density.

    ``is_alone`` says that no other term is scored on its rows. Where one is, a factor of zero
    switches this term off, as in ``event * logp``, and is not a weight.
    """
    options = [
        (factor, rest)
        for factor, rest in reversed(list(factorings(term.density, inputs)))
        if inputs.shape_of(rest) == term.shape
        and (factor is None or (inputs.evaluate([factor])[0] >= 0).all())
    ]
    from_pymc = [each for each in options if is_from_pymc(each[1])][:1]
    trials: list[_Trial] = []
    for factor, density in from_pymc or options:
        trials = list(_as_function_of_each_array(density, term, inputs))
        if from_pymc or any(finding.verdict is Verdict.DENSITY for _, finding in trials):
            term = _with_response(term, trials) if is_alone else term
            return _weighted(term, factor, density, inputs, is_alone)
    # Other totals prove nothing, since part of the response may be baked into another array.
    if is_alone and not is_vouched and (steady := [f for _, f in trials if f.is_steady]):
        raise total_error(term.name, steady[0].total)
    return replace(_with_response(term, trials) if is_alone else term, is_checked=is_vouched)


def _with_response(term: Term, trials: Sequence[_Trial]) -> Term:
    """Note which array the Potential is a density of, and at which rows it is a probability."""
    declared = term.explained
    # Unless the total is 1, only a probability that was measured says anything of the response.
    sure = [each for each in trials if each[1].verdict is Verdict.DENSITY]
    sure += [each for each in trials if each[1].has_intervals]
    for y, finding in sure:
        if declared is None or (declared == y.reshape(-1, 1)).all(axis=0).any():
            explained = y.reshape(-1, 1) if declared is None else declared
            return replace(term, explained=explained, masses=finding.masses)
        if finding.masses is not None and not finding.masses.any() and declared.shape[1] == 1:
            steps = np.diff(y.ravel()[np.argsort(declared[:, 0])])
            if (steps >= 0).all() or (steps <= 0).all():
                raise BayesCVError(
                    f"The Potential {term.name!r} is the log density of a transform of the values "
                    "in observed=. Add the log of the transform's slope to it: -log(y), for log y."
                )
    return term


def _weighted(
    term: Term, factor: Variable | None, density: Variable, inputs: Inputs, is_alone: bool
) -> Term:
    if factor is None:
        return term
    weights = pt.broadcast_to(factor, term.shape)
    if not is_alone:
        density, weights = pt.switch(weights > 0, density, 0), pt.switch(weights > 0, weights, 1)
    if (inputs.evaluate([weights])[0] == 1).all() and not inputs.data:
        return term
    return replace(term, density=density, weights=weights.ravel())


def _as_function_of_each_array(graph: Variable, term: Term, inputs: Inputs) -> Iterator[_Trial]:
    """Examine a graph as the log density of each array in it, until it proves to be one."""
    copies: dict[bytes, tuple[np.ndarray, list[Variable]]] = {}
    for declared in () if term.explained is None else term.explained.T:
        copies[declared.tobytes()] = declared.reshape(term.shape), []
    # Breadth first, since the response is nearer the top of the graph than the predictors are.
    for leaf in walk([graph], lambda v: v.owner and v.owner.inputs, bfs=True):
        array = inputs.array_of(leaf)
        if array is not None and array.shape == term.shape:
            y = array.astype(float)
            copies.setdefault(y.tobytes(), (y, []))[1].append(leaf)
    for y, leaves in [each for each in copies.values() if each[1]][:MOST_ARRAYS]:
        is_count = all("float" not in leaf.dtype for leaf in leaves)
        symbol = pt.tensor(shape=term.shape, dtype="int64" if is_count else "float64")
        try:
            opened = clone_replace(graph, {leaf: symbol.astype(leaf.dtype) for leaf in leaves})
            curve = Curve(inputs, symbol, opened, y)
            # Any weight times a negative number looks like the log of a chance of surviving it.
            if np.logical_or(*tail_probabilities(curve)).all():
                continue
        except (IndexError, TypeError, ValueError):  # The array is an index, or the like.
            continue
        finding = examine(curve, replace(term, y=y.reshape(-1, 1)), np.empty(0, int), False)
        yield y, finding
        if finding.verdict is Verdict.DENSITY:
            return


def columns_of(term: Term, inputs: Inputs) -> np.ndarray:
    """Set side by side whatever a Potential reads that varies, with a value for each term."""
    n, columns = len(term.cells), [np.empty((len(term.cells), 0))]
    varying = inputs.varying(term.density)
    # An array may be cut to the Potential's rows inside the graph, before it meets a parameter.
    met = [
        v for node in toposort([term.density]) if node.outputs[0] in varying for v in node.inputs
    ]
    fixed = [v for v in dict.fromkeys(met) if v not in varying and isinstance(v, pt.TensorVariable)]
    for array in [*inputs.arrays_in([term.density]).values(), *inputs.evaluate(fixed)]:
        if array.shape[: len(term.shape)] == term.shape or array.shape[:1] == (n,):
            columns.append(array.reshape(n, -1))
        elif array.T.shape[: len(term.shape)] == term.shape:
            columns.append(array.T.reshape(n, -1))
    table = np.hstack(columns, dtype=float)
    return table[:, (table != table[:1]).any(axis=0)]


def reweights(potential: Term, others: Sequence[Term], inputs: Inputs) -> bool:
    """Say whether a Potential is a multiple of another term, as in ``(w - 1) * logp``."""
    rests = [rest for _, rest in factorings(potential.density, inputs)][1:]
    if not rests or not others:
        return False
    try:
        values = inputs.evaluate([*rests, *(t.density for t in others)], trial_points(inputs)[0])
    except ValueError:  # The trial point is not allowed.
        return False
    return any(agree(a, b) for a in values[: len(rests)] for b in values[len(rests) :])
