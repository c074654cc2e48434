"""A marginal Gaussian process with a buffer round each of 150 sites, against quadrature."""

import numpy as np
import pymc as pm
from scipy import special, stats
from scipy.spatial.distance import cdist

import bayescv as bcv

# The log of the length, of the field's sd and of the noise's sd are each normal, with this sd.
MEANS, SD = np.log([0.7, 1.0, 0.3]), 0.5
BUFFER = 1.0


def matern(distances, length):
    scaled = np.sqrt(3) * distances / length
    return (1 + scaled) * np.exp(-scaled)


def by_quadrature(distances, y, train, row):
    """Return a held-out row's log score and mean, from a grid over the three parameters."""
    # Posteriors have sds of about 0.3 or more, at which this step errs by under 1e-4.
    z = np.linspace(-3.6, 3.6, 19)
    lengths, fields, noises = np.exp(MEANS[:, None] + SD * z)
    field, noise = fields[:, None] ** 2, noises**2
    found = []
    for length, position in zip(lengths, z, strict=True):
        spectrum, basis = np.linalg.eigh(matern(distances[np.ix_(train, train)], length))
        seen, link = y[train] @ basis, matern(distances[row, train], length) @ basis
        precisions = 1 / (field[..., None] * spectrum + noise[:, None])
        log_weights = np.log(precisions).sum(axis=-1) - precisions @ seen**2
        log_weights = (log_weights - position**2 - z[:, None] ** 2 - z**2) / 2
        variance = field + noise - field**2 * (precisions @ link**2)
        found.append((log_weights, field * (precisions @ (link * seen)), variance))
    log_weights, mean, variance = np.swapaxes(found, 0, 1)
    weights = special.softmax(log_weights)
    density = stats.norm.pdf(y[row], mean, np.sqrt(variance))
    return np.log(np.sum(weights * density)), np.sum(weights * mean)


def test_folds_share_their_fits_and_match_quadrature():
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 4, (150, 2))
    distances = cdist(places, places)
    y = np.linalg.cholesky(matern(distances, 0.7) + 0.09 * np.eye(150)) @ rng.normal(size=150)
    with pm.Model() as model:
        length, field, noise = (
            pm.LogNormal(name, mean, SD) for name, mean in zip("lfn", MEANS, strict=True)
        )
        process = pm.gp.Marginal(cov_func=field**2 * pm.gp.cov.Matern32(2, length))
        process.marginal_likelihood("y", places, y, sigma=noise)
    result = bcv.cross_validate(model, bcv.LeaveOneOut(coordinates=places, buffer=BUFFER), seed=1)
    scores, means = np.transpose(
        [by_quadrature(distances, y, distances[row] > BUFFER, row) for row in range(150)]
    )
    errors = result.pointwise["elpd"] - scores
    print(f"error {errors.sum():+.2f}, mcse {result.mcse:.2f}, {len(result.folds)} fits")
    assert result.reliable
    assert len(result.folds) <= 20
    assert abs(errors.sum()) < 4 * result.mcse
    assert (errors.abs() < 5 * result.pointwise["mcse"] + 0.01).all()
    np.testing.assert_allclose(result.predictions["mean"], means, atol=0.05)
