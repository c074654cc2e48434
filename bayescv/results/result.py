"""The cross-validation of one model."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd
from numpy.typing import ArrayLike

from bayescv import storage
from bayescv.checking import classifiers, findings, pairs
from bayescv.checking.classifiers import AUC
from bayescv.checking.columns import checked_rows
from bayescv.comparison import ExpectedLoss, LossLike, MeanLoss, as_loss, estimates, predictions
from bayescv.comparison.losses import choose
from bayescv.comparison.predictions import COVERAGE_LEVELS, LEVELS, calibratable
from bayescv.comparison.probabilities import require_evidence
from bayescv.errors import BayesCVError
from bayescv.records import Evidence, Pairs, Predictive, Record
from bayescv.report import evidence, html, summary, text
from bayescv.report.summary import Summary
from bayescv.results.simulation import Simulated, as_table, check_draws

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure


class Displayed(ABC):
    """Shown as text in a terminal and as HTML in a notebook."""

    @abstractmethod
    def _summaries(self) -> list[Summary]: ...

    def __repr__(self) -> str:
        return "\n\n".join(map(text.render, self._summaries()))

    def _repr_html_(self) -> str:
        return html.STYLE + "".join(map(html.render, self._summaries()))


class KeptFit(Protocol):
    """A model's full fit, which lasts as long as the Python session."""

    @property
    def trace(self) -> Any:
        """Its draws."""

    @property
    def takes_new_rows(self) -> bool:
        """Whether the model can be built on other rows."""

    def predict(self, new: pd.DataFrame) -> tuple[tuple[Predictive, ...], pd.Series | None]:
        """Predict each response of the new rows. Also return their response, if they have it."""

    def simulate(self, new: pd.DataFrame, count: int, response: str, seed: int) -> Simulated:
        """Draw one response of all the new rows together."""

    def pairs(self, events: pairs.Events) -> Pairs:
        """Hold out pairs of the rows that were left out one at a time, by reweighting."""


@dataclass(frozen=True, eq=False, repr=False)
class CVResult(Displayed):
    """How well one model predicts data that it was not fitted to.

    It is immutable: every table that it returns is a copy.

    Attributes
    ----------
    record : Record
        The stored scores and predictions from which all else is derived.
    """

    record: Record
    _fit: KeptFit | None = None
    _pairs: list[Pairs] = field(default_factory=list, init=False)  # Those found so far.

    def __getstate__(self) -> dict[str, Any]:
        # A fit holds the user's functions.
        return {"record": self._to_keep(), "_fit": None, "_pairs": []}

    def _to_keep(self) -> Record:
        """Return the record without the data frame, and with all that needs it or the fit."""
        record = self._with_binary_pairs()
        if record.data is None:
            return record
        return replace(record, data=None, diagnoses=self._diagnoses)

    def _with_binary_pairs(self) -> Record:
        """Return the record with the pairs of each binary response, and any others found so far."""
        for response in self.record.responses:
            if response.kind == "binary":
                with suppress(BayesCVError):  # The same refusal meets whoever asks for an AUC.
                    self._with_pairs(response.name, None)
        return replace(self.record, pairs=(*self.record.pairs, *self._pairs))

    def _with_pairs(self, response: str | None, time: float | None) -> Record:
        """Return the record with the pairs that an AUC needs, if those take the fit."""
        if self._fit is None or not pairs.needs_reweighting(self.record):
            return self.record
        events = pairs.events_of(self.record, response, time, "An AUC")
        if not pairs.kept_pairs(replace(self.record, pairs=tuple(self._pairs)), events):
            self._pairs.append(self._fit.pairs(events))
        return replace(self.record, pairs=tuple(self._pairs))

    @cached_property
    def _diagnoses(self) -> dict[str, pd.DataFrame]:
        return findings.diagnoses(self.record)

    @property
    def elpd(self) -> float:
        """The sum of the held-out log densities of all units. Higher is better.

        It is NaN for an external candidate that gives no density.
        """
        return self.record.elpd

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from having only this much data."""
        return estimates.elpd_se(self.record)

    @property
    def mcse(self) -> float:
        """The Monte Carlo error of `elpd`, from having only this many draws."""
        return self.record.mcse

    @property
    def reliable(self) -> bool:
        """Whether every check passed. If not, `problems` says why."""
        return self.record.reliable

    @property
    def problems(self) -> tuple[str, ...]:
        """One sentence for each reason that the result cannot be trusted."""
        return summary.problems(self.record)

    @property
    def evidence(self) -> Evidence:
        """The log marginal likelihood, with ``value``, ``mcse``, ``reliable`` and ``problems``.

        It needs ``evidence=True``. It is of all the rows, whatever the design.
        """
        return require_evidence({"": self.record})[""]

    @property
    def seed(self) -> int:
        """The seed that reproduces this result."""
        return self.record.run.seed

    @property
    def p_eff(self) -> float:
        """The effective number of parameters."""
        return self.record.p_eff

    @property
    def complexity(self) -> float:
        """The candidate's own measure of complexity, else `p_eff`."""
        return predictions.complexity(self.record)

    @property
    def n_refitted(self) -> int:
        """The number of units whose score rests on a fit that did not see them."""
        return self.record.n_refitted

    @property
    def pointwise(self) -> pd.DataFrame:
        """A row for each unit: its ``elpd`` and ``mcse``, and how they were found."""
        return self.record.pointwise.copy()

    @property
    def folds(self) -> pd.DataFrame:
        """A row for each fit: its size, draws, diagnostics and seconds."""
        return self.record.folds.copy()

    @property
    def predictions(self) -> pd.DataFrame:
        """Each held-out observation ``y``, with its predictive mean and quantiles or classes."""
        return predictions.held_out_predictions(self.record, LEVELS)

    @property
    def trace(self) -> Any:
        """The full fit, as the ``xarray.DataTree`` that PyMC, ArviZ and Bambi expect.

        It is fitted to every row that any fold trains on. It is not saved with the result.
        """
        return self._kept_fit().trace

    def predict(self, new: pd.DataFrame, *, levels: ArrayLike = LEVELS) -> pd.DataFrame:
        """Predict new rows from a function, a formula or a Bambi model.

        Parameters
        ----------
        new : pandas.DataFrame
            The predictors. It needs no response, and may have groups that the data did not.
        levels : array_like
            The quantiles to report.

        Returns
        -------
        pandas.DataFrame
            Like `predictions`, with the index of ``new``.
        """
        return predictions.new_predictions(*self._predict(new), new.index, levels)

    def _predict(self, new: pd.DataFrame) -> tuple[tuple[Predictive, ...], pd.Series | None]:
        _check_new(new)
        return self._kept_fit().predict(new)

    def simulate(
        self, new: pd.DataFrame, draws: int = 1000, *, response: str | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Draw the responses of new rows jointly, so that totals over them can be taken.

        Parameters
        ----------
        new : pandas.DataFrame
            As in `predict`.
        draws : int
            How many times to draw all the rows.
        response : str, optional
            The response to draw, when several are scored.
        seed : int
            Another seed gives other draws.

        Returns
        -------
        pandas.DataFrame
            A row for each draw, and a column for each row of ``new``. Classes are given by their
            codes, as in the ``y`` of `predictions`.
        """
        check_draws(draws)
        return as_table([self._simulate(new, draws, response, seed)], new.index)

    def _simulate(
        self, new: pd.DataFrame, draws: int, response: str | None, seed: int
    ) -> Simulated:
        _check_new(new)
        name = choose(self.record.held_out, response, "A simulation").response.name
        return self._kept_fit().simulate(new, int(draws), name, seed)

    @property
    def _can_predict(self) -> bool:
        return self._fit is not None and self._fit.takes_new_rows

    def _kept_fit(self) -> KeptFit:
        if self._fit is not None:
            return self._fit
        if self.record.run.method in ("external", "closed form"):
            raise BayesCVError(
                "An External or a closed form does its own fitting, so this result has no fit. To "
                "predict new rows, fit that model to all the data yourself."
            )
        raise BayesCVError(
            "This result has no fit: fits are not saved, so a loaded result has none. "
            "Cross-validate the model again; with checkpoint=, that samples nothing."
        )

    def quantiles(self, levels: ArrayLike) -> pd.DataFrame:
        """Return `predictions` with quantiles of your choice, such as ``[0.025, 0.975]``."""
        return predictions.held_out_predictions(self.record, levels)

    def survival(self, times: ArrayLike, *, response: str | None = None) -> pd.DataFrame:
        """Return the held-out chance P(T > t) that each row's event comes after each of ``times``.

        T is the response before any censoring, on its original scale. The table has a row for each
        observation and a column for each time. Chances within 0.001 of 0 or 1 are rounded to it.
        """
        return predictions.survival_curves(self.record, times, response=response)

    def expected_loss(self, loss: LossLike = "log", *, response: str | None = None) -> ExpectedLoss:
        """Return the mean held-out loss, each prediction being the Bayes action for that loss.

        Parameters
        ----------
        loss : str, Loss, callable or table
            ``"log"``, ``"squared"``, ``"absolute"``, ``"crps"``, ``"zero_one"``, ``"brier"``,
            ``"quantile:0.9"``, ``"interval:0.9"``, ``SurvivalBrier(time)``, a cost matrix or a
            function ``loss(y, action)``.
        response : str, optional
            The response to judge, when several are scored.

        Returns
        -------
        ExpectedLoss
            A float with ``value``, ``se``, ``mcse``, ``rmse``, ``r2``, ``by_fold``, ``by_lead``
            and ``pointwise``. It is for one observation or, for the log loss, for one unit.
        """
        return estimates.expected_loss(self.record, as_loss(loss, response))

    def training_loss(self, loss: LossLike = "log", *, response: str | None = None) -> MeanLoss:
        """Return the mean loss of the full fit on the rows that it saw, which is optimistic.

        The arguments are those of `expected_loss`.
        """
        return estimates.training_loss(self.record, as_loss(loss, response))

    def pit(self, *, response: str | None = None, seed: int = 0) -> pd.Series:
        """Return P(Y <= y) for each held-out observation, randomised by ``seed`` if discrete.

        The values are uniform when the model is calibrated. That of a censored observation is
        drawn from the tail in which it is known to lie.
        """
        return predictions.pit(self.record, response=response, seed=seed)

    def coverage(
        self,
        levels: ArrayLike = COVERAGE_LEVELS,
        *,
        response: str | None = None,
        by: ArrayLike | None = None,
        lead: int | None = None,
    ) -> pd.DataFrame:
        """Return the share of held-out observations inside each central predictive interval.

        Parameters
        ----------
        levels : array_like
            The intervals' probabilities.
        response : str, optional
            The response to judge, when several are scored.
        by : str or array_like, optional
            A column of the data, or a label for each row. The table is then by subgroup and level.
        lead : int, optional
            Judge only the forecasts made this many steps ahead.
        """
        return predictions.coverage(self.record, levels, response=response, by=by, lead=lead)

    def diagnose(
        self, data: pd.DataFrame | None = None, *, response: str | None = None
    ) -> pd.DataFrame:
        """Look for what the model misses, in its held-out residuals against every column.

        Parameters
        ----------
        data : pandas.DataFrame, optional
            The result's rows, with any columns. By default, the frame of the call; a loaded result
            has what was found in that frame.
        response : str, optional
            The response to judge, when several are scored.

        Returns
        -------
        pandas.DataFrame
            A row for each column and one for the prediction itself, strongest evidence first.
            ``check`` is the kind of pattern that stood out most, ``p_value`` allows for all the
            tests in the table, and ``finding`` is a sentence if that is below 0.05.
        """
        if data is not None:
            frame = checked_rows(data, self.record.observed)
            return findings.diagnose(self.record, frame, response)
        if (name := calibratable(self.record, response).response.name) in self._diagnoses:
            return self._diagnoses[name].copy()
        return findings.diagnose(self.record, self.record.data, response)  # It says why not.

    def auc(self, *, time: float | None = None, response: str | None = None) -> AUC:
        """Return the area under the ROC curve, from pairs of rows that are held out together.

        Parameters
        ----------
        time : float, optional
            For times to an event, which may be censored: the horizon by which an event counts.
        response : str, optional
            The response to judge, when several are scored.

        Returns
        -------
        AUC
            A float with ``value`` and ``se``.
        """
        table = classifiers.auc_table({"": self._with_pairs(response, time)}, response, time)
        return AUC(*table[["auc", "se"]].iloc[0])

    def calibration(self, *, response: str | None = None) -> pd.DataFrame:
        """Return a classifier's calibration ``intercept`` and ``slope``, each with its ``se``.

        They are 0 and 1 for a calibrated model. The intercept is fitted with the slope held at 1.
        A slope below 1 means probabilities that are too extreme; it is NaN if they hardly vary.
        """
        return classifiers.calibration(classifiers.binary_residuals(self.record, response))

    def influential(self, n: int = 5) -> pd.DataFrame:
        """Return the ``n`` units whose log score falls most when they are held out."""
        return predictions.influential(self.record, n)

    def to_arviz(self) -> "ELPDData":
        """Return the scores as ``az.compare`` and ``az.plot_khat`` take them."""
        from bayescv.results.elpd_data import to_elpd_data

        return to_elpd_data(self.record)

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """Draw one picture of the result. An unknown ``kind`` lists the known ones."""
        from bayescv.report.plots.kinds import plot_result

        return plot_result(self._to_plot(kind, options), kind, **options)

    def _to_plot(self, kind: object, options: dict[str, Any]) -> Record:
        if not (isinstance(kind, str) and kind == "roc"):
            return self.record
        return self._with_pairs(options.get("response"), options.get("time"))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result to a NetCDF file, which `bayescv.load` reads."""
        storage.save(path, {"model": self._to_keep()}, kind="result")

    def _summaries(self) -> list[Summary]:
        return [summary.of_result(self.record), *evidence.of_result(self.record)]


def _check_new(new: object) -> None:
    if not isinstance(new, pd.DataFrame) or not len(new) or new.columns.has_duplicates:
        raise BayesCVError(
            "new must be a pandas DataFrame, with at least one row and with a name of its own "
            f"for each column; got {type(new).__name__} of shape {getattr(new, 'shape', None)}."
        )
