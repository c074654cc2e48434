"""evidence=True: what it refuses before sampling, and what it shows."""

from dataclasses import replace

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.linear_model import LinearRegression

import bayescv as bcv
from bayescv.api.candidates import Candidates, plan_for
from bayescv.records import Evidence
from bayescv.teaching import ConjugateRegression
from tests.api.models import TWIN, linear
from tests.engine.evidences import truth

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=12), "y": RNG.normal(3, 1, 12), "n": RNG.poisson(5, 12)})
X, Y = DATA.x.to_numpy(), DATA.y.to_numpy()
OWN = {name: bmb.Prior("Normal", mu=0, sigma=5) for name in ("Intercept", "x")}
OWN["sigma"] = bmb.Prior("HalfNormal", sigma=2)


def normal(mean=lambda: pm.Normal("m", 0, 5), extra=lambda m: None, y=Y, **options):
    with pm.Model() as model:
        pm.Normal("y", m := mean(), 1, observed=y)
        extra(m)
    return bcv.Candidate(model, **options)


def flat_with(potential):
    extra = lambda m: pm.Potential("p", potential(m))  # noqa: E731
    return normal(lambda: pm.Flat("m"), extra, potentials={"p": "prior"})


def truncation(kind):
    def extra(m):
        pm.Potential("p", -len(Y) * pm.logcdf(pm.Normal.dist(-m, 1), 0))

    return normal(extra=extra, potentials={"p": kind})


def weighted(weights):
    with pm.Model() as model:
        pm.Potential("y", weights * pm.logp(pm.Normal.dist(pm.Normal("m"), 1), Y))
    return bcv.Candidate(model, potentials={"y": "likelihood"})


def counts(family, **options):
    with pm.Model() as model:
        family("n", mu=pm.HalfNormal("m", 5), observed=DATA.n)
    return bcv.Candidate(model, **options)


def imputed_censoring(m):
    above = pm.distributions.transforms.Interval(5, None)
    pm.Normal("above", m, 1, shape=2, default_transform=above, initval=[6.0, 6.0])


def censored():
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("m", 0, 5), 1)
        pm.Censored("y", latent, None, 5, observed=np.append(Y.clip(max=5), [5, 5]))
    return model


def two_responses(**options):
    with pm.Model(coords={"row": range(12)}) as model:
        m = pm.Normal("m")
        pm.Normal("y", m, observed=Y, dims="row")
        pm.Normal("x", m, observed=X, dims="row")
    return bcv.Candidate(model, **options)


def prepared(**options):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X - X.mean()), observed=Y)
    return bcv.Candidate(model, **options)


def centred_on(column):
    def model(d, train):
        with pm.Model() as built:
            pm.Normal("y", pm.Normal("m", train[column].mean(), 5), observed=d.y)
        return built

    return model


def fixed(d, learns=False):
    with pm.Model() as built:
        pm.Normal("y", pm.Normal("m", d.y.median() if learns else 0, 5), observed=d.y)
    return built


# What is said, the model that is refused, and that model once the message's cure is followed.
REFUSALS = {
    "flat": ("'m' is improper", lambda: normal(lambda: pm.Flat("m")), normal),
    "half flat": ("'m' is improper", lambda: normal(lambda: pm.HalfFlat("m")), normal),
    "flat on one side": (
        "'m' is improper",
        lambda: flat_with(lambda m: -(pm.math.maximum(m, 0) ** 2)),
        lambda: flat_with(lambda m: -(m**2)),
    ),
    "Bambi's defaults": (
        "own prior for .*'Intercept'",
        lambda: "y ~ x",
        lambda: bmb.Model("y ~ x", DATA, priors=OWN),
    ),
    "f(d)": ("from the response", lambda: lambda d: fixed(d, True), lambda: fixed),
    "f(d, train)": ("from the response", lambda: centred_on("y"), lambda: centred_on("x")),
    "a spread written in": (
        "'m' is set by the standard deviation",
        lambda: normal(lambda: pm.Normal("m", 0, 2.5 * Y.std())),
        lambda: normal(lambda: pm.Normal("m", 0, 2.5 * Y.std()), exogenous=True),
    ),
    "prepare": ("prepare", lambda: prepared(prepare=lambda t: {"x": X - X[t].mean()}), prepared),
    "weights": ("weighted", lambda: weighted(np.arange(1.0, 13)), lambda: weighted(1)),
    "discretize": (
        "discretize",
        lambda: counts(pm.Normal, discretize=True),
        lambda: counts(pm.Poisson),
    ),
    "External": ("no prior", lambda: bcv.External(LinearRegression(), ["x"]), normal),
    "unscored": ("given=", lambda: two_responses(score="y"), lambda: two_responses(given="x")),
    "normalizer": ("Say which", lambda: truncation("prior"), lambda: truncation("normalizer")),
    "penalty": ("Say which", lambda: truncation("prior"), lambda: truncation("penalty")),
    "imputed": ("pm.Censored", lambda: normal(extra=imputed_censoring), censored),
}


def checked(model):
    is_external = isinstance(model, bcv.External)
    models = Candidates({"a": model}, "log", DATA, "y" if is_external else None)
    return models.check(plan_for(models.first, None), "auto", evidence=True)["a"]


@pytest.mark.parametrize("case", REFUSALS)
def test_what_has_no_evidence_is_refused_and_the_cure_works(case):
    message, refused, cured = REFUSALS[case]
    with pytest.raises(bcv.BayesCVError, match=message):
        checked(refused())
    assert checked(cured()).question is not None


def test_models_that_explain_different_rows_are_refused_before_sampling():
    shorter, cv = np.append(np.nan, Y[1:]), bcv.LeaveFutureOut(min_train=6)
    with pytest.warns(pm.exceptions.ImputationWarning):
        models = {"all": normal(), "most": normal(y=shorter)}
    with pytest.raises(bcv.BayesCVError, match="'all' includes row 0, which another"):
        bcv.compare(models, cv, evidence=True)


def test_only_what_is_not_known_to_be_normalised_is_integrated():
    def hierarchy(scale):
        return normal(lambda: pm.Normal("m", 0, scale("s", sigma=1, initval=1.0)) + pm.Normal("c"))

    assert checked(hierarchy(pm.HalfNormal)).question.unnormalised is None
    # Half of a normal scale's mass gives m no distribution.
    prior = checked(hierarchy(pm.Normal)).question.unnormalised
    assert [each.name for each in prior.inputs.parameters] == ["s", "m"]


def test_the_evidence_is_right_is_saved_and_changes_no_score(tmp_path):
    plain, result = (
        bcv.cross_validate(linear(), seed=0, jobs=1, evidence=e) for e in (False, True)
    )
    assert result.evidence.reliable
    assert abs(result.evidence.value - truth(TWIN)) < 4 * result.evidence.mcse
    assert result.pointwise.equals(plain.pointwise)
    result.save(tmp_path / "saved.nc")
    assert bcv.load(tmp_path / "saved.nc").evidence == result.evidence
    assert f"{result.evidence.value:.2f}" in repr(result)
    with pytest.raises(bcv.BayesCVError, match="evidence=True"):
        _ = plain.evidence
    with pytest.raises(bcv.BayesCVError, match="No evidence was estimated for 'old'"):
        bcv.compare({"old": plain, "new": linear()}, evidence=True)


def comparison(**evidences):
    """Compare a line, which predicts best, with a constant."""
    x = np.column_stack([np.ones(12), X])
    fits = {"line": x, "flat": x[:, :1]}
    results = {
        n: ConjugateRegression(x, Y + 3 * X, prior_sd=5).cross_validate() for n, x in fits.items()
    }
    return bcv.compare(
        {n: bcv.CVResult(replace(r.record, evidence=evidences[n])) for n, r in results.items()}
    )


def test_probabilities_follow_bayes_rule():
    both = comparison(line=Evidence(-900, 0.01, "bridge"), flat=Evidence(-902, 0.02, "ladder"))
    table = both.model_probabilities()
    assert list(table) == ["log_evidence", "mcse", "log_bayes_factor", "probability"]
    assert np.allclose(table.loc["flat"], [-902, 0.02, -2, 1 / (1 + np.exp(2))])
    assert np.allclose(both.model_probabilities({"flat": np.exp(2), "line": 1}).probability, 0.5)
    assert "The evidence ranks" not in repr(both)
    for prior in ({"line": 1}, {"line": -1, "flat": 1}, {"line": 0, "flat": 0}, [0.5, 0.5]):
        with pytest.raises(bcv.BayesCVError, match="prior="):
            both.model_probabilities(prior)


def test_a_disagreement_is_explained_and_leaves_the_verdict_alone(tmp_path):
    both = comparison(line=Evidence(-905, 0.01, "bridge"), flat=Evidence(-902, 0.02, "ladder"))
    assert both.verdict == comparison(line=None, flat=None).verdict
    both.report(tmp_path / "page.html")
    for text in (repr(both), both._repr_html_(), (tmp_path / "page.html").read_text()):
        assert "which can happen" in " ".join(text.split())
    assert "Bernardo, J. M." in both.methods()
    assert "for 'flat'" in both.methods()


def test_an_unreliable_evidence_is_flagged_wherever_it_shows():
    both = comparison(line=Evidence(-905, 1, "bridge", ("Why.",)), flat=Evidence(-902, 0, "bridge"))
    assert "'line': The evidence is unreliable. Why." in repr(both)
    assert "which can happen" not in " ".join(repr(both).split())
    assert both.reliable
    with pytest.warns(bcv.ReliabilityWarning, match="'line'"):
        both.model_probabilities()
