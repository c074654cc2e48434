"""The sampler's preconditioner, on normal posteriors whose covariance is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from bayescv.engine.fits.preconditioning import sampler_preconditioner


def fitted(covariance, n_values=1000, has_slopes=True):
    """Return a preconditioner from 320 draws, and the posterior's widths under it."""
    size, precision = len(covariance), np.linalg.inv(covariance)
    chains = np.random.default_rng(0).multivariate_normal(np.zeros(size), covariance, (8, 40))
    factor = -1 if has_slopes else np.nan
    terms = SimpleNamespace(gradient=lambda points, _: factor * points @ precision)
    found = sampler_preconditioner(SimpleNamespace(terms=terms, n_values=n_values), None, chains)
    inverse = found.backward(found.centre + np.eye(size))
    return found, np.sqrt(np.linalg.eigvalsh(inverse.T @ covariance @ inverse))


def test_a_hundred_correlated_parameters_are_made_standard():
    distances = np.abs(np.subtract.outer(np.arange(100), np.arange(100)))
    _, widths = fitted(0.95**distances)
    assert widths.max() / widths.min() < 1.3  # The ratio was over 30.


def test_with_more_parameters_than_draws_one_narrow_direction_is_found():
    """The data fix the sum of 500 effects."""
    _, widths = fitted(np.linalg.inv(np.eye(500) + 1))
    assert widths.max() / widths.min() < 4  # The ratio was 22.


def test_no_direction_is_rescaled_for_independent_parameters():
    found, widths = fitted(np.diag(np.geomspace(1e-4, 1e4, 200)))
    assert not len(found.basis)
    assert widths == pytest.approx(1)


def test_noise_in_the_slopes_is_not_taken_for_shape():
    """With twenty times as many parameters as draws, some directions look distorted by chance."""
    rng = np.random.default_rng(0)
    terms = SimpleNamespace(gradient=lambda points, _: -(points**3))
    model, chains = SimpleNamespace(terms=terms, n_values=10_000), rng.normal(size=(1, 40, 800))
    found = sampler_preconditioner(model, None, chains)
    assert np.abs(np.log1p(found.stretch)).max(initial=0) < np.log(2)


def test_the_draws_alone_serve_where_slopes_are_missing():
    _, widths = fitted(np.array([[1, 9.9], [9.9, 100]]), has_slopes=False)
    assert widths == pytest.approx(1, abs=0.2)
