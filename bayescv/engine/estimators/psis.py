"""Leave-one-out by Pareto smoothed importance sampling (PSIS) from the full fit, and its audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayescv.engine.controls import find_controls
from bayescv.engine.effort import SPARE
from bayescv.engine.estimators.base import Estimator, Offer, Scores
from bayescv.engine.estimators.handing_on import HandingOn, can_integrate, repair_costs
from bayescv.engine.estimators.importance import (
    BOUNDING,
    FLAT,
    HIGH_K,
    UNEVEN,
    USE_REFITS,
    are_uneven,
    have_failed,
    smooth,
    variance_and_unseen_bias,
)
from bayescv.engine.estimators.pareto import smooth_columns
from bayescv.engine.monte_carlo import (
    CACHED_CELLS,
    FIRST_DRAWS,
    N_BATCHES,
    Average,
    Batched,
    weighted_log_mean,
)
from bayescv.engine.options import DEFAULT_TOLERANCE
from bayescv.engine.predictions import Drawn, Predictions, draw_responses
from bayescv.engine.problem import LARGE_DATA
from bayescv.engine.protocol import evaluate_in_chunks
from bayescv.engine.sources import under_fold_data

# Up to this many units, smoothing even the flat weights takes under a second.
_ALWAYS_SMOOTHED = 4_000
# On large data, flat weights are summed over as few as a quarter of the draws, if that keeps their
# error under a third of the tolerance.
_MOST_THINNING = 4
# Log weights with more variance than this can have a tail that k misses: a normal observation
# reaches it at a leverage of 0.7, which is also the limit for k.
_MAX_VARIANCE = 0.25
# Smoothing cuts off the tail. In conjugate models the total bias is up to twice the total shift.
_BIAS_PER_SHIFT = 2

_CONTESTED = "Without {units} the posterior has another mode, which the full fit lacks."
_BIASED = "Small errors of importance sampling add up, most of all at {units}."


@dataclass(frozen=True, eq=False)
class PsisTable:
    """PSIS for each unit.

    Attributes
    ----------
    values, errors
        The smoothed estimates, and their batch errors.
    shift
        How far smoothing moved each estimate.
    variance
        Of the log weights or, what is the same for flat ones, the relative variance of the weights.
    unseen_bias
        The bias to expect from a tail that the draws have not reached.
    pareto_k
        NaN where the weights were not smoothed, or their tail could not be fitted.
    has_failed
        Whether k is too high.
    is_uneven
        Whether a few draws rule the weighted likelihood. Weights that are the reciprocal of the
        likelihood cancel it, but those of a row with little training weight, say, do not.
    is_thinned : bool
        Whether the units with flat weights used only some of the draws.
    """

    values: np.ndarray
    errors: np.ndarray
    shift: np.ndarray
    variance: np.ndarray
    unseen_bias: np.ndarray
    pareto_k: np.ndarray
    has_failed: np.ndarray
    is_uneven: np.ndarray
    is_thinned: bool

    def bias(self, units: np.ndarray) -> float:
        """Estimate the bias of the sum over some units."""
        return max(_BIAS_PER_SHIFT * abs(self.shift[units].sum()), self.unseen_bias[units].sum())

    def passing(self, units: np.ndarray) -> np.ndarray:
        """Keep the units that pass every check, in order from the least variable weights."""
        passes = ~self.has_failed & ~self.is_uneven & (self.variance <= _MAX_VARIANCE)
        passed = units[passes[units]]
        return passed[np.argsort(self.variance[passed], kind="stable")]

    def running_bias(self, units: np.ndarray) -> np.ndarray:
        """Return the most that the bias reaches over the first unit, the first two, and so on."""
        shifts = _BIAS_PER_SHIFT * np.abs(np.cumsum(self.shift[units]))
        return np.maximum.accumulate(np.maximum(shifts, np.cumsum(self.unseen_bias[units])))


class Psis(Estimator):
    """PSIS as ArviZ computes it. It serves every unit, and says which it cannot be trusted on."""

    _smooths_every_unit = True
    _most_scalars_for_efficiency: int | None = None
    # The number of the full fit's runs that the latest table used, and that table.
    _latest: tuple[int, PsisTable] | None = None

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Score every unit, under a design that leaves one out."""
        if not self.problem.leaves_one_out:
            return []
        table, scores = self._table, self._scores(scorings)
        has_failed = table.has_failed[scorings]
        doubts = {
            HIGH_K: has_failed,
            UNEVEN: table.is_uneven[scorings] & ~has_failed,
            BOUNDING: self._may_bound[scorings],
            _CONTESTED + USE_REFITS: self.full.checks.is_contested[scorings],
        }
        if scores.bias > DEFAULT_TOLERANCE:
            passed = table.passing(scorings)
            is_trusted = np.isin(scorings, passed[table.running_bias(passed) <= DEFAULT_TOLERANCE])
            doubts[_BIASED + USE_REFITS] = ~is_trusted & ~has_failed
        return [replace(scores, doubts=doubts)]

    def predict(self, served: np.ndarray, in_sample: Drawn) -> list[Predictions]:
        """Reweight the full fit's predictions."""
        if not served.size:
            return []
        problem, drawn = self.problem, in_sample
        model, rows = problem.model, problem.plan.scored
        trained = np.flatnonzero(problem.full_target.train)
        if rows.sizes.max() > 1 or not np.array_equal(rows.values, trained):
            seed = problem.options.seed_for("reweighted predictions")
            drawn = draw_responses(model, drawn.draws, problem.full_target, rows, seed)
        log_weights = -model.evaluate(drawn.draws, problem.full_target, problem.scored_rows).removed
        changed = served[self.full.checks.has_own_data[served]]
        own = [self._predict_alone(unit, drawn.draws) for unit in changed]
        return [*own, drawn.summarise(np.arange(len(rows)), log_weights, self.cores, only=served)]

    def _under_own_data(self, unit: int, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and log weights of a unit whose fold has its own prior, say."""
        problem, fold = self.problem, self.problem.fold_of(unit)
        return under_fold_data(
            problem.model, draws, problem.full_target, fold.target, fold.scored_rows
        )

    def _predict_alone(self, unit: int, draws: np.ndarray) -> Predictions:
        problem, fold = self.problem, self.problem.fold_of(unit)
        seed = problem.options.seed_for("reweighted predictions", unit)
        drawn = draw_responses(problem.model, draws, fold.target, fold.predicted_rows, seed)
        _, log_weights = self._under_own_data(unit, draws)
        return drawn.summarise(fold.scorings, log_weights)

    def columns(self) -> dict[str, np.ndarray]:
        """Return the value and k of every unit, whichever estimator served it."""
        if not self.problem.leaves_one_out:
            return {}
        return {"elpd_psis": self._table.values, "pareto_k": self._table.pareto_k}

    def _scores(self, scorings: np.ndarray) -> Scores:
        table = self._table
        bias = table.bias(scorings[~table.has_failed[scorings]])
        values, errors = table.values[scorings], table.errors[scorings]
        return Scores(scorings, values, "psis", {self.full: errors}, {}, bias, self.full)

    @property
    def _may_bound(self) -> np.ndarray:
        """With discrete parameters any unit may: a row can pin its own class in every draw."""
        if self.problem.model.discrete.any():
            return np.ones(self.problem.n_scorings, bool)
        return self.full.checks.may_bound

    @property
    def _n_runs(self) -> int:
        """How many of the full fit's runs to use."""
        return len(self.full.outcomes)

    @property
    def _table(self) -> PsisTable:
        if self._latest is None or self._latest[0] != self._n_runs:
            self._latest = self._n_runs, self._compute_table(self.full.draws(self._n_runs))
        return self._latest[1]

    @cached_property
    def _efficiency(self) -> float:
        supplied = self.full.supplied
        variables = supplied.variables if supplied else [self.full.first.chains]
        return _relative_efficiency(variables, self._most_scalars_for_efficiency)

    def _smooth(self, log_weights: np.ndarray) -> np.ndarray:
        """Smooth each unit's column in place, and return its Pareto k."""
        pareto_k = np.empty(log_weights.shape[1])
        for unit, column in enumerate(log_weights.T):
            column[:], pareto_k[unit], _ = smooth(column, self._efficiency)
        return pareto_k

    def _compute_table(self, draws: Batched) -> PsisTable:
        problem, n_units = self.problem, self.problem.n_scorings
        step = 1
        # Nobody sees the Pareto k of a model that a search passes over.
        if self._smooths_every_unit or (n_units <= _ALWAYS_SMOOTHED and problem.options.predicts):
            values, errors = np.zeros(n_units), np.zeros((n_units, N_BATCHES))
            variance = np.full(n_units, np.inf)  # No unit's weights are taken to be flat.
        else:
            step = min(_MOST_THINNING, n_units // LARGE_DATA + 1)
            raw, variance = self._unsmoothed(draws.thinned(step))
            flat_errors = raw.errors[variance < FLAT**2].sum(axis=0)
            if step > 1 and np.linalg.norm(flat_errors) > problem.options.aim / 3:
                (raw, variance), step = self._unsmoothed(draws), 1
            values, errors = raw.values, raw.errors
        shift, unseen_bias = np.zeros((2, n_units))
        pareto_k, (has_failed, is_uneven) = np.full(n_units, np.nan), np.zeros((2, n_units), bool)
        has_own_data = self.full.checks.has_own_data

        def smooth_units(units: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
            self.cores.check()
            scores, weights = np.asfortranarray(scores), np.asfortranarray(weights)
            if problem.model.withholds or has_own_data[units].any():
                is_uneven[units] = are_uneven(scores + weights)
            plain = weighted_log_mean(scores, weights)
            variance[units], unseen_bias[units] = variance_and_unseen_bias(weights)
            pareto_k[units] = self._smooth(weights)
            has_failed[units] = have_failed(weights, pareto_k[units])
            smoothed = Average.of(scores, weights, draws.edges)
            values[units], errors[units] = smoothed.values, smoothed.errors
            with np.errstate(invalid="ignore"):  # Both may be -inf.
                shift[units] = np.nan_to_num(values[units] - plain)

        for unit in np.flatnonzero(has_own_data).tolist():
            smooth_units(np.array([unit]), *self._under_own_data(unit, draws.values))
        rest = np.flatnonzero(~(variance < FLAT**2) & ~has_own_data)
        width = max(1, CACHED_CELLS // len(draws.values))
        for positions, densities in evaluate_in_chunks(
            problem.model, draws.values, problem.full_target, problem.scored_rows.take(rest)
        ):
            units, scores, removed = rest[positions], densities.scores, densities.removed
            for first in range(0, len(units), width):
                some = slice(first, first + width)
                smooth_units(units[some], scores[:, some], -removed[:, some])
        return PsisTable(
            values, errors, shift, variance, unseen_bias, pareto_k, has_failed, is_uneven, step > 1
        )

    def _unsmoothed(self, draws: Batched) -> tuple[Average, np.ndarray]:
        """Sum the raw weights in one pass over the draws.

        Also return their relative variance, or that of the weighted likelihood if it is larger.
        """
        model, full, units = self.problem.model, self.problem.full_target, self.problem.scored_rows
        reference = model.evaluate(draws.values[:1], full, units)
        step = max(8, CACHED_CELLS // len(units))

        def sum_batch(batch: int) -> np.ndarray:
            # The first of each pair is for the weighted likelihood, and the second for the weights.
            sums, squares = np.zeros((2, 2, len(units)))
            members = draws.values[draws.edges[batch] : draws.edges[batch + 1]]
            for first in range(0, len(members), step):
                self.cores.check()
                densities = model.evaluate(members[first : first + step], full, units)
                weights = reference.removed - densities.removed
                weighted = np.zeros((len(weights), 1))
                if densities.withheld is not None:
                    weighted = reference.withheld - densities.withheld
                for i, terms in enumerate((weighted, weights)):
                    with np.errstate(over="ignore"):
                        np.exp(terms, out=terms)
                        sums[i] += terms.sum(axis=0)
                        squares[i] += np.einsum("su,su->u", terms, terms)
            return np.stack([sums, squares])

        sums, squares = np.stack(self.cores.map(sum_batch, range(N_BATCHES)), axis=-1)
        with np.errstate(all="ignore"):
            variances = len(draws.values) * squares.sum(axis=-1) / sums.sum(axis=-1) ** 2 - 1
            top, bottom = np.log(sums)
            return Average(top + reference.scores.T, bottom), variances.max(axis=0)


class AuditedPsis(Psis):
    """PSIS for the units that pass every check. The others are handed on, never to return.

    Where they are valid, control variates correct the scores.
    """

    _smooths_every_unit = False
    # The efficiency only sets the length of the tail, so a sample of the parameters will do.
    _most_scalars_for_efficiency = 500
    _is_first_round = True
    # The table that control variates were last found for, and what they explain of its errors.
    _explained: tuple[PsisTable, np.ndarray | None] | None = None

    @cached_property
    def _is_handed_on(self) -> np.ndarray:
        return self.full.checks.is_contested | self._may_bound

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Score the units that pass, and remember those that do not."""
        if not self.problem.leaves_one_out:
            return []
        if self.full.first.diagnostics.fault:  # No score can be reliable, so no more work is spent.
            return [self._scores(scorings)]
        passed = self._table.passing(scorings[~self._is_handed_on[scorings]])
        if self._is_first_round:
            n_lucky = self._n_lucky(passed[::-1], n_failed=len(scorings) - len(passed))
            passed = passed[: len(passed) - n_lucky]
            if passed.size and self._is_cheaper_without_psis(
                np.setdiff1d(scorings, passed), scorings
            ):
                passed = passed[:0]
        self._is_first_round = False
        self._is_handed_on[np.setdiff1d(scorings, passed)] = True
        return [self._controlled(self._scores(np.sort(passed)))]

    def offer(self, served: np.ndarray) -> Offer | None:
        """Offer the units with the most variable weights first, for their bias."""
        if not served.size or self.full.fault:
            return None
        order = self._table.passing(served)
        errors = self._table.running_bias(order)[::-1] ** 2
        step = HandingOn(self, self._is_handed_on, order[::-1], errors)
        return Offer(step, self._table.bias(served) ** 2, is_bias=step.is_concentrated)

    def _smooth(self, log_weights: np.ndarray) -> np.ndarray:
        return smooth_columns(log_weights, self._efficiency)

    def _n_lucky(self, passed: np.ndarray, n_failed: int) -> int:
        """Count the most variable units, which come first, that are to go although they passed.

        Near any limit, about as many units pass by luck as fail by it, and they are the ones whose
        draws missed their tail. So one goes for each that failed, as far as that is cheap.
        """
        nearest = passed[:n_failed]
        nearest = nearest[self._table.variance[nearest] > FLAT**2]
        if not nearest.size or not can_integrate(self):
            return 0
        return int((repair_costs(self, nearest) <= SPARE * self.full.spent).sum())

    def _is_cheaper_without_psis(self, going: np.ndarray, scorings: np.ndarray) -> bool:
        """Say whether to integrate every unit, rather than only those that must go.

        Those are mostly outliers, which all score better at a draw with a larger scale, by about
        1 / sqrt(units) each. So their errors add up, and need many more draws. Over all the units
        such errors cancel, since the fit has balanced them.
        """
        error = len(going) / np.sqrt(len(scorings) * FIRST_DRAWS)
        if error <= self.problem.options.aim or not can_integrate(self):
            return False
        of_some, of_all = (repair_costs(self, each)[-1] for each in (going, scorings))
        return of_all <= min(of_some * (error / self.problem.options.aim) ** 2, self.full.spent)

    def _controlled(self, scores: Scores) -> Scores:
        """Correct the scores by control variates, if that lowers the error of their sum."""
        if self._explained is None or self._explained[0] is not self._table:
            self._explained = self._table, self._explain(scores.scorings)
        if (explained := self._explained[1]) is None:
            return scores
        explained, plain = explained[scores.scorings], scores.errors[self.full]
        corrections = -explained.sum(axis=1)
        errors = plain - explained - corrections[:, None] / N_BATCHES
        if not np.linalg.norm(errors.sum(axis=0)) < np.linalg.norm(plain.sum(axis=0)):
            return scores
        values = scores.values + corrections
        return replace(scores, values=values, errors={self.full: errors}, corrections=corrections)

    def _explain(self, scorings: np.ndarray) -> np.ndarray | None:
        """Return what control variates add to each scoring in each batch, if they can be used."""
        problem, model, draws = self.problem, self.problem.model, self.full.draws()
        # Thinned draws were precise enough as they stood.
        is_useful = scorings.size and self.full.has_gradients and not self._table.is_thinned
        if model.terms is None or not is_useful:
            return None
        target, units = problem.full_target, problem.scored_rows.take(scorings)
        if (controls := find_controls(model.terms, target, units, draws)) is None:
            return None
        # A score is the log of one sum over the draws less the log of another. Each draw's effect
        # is its share of those sums, so one pass keeps their totals and what is explained of them.
        applied = np.vstack([np.ones(len(draws.values)), controls])
        reference = model.evaluate(draws.values[:1], target, units)
        top, bottom = np.zeros((2, len(applied), len(units)))
        step = max(N_BATCHES, CACHED_CELLS // len(units))
        for first in range(0, len(draws.values), step):
            self.cores.check()
            some = slice(first, first + step)
            densities = model.evaluate(draws.values[some], target, units)
            bottom += applied[:, some] @ np.exp(reference.removed - densities.removed)
            if densities.withheld is not None:
                top += applied[:, some] @ np.exp(reference.withheld - densities.withheld)
        explained = np.zeros((problem.n_scorings, N_BATCHES))
        explained[scorings] = -(bottom[1:] / bottom[0]).T
        if reference.withheld is not None:
            explained[scorings] += (top[1:] / top[0]).T
        return explained


class PsisForComparison(Psis):
    """Serves no unit, but reports PSIS beside the scores, at its usual number of draws."""

    _n_runs = 1

    def score(self, scorings: np.ndarray) -> list[Scores]:
        """Hand every unit on."""
        return []


def _relative_efficiency(variables: Sequence[np.ndarray], most_scalars: int | None) -> float:
    """Return the mean effective share of the draws, as ArviZ does."""
    from arviz_stats.base import array_stats

    scalars = [np.moveaxis(v.reshape(*v.shape[:2], -1), -1, 0) for v in variables if v.size]
    if not scalars or scalars[0].shape[1] == 1:
        return 1.0
    step = 1 if most_scalars is None else sum(map(len, scalars)) // most_scalars + 1
    with np.errstate(all="ignore"):
        sizes = np.concatenate([array_stats.ess(each[::step], method="mean") for each in scalars])
    return float(np.nan_to_num(sizes.mean() / scalars[0][0].size, nan=1.0))
