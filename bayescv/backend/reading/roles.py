"""Decide which of a model's variables are scored, which are given, and which can be left out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pymc as pm
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Variable, ancestors

from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate


@dataclass(frozen=True, eq=False)
class Roles:
    """The part that each observed variable and Potential plays.

    Attributes
    ----------
    scored
        Responses and likelihood Potentials whose density is the score.
    unscored
        Other responses. They are held out with the rows that they share.
    given
        Observed variables that stay in every fit.
    dropped
        Free variables that the likelihood ignores.
    """

    scored: tuple[Variable, ...]
    unscored: tuple[Variable, ...]
    given: tuple[Variable, ...]
    dropped: frozenset[Variable]


def whole_name(model: pm.Model, variable: Variable) -> str:
    """Return the user's name for a variable, which PyMC splits in two when values are missing."""
    stem = variable.name.removesuffix("_observed")
    return stem if {stem, f"{stem}_unobserved"} <= model.named_vars.keys() else variable.name


def resolve(
    model: pm.Model, names: str | Iterable[str], among: Sequence[Variable], argument: str
) -> list[Variable]:
    """Look variables up by name, with or without a named model's prefix."""
    known = {whole_name(model, variable): variable for variable in among}
    spellings = known | {variable.name: variable for variable in among}
    found = []
    for name in [names] if isinstance(names, str) else names:
        variable = spellings.get(name, spellings.get(model.name_for(str(name))))
        if variable is None:
            raise BayesCVError(
                f"{argument}= names {name!r}, which is not among the variables that it can name "
                f"({listing(map(repr, known), 10) or 'the model has none'})."
            )
        found.append(variable)
    return found


def assign_roles(model: pm.Model, candidate: Candidate) -> Roles:
    """Read the roles from the model's graph and the candidate's declarations."""
    likelihoods = _likelihood_potentials(model, candidate)
    observed = [*model.observed_RVs, *likelihoods]
    if not observed:
        raise BayesCVError(
            "The model has no observed variable, so there is nothing to predict. Pass the data as "
            "observed= to the response."
        )
    parents = {v: _parents(v) for v in [*model.basic_RVs, *model.potentials]}
    given = set(resolve(model, candidate.given or (), observed, "given"))
    if candidate.score is None:
        predictors = set().union(*(parents[v] for v in model.observed_RVs if v not in given))
        scored = set(observed) - given - predictors
    else:
        scored = {*resolve(model, candidate.score, observed, "score")}
        if both := scored & given:
            raise BayesCVError(f"{_names(model, both)} cannot be both scored and given.")
        scored |= set(likelihoods) - given
    if not scored:
        raise BayesCVError("score= and given= leave no observed variable to score.")
    given |= set(observed) & set().union(*(parents[v] for v in scored - {*likelihoods})) - scored
    dropped = _droppable(model, parents, given)
    kept = [v for v in [*model.free_RVs, *model.potentials] if v not in {*dropped, *likelihoods}]
    refuse_readers(model, [*given, *kept], scored)
    return Roles(
        scored=tuple(v for v in observed if v in scored),
        unscored=tuple(v for v in observed if v not in scored | given),
        given=tuple(v for v in observed if v in given),
        dropped=dropped,
    )


def refuse_readers(model: pm.Model, staying: Iterable[Variable], held: set[Variable]) -> None:
    """Refuse terms that stay in every fit but read responses that are held out."""
    for variable in staying:
        if read := _parents(variable) & held:
            raise BayesCVError(
                f"{_names(model, [variable])} stays in every fit but depends on "
                f"{_names(model, read)}, so held-out values would leak into the fit. Score the "
                "variable at the end of the chain, and pass the other as given=."
            )


def _names(model: pm.Model, variables: Iterable[Variable]) -> str:
    return listing(sorted(repr(whole_name(model, variable)) for variable in variables))


def _parents(variable: Variable) -> set[Variable]:
    return set(ancestors(variable.owner.inputs)) if variable.owner else set()


def _likelihood_potentials(model: pm.Model, candidate: Candidate) -> list[Variable]:
    declared = candidate.potentials or {}
    variables = resolve(model, declared, model.potentials, "potentials")
    kinds = dict(zip(variables, declared.values(), strict=True))
    for potential in model.potentials:
        if kinds.get(potential) not in ("prior", "likelihood", "penalty", "normalizer"):
            raise BayesCVError(
                f"The Potential {potential.name!r} could be part of the prior or of the "
                f"likelihood. Say which: Candidate(model, potentials={{{potential.name!r}: "
                "'prior'}), or 'likelihood'."
            )
    return [potential for potential in model.potentials if kinds[potential] == "likelihood"]


def _droppable(
    model: pm.Model, parents: dict[Variable, set[Variable]], given: set[Variable]
) -> frozenset[Variable]:
    """Find missing responses and simulated quantities, whose densities integrate to one."""
    restricted = [rv for rv in model.free_RVs if _is_restricted(model, rv)]
    # The missing entries of a given vector have one joint density with its observed entries.
    nodes = {v.owner for v in given if getattr(v.owner.op, "ndim_supp", 0)}
    missing = [rv for rv in model.free_RVs if rv.owner in nodes]
    anchors = [*model.observed_RVs, *model.potentials, *restricted, *missing]
    return frozenset(model.free_RVs).difference(anchors, *(parents[v] for v in anchors))


def _is_restricted(model: pm.Model, rv: Variable) -> bool:
    """Say whether the user gave a variable a transform, such as an ordering or a censoring bound.

    That cuts off part of its density, and how much is left depends on its parents.
    """
    transform = model.rvs_to_transforms[rv]
    return not isinstance(transform, type(None) | type(_default_transform(rv.owner.op, rv)))
