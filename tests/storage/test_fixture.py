"""Files that an earlier release wrote must stay readable, so never regenerate the fixture.

version_1.nc is the result.nc of:
bayescv run models/eight_schools/study.toml --out DIR
"""

from pathlib import Path

import pytest

import bayescv as bcv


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
