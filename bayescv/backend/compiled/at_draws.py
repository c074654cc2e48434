"""Evaluate an expression at many draws in one compiled loop."""

from collections.abc import Callable, Sequence

import numba
import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates
from pytensor.graph import Variable, clone_replace

from bayescv.backend.compiled.kernel import CompiledOnUse, Kernel
from bayescv.backend.graphs import Inputs
from bayescv.engine.protocol import Data

# Written with plain loops, since Numba takes seconds to compile slices and concatenation.
_DRIVER = """
def driver(table, draws, columns, out, {generators}):
    x = np.empty(draws.shape[1])
    tabled = {tabled}
    for s in range(len(draws)):
        for i in range(len(x)):
            x[i] = draws[s, i]
        arguments = (x, {generators}) + tabled
        try:
            result = graph(*arguments)
        except Exception:
            for j in range(len(columns)):
                out[s, j] = np.nan
            continue
        {outputs} {generators} = result
        for j in range(len(columns)):
            at = columns[j]{picks}
"""
_PICK = """
            if at < len(values{k}):
                out[s, j] = values{k}[at]
                continue
            at -= len(values{k})"""


class AtDraws(CompiledOnUse[tuple[Kernel, Callable, int]]):
    """Some expressions, laid end to end, as a function of draws. It compiles when first called.

    Parameters
    ----------
    inputs
    expressions
        They may be random.
    extra
        Further inputs, whose values each call gives.
    """

    def __init__(
        self, inputs: Inputs, expressions: Sequence[Variable], extra: Sequence[Variable] = ()
    ) -> None:
        self._inputs = inputs
        self._extra = list(extra)
        self._outputs = [pt.cast(e, "float64").ravel() for e in expressions]

    def __call__(
        self,
        draws: np.ndarray,
        columns: np.ndarray,
        data: Data,
        *extra: np.ndarray,
        seed: int = 0,
    ) -> np.ndarray:
        """Return the chosen elements at each draw, of shape (draws, columns); NaN on failure."""
        kernel, driver, n_generators = self.compiled
        table = kernel.table([*self._inputs.values(data), *extra])
        out = np.empty((len(draws), len(columns)))
        generators = np.random.default_rng(seed).spawn(n_generators) if n_generators else ()
        draws = np.require(draws, float, ["C", "W"])
        driver(table.addresses, draws, np.require(columns, np.int64, ["C", "W"]), out, *generators)
        return out

    def _compile(self) -> tuple[Kernel, Callable, int]:
        vector, outputs = self._inputs.flatten(self._outputs)
        updates = collect_default_updates(outputs)
        generators = {shared: shared.type() for shared in updates}
        kernel = Kernel(
            [vector, *generators.values()],
            [*self._inputs.data.values(), *self._extra],
            clone_replace([*outputs, *updates.values()], generators),
        )
        driver = kernel.compile(
            _DRIVER,
            _builder(len(generators)),
            generators="".join(f"rng{k}, " for k in range(len(generators))),
            outputs="".join(f"values{k}, " for k in range(len(outputs))),
            picks="".join(_PICK.format(k=k) for k in range(len(outputs))),
        )
        return kernel, driver, len(generators)


def _builder(n_generators: int) -> Callable[[Callable, bool], Callable]:
    generator = numba.typeof(np.random.default_rng(0))
    matrix = numba.float64[:, ::1]
    signature = (numba.uint64[::1], matrix, numba.int64[::1], matrix, *[generator] * n_generators)
    return lambda function, cache: numba.njit(signature, nogil=True, cache=cache)(function)
