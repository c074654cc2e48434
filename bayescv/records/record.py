"""Everything that cross-validating one model produces."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayescv.records.evidence import Evidence
from bayescv.records.pairs import Pairs
from bayescv.records.plan import Plan
from bayescv.records.predictive import Predictive, Response


@dataclass(frozen=True, eq=False)
class Observed:
    """The scored data, as needed to tell whether two models predict the same thing.

    Attributes
    ----------
    names : tuple of str
        The scored variables.
    labels : pandas.Index
        The label of each row: the model's coordinate (a MultiIndex for several), else the position.
    values : ndarray, shape (rows, width)
        Each row's responses on the original scale, in no fixed order, padded with NaN. A missing
        response, or one that cannot be found in a Potential, is NaN too.
    masses : ndarray of int8, shape (rows,)
        How many of a row's terms are probabilities (counts, classes, censored values) rather than
        densities, up to 127; -1 where a Potential hides it.
    classes : tuple of str
        The label of each code, if the one response has classes.
    columns : ndarray, shape (rows, k), optional
        On rows where a Potential's response cannot be found, all that it reads of each row, padded
        with NaN. The response is among those. They are not saved.
    """

    names: tuple[str, ...]
    labels: pd.Index
    values: np.ndarray
    masses: np.ndarray
    classes: tuple[str, ...] = ()
    columns: np.ndarray | None = None


@dataclass(frozen=True)
class Run:
    """How a result was obtained, and what its reader should know. All of it fits in JSON.

    Attributes
    ----------
    method : str
        ``"auto"``, ``"exact"``, ``"psis"``, ``"closed form"`` or ``"external"``.
    seed : int
    tolerance : float
    given : tuple of str
        Observed variables that stayed in every fit.
    problems : tuple of str
        One sentence for each reason that the result cannot be trusted.
    notes : tuple of str
        Sentences that every display shows but that leave the result reliable: a missed tolerance,
        or the call that would ask another question.
    versions : dict
        Package name to version.
    seconds : float
    scoring : tuple of str
        Sentences for the heading, on anything unusual in how rows are trained on and scored.
    """

    method: str
    seed: int
    tolerance: float
    given: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    scoring: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Record:
    """One model's scores on one plan.

    Attributes
    ----------
    plan : Plan
    observed : Observed
    run : Run
    pointwise : pandas.DataFrame
        A row a unit, indexed by ``plan.labels``: ``elpd`` (-inf for zero density), ``mcse``,
        ``fold`` (the first, if repeated), ``method`` (categorical: ``"psis"`` with no refit,
        ``"integrated"`` along a line through existing draws, ``"refit"``, ``"bridge"`` or
        ``"closed form"``), ``reliable`` and, where PSIS ran, ``elpd_psis`` and ``pareto_k`` (NaN
        where the weights barely vary and were not smoothed).
    folds : pandas.DataFrame
        A row a fit: ``fold`` (-1 for the full fit), ``beta``, ``n_train``, ``draws``, ``rhat``,
        ``ess``, ``divergences``, ``seconds``, ``converged``, ``cached``.
    mcse : float
        The Monte Carlo error of the total. Units share draws, so it does not follow from theirs.
    held_out : tuple of Predictive
        One for each scored response.
    fitted : tuple of Predictive
        The same responses as predicted by the full fit, on the rows that it saw.
    fitted_lpd : ndarray, shape (rows,)
        Each row's log predictive density under the full fit; NaN for rows that it did not see.
    p_eff : float
        The effective number of parameters.
    complexity : float, optional
        The user's own measure, shown in place of ``p_eff``.
    dependence : ndarray, optional
        A sketch of how the units' scores depend on each other, which standard errors allow for.
        See `bayescv.records.dependence`.
    data : pandas.DataFrame, optional
        The frame of the call, with a row for each row. It is never saved.
    diagnoses : dict of str to pandas.DataFrame, optional
        What ``diagnose`` found for each response when the result was saved.
    pairs : tuple of Pairs
        What an AUC needs under leave-one-out, for each response and horizon that has been asked.
    evidence : Evidence, optional
        The marginal likelihood of all the usable rows, if it was asked for.
    """

    plan: Plan
    observed: Observed
    run: Run
    pointwise: pd.DataFrame
    folds: pd.DataFrame
    mcse: float
    held_out: tuple[Predictive, ...]
    fitted: tuple[Predictive, ...]
    fitted_lpd: np.ndarray
    p_eff: float
    complexity: float | None = None
    dependence: np.ndarray | None = None
    data: pd.DataFrame | None = field(default=None, repr=False)
    diagnoses: dict[str, pd.DataFrame] | None = field(default=None, repr=False)
    pairs: tuple[Pairs, ...] = ()
    evidence: Evidence | None = None

    @property
    def elpd(self) -> float:
        """The sum of the units' scores."""
        return float(self.pointwise["elpd"].to_numpy().sum())

    @property
    def responses(self) -> list[Response]:
        """The responses that have held-out predictions."""
        return [predictive.response for predictive in self.held_out]

    @property
    def has_log_score(self) -> bool:
        """Whether its predictions have a density. If not, every ``elpd`` is NaN."""
        return all(response.output == "density" for response in self.responses)

    @property
    def reliable(self) -> bool:
        """Whether every check passed."""
        return bool(self.pointwise["reliable"].all()) and not self.run.problems

    @property
    def refitted(self) -> np.ndarray:
        """Whether each unit's score rests on a fit that did not see it.

        Integration reuses draws: those of the full fit when units are left out one at a time, and
        otherwise those of the unit's own fold.
        """
        from_full_fit = ["psis", "integrated"] if self.plan.leaves_one_out else ["psis"]
        return ~self.pointwise["method"].isin(from_full_fit).to_numpy()

    @property
    def n_refitted(self) -> int:
        """The number of units whose score rests on a fit that did not see them."""
        return int(self.refitted.sum())
