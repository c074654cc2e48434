"""Choose a model by cross-validation, and score that choice on rows that it never saw."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bayescv.api.calls import warn_if_unreliable
from bayescv.api.candidates import Columns, is_external, read, split_arguments, usable_rows
from bayescv.api.forward import Forward
from bayescv.api.nested import score_choices
from bayescv.api.search import ForwardSearch, GivenCandidates
from bayescv.engine.execution.workers import open_session
from bayescv.engine.options import Options, Sampler
from bayescv.errors import BayesCVError, listing, require
from bayescv.records import Plan
from bayescv.results import Comparison, CVResult, Selection
from bayescv.splits import LeaveFutureOut, as_design, make_plan, plan_test
from bayescv.splits.design import Design

# Each costs at least one fit, so more would take many hours even for the smallest model.
MAX_SCORED = 20_000
# Among this many candidates, reading one of them twice adds little to the time.
_MANY_CANDIDATES = 10


def select(
    candidates: Mapping[str, Any] | Forward,
    cv: Any = None,
    *,
    test: Any,
    data: pd.DataFrame | None = None,
    response: Columns = None,
    loss: Any = "log",
    rule: str | None = None,
    method: str = "auto",
    tolerance: float | None = None,
    sampler: Sampler | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool = True,
) -> Selection:
    """Choose a model, and score the choice on rows that played no part in it.

    With one test set, the models are compared on the other rows, and the winner is refitted to
    those and scored once. With a design of several folds, the whole choice is made again inside
    each fold, which is nested cross-validation, and then a last time on all the rows.

    Arguments that are not described here are those of `cross_validate`. The test score always
    comes from fits without the test rows.

    The test set or the outer folds must keep the groups of ``cv`` whole. If ``cv`` forecasts, every
    test row must come after the rows that train for it. The winner of such a test is refitted on
    the last training window before any gap, and that fit is the selection's ``trace``. If the model
    reads earlier responses, each test score is conditional on the test rows before it.

    Parameters
    ----------
    candidates : dict or Forward
        Names, each with a candidate as for `compare`; or a search.
    cv : design, scikit-learn splitter or list of (train, test), optional
        The design of the comparison. Its fractions and positions refer to the whole data.
    test : float, positions, mask, design, scikit-learn splitter or list of (train, test)
        The test set, or the outer folds. A fraction takes whole groups when ``cv`` is grouped,
        and the end when it is temporal. All the choices together may score 20,000 models.
    loss : str, Loss or callable
        The loss that picks the winner.
    rule : "best" or "simplest", optional
        Take the model with the lowest loss; or the least complex reliable one that is within one
        ``diff_se`` of it or, under the log score, within 4 nats. By default ``"simplest"`` for a
        search, and otherwise ``"best"``.

    Returns
    -------
    Selection
        The choice, the comparison behind it, and its score on rows that had no say in it.
    """
    options = Options(method, tolerance, sampler, seed, jobs, executor, checkpoint, progress)
    require("rule", rule, rule in (None, "best", "simplest"), "'best' or 'simplest'")
    design = as_design(cv)
    if isinstance(test, Iterator):
        test = as_design(test)  # A generator of splits could be laid out only once.
    models: GivenCandidates
    if isinstance(candidates, Forward):
        models, rule = ForwardSearch(candidates, loss, data, response), rule or "simplest"
    else:
        _refuse_too_many_before_reading(candidates, test, design, data, response)
        models, rule = GivenCandidates(candidates, loss, data, response, design), rule or "best"
    rows, arguments = usable_rows(*models.readings), split_arguments(*models.readings)
    outer = plan_test(test, design, usable=rows, **arguments)
    is_nested = outer.n_folds > 1
    _refuse_too_many(models.n_models, outer)

    def inner(fold: int | None) -> Plan:
        """Lay the design out on an outer fold's training rows, or on all the rows."""
        usable = rows if fold is None else outer.train(fold)
        if isinstance(design, LeaveFutureOut) and outer.time is not None:
            # A rolling window limits each fit, but all of the past is known when choosing.
            usable = rows & (outer.time <= outer.time[usable].max())
        try:
            return make_plan(design, usable=usable, observed=rows, **arguments)
        except BayesCVError as error:
            where = f"Inside outer fold {fold}: " if is_nested and fold is not None else ""
            raise BayesCVError(f"{where}{error}") from None

    def winner(comparison: Comparison) -> str:
        return comparison.best if rule == "best" else comparison.simplest

    outer_folds = range(outer.n_folds if is_nested else 0)
    last_plan = inner(None if is_nested else 0)
    for fold in outer_folds:
        inner(fold)  # A design that fails inside some fold is refused before any sampling.
    models.check(last_plan, method, outer)
    with open_session(options) as session:
        is_default = cv is None and outer.predicts == "row"
        last, added = models.compare(last_plan, session, is_default=is_default, is_kept=True)
        best, choices, doubted = winner(last), [], []
        for fold in outer_folds:
            comparison, _ = models.compare(inner(fold), session, is_default=False, is_kept=False)
            choices.append(winner(comparison))
            if not comparison.reliable:
                doubted.append(fold)
        if is_nested:
            final = last.results[best].record
            record = score_choices(choices, outer, models.on_test, session, final)
            notes = record.run.notes + _notes(outer, last_plan, doubted)
            result = CVResult(replace(record, run=replace(record.run, notes=notes)))
        else:
            exactly = replace(session, options=replace(session.options, method="exact"))
            result = models.on_test(best, outer).cross_validate(exactly)
    tested = "the outer folds" if is_nested else f"{best} on the test rows"
    warn_if_unreliable({**last.results, tested: result})
    return Selection(best, last, result, rule, tuple(choices), added)


def _refuse_too_many_before_reading(
    candidates: Mapping[str, Any],
    test: Any,
    design: Design,
    data: pd.DataFrame | None,
    response: Columns,
) -> None:
    """Count the outer folds on one model of a large grid, since reading them all takes minutes."""
    if not isinstance(candidates, Mapping) or len(candidates) < _MANY_CANDIDATES:
        return
    try:
        one = read(min(candidates.values(), key=is_external), data, response)
        outer = plan_test(test, design, usable=one.usable, **split_arguments(one))
    except BayesCVError:
        return  # The full reading reports it under the model's name, and checks the limit again.
    _refuse_too_many(len(candidates), outer)


def _refuse_too_many(n_models: int, outer: Plan) -> None:
    # Nested cross-validation chooses in each outer fold, and once more on all the rows.
    n_choices = outer.n_folds + (outer.n_folds > 1)
    if n_models * n_choices > MAX_SCORED:
        raise BayesCVError(
            f"This makes {n_choices:,} choices among {n_models:,} models, so it scores "
            f"{n_models * n_choices:,}, and the limit is {MAX_SCORED:,}. Use fewer outer folds, "
            "such as test=KFold(5), or fewer models."
        )


def _notes(outer: Plan, inner: Plan, doubted: list[int]) -> tuple[str, ...]:
    notes = []
    if doubted:
        notes.append(
            f"Some scores inside outer folds {listing(doubted)} were unreliable. This score is "
            "still that of the choices made, but better fits might have chosen otherwise."
        )
    if inner.predicts == "row" and outer.predicts != "row":
        wanted = "new groups" if outer.predicts == "group" else "the future"
        notes.append(
            f"The models were chosen for new rows, but are tested on {wanted}. To choose for "
            f"{wanted} too, pass such a design as cv=."
        )
    return tuple(notes)
