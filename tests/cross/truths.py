"""Base models, each of which knows in NumPy the joint density of any set of rows.

Every frame has the columns y, x, firm and time. The parameters are fixed at A, B and S. A base
model's methods take the frame, a mask of rows, and the mask of the rows that a fold trains on,
from which some of them learn a prior, a scale or a feature.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logsumexp, softmax

A, B, S, NU = 0.3, 0.6, 0.8, 4
N_FIRMS, LENGTH = 3, 12
N = N_FIRMS * LENGTH
_rng = np.random.default_rng(19)
_x, _noise = _rng.normal(size=(2, N))

SERIES = pd.DataFrame(
    {"y": A + B * _x + _noise, "x": _x, "firm": np.arange(N) // LENGTH, "time": np.arange(N)}
)
PANEL = SERIES.assign(time=np.arange(N) % LENGTH)
POSITIVE = PANEL.assign(y=np.exp(PANEL["y"] / 2))
COUNTS = PANEL.assign(y=_rng.poisson(np.exp(A + B * _x)))
BINARY = SERIES.assign(y=_rng.integers(2, size=N))
VISITS = POSITIVE.assign(wait=_rng.uniform(0.3, 0.9, N), event=_rng.random(N) < 0.6)


def usual_prior(d, train, a=(0, 2)):
    """Return the log prior of a, b and log s."""
    of_s = stats.halfnorm.logpdf(S, scale=2) + np.log(S)
    return stats.norm.logpdf(A, *a) + stats.norm.logpdf(B, 0, 2) + of_s


@dataclass(frozen=True, eq=False)
class Base:
    frame: pd.DataFrame
    law: object
    prior: object = usual_prior
    # A model of lags conditions a rolling window on the values before it.
    remembers: bool = False

    def but(self, **changes):
        return replace(self, **changes)


class Normal(Base):
    """``law`` gives the mean and the covariance of all the rows."""

    def log_density(self, d, rows, train):
        mean, cov = self.law(d, train)
        if not rows.any():
            return 0.0
        return stats.multivariate_normal.logpdf(d["y"][rows], mean[rows], cov[rows][:, rows])

    def mean(self, d, known, train):
        mean, cov = self.law(d, train)
        error = (d["y"].to_numpy() - mean)[known]
        return mean + cov[:, known] @ np.linalg.solve(cov[known][:, known], error)

    def draws(self, d, known, train, size):
        """Draw the whole response, given its known rows."""
        cov = self.law(d, train)[1]
        cov = cov - cov[:, known] @ np.linalg.solve(cov[known][:, known], cov[known])
        mean, rng = self.mean(d, known, train), np.random.default_rng(0)
        return rng.multivariate_normal(mean, cov, size, check_valid="ignore", method="eigh")


class Student(Normal):
    """``law`` gives the centre and the scale matrix."""

    def log_density(self, d, rows, train):
        mean, scale = self.law(d, train)
        if not rows.any():
            return 0.0
        return stats.multivariate_t.logpdf(d["y"][rows], mean[rows], scale[rows][:, rows], NU)


class Independent(Base):
    """``law`` gives each row's log density, and its mean where the model states that exactly."""

    def log_density(self, d, rows, train):
        return np.asarray(self.law(d, train)[0])[rows].sum()

    def mean(self, d, known, train):
        return self.law(d, train)[1]


class Hidden(Base):
    """Two states. ``law`` has their mean responses, the noise, and their chances of moving to 1."""

    def _filtered(self, d, rows):
        """Return the log density of some rows, and the chances of the states given those so far."""
        means, sd, to_one = self.law
        y = d["y"].to_numpy()[:, None]
        emissions = stats.norm.pdf(y, means, sd) if sd else 1.0 * (y == means)
        moves, chances, total = np.column_stack([1 - to_one, to_one]), [[1.0, 0.0]], 0.0
        for emission, is_known in zip(emissions, rows, strict=True):
            joint = chances[-1] @ moves * (emission if is_known else 1)
            chances, total = [*chances, joint / joint.sum()], total + np.log(joint.sum())
        return total, np.array(chances[1:]), moves

    def log_density(self, d, rows, train):
        return self._filtered(d, rows)[0]

    def mean(self, d, known, train):
        _, chances, moves = self._filtered(d, known)
        for t in reversed(range(len(d) - 1)):
            chances[t] *= moves @ (chances[t + 1] / (chances[t] @ moves))
        return chances @ self.law[0]

    def draws(self, d, known, train, size):
        (_, chances, moves), rng = self._filtered(d, known), np.random.default_rng(0)
        states, ahead = np.zeros((size, len(d)), int), np.ones((size, 2))
        for t in reversed(range(len(d))):
            odds = chances[t] * ahead
            states[:, t] = rng.random(size) * odds.sum(axis=1) < odds[:, 1]
            ahead = moves[:, states[:, t]].T
        return self.law[0][states] + self.law[1] * rng.normal(size=states.shape)


class Volatile(Base):
    """GARCH, whose unknown values are drawn step by step and then weighted by the known ones."""

    def _paths(self, d, rows):
        noise = np.random.default_rng(0).normal(size=(len(d), 40_000))
        paths, logs, variance = np.empty_like(noise), np.zeros(noise.shape[1]), 1.0
        for t, y in enumerate(d["y"]):
            paths[t] = y if rows[t] else np.sqrt(variance) * noise[t]
            logs -= rows[t] * (paths[t] ** 2 / variance + np.log(2 * np.pi * variance)) / 2
            variance = S + A * paths[t] ** 2 + B * variance
        return paths.T, logs

    def log_density(self, d, rows, train):
        logs = self._paths(d, rows)[1]
        return logsumexp(logs) - np.log(len(logs))

    def mean(self, d, known, train):
        return np.zeros(len(d))

    def draws(self, d, known, train, size):
        paths, logs = self._paths(d, known)
        return np.random.default_rng(1).choice(paths, size, p=softmax(logs))


def _line(d):
    return A + B * d["x"].to_numpy()


def _white(d, mean, sd=S):
    return np.asarray(mean), sd**2 * np.eye(len(d))


def _steps(d):
    """Return how many steps each row comes after each other of its series, or 0."""
    time, firm = d["time"].to_numpy(), d["firm"].to_numpy()
    is_one_series = d["time"].is_unique
    return (time[:, None] - time) * (is_one_series | (firm[:, None] == firm))


def _recursion(weight):
    """Make the law of y[t] = A + sum of weight(k) * y[t - k] + noise."""

    def law(d, train):
        steps = _steps(d)
        inverse = np.linalg.inv(np.eye(len(d)) - np.where(steps > 0, weight(steps), 0))
        return inverse.sum(axis=1) * A, S**2 * inverse @ inverse.T

    return law


def _standardised(d, train):
    centre, sd = d["y"][train].mean(), d["y"][train].std()
    return _white(d, centre + sd * _line(d), sd * S)


def _encoded(d, train):
    usual = d["firm"].map(d[train].groupby("firm")["y"].mean()).fillna(0)
    return _white(d, A + B * usual)


def _process(d, train):
    distance = d["x"].to_numpy()[:, None] - d["x"].to_numpy()
    return np.full(len(d), A), B**2 * np.exp(-(distance**2) / 2) + S**2 * np.eye(len(d))


def _separable(d):
    return (1.0 * (d["firm"].to_numpy()[:, None] == d["firm"].to_numpy()) + B) * B ** np.abs(
        d["time"].to_numpy()[:, None] - d["time"].to_numpy()
    )


NEIGHBOURS = (np.roll(np.eye(N), 1, axis=0) + np.roll(np.eye(N), -1, axis=0)) / 2


def _spatial(d, train):
    inverse = np.linalg.inv(np.eye(N) - np.tanh(B) * NEIGHBOURS)
    return inverse.sum(axis=1) * A, S**2 * inverse @ inverse.T


def _poisson(d, train):
    rate = np.exp(_line(d))
    return stats.poisson.logpmf(d["y"], rate), rate


def _lognormal(d, train):
    return stats.lognorm.logpdf(d["y"], S, scale=np.exp(_line(d))), None


def _censored(d, train):
    rate = np.exp(_line(d))
    return d["event"] * np.log(rate) - rate * d["y"], None


def _between_visits(d, train):
    time = stats.expon(scale=np.exp(-_line(d)))
    return np.log(time.sf(d["y"]) - time.sf(d["y"] + d["wait"])), None


def _with_prior_of_a(learn):
    return lambda d, train: usual_prior(d, train, learn(d["y"][train].dropna()))


LINE = Normal(PANEL, lambda d, train: _white(d, _line(d)))
SCALED_PRIOR = LINE.but(prior=_with_prior_of_a(lambda y: (y.mean(), y.std())))
STANDARDISED = Normal(PANEL, _standardised)
ENCODED = Normal(PANEL, _encoded)
PROCESS = Normal(PANEL, _process)
STUDENT = Student(PANEL, _process)
KRONECKER = Normal(PANEL, lambda d, train: (np.full(N, A), _separable(d) + S**2 * np.eye(N)))
MATRIX = Normal(PANEL, lambda d, train: (np.full(N, A), S**2 * _separable(d)))
SPATIAL = Normal(PANEL, _spatial)
POISSON = Independent(COUNTS, _poisson)
LOGNORMAL = Independent(POSITIVE, _lognormal)
CENSORED = Independent(VISITS, _censored)
INTERVALS = Independent(VISITS, _between_visits)
LAG = Normal(SERIES, _recursion(lambda k: B * (k == 1)), remembers=True)
LONG_LAG = Normal(SERIES, _recursion(lambda k: B * (k == 4)), remembers=True)
PANEL_LAG = LAG.but(frame=PANEL)
WALK = Normal(SERIES, _recursion(lambda k: 1.0 * (k == 1)), remembers=True)
PANEL_WALK = WALK.but(frame=PANEL)
SMOOTHING = Normal(SERIES, _recursion(lambda k: B * (1 - B) ** (k - 1.0)), remembers=True)
CHAIN = Hidden(BINARY, (np.array([0, 1]), 0, expit(np.array([A, A + B]))), remembers=True)
REGIMES = Hidden(SERIES, (np.array([0, A + B]), S, np.array([0.2, 0.7])), remembers=True)
GARCH = Volatile(SERIES, None, remembers=True)


def prior_from_row(position):
    """Centre the prior of a on one of the training rows' responses."""
    return LINE.but(prior=_with_prior_of_a(lambda y: (y.iloc[position], 2)))
