"""Refuse a model that has no marginal likelihood, or whose prior cannot be told from the rest."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pymc as pm
from pytensor.graph import Variable, ancestors, graph_inputs

from bayescv.backend.evidence.normalised import is_bounded, is_normalised
from bayescv.backend.graphs import Inputs
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.assembly import WEIGHTED, Assembly
from bayescv.backend.recipes import Made
from bayescv.backend.recipes.folds import differences
from bayescv.errors import BayesCVError, listing
from bayescv.records import Candidate

_TWICE = "so the evidence would use the data twice"


def refuse_other_likelihoods(assembly: Assembly) -> None:
    """Refuse a model whose fits do not use the density by which its rows are scored."""
    if WEIGHTED in assembly.scoring:
        raise BayesCVError(
            "A weighted likelihood is not a density of the data, so it has no evidence. Leave the "
            "weights out. If they count identical rows, repeat those rows."
        )
    if any(part.is_discretized for part in assembly.parts):
        raise BayesCVError(
            "With discretize=True the model is fitted by one likelihood and scored by another, so "
            "it has no evidence. Use a distribution of counts, such as pm.NegativeBinomial."
        )
    if unscored := [repr(part.term.name) for part in assembly.parts if not part.is_scored]:
        raise BayesCVError(
            f"The evidence is of every response that a fit explains, and score= leaves out "
            f"{listing(unscored)}. Score that too, or pass it as given=."
        )


def refuse_learning(made: Made, assembly: Assembly) -> None:
    """Refuse a prior, a feature or a scale that was made from the response."""
    candidate, recipe = made.build.candidate, made.recipe
    if made.build.priors.symbols:
        terms = dict.fromkeys(repr(name[1] or name[0]) for name, _ in made.build.priors.symbols)
        raise BayesCVError(
            f"Bambi scales its default priors to the response, {_TWICE}. Give your own prior for "
            f"{listing(terms, 20)}, with bambi.Model(formula, data, priors=...). On the command "
            "line, that goes in a model file."
        )
    if candidate.prepare:
        raise BayesCVError(
            f"What prepare learns may come from the response, {_TWICE}. If it reads only the "
            "predictors, apply it to all the rows before building the model, and leave it out."
        )
    if made.learn and (not recipe or not recipe.takes_train or _learns_from_response(made)):
        raise BayesCVError(
            f"The model learns a prior, a feature or a scale from the response, {_TWICE}. Put "
            "numbers that were chosen without it in their place."
        )
    if not callable(recipe and recipe.candidate.model) and not candidate.exogenous:
        for name, statistic in _statistics_in_prior(assembly):
            raise BayesCVError(
                f"The prior of {name!r} is set by the {statistic} of the response, {_TWICE}. Put a "
                "number that was chosen without it in its place. If this is a coincidence, say so "
                "with Candidate(model, exogenous=True)."
            )


def _learns_from_response(made: Made) -> bool:
    """Say whether ``f(d, train)`` builds another model when the responses in ``train`` change."""
    recipe, has_worked = made.recipe, False
    assert recipe is not None
    changes, base = recipe.changes, recipe.build(recipe.frame)
    shuffled = changes.shuffled(np.random.default_rng(0))
    varied = (each for keeps in (False, True) for each in changes.varied(keeps_levels=keeps))
    for donors in (shuffled, *(each for each in varied if changes.rows_changed(each).any())):
        with suppress(BayesCVError):
            if differences(base, recipe.build(recipe.frame, changes.apply(donors))):
                return True
            has_worked = True
    return not has_worked


def _statistics_in_prior(assembly: Assembly) -> Iterator[tuple[str, str]]:
    """Find numbers in a finished model that are round multiples of the response's mean or spread.

    A response that was standardised, and is scored on its own scale, sets every prior by both.
    """
    inputs = assembly.detach.inputs
    for part in assembly.parts:
        y = part.term.y if part.term.y.size else part.y
        if y.size < 2:
            continue
        spreads = y.std(), y.std(ddof=1)
        if part.scale and abs(y.mean()) < 1e-9 and np.isclose(spreads, 1, 1e-9, 0).any():
            yield next(iter(assembly.priors)).name, "standard deviation"
        statistics = [("mean", y.mean()), *(("standard deviation", each) for each in spreads)]
        statistics += [("variance", each**2) for each in spreads]
        for variable, term in assembly.priors.items():
            arrays = (inputs.array_of(leaf) for leaf in graph_inputs([term]))
            numbers = {abs(a.item()) for a in arrays if a is not None and a.size == 1}
            for name, value in statistics:
                # A statistic that is itself round, as a share often is, would match by chance.
                if abs(value) > 1e-9 and not _is_round(value, 5):
                    ratios = (each for n in numbers if n for each in (n / value, n * value))
                    if any(_is_round(ratio, 2) for ratio in ratios if not _is_round(1 / value, 5)):
                        yield variable.name, name


def _is_round(number: float, digits: int) -> bool:
    return bool(abs(float(f"{number:.{digits}g}") - number) < 1e-11 * abs(number))


def refuse_unclear_terms(
    model: pm.Model, assembly: Assembly, terms: dict[Variable, Variable], candidate: Candidate
) -> None:
    """Refuse terms of the prior that may belong to the likelihood.

    A held-out score is the same either way, but the evidence divides by the prior's integral.
    """
    inputs, n_rows = assembly.detach.inputs, len(assembly.parts[0].rows)
    is_vouched = candidate.normalized or candidate.exogenous
    is_measured = not is_vouched and all(part.term.is_checked for part in assembly.parts)
    for variable in model.potentials:
        if variable not in terms or kind_of(model, variable, candidate) != "prior":
            continue
        # A likelihood that is seen to be normalised has no use for a further factor, unless the
        # user means to truncate it. That factor has a term for each row, or counts the rows.
        arrays = (inputs.array_of(leaf) for leaf in graph_inputs([terms[variable]]))
        sizes = (a.shape + ((abs(a.item()),) * (a.size == 1)) for a in arrays if a is not None)
        if not is_measured or any(n_rows in each for each in sizes):
            name = variable.name
            raise BayesCVError(
                f"The Potential {name!r} may shape the prior, or it may normalise the likelihood, "
                "as a truncation's constant or a log-determinant does. The evidence differs. Say "
                f"which: Candidate(model, potentials={{{name!r}: 'penalty'}}), or 'normalizer'."
            )
    read = {
        v for each in (*model.basic_RVs, *model.potentials) for v in ancestors(each.owner.inputs)
    }
    for rv in model.free_RVs:
        has_parents = not {*model.free_RVs}.isdisjoint(ancestors(rv.owner.inputs))
        if rv in terms and rv not in read and has_parents and is_bounded(model, rv):
            raise BayesCVError(
                f"{rv.name!r} is bounded and nothing reads it, so it stands for censored data, "
                "which the evidence would leave out. Put those rows in the response, with "
                "pm.Censored."
            )


def kind_of(model: pm.Model, potential: Variable, candidate: Candidate) -> str:
    """Return what the user declared a Potential to be."""
    declared = candidate.potentials or {}
    return next(v for name, v in declared.items() if potential.name in (name, model.name_for(name)))


def refuse_improper_prior(model: pm.Model, terms: dict[Variable, Variable], inputs: Inputs) -> None:
    """Refuse a prior whose density does not fall, far out along some direction.

    Each variable is moved as a whole, and by its first and last elements. An improper prior that
    passes is met when it is sampled, and makes the evidence unreliable.
    """
    function = inputs.function([each.sum() for each in unchecked(list(terms.values()))])

    def height(step: np.ndarray) -> float:
        try:
            return float(np.sum(function(inputs.initial + step)))
        except (ValueError, ArithmeticError):
            return np.nan

    def is_level(direction: np.ndarray, is_transformed: bool) -> bool:
        # On the log scale, steps must stop short of overflow.
        steps = (35, 70) if is_transformed else (1e15, 1e30)
        near, far = (height(step * direction) for step in steps)
        return bool(np.isfinite([near, far]).all() and far > near - 1e-9)

    improper = []
    for parameter in inputs.parameters:
        rv = model[parameter.name]
        transform = model.rvs_to_transforms[rv]
        if rv not in terms or "float" not in rv.dtype or is_normalised(model, rv):
            continue
        whole = inputs.mask([rv.name]).astype(float)
        ends = {parameter.span.start, parameter.span.stop - 1} if whole.sum() > 1 else set()
        directions = [whole, *(np.eye(1, len(whole), end)[0] for end in ends)]
        # Transforms to an interval round to its ends long before they overflow.
        is_open = transform is None or transform.name not in ("logodds", "simplex", "circular")
        ways = (way * each for each in directions for way in (1, -1))
        if is_open and whole.any() and any(is_level(way, transform is not None) for way in ways):
            improper.append(repr(rv.name))
    if improper:
        raise BayesCVError(
            f"The prior of {listing(improper)} is improper, so the model has no evidence. Give a "
            "proper prior, such as pm.Normal or pm.HalfNormal, on a scale that you believe: the "
            "evidence depends on its width."
        )
