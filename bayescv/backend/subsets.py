"""Let one compiled Bambi model stand for every model that has only some of its terms.

Each coefficient is multiplied by a switch, which is data. With its switch at 0 a coefficient
leaves the likelihood and follows its prior, so all else has the posterior of the smaller model.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pymc as pm

from bayescv.backend.candidate import Reading, read_candidate
from bayescv.backend.recipes.bambi import DefaultPriors, kept_rows, parent_of
from bayescv.comparison import check_comparable
from bayescv.engine.protocol import Data
from bayescv.engine.sources import ModelSource, RebuiltModel
from bayescv.errors import BayesCVError
from bayescv.records import Candidate, Plan

# Priors that are proper and easy to sample alone. A flat or a horseshoe prior is neither.
_PLAIN = ("Normal", "StudentT", "Laplace")


class Submodels:
    """Reads the models that have some of a formula's terms.

    Those that differ only in terms which can be switched off share one reading.

    Parameters
    ----------
    make
        Builds the Bambi model of some terms, from a DataFrame.
    names
        Bambi's name for each term.
    largest
        The reading of the model with every term.
    """

    def __init__(self, make: Callable[..., Any], names: Mapping[str, str], largest: Any) -> None:
        self._make, self._largest, self._terms = make, largest, tuple(names)
        free = _switchable(largest.candidate.model)
        self._free = {term for term, name in names.items() if name in free}
        self._whole = cache(self._read_whole)

    def reading(self, terms: Sequence[str], candidate: Candidate) -> Reading | None:
        """Return a shared reading of one Bambi model, or None if it must be read alone."""
        wider = tuple(term for term in self._terms if term in self._free or term in terms)
        whole = self._whole(wider) if self._free else None
        if whole is None:
            return None
        own, all_terms = (parent_of(each).common_terms for each in (candidate.model, whole.model))
        # How a factor is coded can depend on the other terms.
        is_alike = all(np.array_equal(own[name].data, all_terms[name].data) for name in own)
        return Submodel(whole, candidate) if is_alike else None

    def _read_whole(self, terms: Sequence[str]) -> "_Whole | None":
        data, recipe = self._largest.data, self._largest.made.recipe
        # With prepare, a model's pm.Data stay inputs of its compiled code.
        candidate = Candidate(lambda d: _with_switches(self._make(terms, d)), prepare=lambda _: {})
        try:
            reading = read_candidate(candidate, data, recipe.columns)
            check_comparable({"shared": reading.observed, "largest": self._largest.observed})
        except BayesCVError:
            return None  # Reading each model alone will name any fault of the user's.
        return _Whole(self._make(terms, data), reading, recipe.named)


class _Whole:
    """A Bambi model, its reading with switches, and the user's ``response=``."""

    def __init__(self, model: Any, reading: Reading, response: tuple) -> None:
        self.model, self.reading, self.response = model, reading, response
        self._priors = DefaultPriors.of(model)
        self.source = lru_cache(2)(self._source)  # For the plan in hand, and for the test.

    def _source(self, plan: Plan, *, is_test: bool) -> tuple[ModelSource, tuple[str, ...]]:
        """Remember each training set's data, with the widths that submodels will divide by."""
        whole, notes = self.reading.source(plan, is_test=is_test)

        def learn(train: np.ndarray) -> Data:
            return {**whole.target(train).data, **_intercept_widths(self._priors, train)}

        return RebuiltModel(whole.model, learn, self.reading.observed.values[:, 0]), notes


class Submodel(Reading):
    """A shared reading, with some of its switches off."""

    def __init__(self, whole: _Whole, candidate: Candidate) -> None:
        vars(self).update(vars(whole.reading))
        self._whole, self.candidate = whole, candidate

    def source(self, plan: Plan, *, is_test: bool = False) -> tuple[ModelSource, tuple[str, ...]]:
        """Return the whole model's source, with these switches."""
        whole, notes = self._whole.source(plan, is_test=is_test)
        model = self.candidate.model
        used, priors = parent_of(model).common_terms, DefaultPriors.of(model)
        switches = {
            f"use of {n}": np.array(float(n in used)) for n in _switchable(self._whole.model)
        }

        def learn(train: np.ndarray) -> Data:
            shared, own = whole.target(train).data, _intercept_widths(priors, train)
            ratios = {name: np.asarray(own[name] / shared[name]) for name in own}
            return {**shared, **switches, **ratios}

        return RebuiltModel(whole.model, learn, self.observed.values[:, 0]), notes

    def alone(self) -> tuple[Reading, np.ndarray]:
        """Read the smaller model itself, and find its parameters among the shared ones."""
        reading = read_candidate(self.candidate, self.data, self._whole.response)
        shared, own = (each._assembly.detach.inputs for each in (self, reading))
        spans = {parameter.name: parameter.span for parameter in shared.parameters}
        return reading, np.r_[*(spans[parameter.name] for parameter in own.parameters)]


def _switchable(model: Any) -> list[str]:
    """Name the terms that can be switched off."""
    return [
        name
        for name, term in parent_of(model).common_terms.items()
        if term.prior.name in _PLAIN
        and term.prior.dist is None
        and all(isinstance(value, np.ndarray) for value in term.prior.args.values())
        and not model.potentials
    ]


def _with_switches(model: Any) -> Any:
    """Give a new, unbuilt model its switches, and return it."""
    for name in _switchable(model):
        term = parent_of(model).common_terms[name]
        term.prior = copy.copy(term.prior)
        term.prior.dist = partial(_switched, term.prior.name, name)
    for name, prior in _intercept_priors(model).items():
        prior.dist = partial(_rescaled, prior.name, name)
    return model


def _intercept_widths(priors: DefaultPriors, train: np.ndarray) -> dict[str, np.ndarray]:
    """Return the scale of each intercept's default prior, given a mask of training rows."""
    widths = {name: p.args["sigma"] for name, p in _intercept_priors(priors.original).items()}
    learnt = priors.from_rows(train[kept_rows(priors.original)])
    for ((_, name), argument), symbol in priors.symbols.items():
        if name in widths and argument == "sigma":
            widths[name] = learnt[symbol.name]
    return {f"width of {name}": np.asarray(width) for name, width in widths.items()}


def _intercept_priors(model: Any) -> dict[str, Any]:
    """Return the priors that Bambi widens for each further term: those of the intercepts."""
    terms = [parent_of(model).intercept_term, *parent_of(model).group_specific_terms.values()]
    scaled = [t for t in terms if t and t.kind == "intercept" and t.prior.auto_scale]
    return {
        term.name: term.prior if term.name == "Intercept" else term.prior.args["sigma"]
        for term in (scaled if model.auto_scale else ())
    }


def _switched(distribution: str, name: str, label: str, **arguments: Any) -> Any:
    return getattr(pm, distribution)(label, **arguments) * pm.Data(f"use of {name}", 1.0)


def _rescaled(distribution: str, name: str, label: str, sigma: Any, **arguments: Any) -> Any:
    width = pm.Data(f"width of {name}", 1.0)
    return getattr(pm, distribution)(label, sigma=sigma * width, **arguments)
