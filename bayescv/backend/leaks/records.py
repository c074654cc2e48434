"""What the search for leaks is told by a function of the data, and what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Leaks:
    """How rows read other rows' responses, under a design that allows it.

    Attributes
    ----------
    reads, time
        Pairs (reader, source) of rows through which a prediction could see a held-out response,
        and, under a design of forecasts, each row's rank in time.
    refusal
        Why only the log score is valid.
    notes
        Sentences for the result.
    are_linked
        Whether any row reads another's response, held out or not.
    """

    reads: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    time: np.ndarray | None = None
    refusal: str | None = None
    notes: tuple[str, ...] = ()
    are_linked: bool = False

    def unpredictable(self, train: np.ndarray) -> np.ndarray:
        """Return the rows whose prediction would read a response that a fold does not know."""
        reader, source = self.reads.T
        known = train if self.time is None else self.time <= self.time[train].max()
        return reader[~known[source]]


@dataclass(frozen=True, eq=False)
class MadeInputs:
    """The inputs that a function of the data made from the response. Nothing need be inferred.

    Attributes
    ----------
    cells
        For each, by name, the mask of the numbers that depend on the response.
    own
        For those in which each number reads only one row's response, that row.
    readers
        The names of the others, which read other rows' responses or are not laid out by row.
    altered
        Returns the values of the readers when the responses in a mask of rows are changed.
    response
        Each row's response in the data, if that is one column of numbers.
    advice
        How to mend a leak.
    """

    cells: Mapping[str, np.ndarray] = field(default_factory=dict)
    own: Mapping[str, np.ndarray] = field(default_factory=dict)
    readers: tuple[str, ...] = ()
    altered: Callable[[np.ndarray], Mapping[str, np.ndarray]] | None = None
    response: np.ndarray | None = None
    advice: str = ""
