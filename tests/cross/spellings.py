"""The ways in which people write the base models. A new kind of model is one more entry."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates

from bayescv import Candidate
from tests.cross import truths
from tests.cross.cells import DESIGNS, Refusal, Spelling
from tests.cross.truths import LENGTH, N_FIRMS, A, B, N, S

SPELLINGS = {}
EVERY = tuple(DESIGNS)


# The forms of a candidate. A body takes the frame and the parameters, and adds the likelihood.


def build(body, d, prior_of_a=(0, 2)):
    with pm.Model() as model:
        a, b, s = pm.Normal("a", *prior_of_a), pm.Normal("b", 0, 2), pm.HalfNormal("s", 2)
        pm.Potential("keep", 0 * (a + b + s))  # So that a parameter with no use is still sampled.
        options = body(d, a, b, s)
    kinds = {p.name: "prior" if "keep" in p.name else "likelihood" for p in model.potentials}
    return Candidate(model, potentials=kinds, **(options if isinstance(options, dict) else {}))


FORMS = {
    "finished": lambda body: {"write": lambda d: build(body, d)},
    "f(d)": lambda body: {"write": lambda _: lambda d: build(body, d), "is_recipe": True},
    "f(d, train)": lambda body: {
        "write": lambda _: lambda d, train: build(body, d),
        "is_recipe": True,
    },
}
FINISHED, FUNCTION, BOTH = ["finished"], ["f(d)"], ["finished", "f(d)"]


def shuffled(d):
    return d.sample(frac=1, random_state=0)


def by_time(d):
    return d.sort_values(["time", "firm"])


def with_gaps(d):
    return d.assign(y=d["y"].mask(d.index.isin([2, 17, 34])))


def spell(name, base, body, forms=BOTH, **options):
    for form in forms:
        add(f"{name}: {form}", Spelling(base, **FORMS[form](body), **options))


def recipe(name, base, candidate, **options):
    add(name, Spelling(base, lambda _: candidate, is_recipe=True, **options))


def add(name, spelling):
    assert name not in SPELLINGS
    SPELLINGS[name] = spelling


def refused(words, *designs, **cure):
    return dict.fromkeys(designs or EVERY, Refusal(words, **cure))


def col(d, name):
    return d[name].to_numpy()


def table(d, name):
    return d.pivot(index="firm", columns="time", values=name).to_numpy()


def normal_logp(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - pt.log(sd) - 0.5 * np.log(2 * np.pi)


def loop(step, sequences, first=None, constants=()):
    sequences = [pt.as_tensor(each) for each in sequences]
    return pytensor.scan(step, sequences, first, list(constants), return_updates=False)


def draw_normal(mean, sd, size):
    return pm.Normal.dist(mean, sd, size=size)


ZERO = pt.zeros((), "float64")


# A straight line.


def line(d, a, b, s):
    pm.Normal("y", a + b * col(d, "x"), s, observed=d["y"])


def line_with_data(d, a, b, s):
    pm.modelcontext(None).add_coord("row", d.index)
    x, y = (pm.Data(f"{name}_data", d[name], dims="row") for name in "xy")
    pm.Normal("y", pm.Deterministic("mean", a + b * x, dims="row"), s, observed=y, dims="row")


def line_pivoted(d, a, b, s):
    pm.Normal("y", a + b * table(d, "x"), s, observed=table(d, "y"))


def line_transposed(d, a, b, s):
    pm.Normal("y", a + b * table(d, "x").T, s, observed=table(d, "y").T)


def line_custom(d, a, b, s):
    mean = a + b * col(d, "x")
    pm.CustomDist("y", mean, s, logp=normal_logp, dist=draw_normal, observed=d["y"])


def line_potential(d, a, b, s):
    pm.Potential("y", pm.logp(pm.Normal.dist(a + b * col(d, "x"), s), col(d, "y")))


def line_by_hand(d, a, b, s):
    pm.Potential("y", normal_logp(col(d, "y"), a + b * col(d, "x"), s))


def line_in_scan(d, a, b, s):
    def step(y, x, a, b, s):
        return normal_logp(y, a + b * x, s)

    pm.Potential("y", loop(step, [col(d, "y"), col(d, "x")], None, [a, b, s]))


def line_as_vector(d, a, b, s):
    pm.MvNormal("y", a + b * col(d, "x"), s**2 * np.eye(len(d)), observed=col(d, "y"))


def sorting(body, by="x"):
    return lambda d, *parameters: body(d.sort_values(by), *parameters)


def dropping(body):
    return lambda d, *parameters: body(d.dropna(), *parameters)


spell("line", truths.LINE, line, FORMS)
spell("line, gaps", truths.LINE, line, arrange=with_gaps)
spell("line, gaps dropped", truths.LINE, dropping(line), FUNCTION, arrange=with_gaps)
spell("line, sorted", truths.LINE, sorting(line), FUNCTION, arrange=shuffled)
spell("line, dims and data", truths.LINE, line_with_data, arrange=shuffled)
spell("line, wide", truths.LINE, line_pivoted, FINISHED)
spell("line, wide with gaps", truths.LINE, line_pivoted, arrange=with_gaps)
spell("line, pivoted", truths.LINE, line_pivoted, FUNCTION, arrange=shuffled)
spell("line, transposed", truths.LINE, line_transposed, arrange=by_time)
spell("line, CustomDist", truths.LINE, line_custom)
spell("line, one vector", truths.LINE, line_as_vector, FINISHED, arrange=with_gaps)
spell("line, Potential", truths.LINE, line_potential, FORMS, blind=EVERY)
spell("line, Potential by hand", truths.LINE, line_by_hand, FINISHED, blind=EVERY)
spell("line, Potential, sorted", truths.LINE, sorting(line_potential), FUNCTION, blind=EVERY)
spell(
    "line, Potential, gaps dropped",
    truths.LINE,
    dropping(line_by_hand),
    FUNCTION,
    arrange=with_gaps,
    blind=EVERY,
)
spell("line, scan", truths.LINE, line_in_scan, blind=EVERY)
spell("line, scan, sorted", truths.LINE, sorting(line_in_scan), FUNCTION, blind=EVERY)


def centred(d):
    """Give the parameters as Bambi has them, with the intercept at the predictor's mean."""
    return {"Intercept": A + B * d["x"][d["y"].notna()].mean(), "x": B, "sigma": np.log(S)}


BAMBI = {"point": centred, "has_known_prior": False}
recipe("line, formula", truths.LINE, "y ~ x", arrange=shuffled, **BAMBI)
recipe("line, formula, gaps", truths.LINE, "y ~ x", arrange=with_gaps, **BAMBI)
add("line, Bambi", Spelling(truths.LINE, lambda d: bambi.Model("y ~ x", d), **BAMBI))


# Numbers that are learnt from the response.


def scaled_prior(y):
    return y.mean(), y.std()


def last_in_graph(d):
    with pm.Model() as model:
        y = pm.Data("data", d["y"])
        a, b, s = pm.Normal("a", y[-1], 2), pm.Normal("b", 0, 2), pm.HalfNormal("s", 2)
        pm.Normal("y", a + b * col(d, "x"), s, observed=y)
    return model


def standardised(d, a, b, s, train=None):
    y = (d if train is None else train)["y"]
    line(d.assign(y=(d["y"] - y.mean()) / y.std()), a, b, s)


def encoded(d, train):
    usual = d["firm"].map(train.groupby("firm")["y"].mean()).fillna(0)
    return build(line, d.assign(x=usual))


recipe("scaled prior", truths.SCALED_PRIOR, lambda d: build(line, d, scaled_prior(d["y"])))
recipe(
    "scaled prior, train",
    truths.SCALED_PRIOR,
    lambda d, train: build(line, d, scaled_prior(train["y"])),
)
recipe(
    "scaled prior, from d",
    truths.SCALED_PRIOR,
    lambda d, train: build(line, d, scaled_prior(d["y"])),
    refusals=refused("Compute it from train", spelling="scaled prior, train"),
)
recipe(
    "scaled prior, Potential",
    truths.SCALED_PRIOR,
    lambda d: build(line_potential, d, scaled_prior(d["y"])),
    blind=EVERY,
)
for position in (0, 1, 2, -3, -2, -1):
    recipe(
        f"prior from row {position}",
        truths.prior_from_row(position),
        lambda d, position=position: build(line, d, (d["y"].iloc[position], 2)),
    )
LAST = SPELLINGS["prior from row -1"].base
recipe("prior from the last row, in the graph", LAST, last_in_graph)
add(
    "prior from the last row, finished",
    Spelling(
        LAST,
        last_in_graph,
        refusals=refused("A prior.*function", spelling="prior from the last row, in the graph"),
    ),
)
BY_SD = {"log_slope": lambda d, train: np.full(len(d), -np.log(d["y"][train].std()))}
spell("standardised", truths.STANDARDISED, standardised, FUNCTION, arrange=shuffled, **BY_SD)
recipe(
    "standardised, train",
    truths.STANDARDISED,
    lambda d, train: build(lambda *all: standardised(*all, train), d),
    **BY_SD,
)
recipe("encoded", truths.ENCODED, encoded)
recipe(
    "encoded, f(d)",
    truths.ENCODED,
    lambda d: encoded(d, d),
    refusals=refused(r"f\(d, train\)", spelling="encoded"),
)


# Other families, and a transformed response.


def lognormal(d, a, b, s):
    pm.LogNormal("y", a + b * col(d, "x"), s, observed=d["y"])


def of_logs(d, a, b, s):
    line(d.assign(y=np.log(d["y"])), a, b, s)


def logs_undone(d, a, b, s):
    of_logs(d, a, b, s)
    return {"back_transform": pm.math.exp}


def logs_with_jacobian(d, a, b, s):
    logs = np.log(col(d, "y"))
    pm.Potential("y", normal_logp(logs, a + b * col(d, "x"), s) - logs)


def poisson(d, a, b, s):
    pm.Poisson("y", pt.exp(a + b * col(d, "x")), observed=d["y"])


def poisson_potential(d, a, b, s):
    pm.Potential("y", pm.logp(pm.Poisson.dist(pt.exp(a + b * col(d, "x"))), col(d, "y")))


def censored(d, a, b, s):
    time = pm.Exponential.dist(pt.exp(a + b * col(d, "x")))
    pm.Censored("y", time, None, np.where(d["event"], np.inf, d["y"]), observed=d["y"])


def censored_in_two(d, a, b, s):
    rate, event = pt.exp(a + b * col(d, "x")), col(d, "event")
    pm.Exponential("y", rate[event], observed=col(d, "y")[event])
    pm.Potential("alive", -rate[~event] * col(d, "y")[~event])
    return {"rows": {"y": event, "alive": ~event}}


def censored_potential(d, a, b, s):
    eta = a + b * col(d, "x")
    pm.Potential("y", col(d, "event") * eta - pt.exp(eta) * col(d, "y"))


def between(low, rate, high):
    return pt.log(pt.exp(-rate * low) - pt.exp(-rate * high))


def intervals_custom(d, a, b, s):
    rate, high = pt.exp(a + b * col(d, "x")), col(d, "y") + col(d, "wait")
    pm.CustomDist("y", rate, high, logp=between, observed=d["y"])


def intervals_potential(d, a, b, s):
    rate, high = pt.exp(a + b * col(d, "x")), col(d, "y") + col(d, "wait")
    pm.Potential("y", between(col(d, "y"), rate, high))


LOGS = {"log_slope": lambda d, train: -np.log(d["y"])}
spell("lognormal", truths.LOGNORMAL, lognormal, FINISHED)
spell("logs", truths.LOGNORMAL, of_logs, FUNCTION, arrange=with_gaps, **LOGS)
spell("logs, undone", truths.LOGNORMAL, logs_undone, **LOGS)
spell("logs, Potential", truths.LOGNORMAL, logs_with_jacobian)
recipe("logs, formula", truths.LOGNORMAL, "log(y) ~ x", **BAMBI, **LOGS)
spell("Poisson", truths.POISSON, poisson, arrange=shuffled)
spell("Poisson, Potential", truths.POISSON, poisson_potential, blind=EVERY)
spell("censored", truths.CENSORED, censored)
spell("censored, in two parts", truths.CENSORED, censored_in_two)
spell("censored, Potential", truths.CENSORED, censored_potential)
spell("intervals, CustomDist", truths.INTERVALS, intervals_custom)
spell("intervals, Potential", truths.INTERVALS, intervals_potential)


# A Gaussian process.


def process(d, a, b, s):
    gp = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(a), cov_func=b**2 * pm.gp.cov.ExpQuad(1, 1))
    gp.marginal_likelihood("y", col(d, "x")[:, None], col(d, "y"), s, jitter=0)


spell("process", truths.PROCESS, process, FINISHED)
spell("process, sorted", truths.PROCESS, sorting(process), FUNCTION)


# Series. Rows that read earlier ones allow forecasts with no gap, and predictions one step ahead.

ONE_STEP = {"design": "one step"}
TRAINS_ON_THE_FUTURE = refused("LeaveFutureOut", "rows", "folds", "groups", **ONE_STEP)
NO_GAP = refused("gap=0", "gap", **ONE_STEP)
LAGGED = {"refusals": TRAINS_ON_THE_FUTURE | NO_GAP, "blind": ("three steps",)}
LAGGED_PANEL = LAGGED | {
    "refusals": refused("LeaveFutureOut", "rows", "folds", **ONE_STEP) | NO_GAP
}
LAGGED_PANEL["blind"] += ("groups",)
UNPREDICTED = LAGGED | {"blind": EVERY}
# Where the model reads them inside its graph, held-out values are integrated out under any design.


def after_zero(values, lag=1):
    return pt.concatenate([pt.zeros_like(values[..., :lag]), values[..., :-lag]], axis=-1)


def with_lag(d, lag=1, fill=0):
    """Put in the column x each row's earlier response, within its series."""
    ordered = d.sort_values("time")
    series = ordered["y"] if d["time"].is_unique else ordered.groupby("firm")["y"]
    return d.assign(x=series.shift(lag, fill_value=fill))


def lag_column(body, **options):
    return lambda d, *parameters: body(with_lag(d, **options), *parameters)


def lag_backfilled(d, a, b, s):
    """Row 0 takes its own response as its lag, but that is multiplied by zero."""
    lag = d["y"].shift().bfill().to_numpy()
    pm.Normal("y", a + b * lag * (np.arange(len(d)) > 0), s, observed=d["y"])


def lag_in_graph(d, a, b, s, lag=1):
    y = pm.Data("data", d["y"])
    pm.Normal("y", a + b * after_zero(y, lag), s, observed=y)


def lag_sliced(d, a, b, s):
    pm.Normal("y", a + pt.concatenate([[0.0], b * col(d, "y")[:-1]]), s, observed=d["y"])


def lag_by_matrix(d, a, b, s):
    """PyTensor folds this product to a constant, which is a shifted copy of the response."""
    pm.Normal("y", a + b * pm.math.dot(np.eye(len(d), k=-1), col(d, "y")), s, observed=d["y"])


def lag_in_logp(d, a, b, s):
    def logp(y, a, b, s):
        return normal_logp(y, a + b * after_zero(y), s)

    pm.CustomDist("y", a, b, s, logp=logp, observed=d["y"])


def lag_potential(d, a, b, s):
    y = pt.as_tensor(col(d, "y"))
    pm.Potential("y", pm.logp(pm.Normal.dist(a + b * after_zero(y), s), y))


def lag_carried_in_scan(d, a, b, s):
    def step(y, last, a, b, s):
        return y + 0, normal_logp(y, a + b * last, s)

    pm.Potential("y", loop(step, [col(d, "y")], [ZERO, None], [a, b, s])[1])


def lag_passed_to_scan(d, a, b, s):
    line_in_scan(with_lag(d), a, b, s)


def lag_from_a_table(d, a, b, s):
    def step(row, last, a, b, s):
        return row[0] + 0, normal_logp(row[0], a + b * last, s)

    pm.Potential("y", loop(step, [d[["y", "x"]].to_numpy()], [ZERO, None], [a, b, s])[1])


def lag_as_generative_scan(d, a, b, s):
    def series(a, b, s, size):
        def step(last, a, b, s):
            new = pm.Normal.dist(a + b * last, s)
            return new, collect_default_updates([new], inputs=[last, a, b, s])

        return pytensor.scan(step, None, [ZERO], [a, b, s], n_steps=len(d), strict=True)[0]

    pm.CustomDist("y", a, b, s, dist=series, observed=col(d, "y"))


def lag_as_vector(d, a, b, s):
    inverse = pt.linalg.inv(np.eye(N) - b * np.eye(N, k=-1))
    pm.MvNormal("y", a * inverse.sum(axis=1), s**2 * inverse @ inverse.T, observed=col(d, "y"))


def autoregression(d, a, b, s, y=None):
    y = col(d, "y") if y is None else y
    first = pm.Normal.dist(a, s)
    pm.AR("y", pt.stack([a, b]), s, constant=True, init_dist=first, observed=y)


def lag_as_drift(d, a, b, s):
    y = pm.Data("data", d["y"])
    drift = a + (b - 1) * y[:-1]
    pm.GaussianRandomWalk("y", drift, s, init_dist=pm.Normal.dist(a, s), observed=y)


def walk(d, a, b, s, y=None):
    y = col(d, "y") if y is None else y
    pm.GaussianRandomWalk("y", a, s, init_dist=pm.Normal.dist(a, s), observed=y)


def walk_as_vector(d, a, b, s):
    y = pm.Data("data", d["y"])
    pm.MvNormal("y", after_zero(y) + A, s**2 * np.eye(N), observed=y)


def smoothing(d, a, b, s):
    levels = loop(lambda y, last, b: last + b * (y - last), [col(d, "y")[:-1]], [ZERO], [b])
    pm.Normal("y", a + pt.concatenate([[0.0], levels]), s, observed=d["y"])


def smoothing_potential(d, a, b, s):
    def step(y, level, a, b, s):
        return level + b * (y - level), normal_logp(y, a + level, s)

    pm.Potential("y", loop(step, [col(d, "y")], [ZERO, None], [a, b, s])[1])


def smoothing_outside(d, a, b, s):
    levels = pd.Series([0, *d["y"][:-1]]).ewm(alpha=B, adjust=False).mean().to_numpy()
    pm.Normal("y", a + levels, s, observed=d["y"])


def chain(d, a, b, s):
    last = d["y"].shift(fill_value=0).to_numpy()
    pm.Bernoulli("y", logit_p=pt.stack([a, a + b])[last], observed=d["y"])


def chain_in_scan(d, a, b, s):
    logits = loop(lambda last, a, b: a + b * last, [col(d, "y")[:-1]], None, [a, b])
    pm.Bernoulli("y", logit_p=pt.concatenate([[a], logits]), observed=d["y"])


def chain_potential(d, a, b, s):
    one = pt.sigmoid(pt.stack([a, a + b]))
    last = d["y"].shift(fill_value=0).to_numpy()
    pm.Potential("y", pt.log(pt.stack([1 - one, one]))[col(d, "y"), last])


def regimes(d, a, b, s):
    def step(y, one, mean, s):
        low = (1 - one) * pt.exp(normal_logp(y, 0, s))
        high = one * pt.exp(normal_logp(y, mean, s))
        return (0.2 * low + 0.7 * high) / (low + high), pt.log(low + high)

    pm.Potential("y", loop(step, [col(d, "y")], [ZERO + 0.2, None], [a + b, s])[1])


def regimes_observed(d, a, b, s):
    regimes(d, a, b, s)
    return {"observed": col(d, "y")}


def formula_of_a_lag(d):
    return bambi.Model("y ~ x", with_lag(d), center_predictors=False)


spell("lag", truths.LAG, lag_column(line), FORMS, **LAGGED)
spell("lag, shuffled", truths.LAG, lag_column(line), arrange=shuffled, **LAGGED)
spell(
    "lag, first row dropped",
    truths.LAG,
    lag_column(dropping(line), fill=np.nan),
    FUNCTION,
    **LAGGED,
)
spell("lag, in the graph", truths.LAG, lag_in_graph)
spell("lag, sliced", truths.LAG, lag_sliced, FORMS)
spell("lag, by a matrix", truths.LAG, lag_by_matrix, FINISHED)
spell("lag, in a logp", truths.LAG, lag_in_logp, is_brief=True)
spell("lag, Potential", truths.LAG, lag_potential, is_brief=True)
spell("lag, Potential of a column", truths.LAG, lag_column(line_by_hand), **UNPREDICTED)
spell(
    "lag, Potential, first row dropped",
    truths.LAG,
    lag_column(dropping(line_potential), fill=np.nan),
    FUNCTION,
    **UNPREDICTED,
)
spell("lag, backfilled", truths.LAG, lag_backfilled, **LAGGED)
spell("lag, carried in scan", truths.LAG, lag_carried_in_scan, is_brief=True)
spell("lag, passed to scan", truths.LAG, lag_passed_to_scan, **UNPREDICTED)
spell("lag, from a table", truths.LAG, lag_from_a_table, is_brief=True)
spell("lag, generative scan", truths.LAG, lag_as_generative_scan, is_brief=True)
spell("lag, as a drift", truths.LAG, lag_as_drift)
spell("lag, one vector", truths.LAG.but(remembers=False), lag_as_vector, FINISHED)
spell("AR", truths.LAG, autoregression)
spell("AR, gaps", truths.LAG.but(remembers=False), autoregression, arrange=with_gaps)
spell(
    "AR, sorted",
    truths.LAG,
    sorting(autoregression, "time"),
    FUNCTION,
    arrange=shuffled,
)
recipe(
    "lag, formula",
    truths.LAG,
    formula_of_a_lag,
    point=lambda d: {"Intercept": A, "x": B, "sigma": np.log(S)},
    has_known_prior=False,
    **LAGGED,
)
spell("walk", truths.WALK, walk, FINISHED)
spell("walk, as a normal vector", truths.WALK, walk_as_vector, FINISHED, **LAGGED)
# A lag of four reads nothing that a gap of two, or a third step, would need.
spell("long lag", truths.LONG_LAG, lag_column(line, lag=4), refusals=TRAINS_ON_THE_FUTURE)
spell(
    "long lag, in the graph",
    truths.LONG_LAG,
    lambda *all: lag_in_graph(*all, lag=4),
    FINISHED,
)
spell("smoothing", truths.SMOOTHING, smoothing, is_brief=True)
spell("smoothing, Potential", truths.SMOOTHING, smoothing_potential, is_brief=True)
spell("smoothing, outside", truths.SMOOTHING, smoothing_outside, **LAGGED)
spell("chain", truths.CHAIN, chain, **LAGGED)
spell("chain, in scan", truths.CHAIN, chain_in_scan, FINISHED)
spell("chain, in scan", truths.CHAIN, chain_in_scan, ["f(d)", "f(d, train)"], is_brief=True)
spell("chain, Potential", truths.CHAIN, chain_potential, **UNPREDICTED)
spell("regimes", truths.REGIMES, regimes, FINISHED)
spell("regimes", truths.REGIMES, regimes, FUNCTION, is_brief=True)
spell("regimes, observed=", truths.REGIMES, regimes_observed, FINISHED, is_brief=True)


def regimes_summed(d, a, b, s):
    """Run the forward algorithm on the log scale, and read the total from its last message."""

    def step(y, message, mean, s):
        moved = pt.logsumexp(message[:, None] + np.log([[0.8, 0.2], [0.3, 0.7]]), axis=0)
        return moved + normal_logp(y, mean * np.arange(2), s)

    def logp(y, mean, s):
        return pt.logsumexp(loop(step, [y], [pt.as_tensor([0.0, -np.inf])], [mean, s])[-1])

    pm.CustomDist("y", a + b, s, logp=logp, observed=col(d, "y"))


def lag_summed(d, a, b, s):
    y = pt.as_tensor(col(d, "y"))
    pm.Potential("y", normal_logp(y[0], a, s) + normal_logp(y[1:], a + b * y[:-1], s).sum())
    return {"observed": col(d, "y")}


def diffusion(d, a, b, s):
    def drift_and_noise(y, a, b, s):
        return a + (b - 1) * y, s

    first = pm.Normal.dist(a, s)
    pm.EulerMaruyama("y", 1, drift_and_noise, (a, b, s), init_dist=first, observed=col(d, "y"))


def garch(d, a, b, s):
    pm.GARCH11("y", s, a, b, 1.0, observed=col(d, "y"))


spell("regimes, one number", truths.REGIMES, regimes_summed, FINISHED, is_brief=True)
spell("lag, summed", truths.LAG, lag_summed, is_brief=True)
spell("diffusion", truths.LAG, diffusion, FINISHED, is_brief=True)
spell("diffusion, gaps", truths.LAG.but(remembers=False), diffusion, FINISHED, arrange=with_gaps)
spell("GARCH", truths.GARCH, garch, FINISHED)
spell("GARCH", truths.GARCH, garch, FUNCTION, is_brief=True)


# Panels of series.


def panel_wide(d, a, b, s):
    y = pm.Data("data", table(d, "y"))
    pm.Normal("y", a + b * after_zero(y), s, observed=y)


def panel_sliced(d, a, b, s):
    y = table(d, "y")
    mean = a + pt.concatenate([np.zeros((N_FIRMS, 1)), b * y[:, :-1]], axis=1)
    pm.Normal("y", mean, s, observed=y)


def panel_without_starts(d, a, b, s):
    y = table(d, "y")
    pm.Normal("y", a + b * y[:, :-1], s, observed=y[:, 1:])


def panel_in_scan(d, a, b, s):
    def step(y, last, a, b, s):
        return y + 0, normal_logp(y, a + b * last, s)

    first = pt.zeros(N_FIRMS, "float64")
    pm.Potential("y", loop(step, [table(d, "y").T], [first, None], [a, b, s])[1].T)


def panel_in_scan_observed(d, a, b, s):
    panel_in_scan(d, a, b, s)
    return {"observed": table(d, "y")}


def panel_of_series(body):
    def by_cell(d, *parameters):
        body(d, *parameters, y=table(d, "y"))
        return {"rows": "cells"}

    return by_cell


spell("panel", truths.PANEL_LAG, lag_column(line), **LAGGED_PANEL)
spell("panel, by time", truths.PANEL_LAG, lag_column(line), arrange=by_time, **LAGGED_PANEL)
spell("panel, wide", truths.PANEL_LAG, panel_wide)
spell("panel, pivoted", truths.PANEL_LAG, panel_wide, FUNCTION, arrange=shuffled)
spell("panel, sliced", truths.PANEL_LAG, panel_sliced)
spell("panel, no starts", truths.PANEL_LAG, panel_without_starts, FUNCTION, **LAGGED_PANEL)
spell(
    "panel, in scan, observed=", truths.PANEL_LAG, panel_in_scan_observed, FINISHED, is_brief=True
)
spell("panel, in scan", truths.PANEL_LAG, panel_in_scan, FUNCTION, is_brief=True)
spell("panel, AR", truths.PANEL_LAG, panel_of_series(autoregression))
spell(
    "panel, AR, gaps",
    truths.PANEL_LAG.but(remembers=False),
    lambda d, *parameters: autoregression(d, *parameters, y=table(d, "y")),
    arrange=with_gaps,
)
spell(
    "AR, as a panel of one",
    truths.LAG,
    lambda d, *parameters: autoregression(d, *parameters, y=col(d, "y")[None]),
    is_brief=True,
)
spell("panel, walks", truths.PANEL_WALK, panel_of_series(walk), FINISHED)
spell(
    "panel, walks, pivoted",
    truths.PANEL_WALK,
    panel_of_series(walk),
    FUNCTION,
    arrange=shuffled,
)


# Other joint densities.


def kernel(d, b):
    return b**2 * np.exp(-((col(d, "x")[:, None] - col(d, "x")) ** 2) / 2)


def student_process(d, a, b, s):
    scale = kernel(d, b) + s**2 * np.eye(N)
    pm.MvStudentT("y", nu=truths.NU, mu=a * np.ones(N), scale=scale, observed=col(d, "y"))


def factors(b):
    return np.eye(N_FIRMS) + b, b ** np.abs(np.arange(LENGTH)[:, None] - np.arange(LENGTH))


def kronecker(d, a, b, s):
    pm.KroneckerNormal("y", a * np.ones(N), covs=factors(b), sigma=s, observed=col(d, "y"))


def matrix(d, a, b, s):
    rows, columns = factors(b)
    mean = a * np.ones((N_FIRMS, LENGTH))
    pm.MatrixNormal("y", mean, rowcov=s**2 * rows, colcov=columns, observed=table(d, "y"))


def spatial_lag(d, a, b, s, normalises=True, dot=pt.dot):
    weights = truths.NEIGHBOURS
    pm.Normal("y", a + pt.tanh(b) * dot(weights, col(d, "y")), s, observed=d["y"])
    if normalises:
        pm.Potential("keep too", pt.log(1 - pt.tanh(b) * np.linalg.eigvalsh(weights)).sum())


def process_by_hand(d, a, b, s):
    precision = pt.linalg.inv(kernel(d, b) + s**2 * np.eye(N))
    error = col(d, "y") - a
    spread = pt.linalg.slogdet(precision / (2 * np.pi))[1]
    pm.Potential("y", (spread - error @ precision @ error) / 2)
    return {"observed": col(d, "y")}


def line_summed(d, a, b, s):
    pm.Potential("y", normal_logp(col(d, "y"), a + b * col(d, "x"), s).sum())


spell("process, by hand", truths.PROCESS, process_by_hand, FINISHED, is_brief=True)
spell("line, summed", truths.LINE, line_summed, blind=EVERY)
spell("Student-t process", truths.STUDENT, student_process, FINISHED)
spell("Student-t process, gaps", truths.STUDENT, student_process, FINISHED, arrange=with_gaps)
spell("Kronecker", truths.KRONECKER, kronecker, FINISHED)
spell("matrix", truths.MATRIX, matrix)
spell("spatial lag", truths.SPATIAL, spatial_lag)
spell(
    "spatial lag, from NumPy",
    truths.SPATIAL,
    lambda *all: spatial_lag(*all, dot=np.dot),
    FINISHED,
    refusals=refused("pm.math.dot", spelling="spatial lag: finished"),
)
spell(
    "spatial lag, not normalised",
    truths.SPATIAL,
    lambda *all: spatial_lag(*all, normalises=False),
    FINISHED,
    refusals=refused("log det", spelling="spatial lag: finished"),
)
