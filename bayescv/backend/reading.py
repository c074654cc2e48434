"""A candidate, as the rest of the package sees it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from bayescv.backend import traces
from bayescv.backend.assembly import assemble
from bayescv.backend.bambi import BambiModel, is_bambi
from bayescv.backend.graphs import GRAPH_LOCK, interpreting
from bayescv.backend.hints import other_questions
from bayescv.backend.lags import find_lags
from bayescv.backend.leaks import check_leaks
from bayescv.backend.likelihoods import Autoregressive, Likelihood, Part
from bayescv.backend.nuts import Nuts
from bayescv.backend.refitter import PyMCRefitter
from bayescv.backend.starts import prior_points
from bayescv.backend.steps import Steps
from bayescv.engine.protocol import Data
from bayescv.engine.supplied import SuppliedFit
from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate, Observed, Plan, Ragged, Response


@contextmanager
def _reading() -> Iterator[None]:
    """Work on graphs without compiling them, and without PyMC's remarks on what it is shown."""
    with interpreting(), warnings.catch_warnings(action="ignore"):
        yield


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

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        with _reading():
            self._bambi = BambiModel(candidate.model) if is_bambi(candidate.model) else None
            self._model = self._bambi.pymc if self._bambi else _checked(candidate.model)
            self._assembly = assemble(self._model, candidate)
        layout, self.given = self._assembly.layout, self._assembly.given
        self._scored = [part for part in self._assembly.parts if part.is_scored]
        labels = self._bambi.labels if self._bambi else layout.labels
        self.shape = layout.shape
        self.usable = np.zeros(len(labels), bool)
        self.usable[np.concatenate([part.rows for part in self._scored])] = True
        self.observed = _observed(self._scored, labels)
        if self.usable.sum() < 2:
            raise BayesCVError(
                f"{listing(map(repr, self.observed.names))} has {self.usable.sum()} observation to "
                "score, and cross-validation needs at least 2. Give the model more data, with one "
                "observation on each row."
            )

    def hints(self) -> list[str]:
        """Word the calls that would ask another question than leave-one-out does."""
        with _reading():
            inputs = self._assembly.detach.inputs
            return other_questions(self._scored[0].term, self.observed.labels, inputs)

    def refitter(self, plan: Plan, *, may_skip: bool = False) -> PyMCRefitter:
        """Return the model in the engine's terms, having checked that the plan leaks nothing.

        ``may_skip`` lets a hand-made lag read earlier test rows, which makes its scores one-step.
        """
        refitter, names = self._refitter, listing(map(repr, self.observed.names))
        likelihood = refitter.likelihood
        if likelihood.is_loose.any() and plan.predicts != "row":
            rows = self.observed.labels[np.unique(likelihood.rows[likelihood.is_loose])]
            raise BayesCVError(
                f"Rows {listing(rows)} have an unscored response but no value of {names}, so they "
                "cannot be held out with their group or time. Score both responses, or pass the "
                "other as given=."
            )
        if isinstance(likelihood, Autoregressive):
            check_leaks(plan, likelihood.reads(), f"{names} is a time series", may_skip=True)
            likelihood.check_origins(plan)
            return refitter
        time = np.arange(len(self.usable)) if plan.time is None else plan.time
        with _reading():
            reads = find_lags(self._assembly.parts, likelihood.inputs, time)
        subject = f"An input of the model is a shifted copy of {names}"
        if not check_leaks(plan, reads, subject, may_skip=may_skip):
            return refitter
        refusal = f"{subject}, so predictions beyond one step would read held-out values."
        responses = tuple(replace(each, refusal=refusal) for each in refitter.responses)
        return replace(refitter, responses=responses, reads=reads, time=time)

    @cached_property
    def _refitter(self) -> PyMCRefitter:
        with _reading():
            likelihood: Likelihood = self._assembly.likelihood()
            inputs = likelihood.inputs
            from_prior, categories = prior_points(self._model, inputs), self._categories()
        improper = [rv.name for rv in self._model.free_RVs if _is(rv, FlatRV | HalfFlatRV)]
        return PyMCRefitter(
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

    def supplied_fit(self) -> SuppliedFit | None:
        """Convert the candidate's trace, if it has one, and check it against the model."""
        trace, detach = self.candidate.trace, self._assembly.detach
        if trace is None:
            return None
        with _reading():
            traces.check_data(self._model, trace, detach)
            posterior = traces.group(trace, "posterior")
            sampled = self._bambi.as_sampled(posterior) if self._bambi else posterior
            draws = traces.unconstrained_draws(self._model, sampled, detach)
        statistics = traces.group(trace, "sample_stats")
        recorded = {
            name: statistics[name].transpose("chain", "draw").to_numpy()
            for name in ("lp", "logp", "diverging")
            if name in statistics and statistics[name].size == draws.shape[0] * draws.shape[1]
        }
        comparable = self._assembly.is_whole and not detach.inputs.discrete.any()
        supplied = SuppliedFit(
            self.usable,
            draws,
            recorded.get("diverging", np.zeros(draws.shape[:2], bool)),
            recorded.get("lp", recorded.get("logp")) if comparable else None,
            [values.transpose("chain", "draw", ...).to_numpy() for values in posterior.values()],
        )
        supplied.verify(self._refitter)
        return supplied

    def as_trace(self, draws: np.ndarray, diverging: np.ndarray, data: Data) -> xr.DataTree:
        """Turn unconstrained draws into the trace that the user's own tools expect."""
        with GRAPH_LOCK, warnings.catch_warnings(action="ignore"):
            posterior = traces.as_posterior(self._model, draws, self._assembly.detach, data)
        if self._bambi:
            posterior = self._bambi.as_reported(posterior)
        statistics = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
        return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})


def _is(rv: pytensor.graph.Variable, kind: type) -> bool:
    return isinstance(rv.owner.op, kind) or isinstance(getattr(rv.owner.op, "core_op", None), kind)


def _checked(model: object) -> pm.Model:
    if not isinstance(model, pm.Model):
        raise BayesCVError(
            f"Expected a pm.Model, a Bambi model or a Candidate; got {type(model).__name__}. To "
            "reuse a trace, pass Candidate(model, trace=trace)."
        )
    if model.parent is not None:
        raise BayesCVError("This model is nested in another. Pass the outermost model.")
    return model


def _observed(parts: list[Part], labels: pd.Index) -> Observed:
    """Gather each row's values and count its probabilities."""
    rows = np.concatenate([np.repeat(part.rows, part.y.shape[1]) for part in parts])
    by_row = Ragged.grouping(rows, len(labels))
    values = np.full((len(labels), max(by_row.sizes.max(), 1)), np.nan)
    slots = np.arange(len(rows)) - by_row.offsets[by_row.owners]
    values[by_row.owners, slots] = np.concatenate([p.y.ravel() for p in parts])[by_row.values]
    masses, unknown = np.zeros(len(labels), int), np.zeros(len(labels), bool)
    for part in parts:
        own = part.family.masses if part.family else np.full(len(part.rows), -1)
        np.add.at(masses, part.rows, own)
        unknown[part.rows[own < 0]] = True
    masses = np.where(unknown, -1, np.minimum(masses, 127)).astype(np.int8)
    return Observed(tuple(part.term.name for part in parts), labels, values, masses)
