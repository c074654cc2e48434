"""Read a response as one joint density, from which its values can be integrated out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable, graph_inputs
from scipy import sparse

from bayescv.backend.graphs import Inputs, running_the_model
from bayescv.backend.joint.density import JointDensity, Terms, with_parameter
from bayescv.backend.joint.opening import opened
from bayescv.backend.joint.sequence import Sequence, reads_of, sequences
from bayescv.backend.joint.supports import Support, continuous_supports, whole_supports
from bayescv.backend.joint.totals import has_conditionals, support_of_steps
from bayescv.backend.leaks import MadeInputs
from bayescv.backend.leaks.responses import Source, likely_sources, source_of
from bayescv.backend.masking import checked_by_element
from bayescv.backend.reading.addends import addends, increments
from bayescv.backend.reading.assembly import Assembly, unchecked_note
from bayescv.backend.reading.curves import trial_points
from bayescv.backend.reading.distributions import is_by_hand, is_standard
from bayescv.backend.reading.normalisation import MOST_ARRAYS, agree
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.potentials import columns_of
from bayescv.backend.reading.terms import Structure, Term
from bayescv.errors import BayesCVError

# Each value takes about twenty evaluations of the density at each draw. Beyond these lengths that
# is hours. The steps of a series share their evaluations, so it may be longer.
MAX_SERIES_LENGTH = 5_000
_MAX_LENGTH = 1_000


@dataclass(frozen=True, eq=False)
class AsJoint:
    """A model whose one response has the structure ``JOINT``, and the density of that response."""

    assembly: Assembly
    density: JointDensity

    @property
    def without_response(self) -> Assembly:
        """The model with a constant for the response, where any trace that is left is a leak."""
        (part,), density = self.assembly.parts, self.density
        constant = pt.full(density.y.shape, np.quantile(density.y, 0.5, method="nearest"))
        value = part.term.value
        value = pt.constant(part.y.reshape(part.term.shape)) if value is None else value
        total = density.terms.expression(constant).sum()
        term = replace(part.term, density=total, distribution=None, value=value)
        term = term if term.y.size else replace(term, y=part.y)
        return replace(self.assembly, parts=(replace(part, term=term),))


def as_joint(assembly: Assembly, made: MadeInputs | None, *, is_vouched: bool) -> AsJoint:
    """Read a joint likelihood, or one whose rows read earlier responses; or say why it cannot be.

    Rows with terms of their own are accepted only if those prove to be the steps of a series.
    ``is_vouched`` is ``Candidate.normalized``.
    """
    part, inputs = assembly.parts[0], assembly.detach.inputs
    term, made = part.term, made or MadeInputs()
    is_plain = term.weights is None and not part.is_discretized and part.y.shape[1] <= 1
    if len(assembly.parts) > 1 or not is_plain:
        raise BayesCVError("Values are integrated out only of one unweighted, scalar response.")
    _refuse_if_longer(MAX_SERIES_LENGTH, part)
    error = _untraceable(term.name)
    for source in _sources(part, inputs, made):
        try:
            with running_the_model(f"take other values of {term.name!r}"):
                density = _density_of(part, source, inputs, made)
        except BayesCVError as refusal:
            error = refusal
            continue
        rv = term.distribution
        is_checked = is_vouched or density.series is not None or not (rv is None or is_by_hand(rv))
        term = replace(term, structure=Structure.JOINT, is_checked=is_checked)
        if rv is None:
            masses = np.full(len(part.rows), int(density.support.is_discrete))
            term = replace(term, explained=source.y, masses=masses)
        notes = () if is_checked else tuple(_notes(part, density))
        return AsJoint(replace(assembly, parts=(replace(part, term=term),), notes=notes), density)
    raise error


def _sources(part: Part, inputs: Inputs, made: MadeInputs) -> Iterator[Source]:
    """Yield the response or, for a Potential that does not say, each array that may be it."""
    term = part.term
    if term.value is not None:
        yield Source(term.name, part.rows, term.y, term.value)
    elif term.explained is not None:
        yield source_of(part, term.explained)
    elif made.response is not None:
        yield source_of(part, made.response[part.rows, None])
    else:
        columns = [source.y[:, 0] for source in likely_sources(part, inputs)]
        columns += [each for each in columns_of(term, inputs).T if np.isfinite(each).all()]
        for y in list({each.tobytes(): each for each in columns}.values())[:MOST_ARRAYS]:
            yield source_of(part, y[:, None])


def _density_of(part: Part, source: Source, inputs: Inputs, made: MadeInputs) -> JointDensity:
    """Split the density into steps if it has them, and otherwise take it whole."""
    term, n = part.term, prod(part.term.shape)
    elements = np.full(n, -1)
    elements[term.cells] = np.arange(len(term.cells))
    y = pd.Series(np.where(elements < 0, np.nan, source.y[elements, 0])).ffill().bfill().to_numpy()
    symbol = pt.tensor("response", shape=(n,), dtype="float64")
    graph, is_integer = _opened_density(part, source, symbol, inputs, made)
    extended = with_parameter(inputs, symbol, y)
    whole = Terms(inputs, symbol, _flat([graph], extended).sum(keepdims=True))
    points, supports = _trials(whole, term, y, is_integer=is_integer)

    for pieces in _splittings(graph, extended):
        terms = Terms(inputs, symbol, _flat(pieces, extended))
        for steps, order in _orders(terms, term, y, points):
            in_order = y[order.cells]
            if support := support_of_steps(steps, in_order, supports, points):
                return JointDensity(steps, support, in_order, elements[order.cells], order.series)
    if term.structure is Structure.INDEPENDENT:
        raise BayesCVError(f"The terms of {term.name!r} are not densities given the earlier rows.")
    _refuse_if_longer(_MAX_LENGTH, part)
    # With no total to go by, whole numbers are counts only if they were given as integers.
    wide = [s for s in supports if not s.is_discrete or (is_integer and s.high in (1, np.inf))]
    for support in wide:
        if has_conditionals(density := JointDensity(whole, support, y, elements, None), points):
            return density
    raise BayesCVError(
        f"{term.name!r} is one joint density, and the range of one value given the others cannot "
        "be found. It must be smooth, and cover all real numbers, the positive ones, those from 0 "
        "to 1 or, for an array of integers, the counts. Values with a fixed total, as a "
        "Multinomial's have, give each other away: make each whole vector a row."
    )


def _trials(
    whole: Terms, term: Term, y: np.ndarray, *, is_integer: bool
) -> tuple[np.ndarray, list[Support]]:
    """Return one or two points at which to examine a density, and the supports to try."""
    function = whole.inputs.function([whole.graph], whole.symbol)
    points = [p for p in trial_points(whole.inputs) if np.isfinite(function(p, y)[0]).all()]
    if not points:
        raise BayesCVError(
            f"The density of {term.name!r} is zero near the model's initial point, so it cannot be "
            "examined. Give starting values that suit the data with initval=."
        )

    def is_possible(value: float) -> bool:
        changed = np.where(np.arange(len(y)) == y.argmin(), value, y)
        return bool(np.isfinite(function(points[0], changed)[0]).all())

    # A density that is written by hand may take its counts as floats.
    may_be_whole = is_integer or term.distribution is None or not is_standard(term.distribution)
    supports = list(whole_supports(y)) if may_be_whole else []
    supports += () if is_integer else continuous_supports(y, is_possible)
    return np.array(points[:2]), supports


def _orders(
    terms: Terms, term: Term, y: np.ndarray, points: np.ndarray
) -> Iterator[tuple[Terms, Sequence]]:
    """Yield each order in which the terms could be steps, with the steps in that order."""
    if terms.graph.type.shape[0] < (n := len(y)):
        return
    reads = reads_of(terms.at_point, points, y)
    if term.structure is Structure.INDEPENDENT and reads.shape == (n, n):
        # A row's term is its own even if it does not move with it, as a fair coin's does not.
        reads = (reads + sparse.eye_array(n, dtype=int)).sign()
        if reads.sum() == n:
            return  # No row reads another here, so whatever leaks has come from outside.
    for order in sequences(reads, term.shape):
        in_order = terms.expression(terms.symbol[np.argsort(order.cells)])
        yield replace(terms, graph=pt.zeros(n)[order.owners].inc(in_order)), order


def _opened_density(
    part: Part, source: Source, symbol: Variable, inputs: Inputs, made: MadeInputs
) -> tuple[Variable, bool]:
    """Return the log density in terms of a symbol, and whether it reads that as integers."""
    term, curve = part.term, part.term.curve
    if term.value is not None and curve is None:
        raise _untraceable(term.name)
    graph = curve.expression(symbol.reshape(curve.observed.shape)) if curve else term.density
    found = opened([graph], source, symbol[term.cells], inputs)
    if found is None or symbol not in (leaves := set(graph_inputs(found.graphs))):
        raise _untraceable(term.name)
    if term.structure is Structure.INDEPENDENT and curve and not found.copies:
        assert term.distribution is not None
        if is_standard(term.distribution):  # Its rows could read each other only through a copy.
            raise _untraceable(term.name)
    for name in (*made.own, *made.readers):
        leaf = inputs.data[name]
        if leaf in leaves and (made.cells[name] & ~found.copies.get(leaf, np.False_)).any():
            raise _untraceable(term.name)
    if curve and len(term.cells) == prod(term.shape):
        # A wrapper, such as total_size=, may give the data another density than the distribution's.
        both = inputs.function([found.graphs[0].sum(), term.density.sum()], symbol)
        if not agree(*both(trial_points(inputs)[0], source.y[:, 0])):
            raise _untraceable(term.name)
    readers = [*found.copies, *([curve.symbol] if curve else [])]
    return found.graphs[0], any("float" not in each.dtype for each in readers)


def _splittings(graph: Variable, inputs: Inputs) -> Iterator[list[Variable]]:
    yield addends(graph, inputs)
    if not graph.ndim and (steps := increments(graph)) is not None:
        yield [steps]


def _flat(arrays: list[Variable], inputs: Inputs) -> Variable:
    """Lay some arrays of log densities end to end."""
    arrays = checked_by_element(arrays, inputs)
    lengths = [prod(inputs.shape_of(each)) for each in arrays]
    joined = pt.concatenate([each.reshape((k,)) for each, k in zip(arrays, lengths, strict=True)])
    return pt.specify_shape(joined.astype("float64"), (sum(lengths),))


def _notes(part: Part, density: JointDensity) -> Iterator[str]:
    """Say what is assumed of a density that was written by hand, and has no steps to total."""
    yield unchecked_note(part.term)
    if density.support.low < 0 < density.y.min():
        yield (
            f"{part.term.name!r} is taken to range over all real numbers, since its density is not "
            "zero at negative ones. If it must be positive, make its log -inf there."
        )


def _untraceable(name: str) -> BayesCVError:
    return BayesCVError(
        f"{name!r} is one joint density, and its response cannot be traced through it, so no value "
        "can be held out. Pass the response into the model as it is, and compute everything that "
        "is made from it, such as np.log(y) or W @ y, with pm.math."
    )


def _refuse_if_longer(limit: int, part: Part) -> None:
    if (n := prod(part.term.shape)) > limit:
        raise BayesCVError(
            f"{part.term.name!r} is one joint density of {n:,} values, and the limit for "
            f"integrating some of them out is {limit:,}. Use part of the data. Or write a term "
            "for each row given the earlier ones, and forecast with LeaveFutureOut."
        )
