"""Say what part each cell of a joint density plays in a fit, and in the score of a unit."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Roles:
    """Sorts the cells that a fit lacks into those that it must sample, and the rest.

    A held-out cell is *imputed* if some training cell depends on it. One that follows all the
    training cells of its series is *ahead*: its step totals 1, so the fit just leaves it out.

    Attributes
    ----------
    series : ndarray, optional
        Each cell's series. With none, every cell depends on every other.
    is_missing : ndarray of bool
    is_forecast : bool
        Whether all that precedes a training cell is known, even if it is too old to be trained on.
        Every cell is then predicted from the past alone.
    """

    series: np.ndarray | None
    is_missing: np.ndarray
    is_forecast: bool = False

    def ahead(self, known: np.ndarray) -> np.ndarray:
        """Return the mask of the cells that follow every known one of their series."""
        if self.series is None:
            return np.zeros(len(known), bool)
        last = np.full(self.series.max() + 1, -1)
        np.maximum.at(last, self.series[known], np.flatnonzero(known))
        return np.arange(len(known)) > last[self.series]

    def imputed(self, known: np.ndarray) -> np.ndarray:
        """Return the mask of the cells that a fit must sample."""
        return (self.is_missing if self.is_forecast else ~known) & ~self.ahead(known)

    def of_unit(self, unit: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return a unit's inner cells, its cells that are ahead, and the gap that leads to those.

        The gap is of other cells, whose values the fit neither knows nor samples.
        """
        in_unit = np.zeros(len(known), bool)
        in_unit[unit] = True
        beyond_fit = self.ahead(known)
        is_ahead = in_unit if self.is_forecast else in_unit & self.ahead(~beyond_fit & ~in_unit)
        is_gap = beyond_fit & ~in_unit & ~self.ahead(is_ahead)
        return np.flatnonzero(in_unit & ~is_ahead), np.flatnonzero(is_ahead), np.flatnonzero(is_gap)

    def waves(self, cells: np.ndarray) -> list[np.ndarray]:
        """Group some sorted cells: the first of each series, then the second, and so on."""
        series = np.zeros(len(cells), int) if self.series is None else self.series[cells]
        rank = np.arange(len(cells)) - np.searchsorted(series, series)
        return [cells[rank == k] for k in range(rank.max(initial=-1) + 1)]
