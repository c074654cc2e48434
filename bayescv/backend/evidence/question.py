"""Read from a model what the engine needs for its evidence."""

from collections import defaultdict

import numpy as np
import pymc as pm
from pymc.logprob.transforms import CircularTransform

from bayescv.backend.evidence import refusals
from bayescv.backend.evidence.normalised import unnormalised_terms
from bayescv.backend.evidence.prior import PriorModel
from bayescv.backend.graphs import Inputs
from bayescv.backend.model import PyMCModel
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.recipes import Made
from bayescv.engine.evidence import Question


def evidence_question(made: Made, assembly: Assembly, whole: PyMCModel) -> Question:
    """Describe a model's prior, or refuse a model that has no evidence."""
    model, candidate, inputs = made.model, made.build.candidate, assembly.detach.inputs
    refusals.refuse_other_likelihoods(assembly)
    refusals.refuse_learning(made, assembly)
    # A Potential that was seen to normalise the likelihood has left the prior's terms already.
    staying = {v: term for v, term in assembly.priors.items() if term in assembly.prior_terms}
    potentials = [v for v in model.potentials if v in staying]
    normalizers = [v for v in potentials if refusals.kind_of(model, v, candidate) == "normalizer"]
    terms = {v: term for v, term in staying.items() if v not in normalizers}
    refusals.refuse_unclear_terms(model, assembly, terms, candidate)

    log_gain = sum(part.scale.log_jacobian({}).sum() for part in assembly.parts if part.scale)
    prior: PriorModel | None = None
    if left := unnormalised_terms(model, terms, inputs):
        refusals.refuse_improper_prior(model, left, inputs)
        prior = PriorModel(whole, list(left.values()), [variable.name for variable in left])
        if not prior.inputs.initial.size:  # The terms are constants.
            log_gain -= inputs.evaluate([prior.density])[0]
            prior = None
    transforms = (model.rvs_to_transforms[model[p.name]] for p in inputs.parameters)
    return Question(
        prior,
        float(log_gain),
        _alike(model, inputs),
        is_periodic=any(isinstance(each, CircularTransform) for each in transforms),
        has_normalizer=bool(normalizers),
    )


def _alike(model: pm.Model, inputs: Inputs) -> list[list[np.ndarray]]:
    """Group the positions by variable, along its first axis and its last, and across variables.

    Components that can swap are written as one array, or as variables of one family and shape.
    """
    along_first, along_last, families = [], [], defaultdict(list)
    for parameter in inputs.parameters:
        positions = np.arange(parameter.span.start, parameter.span.stop)
        if positions.size:
            array = positions.reshape(parameter.shape or 1)
            along_first.append(array)
            along_last.append(array.T)
            families[type(model[parameter.name].owner.op), parameter.shape].append(positions)
    ways = [along_first, [np.array(each) for each in families.values()]]
    if any(array.ndim > 1 for array in along_last):
        ways.append(along_last)
    return [groups for groups in ways if any(len(group) > 1 for group in groups)]
