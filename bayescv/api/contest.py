"""Several candidates, checked against each other and put on the same folds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bayescv.api.candidates import Job, naming, prepare_job, read
from bayescv.comparison import as_loss, check_comparable, check_same_folds
from bayescv.engine.problem import Settings
from bayescv.engine.workers import Resources
from bayescv.errors import BayesCVError, listing
from bayescv.records import Plan
from bayescv.results import Comparison, CVResult

if TYPE_CHECKING:
    from bayescv.backend import Reading


class Contest:
    """Reads the candidates, and refuses any that do not predict the same thing.

    Attributes
    ----------
    readings : dict
        The models, by name.
    finished : dict
        The results that were passed in their place.
    """

    def __init__(self, candidates: Mapping[str, Any], loss: Any) -> None:
        if not isinstance(candidates, Mapping) or not all(isinstance(k, str) for k in candidates):
            raise BayesCVError(
                "candidates must be a dict of name -> model, with names that are strings, such as "
                f"{{'small': model_1, 'full': model_2}}; got {type(candidates).__name__}."
            )
        if not candidates:
            raise BayesCVError("candidates is empty. Pass a dict of name -> model.")
        self._names, self._loss, self._checked_loss = list(candidates), loss, as_loss(loss)
        self.finished = {name: c for name, c in candidates.items() if isinstance(c, CVResult)}
        self.readings: dict[str, Reading] = {}
        for name, candidate in candidates.items():
            if name not in self.finished:
                with naming(name):
                    self.readings[name] = read(candidate)
        observed = {name: result.record.observed for name, result in self.finished.items()}
        observed |= {name: reading.observed for name, reading in self.readings.items()}
        check_comparable({name: observed[name] for name in self._names})

    def jobs(self, plan: Plan, method: str, *, hint: bool = False) -> list[Job]:
        """Make every remaining check, so that no model is sampled before another is refused."""
        plans = {name: result.record.plan for name, result in self.finished.items()}
        check_same_folds(plans | dict.fromkeys(self.readings, plan))
        jobs = []
        for name, reading in self.readings.items():
            if (differ := reading.usable != next(iter(self.readings.values())).usable).any():
                raise BayesCVError(
                    f"Models {next(iter(self.readings))!r} and {name!r} have different missing "
                    f"responses, at rows {listing(reading.observed.labels[differ])}. Drop those "
                    "rows from both."
                )
            jobs.append(prepare_job(name, reading, plan, method, hint=hint))
            with naming(name):
                self._checked_loss.check(jobs[-1].problem.refitter.responses)
        return jobs

    def run(self, jobs: list[Job], settings: Settings, resources: Resources) -> dict[str, CVResult]:
        """Cross-validate the models, one after another."""
        return {str(job.name): job.run(settings, resources)[0] for job in jobs}

    def comparison(self, fresh: Mapping[str, CVResult]) -> Comparison:
        """Compare the new results and the finished ones."""
        results = {**self.finished, **fresh}
        return Comparison({name: results[name] for name in self._names}, self._loss)
