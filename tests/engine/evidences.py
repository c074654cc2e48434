"""The evidence of the conjugate stand-ins, by each route."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayescv.engine.evidence import Question, estimate_evidence
from bayescv.engine.execution.workers import Workers, open_session
from bayescv.engine.fits.full import obtain_full_fit
from bayescv.engine.options import Options
from bayescv.engine.problem import Problem
from bayescv.engine.sources import FinishedModel
from bayescv.records import Observed
from bayescv.splits import make_plan
from tests.engine import shapes
from tests.engine.stand_ins import Linear, regression


def truth(model):
    everything = np.ones(len(model.y), bool)
    return model.log_evidence(everything) - model.log_evidence(~everything)


def normalised(model):
    """The stand-ins' priors lack their constants."""
    if isinstance(model, Linear):
        return Question(log_gain=-model.size * np.log(np.sqrt(2 * np.pi) * model.prior_sd))
    # A prior on a grid ends where the grid does.
    on_grid = model.log_evidence(np.zeros(len(model.y), bool)) + np.log(np.diff(model._edges)[0])
    return Question(log_gain=-on_grid)


def evidence(model, question=None, cv=None, **options):
    labels, usable = pd.RangeIndex(len(model.y)), np.ones(len(model.y), bool)
    observed = Observed(("y",), labels, model.y[:, None], np.zeros(len(labels), np.int8))
    plan, question = make_plan(cv, labels, usable), question or normalised(model)
    with open_session(Options(**{"seed": 0, "jobs": 1, "progress": False} | options)) as session:
        problem = Problem(
            FinishedModel(model), plan, observed, session.options, fits_test_rows=False
        )
        workers = Workers(model, session)
        full = obtain_full_fit(problem, None, workers, keep_as_given=False, starts_short=True)
        return estimate_evidence(model, question, plan, observed, full, session)


def by_ladder(model, **options):
    return evidence(model, replace(normalised(model), is_periodic=True), **options)


KINDS = {
    "bridge, slowly mixing": (evidence, lambda seed: regression(seed, autocorrelation=0.8)),
    "bridge, with gradients and a skew": (evidence, shapes.bounded),
    "ladder, slowly mixing": (by_ladder, lambda seed: regression(seed, 10, autocorrelation=0.7)),
}


def calibrate(kind, n_problems):
    """Return the share of errors within 2 mcse, and the ratio of mcse to the real error."""
    (route, make), (errors, stated) = KINDS[kind], np.zeros((2, n_problems))
    for seed in range(n_problems):
        found = route(model := make(seed), seed=seed)
        assert found.reliable
        assert kind.startswith(found.method)
        errors[seed], stated[seed] = found.value - truth(model), found.mcse
    return np.mean(np.abs(errors) <= 2 * stated), np.sqrt(np.mean(stated**2) / np.mean(errors**2))
