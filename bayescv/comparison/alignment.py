"""Refuse to compare scores that are not scores of the same thing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayescv.comparison.rescaling import is_monotone, undoing
from bayescv.errors import BayesCVError, listing
from bayescv.records import Observed, Plan, Record


def check_comparable(observed: Mapping[str, Observed]) -> None:
    """Check that all models predict the same observations, in the same order and on one scale.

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
    reference = _Side.of(first, observed[first], width)
    for name, data in observed.items():
        if name != first:
            other = _Side.of(name, data, width)
            for check in (_length, _label_order, _missing, _value_order, _measure, _values):
                if problem := check(reference, other):
                    raise BayesCVError(f"Models {first!r} and {name!r} {problem}")


def check_same_folds(plans: Mapping[str, Plan]) -> None:
    """Check that all models were scored on the same folds.

    Raises
    ------
    BayesCVError
        Naming two models that differ, and their designs.
    """
    (first, reference), *others = plans.items()
    for name, plan in others:
        if plan.fingerprint != reference.fingerprint:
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


def shared_plan(records: Mapping[str, Record]) -> Plan:
    """Return the plan that says most about the folds that all the records share."""
    return max(
        (record.plan for record in records.values()),
        key=lambda plan: (plan.predicts != "row", not _positional(plan.labels)),
    )


@dataclass(frozen=True)
class _Side:
    """One model's data, with each row's values sorted and padded to a common width."""

    name: str
    labels: pd.Index
    values: np.ndarray
    masses: np.ndarray
    variables: tuple[str, ...]

    @classmethod
    def of(cls, name: str, data: Observed, width: int) -> "_Side":
        values = np.full((len(data.values), width), np.nan)
        values[:, : data.values.shape[1]] = np.sort(data.values, axis=1)
        return cls(name, data.labels, values, data.masses, data.names)

    @property
    def hidden(self) -> np.ndarray:
        return self.masses < 0

    @property
    def counts(self) -> np.ndarray:
        return (~np.isnan(self.values)).sum(axis=1)

    @property
    def scored(self) -> np.ndarray:
        return self.hidden | (self.counts > 0)


def _positional(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _rows(a: _Side, b: _Side, mask: np.ndarray) -> str:
    return _named((b if _positional(a.labels) else a).labels[mask])


def _named(labels: pd.Index) -> str:
    return f"{'row' if len(labels) == 1 else 'rows'} {listing(labels)}"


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


def _length(a: _Side, b: _Side) -> str | None:
    if len(a.labels) == len(b.labels):
        return None
    short, long = sorted((a, b), key=lambda side: len(side.labels))
    lacking = _lacking(short, long)
    detail = "" if lacking is None else f"; {short.name!r} lacks {_named(lacking)}"
    return (
        f"were fitted to different observations ({len(a.labels):,} and {len(b.labels):,} rows"
        f"{detail}). Drop incomplete rows before building either model."
    )


def _lacking(short: _Side, long: _Side) -> pd.Index | None:
    """Find the rows that only the longer data have: by label, else by reading both in step."""
    kept = set(short.labels)
    if not _positional(short.labels) and kept < set(long.labels) and long.labels.is_unique:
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
    if a.labels.equals(b.labels) or _positional(a.labels) or _positional(b.labels):
        return None
    first, second = (side.labels.to_numpy(dtype=object) for side in (a, b))
    if set(first) != set(second) or (first == second).all():
        return None
    return _REORDERED.format(rows=_rows(a, b, first != second))


def _missing(a: _Side, b: _Side) -> str | None:
    for has, lacks in ((a, b), (b, a)):
        if (absent := has.scored & ~lacks.scored).any():
            return (
                f"were fitted to different observations ({lacks.name!r} has no response in "
                f"{_rows(a, b, absent)}). Drop those rows before building either model, or mark "
                "them missing in both."
            )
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
    return (
        f"cannot be compared: in {_rows(a, b, differs)}, {discrete.name!r} gives a probability (a "
        f"count, class or censored value) where {continuous.name!r} gives a continuous density. "
        "Make both discrete, for example by giving each count the probability of its interval, "
        "and censor the same rows in both."
    )


def _values(a: _Side, b: _Side) -> str | None:
    differs = _differing(a, b)
    if not differs.any():
        return None
    known = ~np.isnan(a.values + b.values) & (a.counts == b.counts)[:, None]
    first, second = a.values[known], b.values[known]
    moved = ~_close(first, second) | (first == 0)
    if 2 * moved.sum() > len(moved) and not (a.masses > 0).all() and is_monotone(first, second):
        return _rescaled(a, b, first, second)
    row = differs.argmax()
    shown = [listing(f"{v:.10g}" for v in side.values[row, : side.counts[row]]) for side in (a, b)]
    return (
        f"were fitted to different responses: they differ in {_rows(a, b, differs)} (first "
        f"{shown[0]} against {shown[1]}). Build both from the same data. If one models a transform "
        "of the response, give it as Candidate(model, back_transform=...)."
    )


def _rescaled(a: _Side, b: _Side, first: np.ndarray, second: np.ndarray) -> str:
    problem = "predict the response on different scales, so their densities cannot be compared"
    options = [(b, second, first), (a, first, second)]
    # Either side is a linear function of the other; a standardised one is the nearer to zero.
    for side, modelled, original in sorted(options, key=lambda option: abs(option[1].mean())):
        if fix := undoing(modelled, original):
            return f"{problem}. Give {side.name!r} as Candidate(model, back_transform={fix})."
    return (
        f"{problem}. Give the transformed one as Candidate(model, back_transform=f), where f maps "
        "its response to the original: pm.math.exp for a model of log y."
    )
