"""A chain of bridges from a unit's fold (beta = 0) to the fold with the unit (beta = 1)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayescv.engine.batches import N_BATCHES, Batched
from bayescv.engine.bridge import bridge
from bayescv.engine.series import RungSeries, Series

_MAX_RUNGS = 65
_MIN_SHARED = 20  # With fewer shared draws than this, the error of a span is not known.


@dataclass(frozen=True, eq=False)
class Climb:
    """A ladder's estimate: its errors by batch for each rung, and the betas that it lacks."""

    value: float
    errors: dict[Series, np.ndarray]
    is_joined: bool
    wanted: list[float]


class Ladder:
    """The rungs of one scoring, by beta. The top one may be the full fit."""

    def __init__(self, bottom: RungSeries, top: Series) -> None:
        self.bottom = bottom
        self.rungs: dict[float, Series] = {0.0: bottom, 1.0: top}
        self._state: list[int] = []
        self.climb = Climb(np.nan, {}, False, [])

    @property
    def is_stale(self) -> bool:
        """Whether any rung has new draws."""
        return self._state != [len(rung.runs) for rung in self.rungs.values()]

    def update(self, from_full_fit: Batched | None) -> None:
        """Estimate anew, given the unit's log-likelihood under the full fit if that is a rung."""
        self._state = [len(rung.runs) for rung in self.rungs.values()]
        values = {
            beta: rung.values() if isinstance(rung, RungSeries) else from_full_fit
            for beta, rung in self.rungs.items()
        }
        total, is_joined, wanted = 0.0, True, []
        errors = {rung: np.zeros(N_BATCHES) for rung in self.rungs.values()}
        for low, high in pairwise(sorted(self.rungs)):
            lower, upper = values[low], values[high]
            assert lower is not None
            assert upper is not None
            span = bridge(lower, upper, high - low)
            total += span.value
            errors[self.rungs[low]] += span.lower_errors
            errors[self.rungs[high]] += span.upper_errors
            is_joined &= span.shared >= _MIN_SHARED
            if span.split is not None:
                wanted.append(low + span.split * (high - low))
        is_sound = not any(rung.fault for rung in self.rungs.values())
        room = _MAX_RUNGS - len(self.rungs) if is_sound else 0
        self.climb = Climb(total, errors, is_joined, wanted[:room])
