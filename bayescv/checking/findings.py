"""Look through the held-out residuals for what a model misses, and say what to try.

Each column gets a few tests, and reports the strongest. Its p-value is multiplied by the number of
its tests and by the number of columns (Bonferroni), so a right model has a finding anywhere in at
most about one data set in twenty.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats, which is slow, only on use.
from scipy.special import ndtri

from bayescv.checking import columns
from bayescv.checking.contrasts import NO_EVIDENCE, Departures, Evidence, quantile_bins
from bayescv.checking.residuals import MEAN_SIZE, Residuals, residuals_of
from bayescv.comparison.distributions import Numbers, distributions
from bayescv.comparison.evaluation import leads
from bayescv.comparison.uncertainty import clusters
from bayescv.errors import BayesCVError
from bayescv.records import Record, quantile_levels

LEVEL = 0.05
PREDICTION = "prediction"
_BINS = 6  # Enough to show a step or a wave that a parabola misses.
_MOST_CLASSES = 8  # Of a nominal response, the commonest are checked.
# Below this, a prediction varies so little that its tie to its own residual could pass for a trend.
_LEAST_SIGNAL = 10
_FOLLOWS = 0.7  # At this correlation a column accounts for half of the prediction's variance.
_TAIL = 0.01
# Simulated PIT values can be out by this share on average, which enough rows would detect.
_NOISE_IN_WIDTH, _NOISE_IN_TAIL = 0.02, 0.25
_FEWEST_ROWS = 10


@dataclass(frozen=True)
class _Test:
    """What was looked for, the evidence for it, and the sentence to show if that is enough."""

    check: str
    evidence: Evidence
    sentence: str


@dataclass(frozen=True)
class _Aspect:
    """One way for predictions to be wrong, with the words for a positive and a negative value.

    ``sensitivity`` is how far a change in the linear predictor moves each value, if that varies.
    """

    check: str
    departures: Departures
    subject: str
    words: tuple[str, str]
    sensitivity: np.ndarray | None = None

    def says(self, z: float) -> str:
        return f"{self.subject} {self.words[int(z < 0)]}"


def diagnose(record: Record, frame: pd.DataFrame | None, response: str | None) -> pd.DataFrame:
    """Return the table of `CVResult.diagnose`, given the frame's row for each of the record's."""
    residuals = residuals_of(record, response)
    if len(residuals.entries) < _FEWEST_ROWS:
        raise BayesCVError(
            f"Residuals need at least {_FEWEST_ROWS} held-out observations to show a pattern, and "
            f"there are {len(residuals.entries)}."
        )
    aspects, plan = _aspects(residuals), record.plan
    frame = pd.DataFrame() if frame is None else frame.iloc[residuals.row].infer_objects()
    outcomes = [residuals.y.astype(float), 1.0 * residuals.predictive.censored.any(axis=0)]
    outcomes[1] = outcomes[1][residuals.entries]
    skipped = columns.ignored(frame, outcomes, keeps_order=plan.predicts == "future")
    tests = {
        name: list(_of_column(str(name), frame[name], aspects))
        for name in frame
        if name not in skipped
    }
    own = {PREDICTION: list(_overall(residuals, aspects))}
    if not _a_predictor_stands_out(residuals, frame, tests):
        own[PREDICTION] += _of_prediction(residuals, aspects)
    own |= _of_design(residuals, aspects, frame)
    tests |= {f"({name})" if name in frame else name: each for name, each in own.items()}
    tests = {name: each for name, each in tests.items() if each}
    rows = {}
    for name, each in tests.items():
        best = min(each, key=lambda test: (test.evidence.p, -abs(test.evidence.z)))
        p = best.evidence.p * len(each) * len(tests)
        rows[name] = (best.check, p, best.sentence if p < LEVEL else "", -abs(best.evidence.z))
    rows |= {name: (f"ignored: {why}", np.nan, "", 0.0) for name, why in skipped.items()}
    labels = pd.Index(list(rows), name="column", tupleize_cols=False)
    table = pd.DataFrame(list(rows.values()), labels, ["check", "p_value", "finding", "order"])
    table = table.sort_values(["p_value", "order"]).drop(columns="order")
    return table.assign(p_value=table["p_value"].clip(upper=1))


def diagnoses(record: Record) -> dict[str, pd.DataFrame]:
    """Diagnose every response that can be, or return what was saved if the frame is not at hand."""
    if record.data is None and record.diagnoses is not None:
        return record.diagnoses
    found = {}
    for response in record.responses:
        try:
            found[response.name] = diagnose(record, record.data, response.name)
        except BayesCVError:
            continue  # It has no residuals, or too few.
    return found


def sentences(tables: dict[str, pd.DataFrame]) -> list[str]:
    """List the findings of `diagnoses`, naming the response if there are several."""
    return [
        f"For {name}, {finding}" if len(tables) > 1 else finding[0].upper() + finding[1:]
        for name, table in tables.items()
        for finding in table["finding"]
        if finding
    ]


def departures(residuals: Residuals, values: np.ndarray) -> Departures:
    """Prepare a value for each residual for testing."""
    return Departures(values, residuals.unit, residuals.prediction, residuals.record.plan)


def _aspects(residuals: Residuals) -> list[_Aspect]:
    response, level = residuals.predictive.response, ("too low", "too high")
    if response.kind in ("binary", "nominal"):
        chances, y = residuals.predictive.expectation[residuals.entries], residuals.y.astype(int)
        is_binary = response.kind == "binary"
        return [
            _Aspect(
                "shift",
                departures(residuals, (y == code) - chances[:, code]),
                "predictions are" if is_binary else f"the chance of {response.classes[code]!r} is",
                level,
            )
            for code in ([1] if is_binary else np.argsort(-np.bincount(y))[:_MOST_CLASSES])
        ]
    width = ("too narrow", "too wide")
    return [
        _Aspect(
            "shift",
            departures(residuals, residuals.shift),
            "predictions are",
            level,
            _sensitivity(residuals),
        ),
        _Aspect("spread", departures(residuals, residuals.spread), "predictions are", width),
    ]


def _sensitivity(residuals: Residuals) -> np.ndarray | None:
    """Return a count's mean over its standard deviation: large counts show a ratio best."""
    mean = residuals.prediction
    if residuals.predictive.response.kind != "count" or residuals.uses_median or mean.min() <= 0:
        return None
    low, high = distributions(residuals.predictive).quantiles(np.array([0.025, 0.975])).T
    # The quantiles of small counts are coarse, so the Poisson's variance is the least allowed.
    return mean / np.sqrt(np.fmax(((high - low)[residuals.entries] / 4) ** 2, mean))


def _of_column(name: str, column: pd.Series, aspects: list[_Aspect]) -> Iterator[_Test]:
    advice = {
        "shift": f"Try adding {name} to the model.",
        "curve": f"Try a spline or a transform of {name}.",
        "spread": f"Let the spread depend on {name}.",
    }
    if not columns.is_measured(column):
        codes, labels = columns.as_labels(column)
        yield from _of_subgroups(name, codes, labels, aspects, advice)
        return
    values = columns.as_numbers(column)
    yield from _of_trends(name, values, aspects, advice)
    known = ~np.isnan(values)
    codes, labels = columns.as_labels(column)
    if len(labels) > _BINS:
        bins = np.full(len(values), -1)
        bins[known] = quantile_bins(values[known], _BINS)
        order = np.argsort(values)[: known.sum()]
        ends = np.cumsum(np.bincount(bins[known]))
        lows, highs = (map(_short, column.array[order[at]]) for at in ([0, *ends[:-1]], ends - 1))
        ranges = [a if a == b else f"from {a} to {b}" for a, b in zip(lows, highs, strict=True)]
        yield from _of_subgroups(name, bins, ranges, aspects, advice | {"shift": advice["curve"]})
    # Numbers that repeat may be codes for groups.
    if 2 < len(labels) <= max(known.sum() / 3, _BINS):
        advice["shift"] = f"Try {name} as a factor, or an effect for each of its values."
        yield from _of_subgroups(name, codes, labels, aspects, advice)


def _short(value: object) -> str:
    value = float(value) if isinstance(value, np.floating) else value
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    return str(value).removesuffix(" 00:00:00")


def _of_trends(
    name: str, values: np.ndarray, aspects: list[_Aspect], advice: dict[str, str]
) -> Iterator[_Test]:
    shapes = _shapes(values)
    for aspect in aspects:
        line, bend = _contrasts(shapes, ~np.isnan(values), aspect.sensitivity)
        found = aspect.departures.trend(line)
        sentence = f"{aspect.says(found.z)} where {name} is high. {advice[aspect.check]}"
        yield _Test(aspect.check, found, sentence)
        if aspect.check == "shift" and bend.any():
            found = aspect.departures.trend(bend)
            where = f"where {name} is low or high, and {aspect.words[int(found.z > 0)]} between"
            yield _Test("curve", found, f"{aspect.says(found.z)} {where}. {advice['curve']}")


def _shapes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a line and a bend in a covariate's known values, which no few can dominate."""
    x = values[~np.isnan(values)]
    x = x / np.abs(x).max()
    line = np.clip(x, *np.quantile(x, [0.01, 0.99]))
    bend = np.clip(ndtri(scipy.stats.rankdata(x) / (len(x) + 1)), -2.5, 2.5) ** 2
    return line if np.ptp(line) else x, bend


def _contrasts(
    shapes: tuple[np.ndarray, np.ndarray], known: np.ndarray, sensitivity: np.ndarray | None
) -> np.ndarray:
    """Return what a line adds to a constant, and what a bend adds to both.

    They are zero where the covariate is missing, and the bend is zero if it has only two values.
    """
    scale = np.ones(known.sum()) if sensitivity is None else sensitivity[known]
    weights, contrasts = scale**2 / np.sum(scale**2), np.zeros((2, len(known)))
    line, bend = (each - weights @ each for each in shapes)
    line /= np.sqrt(weights @ line**2) or 1
    bend -= line * (weights @ (line * bend))
    contrasts[:, known] = scale * line, scale * bend * (bend.std() > 1e-8)
    return contrasts


def _of_subgroups(
    name: str,
    codes: np.ndarray,
    labels: pd.Index | list[str],
    aspects: list[_Aspect],
    advice: dict[str, str],
) -> Iterator[_Test]:
    for aspect in aspects:
        overall, one, code = aspect.departures.levels(codes)
        sentence = f"{aspect.says(one.z)} where {name} is {_short(labels[code])}"
        if overall.p < one.p and len(labels) > 2:
            sentence += f", and err at other values of {name} too"
        best = min(one, overall, key=lambda each: each.p)
        check = "subgroup" if aspect.check == "shift" else aspect.check
        yield _Test(check, replace(best, p=2 * best.p), f"{sentence}. {advice[aspect.check]}")


def _a_predictor_stands_out(residuals: Residuals, frame: pd.DataFrame, tests: dict) -> bool:
    """Say whether a column that the prediction follows has a finding.

    The prediction would show the same pattern, and the column says better what to change.
    """
    for name, each in tests.items():
        if min(test.evidence.p for test in each) * len(each) * (len(tests) + 1) < LEVEL:
            ranks = pd.DataFrame({0: columns.as_numbers(frame[name]), 1: residuals.prediction})
            if abs(ranks.corr("spearman").to_numpy()[0, 1]) > _FOLLOWS:
                return True
    return False


def _of_prediction(residuals: Residuals, aspects: list[_Aspect]) -> Iterator[_Test]:
    """Test for trends in the prediction itself.

    A row's own value pushes its held-out prediction one way, and its in-sample prediction the
    other. So a trend counts only as far as both show it.
    """
    if residuals.signal < _LEAST_SIGNAL or residuals.predictive.response.kind == "nominal":
        return
    advice = {
        "shift": "Check the priors, which may shrink the effects too much or too little.",
        "curve": "Try another link, a transform of the response, or an interaction.",
        "spread": "Try a family whose spread changes with its mean, or a transformed response.",
    }
    ends = [
        each for each in (residuals.centre + residuals.tie, residuals.in_sample) if each is not None
    ]
    found = [_of_trends("the prediction", each, aspects, advice) for each in ends]
    by_end = [{test.check: test for test in tests} for tests in found]
    for check in by_end[0]:
        tests = [each[check] for each in by_end if check in each]
        weaker = min(tests, key=lambda test: abs(test.evidence.z))
        agree = len(tests) == len(ends) and all(t.evidence.z * weaker.evidence.z > 0 for t in tests)
        yield weaker if agree else replace(weaker, evidence=NO_EVIDENCE)


def _overall(residuals: Residuals, aspects: list[_Aspect]) -> Iterator[_Test]:
    """Test the level, the width and the tails of all the predictions, and the zeros of counts."""
    kind = residuals.predictive.response.kind
    for aspect in aspects:
        found = aspect.departures.mean()
        if aspect.check == "shift":
            advice = "Check the prior of the intercept, the family, and any drift over time."
        elif abs(aspect.departures.values.mean()) < _NOISE_IN_WIDTH * MEAN_SIZE:
            found, advice = NO_EVIDENCE, ""
        elif kind == "count" and found.z > 0:
            advice = "Try an overdispersed family, such as the negative binomial."
        else:
            advice = "Check the prior of the spread, or try a family with other tails."
        yield _Test(aspect.check, found, f"{aspect.says(found.z)} on the whole. {advice}")
    if kind in ("binary", "nominal"):
        return
    tails = {
        "lowest": residuals.share_below(_TAIL),
        "highest": 1 - residuals.share_below(1 - _TAIL),
    }
    for side, inside in tails.items():
        found = departures(residuals, inside - _TAIL).count(np.full(len(inside), _TAIL))
        sentence = (
            f"{inside.mean():.1%} of the observations are in the {side} {_TAIL:.0%} of their "
            "predictions. Try a family with a longer tail, or look for errors in the data."
        )
        is_excess = inside.mean() > (1 + _NOISE_IN_TAIL) * _TAIL
        yield _Test("tails", found if is_excess else NO_EVIDENCE, sentence)
    if kind == "count" and residuals.y.min() >= 0 and not residuals.predictive.censored.any():
        yield _of_zeros(residuals)


def _of_zeros(residuals: Residuals) -> _Test:
    forecast, is_zero = distributions(residuals.predictive), residuals.y == 0
    assert isinstance(forecast, Numbers)
    chances = 1 - forecast.survival(0)[residuals.entries]
    chances[is_zero] = residuals.bounds[1][is_zero]
    found = departures(residuals, is_zero - chances).count(chances)
    # The chance of a zero is read from the stored quantiles, to within half of their spacing.
    levels = quantile_levels(forecast.grid.shape[1])
    spacing = np.interp(chances, levels, np.gradient(levels))
    if abs(np.mean(is_zero - chances)) < np.mean(spacing * ~is_zero) / 2:
        found = NO_EVIDENCE
    advice = "a zero-inflated, hurdle or overdispersed" if found.z > 0 else "a hurdle or truncated"
    sentence = f"there are {is_zero.sum():,} zeros, and the model expects {chances.sum():,.0f}."
    return _Test("zeros", found, f"{sentence} Try {advice} family.")


def _of_design(
    residuals: Residuals, aspects: list[_Aspect], frame: pd.DataFrame
) -> dict[str, list[_Test]]:
    """Test the held-out groups, unless a column stands for them, and the leads of forecasts."""
    record, predictive = residuals.record, residuals.predictive
    plan = record.plan
    if plan.predicts == "group" and plan.cluster is None:
        codes, units = pd.factorize(clusters(plan)[residuals.unit])
        if any(np.array_equal(columns.as_labels(frame[name])[0], codes) for name in frame):
            return {}
        advice = {
            "shift": "Try a predictor of groups, or longer tails for their effects.",
            "spread": "Let the spread vary by group.",
        }
        return {
            "group": list(_of_subgroups("the group", codes, plan.labels[units], aspects, advice))
        }
    steps = leads(plan, predictive)
    if steps is None or not np.ptp(steps):
        return {}
    entries = np.flatnonzero(~np.isnan(predictive.pit).any(axis=1))
    advice = dict.fromkeys(["shift", "curve"], "Try a trend, or a longer memory.")
    advice["spread"] = "Check how fast the model lets its errors build up."
    at_every_lead = _aspects(Residuals(record, predictive, entries))
    return {"lead": list(_of_trends("the lead", 1.0 * steps[entries], at_every_lead, advice))}
