"""Read as one normal vector a model whose rows read each other's responses.

A held-out response is then a missing value. It is integrated out wherever it occurs, so it cannot
leak, and any design can be scored. This has a closed form for an autoregression, a random walk, and
any normal model whose mean is linear in the other rows' responses, such as a spatial lag.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace, graph_inputs, vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.shape import Shape, Shape_i
from scipy.sparse.csgraph import connected_components

from bayescv.backend.graphs import Inputs
from bayescv.backend.joint.opening import Opened, opened
from bayescv.backend.leaks.responses import Source
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.assembly import Assembly, total_prior
from bayescv.backend.reading.curves import trial_points
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.terms import Structure, Term
from bayescv.backend.reading.vectors import (
    MAX_STRUCTURED_LENGTH,
    Equations,
    equations_of_series,
    is_normal_vector,
)
from bayescv.errors import BayesCVError


def as_one_vector(assembly: Assembly) -> Assembly | None:
    """Rewrite a model, or return None if it has no such form."""
    part, inputs = assembly.parts[0], assembly.detach.inputs
    term = part.term
    if term.structure is Structure.AUTOREGRESSIVE:
        if not is_normal_vector(term.distribution, len(part.rows)) or reads_itself(assembly):
            return None
        of_series = equations_of_series(term.distribution, len(part.rows), inputs)
        return _as_vector(assembly, replace(term, equations=of_series))
    is_normal = term.distribution is not None and isinstance(term.distribution.owner.op, NormalRV)
    is_plain = term.weights is None and not part.is_discretized and not term.is_wrapped
    n = len(np.unique(part.rows))
    if len(assembly.parts) > 1 or not (is_normal and is_plain) or n != np.prod(term.shape):
        return None
    if n > MAX_STRUCTURED_LENGTH or (equations := _equations(part, inputs)) is None:
        return None
    assert term.distribution is not None
    moments = equations.moments
    joint = pm.MvNormal.dist(moments.mean, moments.cov)
    # Any weight that is not zero at some trial point links two rows.
    weights = np.array([inputs.evaluate([equations.weights], p)[0] for p in trial_points(inputs)])
    is_chain = connected_components(weights.any(axis=0), connection="strong")[0] == n
    if not is_chain:
        potential, offset = _log_determinant(assembly, np.linalg.slogdet(weights)[1])
        others = tuple(each for each in assembly.prior_terms if each is not potential)
        assembly = replace(assembly, prior=total_prior(others), prior_terms=others)
        equations = replace(equations, log_det=potential.sum() - offset)
    # In the term's own density a lag may have been folded to a constant, which looks like a leak.
    densities = pm.Normal.logp(term.value, *term.distribution.owner.inputs[2:])
    term = replace(term, distribution=joint, density=densities.sum() + equations.log_det)
    return _as_vector(assembly, replace(term, equations=equations, is_chain=is_chain))


def _as_vector(assembly: Assembly, term: Term) -> Assembly:
    (part,), term = assembly.parts, replace(term, structure=Structure.VECTOR, curve=None)
    return replace(assembly, parts=(replace(part, term=term),))


def reads_itself(assembly: Assembly) -> bool:
    """Say whether the arguments of a series' distribution, such as its drift, read the response."""
    part = assembly.parts[0]
    assert part.term.distribution is not None
    symbol, found = _opened([part.term.distribution], part, assembly.detach.inputs)
    if found is None:
        return True
    # A series takes its length from the response, and that is no reading of its values.
    lengths = [n.outputs[0] for n in toposort(found.graphs) if isinstance(n.op, Shape | Shape_i)]
    return symbol in set(graph_inputs(found.graphs, blockers=lengths))


def _opened(graphs: list[Variable], part: Part, inputs: Inputs) -> tuple[Variable, Opened | None]:
    """Return a symbol for the response, and some graphs in terms of it."""
    term, symbol = part.term, pt.tensor(shape=part.rows.shape, dtype="float64")
    assert term.value is not None
    return symbol, opened(graphs, Source(term.name, part.rows, term.y, term.value), symbol, inputs)


def _equations(part: Part, inputs: Inputs) -> Equations | None:
    """Find the weights, the constant and the scale by which ``weights @ y`` is normal."""
    term, n, y = part.term, len(part.rows), part.term.y[:, 0]
    assert term.distribution is not None
    mean, sigma = (
        pt.broadcast_to(v, term.shape).ravel() for v in term.distribution.owner.inputs[2:]
    )
    symbol, found = _opened([mean, sigma], part, inputs)
    if found is None or any(leaf.dtype != "float64" for leaf in found.copies):
        return None
    mean, sigma = found.graphs
    if symbol not in set(graph_inputs([mean])) or symbol in set(graph_inputs([sigma])):
        return None
    constant = clone_replace(mean, {symbol: pt.constant(np.zeros(n))})
    slopes = (vectorize_graph(mean, {symbol: pt.constant(np.eye(n))}) - constant).T
    check = inputs.function(unchecked([mean, constant + slopes @ symbol, slopes]), symbol)
    for point in trial_points(inputs):
        actual, linear, matrix = check(point, y)
        if not np.allclose(actual, linear, 1e-7, 1e-7 * y.std()) or np.diag(matrix).round(10).any():
            return None
    return Equations(np.eye(n) - slopes, constant, sigma)


def _log_determinant(assembly: Assembly, wanted: np.ndarray) -> tuple[Variable, float]:
    """Find the Potential that normalises rows which read each other in a circle.

    Also return the constant by which it exceeds the log determinant.
    """
    inputs, terms = assembly.detach.inputs, assembly.prior_terms
    function = inputs.function([term.sum() for term in unchecked(terms)])
    values = np.array([function(point) for point in trial_points(inputs)]).reshape(len(wanted), -1)
    for term, own in zip(terms, values.T, strict=True):
        if np.ptp(own - wanted) < 1e-6:
            return term, float((own - wanted).mean())
    raise BayesCVError(
        f"The rows of {assembly.parts[0].term.name!r} read each other's responses, so each reaches "
        "its own prediction, and their terms are not a density. If the mean is B @ y + ..., add "
        "log det(I - B) as a Potential of its own, and declare it as 'prior'."
    )
