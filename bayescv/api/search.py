"""The two ways to arrive at a comparison: score given candidates, or search for them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bayescv.api.candidates import (
    AnyReading,
    Candidates,
    Checked,
    Columns,
    check,
    read,
)
from bayescv.api.forward import Forward, model_name
from bayescv.comparison import check_comparable
from bayescv.engine.execution.workers import Session
from bayescv.engine.options import Sampler
from bayescv.errors import BayesCVError, naming
from bayescv.records import Plan
from bayescv.results import Comparison, CVResult

# A reading holds compiled code, and copies of the data. Folds mostly revisit the same few models.
_KEPT_READINGS = 200
# Enough to rank the models of a step whose comparison is not kept.
_HALF_LENGTH = Sampler(draws=500, tune=200)


Compared = tuple[Comparison, Mapping[str, str] | None]
"""A comparison and, after a search, the term that each of its models added."""


class GivenCandidates:
    """Scores every candidate of a dict.

    Attributes
    ----------
    first : reading
        The first model.
    n_models : int
        How many models one comparison scores.
    """

    def __init__(
        self, candidates: Any, loss: Any, data: Any, response: Columns, cv: Any = None
    ) -> None:
        self._models = Candidates(candidates, loss, data, response, cv)
        if self._models.finished:
            raise BayesCVError(
                f"{next(iter(self._models.finished))!r} is a finished result, which has seen the "
                "test rows and cannot be refitted. Pass its model to select."
            )
        self.first, self.n_models = self._models.first, len(candidates)

    @property
    def readings(self) -> list[AnyReading]:
        """The models on whose rows the designs are laid out."""
        return list(self._models.readings.values())

    def check(self, plan: Plan, method: str, test: Plan) -> None:
        """Refuse, before any sampling, a candidate that the design or the test cannot serve."""
        self._models.check(plan, method)
        for name in self._models.readings:
            self.on_test(name, test)

    def on_test(self, name: str, test: Plan) -> Checked:
        """Prepare a model for the test, in which every fold is fitted."""
        return check(name, self._reading(name), test, "exact", is_test=test.n_folds == 1)

    def compare(self, plan: Plan, session: Session, *, is_default: bool, is_kept: bool) -> Compared:
        """Compare the models. A comparison that is not kept needs only its own loss."""
        checked = self._models.check(plan, session.options.method, is_default=is_default)
        session = session if is_kept else self._frugal(session)
        fresh = {name: each.cross_validate(session) for name, each in checked.items()}
        return self._models.comparison(fresh), None

    def _reading(self, name: str) -> AnyReading:
        return self._models.readings[name]

    def _frugal(self, session: Session) -> Session:
        """Skip the predictions, unless the loss is computed from them."""
        predicts = not self._models.by_log_score
        return replace(session, options=replace(session.options, predicts=predicts))


class ForwardSearch(GivenCandidates):
    """Adds the best term at each step, and compares the best models of each size.

    The smallest model and the one with every term stand for the rest in the first checks.
    """

    def __init__(
        self, forward: Forward, loss: Any, data: pd.DataFrame | None, response: Columns
    ) -> None:
        if not isinstance(data, pd.DataFrame):
            raise BayesCVError("A search needs its data. Pass data=, a DataFrame.")
        self._forward, self._data, self._response = forward, data, response
        self._terms = {model_name(t): t for t in (forward.terms, forward._first_step()[0])}
        super().__init__({name: self._build(name) for name in self._terms}, loss, data, response)
        self.n_models = forward.n_models
        self._read = lru_cache(_KEPT_READINGS)(self._read_model)
        self._shared = None
        if formula := forward._formula:
            from bayescv.backend.subsets import Submodels

            self._shared = Submodels(formula.model, formula.names, self.first)

    def compare(self, plan: Plan, session: Session, *, is_default: bool, is_kept: bool) -> Compared:
        """Search, and compare the best model of each size."""
        path: dict[str, CVResult] = {}
        added, chosen, step = {}, set[str](), self._forward._first_step()
        while step:
            self._terms |= {model_name(terms): terms for terms in step}
            name, result = self._best_of(list(map(model_name, step)), plan, session, is_kept)
            terms = self._terms[name]
            path[name], added[name] = result, "".join(set(terms) - chosen)  # One term, or none.
            chosen = set(terms)
            step = self._forward._next_step(terms)
        return Comparison(path, self._models.loss), added

    def _best_of(
        self, names: list[str], plan: Plan, session: Session, is_kept: bool
    ) -> tuple[str, CVResult]:
        """Score the models of one step, from the most promising, until no other can win."""
        method, frugal = session.options.method, self._frugal(session)
        checked = {name: check(name, self._reading(name), plan, method) for name in names}
        ceilings = dict.fromkeys(names, np.inf)
        can_screen = _leaves_rows_out(plan) and self._models.by_log_score and method != "exact"
        if can_screen and len(names) > 1:
            ceilings = {name: each.ceiling(session) for name, each in checked.items()}
        # Few models are scored in full after screening, so those may as well predict at once.
        predicts = is_kept and (len(names) == 1 or min(ceilings.values()) < np.inf)
        if not is_kept and session.options.sampler is None and max(ceilings.values()) < np.inf:
            # These models mixed in short fits, and a fit is lengthened if the tolerance needs it.
            frugal = replace(frugal, options=replace(frugal.options, sampler=_HALF_LENGTH))
        tried: dict[str, CVResult] = {}
        for name in sorted(names, key=lambda name: -ceilings[name]):
            if not any(result.elpd >= ceilings[name] for result in tried.values()):
                tried[name] = checked[name].cross_validate(session if predicts else frugal)
        best = Comparison(tried, self._models.loss).best
        if is_kept and not (predicts or frugal.options.predicts):
            return best, checked[best].cross_validate(session)
        return best, tried[best]

    def _reading(self, name: str) -> AnyReading:
        return self._read(name)

    def _build(self, name: str) -> Any:
        with naming(name):
            return self._forward._candidate(self._terms[name], self._data)

    def _read_model(self, name: str) -> AnyReading:
        candidate = self._build(name)
        if self._shared and (shared := self._shared.reading(self._terms[name], candidate)):
            return shared
        with naming(name):
            reading = self._models.readings.get(name) or read(candidate, self._data, self._response)
        largest = model_name(self._forward.terms)
        check_comparable({largest: self.first.observed, name: reading.observed}, by_log_score=False)
        return reading


def _leaves_rows_out(plan: Plan) -> bool:
    return plan.leaves_one_out and plan.n_folds > 1 and plan.scored.sizes.max() == 1
