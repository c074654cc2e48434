"""Refuse to compare scores that are not scores of the same thing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd

from bayescv.errors import BayesCVError, listing, named_rows
from bayescv.records import Observed, Plan, Record, is_positional

# Transforms of a response that are recognised, in order to show the fix: the transform, its inverse
# as code, and that inverse with room for a standardised argument.
_TRANSFORMS: list[tuple[Callable[[np.ndarray], np.ndarray], str, str]] = [
    (np.positive, "lambda z: z", "{}"),
    (np.log, "pm.math.exp", "pm.math.exp({})"),
    (np.log1p, "lambda z: pm.math.exp(z) - 1", "pm.math.exp({}) - 1"),
    (np.sqrt, "lambda z: z**2", "({})**2"),
    (lambda y: np.log(y / (1 - y)), "pm.math.sigmoid", "pm.math.sigmoid({})"),
]


def check_comparable(observed: Mapping[str, Observed], *, by_log_score: bool = True) -> None:
    """Check that all models predict the same observations, in the same order and on one scale.

    Only the log score needs them to agree on which are probabilities and which are densities. A
    row that one model drops is passed over, since it matters only if a design scores it: see
    `check_rows_scored`.

    Raises
    ------
    BayesCVError
        Naming two models that differ, the rows and the fix.
    """
    if not observed:
        raise BayesCVError("There is nothing to compare. Give at least one named candidate.")
    # Rows that a Potential hides match anything, so the model that hides least is the yardstick.
    first = min(observed, key=lambda name: np.sum(observed[name].masses < 0))
    width = max(data.values.shape[1] for data in observed.values())
    # Each check words one kind of difference, and relies on those before it having passed.
    checks = [_layout, _length, _label_order, _widths, _coding, _value_order, _measure, _values]
    checks.append(_unseen)
    if not by_log_score:
        checks.remove(_measure)
    # The yardstick may lack a row that two others have, or hide what they show.
    is_plain = observed[first].columns is None and has_response(observed[first]).all()
    others = [name for name in observed if name != first]
    for one, other in [*product([first], others), *([] if is_plain else combinations(others, 2))]:
        a, b = _with_classes_matched(*_on_shared_rows(observed[one], observed[other]))
        sides = _Side(one, a, width), _Side(other, b, width)
        for check in checks:
            if problem := check(*sides):
                raise BayesCVError(f"Models {one!r} and {other!r} {problem}")


def has_response(data: Observed) -> np.ndarray:
    """Return the mask of the rows that a model explains."""
    return (data.masses < 0) | ~np.isnan(data.values).all(axis=1)


def _on_shared_rows(a: Observed, b: Observed) -> tuple[Observed, Observed]:
    """Blank in each model the rows that the other lacks."""
    if len(a.labels) != len(b.labels) or (shared := has_response(a) & has_response(b)).all():
        return a, b
    first, second = (
        replace(
            data,
            values=np.where(shared[:, None], data.values, np.nan),
            masses=np.where(shared, data.masses, 0),
        )
        for data in (a, b)
    )
    return first, second


def check_rows_scored(observed: Mapping[str, Observed], plan: Plan) -> None:
    """Check that every model has a response in each row that a design scores."""
    for name, data in observed.items():
        if (absent := plan.is_scored & ~has_response(data)).any():
            raise BayesCVError(
                f"The models were fitted to different observations: {name!r} leaves out "
                f"{named_rows(data.labels[absent])}, which the design scores. A response or a "
                "predictor may be missing there. Drop such rows before building any model, or "
                "mark their response missing in all."
            )


def has_same_measure(observed: Sequence[Observed]) -> bool:
    """Say whether models agree on which rows have a probability, and which a density."""
    highest = np.max([data.masses for data in observed], axis=0, initial=-1)
    return all(
        ((data.masses < 0) | (data.masses == highest))[has_response(data)].all()
        for data in observed
    )


def _with_classes_matched(a: Observed, b: Observed) -> tuple[Observed, Observed]:
    """Give the same classes the same values: by label, or else by the rows that they hold."""
    if not (a.classes or b.classes) or a.classes == b.classes or a.values.shape != b.values.shape:
        return a, b
    if not (a.classes and b.classes):  # Ratings of 1 to 5, say, against a model of those numbers.
        if np.array_equal(a.values, b.values, equal_nan=True):
            return a, b
        first, second = (
            _recoded(side, pd.to_numeric(side.classes, errors="coerce")) for side in (a, b)
        )
        return first, second
    if set(a.classes) <= set(b.classes) or set(b.classes) <= set(a.classes):
        labels = pd.Index(max(a.classes, b.classes, key=len))
        first, second = (_recoded(side, labels.get_indexer(side.classes)) for side in (a, b))
        if np.array_equal(first.values, second.values, equal_nan=True) or _is_named(a, b):
            return first, second
    if (codes := _one_to_one(b.values, a.values)) is None:
        return a, b
    return a, _recoded(b, codes.reindex(range(len(b.classes))).to_numpy())


def _one_to_one(old: np.ndarray, new: np.ndarray) -> pd.Series | None:
    """Return the new code for each old one, if the two divide the rows alike."""
    pairs = pd.DataFrame({"old": old.ravel(), "new": new.ravel()}).dropna().drop_duplicates()
    codes = pairs.set_index("old")["new"]
    return codes if codes.is_unique and codes.index.is_unique else None


def _is_named(*sides: Observed) -> bool:
    return all(side.classes != tuple(map(str, range(len(side.classes)))) for side in sides)


def _recoded(data: Observed, values: np.ndarray) -> Observed:
    """Replace each class's code by its value, unless some row would be left without one."""
    if not data.classes:
        return data
    recoded = np.append(values, np.nan)[np.nan_to_num(data.values, nan=-1).astype(int)]
    is_whole = np.array_equal(np.isnan(recoded), np.isnan(data.values))
    return replace(data, values=recoded) if is_whole else data


def check_same_folds(plans: Mapping[str, Plan]) -> None:
    """Check that all models were scored on the same folds.

    Raises
    ------
    BayesCVError
        Naming two models that differ, and their designs.
    """
    (first, reference), *others = plans.items()
    for name, plan in others:
        if not _have_same_folds(reference, plan):
            designs = [f"{p.design}, {p.n_units:,} units" for p in (reference, plan)]
            how = (
                f"both {designs[0]}, but the rows were dealt differently"
                if designs[0] == designs[1]
                else "; against ".join(designs)
            )
            raise BayesCVError(
                f"Models {first!r} and {name!r} were scored on different folds ({how}). "
                "Cross-validate both with the same cv, including the seed of the split."
            )


def _have_same_folds(a: Plan, b: Plan) -> bool:
    """Say whether two plans differ at most in training rows that one of the models drops."""
    if len(a.usable) != len(b.usable) or (a.is_scored != b.is_scored).any():
        return False
    return a.restricted(b.usable).fingerprint == b.restricted(a.usable).fingerprint


def shared_plan(records: Mapping[str, Record]) -> Plan:
    """Return the plan that says most about the folds that all the records share."""
    return max(
        (record.plan for record in records.values()),
        key=lambda plan: (plan.predicts != "row", bool(plan.sites), not is_positional(plan.labels)),
    )


class _Side:
    """One model's data, with each row's values sorted and padded to a common width."""

    def __init__(self, name: str, data: Observed, width: int) -> None:
        self.name, self.variables = name, data.names
        self.labels, self.masses = data.labels, data.masses
        self.has_classes, self.columns = bool(data.classes), data.columns
        self.values = np.full((len(data.values), width), np.nan)
        self.values[:, : data.values.shape[1]] = np.sort(data.values, axis=1)
        is_present = ~np.isnan(self.values)
        self.flat = np.sort(self.values[is_present])  # Every value, in rising order.
        self.counts = is_present.sum(axis=1)
        self.hidden = data.masses < 0  # The rows that a Potential covers.
        self.scored = self.hidden | (self.counts > 0)
        self.is_binary = np.array_equal(np.unique(self.flat), [0, 1])


def _rows(a: _Side, b: _Side, mask: np.ndarray) -> str:
    return named_rows((b if is_positional(a.labels) else a).labels[mask])


def _close(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compare up to the rounding of a single-precision transform and its inverse."""
    size = np.minimum(np.abs(a), np.abs(b))
    nonzero = size[np.isfinite(size) & (size > 0)]
    if not nonzero.size:
        return np.isclose(a, b, rtol=0, atol=1e-12, equal_nan=True)
    tolerance = 1e-6 * (size + np.median(nonzero))
    if spread := np.ptp(a[np.isfinite(a)]):
        # Data far from zero can differ in earnest by less than a millionth of their size.
        tolerance = np.minimum(tolerance, 1e-4 * spread + 1e-14 * size)
    with np.errstate(invalid="ignore"):
        return (np.abs(a - b) <= tolerance) | (a == b) | (np.isnan(a) & np.isnan(b))


def _layout(a: _Side, b: _Side) -> str | None:
    """Recognise the same data cut into other rows, whose scores answer another question."""
    if len(a.labels) != len(b.labels) and len(a.flat) == len(b.flat) > 0:
        fine, coarse = sorted((a, b), key=lambda side: -side.scored.sum())
        if fine.scored.sum() > coarse.scored.sum() and _close(a.flat, b.flat).all():
            return (
                f"hold the same values in different rows: {fine.name!r} is scored on "
                f"{len(fine.labels):,} rows, and {coarse.name!r} on {len(coarse.labels):,} rows "
                f'of several values. Give {fine.name!r} as Candidate(model, rows="shared") if its '
                "first axis runs over those rows, and otherwise with a dict in rows= that gives "
                "the row of each value."
            )
    whole, split = (b, a) if a.is_binary else (a, b)
    if not split.is_binary or not whole.flat.size or np.isin(whole.flat, [0, 1]).all():
        return None
    n_events, n_rows = split.flat.sum(), whole.scored.sum()
    if len(split.flat) > n_rows and whole.flat.sum() == n_events:
        return (
            f"hold out different things: {whole.name!r} predicts {n_rows:,} totals, as a binomial "
            f"does, and {split.name!r} the {len(split.flat):,} single trials behind them. Fit both "
            "to the totals, or both to the trials, with LeaveGroupOut to hold out a total's trials "
            "together."
        )
    are_times = len(split.flat) > n_rows or (len(split.flat) == n_rows and whole.flat.min() > 0)
    if are_times and n_events == np.sum(whole.scored & (whole.masses == 0)):
        return (
            f"predict different things: {whole.name!r} gives the density of {n_rows:,} event "
            f"times, and {split.name!r} the chance of an event in each of {len(split.flat):,} "
            "intervals, as the Poisson trick for survival does. Its exposures are made from the "
            f"event times, so its score is not their density. Write {split.name!r} with one row "
            "for each subject, as a CustomDist with logp = event * log(hazard) - cumulative hazard."
        )
    return None


def _length(a: _Side, b: _Side) -> str | None:
    if len(a.labels) == len(b.labels):
        return None
    short, long = sorted((a, b), key=lambda side: len(side.labels))
    problem = f"were fitted to different observations ({len(a.labels):,} and {len(b.labels):,} rows"
    if (lacking := _lacking(short, long)) is not None:
        return (
            f"{problem}; {short.name!r} lacks {named_rows(lacking)}). Drop incomplete rows before "
            "building either model."
        )
    return (
        f"{problem}), and the responses of {short.name!r} are not just some of those of "
        f"{long.name!r}, in order. Build both from the same rows and the same response, with any "
        "filtering or aggregating done beforehand."
    )


def _lacking(short: _Side, long: _Side) -> pd.Index | None:
    """Find the rows that only the longer data have: by label, else by reading both in step."""
    kept = set(short.labels)
    if not is_positional(short.labels) and kept < set(long.labels) and long.labels.is_unique:
        return long.labels[[label not in kept for label in long.labels]]
    wanted = short.values[:, 0].astype(np.float32)
    skipped: list[int] = []
    for position, value in enumerate(long.values[:, 0].astype(np.float32)):
        matched = position - len(skipped)
        if matched == len(wanted) or value != wanted[matched]:
            skipped.append(position)
    return long.labels[skipped] if len(long.labels) - len(skipped) == len(wanted) else None


_REORDERED = (
    "have the same observations in a different order (they differ at {rows}). Scores are paired "
    "row by row, so build both models from the data in one order."
)


def _label_order(a: _Side, b: _Side) -> str | None:
    # Positions name no row: a shuffled DataFrame's index beside them shows no reordering.
    if a.labels.equals(b.labels) or is_positional(a.labels) or is_positional(b.labels):
        return None
    first, second = (side.labels.to_numpy(dtype=object) for side in (a, b))
    if set(first) != set(second) or (first == second).all():
        return None
    return _REORDERED.format(rows=_rows(a, b, first != second))


def _widths(a: _Side, b: _Side) -> str | None:
    uneven = (a.counts != b.counts) & ~a.hidden & ~b.hidden
    if not uneven.any():
        return None
    row = uneven.argmax()
    return (
        f"score different numbers of values in {_rows(a, b, uneven)} ({a.counts[row]} of "
        f"{listing(a.variables)} against {b.counts[row]} of {listing(b.variables)}). Choose the "
        "same responses in both with Candidate(model, score=...)."
    )


def _differing(a: _Side, b: _Side) -> np.ndarray:
    """Mark the rows that disagree. A row under a Potential may show only some of its values."""
    differs = ~_close(a.values, b.values).all(axis=1)
    partial = np.flatnonzero(differs & (a.hidden | b.hidden))
    for part, whole in ((a, b), (b, a)):
        shown = part.values[partial, :, None]
        found = _close(*np.broadcast_arrays(shown, whole.values[partial, None, :])).any(axis=2)
        differs[partial] &= ~(part.hidden[partial] & (found | np.isnan(shown[..., 0])).all(axis=1))
    return differs


def _coding(a: _Side, b: _Side) -> str | None:
    if not (a.has_classes and b.has_classes and (differs := _differing(a, b)).any()):
        return None
    if _one_to_one(a.values, b.values) is None:
        return None
    return (
        f"divide the rows into the same classes, but label them differently (in "
        f"{_rows(a, b, differs)}). Give each class the same code or label in both."
    )


def _value_order(a: _Side, b: _Side) -> str | None:
    differs = _differing(a, b)
    if not differs.any():
        return None
    first, second = (side.values[np.lexsort(side.values.T)] for side in (a, b))
    return _REORDERED.format(rows=_rows(a, b, differs)) if _close(first, second).all() else None


def _measure(a: _Side, b: _Side) -> str | None:
    differs = (a.masses != b.masses) & a.scored & ~a.hidden & ~b.hidden
    if not differs.any():
        return None
    row = differs.argmax()
    discrete, continuous = (a, b) if a.masses[row] > b.masses[row] else (b, a)
    known = ~np.isnan(a.values + b.values)
    modelled, original, undo = continuous.values[known], discrete.values[known], ""
    if _differing(a, b).any():
        if not _is_monotone(modelled, original):
            return None
        undo = f"back_transform={_undoing(modelled, original) or 'f'}, "
    fix = "Censor the same rows in both, and give both the same point masses"
    if (discrete.masses[discrete.scored] > 0).all() and (original == np.round(original)).all():
        fix = f"Give {continuous.name!r} as Candidate(model, {undo}discretize=True)"
    return (
        f"cannot be compared by the log score: in {_rows(a, b, differs)}, {discrete.name!r} gives "
        f"a probability (a count, class or censored value) where {continuous.name!r} gives a "
        f"continuous density. {fix}, or compare them by another loss, such as loss='crps'."
    )


def _values(a: _Side, b: _Side) -> str | None:
    differs = _differing(a, b)
    if not differs.any():
        return None
    known = ~np.isnan(a.values + b.values) & (a.counts == b.counts)[:, None]
    first, second = a.values[known], b.values[known]
    moved = ~_close(first, second) | (first == 0)
    are_discrete = (a.masses > 0).all() and (b.masses > 0).all()
    if 2 * moved.sum() > len(moved) and not are_discrete and _is_monotone(first, second):
        return _rescaled(a, b, first, second)
    row = differs.argmax()
    shown = [listing(f"{v:.10g}" for v in side.values[row, : side.counts[row]]) for side in (a, b)]
    return (
        f"were fitted to different responses: they differ in {_rows(a, b, differs)} (first "
        f"{shown[0]} against {shown[1]}). Build both from the same data. If one models a transform "
        "of the response, give it as Candidate(model, back_transform=...)."
    )


def _unseen(a: _Side, b: _Side) -> str | None:
    """Look for each model's response among the columns of a Potential whose own is unknown."""
    for hiding, other in ((a, b), (b, a)):
        if hiding.columns is None:
            continue
        rows = hiding.hidden & (hiding.counts == 0)
        if (shown := rows & (other.counts > 0)).any():
            # A probability is the same on any scale of the response, and a density is not.
            is_seen = _is_monotone if (other.masses[shown] > 0).all() else _are_equal
            values = other.values[shown, 0]
            if np.ptp(values) and not _has_all(hiding.columns[shown], values[:, None], is_seen):
                return _unseen_words(hiding)
        if other.columns is not None and (both := rows & ~shown & other.hidden).any():
            # Whichever column is the response of one, the other must have it too.
            own, theirs = hiding.columns[both], other.columns[both]
            if not (_has_all(own, theirs, _are_equal) or _has_all(theirs, own, _are_equal)):
                return _unseen_words(hiding)
    return None


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(_close(a, b).all())


def _has_all(columns: np.ndarray, wanted: np.ndarray, is_alike: Callable) -> bool:
    return all(
        any(_are_equal(own, each) or is_alike(own, each) for own in columns.T)
        for each in wanted.T
        if not np.isnan(each).all()
    )


def _unseen_words(side: _Side) -> str:
    return (
        f"cannot be seen to explain the same values: the response of {side.name!r} is inside a "
        "Potential, and was not found there. If the Potential is the log density of the same "
        "values, on the same scale, give them with Candidate(model, observed=y)."
    )


def _rescaled(a: _Side, b: _Side, first: np.ndarray, second: np.ndarray) -> str:
    problem = "predict the response on different scales, so their densities cannot be compared"
    options = [(b, second, first), (a, first, second)]
    # Either side is a linear function of the other; a standardised one is the nearer to zero.
    for side, modelled, original in sorted(options, key=lambda option: abs(option[1].mean())):
        if (side.masses > 0).all():
            continue
        if fix := _undoing(modelled, original):
            return f"{problem}. Give {side.name!r} as Candidate(model, back_transform={fix})."
    return (
        f"{problem}. Give the transformed one as Candidate(model, back_transform=f), where f maps "
        "its response to the original: pm.math.exp for a model of log y."
    )


def _is_monotone(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether ``b`` strictly rises, or strictly falls, with ``a``."""
    ranks, others = (np.unique(values, return_inverse=True)[1] for values in (a, b))
    return bool(ranks.max() >= 2) and (
        np.array_equal(ranks, others) or np.array_equal(ranks, others.max() - others)
    )


def _undoing(modelled: np.ndarray, original: np.ndarray) -> str | None:
    """Write the function that maps ``modelled`` to ``original``, if it is a common one."""
    for forward, plain, template in _TRANSFORMS:
        with np.errstate(all="ignore"):
            target = forward(original)
        if not np.isfinite(target + modelled).all():
            continue
        slope = np.cov(modelled, target)[0, 1] / modelled.var(ddof=1)
        shift = target.mean() - slope * modelled.mean()
        tolerance = 1e-5 * target.std()
        if np.abs(modelled - target).max() < tolerance:
            return plain
        if np.abs(slope * modelled + shift - target).max() < tolerance:
            offset = f" {'-' if shift < 0 else '+'} {abs(shift):.12g}"
            line = f"{slope:.12g} * z{offset if abs(shift) > 1e-7 * tolerance else ''}"
            return f"lambda z: {template.format(line)}"
    return None
