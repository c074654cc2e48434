"""Making the comparisons of one part, one model at a time so that each can fail alone."""

import asyncio
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bayescv import api
from bayescv.cli.columns import folded
from bayescv.cli.console import about, isolated
from bayescv.cli.folders import COMPARISON_FILES, TESTED, claim_folder
from bayescv.cli.models import Models
from bayescv.cli.options import Settings
from bayescv.cli.outcomes import Outcome, result_details, scoring_details, with_findings
from bayescv.cli.outputs import write_document, write_results
from bayescv.cli.parts import Place
from bayescv.cli.preparation import Task, prepare
from bayescv.cli.responses import response_of
from bayescv.cli.reuse import digest_of_inputs, digest_of_part, stamp
from bayescv.cli.selection import select_arguments
from bayescv.cli.study import Study
from bayescv.engine.execution.workers import open_session
from bayescv.engine.options import Options
from bayescv.errors import BayesCVError, ReliabilityWarning
from bayescv.external import ExternalReading
from bayescv.results import Comparison, CVResult, Selection


@dataclass(frozen=True, eq=False)
class Job:
    """The comparisons to make on one part: a place for each design, with the rows and models."""

    places: tuple[Place, ...]
    frame: pd.DataFrame
    models: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Comparer:
    """Does a study's jobs, in whichever process it is sent to.

    Attributes
    ----------
    study, models
    options : dict
        The arguments of `compare` that the whole study shares, with the seed fixed.
    out : Path, optional
    software : str
        The digest of what is installed.
    dry_run : bool
    """

    study: Study
    models: Models
    options: Settings
    out: Path | None
    software: str
    dry_run: bool

    def __call__(self, job: Job, cores: int) -> list[Outcome]:
        """Check a part's models, fit them, and write each comparison out as soon as it ends."""
        if not job.places[0].title:  # With nothing else to go on to, an error ends the command.
            return self._run(job, cores)
        failed: dict[str, str] = {}
        with redirect_stdout(sys.stderr), about(job.places[0].part), isolated("part", failed):
            return self._run(job, cores)
        return [Outcome(place, failed=failed, notes=job.notes) for place in job.places]

    @property
    def files(self) -> tuple[str, ...]:
        """The files that each comparison writes."""
        return (*COMPARISON_FILES, TESTED) if self.study.choice else COMPARISON_FILES

    def inputs(self, job: Job) -> list[str | None]:
        """Digest all that decides each of a job's comparisons, where that can be done."""
        part = digest_of_part(job.frame, self.models, job.models)
        shared = self.study.choice, self.study.is_split, self.software, job.notes
        seed = {"seed": self.options["seed"]}
        settings = (self._settings(place) | seed for place in job.places)
        return [digest_of_inputs(part, each, *shared) for each in settings]

    def _settings(self, place: Place) -> Settings:
        return self.study.settings | self.study.designs[place.design]

    def _run(self, job: Job, cores: int) -> list[Outcome]:
        entries = {name: self.models.entries[name] for name in job.models}
        inputs = self.inputs(job) if self.out else [None] * len(job.places)
        tasks = [
            Task(place, self._settings(place), dict(self.models.failed), job.notes, job.frame)
            for place in job.places
        ]
        prepare(tasks, entries)
        choice = self.study.choice
        selection = select_arguments(tasks[0], choice) if choice and tasks[0].plan else {}
        if self.dry_run or not any(task.plan for task in tasks):
            return list(map(_planned, tasks))
        for task in tasks:
            if self.out and task.plan:
                claim_folder(self.out / task.place.folder, self.files)
        outcomes = []
        # The tables and the exit code report an unreliable result, so its warning is not needed.
        with (
            connected(self.study.settings.get("scheduler")) as executor,
            warnings.catch_warnings(action="ignore", category=ReliabilityWarning),
        ):
            options: Settings = self.options | {"executor": executor, "jobs": cores}
            for task, digest in zip(tasks, inputs, strict=True):
                with about(task.place.title):
                    result = (
                        api.select(**selection, **options) if selection else _compare(task, options)
                    )
                    outcomes.append(self._finish(task, result, digest))
        return outcomes

    def _finish(
        self, task: Task, result: Comparison | Selection | None, inputs: str | None
    ) -> Outcome:
        outcome = Outcome(task.place, failed=task.failed, notes=task.notes)
        if not result:
            return outcome
        details = result_details(result)
        outcome = replace(outcome, text=with_findings(result, details), details=details)
        if isinstance(result, Comparison):
            outcome = replace(outcome, scoring=scoring_details(result, self._response(task)))
        if self.out:
            with isolated(str(folder := self.out / task.place.folder), task.failed):
                write_results(
                    folder, result, is_brief=self.study.is_split, subject=task.place.title
                )
                write_document(folder, outcome.document())
                if inputs and not task.failed:  # A failure may pass, so it is tried again.
                    stamp(folder, inputs, outcome)
        return outcome

    def _response(self, task: Task) -> str:
        """Name what a task predicts, if a function could have chosen that for each part."""
        if any(self.models.entries[name].formula for name in self.models.entries):
            return ""
        names = response_of(next(iter(task.models.values())).reading)
        return ", ".join(sorted(map(folded, names)))


def _planned(task: Task) -> Outcome:
    """Describe what would be fitted, if anything."""
    if (plan := task.plan) is None:
        return Outcome(task.place, failed=task.failed, notes=task.notes)
    details = {
        "models": list(task.models),
        "cv": plan.design,
        "rows": int(plan.usable.sum()),
        "folds": plan.n_folds,
        "units": plan.n_units,
        "method": task.method,
        "loss": task.loss,
        **task.selection,
    }
    shown = details | {"models": ", ".join(map(repr, task.models))}
    text = "\n".join(f"{key + ':':8}{value}" for key, value in shown.items())
    return Outcome(task.place, text, details, failed=task.failed, notes=task.notes)


def connected(address: str | None) -> AbstractContextManager[Any]:
    """Return a client of the Dask scheduler at an address, if there is one."""
    if address is None:
        return nullcontext()
    try:
        from distributed import Client, connect
    except ImportError:
        raise BayesCVError('--scheduler needs Dask: pip install "dask[distributed]"') from None

    async def knock() -> None:
        await (await connect(address)).close()

    try:
        # A Client that fails to start can hang for a minute when it is collected.
        if not address.startswith("tls://"):
            asyncio.run(knock())
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BayesCVError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Give the address that "
            "`dask scheduler` printed."
        ) from None


def _compare(task: Task, options: Settings) -> Comparison | None:
    """Compare the models that work."""
    results: dict[str, CVResult] = {}
    for name, model in task.models.items():
        # An external candidate may have no log score to fall back on.
        loss = task.loss if isinstance(model.reading, ExternalReading) else "log"
        with isolated(name, task.failed):
            results |= Comparison({name: _cross_validate(task, name, options)}, loss).results
    if not results:
        return None
    with isolated(f"loss {task.loss}", task.failed):
        return Comparison(results, task.loss)
    # Some losses prove undefined only once there are predictions. The fits are still worth keeping.
    with isolated("loss log", task.failed):
        return Comparison({name: r for name, r in results.items() if r.record.has_log_score})
    return None


def _cross_validate(task: Task, name: str, options: Settings) -> CVResult:
    """Run the folds of one model, which has had its checks."""
    with open_session(Options(task.method, **options)) as session:
        return task.checked[name].cross_validate(session)
