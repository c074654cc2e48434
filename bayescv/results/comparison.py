"""Several models, cross-validated on the same folds."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayescv import storage
from bayescv.checking import classifiers
from bayescv.comparison import (
    Loss,
    LossLike,
    as_loss,
    check_comparable,
    check_rows_scored,
    check_same_folds,
)
from bayescv.comparison.distributions import class_order
from bayescv.comparison.losses import choose
from bayescv.comparison.predictions import LEVELS, mix, new_predictions
from bayescv.comparison.probabilities import model_probabilities
from bayescv.comparison.ranking import (
    BayesFactor,
    Ranking,
    bayes_factor,
    bayes_factors,
    by_subgroup,
)
from bayescv.comparison.verdict import Verdict, judge
from bayescv.comparison.weights import StackedScore, mixing_weights, stacked_record, stacked_score
from bayescv.errors import BayesCVError, ReliabilityWarning, listing, naming, require
from bayescv.report import evidence, summary, writeup
from bayescv.results.result import CVResult, Displayed
from bayescv.results.simulation import Simulated, as_table, check_draws

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure

# A model with less weight than this moves no quantile that is kept, so it need not predict.
_LEAST_WEIGHT = 1e-4


class Comparison(Displayed):
    """Which of several models predicts best, by how much, and how surely.

    It is immutable: every table that it returns is a copy. Nothing here fits a model.

    Parameters
    ----------
    results : mapping of str to CVResult
        Results for the same observations and folds.
    loss : str, Loss, callable or table
        The loss that orders `table` and decides `best` and `verdict`.
    """

    _ranking: Ranking
    _results: dict[str, CVResult]

    def __init__(self, results: Mapping[str, CVResult], loss: LossLike = "log") -> None:
        _check_results(results)
        records = {name: result.record for name, result in results.items()}
        observed = {name: record.observed for name, record in records.items()}
        loss = as_loss(loss)
        check_comparable(observed, by_log_score=loss.name == "log")
        check_rows_scored(observed, next(iter(records.values())).plan)
        check_same_folds({name: record.plan for name, record in records.items()})
        vars(self).update(_ranking=Ranking(records, loss), _results=dict(results))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Cannot set {name!r}: results are immutable.")

    @property
    def results(self) -> Mapping[str, CVResult]:
        """Each model's own result, best first."""
        return MappingProxyType({name: self._results[name] for name in self._ranking.names})

    @property
    def loss(self) -> Loss:
        """The loss under which the models are ranked."""
        return self._ranking.loss

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first: its elpd, errors, and difference from the best."""
        return self._ranking.overview.copy()

    @property
    def best(self) -> str:
        """The name of the model with the lowest loss. See `decisive` before relying on it."""
        return self._ranking.best

    @property
    def decisive(self) -> bool:
        """Whether the best model clearly beats every other, and every result is reliable."""
        return self.grade == "clear"

    @property
    def verdict(self) -> str:
        """The conclusion, the lead with its error, and the reason that matters most."""
        return self._verdict.text

    @property
    def grade(self) -> str:
        """How sure the best model's win is: ``"clear"``, ``"probable"`` or ``"unclear"``."""
        return self._verdict.grade

    @property
    def reasons(self) -> dict[str, tuple[str, ...]]:
        """For each other model, every reason to doubt that it is worse; none if it clearly is."""
        return dict(self._verdict.reasons)

    @property
    def simplest(self) -> str:
        """The least complex reliable model within one ``diff_se``, or 4 nats, of the best."""
        return self._verdict.simplest

    @property
    def reliable(self) -> bool:
        """Whether every model's result passed its checks."""
        return self._ranking.reliable

    @property
    def pointwise(self) -> pd.DataFrame:
        """The held-out log density of each unit (rows) under each model (columns)."""
        log = self._ranking.log
        return pd.DataFrame(-log.totals, log.plan.labels, log.names)[self._ranking.names]

    @property
    def bayes_factors(self) -> pd.DataFrame:
        """Geometric-mean Bayes factors for a unit: ``.loc[j, l]`` above 1 favours ``j``."""
        return bayes_factors(self._ranking.records)

    def bayes_factor(self, j: str, l: str, *, level: float = 0.95) -> BayesFactor:
        """Return the Bayes factor of model ``j`` over model ``l``.

        Returns
        -------
        BayesFactor
            With the geometric mean ``value``, its ``interval`` at ``level``, and ``pointwise``.
        """
        return bayes_factor(self._ranking, j, l, level)

    def model_probabilities(self, prior: Mapping[str, float] | None = None) -> pd.DataFrame:
        """Return the chance that each model made the data, if one of them did.

        That is another question than which predicts best, and it depends on the width of every
        prior. It needs ``evidence=True``.

        Parameters
        ----------
        prior : dict, optional
            Each model's prior probability, by name; only their ratios matter. By default, equal.

        Returns
        -------
        pandas.DataFrame
            Highest evidence first: ``log_evidence`` with its ``mcse``, the ``log_bayes_factor``
            against that first model, and the posterior ``probability``.

        Warns
        -----
        ReliabilityWarning
            If any model's evidence cannot be trusted.
        """
        table = model_probabilities(self._ranking.records, prior)
        if doubtful := [repr(n) for n, each in self.results.items() if not each.evidence.reliable]:
            message = f"The evidence for {listing(doubtful)} is unreliable, and so are these odds."
            warnings.warn(message, ReliabilityWarning, stacklevel=2)
        return table

    def rank(
        self,
        loss: LossLike | None = None,
        *,
        response: str | None = None,
        lead: int | None = None,
        sample_weight: ArrayLike | None = None,
        stacked: bool = False,
    ) -> pd.DataFrame:
        """Rank the models under any loss, on the same folds and with no new fit.

        Parameters
        ----------
        loss : str, Loss, callable or table, optional
            As in `CVResult.expected_loss`. Default: the comparison's own.
        response : str, optional
            The response to judge, when several are scored.
        lead : int, optional
            Judge only the forecasts made this many steps ahead.
        sample_weight : array_like, optional
            A survey weight for each row of the data, or for each unit. It weights the held-out
            losses, not the fits, and only the ratios between weights matter.
        stacked : bool
            Add the stacked mixture as a row named ``"stacked"``. Each unit is predicted with
            stacking weights that were fitted to the log scores of other units.

        Returns
        -------
        pandas.DataFrame
            Best first: the mean ``loss``, its ``se`` and ``mcse``, the paired ``diff`` from the
            best with ``diff_se``, and ``p_best``. Squared loss adds ``rmse`` and ``r2``.
        """
        require("stacked", stacked, isinstance(stacked, bool | np.bool_), "True or False")
        chosen = as_loss(self.loss if loss is None else loss, response)
        records = self._ranking.records
        if chosen == self.loss and lead is None and sample_weight is None and not stacked:
            return self._ranking.table.copy()
        if stacked:
            if "stacked" in records:
                raise BayesCVError("A model is already named 'stacked'. Give it another name.")
            records = {**records, "stacked": stacked_record(self._ranking, chosen)}
        return Ranking(records, chosen, lead=lead, sample_weight=sample_weight).table

    def by(
        self, labels: ArrayLike, loss: LossLike | None = None, *, response: str | None = None
    ) -> pd.DataFrame:
        """Rank the models within subgroups, to see where each one wins.

        Parameters
        ----------
        labels : str or array_like
            A column of the data, or the subgroup of each row or unit. A missing label is in none.
        loss, response : optional
            As in `rank`.

        Returns
        -------
        pandas.DataFrame
            Indexed by subgroup and model, with each subgroup's best model first: the number of
            losses ``n``, the mean ``loss``, and the ``diff`` from that model with ``diff_se``.
        """
        chosen = as_loss(self.loss if loss is None else loss, response)
        return by_subgroup(self._ranking.records, chosen, labels)

    def auc(self, *, time: float | None = None, response: str | None = None) -> pd.DataFrame:
        """Compare the models' areas under the ROC curve. The arguments are `CVResult.auc`'s.

        Returns
        -------
        pandas.DataFrame
            Highest first: ``auc`` with its ``se``, and the paired ``diff`` from the highest with
            ``diff_se``.
        """
        records = {}
        for name, result in self.results.items():
            with naming(name):
                records[name] = result._with_pairs(response, time)
        return classifiers.auc_table(records, response, time)

    def net_benefit(
        self, thresholds: ArrayLike, *, time: float | None = None, response: str | None = None
    ) -> pd.DataFrame:
        """Return the net benefit of treating the rows whose held-out risk is above a threshold.

        It is the true positives for each row, less the false ones times the threshold's odds.

        Parameters
        ----------
        thresholds : array_like
            Probabilities, at least 0 and below 1.
        time, response : optional
            As in `CVResult.auc`.

        Returns
        -------
        pandas.DataFrame
            Thresholds by models, with ``"treat all"`` beside them. Treating none gives 0.
        """
        return classifiers.net_benefit(self._ranking.records, thresholds, response, time)

    def under(self, loss: LossLike, *, response: str | None = None) -> "Comparison":
        """Return the same results compared under another loss, with a verdict of its own."""
        return Comparison(self.results, as_loss(loss, response))

    @property
    def weights(self) -> pd.DataFrame:
        """Stacking and pseudo-BMA+ weights for mixing predictions. Not model probabilities."""
        return self._weights.copy()

    @cached_property
    def stacked(self) -> StackedScore:
        """The held-out score of the stacked mixture, with weights fitted on other units."""
        return stacked_score(self._ranking)

    def predict(
        self, new: pd.DataFrame, weights: str = "stacking", *, levels: ArrayLike = LEVELS
    ) -> pd.DataFrame:
        """Predict new rows from a mixture of the models.

        Parameters
        ----------
        new, levels
            As in `CVResult.predict`.
        weights : {"stacking", "pseudo_bma_plus", "best"}
            A column of `weights`, or all the weight on `best`.

        Returns
        -------
        pandas.DataFrame
            The predictive mean and quantiles of each new row.
        """
        shares, found = self._shares(weights), []
        for name in shares.index:
            with naming(name):
                found.append(self._results[name]._predict(new))
        records = [self._results[name].record for name in shares.index]
        mixed = mix([each for each, _ in found], records, shares.to_numpy())
        return new_predictions(mixed, found[0][1], new.index, levels)

    def simulate(
        self,
        new: pd.DataFrame,
        draws: int = 1000,
        *,
        weights: str = "stacking",
        response: str | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Draw the responses of new rows jointly, from a mixture of the models.

        Each draw takes all its rows from one model. ``weights`` is as in `predict`, and the rest
        as in `CVResult.simulate`.
        """
        check_draws(draws)
        shares, parts = self._shares(weights), []
        counts = np.diff(np.rint(draws * shares.cumsum()), prepend=0).astype(int)
        coding = choose(self._results[shares.idxmax()].record.held_out, response, "A simulation")
        for name, count in zip(shares.index[counts > 0], counts[counts > 0], strict=True):
            result = self._results[name]
            with naming(name):
                part = result._simulate(new, count, response, seed)
            own = choose(result.record.held_out, response, "A simulation")
            if own.response.classes and len(own.response.classes) == len(coding.response.classes):
                order = np.arange(len(own.response.classes))[class_order(own, coding)]
                part = Simulated(order.argsort()[part.values], part.row)
            parts.append(part)
        return as_table(parts, new.index)

    def _shares(self, weights: str) -> pd.Series:
        """Return the weights of the models in a mixture, all of which can predict."""
        known = ("stacking", "pseudo_bma_plus", "best")
        is_known = isinstance(weights, str) and weights in known
        require("weights", weights, is_known, f"one of {listing(map(repr, known))}")
        shares = pd.Series({self.best: 1.0}) if weights == "best" else self._weights[weights]
        shares = shares[~(shares < _LEAST_WEIGHT)]
        self._require_predictors(list(shares.index))
        return shares / shares.sum()

    def _require_predictors(self, weighted: list[str]) -> None:
        """Refuse a mixture in which some model cannot predict, naming the others that can."""
        able = [name for name, result in self.results.items() if result._can_predict]
        if able and (unable := [name for name in weighted if name not in able]):
            raise BayesCVError(
                f"The mixture gives weight to {listing(map(repr, unable))}, but a finished PyMC "
                "model, an External or a loaded result cannot predict new rows. Predict from the "
                f"best model that can, with comparison.results[{able[0]!r}].predict(new), or mix "
                "those that can, with bayescv.Comparison({name: comparison.results[name] for name "
                f"in {able!r}}}).predict(new)."
            )

    def to_arviz(self) -> dict[str, "ELPDData"]:
        """Return every result in the form that ``az.compare`` takes."""
        _ = self._ranking.log  # Refuses log scores that cannot be compared.
        return {name: result.to_arviz() for name, result in self.results.items()}

    def to_markdown(self) -> str:
        """Return the displayed table as Markdown, with a caption that explains its columns."""
        return writeup.markdown(self._ranking)

    def to_latex(self) -> str:
        """Return the displayed table as a captioned LaTeX ``table``, which needs no package."""
        return writeup.latex(self._ranking)

    def methods(self) -> str:
        """Return a paragraph for a paper's methods section, followed by its references."""
        return writeup.methods(self._ranking)

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """Draw one picture of the comparison. An unknown ``kind`` lists the known ones."""
        from bayescv.report.plots.kinds import OF_CLASSIFIERS, plot_classifiers, plot_comparison

        if not (isinstance(kind, str) and kind in OF_CLASSIFIERS):
            return plot_comparison(self._ranking, kind, **options)
        names, records = self._ranking.names, {}
        if (model := options.pop("model", None)) is not None:
            names = [names[self._ranking.position(model)]]
        for name in names:
            with naming(name):
                records[name] = self._results[name]._to_plot(kind, options)
        return plot_classifiers(records, kind, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the comparison to a NetCDF file, which `bayescv.load` reads.

        The file holds no code, so a loss that is a function must be given to `load` again.
        """
        records = {name: result._to_keep() for name, result in self.results.items()}
        storage.save(path, records, kind="comparison", loss=str(self.loss))

    def report(self, path: str | PathLike[str], *, brief: bool = False, subject: str = "") -> None:
        """Write one self-contained HTML page with the verdict, tables, plots and diagnostics.

        A ``brief`` one, which is far quicker to write, draws only the ranking and the best model.
        A ``subject``, such as the name of the data, starts the title.
        """
        from bayescv.report.page import write_page

        kept = {name: result._with_binary_pairs() for name, result in self.results.items()}
        write_page(path, self._ranking, self._results[self.best]._diagnoses, kept, brief, subject)

    @cached_property
    def _verdict(self) -> Verdict:
        return judge(self._ranking)

    @cached_property
    def _weights(self) -> pd.DataFrame:
        return mixing_weights(self._ranking)

    def _summaries(self) -> list[summary.Summary]:
        return [summary.of_comparison(self._ranking), *evidence.of_comparison(self._ranking)]


def _check_results(results: object) -> None:
    if not isinstance(results, Mapping):
        raise BayesCVError(f"Give a dict of name to CVResult, not a {type(results).__name__}.")
    for name, result in results.items():
        if not isinstance(result, CVResult):
            raise BayesCVError(
                f"{name!r} is a {type(result).__name__}, not a CVResult. Use bayescv.compare for "
                "models that have not been cross-validated yet."
            )
