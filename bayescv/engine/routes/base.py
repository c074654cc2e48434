"""What the fold loop asks of a route."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from bayescv.engine.estimates import Estimates
from bayescv.engine.predictions import Drawn, Piece
from bayescv.engine.series import Series

FIX = " Use method='auto' or 'exact'."
HIGH_K = "Pareto k is too high for {units}, so importance sampling cannot be trusted there." + FIX
LIMITING = "Importance sampling cannot see the parameter values that {units} may rule out." + FIX


class Route(Protocol):
    """A source of scores."""

    def new_series(self) -> list[Series]:
        """Return the fits that it needs next."""

    def needs_ladder(self, has_ladder: np.ndarray) -> np.ndarray:
        """Return the mask of the scorings that it cannot serve."""

    def estimate(self, estimates: Estimates, served: np.ndarray) -> None:
        """Record the scores in a mask."""

    def diagnostics(self) -> dict[str, np.ndarray]:
        """Return the columns of PSIS, by scoring, if it ran."""

    def predictions(self, served: np.ndarray, drawn: Drawn) -> Iterator[Piece]:
        """Yield predictions for the scorings in a mask, given the full fit's for its own rows."""
