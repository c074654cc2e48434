"""Read the user's candidates, and make every check that needs no sampling."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayescv.api.fitted import FittedModel
from bayescv.api.forward import Forward
from bayescv.checking.columns import matched_rows
from bayescv.comparison import as_loss, check_comparable, check_rows_scored, check_same_folds
from bayescv.comparison.probabilities import check_same_data, require_evidence
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.estimators import method_named
from bayescv.engine.evidence import Question, estimate_evidence
from bayescv.engine.execution.workers import Session
from bayescv.engine.loop import check_feasible, refuse_too_many, run_folds
from bayescv.engine.screening import rough_elpd
from bayescv.engine.sources import ModelSource
from bayescv.errors import BayesCVError, listing, naming
from bayescv.external import External, ExternalReading, run_external
from bayescv.records import Candidate, Observed, Plan, Response
from bayescv.results import Comparison, CVResult
from bayescv.splits import LeaveFutureOut, make_plan

if TYPE_CHECKING:
    from bayescv.backend import Reading


Columns = str | Sequence[str] | None
type AnyReading = Reading | ExternalReading


def _response_columns(data: pd.DataFrame | None, response: Columns) -> tuple[str, ...]:
    """Check ``data=`` and ``response=``, and return the columns that the second names."""
    if data is None:
        if response is not None:
            raise BayesCVError("response= names a column of data=, which is missing. Pass both.")
        return ()
    if not isinstance(data, pd.DataFrame):
        raise BayesCVError(f"data= must be a pandas DataFrame; got {type(data).__name__}.")
    if data.columns.has_duplicates:
        repeated = listing(map(repr, data.columns[data.columns.duplicated()]))
        raise BayesCVError(f"data= has more than one column named {repeated}. Rename one.")
    if response is None:
        return ()
    names = tuple(response) if isinstance(response, list | tuple | pd.Index) else (response,)
    for name in names:
        if not isinstance(name, Hashable) or name not in data.columns:
            raise BayesCVError(
                f"response= must name columns of data= ({listing(map(repr, data.columns), 10)}); "
                f"got {name!r}."
            )
    return names


@dataclass(frozen=True, eq=False)
class AlreadyRead:
    """Stands for a candidate, so that one reading serves several calls."""

    reading: AnyReading


def _as_candidate(model: Any) -> Candidate:
    return model if isinstance(model, Candidate) else Candidate(model)


def is_external(model: Any) -> bool:
    """Say whether a candidate does its own fitting."""
    return isinstance(_as_candidate(model).model, External)


def read(
    model: Any,
    data: pd.DataFrame | None = None,
    response: Columns = None,
    peer: Observed | None = None,
) -> AnyReading:
    """Read any form of candidate. PyMC is first imported here."""
    if isinstance(model, AlreadyRead):
        return model.reading
    candidate, columns = _as_candidate(model), _response_columns(data, response)
    if is_external(candidate):
        return ExternalReading(candidate, data, columns, peer)
    from bayescv.backend import read_candidate

    return read_candidate(candidate, data, columns)


def inspect(model: Any, *, data: pd.DataFrame | None = None, response: Columns = None) -> Observed:
    """Return what a model scores, without sampling; or refuse the model.

    Parameters
    ----------
    model : pymc.Model, bambi.Model, formula, function or Candidate
    data, response
        As for `cross_validate`.

    Returns
    -------
    Observed
    """
    return read(model, data, response).observed


def split_arguments(*readings: AnyReading) -> dict[str, Any]:
    """Return what a design needs to know of the rows that some models share."""
    first = readings[0]

    def from_any(name: str) -> Any:
        values = (getattr(each, name, None) for each in readings)
        return next((each for each in values if each is not None), None)

    return {
        "labels": first.observed.labels,
        "shape": first.shape if len(first.shape) > 1 else None,
        "y": None if first.observed.values.shape[1] > 1 else _first_responses(readings),
        "data": first.data,
        "owners": from_any("owners"),
        "times": from_any("times"),
        "dimensions": ChainMap(*(getattr(each, "dimensions", {}) for each in readings)),
        "holds_series": any(getattr(each, "holds_series", False) for each in readings),
    }


def _first_responses(readings: Sequence[AnyReading]) -> np.ndarray:
    """Return each row's response, from the first model that has it."""
    table = pd.DataFrame(np.column_stack([each.observed.values[:, 0] for each in readings]))
    return table.bfill(axis=1)[0].to_numpy()


def needs_cells(reading: AnyReading, cv: Any) -> bool:
    """Say whether a design forecasts within the series of a panel, which has them as its rows."""
    if not (getattr(reading, "is_panel", False) and isinstance(cv, LeaveFutureOut)):
        return False
    if cv.time is None:
        return not isinstance(reading.observed.labels, pd.DatetimeIndex | pd.PeriodIndex)
    if isinstance(cv.time, str):  # It may name the dimension, or the column, of whole series.
        names = [*reading.observed.labels.names, *(() if reading.data is None else reading.data)]
        return cv.time not in names or getattr(reading, "owners", None) is not None
    return np.size(cv.time) != reading.usable.sum()


def by_cell(model: Any) -> Candidate:
    """Ask for a panel of series to be read with a row for each value."""
    return replace(_as_candidate(model), rows="cells")


def usable_rows(*readings: AnyReading) -> np.ndarray:
    """Return the mask of the rows in which any of some models has a response."""
    return np.any([each.usable for each in readings], axis=0)


def plan_for(reading: AnyReading, cv: Any, others: Iterable[AnyReading] = ()) -> Plan:
    """Lay a design out on the rows of a model, and of any others that it is compared with."""
    readings = reading, *others
    return make_plan(cv, usable=usable_rows(*readings), **split_arguments(*readings))


@dataclass(frozen=True, eq=False)
class CheckedCandidate:
    """A candidate on a plan, which has passed every check that needs no sampling."""

    name: str | None
    reading: "Reading"
    plan: Plan
    source: ModelSource
    supplied: SuppliedFit | None
    notes: tuple[str, ...]
    question: Question | None = None  # It is there if the evidence is wanted.

    def ceiling(self, session: Session) -> float:
        """Return a quick estimate of the leave-one-out elpd that errs upwards."""
        session.progress.describe(self.name or "bayescv")
        return rough_elpd(self.source, self.plan, session)

    def cross_validate(self, session: Session) -> CVResult:
        """Run the folds."""
        reading, complexity = self.reading, self.reading.candidate.complexity
        session.progress.describe(self.name or "bayescv")
        with naming(self.name):
            record, full = run_folds(
                self.source, self.plan, reading.observed, session, self.supplied
            )
            if self.question:
                problem = self.source.model, self.question, self.plan, reading.observed
                evidence = estimate_evidence(*problem, full, session, self.supplied)
                record = replace(record, evidence=evidence)
        notes = record.run.notes + self.notes
        run = replace(record.run, given=reading.given, scoring=reading.scoring, notes=notes)
        if reading.made.build.bambi:
            run = replace(run, versions=run.versions | {"bambi": version("bambi")})
        complexity = None if complexity is None else float(complexity)
        supplied = reading.candidate.trace if full.supplied else None
        fit = FittedModel(
            reading,
            session.options,
            self.plan,
            full.target,
            full.first,
            self.source,
            full.checks,
            supplied,
        )
        data = matched_rows(reading.data, record.observed)
        return CVResult(replace(record, run=run, complexity=complexity, data=data), fit)


@dataclass(frozen=True, eq=False)
class CheckedExternal:
    """An external candidate on a plan. ``accept`` makes the checks that need its first output."""

    name: str | None
    reading: ExternalReading
    plan: Plan
    notes: tuple[str, ...]
    accept: Callable[[Response, Observed], None] = lambda response, observed: None

    def ceiling(self, session: Session) -> float:
        """Return infinity, since it has no quick estimate."""
        return np.inf

    def cross_validate(self, session: Session) -> CVResult:
        """Run the folds."""
        session.progress.describe(self.name or "bayescv")
        with naming(self.name):
            record = run_external(self.reading, self.plan, session, self.accept)
        run, complexity = replace(record.run, notes=self.notes), self.reading.candidate.complexity
        data = self.reading.data.copy()
        return CVResult(replace(record, run=run, complexity=complexity, data=data))


type Checked = CheckedCandidate | CheckedExternal


def check(
    name: str | None,
    reading: AnyReading,
    plan: Plan,
    method: str,
    *,
    is_default: bool = False,
    is_test: bool = False,
    evidence: bool = False,
) -> Checked:
    """Check a candidate against a plan and a method.

    ``is_default`` says that the user chose no design. Others may then be suggested, or required.
    """
    check_rows_scored({name or "the model": reading.observed}, plan)
    plan = plan.restricted(reading.usable)
    with naming(name):
        if isinstance(reading, ExternalReading):
            if evidence:
                raise BayesCVError(
                    "An External has no prior, and so no evidence. Leave it out, or compare it "
                    "without evidence=True."
                )
            method_named(method)  # It has no use here, but a wrong name is still a mistake.
            refuse_too_many(plan.n_folds)
            notes = reading.check_columns(plan, is_test=is_test)
            return CheckedExternal(name, reading, plan, notes)
        reading, source, notes = reading.for_plan(plan, is_test=is_test, is_default=is_default)
        check_feasible(source, plan, method)
        question = reading.evidence_question() if evidence else None
        supplied = reading.supplied_fit(source)
    hints = tuple(reading.hints()) if is_default and plan.predicts == "row" else ()
    return CheckedCandidate(name, reading, plan, source, supplied, notes + hints, question)


class Candidates:
    """Reads the candidates of one comparison, and refuses any that predict different things.

    Attributes
    ----------
    readings : dict
        The models, by name.
    finished : dict
        The results that were passed in place of models.
    by_log_score : bool
        Whether the loss is the log score.
    """

    def __init__(
        self,
        candidates: Mapping[str, Any],
        loss: Any,
        data: pd.DataFrame | None = None,
        response: Columns = None,
        cv: Any = None,
    ) -> None:
        named = _response_columns(data, response)
        if isinstance(candidates, Forward):
            raise BayesCVError(
                "A search flatters the models that it finds, so it needs a test. Pass it to "
                "select, with test=KFold(5) for example."
            )
        if not isinstance(candidates, Mapping) or not all(isinstance(k, str) for k in candidates):
            raise BayesCVError(
                "candidates must be a dict of name -> model, with names that are strings, such as "
                f"{{'small': model_1, 'full': model_2}}; got {type(candidates).__name__}."
            )
        if not candidates:
            raise BayesCVError("candidates is empty. Pass a dict of name -> model.")
        self._names, self.loss, self._checked_loss = list(candidates), loss, as_loss(loss)
        self.by_log_score = self._checked_loss.name == "log"
        self.finished = {name: c for name, c in candidates.items() if isinstance(c, CVResult)}
        self.readings: dict[str, AnyReading] = {}

        def add(name: str, **options: Any) -> None:
            model = candidates[name]
            if options and isinstance(model, AlreadyRead):
                return  # Whoever read it has settled how.
            model = replace(_as_candidate(model), **options) if options else model
            peers = [each.record for each in self.finished.values()] or self.readings.values()
            with naming(name):
                peer = next((each.observed for each in peers), None)
                self.readings[name] = read(model, data, response, peer)

        # External candidates come last, so that they can take their response from a model.
        for name in sorted(candidates, key=lambda name: is_external(candidates[name])):
            if name not in self.finished:
                add(name)
        panels = [name for name, each in self.readings.items() if needs_cells(each, cv)]
        for name in panels:
            add(name, rows="cells")
        for name in self._by_cell_among_rows():
            add(name, rows="shared")
        for name in () if named else self._as_written_among_others():
            add(name, back_transform=lambda z: z)
        check_comparable(self._observed, by_log_score=self.by_log_score)

    @property
    def _observed(self) -> dict[str, Observed]:
        scored = {name: each.record for name, each in self.finished.items()} | self.readings
        return {name: scored[name].observed for name in self._names}

    def _by_cell_among_rows(self) -> list[str]:
        """Name the models that score each cell of an N x d table which another scores by row."""
        shapes = (each.values.shape for each in self._observed.values())
        tables = {shape for shape in shapes if shape[1] > 1}
        return [
            name
            for name, reading in self.readings.items()
            if (*reading.shape[:1], np.prod(reading.shape[1:])) in tables
        ]

    def _as_written_among_others(self) -> list[str]:
        """Name the formulas, such as of ``log(y)``, whose left side is another model's response."""
        sides = {name: getattr(each, "left_side", None) for name, each in self.readings.items()}
        return [
            name
            for name, side in sides.items()
            if side is not None
            and any(
                each.values.shape == side.shape and np.allclose(each.values, side, equal_nan=True)
                for other, each in self._observed.items()
                if other != name
            )
        ]

    @property
    def first(self) -> AnyReading:
        """The first model, on whose rows the design is laid out."""
        return next(iter(self.readings.values()))

    def check(
        self, plan: Plan, method: str, *, is_default: bool = False, evidence: bool = False
    ) -> dict[str, Checked]:
        """Make every remaining check, so that no model is sampled before another is refused."""
        plans = {name: result.record.plan for name, result in self.finished.items()}
        check_same_folds(plans | dict.fromkeys(self.readings, plan))
        checked: dict[str, Checked] = {}
        for name, reading in self.readings.items():
            each = check(name, reading, plan, method, is_default=is_default, evidence=evidence)
            if isinstance(each, CheckedExternal):
                # It runs first, so that nothing is sampled if its output does not suit the loss.
                checked = {name: replace(each, accept=partial(self._accept, name))} | checked
            else:
                with naming(name):
                    self._checked_loss.check(each.source.model.responses)
                checked[name] = each
        if evidence:
            require_evidence({name: result.record for name, result in self.finished.items()})
            check_same_data(self._observed)
        return checked

    def _accept(self, name: str, response: Response, observed: Observed) -> None:
        self._checked_loss.check([response])
        check_comparable(self._observed | {name: observed}, by_log_score=self.by_log_score)

    def comparison(self, fresh: Mapping[str, CVResult]) -> Comparison:
        """Compare the new results and the finished ones."""
        results = {**self.finished, **fresh}
        return Comparison({name: results[name] for name in self._names}, self.loss)
