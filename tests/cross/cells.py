"""A cell of the cross is one spelling of a model under one design. This checks it, unsampled."""

from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np
import pytest

import bayescv as bcv
from bayescv.api.candidates import check, plan_for, read
from bayescv.backend.graphs import Interpreted
from tests.cross.truths import A, B, N, S


def _forecasts(**options):
    return lambda d: bcv.LeaveFutureOut(
        d["time"].nunique() // 2, time=d["time"].to_numpy(), **options
    )


DESIGNS = {
    "rows": lambda d: bcv.LeaveOneOut(),
    "folds": lambda d: bcv.KFold(3),
    "groups": lambda d: bcv.LeaveGroupOut(d["firm"].to_numpy()),
    "one step": _forecasts(),
    "three steps": _forecasts(horizon=3),
    "gap": _forecasts(gap=2),
    "window": _forecasts(window=5),
}
CLASS_OF_ONE = -1
# Where values are integrated out: the draws at the one point, and the error of the quadrature.
DRAWS, ROUGH = 100, 0.02


@dataclass(frozen=True)
class Refusal:
    """Words of the message, and the cure that it names: a design, a spelling or both."""

    words: str
    design: str | None = None
    spelling: str | None = None


@dataclass(frozen=True, eq=False)
class Spelling:
    """One way to write a base model.

    ``write`` takes the frame and returns the candidate, which gets ``data=`` if ``is_recipe``.
    ``arrange`` reorders the base model's frame or makes gaps in it. ``refusals`` are by design.
    ``blind`` are the designs under which it has a log score but no predictions. ``log_slope``
    gives each row's Jacobian, which a fit to a transformed response leaves out. One that
    ``is_brief`` gets few designs: once it has been read, it is the same as some other spelling.
    """

    base: object
    write: object
    is_recipe: bool = False
    arrange: object = lambda d: d
    refusals: dict = field(default_factory=dict)
    blind: tuple = ()
    is_brief: bool = False
    point: object = lambda d: {"a": A, "b": B, "s": np.log(S)}
    has_known_prior: bool = True
    log_slope: object = lambda d, train: np.zeros(len(d))

    def but(self, **changes):
        return replace(self, **changes)


@dataclass(frozen=True)
class Numbers:
    """What a fold's sampler and its estimators would see at the fixed parameters."""

    sampled: float
    prior: float
    known: float
    scores: np.ndarray
    rows: np.ndarray
    means: np.ndarray


def _row_to_replace(d):
    """Pick a row that every design holds out, and that later rows may read."""
    return int(np.flatnonzero(d.index == N - 4)[0])


@lru_cache(maxsize=6)
def _read(spelling, is_replaced):
    d = spelling.arrange(spelling.base.frame).copy()
    if is_replaced:
        old = d.loc[N - 4, "y"]
        d.loc[N - 4, "y"] = old + 2.5 if d["y"].dtype.kind == "f" else int(old == 0)
    arguments = (d, "y") if spelling.is_recipe else ()
    return d, read(spelling.write(d), *arguments)


def _checked(spelling, design, is_replaced=False):
    d, reading = _read(spelling, is_replaced)
    return d, check(None, reading, plan_for(reading, DESIGNS[design](d)), "auto")


def _point(spelling, d, inputs):
    return np.hstack([spelling.point(d)[parameter.name] for parameter in inputs.parameters])


def _given(spelling, design, d, plan, train):
    """Return the rows that are conditioned on: those that the model drops, or that are too old."""
    given = d["y"].notna().to_numpy() & ~plan.usable
    if design == "window" and spelling.base.remembers:
        given |= plan.time < plan.time[train].min()
    return given


def _numbers(spelling, d, checked, fold):
    plan, model = checked.plan, checked.source.model
    target, units = checked.source.target(plan.train(fold)), plan.scored.take(plan.scorings(fold))
    likelihood, inputs = model.likelihood, model.likelihood.inputs
    point = _point(spelling, d, inputs)
    symbols = [*inputs.symbols, *inputs.data.values(), likelihood.weights]
    arguments = [*inputs.split(point), *inputs.values(target.data), likelihood.weights_of(target)]
    (sampled,) = Interpreted(symbols, [likelihood.density])(*arguments)
    densities = model.evaluate(point[None], target, units)
    forecasts = model.forecast(point[None], target, units, 1, 0)
    rows = np.hstack([np.empty(0, int), *(each.row for each in forecasts)])
    means = np.hstack([[], *(each.expectation[0, :, CLASS_OF_ONE] for each in forecasts)])
    return Numbers(
        sampled, densities.prior[0], densities.known[0], densities.scores[0], rows, means
    )


def _assert_true(spelling, design, d, plan, fold, got):
    base, train = spelling.base, plan.train(fold)
    given = _given(spelling, design, d, plan, train)
    known = train | given

    def log_density(rows):
        return base.log_density(d, rows, train)

    fitted = got.known + np.asarray(spelling.log_slope(d, train))[train].sum()
    assert fitted == pytest.approx(log_density(known) - log_density(given), abs=1e-6)
    assert got.sampled == pytest.approx(got.prior + got.known, abs=1e-6)
    if spelling.has_known_prior:
        assert got.prior == pytest.approx(base.prior(d, train), abs=1e-6)
    units = [np.isin(np.arange(len(d)), plan.scored[k]) for k in plan.scorings(fold)]
    scores = [log_density(known | unit) - log_density(known) for unit in units]
    np.testing.assert_allclose(got.scores, scores, atol=1e-6)
    if (means := base.mean(d, known, train)) is not None:
        is_predicted = ~np.isnan(got.means)
        assert design in spelling.blind or (is_predicted.all() and len(got.rows))
        np.testing.assert_allclose(
            got.means[is_predicted], means[got.rows[is_predicted]], atol=1e-6
        )


def _assert_on_average(values, truth):
    error = values.std(axis=0) / np.sqrt(DRAWS)
    assert (np.abs(values.mean(axis=0) - truth) < 4.5 * error + ROUGH).all()


def _assert_integrated(spelling, design, d, checked, fold):
    """Check a fold that integrates values out, with exact draws of any that a fit would sample."""
    base, plan, model = spelling.base, checked.plan, checked.source.model
    train, units = plan.train(fold), plan.scored.take(plan.scorings(fold))
    target, likelihood = checked.source.target(train), model.likelihood
    given = _given(spelling, design, d, plan, train)
    known, point = train | given, _point(spelling, d, likelihood.inputs)
    draws, truth = np.tile(point, (DRAWS, 1)), partial(base.log_density, d, train=train)
    if carried := list(getattr(likelihood, "carried", ())):
        elements = likelihood.joint.elements[carried]
        rows = np.where(elements < 0, carried, likelihood.rows[elements])
        offsets = base.draws(d, known, train, DRAWS)[:, rows] - likelihood.joint.y[carried]
        draws = np.hstack([draws, offsets / likelihood.spread])
    got = model.evaluate(draws, target, units)
    if not carried:
        assert got.known[0] == pytest.approx(truth(known) - truth(given), abs=ROUGH)
        assert got.prior[0] == pytest.approx(base.prior(d, train), abs=1e-6)
    scores = [truth(known | np.isin(np.arange(len(d)), units[k])) for k in range(len(units))]
    _assert_on_average(np.exp(got.scores - scores + truth(known)), 1)
    (forecast,) = model.forecast(draws, target, units, 1, 0)
    means = base.mean(d, known, train)[forecast.row]
    _assert_on_average(forecast.expectation[..., CLASS_OF_ONE], means)


def assert_right(spelling, design):
    """Compare some folds with NumPy, and one with itself after a held-out response is replaced."""
    d, checked = _checked(spelling, design)
    plan, row = checked.plan, _row_to_replace(d)
    holding = next(fold for fold in range(plan.n_folds) if row in plan.test_rows(fold))
    if checked.source.model.has_dear_predictions:
        for fold in {min(1, holding), holding}:
            _assert_integrated(spelling, design, d, checked, fold)
        return
    folds = {fold: _numbers(spelling, d, checked, fold) for fold in {0, holding, plan.n_folds - 1}}
    for fold, got in folds.items():
        _assert_true(spelling, design, d, plan, fold, got)
    before, after = folds[holding], _numbers(spelling, *_checked(spelling, design, True), holding)
    assert after.sampled == pytest.approx(before.sampled, abs=1e-8)
    np.testing.assert_allclose(after.means, before.means, atol=1e-7)


def assert_refused(spelling, design, words):
    with pytest.raises(bcv.BayesCVError, match=words):
        _checked(spelling, design)
