"""Files that an earlier release wrote must stay readable, so never regenerate the fixtures.

version_1.nc is the result.nc of:
bayescv run models/eight_schools/study.toml --out DIR

version_2.nc is `version_2_comparison()`, as bayescv 0.2.0 saved it.
"""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import bayescv as bcv
from bayescv.storage.migrations import VERSION
from bayescv.teaching import ConjugateRegression
from tests.storage.test_files import assert_same


def version_2_comparison():
    x = np.linspace(-1, 1, 12)
    y = x + np.sin(40 * x)
    cv = bcv.LeaveFutureOut(4, horizon=2, gap=1)
    models = {"flat": np.vander(x, 1), "line": np.vander(x, 2)}
    return bcv.compare({k: ConjugateRegression(X, y).cross_validate(cv) for k, X in models.items()})


def test_a_file_of_format_version_1_is_read_and_ranked_anew():
    comparison = bcv.load(Path(__file__).with_name("version_1.nc"))
    result = comparison.results["hierarchical"]
    assert result.pointwise.index.tolist() == list("ABCDEFGH")
    assert result.predictions["y"].tolist() == [28, 8, -3, 7, -1, 1, 18, 12]
    # The true leave-one-out score of this model, by quadrature, is -30.74 to within 0.01.
    assert result.elpd == pytest.approx(-30.74, abs=0.01 + 4 * result.mcse)
    errors = result.predictions["y"] - result.predictions["mean"]
    squared = comparison.rank("squared").loc["hierarchical", "loss"]
    assert squared == pytest.approx((errors**2).mean())


def test_a_file_of_format_version_2_gives_the_numbers_of_a_new_run():
    old, new = bcv.load(Path(__file__).with_name("version_2.nc")), version_2_comparison()
    for name, result in old.results.items():
        # Version 2 did not record what gave the order in time.
        assert_same(result.record.plan, replace(new.results[name].record.plan, time_source=None))
    for loss in ("log", "crps"):
        pd.testing.assert_frame_equal(old.rank(loss), new.rank(loss))


@pytest.mark.parametrize(("version", "release"), [(1, "0.1.0"), (2, "0.2.0")])
def test_the_migration_keeps_every_array_and_the_result_saves_anew(version, release, tmp_path):
    old_path, new_path = Path(__file__).with_name(f"version_{version}.nc"), tmp_path / "new.nc"
    comparison = bcv.load(old_path)
    comparison.save(new_path)
    for name, result in bcv.load(new_path).results.items():
        assert_same(result.record, comparison.results[name].record)
        assert (result.record.run.scoring, result.record.plan.sites) == ((), None)
        assert result.record.run.versions["bayescv"] == release
    with h5py.File(old_path) as old, h5py.File(new_path) as new:
        assert (old.attrs["format_version"], new.attrs["format_version"]) == (version, VERSION)
        for group in ("model_0", "model_1"):
            for name, array in old[group].items():
                np.testing.assert_array_equal(new[group][name][...], array[...], strict=True)
