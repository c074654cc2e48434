"""The quadrature of one value's density, against distributions whose totals are known."""

import numpy as np
import pytest
from scipy import stats

from bayescv.backend.joint.supports import Support
from bayescv.backend.joint.tabulation import ACCURACY, Nodes, tabulate

LINE, POSITIVE, SHARE = Support(-np.inf, np.inf), Support(0, np.inf), Support(0, 1)
COUNTS, BINARY = Support(0, np.inf, True), Support(0, 1, True)
N = 200


class Two:
    """An equal mixture of two distributions."""

    def __init__(self, *parts):
        self.parts = parts

    def logpdf(self, y):
        return np.logaddexp(*(log_density(each)(y) for each in self.parts)) - np.log(2)

    def cdf(self, y):
        return sum(each.cdf(y) for each in self.parts) / 2

    def mean(self):
        return sum(each.mean() for each in self.parts) / 2

    def rvs(self, size, random_state):
        return np.hstack([each.rvs(size // 2, random_state) for each in self.parts])


def log_density(law):
    return law.logpmf if hasattr(law, "logpmf") else law.logpdf


CASES = {
    "normal": (stats.norm(579, 2), LINE),
    "Student": (stats.t(3), LINE),
    "Laplace": (stats.laplace(), LINE),
    "modes far apart": (Two(stats.norm(0, 0.05), stats.norm(3, 0.05)), LINE),
    "a spike under a wide mode": (Two(stats.norm(0, 5), stats.norm(1, 0.2)), LINE),
    "gamma": (stats.gamma(0.7), POSITIVE),
    "lognormal": (stats.lognorm(1), POSITIVE),
    "beta": (stats.beta(0.8, 3), SHARE),
    "Poisson": (stats.poisson(2), COUNTS),
    "large counts": (stats.nbinom(4, 0.002), COUNTS),
    "many zeros": (Two(stats.poisson(1e-9), stats.poisson(60)), COUNTS),
    "binary": (stats.bernoulli(0.2), BINARY),
}


def tabulated(law, support, data=None, rows=2):
    data = law.rvs(size=N, random_state=0).astype(float) if data is None else data
    counted = []

    def logs(which, y):
        counted.append(len(y))
        return np.array([log_density(law)(y) + which, log_density(law)(y)][:rows])

    return tabulate(logs, Nodes.around(data, data, support)), sum(counted) / len(data)


@pytest.mark.parametrize("name", CASES)
def test_totals_means_and_draws_are_those_of_the_distribution(name):
    law, support = CASES[name]
    table, _ = tabulated(law, support)
    errors = table.log_totals - np.arange(N)
    assert np.abs(errors).max() < ACCURACY
    assert abs(errors.mean()) < ACCURACY / 5
    draws = table.draws(200, np.random.default_rng(1)).ravel()
    assert np.abs(table.means() - law.mean()).mean() < 0.01 * draws.std()
    levels = np.quantile(draws, [0.05, 0.3, 0.5, 0.7, 0.95], method="nearest")
    np.testing.assert_allclose((draws[:, None] <= levels).mean(axis=0), law.cdf(levels), atol=0.01)


def test_a_normal_takes_few_nodes_however_narrow_it_is_beside_the_data():
    data = np.random.default_rng(0).normal(size=N)
    assert tabulated(stats.norm(), LINE, data, rows=1)[1] < 25
    table, nodes = tabulated(stats.norm(0.3, 1e-3), LINE, data, rows=1)
    np.testing.assert_allclose(table.log_totals, np.arange(N), rtol=0, atol=ACCURACY / 10)
    assert nodes < 60


def test_class_probabilities_are_exact():
    table, _ = tabulated(stats.bernoulli(0.2), BINARY)
    np.testing.assert_allclose(table.probabilities(2), np.tile([0.8, 0.2], (N, 1)))


def test_a_cauchy_has_a_total_but_no_mean():
    table, _ = tabulated(stats.cauchy(), LINE)
    np.testing.assert_allclose(table.log_totals, np.arange(N), rtol=0, atol=ACCURACY)
    assert np.isnan(table.means()).all()


@pytest.mark.parametrize("logs", [lambda y: -y, lambda y: 0 * y, lambda y: np.log(y == y.round(3))])
def test_a_curve_with_no_total_is_given_none(logs):
    data = np.array([0.5, 1.25, 2.0])
    table = tabulate(lambda _, y: logs(y)[None], Nodes.around(data, data, LINE))
    assert np.isnan(table.log_totals).all()
    assert np.isnan(table.draws(2, np.random.default_rng(0))).all()


def test_a_spike_that_is_too_narrow_to_resolve_is_not_passed_over():
    table, _ = tabulated(Two(stats.norm(0, 5), stats.norm(1, 1e-3)), LINE)
    assert not (np.abs(table.log_totals - np.arange(N)) > ACCURACY).any()
