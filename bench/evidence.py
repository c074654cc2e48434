"""The marginal likelihood: what it adds to a call, and its error beside ``pm.sample_smc``'s.

Run ``python -m bench.evidence``. Every time is CPU seconds on one core, after compiling.
"""

import argparse
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp

import bayescv as bcv
from bench.cases import CASES, simulated


@dataclass(frozen=True)
class Multilevel:
    """y ~ N(a + b x + tau z[group], sigma), with as many rows in every group."""

    n_groups: int = 300
    n_each: int = 5

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y, with a row for each group."""
        rng, shape = np.random.default_rng(0), (self.n_groups, self.n_each)
        x = rng.normal(size=shape)
        return x, 1 + 0.5 * x + 0.7 * rng.normal(size=(self.n_groups, 1)) + rng.normal(size=shape)

    def model(self) -> pm.Model:
        """Build the model."""
        x, y = map(np.ravel, self.data())
        group = np.repeat(np.arange(self.n_groups), self.n_each)
        with pm.Model() as model:
            a, b = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2)
            tau, sigma = pm.HalfNormal("tau", 1), pm.HalfNormal("sigma", 1)
            z = pm.Normal("z", shape=self.n_groups)
            pm.Normal("y", a + b * x + tau * z[group], sigma, observed=y)
        return model

    def truth(self) -> float:
        """Integrate the normal parameters out exactly, and the two scales on a grid."""
        x, y = self.data()
        columns = np.stack([np.ones_like(x), x, y], axis=-1)
        products, sums = np.einsum("gia,gib->ab", columns, columns), columns.sum(axis=1)
        grid = np.linspace(0.01, 3, 600)
        tau, sigma = (each[..., None, None] for each in np.meshgrid(grid, grid))
        of_means = sigma**2 + self.n_each * tau**2
        # The products of the columns, under the precision of y given a and b.
        gram = (products - tau**2 / of_means * (sums.T @ sums)) / sigma**2
        precision, pull = gram[..., :2, :2] + np.eye(2) / 4, gram[..., :2, 2:]
        distance = gram[..., 2:, 2:] - pull.mT @ np.linalg.solve(precision, pull)
        log_det = self.n_groups * (np.log(of_means) + (self.n_each - 1) * np.log(sigma**2))
        log_det += np.linalg.slogdet(4 * precision)[1][..., None, None]
        joint = -0.5 * (distance + log_det + y.size * np.log(2 * np.pi))
        joint += stats.halfnorm.logpdf(tau) + stats.halfnorm.logpdf(sigma)
        return float(logsumexp(joint) + 2 * np.log(grid[1] - grid[0]))


def _timed[T](work: Callable[[], T]) -> tuple[T, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def _ours(model: pm.Model, seed: int, *, evidence: bool) -> tuple[bcv.CVResult, float]:
    options = {"evidence": evidence, "seed": seed, "jobs": 1, "progress": False}
    return _timed(lambda: bcv.cross_validate(model, **options))


def _smc(model: pm.Model, seed: int, particles: int) -> tuple[float, float]:
    options = {"chains": 1, "cores": 1, "random_seed": seed, "progressbar": False}
    trace, seconds = _timed(
        lambda: pm.sample_smc(particles, model=model, compute_convergence_checks=False, **options)
    )
    by_stage = np.hstack(trace["sample_stats"]["log_marginal_likelihood"].to_numpy().ravel())
    return float(by_stage.astype(float)[~np.isnan(by_stage.astype(float))][-1]), seconds


def added_cost(seeds: range) -> None:
    """Print the time of the default call on some regular models, without and with the evidence."""
    print("| Case | Default, CPU s | With the evidence | Added | mcse |\n|---|" + "--:|" * 4)
    cases = {"wells": CASES["wells"](), "regression_5000": simulated(5000)}
    for name, case in (cases | {"300 groups": Multilevel()}).items():
        _ours(model := case.model(), 0, evidence=True)
        runs = [[_ours(model, seed, evidence=each) for each in (False, True)] for seed in seeds]
        without, including = np.median([[seconds for _, seconds in pair] for pair in runs], axis=0)
        mcse = max(pair[1][0].evidence.mcse for pair in runs)
        added = including / without - 1
        print(
            f"| {name} | {without:.2f} | {including:.2f} | {added:.0%} | {mcse:.3f} |", flush=True
        )


def beside_smc(seeds: range) -> None:
    """Print both errors on the multilevel model. SMC gets at least the time of our whole call."""
    case = Multilevel()
    model, truth = case.model(), case.truth()
    _ours(model, 0, evidence=True)
    ours = [_ours(model, seed, evidence=True) for seed in seeds]
    found = {"bayescv, with its scores": [(run.evidence.value, seconds) for run, seconds in ours]}
    allowed, particles = np.median([seconds for _, seconds in ours]), 2 * case.n_groups
    _smc(model, 0, particles)
    while _smc(model, 0, particles)[1] < allowed:
        particles *= 2
    found[f"pm.sample_smc, {particles:,} particles"] = [_smc(model, s, particles) for s in seeds]
    print("\n| 300 groups | CPU s | Root mean square error |\n|---|--:|--:|")
    errors = []
    for name, runs in found.items():
        values, seconds = np.transpose(runs)
        errors.append(np.sqrt(np.mean((values - truth) ** 2)))
        print(f"| {name} | {np.median(seconds):.1f} | {errors[-1]:.3f} |")
    ratio = errors[1] / errors[0]
    print(f"\nError, theirs / ours = {ratio:,.0f} (>= 10 {'met' if ratio >= 10 else 'MISSED'})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="timed runs of each call")
    chosen = range(1, 1 + parser.parse_args().seeds)
    logging.getLogger("pymc").setLevel(logging.ERROR)
    added_cost(chosen)
    beside_smc(chosen)
