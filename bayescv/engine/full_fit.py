"""Obtain the full fit: the user's own if it is sound, else a new one from scouted starts."""

import numpy as np

from bayescv.engine.fitting import Fit, Recipe, checked
from bayescv.engine.problem import FULL, Problem, Settings, Targets
from bayescv.engine.scouts import Scouted, log_mass, mass_margin
from bayescv.engine.series import FullSeries, WarmStart
from bayescv.engine.starts import fit_geometry
from bayescv.engine.tasks import FullTask, ScoutTask
from bayescv.engine.workers import Done, Workers
from bayescv.errors import BayesCVError, listing
from bayescv.records import Ragged

_SCOUTS = 8
_MAX_SCOUTED_VALUES = 20_000  # Larger data get 2 scouts; or none, with a trace.


def full_fit(
    problem: Problem, settings: Settings, targets: Targets, workers: Workers
) -> tuple[FullSeries, list[str]]:
    """Return the full fit, and any notes on it."""
    refitter, (chains, effort) = problem.refitter, settings.sampler.full_fit()
    is_cheap = refitter.n_values <= _MAX_SCOUTED_VALUES
    first, scouted, notes = _supplied(problem, targets), None, []
    if first is None or (settings.method != "psis" and (is_cheap or first.diagnostics.fault)):
        scouting = ScoutTask(targets.full, effort, _SCOUTS if is_cheap else 2, settings.seed_for(3))
        scouted = workers.run([lambda: scouting])[0].outcome
        if first and (
            fault := first.diagnostics.fault or _missed_mode(problem, targets, first, scouted)
        ):
            first, notes = None, [f"The supplied trace was set aside for a new fit: {fault}."]
    if first is None:
        assert scouted is not None
        recipe = Recipe(
            targets.name(FULL), targets.full, effort, scouted.start(chains), settings.seed_for(0, 0)
        )
        (done,) = workers.run([lambda: FullTask(recipe)])
    else:
        done = Done(first, True)
    _confirm_impossible(problem, targets, done.outcome)
    warm = WarmStart(
        refitter, targets, settings, done.outcome, fit_geometry(done.outcome.chains), scouted
    )
    series = FullSeries(warm, done)
    if first and settings.method == "psis":
        series.most_doublings = 0  # These draws, and no others, as in ArviZ.
    return series, notes


def _supplied(problem: Problem, targets: Targets) -> Fit | None:
    """Return the user's fit, unless it has seen rows that the full fit must not."""
    supplied = problem.supplied
    if supplied is None or problem.prepare or not np.array_equal(targets.full.train, supplied.rows):
        return None
    return checked(problem.refitter, targets.full, supplied.chains, supplied.diverging, None)


def _missed_mode(problem: Problem, targets: Targets, first: Fit, scouted: Scouted) -> str | None:
    mass = max(log_mass(problem.refitter, targets.full, chain[-500:]) for chain in first.chains)
    if scouted.mass.max() > mass + mass_margin(first.chains.shape[-1]):
        return "its chains missed a higher mode of the posterior"
    return None


def _confirm_impossible(problem: Problem, targets: Targets, first: Fit) -> None:
    """Refuse to go on if rows that seemed to have no density have some under the posterior."""
    rows = np.flatnonzero(targets.impossible)
    if not rows.size:
        return
    draws = first.draws[:: max(1, first.diverging.size * len(rows) // 10_000_000)]
    densities = problem.refitter.evaluate(draws, targets.full, Ragged.singles(rows))
    if (possible := np.isfinite(densities.removed).any(axis=0)).any():
        raise BayesCVError(
            f"Rows {listing(problem.observed.labels[rows[possible]])} have zero density at every "
            "starting point tried. Give starting values that suit all the data with initval=."
        )
