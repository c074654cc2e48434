"""Digest the model that a candidate builds, which takes far less time than reading it."""

import warnings
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.traversal import ancestors

from bayescv.backend.digests import digest, is_installed
from bayescv.backend.graphs import interpreting
from bayescv.backend.recipes.recipe import Build, Recipe
from bayescv.records import Candidate


def digest_of_candidate(candidate: Candidate, frame: pd.DataFrame) -> str | None:
    """Build a candidate's model once, and digest its graphs, its data and its options.

    Whatever its function takes from elsewhere, such as a file of priors, shows in the digest.
    Return None where that cannot be promised: for a trace, and for Python code that runs later.
    """
    with interpreting(), warnings.catch_warnings(action="ignore"):
        is_recipe = isinstance(candidate.model, str) or callable(candidate.model)
        build = Recipe(candidate, frame, ()).build(frame) if is_recipe else Build(candidate)
        model, options = build.pymc, build.candidate
        if options.trace is not None or options.prepare is not None:
            return None
        densities = [*model.logp(sum=False), *_back_transformed(options.back_transform)]
    for op in (variable.owner.op for variable in ancestors(densities) if variable.owner):
        if isinstance(op, FromFunctionOp) or not is_installed(type(op)):
            return None
    graphs = [*densities, *model.named_vars.values()]
    shared = (each.get_value() for each in ancestors(graphs) if isinstance(each, SharedVariable))
    arrays = [value for value in shared if not isinstance(value, np.random.Generator)]
    layout = [repr(model.coords), model.named_vars_to_dims, model.rvs_to_initial_values]
    settings = [getattr(options, field.name) for field in fields(options) if field.name != "model"]
    return digest([graphs, arrays, layout, settings])


def _back_transformed(given: Any) -> list[Any]:
    functions = given.values() if isinstance(given, Mapping) else filter(None, [given])
    return [function(pt.vector()) for function in functions]
