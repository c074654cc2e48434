"""Sample a weighted density with PyMC's own step methods, where NUTS alone cannot."""

import threading
from collections.abc import Callable, Mapping, Sequence
from math import isnan, prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import SamplingError as PyMCSamplingError
from pymc.step_methods import CompoundStep
from pymc.step_methods.step_sizes import DualAverageAdaptation
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Op, Variable

from bayescv.backend.compiled.kernel import CompiledOnUse, Kernel, Workspace
from bayescv.backend.graphs import Inputs, Parameter, interpreting, slopes
from bayescv.engine.protocol import Chain, ChainSettings, Data, Preconditioner, SamplingError

# Step methods keep their state in themselves, and are bound by the GIL in any case.
_STEPPING = threading.Lock()


class _Density(Op):
    """A kernel as one operation, from the parameters to the density and some of its slopes."""

    workspace: Workspace

    def __init__(
        self, inputs: Inputs, density: Variable, weights: Variable, by: Mapping[int, Variable]
    ) -> None:
        self.kernel = Kernel(inputs, [density, *by.values()], [weights])
        self._positions = list(by)
        self._shapes = [(), *(inputs.parameters[i].shape for i in by)]
        self._ends = np.cumsum([0, *map(prod, self._shapes)]).tolist()

    def make_node(self, *values: Variable) -> Apply:
        outputs = [pt.tensor(shape=shape, dtype="float64") for shape in self._shapes]
        return Apply(self, list(values), outputs)

    def perform(self, node: Apply, values: Sequence[np.ndarray], outputs: Sequence[list]) -> None:
        result = self.workspace.at_point(values)
        if result is None or isnan(result[0]):
            result = np.pad([-np.inf], (0, self._ends[-1] - 1))
        for k, shape in enumerate(self._shapes):
            outputs[k][0] = result[self._ends[k] : self._ends[k + 1]].reshape(shape)

    def pullback(
        self, values: Sequence[Variable], outputs: Sequence[Variable], weights: Sequence[Variable]
    ) -> list[Variable]:
        known = dict(zip(self._positions, outputs[1:], strict=True))
        return [
            weights[0] * known[i] if i in known else grad_undefined(self, i, value)
            for i, value in enumerate(values)
        ]


class _StandIn(pm.Model):
    """A model whose variables only tell the step methods their types. Its density is ours."""

    density: _Density

    def logp(self, *_: Any, **__: Any) -> Variable:
        return self.density(*self.value_vars, return_list=True)[0]


class Steps(CompiledOnUse[tuple[CompoundStep, Any, list[_Density]]]):
    """Samples ``density``, a function of the parameters and of ``weights``.

    ``categories`` gives the number of values of each Bernoulli or categorical parameter. Those get
    Gibbs updates, and other integers get Metropolis. Continuous parameters get NUTS if the density
    has a gradient for them, and slice sampling if not, as in ``pm.sample``. Parameters
    that are named in ``unstepped`` get no method, and are left to the caller's own ``move``.
    """

    def __init__(
        self,
        inputs: Inputs,
        density: Variable,
        weights: Variable,
        categories: Mapping[str, int],
        unstepped: Sequence[str] = (),
    ) -> None:
        self._inputs, self._density, self._weights = inputs, density, weights
        self.categories, self._unstepped = categories, unstepped

    def sample(
        self,
        weights: np.ndarray,
        data: Data,
        settings: ChainSettings,
        start: np.ndarray,
        preconditioner: Preconditioner | None,
        seed: int,
        check: Callable[[], None],
        move: Callable[[dict], dict] = lambda point: point,
    ) -> Chain:
        """Run one chain. ``move`` is a further update of the point, which is made at every step."""
        parameters = self._inputs.parameters
        point = self._point(start)
        draws, diverging = np.empty((settings.draws, len(start))), np.zeros(settings.draws, bool)
        n_cut_short = 0
        with _STEPPING, np.errstate(all="ignore"):
            step = self._reset(weights, data, settings, seed)
            for i in range(-settings.tune, settings.draws):
                check()
                if i == 0:
                    step.stop_tuning()
                try:
                    point, statistics = step.step(move(point))
                except PyMCSamplingError as error:
                    raise SamplingError(str(error).splitlines()[0]) from error
                if i >= 0:
                    draws[i] = np.concatenate([point[p.symbol.name].ravel() for p in parameters])
                    diverging[i] = any(each.get("diverging") for each in statistics)
                    n_cut_short += any(each.get("reached_max_treedepth") for each in statistics)
        return Chain(draws, diverging, n_cut_short)

    def _point(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        names = [symbol.name for symbol in self._inputs.symbols]
        return dict(zip(names, self._inputs.split(vector), strict=True))

    def _reset(
        self, weights: np.ndarray, data: Data, settings: ChainSettings, seed: int
    ) -> CompoundStep:
        """Put the step methods in a state that owes nothing to earlier chains."""
        step, pristine, densities = self.compiled
        for density in densities:
            density.workspace = Workspace(density.kernel, data, [weights])
        step.sampling_state = pristine
        step.setup_chain(np.random.default_rng(seed), settings.tune, settings.draws)
        for method in step.methods:
            if isinstance(method, pm.NUTS):
                method.target_accept = settings.target_accept
                method.max_treedepth = settings.max_depth
                method.step_adapt = DualAverageAdaptation(
                    method.step_size, settings.target_accept, gamma=0.05, k=0.75, t0=10
                )
        return step

    def _compile(self) -> tuple[CompoundStep, Any, list[_Density]]:
        parameters, graph = self._inputs.parameters, (self._inputs, self._density, self._weights)
        is_continuous = [p.symbol.dtype.startswith("float") for p in parameters]
        found = enumerate(slopes(self._density, self._inputs.symbols))
        smooth = {i: slope for i, slope in found if is_continuous[i] and slope is not None}
        others = [i for i in range(len(parameters)) if i not in smooth]
        others = [i for i in others if parameters[i].name not in self._unstepped]
        point = self._point(self._inputs.initial)
        options = {"initial_point": point, "compile_kwargs": {"trust_input": True}}
        methods, densities = [], []
        with interpreting(), _StandIn(model=None) as model:
            rvs = list(map(self._stand_in, parameters))
            if smooth:
                model.density = _Density(*graph, smooth)
                densities.append(model.density)
                methods.append(pm.NUTS([rvs[i] for i in smooth], **options))
            if others:
                model.density = _Density(*graph, {})
                densities.append(model.density)
                methods += [self._method(parameters[i])([rvs[i]], **options) for i in others]
        step = CompoundStep(methods)
        return step, step.sampling_state, densities

    def _method(self, parameter: Parameter) -> Callable:
        """Choose the step method of a parameter that NUTS cannot move."""
        if self.categories.get(parameter.name) == 2:
            # The categorical step would always propose a flip, and could fall into a cycle.
            return pm.BinaryGibbsMetropolis
        if parameter.name in self.categories:
            return pm.CategoricalGibbsMetropolis
        return pm.Slice if parameter.symbol.dtype.startswith("float") else pm.Metropolis

    def _stand_in(self, parameter: Parameter) -> Variable:
        name, shape = parameter.symbol.name, parameter.shape
        if parameter.name in self.categories:
            count = self.categories[parameter.name]
            return pm.Categorical(name, np.full(count, 1 / count), shape=shape)
        if parameter.symbol.dtype.startswith("float"):
            return pm.Flat(name, shape=shape)
        return pm.DiscreteUniform(name, -(2**52), 2**52, shape=shape)
