"""Observations that are independent given the parameters: nearly every model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from bayescv.backend.batch import Batch
from bayescv.backend.families import conditional_mean, has_mean
from bayescv.backend.graphs import Inputs
from bayescv.backend.likelihoods.base import Part, regroup
from bayescv.backend.likelihoods.factorised import Factorised
from bayescv.engine.protocol import Forecast, Target
from bayescv.records import Ragged, Response


@dataclass(frozen=True, eq=False)
class _Columns:
    """Where the predictions for one response's n values are in the output of the batch."""

    response: Response
    row: np.ndarray
    y: np.ndarray
    expectation: np.ndarray  # (n, 1 or classes)
    sample: np.ndarray  # (n,)
    # (n,): where this is set, `expectation` holds 0 or NaN, to be added to the samples' mean
    is_sampled: np.ndarray


class Independent(Factorised):
    """Predictions are draws from each response's own distribution."""

    def __init__(self, inputs: Inputs, parts: Sequence[Part], n_rows: int, prior: Variable) -> None:
        super().__init__(inputs, parts, n_rows, prior, [part.term.density for part in parts])
        self._outputs: list[Variable] = []
        self._width = 0
        potentials = [part.term.name for part in parts if part.is_scored and not part.family]
        columns = [self._locate(part, potentials) for part in parts if part.family]
        self._columns = _merged(columns) if _are_pieces(columns) else columns
        self._by_row = [Ragged.grouping(each.row, n_rows) for each in self._columns]
        self._predictions = Batch(inputs, self._outputs) if self._outputs else None
        self.responses = tuple(each.response for each in self._columns)

    def _locate(self, part: Part, potentials: list[str]) -> _Columns:
        """Add a part's predictions to the outputs."""
        assert part.family is not None
        rv, drawn, response = part.term.distribution, part.term.drawn.ravel(), part.family.response
        row, y = np.repeat(part.rows, part.y.shape[1]), part.y.ravel()
        never = np.zeros(len(y), bool)
        if refusal := response.refusal or self._obstacle(part, potentials):
            return _Columns(
                replace(response, refusal=refusal), row, y, drawn[:, None], drawn, never
            )
        assert rv is not None
        if part.family.probabilities is not None:
            count = len(response.classes)
            start = self._add(part.family.probabilities)
            classes = start + drawn[:, None] * count + np.arange(count)
            return _Columns(response, row, y, classes, drawn, never)
        stretched = part.scale is not None and not part.scale.is_linear
        mean = None if stretched else conditional_mean(rv)
        is_exact = mean is not None
        if part.scale:
            mean, rv = part.scale.expression(mean) if is_exact else None, part.scale.expression(rv)
        exists = has_mean(part.term.distribution, self.inputs, stretched)
        start = self._add(pt.switch(exists, mean if is_exact else 0.0, np.nan))
        expectation = start + (drawn if is_exact else 0 * drawn)[:, None]
        return _Columns(
            response, row, y, expectation, self._add(rv) + drawn, never | (not is_exact)
        )

    def _obstacle(self, part: Part, potentials: list[str]) -> str | None:
        if potentials:
            return (
                f"Part of the likelihood is in the Potential {potentials[0]!r}, so the "
                f"distribution of {part.term.name!r} is not the model's prediction."
            )
        try:
            self.inputs.evaluate([part.term.distribution])
        except NotImplementedError:
            return (
                f"{part.term.name!r} cannot be drawn from: give its CustomDist a random= or dist=."
            )
        except (ValueError, RuntimeError):
            pass  # The initial point may be invalid, or too extreme to draw from.
        return None

    def _add(self, output: Variable) -> int:
        start = self._width
        self._outputs.append(output)
        self._width += int(np.prod(self.inputs.shape_of(output)))
        return start

    def forecast(
        self, draws: np.ndarray, target: Target, units: Ragged, repeats: int, seed: int
    ) -> list[Forecast]:
        """Predict each response in each unit, on the original scale."""
        forecasts = []
        for columns, by_row in zip(self._columns, self._by_row, strict=True):
            chosen = regroup(by_row, units)
            predicted = self._predict(columns, chosen.values, draws, target, repeats, seed)
            row, y = columns.row[chosen.values], columns.y[chosen.values]
            forecasts.append(Forecast(chosen.owners, row, y, *predicted))
        return forecasts

    def _predict(
        self,
        columns: _Columns,
        chosen: np.ndarray,
        draws: np.ndarray,
        target: Target,
        repeats: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        shape = len(draws), len(chosen), len(columns.response.classes) or 1
        if columns.response.refusal or self._predictions is None:
            return np.broadcast_to(np.nan, shape), None
        wanted = columns.expectation[chosen].ravel()
        expectation = self._predictions(draws, wanted, target.data, seed=seed).reshape(shape)
        if columns.response.classes:
            return expectation, None
        tiled = np.tile(draws, (repeats, 1))
        samples = self._predictions(tiled, columns.sample[chosen], target.data, seed=seed)
        samples = samples.reshape(repeats, *shape[:2])
        sampled = columns.is_sampled[chosen]
        expectation[:, sampled, 0] += samples[..., sampled].mean(axis=0)
        return expectation, samples


def _are_pieces(columns: list[_Columns]) -> bool:
    """Say whether several variables are one response, split by rows."""
    rows = [np.unique(each.row) for each in columns]
    alike = len({(each.response.kind, each.response.classes) for each in columns}) == 1
    return len(rows) > 1 and alike and np.bincount(np.concatenate(rows)).max() == 1


def _merged(columns: list[_Columns]) -> list[_Columns]:
    response = replace(
        columns[0].response,
        name=" + ".join(each.response.name for each in columns),
        refusal=next((each.response.refusal for each in columns if each.response.refusal), None),
    )
    fields = ("row", "y", "expectation", "sample", "is_sampled")
    joined = (np.concatenate([getattr(each, field) for each in columns]) for field in fields)
    return [_Columns(response, *joined)]
