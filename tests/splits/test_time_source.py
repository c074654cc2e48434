"""What gives a forecast its order in time, and the heading that says so."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.model_selection import TimeSeriesSplit

import bayescv as bcv
from bayescv.api.candidates import plan_for, read
from bayescv.splits import make_plan, plan_test
from bayescv.teaching import ConjugateRegression

YEARS = np.array([2003, 2001, 2002, 2000, 2005, 2004])
RANKS = YEARS - 2000
DATES = pd.DatetimeIndex([f"{year}-01-01" for year in YEARS])
FRAME = pd.DataFrame({"when": YEARS, "y": np.random.default_rng(0).normal(size=6)})
WIDE = np.random.default_rng(1).normal(size=(6, 2))


def model(y, **coords):
    with pm.Model(coords=coords) as built:
        pm.Normal("y", pm.Normal("mean"), observed=y, dims=tuple(coords))
    return built


def laid_out(candidate, time, data=None):
    plan = plan_for(read(candidate, data), bcv.LeaveFutureOut(3, time=time))
    return plan.time.tolist(), plan.time_source


@pytest.mark.parametrize(
    ("candidate", "data", "ranks"),
    [
        (model(FRAME["y"], year=YEARS), None, RANKS),
        (model(FRAME["y"], year=YEARS), FRAME, RANKS),
        (lambda d: model(d["y"], year=d["when"]), FRAME, RANKS),
        (model(WIDE, year=YEARS, firm=["a", "b"]), None, RANKS.repeat(2)),
        (model(WIDE.T, firm=["a", "b"], year=YEARS), None, np.tile(RANKS, 2)),
        (model(WIDE, year=YEARS, firm=["a", "b"]), FRAME.assign(year=YEARS), RANKS.repeat(2)),
    ],
)
def test_time_may_name_a_dimension_with_or_without_a_frame(candidate, data, ranks):
    assert laid_out(candidate, "year", data) == (ranks.tolist(), "the dimension 'year'")


def test_dates_on_a_dimension_are_not_overlooked():
    dated = model(FRAME["y"], day=DATES)
    assert laid_out(dated, None) == (RANKS.tolist(), "the dimension 'day'")
    with pytest.raises(bcv.BayesCVError, match="time='day'"):
        laid_out(dated, None, FRAME)
    assert laid_out(dated, "day", FRAME)[0] == RANKS.tolist()
    with pytest.raises(bcv.BayesCVError, match="dimensions are 'day'"):
        laid_out(dated, "date", FRAME)


@pytest.mark.parametrize(
    ("cv", "data", "source"),
    [
        (bcv.LeaveFutureOut(3, time="when"), FRAME, "the column 'when'"),
        (bcv.LeaveFutureOut(3, time=FRAME["when"]), FRAME, "the column 'when'"),
        (
            bcv.LeaveFutureOut(3, time=-FRAME["when"]),
            FRAME,
            "the values given as the time argument",
        ),
        (bcv.LeaveFutureOut(3, time=YEARS), FRAME, "the values given as the time argument"),
        (bcv.LeaveFutureOut(3, time="when"), FRAME.set_index("when"), "the index 'when'"),
        (bcv.LeaveFutureOut(3), FRAME.set_index(DATES), "the index"),
        (bcv.LeaveFutureOut(3), FRAME, "the order of the rows"),
        (TimeSeriesSplit(2), FRAME, "the order of the rows"),
        (bcv.KFold(2), FRAME, None),
    ],
)
def test_a_plan_and_its_test_set_know_what_gave_the_order(cv, data, source):
    rows = data.index, np.ones(6, bool)
    assert make_plan(cv, *rows, data=data).time_source == source
    assert plan_test(0.3, cv, *rows, data=data).time_source == source


def test_the_heading_says_it_after_saving_too(tmp_path):
    y, design = FRAME["y"].set_axis(DATES), bcv.LeaveFutureOut(3)
    results = {
        name: ConjugateRegression(np.vander(RANKS, degree), y, noise=1.0).cross_validate(design)
        for name, degree in {"level": 1, "trend": 2}.items()
    }
    for each in (results["level"], bcv.compare(results)):
        each.save(tmp_path / "saved.nc")
        for shown in (each, bcv.load(tmp_path / "saved.nc")):
            assert "\nTime is taken from the index.\n" in repr(shown)
            assert "Time is taken from the index." in shown._repr_html_()
