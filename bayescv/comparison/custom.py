"""A user's own loss, with its Bayes action found by search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescv.comparison.distributions import Distributions, Numbers
from bayescv.comparison.losses import Loss, Scorer, Unscorable, cheapest, existing_mean
from bayescv.errors import BayesCVError
from bayescv.records import Response

# Actions tried before refining the best: a quarter of a standard deviation apart for a normal.
_SCAN = 25
# Each golden-section step keeps 62% of the bracket, so these leave under 1e-5 of it.
_REFINEMENTS = 25
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class CustomLoss(Loss):
    """Any function ``loss(y, action)``. The action minimises its predictive expectation.

    A plain function can be given wherever a loss is asked for. This class is for actions that
    are not predictions of the response.

    Parameters
    ----------
    function : callable
        Takes the response (a class as its code 0, 1, ...) and an action, as two arrays of one shape
        or as two scalars. A function that accepts arrays is much faster.
    actions : sequence, optional
        The only actions allowed, such as ``["treat", "wait"]``.
    bounds : (float, float), optional
        The range of a numeric action. Default: that of each predictive distribution.
    response : str, optional
        The response to judge, when several are scored.

    Notes
    -----
    With neither ``actions`` nor ``bounds``, the action for a continuous response is any number
    between the 0.1% and 99.9% predictive quantiles. So it is for a count, binary or ordinal
    response if the loss changes smoothly with the action, as ``(y - a)**2`` does. Otherwise, as
    for ``y != a``, the actions are whole numbers. For a nominal response they are the class codes.

    The search scans 25 actions and refines the best, so it can miss a narrow second minimum. It
    does not see beyond the stored quantiles, so a loss that is ruled by rarer outcomes gets too
    bold an action. A loss whose best action is the mean uses the stored mean.

    A function that raises an error or returns NaN is reported with the row and its arguments. An
    infinite loss stays in the sum, and the model ranks last.
    """

    function: Callable[[Any, Any], Any]
    actions: Sequence[Any] | None = None
    bounds: tuple[float, float] | None = None

    name = "custom"
    kinds = ("continuous", "count", "binary", "ordinal", "nominal")

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise BayesCVError(f"A loss must be a function loss(y, action); got {self.function!r}.")
        if self.actions is not None:
            object.__setattr__(self, "actions", tuple(self.actions))
            if not self.actions or self.bounds is not None:
                raise BayesCVError("Give a loss either one or more actions, or bounds.")
        if (bounds := self.bounds) is not None:
            if np.shape(bounds) != (2,) or not -np.inf < bounds[0] < bounds[1] < np.inf:
                raise BayesCVError(f"bounds={bounds!r} must be two finite numbers, low then high.")
            object.__setattr__(self, "bounds", tuple(bounds))

    @property
    def title(self) -> str:
        """The loss in words."""
        return "custom loss" if self._argument == "<lambda>" else f"loss {self._argument!r}"

    @property
    def _argument(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def scorer(self, y: np.ndarray, forecast: Distributions, response: Response) -> Scorer:
        """Return a function that gives the losses of ``forecast``, or of any near it."""
        y = y.astype(int) if response.classes else y
        if self.actions is not None:
            uniform = len({type(action) for action in self.actions}) == 1
            options = np.array(self.actions, dtype=None if uniform else object)
            return lambda near: self._choose(y, near, options[None, :])
        if self.bounds is None:
            if response.kind != "continuous" and not self._takes_fractions(forecast, response):
                return lambda near: self._choose(y, near, _whole_actions(near))
            if isinstance(forecast, Numbers):
                # Report a fault at an observed value for its own unit, before any search meets it.
                self._call(y, forecast.median)
                rule = self._rule(forecast)
                return lambda near: self._call(y, rule(near))
        low, high = self.bounds or (0, len(response.classes) - 1)
        scan = np.tile(np.linspace(low, high, _SCAN), (len(y), 1))
        return lambda near: self._call(y, _minimise(self._risk(near), scan))

    def _takes_fractions(self, forecast: Distributions, response: Response) -> bool:
        """Tell whether a whole-number response may be given a fractional action.

        It may unless the loss jumps as the action leaves a whole number, as ``y != a`` does. A loss
        that is only steep there, such as ``-log(a + 1e-15)``, goes on changing further from it.
        """
        if response.kind == "nominal":
            return False
        whole = np.unique(forecast.atoms()[0]).astype(int)[:20]
        y, action = np.meshgrid(whole, whole)
        inward = np.where(action == whole[-1], -1, 1)
        try:
            exact = self._call(y, action)
            near, further = (self._call(y, action + step * inward) for step in (1e-9, 1e-7))
        except Unscorable:
            return False
        finite = np.isfinite(exact)
        tolerance = 1e-4 * np.abs(exact[finite]).max(initial=1e-3)
        moves, goes_on = (~np.isclose(near, other, 0, tolerance) for other in (exact, further))
        return not (finite & moves & ~goes_on).any()

    def _choose(self, y: np.ndarray, forecast: Distributions, options: np.ndarray) -> np.ndarray:
        """Return the loss of whichever of the options has the lowest expected loss."""
        realised = self._call(y[:, None], options)
        risk = self._risk(forecast)
        return cheapest(np.column_stack([risk(option) for option in options.T]), realised)

    def _rule(self, forecast: Numbers) -> Callable[[Distributions], np.ndarray]:
        """Find the best actions, and return a function that gives them for nearby distributions.

        Monte Carlo replicates move the distributions only a little, so each action is kept at its
        quantile instead of being searched for again.
        """
        values, weights = forecast.atoms()
        scan = values[:, np.linspace(0, values.shape[1] - 1, _SCAN).astype(int)]
        risk = self._risk(forecast)
        action = _minimise(risk, scan)
        _check_inside(risk, action, scan)
        at_mean, at_median = (
            (np.abs(action - centre) <= 1e-5 * np.ptp(scan, axis=1)).all()
            for centre in ((weights * values).sum(axis=1), forecast.median)
        )
        if at_mean and not at_median:
            # The loss asks for the mean, which is stored more exactly than the quantiles give it.
            return existing_mean
        level = np.clip(weights.sum(axis=1, where=values < action[:, None]), 0.001, 0.999)[:, None]
        offset = action - forecast.quantiles(level)[:, 0]
        return lambda near: np.clip(near.quantiles(level)[:, 0] + offset, scan[:, 0], scan[:, -1])

    def _risk(self, forecast: Distributions) -> Callable[[np.ndarray], np.ndarray]:
        """Return the expected loss of each entry, as a function of its action."""
        values, weights = forecast.atoms()

        def risk(action: np.ndarray) -> np.ndarray:
            losses = self._call(values, action[:, None])
            return (weights * np.where(weights > 0, losses, 0)).sum(axis=1)

        return risk

    def _call(self, y: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Apply the function elementwise. The first axis runs over entries."""
        y, action = (array.copy() for array in np.broadcast_arrays(y, action))
        y.flags.writeable = action.flags.writeable = False
        with np.errstate(all="ignore"):
            losses = self._at_once(y, action)
            if losses is None:
                losses = self._one_by_one(y, action)
        if (bad := np.isnan(losses) | (losses == -np.inf)).any():
            where = tuple(np.argwhere(bad)[0])
            raise Unscorable(
                where[0],
                f"loss({y[where]}, {action[where]}) returned {losses[where]}. It must give a "
                "number for every possible response and action",
            )
        return losses

    def _at_once(self, y: np.ndarray, action: np.ndarray) -> np.ndarray | None:
        try:
            losses = np.asarray(self.function(y.ravel(), action.ravel()), dtype=float)
        except Exception:
            # It may take only scalars. If it is broken, calling it that way shows where.
            return None
        return losses.reshape(y.shape) if losses.shape == (y.size,) else None

    def _one_by_one(self, y: np.ndarray, action: np.ndarray) -> np.ndarray:
        losses = []
        for outcome, choice in zip(y.ravel().tolist(), action.ravel().tolist(), strict=True):
            try:
                losses.append(float(self.function(outcome, choice)))
            except Exception as error:
                raise Unscorable(
                    len(losses) * len(y) // y.size,
                    f"loss({outcome}, {choice!r}) raised {type(error).__name__}: {error}",
                ) from error
        return np.reshape(losses, y.shape)


def _whole_actions(forecast: Distributions) -> np.ndarray:
    """List each entry's distinct possible values, padded by repeating the largest."""
    values = forecast.atoms()[0].astype(int)
    rank = (np.diff(values, axis=1, prepend=values[:, :1]) > 0).cumsum(axis=1)
    options = np.repeat(values[:, -1:], rank.max() + 1, axis=1)
    np.put_along_axis(options, rank, values, axis=1)
    return options


def _minimise(risk: Callable[[np.ndarray], np.ndarray], scan: np.ndarray) -> np.ndarray:
    """Minimise each entry's risk: scan its row, then close in by golden section."""
    scanned = np.column_stack([risk(action) for action in scan.T])
    best = np.take_along_axis(scan, scanned.argmin(axis=1, keepdims=True), axis=1)
    # Counts repeat in the scan, so the bracket is the nearest different value on each side.
    a = np.where(scan < best, scan, scan[:, :1]).max(axis=1)
    b = np.where(scan > best, scan, scan[:, -1:]).min(axis=1)
    x = a + _GOLDEN * (b - a)
    at_x = risk(x)
    for _ in range(_REFINEMENTS):
        # The bracket may run either way; x is always the golden point nearer to b.
        probe = b - _GOLDEN * (b - a)
        at_probe = risk(probe)
        better = at_probe < at_x
        a, b = np.where(better, a, b), np.where(better, x, probe)
        x, at_x = np.where(better, probe, x), np.minimum(at_probe, at_x)
    return np.where(at_x < scanned.min(axis=1), x, best[:, 0])


def _check_inside(
    risk: Callable[[np.ndarray], np.ndarray], action: np.ndarray, scan: np.ndarray
) -> None:
    """Refuse an action that stopped at the end of its range while the risk was still falling."""
    outward = (action == scan[:, -1]).astype(float) - (action == scan[:, 0])
    if not outward.any():
        return
    try:
        falling = risk(action + 0.01 * outward * np.ptp(scan, axis=1)) < risk(action)
    except Unscorable:
        return  # The loss is not defined further out, so the end is the answer.
    if falling.any():
        raise Unscorable(
            int(falling.argmax()),
            "its best action lies outside the range of the predictive distribution. Say what is "
            "allowed with CustomLoss(loss, bounds=(low, high)) or CustomLoss(loss, actions=[...])",
        )
