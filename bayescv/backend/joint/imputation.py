"""Sample the parameters together with the held-out values that training rows depend on."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import clone_replace

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.compiled.kernel import Workspace
from bayescv.backend.compiled.steps import Steps
from bayescv.backend.joint.density import with_parameter
from bayescv.backend.joint.likelihood import Joint
from bayescv.engine.protocol import Chain, ChainSettings, Preconditioner, Target

_NAME = "held-out values"
# Enough draws of the held-out values to tell their scale within a fifth.
_TRIAL_DRAWS = 16


class Imputer:
    """Samples targets that impute up to ``room`` cells.

    NUTS moves the parameters, and continuous values with them. But a value may have modes that NUTS
    cannot cross, as in a hidden Markov model, or may be a count. So after each step every value is
    offered a jump by the difference between two responses, which is how far such modes are apart.
    That takes PyMC's step methods. They get variables that are standardised already, since a refit
    has too short a warm-up to learn their scales.
    """

    def __init__(self, likelihood: Joint, categories: Mapping[str, int], room: int) -> None:
        self._likelihood, self._room, support = likelihood, room, likelihood.joint.support
        values = pt.tensor(
            _NAME, shape=(room,), dtype="int64" if support.is_discrete else "float64"
        )
        self._inputs = inputs = with_parameter(likelihood.inputs, values)
        size, n = len(inputs.initial), len(likelihood.joint.y)
        n_terms = likelihood.weights.type.shape[0]
        given = pt.tensor(shape=(n_terms + room + 2 * size,), dtype="float64")
        weights, cells, centre, scale = pt.split(given, [n_terms, room, size, size], n_splits=4)
        # Spare places write to one more cell, which no term reads, and are standard normal.
        extended = pt.concatenate([likelihood.response, [0.0]])
        y = extended[cells.astype("int64")].set(support.from_line(values, pt))[:n]
        own = pt.switch(cells < n, support.log_slope(values, pt), -(values**2) / 2)
        is_inside = ((y >= support.low) & (y <= support.high)).all()
        weights = pt.specify_shape(weights, (n_terms,))
        density = pt.switch(is_inside, likelihood.weighted(y, weights) + own.sum(), -np.inf)
        unstandardised = {
            p.symbol: (centre[p.span] + scale[p.span] * p.symbol.ravel()).reshape(p.shape)
            for p in inputs.parameters
            if "float" in p.symbol.dtype
        }
        density = clone_replace(density, unstandardised, rebuild_strict=False)
        self._steps = Steps(inputs, density, given, categories, [_NAME] * support.is_discrete)
        self._density = AtDraws(inputs, [density], [given])

    def sample(
        self,
        target: Target,
        cells: np.ndarray,
        settings: ChainSettings,
        start: np.ndarray,
        preconditioner: Preconditioner | None,
        seed: int,
        check: Callable[[], None],
    ) -> Chain:
        """Run one chain. The cells follow the parameters in each draw, on the unbounded scale."""
        likelihood, support = self._likelihood, self._likelihood.joint.support
        spare = self._room - len(cells)
        line = support.to_line(likelihood.observed(target.data))
        # The chain starts from drawn values, so that it need not forget the observed ones.
        drawn = support.to_line(likelihood.redrawn(np.tile(start, (_TRIAL_DRAWS, 1)), target))
        drawn = np.where(np.isfinite(drawn), drawn, line[cells])
        first = np.concatenate([start, drawn[0], np.zeros(spare)])
        scales = [preconditioner.scale if preconditioner else np.ones(len(start))]
        scales += [
            np.where(drawn.std(axis=0) > 0, drawn.std(axis=0), likelihood.spread),
            np.ones(spare),
        ]
        is_discrete = self._inputs.discrete
        centre = np.where(is_discrete, 0, first)
        scale = np.where(is_discrete, 1, np.concatenate(scales))
        places = np.append(cells, np.full(spare, len(line)))
        given = np.concatenate([likelihood.weights_of(target), places, centre, scale])
        workspace = Workspace(self._density.compiled, target.data, [given])
        rng = np.random.default_rng([seed, 1])
        trained, own_scale = line[likelihood.known_cells(target)], scale[len(start) :][: len(cells)]

        def log_density(point: dict[str, np.ndarray]) -> float:
            result = workspace.at_point([point[symbol.name] for symbol in self._inputs.symbols])
            return -np.inf if result is None else float(np.fmax(result[0], -np.inf))

        def jump(point: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
            values = point[_NAME].copy()
            point = point | {_NAME: values}
            moves = np.subtract(*rng.choice(trained, (2, len(cells)))) / own_scale
            if support.is_discrete:  # Differences alone might never reach some counts.
                moves = np.where(
                    moves * rng.integers(2, size=len(cells)), moves, rng.choice([-1, 1], len(cells))
                )
            here = log_density(point)
            for i, (move, slack) in enumerate(
                zip(moves, rng.exponential(size=len(cells)), strict=True)
            ):
                old = values[i]
                values[i] = old + move
                if (there := log_density(point)) > here - slack:
                    here = there
                else:
                    values[i] = old
            return point

        standard = (first - centre) / scale
        chain = self._steps.sample(given, target.data, settings, standard, None, seed, check, jump)
        return replace(chain, draws=(centre + scale * chain.draws)[:, : len(start) + len(cells)])
