"""Sort a PyMC model's log density into a prior and a likelihood that can be held out by row."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable

from bayescv.backend.graphs import Detacher, rewritten, running_the_model
from bayescv.backend.reading import refusals
from bayescv.backend.reading.families import read_family
from bayescv.backend.reading.layout import Layout, lay_out
from bayescv.backend.reading.normalisation import normalised
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.potentials import (
    by_rows,
    normalised_potential,
    reweights,
    with_observed,
)
from bayescv.backend.reading.roles import assign_roles, refuse_readers, resolve, whole_name
from bayescv.backend.reading.terms import Structure, Term, read_term
from bayescv.backend.reading.vector_transform import transform_of
from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate

WEIGHTED = (
    "The likelihood is weighted: fits use the weights, and each row is scored by its own "
    "unweighted density."
)
_DISCRETIZED = (
    "Counts are fitted as continuous values, and each is scored by the probability of the interval "
    "that rounds to it."
)


@dataclass(frozen=True, eq=False)
class Assembly:
    """A model, read.

    Attributes
    ----------
    detach : Detacher
    layout : Layout
    parts : tuple of Part
        The terms that are held out by row.
    prior : Variable
        The log density of everything that stays in every fit.
    prior_terms : tuple of Variable
        The same, element by element, for each of those variables.
    priors : dict
        Those terms as they were first read, by the model's variable or Potential.
    given : tuple of str
        The observed variables among that.
    is_whole : bool
        Whether every free variable is sampled.
    scoring, notes : tuple of str
        Sentences for the heading of a result, and for its notes.
    """

    detach: Detacher
    layout: Layout
    parts: tuple[Part, ...]
    prior: Variable
    prior_terms: tuple[Variable, ...]
    priors: Mapping[Variable, Variable]
    given: tuple[str, ...]
    is_whole: bool
    scoring: tuple[str, ...]
    notes: tuple[str, ...]


def assemble(model: pm.Model, candidate: Candidate, inputs: Sequence[Variable] = ()) -> Assembly:
    """Read a model, or refuse it. ``inputs`` are shared variables that folds may replace."""
    roles = assign_roles(model, candidate)
    refusals.refuse_many_values(model)
    variables = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    densities = dict(zip(variables, _log_densities(model), strict=True))
    with running_the_model("find its initial point"):
        point = model.initial_point(0)
    swappable = [*(model.data_vars if candidate.prepare else ()), *inputs]
    detach = Detacher(model, point, roles.dropped, swappable)
    refusals.refuse_many_parameters(len(detach.inputs.initial))

    responses = [*roles.scored, *roles.unscored]
    terms = {
        v: read_term(model, v, densities[v], detach, responses, rows=candidate.rows)
        for v in responses
    }
    explained = _observed_by_potential(model, candidate, responses)
    for variable in set(responses) & set(model.potentials):
        if not terms[variable].shape:
            terms[variable] = by_rows(terms[variable], explained.get(variable), detach.inputs)
        elif variable in explained:
            terms[variable] = with_observed(terms[variable], explained[variable])
    declared = candidate.rows or {}
    if not isinstance(declared, str):
        names = (terms[v].name for v in resolve(model, declared, responses, "rows"))
        declared = dict(zip(names, declared.values(), strict=True))
    to_score = {v: terms[v] for v in roles.scored}
    unscored = [terms[v] for v in roles.unscored]
    layout = lay_out(list(to_score.values()), unscored, declared, model.coords)
    held = {v: term for v, term in terms.items() if term.name in layout.rows}
    staying = [v for v in variables if v not in held and v not in roles.dropped]
    refuse_readers(model, staying, set(held))
    refusals.refuse_mixed_structures(list(held.values()))
    priors = dict(zip(staying, detach(densities[v] for v in staying), strict=True))
    refusals.refuse_nan(priors, list(held.values()), layout, detach)
    refusals.refuse_own_samplers(model, priors, detach)

    scored = _as_densities(to_score, layout, detach, candidate)
    transforms = _back_transforms(model, candidate, to_score, layout)
    parts = tuple(
        _part(scored.get(v, term), layout, v in scored, transforms.get(v), detach, candidate)
        for v, term in held.items()
    )
    return Assembly(
        detach,
        layout,
        parts,
        total_prior(priors.values()),
        prior_terms=tuple(priors.values()),
        priors=priors,
        given=tuple(whole_name(model, v) for v in [*roles.given, *roles.unscored] if v not in held),
        is_whole=not roles.dropped,
        scoring=tuple(_heading(list(to_score.values()), parts, layout)),
        notes=tuple(unchecked_note(term) for term in scored.values() if not term.is_checked),
    )


def total_prior(terms: Iterable[Variable]) -> Variable:
    """Add up the terms that stay in every fit."""
    total = sum((term.sum() for term in terms), pt.zeros((), "float64"))
    rewrites = "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"
    return rewritten([total], *rewrites)[0]


def _observed_by_potential(
    model: pm.Model, candidate: Candidate, responses: Sequence[Variable]
) -> dict[Variable, ArrayLike]:
    given, potentials = candidate.observed, [v for v in responses if v in model.potentials]
    if given is None:
        return {}
    if isinstance(given, Mapping):
        return dict(zip(resolve(model, given, potentials, "observed"), given.values(), strict=True))
    if len(potentials) != 1:
        raise BayesCVError(
            "observed= gives the values that a likelihood Potential explains, and the model has "
            f"{len(potentials)} of those. Pass a dict of name -> values for several, and leave "
            "it out for none."
        )
    return {potentials[0]: given}


def _as_densities(
    terms: Mapping[Variable, Term], layout: Layout, detach: Detacher, candidate: Candidate
) -> dict[Variable, Term]:
    """Return the terms to score, as normalised densities. A Potential of weights is not one."""
    inputs, is_vouched, scored = detach.inputs, candidate.normalized, {}
    for variable, term in terms.items():
        others = [other for other in terms.values() if other is not term]
        if term.structure is not Structure.INDEPENDENT:
            scored[variable] = term
            continue
        if term.distribution is not None:
            scored[variable] = normalised(term, inputs, is_vouched=is_vouched, is_alone=not others)
            continue
        beside = [t for t in others if np.isin(layout.rows[t.name], layout.rows[term.name]).any()]
        if not reweights(term, [t for t in beside if t.distribution is not None], inputs):
            scored[variable] = normalised_potential(
                term, inputs, is_vouched=is_vouched, is_alone=not beside
            )
    return scored


def _heading(to_score: list[Term], parts: Sequence[Part], layout: Layout) -> Iterator[str]:
    """Yield what the heading of a result says about how the rows are scored."""
    scored = [part for part in parts if part.is_scored]
    # A term that was to be scored, and is not, is a Potential of weights.
    if len(scored) < len(to_score) or any(part.term.weights is not None for part in scored):
        yield WEIGHTED
    if any(part.is_discretized for part in parts):
        yield _DISCRETIZED
    if layout.is_stacked:
        names = listing(term.name for term in to_score)
        yield f"The responses {names} are taken to be on separate rows."


def unchecked_note(term: Term) -> str:
    """Word the note on a density whose total could not be found."""
    return (
        f"Whether {term.name!r} is a normalised density could not be checked. Its scores are right "
        "only if it includes every constant and no weights; if so, pass Candidate(model, "
        "normalized=True)."
    )


def _log_densities(model: pm.Model) -> list[Variable]:
    try:
        return model.logp(sum=False)
    except Exception as error:  # It runs the user's own logp functions.
        raise BayesCVError(
            f"PyMC cannot work out the model's log density ({error}). Check that each observed "
            "array has the shape of its distribution, and that model.logp() runs."
        ) from error


def _part(
    term: Term,
    layout: Layout,
    is_scored: bool,
    transform: Callable | None,
    detach: Detacher,
    candidate: Candidate,
) -> Part:
    rows = layout.rows[term.name]
    is_discrete = term.distribution is not None and "float" not in term.distribution.dtype
    is_plain = term.structure is Structure.INDEPENDENT and term.y.shape[1] == 1
    if candidate.discretize and is_scored and not is_plain and not is_discrete:
        raise BayesCVError(
            f"discretize=True needs a distribution of its own for each value, and {term.name!r} is "
            "a Potential or a joint likelihood. Write it with latent values and one observed "
            "variable, or compare under loss='crps'."
        )
    if not is_scored or term.distribution is None:
        return Part(term, rows, is_scored)
    family = read_family(term, detach.inputs)
    if is_discretized := candidate.discretize and family.response.kind == "continuous":
        family = replace(family, masses=np.ones_like(family.masses))
    if transform is None:
        return Part(term, rows, True, family, None, is_discretized)
    if family.response.kind != "continuous":
        raise BayesCVError(
            f"back_transform needs a continuous response, and {term.name!r} is discrete. Model the "
            "original values."
        )
    scale = transform_of(term, transform, family.masses, detach)
    return Part(term, rows, True, family, scale, is_discretized)


def _back_transforms(
    model: pm.Model, candidate: Candidate, terms: Mapping[Variable, Term], layout: Layout
) -> dict[Variable, Callable]:
    given, observed = candidate.back_transform, [v for v in terms if v in model.observed_RVs]
    if given is None:
        return {}
    if isinstance(given, Mapping):
        named = resolve(model, given, observed, "back_transform")
        return dict(zip(named, given.values(), strict=True))
    rows = [np.unique(layout.rows[terms[v].name]) for v in observed]
    if not rows or np.bincount(np.concatenate(rows)).max() > 1:
        names = listing(repr(term.name) for term in terms.values())
        raise BayesCVError(
            f"back_transform needs exactly one observed response, but the model scores {names}. "
            "Pass a dict of name -> function."
        )
    return dict.fromkeys(observed, given)
