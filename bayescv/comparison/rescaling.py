"""Recognise one response as a transform of another, in order to show the fix."""

from collections.abc import Callable

import numpy as np

# The transform, its inverse as code, and that inverse with room for a standardised argument.
_COMMON: list[tuple[Callable[[np.ndarray], np.ndarray], str, str]] = [
    (np.positive, "lambda z: z", "{}"),
    (np.log, "pm.math.exp", "pm.math.exp({})"),
    (np.log1p, "lambda z: pm.math.exp(z) - 1", "pm.math.exp({}) - 1"),
    (np.sqrt, "lambda z: z**2", "({})**2"),
    (lambda y: np.log(y / (1 - y)), "pm.math.sigmoid", "pm.math.sigmoid({})"),
]


def is_monotone(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell whether ``b`` strictly rises, or strictly falls, with ``a``."""
    ranks, others = (np.unique(values, return_inverse=True)[1] for values in (a, b))
    return bool(ranks.max() >= 2) and (
        np.array_equal(ranks, others) or np.array_equal(ranks, others.max() - others)
    )


def undoing(modelled: np.ndarray, original: np.ndarray) -> str | None:
    """Write the function that maps ``modelled`` to ``original``, if it is a common one."""
    for forward, plain, template in _COMMON:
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
