"""Cross-validate one model, or compare several."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayescv.api.candidates import Candidates, Columns, by_cell, check, needs_cells, plan_for, read
from bayescv.engine.execution.workers import open_session
from bayescv.engine.options import Options, Sampler
from bayescv.errors import BayesCVError, ReliabilityWarning, naming, require
from bayescv.results import Comparison, CVResult


def cross_validate(
    model: Any,
    cv: Any = None,
    *,
    data: pd.DataFrame | None = None,
    response: Columns = None,
    evidence: bool = False,
    method: str = "auto",
    tolerance: float | None = None,
    sampler: Sampler | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool = True,
) -> CVResult:
    """Score how well a model predicts data that it was not fitted to.

    Parameters
    ----------
    model : formula, function, PyMC or Bambi model, External or Candidate
        A model need not have been sampled, and it is not changed. A function ``f(d)`` or
        ``f(d, train)`` takes a DataFrame and returns a model or a ``Candidate``. Whatever it
        computes from the response is computed again from each fold's training rows.
    cv : design, scikit-learn splitter or list of (train, test), optional
        By default, ``LeaveOneOut()``.
    data : pandas.DataFrame, optional
        The rows, which formulas and functions need. A design may then name columns, and results
        carry the frame's index. It is not changed.
    response : str or list of str, optional
        The columns to predict, on whose scale scores and predictions are. By default a formula's
        own, or the one column that a function's model observes.
    evidence : bool
        Also estimate the log marginal likelihood of all the rows, as ``CVResult.evidence``. It
        needs a proper prior that was not learnt from the response, and changes no score.
    method : {"auto", "exact", "psis"}
        ``"exact"`` refits every fold. ``"psis"`` is ArviZ's Pareto smoothed importance sampling
        (PSIS), which never refits. ``"auto"`` starts from PSIS, checks it, and integrates or refits
        wherever it falls short.
    tolerance : float, optional
        The Monte Carlo standard error of the total elpd to reach, in nats. By default the aim is
        0.5, but once the error is under 1, more precision may at most double the cost.
    sampler : Sampler, optional
        The numbers of draws and chains, and other settings for every fit.
    seed : int, optional
        By default one is drawn, or taken from the checkpoint. The result records it.
    jobs : int, optional
        The number of cores to use. By default, all that the process is allowed.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the fits, one core to each.
    checkpoint : path, optional
        A folder that keeps each fit as it ends. A rerun does only what is missing.
    progress : bool
        Whether to show a progress bar, in a terminal or a notebook.

    Returns
    -------
    CVResult
        The held-out scores and predictions, with their errors and diagnostics.

    Raises
    ------
    BayesCVError
        If the model or the design cannot be scored correctly.

    Warns
    -----
    ReliabilityWarning
        If the result cannot be trusted.
    """
    options = Options(method, tolerance, sampler, seed, jobs, executor, checkpoint, progress)
    require("evidence", evidence, isinstance(evidence, bool | np.bool_), "True or False")
    name = getattr(getattr(model, "model", model), "name", None) or None
    with naming(name):
        if needs_cells(reading := read(model, data, response), cv):
            reading = read(by_cell(model), data, response)
    plan = plan_for(reading, cv)
    checked = check(name, reading, plan, method, is_default=cv is None, evidence=evidence)
    with open_session(options) as session:
        result = checked.cross_validate(session)
    warn_if_unreliable({name: result})
    return result


def compare(
    candidates: Mapping[str, Any],
    cv: Any = None,
    *,
    data: pd.DataFrame | None = None,
    response: Columns = None,
    loss: Any = "log",
    evidence: bool = False,
    method: str = "auto",
    tolerance: float | None = None,
    sampler: Sampler | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool = True,
) -> Comparison:
    """Cross-validate several models on the same folds, and rank them.

    Arguments that are not described here are those of `cross_validate`.

    Parameters
    ----------
    candidates : dict
        Names, each with a model, a formula, a function, an ``External``, a ``Candidate`` or a
        finished ``CVResult``.
    cv : design, scikit-learn splitter or list of (train, test), optional
        By default, the folds of any finished results, and otherwise ``LeaveOneOut()``.
    loss : str, Loss or callable
        The loss that picks the best model. ``Comparison.rank`` tries others with no new fit.

    Returns
    -------
    Comparison
        The ranking and its verdict, with each model's own result.
    """
    options = Options(method, tolerance, sampler, seed, jobs, executor, checkpoint, progress)
    require("evidence", evidence, isinstance(evidence, bool | np.bool_), "True or False")
    models, fresh = Candidates(candidates, loss, data, response, cv), {}
    if models.finished and cv is None:
        plan = next(iter(models.finished.values())).record.plan
    elif models.readings:
        plan = plan_for(models.first, cv, models.readings.values())
    else:
        raise BayesCVError(
            "Finished results keep their own folds, so cv= has no use. Leave it out."
        )
    is_default = cv is None and not models.finished
    if checked := models.check(plan, method, is_default=is_default, evidence=evidence):
        with open_session(options) as session:
            fresh = {name: each.cross_validate(session) for name, each in checked.items()}
    warn_if_unreliable(fresh)
    return models.comparison(fresh)


def warn_if_unreliable(results: Mapping[Any, CVResult]) -> None:
    """Warn once, at the user's call, for all the results that cannot be trusted."""
    sentences = []
    for name, result in results.items():
        of = "" if name is None else f" for {name!r}"
        if not result.reliable:
            sentences.append(
                f"The result{of} is unreliable. {' '.join(result.record.run.problems)}"
            )
        if (evidence := result.record.evidence) and not evidence.reliable:
            sentences.append(f"The evidence{of} is unreliable. {' '.join(evidence.problems)}")
    if sentences:
        warnings.warn("\n".join(sentences), ReliabilityWarning, stacklevel=3)
