"""Measure whether the terms of a joint density are the steps of some series."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayescv.backend.leaks.responses import altered

_CHUNK = 2_000_000  # Values that are evaluated at once: 16 MB.


@dataclass(frozen=True, eq=False)
class Sequence:
    """An order of the cells in which each has terms that read it, and otherwise only earlier cells.

    Attributes
    ----------
    cells : ndarray
        The cell at each *position*: one series after another, each in order of time.
    series : ndarray
        The number of the series at each position. No term reads two series.
    owners : ndarray
        The position to whose step each term belongs.
    """

    cells: np.ndarray
    series: np.ndarray
    owners: np.ndarray


def reads_of(
    terms_at: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray, y: np.ndarray
) -> sparse.csr_array:
    """Change each cell in turn, and return the matrix that says which terms move with which cell.

    ``terms_at`` takes a point and rows of responses. After the first point the responses are
    shuffled, since the data may hide a dependence, as when only a run of successes counts.
    """
    rng, pairs, n = np.random.default_rng(0), [], len(y)
    for number, point in enumerate(points):
        base = rng.permutation(y) if number else y
        (before,), others = terms_at(point, base[None]), altered(base, np.ones(n, bool))
        for cells in np.array_split(np.arange(n), n * n // _CHUNK + 1):
            after = terms_at(point, np.where(cells[:, None] == np.arange(n), others, base))
            # A value that is added and taken away again leaves rounding error behind.
            has_moved = ~np.isclose(after, before, rtol=1e-10, atol=1e-10) & np.isfinite(before)
            changed, terms = np.nonzero(has_moved)
            pairs.append([terms, cells[changed]])
    terms, cells = np.hstack(pairs)
    return sparse.csr_array((np.ones(len(terms), int), (terms, cells)), (len(before), n)).sign()


def sequences(reads: sparse.csr_array, shape: tuple[int, ...]) -> Iterator[Sequence]:
    """Yield the orders that give every cell a step. Time may run along the first or last axis."""
    n_terms, n = reads.shape
    links = sparse.block_array([[None, reads.T], [reads, None]])
    series = connected_components(links, directed=False)[1][:n]
    by_axis = np.arange(n).reshape(shape)
    for in_time in [by_axis.ravel(), by_axis.T.ravel()][: len(shape)]:
        cells = in_time[np.argsort(series[in_time], kind="stable")]
        # A term belongs to the last cell that it reads; one that reads none, to the very first.
        last = reads.multiply(1 + np.argsort(cells)).max(axis=1).toarray().reshape(n_terms) - 1
        if len(np.unique(last.clip(0))) == n:
            yield Sequence(cells, series[cells], last.clip(0))
