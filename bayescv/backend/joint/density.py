"""A joint density as a compiled function of the parameters and of the whole response."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace

from bayescv.backend.by_draw import ByDraw
from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Inputs, Parameter
from bayescv.backend.joint.supports import Support
from bayescv.backend.joint.tabulation import ACCURACY, LogDensity, Nodes, Table, tabulate
from bayescv.engine.protocol import Data

_TABULATED = 20_000  # Distributions that are tabulated at once, in about 50 MB.
_CHUNK = 500_000  # Values that are evaluated at once, which then stay in the processor's cache.


def with_parameter(inputs: Inputs, symbol: Variable, value: np.ndarray | float = 0) -> Inputs:
    """Add a vector to the end of the parameters, with its initial value."""
    size, (length,) = len(inputs.initial), symbol.type.shape
    added = Parameter(symbol.name, symbol, slice(size, size + length))
    initial = np.append(inputs.initial, np.zeros(length) + value)
    return replace(inputs, parameters=(*inputs.parameters, added), initial=initial)


@dataclass(frozen=True, eq=False)
class State:
    """Draws of the parameters, each with a whole response, of shape (draws, cells)."""

    parameters: np.ndarray
    y: np.ndarray
    data: Data

    @property
    def points(self) -> np.ndarray:
        """Each draw's parameters, followed by its response."""
        return np.hstack([self.parameters, self.y])

    def with_values(self, cells: np.ndarray, values: np.ndarray) -> "State":
        """Replace the responses of some cells."""
        y = self.y.copy()
        y[:, cells] = values
        return replace(self, y=y)

    def take(self, draws: np.ndarray | slice) -> "State":
        """Keep some of the draws."""
        return State(self.parameters[draws], self.y[draws], self.data)


@dataclass(frozen=True, eq=False)
class Terms:
    """A vector of log-density terms, which reads the vector ``symbol`` as its response."""

    inputs: Inputs
    symbol: Variable
    graph: Variable

    def __call__(self, state: State) -> np.ndarray:
        """Return the terms at each draw; NaN where they fail."""
        return self._at_draws(state.points, np.arange(*self.graph.type.shape), state.data)

    def at_point(self, point: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """Return the terms at one vector of parameters, for each row of responses."""
        return self(State(np.tile(point, (len(responses), 1)), responses, {}))

    def expression(self, response: Variable) -> Variable:
        """Return the terms at a symbolic response."""
        response = pt.specify_shape(response.astype("float64"), self.symbol.type.shape)
        return clone_replace(self.graph, {self.symbol: response})

    @cached_property
    def _at_draws(self) -> AtDraws:
        return AtDraws(with_parameter(self.inputs, self.symbol), [self.graph])


@dataclass(frozen=True, eq=False)
class JointDensity:
    """The log density of a vector of cells, as a step for each or else as a single term.

    Attributes
    ----------
    terms : Terms
    support : Support
    y : ndarray
        The observed response. A missing cell holds a neighbour's value, as a place to start from.
    elements : ndarray
        The likelihood's element in each cell, or -1 where the response is missing.
    series : ndarray, optional
        The number of each cell's series, if each term is the density of its own cell given the
        cells before it in that series.
    """

    terms: Terms
    support: Support
    y: np.ndarray
    elements: np.ndarray
    series: np.ndarray | None
    _by_draw: ByDraw = field(default_factory=ByDraw, init=False)

    def conditionals(
        self, state: State, cells: np.ndarray, is_counted: np.ndarray
    ) -> "Conditionals":
        """Return, at each draw, each of some cells' distribution given all the others.

        Of the steps that follow a cell, only those in the mask ``is_counted`` tell on it.
        """
        if self.series is None:
            log_density: LogDensity = partial(self._as_a_whole, state, cells)
        else:
            log_density = _StepsAfter(self, state, cells, is_counted)
        centres = np.tile(self.y[cells], len(state.y))
        table = tabulate(log_density, Nodes.around(centres, self.y, self.support))
        return Conditionals(table, log_density, (len(state.y), len(cells)))

    def each_given_the_rest(
        self, state: State, cells: np.ndarray, is_counted: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Return the log density of each cell's value in y, of shape (draws, cells)."""

        def compute(draws: np.ndarray) -> np.ndarray:
            pieces = (state.take(draws[some]) for some in chunks(len(draws), len(cells)))
            return np.concatenate(
                [self.conditionals(each, cells, is_counted).at(y[cells]) for each in pieces]
            )

        return self._by_draw.recall(compute, state.points, (cells, is_counted, y), state.data)

    def _as_a_whole(
        self, state: State, cells: np.ndarray, which: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        totals = np.empty((1, len(y)))
        for some in np.array_split(np.arange(len(y)), len(y) * len(self.y) // _CHUNK + 1):
            draws, which_cell = np.divmod(which[some], len(cells))
            changed = state.take(draws)
            changed.y[np.arange(len(some)), cells[which_cell]] = y[some]
            totals[0, some] = self.terms(changed)[:, 0]
        return totals


@dataclass(frozen=True, eq=False)
class Conditionals:
    """The distributions of some cells at some draws, numbered draw by draw."""

    table: Table
    log_density: LogDensity
    shape: tuple[int, int]

    def at(self, y: np.ndarray) -> np.ndarray:
        """Return the normalised log densities of some values, of shape (draws, cells)."""
        y, totals = np.broadcast_to(y, self.shape).ravel(), self.table.log_totals
        which, logs = np.flatnonzero(np.isfinite(y + totals)), np.full(len(y), np.nan)
        logs[which] = self.log_density(which, y[which])[0] - totals[which]
        return logs.reshape(self.shape)

    def draws(self, repeats: int, rng: np.random.Generator) -> np.ndarray:
        """Draw responses, of shape (repeats, draws, cells)."""
        return self.table.draws(repeats, rng).reshape(repeats, *self.shape)


class _StepsAfter:
    """A cell's own step plus the change in the steps after it, and its own step alone.

    A series forgets. So cells that are far enough apart are changed in the same evaluation, and
    each is credited with a *window* of the steps that follow it. A window is long enough if its
    second half hardly moves, and is doubled until then.
    """

    def __init__(
        self, joint: JointDensity, state: State, cells: np.ndarray, is_counted: np.ndarray
    ) -> None:
        self._terms, self._state = joint.terms, state
        self._cells, self._is_counted = cells, is_counted
        self._before, self._n, self._y = joint.terms(state), len(joint.y), joint.y
        self._windows = self._first_windows() if len(cells) > 1 else np.full(len(state.y), self._n)

    def _first_windows(self) -> np.ndarray:
        """Measure at each draw how far a change reaches, which shows any seasonal lag too."""
        y, reach = self._y, np.ones(len(self._before), int)
        for cell in 0, self._n // 7, self._n // 3:
            far = y[np.abs(y - y[cell]).argmax()]
            changes = self._terms(self._state.with_values(np.array([cell]), far)) - self._before
            is_left = ~(np.abs(changes[:, cell:][:, ::-1]).cumsum(axis=1) < ACCURACY)
            reach = np.maximum(reach, is_left.sum(axis=1))
        return np.minimum(2 ** np.ceil(np.log2(2 * reach)).astype(int), self._n)

    def __call__(self, which: np.ndarray, y: np.ndarray) -> np.ndarray:
        draws, cells = which // len(self._cells), self._cells[which % len(self._cells)]
        turns = pd.Series(which).groupby(which, sort=False).cumcount().to_numpy()
        logs, windows = np.empty((2, len(y))), self._windows[draws]
        is_waiting = np.ones(len(y), bool)
        while is_waiting.any():
            window = int(windows[is_waiting].min())
            waiting = np.flatnonzero(is_waiting & (windows == window))
            shape = len(self._before), turns.max() + 1, window
            keys = np.ravel_multi_index(
                (draws[waiting], turns[waiting], cells[waiting] % window), shape
            )
            order = np.argsort(keys)
            runs = np.cumsum(np.diff(keys[order], prepend=-1) > 0) - 1
            edges = np.flatnonzero(np.diff(runs * self._n // _CHUNK)) + 1
            for some, own in zip(
                *(np.split(v, edges) for v in (waiting[order], runs)), strict=True
            ):
                found = self._in_runs(own - own[0], draws[some], cells[some], y[some], window)
                logs[:, some], is_waiting[some] = found
            windows[waiting] = min(2 * window, self._n)
        return logs

    def _in_runs(
        self, runs: np.ndarray, draws: np.ndarray, cells: np.ndarray, y: np.ndarray, window: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate once for each run. Flag the changes whose run had too short a window."""
        of_run = draws[np.flatnonzero(np.diff(runs, prepend=-1))]
        changed = self._state.take(of_run)
        changed.y[runs, cells] = y
        after = self._terms(changed)
        own, changes = after[runs, cells], np.zeros((len(after), self._n + window))
        np.subtract(after, self._before[of_run], out=changes[:, : self._n])
        is_short = np.zeros(len(after), bool)
        if window < self._n:
            ends = _windows_of(changes, window)[runs, cells, window // 2 :]
            is_short[runs[~(np.abs(ends).sum(axis=1) < ACCURACY)]] = True
        changes[:, : self._n][:, ~self._is_counted] = 0
        later = _windows_of(changes, window)[runs, cells, 1:].sum(axis=1)
        return np.array([own + later, own]), is_short[runs]


def chunks(n_draws: int, n_cells: int) -> list[slice]:
    """Split draws into runs whose cells' distributions can be tabulated at once."""
    step = max(1, _TABULATED // n_cells)
    return [slice(first, first + step) for first in range(0, n_draws, step)]


def _windows_of(rows: np.ndarray, length: int) -> np.ndarray:
    return np.lib.stride_tricks.sliding_window_view(rows, length, axis=1)
