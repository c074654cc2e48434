"""A candidate, as the rest of the package sees it."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.initial_point import make_initial_point_fn
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from bayescv.backend.compiled.nuts import Nuts
from bayescv.backend.compiled.steps import Steps
from bayescv.backend.evidence import evidence_question
from bayescv.backend.filling import as_one_vector, reads_itself
from bayescv.backend.graphs import GRAPH_LOCK, Inputs, interpreting
from bayescv.backend.joint import AsJoint, Joint, JointModel, as_joint
from bayescv.backend.leaks import find_leaks
from bayescv.backend.likelihoods import likelihood_of
from bayescv.backend.model import PyMCModel
from bayescv.backend.reading import traces
from bayescv.backend.reading.dimensions import dimensions
from bayescv.backend.reading.hints import (
    holds_series,
    is_series,
    notes_on_time,
    other_questions,
    panel_times,
)
from bayescv.backend.reading.parts import gather_observed
from bayescv.backend.reading.prepared import refuse_unread
from bayescv.backend.reading.terms import Structure
from bayescv.backend.reading.vectors import SHORT_SERIES
from bayescv.backend.recipes import Made, make
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.evidence import Question
from bayescv.engine.protocol import Data
from bayescv.engine.sources import FinishedModel, ModelSource, PreparedModel, RebuiltModel
from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate, Plan, Response

_FILLS_GAPS = (
    "Held-out values are gaps in a series, and are predicted from later values as well as earlier "
    "ones. These are not forecasts."
)
_TRACE_UNUSED = (
    "The supplied trace was set aside for a new fit, in which the missing responses are "
    "integrated out."
)
_PRIOR_DRAWS = 8  # One for each scout that may start from the prior.


@contextmanager
def _reading() -> Iterator[None]:
    """Work on graphs without compiling them, and without PyMC's remarks on what it is shown."""
    with interpreting(), warnings.catch_warnings(action="ignore"):
        yield


def read_candidate(
    candidate: Candidate, data: pd.DataFrame | None, response: tuple[str, ...]
) -> "Reading":
    """Read a finished model, a formula or a function."""
    with _reading():
        return Reading(make(candidate, data, response))


class Reading:
    """Reads a candidate without sampling or compiling, and refuses what cannot be scored.

    Attributes
    ----------
    observed : Observed
    usable : ndarray of bool
        The rows that have a response to score.
    shape : tuple of int
        The rows are the cells of an array of this shape.
    given : tuple of str
    """

    def __init__(self, made: Made, joint: AsJoint | None = None) -> None:
        if made.assembly.parts[0].term.structure is Structure.JOINT:
            joint = joint or _read_as_joint(made)
            made = replace(made, assembly=joint.assembly)
        self._joint = joint
        self.made, self.candidate, self.data = made, made.build.candidate, made.frame
        self._bambi, self._model, self._assembly = made.build.bambi, made.model, made.assembly
        labels, self.shape = self._assembly.layout.labels, self._assembly.layout.shape
        self.given = self._assembly.given
        self.scoring, self.notes = self._assembly.scoring, self._assembly.notes
        self._scored = [part for part in self._assembly.parts if part.is_scored]
        self.usable = np.zeros(len(labels), bool)
        self.usable[np.concatenate([part.rows for part in self._scored])] = True
        self.observed = gather_observed(self._scored, labels, self._assembly.detach.inputs)
        if len(self._scored) == 1 and (family := self._scored[0].family):
            self.observed = replace(self.observed, classes=self._labelled(family.response).classes)
        if len(self._scored) == 1 and (column := self._scored_column()) is not None:
            self.observed = replace(self.observed, names=(str(column),))
        if self.usable.sum() < 2:
            raise BayesCVError(
                f"{listing(map(repr, self.observed.names))} has {self.usable.sum()} observation to "
                "score, and cross-validation needs at least 2. Give the model more data, with one "
                "observation on each row."
            )

    def _scored_column(self) -> Hashable | None:
        """Return the column whose own values a recipe predicts, whatever its variable is called."""
        recipe, values = self.made.recipe, self.observed.values[self.usable]
        if recipe is None or not recipe.response or values.shape[1] > 1:
            return None
        name = recipe.response[0]
        if not pd.api.types.is_numeric_dtype(recipe.frame[name]):
            return None
        own = recipe.frame[name].to_numpy(float, na_value=np.nan)[self.usable]
        return name if np.allclose(own, values[:, 0]) else None

    @property
    def left_side(self) -> np.ndarray | None:
        """The modelled values of a formula that is scored on another scale, unasked."""
        is_found = any(part.scale for part in self._scored) and not self.candidate.back_transform
        if not (is_found and self._bambi):
            return None
        as_written = [replace(part, scale=None) for part in self._scored]
        inputs = self._assembly.detach.inputs
        return gather_observed(as_written, self.observed.labels, inputs).values

    @property
    def owners(self) -> np.ndarray | None:
        """Where a function joins several rows into one vector, the row that stands for each."""
        part = self._scored[0]
        if part.joined is None:
            return None
        owners = np.arange(len(self.usable))
        owners[part.joined] = part.rows[:, None]
        return owners

    @property
    def holds_series(self) -> bool:
        """Whether each row is a whole series."""
        return holds_series(self._assembly, self._model)

    @property
    def times(self) -> pd.Series | None:
        """Each row's time, if the rows are the cells of a panel of series."""
        return panel_times(self._assembly)

    @property
    def dimensions(self) -> dict[str, pd.Series]:
        """Each row's label along each named dimension of the response."""
        return dimensions(self._assembly, self._model.coords)

    @property
    def is_panel(self) -> bool:
        """Whether each row is one of PyMC's time series, which could be read by cell."""
        (part, *others) = self._assembly.parts
        return not others and part.term.y.shape[1] > 1 and is_series(part.term)

    def hints(self) -> list[str]:
        """Word the calls that would ask another question than leave-one-out does."""
        with _reading():
            return other_questions(self._assembly)

    def for_plan(
        self, plan: Plan, *, is_test: bool, is_default: bool
    ) -> tuple["Reading", ModelSource, tuple[str, ...]]:
        """Return the reading that can serve a plan, with its `source`.

        If a held-out response would leak, it is integrated out where that can be done. In a series
        that answers another question than a forecast does, so the design may not be the default.
        """
        try:
            reading, (source, notes) = self, self.source(plan, is_test=is_test)
        except BayesCVError:
            if (rewritten := self._rewritten_for(plan)) is None:
                raise
            reading, (source, notes) = rewritten, rewritten.source(plan, is_test=is_test)
        assert isinstance(source.model, PyMCModel)
        if source.model.likelihood.fills_gaps and plan.time is None:
            if is_default:
                raise BayesCVError(
                    f"{self.observed.names[0]!r} is a time series, so say what is to be predicted. "
                    "To forecast, pass cv=LeaveFutureOut(min_train=...). To fill in each value "
                    "from those on both sides of it, pass cv=LeaveOneOut()."
                )
            reading = copy(reading)
            reading.scoring += (_FILLS_GAPS,)
        if self.candidate.trace is not None and reading._imputes_gaps:
            notes += (_TRACE_UNUSED,)
        return reading, source, notes

    def _rewritten_for(self, plan: Plan) -> "Reading | None":
        """Return the model as one joint density, in the form that is quickest for a plan.

        None means that it has no such form, or that its refusal has another cause than a leak.
        """
        structure = self._assembly.parts[0].term.structure
        if structure in (Structure.VECTOR, Structure.JOINT):
            return None
        is_recurrence = structure is Structure.AUTOREGRESSIVE
        if is_recurrence and plan.time is not None:
            with _reading():  # Its forecasts have a closed form, unless its drift reads it.
                return self._as_steps() if reads_itself(self._assembly) else None
        if (vector := self._as_vector) is None:
            # For any model but a series, the reason why it leaks is the more useful refusal.
            return self._as_joint if is_recurrence else self._as_steps()
        if not (is_recurrence or vector._assembly.parts[0].term.is_chain):
            return vector  # Its rows read each other in a circle, as in a spatial lag.
        if plan.time is not None:
            return self._as_steps()
        if plan.predicts == "row" and self.usable.sum() > SHORT_SERIES:
            return self._as_steps() or vector
        return vector

    def _as_steps(self) -> "Reading | None":
        """Return the model as a joint density, unless its rows are not the steps of a series."""
        try:
            return self._as_joint
        except BayesCVError:
            return None

    @cached_property
    def _as_vector(self) -> "Reading | None":
        with _reading():
            vector = as_one_vector(self._assembly)
            return Reading(replace(self.made, assembly=vector)) if vector else None

    @cached_property
    def _as_joint(self) -> "Reading":
        with _reading():
            joint = _read_as_joint(self.made)
            return Reading(replace(self.made, assembly=joint.assembly), joint)

    def source(self, plan: Plan, *, is_test: bool = False) -> tuple[ModelSource, tuple[str, ...]]:
        """Return the source of models for a plan that leaks nothing, and notes for its result.

        In the test of ``select``, a lag may read earlier test rows, which makes scores one-step.
        """
        model, notes = self._model_for(plan, is_test=is_test)
        is_blind = not model.responses or any(each.refusal for each in model.responses)
        if is_blind and model.leaks.are_linked and not (is_test or self._joint):
            with suppress(BayesCVError):  # It then has the log score alone, and says why.
                joint, _ = self._as_joint._model_for(plan, is_test=False)
                assert isinstance(joint, JointModel)
                if forecaster := joint.as_forecaster(plan):
                    model = replace(model, responses=forecaster.responses, forecaster=forecaster)
        return self._source(model, plan), notes

    def _model_for(self, plan: Plan, *, is_test: bool) -> tuple[PyMCModel, tuple[str, ...]]:
        model, names = self._engine_model, listing(map(repr, self.observed.names))
        model = model.for_plan(plan) if isinstance(model, JointModel) else model
        likelihood = model.likelihood
        if likelihood.is_loose.any() and plan.predicts != "row":
            rows = self.observed.labels[np.unique(likelihood.rows[likelihood.is_loose])]
            raise BayesCVError(
                f"Rows {listing(rows)} have an unscored response but no value of {names}, so they "
                "cannot be held out with their group or time. Score both responses, or pass the "
                "other as given=."
            )
        with _reading():
            found = find_leaks(
                self._joint.without_response if self._joint else self._assembly,
                likelihood,
                self.candidate,
                plan,
                is_test=is_test,
                made=self.made.inputs,
            )
        responses = tuple(
            replace(each, refusal=found.refusal or each.refusal) for each in model.responses
        )
        notes = self.notes + found.notes + notes_on_time(self._assembly, plan.time)
        return replace(model, responses=responses, leaks=found), notes

    def _source(self, model: PyMCModel, plan: Plan) -> ModelSource:
        learn, prepare, recipe = self.made.learn, self.candidate.prepare, self.made.recipe
        # Rows that the model never scores, such as the first of a lag, stay in the frame. But
        # they may be of a group that is held out, of which f(d, train) must learn nothing.
        keeps_unscored = not (recipe and recipe.takes_train and plan.predicts == "group")

        def learnt(train: np.ndarray) -> Data:
            is_past = True if plan.time is None else plan.time <= plan.time[train].max()
            known = train | (~self.usable & is_past & keeps_unscored)
            known = known if self.owners is None else known[self.owners]
            return {} if learn is None or train[self.usable].all() else learn(known)

        if prepare:

            def prepared(train: np.ndarray) -> Data:
                data = model.checked_data(prepare(train))
                refuse_unread(data, self._assembly)
                return {**learnt(train), **data}

            prepared(plan.train(0))  # So that a refusal precedes any model's sampling.
            return PreparedModel(model, prepared)
        if learn is None:
            return FinishedModel(model)
        source = RebuiltModel(model, learnt, self.observed.values[:, 0])
        source.check(plan)
        return source

    @cached_property
    def _engine_model(self) -> PyMCModel:
        with _reading():
            likelihood = Joint(self._joint) if self._joint else likelihood_of(self._assembly)
            inputs = likelihood.inputs
            from_prior, categories = _prior_points(self._model, inputs), self._categories()
        improper = [rv.name for rv in self._model.free_RVs if _is(rv, FlatRV | HalfFlatRV)]
        kind: type[PyMCModel] = JointModel if self._joint else PyMCModel
        return kind(
            likelihood,
            Nuts(inputs, likelihood.density, likelihood.weights),
            Steps(inputs, likelihood.density, likelihood.weights, categories),
            from_prior,
            tuple(map(self._labelled, likelihood.responses)),
            inputs.mask(improper),
        )

    def _categories(self) -> dict[str, int]:
        detach, counts = self._assembly.detach, {}
        for parameter in detach.inputs.parameters:
            rv = self._model[parameter.name]
            if _is(rv, BernoulliRV):
                counts[rv.name] = 2
            elif _is(rv, CategoricalRV):
                (p,) = detach(self._model.replace_rvs_by_values([rv.owner.inputs[-1]]))
                counts[rv.name] = detach.inputs.shape_of(p)[-1]
        return counts

    def _labelled(self, response: Response) -> Response:
        if self._bambi is None or not response.classes:
            return response
        classes = self._bambi.classes(len(response.classes)) or response.classes
        if len(classes) == 2:
            return replace(response, classes=classes)
        return replace(
            response, classes=classes, kind="ordinal" if self._bambi.is_ordinal else "nominal"
        )

    def alone(self) -> "tuple[Reading, np.ndarray] | None":
        """If its code is a larger model's, read it by itself and find its parameters in that."""
        return None

    def evidence_question(self) -> Question:
        """Describe the prior for a marginal likelihood, or refuse a model that has none."""
        model = self._engine_model
        with _reading():
            return evidence_question(self.made, self._assembly, model)

    @property
    def _imputes_gaps(self) -> bool:
        """Whether draws must hold missing responses, in a form that no user's trace has."""
        return self._joint is not None and bool((self._joint.density.elements < 0).any())

    def supplied_fit(self, source: ModelSource) -> SuppliedFit | None:
        """Verify the candidate's trace, if it has one, and return it as a source's draws."""
        if self.candidate.trace is None or self._imputes_gaps:
            return None
        with _reading():
            supplied = traces.read_trace(
                self.candidate.trace, self._model, self._bambi, self._assembly, self.usable
            )
        supplied.verify(self._engine_model)
        return source.model.taking(supplied) if isinstance(source.model, JointModel) else supplied

    def as_trace(self, draws: np.ndarray, diverging: np.ndarray, data: Data) -> xr.DataTree:
        """Turn unconstrained draws into the trace that the user's own tools expect."""
        with GRAPH_LOCK, warnings.catch_warnings(action="ignore"):
            detach = self._assembly.detach
            draws = draws[..., : len(detach.inputs.initial)]  # Held-out values may follow.
            return traces.as_trace(self._model, self._bambi, detach, draws, diverging, data)


def _read_as_joint(made: Made) -> AsJoint:
    return as_joint(made.assembly, made.inputs, is_vouched=made.build.candidate.normalized)


def _is(rv: pytensor.graph.Variable, kind: type) -> bool:
    return isinstance(rv.owner.op, kind) or isinstance(getattr(rv.owner.op, "core_op", None), kind)


def _prior_points(model: pm.Model, inputs: Inputs) -> np.ndarray:
    """Draw a few parameter vectors from the prior; none if it is improper or cannot be drawn."""
    try:
        draw = make_initial_point_fn(model=model, default_strategy="prior")
        points = [draw(seed) for seed in range(_PRIOR_DRAWS)]
    except (NotImplementedError, ValueError, RuntimeError):
        return np.empty((0, len(inputs.initial)))
    pieces = ([np.empty(0), *(p[s.name].ravel() for s in inputs.symbols)] for p in points)
    vectors = np.array([np.concatenate(each) for each in pieces])
    return vectors[np.isfinite(vectors).all(axis=1)]
