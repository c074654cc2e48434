"""Each refusal of a model names a cure. Following it must give a model that is accepted.

The cures of leaks are followed in the cross of spellings, and those of Potentials in test_unseen.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayescv as bcv
from bayescv.api.candidates import Candidates, plan_for

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(0)
N = 30
X, Y, Z = RNG.normal(size=(3, N))
COUNTS, ROWS = RNG.poisson(3, N), np.arange(N)
GAPS, TABLE = np.where(ROWS % 7 == 3, np.nan, Y), np.column_stack([Y, Z])
FRAME = pd.DataFrame({"x": X, "y": Y, "z": Z, "n": COUNTS + 1.0, "group": ROWS % 5})
FORECASTS, START = bcv.LeaveFutureOut(10), pm.Normal.dist()
TOGETHER = pm.MvNormal.dist(np.zeros(N), np.eye(N) + 1)


def model(build, **options):
    with pm.Model(coords={"row": ROWS}) as built:
        build(pm.Normal("m"))
    return bcv.Candidate(built, **options)


def normal(mean, y=Y, name="y", **options):
    return pm.Normal(name, mean, 1, observed=y, **options)


def call(*candidates, cv=None, response=None, data=None, loss="log", method="auto"):
    """Make every check that compare makes before it samples."""
    data = FRAME if response and data is None else data
    models = Candidates(dict(zip("ab", candidates, strict=False)), loss, data, response)
    return models.check(plan_for(models.first, cv, models.readings.values()), method)


def joint(logp, **options):
    return model(lambda m: pm.Potential("y", logp(m)), potentials={"y": "likelihood"}, **options)


def pair(m, **options):
    return normal(m, **options), normal(m, Z, "z", **options)


def chained(m):
    return normal(normal(m, dims="row"), Z, "z", dims="row")


def circle(m):
    return normal(m * Z, dims="row"), normal(m * Y, Z, "z", dims="row")


def penalised(m):
    return normal(m), pm.Potential("extra", -(m**2))


def by_hand(constant, **options):
    def logp(y, m):
        return -0.5 * (y - m) ** 2 - constant

    return lambda m: pm.CustomDist("y", m, logp=logp, observed=Y, **options)


def draw(m, rng, size):
    return rng.normal(m, size=size)


ROOT = 0.5 * np.log(2 * np.pi)


def vector_beside(m):
    return pm.MvNormal("y", m + 0 * Y, np.eye(N), observed=Y, dims="row"), normal(
        m, Z, "z", dims="row"
    )


def loose(m):
    return normal(m, GAPS, dims="row"), normal(m, Z, "z", dims="row")


def rescaled(undoes):
    with pm.Model() as built:
        centre = pm.Data("centre", 0.0)
        normal(pm.Normal("m"), Y - centre)
    undo = (lambda y: y + centre) if undoes else None
    return bcv.Candidate(built, prepare=lambda t: {"centre": Y[t].mean()}, back_transform=undo)


def prepared(x, values):
    return model(lambda m: normal(m * pm.Data("x", x)), prepare=lambda train: {"x": values})


def of(mean=lambda d, m: m, y=lambda d: d["y"], **options):
    return lambda d: model(lambda m: normal(mean(d, m), y(d)), **options)


def in_code(d, is_argument):
    sd = d["y"].std()
    with pm.Model() as built:
        extra = [sd] if is_argument else []
        density = lambda y, m, s=sd: pm.logp(pm.Normal.dist(m, s), y)  # noqa: E731
        pm.CustomDist("y", pm.Normal("m"), *extra, logp=density, observed=d["y"])
    return built


def by_group(d, train):
    groups = train.groupby("group")["y"]
    centre, sd = d["group"].map(groups.mean()), d["group"].map(groups.std())
    return model(lambda m: normal(m, (d["y"] - centre) / sd))


def encoded(fill):
    def function(d, train):
        usual = d["group"].map(train.groupby("group")["y"].mean()).fillna(fill)
        return model(lambda m: normal(m * usual.to_numpy(), d["y"]))

    return function


def long_memory(m):
    return pm.AR("y", m * np.ones(4), 1, init_dist=START, observed=Y)


LAG = np.append(0, Y[:-1])
POISSON = model(lambda m: pm.Poisson("y", pt.exp(m), observed=COUNTS))

# Words of a message, the call that is refused with them, and calls that follow its cures.
CURES = [
    (
        "Say which",
        lambda: call(model(penalised)),
        lambda: call(model(penalised, potentials={"extra": "prior"})),
    ),
    (
        "observed=y",
        lambda: call(joint(lambda m: pm.logp(TOGETHER, Y - m))),
        lambda: call(joint(lambda m: pm.logp(TOGETHER, Y - m), observed=Y)),
    ),
    (
        "cannot be traced.*pm.math",
        lambda: call(joint(lambda m: pm.logp(TOGETHER, np.sinh(Y) - m), observed=Y)),
        lambda: call(
            joint(
                lambda m: pm.logp(TOGETHER, pt.sinh(Y) - m) + pt.log(pt.cosh(Y)).sum(), observed=Y
            )
        ),
    ),
    (
        "share no named dimension",
        lambda: call(model(pair)),
        lambda: call(model(pair, rows="shared")),
        lambda: call(model(pair, rows="separate")),
        lambda: call(model(pair, rows={"y": ROWS, "z": ROWS})),
        lambda: call(model(pair, score="y", given="z")),
    ),
    (
        "unclear whether",
        lambda: call(model(pair, score="y")),
        lambda: call(model(lambda m: pair(m, dims="row"), score="y")),
    ),
    (
        "does not say which rows",
        lambda: call(model(pair, rows={"y": ROWS})),
        lambda: call(model(pair, rows={"y": ROWS}, given="z")),
    ),
    (
        "end of the chain",
        lambda: call(model(chained, given="z")),
        lambda: call(model(chained, score="z", given="y")),
    ),
    (
        "predictors of each other",
        lambda: call(model(circle)),
        lambda: call(model(circle, score="y")),
        lambda: call(model(lambda m: pm.MvNormal("y", m + np.zeros(2), np.eye(2), observed=TABLE))),
    ),
    (
        "together with other responses",
        lambda: call(model(vector_beside)),
        lambda: call(model(vector_beside, score="y", given="z")),
    ),
    (
        "an unscored response",
        lambda: call(model(loose, score="y"), cv=FORECASTS),
        lambda: call(model(loose), cv=FORECASTS),
        lambda: call(model(loose, score="y", given="z"), cv=FORECASTS),
    ),
    (
        "partly observed",
        lambda: call(
            model(
                lambda m: pm.MvStudentT("y", nu=4, mu=m, scale=np.eye(2), observed=np.c_[GAPS, Z])
            )
        ),
        lambda: call(model(loose)),
    ),
    (
        "not a normalised density",
        lambda: call(model(by_hand(0))),
        lambda: call(model(by_hand(ROOT))),
        lambda: call(model(by_hand(0), normalized=True)),
    ),
    (
        "cannot be drawn from",
        lambda: call(model(by_hand(ROOT)), loss="squared"),
        lambda: call(model(by_hand(ROOT, random=draw)), loss="squared"),
    ),
    ("changed the response", lambda: call(rescaled(False)), lambda: call(rescaled(True))),
    ("from a float array", lambda: call(prepared(ROWS, X)), lambda: call(prepared(1.0 * ROWS, X))),
    (
        "Use method='auto' or 'exact'",
        lambda: call(prepared(Z, X), method="psis"),
        lambda: call(prepared(Z, X), method="exact"),
    ),
    (
        "Write it with pm.math",
        lambda: call(model(normal, back_transform=lambda z: np.asarray(z, float))),
        lambda: call(model(normal, back_transform=pm.math.exp)),
    ),
    (
        "as a number",
        lambda: call(model(normal, back_transform=lambda z: z + z.mean())),
        lambda: call(model(normal, back_transform=lambda z: z + Y.mean())),
    ),
    (
        "back_transform= too",
        lambda: call(model(lambda m: normal(m, np.sqrt(COUNTS)), discretize=True)),
        lambda: call(
            model(
                lambda m: normal(m, np.sqrt(COUNTS)), discretize=True, back_transform=lambda z: z**2
            )
        ),
    ),
    (
        "discretize=True.*loss='crps'",
        lambda: call(POISSON, model(lambda m: normal(m, COUNTS))),
        lambda: call(POISSON, model(lambda m: normal(m, COUNTS), discretize=True)),
        lambda: call(POISSON, model(lambda m: normal(m, COUNTS)), loss="crps"),
    ),
    (
        "back_transform=pm.math.exp",
        lambda: call(model(lambda m: normal(m, np.exp(Y))), model(normal)),
        lambda: call(
            model(lambda m: normal(m, np.exp(Y))), model(normal, back_transform=pm.math.exp)
        ),
    ),
    (
        "mark their response missing in all",
        lambda: call(model(normal), model(lambda m: normal(m, GAPS))),
        lambda: call(model(lambda m: normal(m * X, GAPS)), model(lambda m: normal(m, GAPS))),
    ),
    (
        "exogenous=True",
        lambda: call(model(lambda m: normal(m * LAG))),
        lambda: call(model(lambda m: normal(m * LAG), exogenous=True)),
    ),
    (
        "horizon=1, or lags that are taken inside the model",
        lambda: call(
            model(lambda m: normal(m * LAG)), cv=bcv.LeaveFutureOut(10, horizon=2), loss="squared"
        ),
        lambda: call(model(lambda m: normal(m * LAG)), cv=FORECASTS, loss="squared"),
        lambda: call(
            model(lambda m: normal(m * pt.concatenate([[0], pt.as_tensor(Y)[:-1]]))),
            cv=bcv.LeaveFutureOut(10, horizon=2),
            loss="squared",
        ),
    ),
    (
        "Raise min_train",
        lambda: call(model(long_memory), cv=bcv.LeaveFutureOut(2)),
        lambda: call(model(long_memory), cv=bcv.LeaveFutureOut(4)),
    ),
    (
        "Pass time= in that shape",
        lambda: call(model(lambda m: normal(m, TABLE)), cv=FORECASTS),
        lambda: call(
            model(lambda m: normal(m, TABLE)),
            cv=bcv.LeaveFutureOut(10, time=np.broadcast_to(ROWS[:, None], (N, 2))),
        ),
    ),
    (
        "Say which is to be predicted",
        lambda: call(of(y=lambda d: d["y"] / d["n"]), data=FRAME),
        lambda: call(of(y=lambda d: d["y"] / d["n"]), response="y"),
    ),
    (
        "Sort by a predictor",
        lambda: call(of(y=lambda d: d["y"].sort_values()), response="y"),
        lambda: call(of(y=lambda d: d.sort_values("x")["y"]), response="y"),
    ),
    (
        "Filter the frame before",
        lambda: call(of(y=lambda d: d["y"][d["y"] > -1]), response="y"),
        lambda: call(of(y=lambda d: d["y"][d["y"] > -1]), data=FRAME[Y > -1], response="y"),
    ),
    (
        "Seed any randomness",
        lambda: call(of(lambda d, m: m + np.random.default_rng().random()), response="y"),
        lambda: call(of(lambda d, m: m + np.random.default_rng(0).random()), response="y"),
    ),
    (
        "as an argument",
        lambda: call(lambda d: in_code(d, False), response="y"),
        lambda: call(lambda d: in_code(d, True), response="y"),
    ),
    (
        "for another fixed transform",
        lambda: call(of(y=lambda d: np.tanh(d["y"])), response="y"),
        lambda: call(of(y=lambda d: np.tanh(d["y"]), back_transform=pt.arctanh), response="y"),
    ),
    (
        r"f\(d, train\)",
        lambda: call(lambda d: by_group(d, d), response="y"),
        lambda: call(by_group, cv=bcv.KFold(5), response="y"),
    ),
    (
        "such as a new group's",
        lambda: call(encoded(np.nan), cv=bcv.LeaveGroupOut("group"), response="y"),
        lambda: call(encoded(0), cv=bcv.LeaveGroupOut("group"), response="y"),
    ),
    (
        "Pass the frame that the model was built from",
        lambda: call(model(normal), data=FRAME[::-1]),
        lambda: call(model(normal), data=FRAME),
    ),
]


@pytest.mark.parametrize("case", CURES, ids=lambda case: case[0])
def test_a_cure_works(case):
    words, refused, *cures = case
    with pytest.raises(bcv.BayesCVError, match=words):
        refused()
    for cure in cures:
        assert cure()
