import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from bayescv import BayesCVError, CustomSplit, Holdout, KFold, LeaveOneOut
from bayescv.splits import make_plan, plan_test

XY = np.random.default_rng(0).uniform(0, 4, (60, 2))
DATA = pd.DataFrame({"x": XY[:, 0], "y": XY[:, 1], "plot": np.arange(60) // 3, "word": "a"})
EVERY_ROW = np.ones(60, bool)


def lay_out(cv, data=DATA, usable=None):
    usable = np.ones(len(data), bool) if usable is None else usable
    return make_plan(cv, data.index, usable, data=data)


def assert_trains_beyond(plan, distances, buffer):
    for fold in range(plan.n_folds):
        beyond = distances[plan.test_rows(fold)].min(axis=0) > buffer
        np.testing.assert_array_equal(plan.train(fold), beyond & plan.usable)


@pytest.mark.parametrize(
    "cv",
    [
        LeaveOneOut(coordinates=["x", "y"], buffer=0.7),
        LeaveOneOut(9, coordinates=XY, buffer=0.7),
        KFold(5, coordinates=DATA[["x", "y"]], buffer=0.7),
        KFold(4, coordinates=XY.tolist(), buffer=0.7, repeats=2),
        KFold(9, coordinates=("x", "y"), buffer=0.7, groups="plot"),
    ],
)
def test_exactly_the_rows_beyond_the_buffer_train(cv):
    plan = lay_out(cv, usable=np.arange(60) != 7)
    assert_trains_beyond(plan, cdist(XY, XY), 0.7)
    assert "buffer of 0.7" in plan.design


def test_the_globe_has_great_circles_across_the_date_line_and_the_pole():
    rng = np.random.default_rng(1)
    places = np.c_[rng.uniform(-180, 180, 60), rng.uniform(50, 90, 60)]
    km = 6371.0088 * haversine_distances(np.radians(places[:, ::-1]))
    for cv in (LeaveOneOut, KFold):
        assert_trains_beyond(lay_out(cv(coordinates=places, buffer=2000, degrees=True)), km, 2000)


def test_one_coordinate_serves_for_time_and_rounding_does_not_move_the_edge():
    steps = np.arange(60)
    data = DATA.assign(t=steps * 0.1, day=pd.date_range("2020-01-01", periods=60))
    for name, buffer in [("t", 0.3), ("day", 3), ("day", pd.Timedelta(hours=72))]:
        plan = lay_out(LeaveOneOut(coordinates=name, buffer=buffer), data)
        assert_trains_beyond(plan, abs(steps[:, None] - steps), 3)


def test_a_buffer_of_zero_drops_the_rows_at_the_same_place():
    assert lay_out(LeaveOneOut(coordinates="plot")).leaves_one_out
    assert set(lay_out(LeaveOneOut(coordinates="plot", buffer=0)).train_sizes) == {57}


def test_blocks_follow_clusters_whatever_the_order_of_the_rows():
    cluster = np.arange(60) % 4
    places = XY + 50 * np.c_[cluster % 2, cluster // 2]
    plan = lay_out(KFold(4, coordinates=places))
    assert [len(set(cluster[plan.test_rows(fold)])) for fold in range(4)] == [1] * 4
    forwards, backwards = (lay_out(KFold(6, coordinates=XY[::way])) for way in (1, -1))
    for fold in range(6):
        assert set(forwards.test_rows(fold)) == set(59 - backwards.test_rows(fold))


def test_blocks_keep_groups_whole():
    plan = lay_out(KFold(4, coordinates=XY, groups="plot"))
    assert (pd.Series(plan.fold).groupby(plan.scored.values // 3).nunique() == 1).all()


def test_a_design_is_a_value_and_own_folds_stay_as_given():
    cv = LeaveOneOut(coordinates=["x", "y"], buffer=1)
    assert cv == LeaveOneOut(coordinates=("x", "y"), buffer=1.0) != LeaveOneOut(coordinates="x")
    assert "coordinates=['x', 'y']" in repr(cv)
    own = lay_out(CustomSplit(cv.split(DATA), coordinates=["x", "y"]))
    assert own.fingerprint == lay_out(cv).fingerprint
    np.testing.assert_array_equal(own.sites.coordinates, XY)


def test_a_row_that_takes_no_part_needs_no_place():
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 7))
    assert (
        lay_out(KFold(3, coordinates=["x", "y"], buffer=0.2), data, DATA.index != 7).n_units == 59
    )
    with pytest.raises(BayesCVError, match=r"coordinates \(x\) is missing for row 7"):
        lay_out(KFold(3, coordinates=["x", "y"]), data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"buffer": 1}, "Give coordinates"),
        ({"degrees": True}, "Give coordinates"),
        ({"coordinates": XY, "buffer": -1}, "0 or more"),
        ({"coordinates": XY, "buffer": np.nan}, "0 or more"),
        ({"coordinates": XY, "buffer": "1km"}, "0 or more"),
        ({"coordinates": XY, "buffer": pd.Timedelta(days=1)}, "not one column of dates"),
        ({"coordinates": XY, "buffer": 9}, "nothing to train on.*km with degrees=True"),
        ({"coordinates": XY.T}, r"shape \(2, 60\)"),
        ({"coordinates": []}, r"shape \(0,\)"),
        ({"coordinates": ["x", "z"]}, "'z', which data= lacks"),
        ({"coordinates": ["x", "word"]}, "finite numbers"),
        ({"coordinates": np.where(XY > 3.9, np.inf, XY)}, "finite numbers"),
        ({"coordinates": np.ones((60, 2))}, "same place"),
        ({"coordinates": "x", "degrees": True}, "two columns"),
        ({"coordinates": XY * 30, "degrees": True}, "latitude, from -90 to 90"),
        ({"coordinates": XY * 1e5, "degrees": True}, "longitude, from -180"),
        ({"coordinates": pd.DataFrame(XY, columns=["lat", "lon"]), "degrees": True}, "Swap"),
    ],
)
@pytest.mark.parametrize("kind", [LeaveOneOut, KFold])
def test_bad_input_is_refused(kind, options, message):
    with pytest.raises(BayesCVError, match=message):
        lay_out(kind(**options))


def test_blocks_that_cannot_be_made_and_lists_too_long_to_hold_are_refused():
    with pytest.raises(BayesCVError, match="only 20 places"):
        lay_out(KFold(21, coordinates="plot"))
    with pytest.raises(BayesCVError, match="cannot also be stratified"):
        KFold(coordinates=XY, stratify="plot")
    many = pd.DataFrame({"t": np.arange(100_000)})
    with pytest.raises(BayesCVError, match="limit is 100,000,000"):
        lay_out(LeaveOneOut(coordinates="t", buffer=5000), many)
    assert lay_out(LeaveOneOut(subsample=200, coordinates="t", buffer=5000), many).n_units == 200


@pytest.mark.parametrize("kind", [LeaveOneOut, KFold])
def test_the_test_set_of_a_choice_is_one_region_with_the_same_buffer(kind):
    cv = kind(coordinates=["x", "y"], buffer=0.5)
    region, listed = (plan_test(test, cv, DATA.index, EVERY_ROW, data=DATA) for test in (0.2, [3]))
    for plan in (region, listed):
        assert_trains_beyond(plan, cdist(XY, XY), 0.5)
    rows = region.test_rows(0)
    assert any(set(near[:12]) == set(rows) for near in cdist(XY[rows], XY).argsort(axis=1))
    with pytest.raises(BayesCVError, match="cannot be stratified"):
        plan_test(Holdout(0.2, stratify="word"), cv, DATA.index, EVERY_ROW, data=DATA)


def test_the_outer_folds_of_a_spatial_choice_must_be_spatial():
    cv = KFold(3, coordinates=XY, buffer=0.2)
    with pytest.raises(BayesCVError, match="same coordinates"):
        plan_test(KFold(5), cv, DATA.index, EVERY_ROW)
    assert plan_test(KFold(5, coordinates=XY, buffer=0.2), cv, DATA.index, EVERY_ROW).n_folds == 5


def test_a_buffer_in_km_that_covers_a_map_in_degrees_works_with_degrees():
    with pytest.raises(BayesCVError, match="degrees=True"):
        LeaveOneOut(coordinates=XY, buffer=50).get_n_splits(XY)
    assert LeaveOneOut(coordinates=XY, buffer=50, degrees=True).get_n_splits(XY) == len(XY)
