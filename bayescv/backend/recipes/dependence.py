"""Find what a function computes from the response, by changing the response and building again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph import ancestors

from bayescv.backend.masking import unchecked
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.parts import Part
from bayescv.backend.reading.vector_transform import VectorTransform
from bayescv.backend.recipes.arrays import Place, moved
from bayescv.backend.recipes.log_ratios import as_shares
from bayescv.backend.recipes.recipe import Build, BuildError, Recipe
from bayescv.backend.recipes.rescaling import Rescaling, Tables, is_rescalable
from bayescv.backend.recipes.rows import follow_rows, joined_rows, on_frame, responses
from bayescv.errors import BayesCVError, listing, named_rows


class UnknownScaleError(BayesCVError):
    """The observed values are no transform of the response that can be undone."""


@dataclass(frozen=True, eq=False)
class Trial:
    """Two builds that differ only in the responses of the rows in the mask ``changed``."""

    changed: np.ndarray
    before: Build
    after: Build


class Experiment:
    """Builds a recipe on other responses and training sets, to compare with its ``base`` build.

    Attributes
    ----------
    recipe : Recipe
    base : Build
        The model of the whole frame.
    rows : ndarray
        The position in the frame of each of that model's rows.
    assembly : Assembly
        That model, with the frame's rows.
    """

    def __init__(self, recipe: Recipe, base: Build, assembly: Assembly) -> None:
        self.recipe, self.base, self.rows = recipe, base, follow_rows(recipe, base, assembly)
        self._joined = joined_rows(recipe, assembly, self.rows)
        self.assembly = self.on_frame(assembly)

    def on_frame(self, assembly: Assembly) -> Assembly:
        """Give a reading of the base build the frame's rows, and undo any log ratios."""
        placed = on_frame(assembly, self.rows, self.recipe.frame.index)
        frame, columns, parts = self.recipe.frame, self.recipe.response, []
        for part in placed.parts:
            if is_rescalable(part, frame, columns):
                part = as_shares(part, frame, columns, placed.detach) or part
            parts.append(replace(part, joined=self._joined) if part.family else part)
        return replace(placed, parts=tuple(parts))

    def trial(self, donors: np.ndarray, train: pd.DataFrame | None = None) -> Trial:
        """Change some responses. For ``f(d, train)``, by default the other rows are ``train``."""
        recipe, changes = self.recipe, self.recipe.changes
        changed = changes.rows_changed(donors)
        train = recipe.frame[~changed] if train is None else train
        before = recipe.build(recipe.frame, train) if recipe.takes_train else self.base
        after = recipe.build(changes.apply(donors), train)
        for part in responses(self.assembly):
            after.values_of(part)  # This refuses a filter on the response.
        for build in (before, after):
            check_same_model(self.base, build)
        return Trial(changed, before, after)

    @cached_property
    def trials(self) -> list[Trial]:
        """Trials that between them move anything that depends on the response."""
        changes = self.recipe.changes
        if changes.n_distinct < 2:
            return []
        # A class that vanishes may change the model, which no fold need see. So be gentler then.
        harsh, gentle = changes.varied(keeps_levels=False), changes.varied(keeps_levels=True)
        trials = list(filter(None, map(self._first_to_work, harsh, gentle)))
        if self.recipe.takes_train or not trials:
            # A function need not work on training sets so unlike a fold's, but one row it must.
            is_highest = changes.same == changes.rank.argmax()
            trials.append(self.trial(np.where(is_highest, changes.lowest, changes.same)))
        return trials + list(self._of_remaining_rows(trials))

    def _of_remaining_rows(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Change the rows that no trial has, since a number taken from one would look fixed."""
        changes, rng = self.recipe.changes, np.random.default_rng(0)
        waiting = changes.has_response & ~np.any([trial.changed for trial in trials], axis=0)
        if waiting.any():
            waiting &= ~self._certain_rows()
        # Each round tries half of the rows that are waiting, so that one which the function will
        # not let change is parted from the others.
        for _ in range(2 * len(waiting).bit_length()):
            for half in np.array_split(rng.permutation(np.flatnonzero(waiting)), 2):
                for donors in changes.of_rows(np.isin(changes.same, half)):
                    if (changes.rows_changed(donors) & waiting).any():
                        with suppress(BayesCVError):
                            yield (trial := self.trial(donors))
                            waiting &= ~trial.changed
        if waiting.any() and not self.base.candidate.exogenous:
            raise BayesCVError(
                "The function fails, or builds another model, whenever the response is changed in "
                f"{named_rows(self.recipe.frame.index[waiting])}, so what it computes from the "
                "response cannot be found. Let it accept other values there. If it uses them only "
                "as observed values, pass Candidate(function, exogenous=True)."
            )

    def _certain_rows(self) -> np.ndarray:
        """Flag the rows that could have no other response, as with a binomial of no trials."""
        inputs, parts = self.assembly.detach.inputs, self.assembly.parts
        densities = unchecked([part.term.density for part in parts])
        is_certain = np.zeros(len(self.recipe.frame), bool)
        for part, logs in zip(parts, inputs.evaluate(densities), strict=True):
            if logs.size == len(part.rows):
                is_certain[part.rows] = (logs.ravel() == 0) & (part.masses == 1)
        return is_certain

    def _first_to_work(self, *attempts: np.ndarray) -> Trial | None:
        """Try some changes in turn. Refuse an ``f(d)`` that builds another model for the last."""
        failure = None
        for donors in attempts:
            if (donors != self.recipe.changes.same).any():
                try:
                    return self.trial(donors)
                except BayesCVError as error:
                    failure = error
        if failure and not (isinstance(failure, BuildError) or self.recipe.takes_train):
            raise failure
        return None

    def training_builds(self) -> Iterator[Build]:
        """Yield builds of ``f(d, train)`` on training sets that between them lack every row.

        Others lack a whole group, which a function may treat apart.
        """
        yield from (trial.before for trial in self.trials)
        frame = self.recipe.frame
        third = np.random.default_rng(0).permutation(len(frame)) % 3
        masks = [third != number for number in range(3)]
        for name, column in frame.items():
            if column.dtype.kind in "iuO" and name not in self.recipe.columns:
                groups = pd.factorize(column.astype(str))[0]
                if 2 <= groups.max() < len(frame) / 2:  # Neither a flag nor a label for each row.
                    masks.append(groups != 0)
        for mask in masks:
            with suppress(BuildError):
                yield from self._if_alike(frame[mask], {})

    def tuned_builds(self) -> Iterator[Build]:
        """Yield a build with each number moved that ``grid`` or a ``partial`` has fixed."""
        function = self.recipe.function
        for name, value in function.keywords.items() if isinstance(function, partial) else ():
            if isinstance(value, Real) and not isinstance(value, bool):
                nearby = 0.9 * float(value) + 0.0123  # This moves 0 too, and keeps a share under 1.
                with suppress(BayesCVError):  # It is a count, such as a degree.
                    yield from self._if_alike(None, {name: nearby})

    def _if_alike(self, train: pd.DataFrame | None, settings: dict[str, Any]) -> list[Build]:
        """Build on the whole frame, and keep that if it differs from the base in numbers alone."""
        build = self.recipe.build(self.recipe.frame, train, **settings)
        return [] if self.base.arrays.restructured(build.arrays) else [build]

    def shifted(self, part: Part, train: pd.DataFrame, shares: Sequence[float]) -> Tables:
        """Change every response in ``d``, though not in ``train``, and see what a part observes."""
        changes = self.recipe.changes
        frames = [changes.apply(changes.shifted(True, share)) for share in shares]
        return [(frame, self.recipe.build(frame, train).values_of(part)) for frame in frames]

    def rows_of(self, at: Place) -> np.ndarray | None:
        """Return the frame's row for each number of an array, if it has numbers for each row."""
        shape, parts = self.base.arrays.values[at].shape, self.assembly.parts
        own = [part.rows for part in parts if is_in(at, part)]
        own += [] if self._joined is None else [self._joined.ravel()]
        for rows in [*own, self.rows, *(part.rows for part in parts), self.recipe.changes.same]:
            if shape and np.prod(shape) == len(rows):
                return rows.reshape(shape)
            if shape and shape[0] == len(rows):
                return np.broadcast_to(rows.reshape(-1, *[1] * len(shape[1:])), shape)
        return None

    def is_observed(self, at: Place) -> bool:
        """Say whether an array is, or goes to make, the observed values of a response."""
        model = self.base.pymc
        values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        return self.base.arrays.variables[at] in set(ancestors(values))


def is_in(at: Place, part: Part) -> bool:
    """Say whether an array belongs to the definition of a part's variable."""
    return at[0].removesuffix("_observed") == part.term.name


def find_scales(experiment: Experiment, training: Sequence[Build]) -> Iterator[Rescaling]:
    """Find each continuous response's scale, and whether it depends on the training rows."""
    recipe, assembly = experiment.recipe, experiment.assembly
    for part in responses(assembly):
        is_learnt, name = _is_learnt(experiment, part, training), part.term.name
        if not is_rescalable(part, recipe.frame, recipe.response):
            if is_learnt:
                raise UnknownScaleError(
                    f"The classes or counts in {name!r} depend on other rows' responses, so "
                    "folds would predict different things. Make that column before passing "
                    "the frame, and name it with response=."
                )
            continue
        if isinstance(part.scale, VectorTransform) and not is_learnt:
            continue
        if part.scale and not recipe.named and not is_learnt:
            continue  # The user's own back_transform says which scale is wanted.
        others = partial(experiment.shifted, part, recipe.frame, (0.25, 0.5, 0.75))
        if found := Rescaling.find(part, recipe.frame, recipe.response, assembly.detach, others):
            yield replace(found, is_learnt=is_learnt)
        elif is_learnt or not part.scale:
            raise UnknownScaleError(
                f"{name!r} is not a transform of {listing(map(repr, recipe.response))} that can be "
                "undone, such as a log, a power or a standardisation, so it cannot be scored "
                "on that scale. Name every response with response=. Return Candidate(model, "
                "back_transform=...) for another fixed transform. For one that differs by "
                "group, use the form f(d, train)."
            )


def _is_learnt(experiment: Experiment, part: Part, training: Sequence[Build]) -> bool:
    """Say whether a row's observed value moves with other rows, in more than a label."""
    is_class = part.family and part.family.response.classes
    pairs = [(part.term.y, build.values_of(part)) for build in training]
    for trial in experiment.trials:
        same = ~trial.changed[part.value_rows]
        before, after = trial.before.values_of(part)[same], trial.after.values_of(part)[same]
        if experiment.recipe.takes_train and not is_class and moved(before, after).any():
            raise read_from_d(part.term.name)
        pairs.append((part.term.y[same], after))
    if is_class:
        return not all(_is_relabelled(old, new) for old, new in pairs)
    return any(moved(old, new).any() for old, new in pairs)


def _is_relabelled(old: np.ndarray, new: np.ndarray) -> bool:
    """Say whether two sets of class codes group the rows alike."""
    n_pairs = len(np.unique(np.column_stack([old.ravel(), new.ravel()]), axis=0))
    return n_pairs <= min(len(np.unique(old)), len(np.unique(new)))


def check_repeatable(base: Build, again: Build) -> None:
    """Refuse a function that gives two models for the same data."""
    first, second = base.arrays, again.arrays
    names = first.restructured(second) or [name for name, _ in first.differing(second)]
    if names or first.enclosed != second.enclosed:
        raise BayesCVError(
            "The function returned a different model when called again with the same data"
            f"{f' (see {names[0]!r})' if names else ''}. Seed any randomness inside it."
        )


def check_same_model(base: Build, other: Build) -> None:
    """Refuse a build that differs in more than numbers that a fold can replace."""
    if names := base.arrays.restructured(other.arrays):
        raise BayesCVError(
            f"The form or the size of {listing(map(repr, names), 3)} changes with the response or "
            "the training rows, so the folds would have different parameters. Let only numbers "
            "depend on them. To cross-validate a choice of predictors, use select with test= a "
            "design."
        )
    for name, numbers in base.arrays.enclosed.items():
        if numbers != other.arrays.enclosed[name]:
            raise BayesCVError(
                f"A number made from the response is written into the code of {name!r} (its logp, "
                "dist, scan step or transform), where a fold cannot replace it. Pass that number "
                "to the distribution as an argument."
            )


def read_from_d(name: str) -> BayesCVError:
    """Word the refusal of an ``f(d, train)`` that learns from its first argument."""
    return BayesCVError(
        f"The function computes an input of {name!r} from the responses in d, which include "
        "the held-out ones. Compute it from train."
    )
