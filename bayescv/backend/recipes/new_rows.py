"""Build a recipe again with new rows appended, and carry a fit's draws over to that model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
from pymc.distributions.multivariate import ZeroSumNormalRV
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Variable

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Interpreted, Parameter
from bayescv.backend.likelihoods import Likelihood
from bayescv.backend.recipes import Made, from_recipe
from bayescv.backend.recipes.recipe import Recipe
from bayescv.engine.protocol import Target
from bayescv.errors import BayesCVError, listing

# Two densities that differ could hardly keep the same ratio at so many draws.
_CHECKED_DRAWS = 8


def with_new_rows(made: Made, new: pd.DataFrame) -> Made:
    """Read the recipe on its own rows followed by the new ones, which get a stand-in response."""
    if (recipe := made.recipe) is None:
        raise BayesCVError(
            "A finished PyMC model does not say how it would take new rows. Pass a function that "
            "builds it from data=, or use this result's trace with pm.sample_posterior_predictive."
        )
    absent = [name for name in recipe.frame if name not in new and name not in recipe.columns]
    if absent and _are_used(recipe, absent):
        lacking = [name for name in absent if _are_used(recipe, [name])] or absent
        raise BayesCVError(f"new lacks {listing(map(repr, lacking))}, which the model needs.")
    longer = replace(
        recipe,
        candidate=replace(recipe.candidate, trace=None, exogenous=True),
        frame=_appended(recipe, new),
        fitted=made.build.candidate.model if made.build.bambi else None,
    )
    _refuse_new_zero_sum_levels(made, extended := from_recipe(longer))
    return extended


def _are_used(recipe: Recipe, names: list) -> bool:
    """Say whether giving some columns other rows' values changes the model."""
    frame = recipe.frame.copy()
    order = np.random.default_rng(0).permutation(len(frame))
    for name in names:
        frame[name] = frame[name].array.take(np.roll(order, 1)[np.argsort(order)])
    return _gives_another_model(recipe, frame)


def _gives_another_model(recipe: Recipe, frame: pd.DataFrame) -> bool:
    base = recipe.build(recipe.frame).arrays
    try:
        other = recipe.build(frame).arrays
    except BayesCVError:
        return True
    return bool(base.restructured(other) or base.differing(other))


def _appended(recipe: Recipe, new: pd.DataFrame) -> pd.DataFrame:
    old = recipe.frame
    # The lowest response is the one most surely valid in any row, as no count can be too high.
    added = old.iloc[[recipe.changes.lowest] * len(new)].set_axis(new.index)
    given = [name for name in old if name in new and name not in recipe.columns]
    added[given] = new[given]
    is_unique = old.index.append(new.index).is_unique and old.index.dtype == new.index.dtype
    # Repeated labels break many functions, so the rows are numbered unless it reads the labels.
    keeps_labels = is_unique or (
        callable(recipe.candidate.model)
        and _gives_another_model(recipe, old.reset_index(drop=True))
    )
    frame = pd.concat([old, added], ignore_index=not keeps_labels)
    for name in given:
        if isinstance(kind := old[name].dtype, pd.CategoricalDtype):
            values = frame[name].astype(object)
            unseen = pd.Index(values.dropna().unique()).difference(kind.categories, sort=False)
            frame[name] = pd.Categorical(values, [*kind.categories, *unseen], kind.ordered)
    return frame


def _refuse_new_zero_sum_levels(old: Made, new: Made) -> None:
    """Refuse to extend effects that sum to zero, which leave no room for another."""
    shapes = {p.name: p.shape for p in old.assembly.detach.inputs.parameters}
    for parameter in new.assembly.detach.inputs.parameters:
        is_zero_sum = isinstance(new.model[parameter.name].owner.op, ZeroSumNormalRV)
        if is_zero_sum and parameter.shape != shapes.get(parameter.name):
            raise BayesCVError(
                f"new has a level that {parameter.name!r} lacks, and effects that sum to zero say "
                "nothing of another level. Give them a hierarchical prior, such as "
                "pm.Normal(name, 0, sigma), to predict new groups."
            )


@dataclass(frozen=True, eq=False)
class Posterior:
    """A model, its weighted density, and the rows and data that it is fitted to."""

    made: Made
    likelihood: Likelihood
    target: Target

    def log_density(self, points: np.ndarray, less: Variable | float = 0.0) -> np.ndarray:
        """Evaluate the log posterior, less some of its terms, without compiling it."""
        inputs, likelihood = self.likelihood.inputs, self.likelihood
        symbols = [*inputs.symbols, *inputs.data.values(), likelihood.weights]
        function = Interpreted(symbols, [likelihood.density - less])
        rest = [*inputs.values(self.target.data), likelihood.weights_of(self.target)]
        return np.array([function(*inputs.split(point), *rest)[0] for point in points])


def carried_draws(
    old: Posterior, new: Posterior, draws: np.ndarray, seed: int
) -> np.ndarray | None:
    """Turn draws for the old model into draws for the new, or return None if that would be wrong.

    New parameters are drawn from their prior, given the others. That is right exactly when the new
    posterior is the old one times that prior, which is checked at a few draws.
    """
    made, target, inputs = new.made, new.target, new.likelihood.inputs
    known = {parameter.name: parameter for parameter in old.likelihood.inputs.parameters}
    points, log_prior = np.tile(inputs.initial, (len(draws), 1)), 0.0
    is_new = np.ones(len(inputs.initial), bool)
    for parameter in inputs.parameters:
        if (own := known.get(parameter.name)) is not None:
            if (places := _places(old.made.model, own, made.model, parameter)) is None:
                return None
            points[:, places], is_new[places] = draws[:, own.span], False
    for number, parameter in enumerate(inputs.parameters):
        if (fresh := np.flatnonzero(is_new[parameter.span])).size:
            rv = made.model[parameter.name]
            if getattr(rv.owner.op, "ndim_supp", None) != 0:
                return None  # Its elements depend on each other, as in a Gaussian process.
            drawn, density = made.assembly.detach(_prior_of(made.model, rv))
            if inputs.shape_of(density) != parameter.shape:
                return None
            values = AtDraws(inputs, [drawn])(points, fresh, target.data, seed=seed + number)
            points[:, parameter.span.start + fresh] = values
            log_prior += density.ravel()[fresh].sum()
    some = np.linspace(0, len(draws) - 1, _CHECKED_DRAWS).astype(int)
    before = old.log_density(draws[some])
    ratio = new.log_density(points[some], log_prior) - before
    is_same = np.ptp(ratio) <= 1e-6 + 1e-9 * np.abs(before).max()
    return points if is_same and np.isfinite(points).all() else None


def _places(old: pm.Model, before: Parameter, new: pm.Model, after: Parameter) -> np.ndarray | None:
    """Find a parameter's old elements among its new: by their labels, or else at the start."""
    places = np.arange(after.span.start, after.span.stop).reshape(after.shape)
    if len(before.shape) != len(after.shape) or np.greater(before.shape, after.shape).any():
        return None
    dims = dict(enumerate(new.named_vars_to_dims.get(after.name, ())))
    for axis, length in enumerate(before.shape):
        labels = [pd.Index(list(model.coords.get(dims.get(axis)) or ())) for model in (old, new)]
        positions = np.arange(length)
        if (len(labels[0]), len(labels[1])) == (length, after.shape[axis]) and labels[1].is_unique:
            found = labels[1].get_indexer(labels[0])
            positions = found if (found >= 0).all() else positions
        places = places.take(positions, axis)
    return places.ravel()


def _prior_of(model: pm.Model, rv: Variable) -> list[Variable]:
    """Return a draw of a variable's unconstrained value given its parents, and its log density."""
    transform = model.rvs_to_transforms[rv]
    value = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
    others = {each: own for each, own in model.rvs_to_values.items() if each is not rv}
    transforms = {each: model.rvs_to_transforms[each] for each in others}
    drawn = replace_rvs_by_values([value], rvs_to_values=others, rvs_to_transforms=transforms)
    return [*drawn, *model.logp([rv], sum=False)]
