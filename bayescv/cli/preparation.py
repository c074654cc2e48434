"""Reading and checking the models of one part, before any of them is sampled."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from bayescv.api.candidates import (
    AlreadyRead,
    AnyReading,
    Candidates,
    Checked,
    by_cell,
    is_external,
    needs_cells,
    plan_for,
    read,
)
from bayescv.cli.columns import find_column
from bayescv.cli.console import about, isolated
from bayescv.cli.designs import make_design
from bayescv.cli.models import Entry
from bayescv.cli.options import DESIGN, Settings, among
from bayescv.cli.parts import Place
from bayescv.comparison import as_loss, check_comparable, check_rows_scored
from bayescv.errors import BayesCVError
from bayescv.records import Plan
from bayescv.splits import Design


@dataclass
class Task:
    """One comparison: the models of one part under one design.

    `failed` says what went wrong with each model, file or step that is left out. Without a `plan`,
    nothing can be fitted. `checked` holds the `models` as they are to be fitted under that plan.
    `selection` describes the test of a choice, for a dry run.
    """

    place: Place
    settings: Settings
    failed: dict[str, str]
    notes: tuple[str, ...]
    frame: pd.DataFrame
    models: dict[str, AlreadyRead] = field(default_factory=dict)
    checked: dict[str, Checked] = field(default_factory=dict)
    cv: Design | None = None
    plan: Plan | None = None
    selection: Settings = field(default_factory=dict)

    @property
    def loss(self) -> str:
        """The loss that picks the best model."""
        return self.settings.get("loss", "log")

    @property
    def method(self) -> str:
        """How the scores are to be estimated."""
        return self.settings.get("method", "auto")


def prepare(tasks: Sequence[Task], entries: Mapping[str, Entry]) -> None:
    """Lay out the designs of one part, reading each model once for all of them."""
    readings = _Readings(entries, tasks[0].frame, tasks[0].settings.get("response", ()))
    for task in tasks:
        step = f"design {task.place.design}".strip()
        with about(task.place.title), isolated(step, task.failed):
            if among(task.settings, DESIGN):
                task.cv = make_design(task.settings, task.frame)
            if models := readings.under(task.cv, task.failed):
                _lay_out(task, models)


class _Readings:
    """Reads the models of one part. A panel of series is read again, by cell, to be forecast."""

    def __init__(
        self, entries: Mapping[str, Entry], frame: pd.DataFrame, response: Sequence[str]
    ) -> None:
        self._entries, self._frame, self._response = entries, frame, response
        self._failed: dict[str, str] = {}
        self._as_given: dict[str, AlreadyRead] | None = None
        self._candidates: dict[str, tuple[Any, pd.DataFrame]] = {}

    def under(self, cv: Design | None, failed: dict[str, str]) -> dict[str, AlreadyRead]:
        """Return the models that predict the same observations, and note the others' failures."""
        if self._as_given is None:
            for name, entry in self._entries.items():
                with isolated(name, self._failed):
                    self._candidates[name] = entry.build(self._frame)
            self._as_given = self._read(self._candidates, self._failed)
        failed |= self._failed
        models = self._as_given
        if panels := [name for name in models if needs_cells(models[name].reading, cv)]:
            again = {name: self._candidates[name] for name in models}
            again |= {name: (by_cell(again[name][0]), again[name][1]) for name in panels}
            models = self._read(again, failed)
        with isolated("models", failed):
            return _majority(models, failed, partial(_check_values, False)) if models else {}
        return {}

    def _read(
        self, candidates: Mapping[str, tuple[Any, pd.DataFrame]], failed: dict[str, str]
    ) -> dict[str, AlreadyRead]:
        has_data = not self._frame.columns.empty
        if not has_data:
            # With no response column to go by, models must be read together to match their rows
            # and scales. If that fails, they are read one by one, to find which is at fault.
            with suppress(Exception):
                together = Candidates({name: each for name, (each, _) in candidates.items()}, "log")
                return {name: AlreadyRead(together.readings[name]) for name in candidates}
        models: dict[str, AlreadyRead] = {}
        # External candidates come last, so that they can take their response from a model.
        for name in sorted(candidates, key=lambda name: is_external(candidates[name][0])):
            candidate, data = candidates[name]
            with isolated(name, failed):
                columns = [find_column(data, column) for column in self._response] or None
                peer = next((model.reading.observed for model in models.values()), None)
                reading = read(candidate, data if has_data else None, columns, peer)
                models[name] = AlreadyRead(reading)
        return models


def _check_values(by_log_score: bool, readings: Mapping[str, AnyReading]) -> None:
    observed = {name: reading.observed for name, reading in readings.items()}
    check_comparable(observed, by_log_score=by_log_score)


def _check_rows(cv: Any, readings: Mapping[str, AnyReading]) -> None:
    first, *others = readings.values()
    if any((each.usable != first.usable).any() for each in others):
        observed = {name: reading.observed for name, reading in readings.items()}
        check_rows_scored(observed, plan_for(first, cv, others))


def _majority(
    models: dict[str, AlreadyRead],
    failed: dict[str, str],
    check_readings: Callable[[Mapping[str, AnyReading]], None],
) -> dict[str, AlreadyRead]:
    """Keep the models that predict the same observations, if most do. The others fail."""

    def check(*names: str) -> None:
        check_readings({name: models[name].reading for name in names})

    def agree(*names: str) -> bool:
        with suppress(BayesCVError):
            check(*names)
            return True
        return False

    camps: dict[str, list[str]] = {}  # Each is filed under its first member.
    for name in models:
        leader = next((leader for leader in camps if agree(leader, name)), name)
        camps.setdefault(leader, []).append(name)
    largest = max(camps.values(), key=len)
    if 2 * len(largest) <= len(models):
        check(*models)
    for name in models:
        if name not in largest:
            with isolated(name, failed):
                check(largest[0], name)
    return {name: models[name] for name in largest}


def _lay_out(task: Task, models: dict[str, AlreadyRead]) -> None:
    """Make the task's folds, and give it the models that suit them, its method and its loss."""
    if as_loss(task.loss).name == "log":
        models = _majority(models, task.failed, partial(_check_values, True))
    models = _majority(models, task.failed, partial(_check_rows, task.cv))
    first, *others = (model.reading for model in models.values())
    plan = plan_for(first, task.cv, others)
    is_default, evidence = task.cv is None, task.settings.get("evidence", False)
    for name, model in models.items():
        with isolated(name, task.failed):
            alone = Candidates({name: model}, task.loss)
            task.checked |= alone.check(plan, task.method, is_default=is_default, evidence=evidence)
            task.models[name], task.plan = model, plan
