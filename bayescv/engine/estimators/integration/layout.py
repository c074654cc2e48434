"""Look up which parameters a task may move for each unit, and which terms then change.

A task that integrates, or sums, takes an `Assignment` and returns `Ratios`. `Layout` does its
looking up, and lets units share evaluations of the density. Say that rows 0 and 1 are from one
group and row 2 from another, and that each group's intercept is a block. One evaluation can move
both intercepts, and so serves rows 0 and 2: that is turn 0. Row 1 needs the same intercept as row
0, so it waits for turn 1. Only the terms of those two blocks are evaluated.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayescv.engine.blocks import Blocks, terms_of
from bayescv.engine.protocol import Data, Forecast, Model, Target, Terms
from bayescv.records import Ragged


@dataclass(frozen=True, eq=False)
class Assignment:
    """Some draws from a fit, and some units to integrate at each.

    Attributes
    ----------
    target : Target
        The posterior that the draws are from. It may or may not train on the units.
    fold_data
        The data of the units' fold, where they are not the target's.
    picks, repeats : int
        How many points to predict from at each draw, and how often to draw the response at each.
    """

    target: Target
    fold_data: Data | None
    draws: np.ndarray
    units: Ragged
    blocks: Blocks
    picks: int
    repeats: int
    seed: int

    @property
    def data(self) -> Data:
        """The data of the units' fold."""
        return self.target.data if self.fold_data is None else self.fold_data


@dataclass(frozen=True, eq=False)
class Ratios:
    """Two integrals for each draw and unit, as log ratios to that of the fit's own posterior.

    Attributes
    ----------
    without, with_score : ndarray, shape (draws, units)
        Of the fold's posterior, and of that times the unit's likelihood: log(A / B) and log(C / B)
        in the package's docstring. NaN marks a failure.
    forecasts
        At points from the first integrand, with each draw's points side by side.
    evaluations : int
        Of the density, which is what they cost.
    """

    without: np.ndarray
    with_score: np.ndarray
    forecasts: tuple[Forecast, ...]
    evaluations: int


class Layout:
    """Where an assignment's units lie among the parameters and the terms.

    Attributes
    ----------
    own_terms : Ragged
        The terms of each unit.
    block : ndarray, shape (units,)
        Blocks are numbered from 0 among those that the assignment uses.
    turn : ndarray, shape (units,)
        Units of one block take turns. Those with the same turn move in the same evaluation.
    members : ndarray, shape (blocks, size)
        Each block's parameters. Short rows are padded with a dummy one, after the last.
    weights : ndarray, shape (terms,)
        The weight of each term in the fit's posterior.
    block_terms : Ragged
        Each block's terms of positive weight.
    """

    def __init__(self, model: Model, assignment: Assignment) -> None:
        assert model.terms is not None
        self.model, self.assignment = model, assignment
        self.terms: Terms = model.terms
        self.own_terms = terms_of(self.terms, assignment.units)
        blocks = assignment.blocks
        used, self.block = np.unique(
            blocks.of_units(self.terms, assignment.units), return_inverse=True
        )
        self.members = blocks.members(used)
        by_block, self.turn = Ragged.grouping(self.block, len(used)), np.empty_like(self.block)
        self.turn[by_block.values] = np.arange(len(self.block)) - by_block.offsets[by_block.owners]
        self.weights = self.terms.weights(assignment.target)
        inside = np.flatnonzero(np.isin(blocks.of_term, used) & (self.weights > 0))
        listed = Ragged.grouping(np.searchsorted(used, blocks.of_term[inside]), len(used))
        self.block_terms = Ragged(inside[listed.values], listed.offsets)

    @cached_property
    def columns(self) -> np.ndarray:
        """The terms to evaluate: those of each block in turn, then the units' others."""
        others = np.setdiff1d(self.own_terms.values, self.block_terms.values)
        return np.append(self.block_terms.values, others)

    @cached_property
    def own_columns(self) -> Ragged:
        """The place of each unit's terms among ``columns``."""
        place = np.zeros(len(self.weights), int)
        place[self.columns] = np.arange(len(self.columns))
        return Ragged(place[self.own_terms.values], self.own_terms.offsets)

    def block_sums(self, values: np.ndarray) -> np.ndarray:
        """Sum values of ``columns`` within each block, under the weights."""
        weights = self.weights[self.block_terms.values]
        inside = values[:, : len(weights)]
        inside = inside if (weights == 1).all() else inside * weights
        has_terms, starts = self.block_terms.sizes > 0, self.block_terms.offsets[:-1]
        if has_terms.all():
            return np.add.reduceat(inside, starts, axis=1)
        # A block has no terms if its rows are held out and its prior is uniform.
        sums = np.zeros((len(values), len(starts)))
        sums[:, has_terms] = np.add.reduceat(inside, starts[has_terms], axis=1)
        return sums

    def take_scores(self, values: np.ndarray, at: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return the score of ``units[i]`` in ``values[at[i]]``, and set its terms there to 0."""
        has_one_turn = not self.turn.any()  # Whole columns are then taken, which is far quicker.
        own = self.own_columns if has_one_turn else self.own_columns.take(units)
        places = (slice(None) if has_one_turn else at[own.owners]), own.values
        terms = np.where(self.terms.is_scored[self.columns[own.values]], values[places], 0)
        values[places] = 0
        scores = np.add.reduceat(terms, own.offsets[:-1], axis=-1)
        return scores[at, units] if has_one_turn else scores

    def moved(
        self, points: np.ndarray, at: np.ndarray, units: np.ndarray, by: np.ndarray
    ) -> np.ndarray:
        """Move ``points[at[i]]`` within the block of ``units[i]``, by ``by[i]``."""
        if len(self.members) == 1:  # The same, and much quicker.
            shifts = np.zeros_like(points)
            shifts[at[:, None], self.members[0]] = by
            return points + shifts
        padded = np.column_stack([points, np.zeros(len(points))])
        padded[at[:, None], self.members[self.block[units]]] += by
        return padded[:, :-1]

    def levels(self, rng: np.random.Generator) -> np.ndarray:
        """Return quantile levels of shape (draws, units, picks), evenly spread for each unit."""
        n_draws, n_units, picks = len(self.assignment.draws), len(self.block), self.assignment.picks
        strata = rng.permuted(np.tile(np.arange(n_draws)[:, None], n_units), axis=0)
        within = (strata + rng.random((n_draws, n_units))) / n_draws
        return (np.arange(picks) + within[..., None]) / picks

    def forecast(self, shifts_of: Callable[[np.ndarray], np.ndarray]) -> tuple[Forecast, ...]:
        """Predict each unit from the draws, after shifts of shape (draws, picks, units, size)."""
        assignment, by_turn = self.assignment, []
        draws = np.repeat(assignment.draws, assignment.picks, axis=0)
        target = replace(assignment.target, data=assignment.data)
        for turn in range(self.turn.max() + 1):
            units = np.flatnonzero(self.turn == turn)
            at = np.repeat(np.arange(len(draws)), len(units))
            shifts = shifts_of(units).reshape(len(at), -1)
            points = self.moved(draws, at, np.tile(units, len(draws)), shifts)
            rows, seed = assignment.units.take(units), assignment.seed + turn
            found = self.model.forecast(points, target, rows, assignment.repeats, seed)
            by_turn.append([replace(forecast, unit=units[forecast.unit]) for forecast in found])
        return tuple(Forecast.of_all_units(each) for each in zip(*by_turn, strict=True))
