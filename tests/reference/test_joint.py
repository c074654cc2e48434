"""Joint likelihoods, sampled under each kind of design, against quadrature.

BAYESCV_SEEDS=3 repeats each check with more seeds.
"""

import os
from functools import cache

import numpy as np
import pytest

import bayescv as bcv
from bayescv.api.candidates import AlreadyRead, read
from tests.reference.joint_truths import KINDS, PanelAutoregression

N = 24
SEEDS = range(1, 1 + int(os.environ.get("BAYESCV_SEEDS", "1")))
DESIGNS = {
    "rows": lambda truth: bcv.LeaveOneOut(),
    "folds": lambda truth: bcv.KFold(4),
    "groups": lambda truth: bcv.LeaveGroupOut(truth.groups),
    "buffer": lambda truth: bcv.LeaveOneOut(coordinates=np.arange(N), buffer=1.5, subsample=6),
    "three steps": lambda truth: bcv.LeaveFutureOut(
        truth.time.max() // 2, horizon=3, time=truth.time
    ),
    "gap": lambda truth: bcv.LeaveFutureOut(truth.time.max() // 2, gap=2, time=truth.time),
}
FORECASTS = ("three steps", "gap")
CASES = [(k, d, "auto") for k in KINDS for d in DESIGNS if k.is_series or d not in FORECASTS]
CASES += [(kind, "folds", "exact") for kind in KINDS]


@cache
def prepared(kind):
    """Read each model once, so that its designs share their compiled code."""
    truth = kind(N)
    return truth, AlreadyRead(read(truth.candidate()))


def assert_true(truth, result):
    plan, scores, draws = result.record.plan, [], []
    for fold in range(plan.n_folds):
        known = plan.train(fold)
        predictive = truth.predictive(known)
        for rows in (plan.scored[k] for k in plan.scorings(fold)):
            with_unit = known | np.isin(np.arange(truth.n), rows)
            scores.append(truth.log_evidence(with_unit) - truth.log_evidence(known))
            draws += [predictive[:, row] for row in rows]
    scores, pointwise = np.bincount(plan.unit, scores), result.pointwise
    assert result.reliable, result.problems
    # The true scores are good to about 0.01 themselves.
    assert abs(pointwise["elpd"].sum() - scores.sum()) < 4 * result.mcse + 0.01
    assert (abs(pointwise["elpd"] - scores) < 5 * pointwise["mcse"] + 0.01).all()

    draws, held_out = np.array(draws).T, result.predictions
    # The table has another order than the folds. The responses tell its rows apart.
    held_out = held_out.iloc[np.argsort(held_out["y"], kind="stable")]
    draws = draws[:, np.argsort(truth.y[plan.scored.values], kind="stable")]
    # Predictions rest on 400 draws, of which about half are effective. That puts a standard error
    # of up to 0.07 standard deviations on a mean, and of 0.015 on the level of a 5% quantile.
    assert (abs(held_out["mean"] - draws.mean(axis=0)) < 0.28 * draws.std(axis=0)).all()
    for level in 0.05, 0.95:
        below = (draws < held_out[f"q{100 * level:02g}"].to_numpy()).mean(axis=0)
        assert abs(below - level).max() < 0.06
        assert abs(below.mean() - level) < 0.015


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kind", "design", "method"), CASES)
def test_scores_and_predictions_match_quadrature(kind, design, method, seed):
    truth, model = prepared(kind)
    assert_true(
        truth, bcv.cross_validate(model, DESIGNS[design](truth), method=method, seed=seed, jobs=1)
    )


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("design", ["rows", "three steps"])
def test_a_longer_panel_with_gaps_is_integrated(design, seed):
    """One series starts late, one has a gap, and one ends early."""
    truth = PanelAutoregression(56)
    model = truth.candidate(missing=[0, 1, 22, 41])
    assert_true(truth, bcv.cross_validate(model, DESIGNS[design](truth), seed=seed, jobs=1))
