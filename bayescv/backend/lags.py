"""Find rows whose likelihood reads the response of other rows, as a lag column makes them do."""

from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace, graph_inputs
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorConstant

from bayescv.backend.graphs import Inputs
from bayescv.backend.masking import unchecked
from bayescv.backend.terms import Term
from bayescv.errors import BayesCVError

_MAX_SHIFT = 400
_HEAD = 1_000  # Shifts are screened on this many rows.


def find_lags(term: Term, inputs: Inputs, order: np.ndarray) -> np.ndarray:
    """Return pairs (reader, source) of elements, given the order of the elements in time."""
    pairs = [np.empty((0, 2), int)]
    if term.y.shape[1] != 1 or len(term.y) < 4:
        return pairs[0]
    y, arrays = term.y[:, 0], _arrays(term, inputs)
    if _reads_itself(term, inputs, arrays):
        pairs.append(np.column_stack([np.arange(1, len(y)), np.arange(len(y) - 1)]))
    for column in _columns(arrays, term):
        pairs.append(_looked_up(column, y))
        pairs.extend(order[shifted] for shifted in _shifts(column[order], y[order]))
    return np.unique(np.concatenate(pairs), axis=0)


def _arrays(term: Term, inputs: Inputs) -> dict[Variable, np.ndarray]:
    """Collect the data that a term's density reads."""
    data = {inputs.data[name]: value for name, value in inputs.defaults.items()}
    arrays = {
        leaf: leaf.data if isinstance(leaf, TensorConstant) else data.get(leaf)
        for leaf in graph_inputs([term.density])
    }
    return {leaf: a for leaf, a in arrays.items() if a is not None and a.size >= len(term.y)}


def _columns(arrays: dict[Variable, np.ndarray], term: Term) -> Iterator[np.ndarray]:
    whole = int(np.prod(term.shape))
    for array in arrays.values():
        if array.shape == term.shape:
            yield array.ravel()[term.cells].astype(float)
        elif axes := [axis for axis, n in enumerate(array.shape) if n in (whole, len(term.y))]:
            table = np.moveaxis(array, axes[0], -1).reshape(-1, array.shape[axes[0]])
            yield from (table[:, term.cells] if table.shape[1] == whole else table).astype(float)


def _reads_itself(term: Term, inputs: Inputs, arrays: dict[Variable, np.ndarray]) -> bool:
    """See whether the graph itself shifts the response, by changing one half of it at a time."""
    y, half = term.y[:, 0], len(term.y) // 2
    copies = [leaf for leaf, a in arrays.items() if a.ndim == 1 and np.array_equal(a[-len(y) :], y)]
    if not copies or np.ptp(y) == 0:
        return False
    (density,) = unchecked([term.density])
    # Summaries of the response, such as its mean, are constants like any other.
    varying = inputs.varying(density)
    nodes = [node for node in toposort([density]) if varying.issuperset(node.outputs)]
    summaries = [v for node in nodes for v in node.inputs if v.owner and v not in varying]
    summaries = [v for v in dict.fromkeys(summaries) if all(getattr(v, "broadcastable", [False]))]
    frozen = dict(zip(summaries, map(pt.constant, inputs.evaluate(summaries)), strict=True))
    densities = [density]
    for changed in (slice(-half, None), slice(-len(y), -half)):
        altered = {leaf: arrays[leaf].copy() for leaf in copies}
        for array in altered.values():
            array[changed] = np.where(array[changed] == y.max(), y.min(), y.max())
        constants = {leaf: pt.constant(array) for leaf, array in altered.items()}
        densities.append(clone_replace(density, frozen | constants))
    jitter = np.random.default_rng(0).uniform(0.1, 0.3, len(inputs.initial)) * ~inputs.discrete
    base, late, early = (d.ravel() for d in inputs.evaluate(densities, inputs.initial + jitter))
    if not np.array_equal(base[:-half], late[:-half], equal_nan=True):
        raise BayesCVError(
            f"The log density of each value of {term.name!r} depends on later values, so none can "
            "be held out. Write the dependence as an MvNormal, or through latent variables."
        )
    return not np.array_equal(base[-half:], early[-half:], equal_nan=True)


def _looked_up(column: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Match a column to other rows' responses, in any order, where chance could not do so."""
    values, first, counts = np.unique(y, return_index=True, return_counts=True)
    at = np.minimum(np.searchsorted(values, column), len(values) - 1)
    matched = (values[at] == column) & (column != y) & (column != np.round(column))
    if len(values) < 0.9 * len(y) or len(np.unique(column[matched])) < max(5, 0.5 * len(y)):
        return np.empty((0, 2), int)
    readers = np.flatnonzero(matched & (counts[at] == 1))
    return np.column_stack([readers, first[at[readers]]])


def _shifts(column: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the pairs for each shift at which a column is a monotone image of the response."""
    moves, own = np.sign(np.diff(column[:_HEAD])), np.sign(np.diff(y[:_HEAD]))
    shifts = np.arange(1, min(_MAX_SHIFT, len(own) // 2) + 1)
    # At each shift: how many of the response's moves the column repeats, less the opposite ones.
    agreement = np.correlate(np.nan_to_num(moves), own, "full")[len(own) - 1 + shifts]
    possible = np.cumsum(own != 0)[len(own) - 1 - shifts]
    suspects = shifts[np.abs(agreement) >= np.maximum(0.5 * possible, 5)]
    if not suspects.size or _copied(column[:_HEAD], y[:_HEAD]).any():
        return
    for shift in suspects:
        if _copied(column[shift:_HEAD], y[:_HEAD][:-shift]).any():
            readers = shift + np.flatnonzero(_copied(column[shift:], y[:-shift]))
            yield np.column_stack([readers, readers - shift])


def _copied(column: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Flag entries that copy the response up to a linear or rising map; none if few do."""
    moves, none = np.diff(y), np.zeros(len(y), bool)
    if not moves.any():
        return none
    slope = np.median(np.diff(column)[moves != 0] / moves[moves != 0])
    rest = column - slope * y
    same = np.abs(rest - np.median(rest)) < 1e-6 * np.abs(slope) * np.ptp(y)
    if len(np.unique(y[same])) >= 8:
        if same.mean() >= 0.6:
            return same
    elif np.count_nonzero(moves) >= 20 and same.mean() >= 0.9:
        return same
    wiggles = min(np.sum(moves > 0), np.sum(moves < 0)) >= 8 and len(np.unique(y)) >= 8
    ranks, own = (np.unique(each, return_inverse=True)[1] for each in (column, y))
    return ~none if wiggles and np.array_equal(ranks, own) else none
