"""Run `select` on conjugate regressions, with closed forms in place of reading and sampling."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import stats

from bayescv import CVResult
from bayescv.records import Observed, Response
from bayescv.teaching import ConjugateRegression
from bayescv.teaching.scoring import score_plan


def design(d, terms):
    columns = [d[term.split(":")].to_numpy().prod(axis=1) for term in terms]
    return np.column_stack([np.ones(len(d)), *columns])


def regression(d, terms):
    """y ~ N(x b, 1), with b ~ N(0, 1)."""
    return ConjugateRegression(design(d, terms), d["y"], noise=1.0)


def predictive(train, test, terms):
    """The same model's predictions, from the textbook formula."""
    x, new = design(train, terms), design(test, terms)
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    variance = 1 + np.einsum("ij,jk,ik->i", new, covariance, new)
    return stats.norm(new @ covariance @ x.T @ train["y"].to_numpy(), np.sqrt(variance))


def simulate(rng, n, slopes):
    d = pd.DataFrame(rng.normal(size=(n, len(slopes)))).add_prefix("x")
    return d.assign(y=d.to_numpy() @ slopes + rng.normal(size=n))


def install(monkeypatch):
    def read(candidate, data, response):
        model = SimpleNamespace(responses=[Response("y", "continuous")])
        source = SimpleNamespace(model=model, can_reweight=True, exact=candidate.model(data))
        y = data["y"].to_numpy()
        reading = SimpleNamespace(
            candidate=candidate,
            data=data,
            observed=Observed(("y",), data.index, y[:, None], np.zeros(len(y), np.int8)),
            usable=~np.isnan(y),
            shape=y.shape,
            for_plan=lambda plan, **_: (reading, source, ()),
            supplied_fit=lambda source: None,
            hints=list,
        )
        return reading

    def cross_validate(self, session):
        model, complexity = self.source.exact, self.reading.candidate.complexity
        return CVResult(score_plan(model._prior, model._z, model._y, self.plan, complexity))

    def rough_elpd(source, plan, session):
        """Err upwards, as the real one does: give the score of the rows that were fitted."""
        x, y = source.exact._z[plan.usable], source.exact._y.to_numpy()[plan.usable]
        return stats.t.logpdf(y, *source.exact._prior.update(x, y).predict(x)).sum()

    monkeypatch.setattr("bayescv.api.candidates.rough_elpd", rough_elpd)
    monkeypatch.setattr("bayescv.backend.read_candidate", read)
    monkeypatch.setattr("bayescv.api.candidates.CheckedCandidate.cross_validate", cross_validate)
