"""The values that a response can take, and a scale on which they have no bounds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from scipy.special import logit


@dataclass(frozen=True)
class Support:
    """An interval of the real line, or a range of whole numbers.

    A continuous one is the whole line, the positive half of it, or the interval from 0 to 1. The
    methods that take ``xp`` work on arrays, given NumPy, and on graphs, given ``pytensor.tensor``.
    """

    low: float
    high: float
    is_discrete: bool = False

    @property
    def _is_line(self) -> bool:
        return self.is_discrete or self.low < 0

    def to_line(self, y: np.ndarray) -> np.ndarray:
        """Map responses to the unbounded scale."""
        if self._is_line:
            return y
        return logit(y) if self.high == 1 else np.log(y)

    def from_line(self, position: Any, xp: ModuleType = np) -> Any:
        """Map positions on the unbounded scale to responses."""
        if self._is_line:
            return position
        return 1 / (1 + xp.exp(-position)) if self.high == 1 else xp.exp(position)

    def log_slope(self, position: Any, xp: ModuleType = np) -> Any:
        """Return the log of the derivative of ``from_line``."""
        if self._is_line:
            return 0 * position
        return position - 2 * xp.logaddexp(0, position) if self.high == 1 else position


def whole_supports(y: np.ndarray) -> Iterator[Support]:
    """Yield the ranges of whole numbers that hold some values, from the narrowest."""
    if (y == np.round(y)).all():
        yield Support(y.min(), y.max(), is_discrete=True)
        yield Support(0 if y.min() >= 0 else -np.inf, np.inf, is_discrete=True)


def continuous_supports(y: np.ndarray, is_possible: Callable[[float], bool]) -> Iterator[Support]:
    """Yield the intervals that hold some values, from the widest that the density reaches into.

    ``is_possible`` says whether a value has any density. One that is written by hand may have some
    beyond its true range, so the narrower intervals follow.
    """
    is_positive, is_share = y.min() > 0, y.min() > 0 and y.max() < 1
    if not is_positive or is_possible(-1e-9 * y.min()):
        yield Support(-np.inf, np.inf)
    if is_positive and (not is_share or is_possible(1 + 1e-9)):
        yield Support(0, np.inf)
    if is_share:
        yield Support(0, 1)
