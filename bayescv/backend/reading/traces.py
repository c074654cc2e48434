"""Convert between ArviZ traces and matrices of unconstrained draws."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import ancestors

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Detacher, Interpreted, like
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.bambi import BambiModel
from bayescv.engine.checks.supplied import SuppliedFit
from bayescv.engine.protocol import Data
from bayescv.errors import BayesCVError

_ADVICE = "Pass the trace of this model on these data, or leave trace= out to have it fitted."


def read_trace(
    trace: Any, model: pm.Model, bambi: BambiModel | None, assembly: Assembly, rows: np.ndarray
) -> SuppliedFit:
    """Convert the user's trace, fitted to the rows in a mask, to plain arrays."""
    detach = assembly.detach
    _check_data(model, trace, detach)
    posterior = _group(trace, "posterior")
    draws = unconstrained_draws(model, bambi.as_sampled(posterior) if bambi else posterior, detach)
    statistics = _group(trace, "sample_stats")
    recorded = {
        name: statistics[name].transpose("chain", "draw").to_numpy()
        for name in ("lp", "logp", "diverging")
        if name in statistics and statistics[name].size == draws.shape[0] * draws.shape[1]
    }
    comparable = assembly.is_whole and not detach.inputs.discrete.any()
    return SuppliedFit(
        rows,
        draws,
        recorded.get("diverging", np.zeros(draws.shape[:2], bool)),
        recorded.get("lp", recorded.get("logp")) if comparable else None,
        [values.transpose("chain", "draw", ...).to_numpy() for values in posterior.values()],
        is_mcmc=bool(statistics.data_vars),
    )


def as_trace(
    model: pm.Model,
    bambi: BambiModel | None,
    detach: Detacher,
    draws: np.ndarray,
    diverging: np.ndarray,
    data: Data,
) -> xr.DataTree:
    """Turn unconstrained draws into the trace that the user's own tools expect."""
    posterior = _as_posterior(model, draws, detach, data)
    if bambi:
        posterior = bambi.as_reported(posterior)
    statistics = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})


def _group(trace: Any, name: str) -> xr.Dataset:
    """Return one group of a trace, empty if it is absent."""
    return trace[name].to_dataset() if name in trace.children else xr.Dataset()


def _check_data(model: pm.Model, trace: Any, detach: Detacher) -> None:
    """Refuse a trace that records other data than the model has."""
    if not isinstance(trace, xr.DataTree) or "posterior" not in trace.children:
        raise BayesCVError(
            f"trace= must be what pm.sample returns, with a posterior group; got "
            f"{type(trace).__name__}."
        )
    recorded = {**_group(trace, "constant_data"), **_group(trace, "observed_data")}
    own = {v.name: v for v in model.data_vars}
    own |= {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    names = [name for name in own if name in recorded]
    for name, value in zip(names, detach.inputs.evaluate(detach(map(own.get, names))), strict=True):
        theirs = recorded[name].to_numpy().ravel()
        if theirs.size != value.size or not np.allclose(theirs, value.ravel(), 1e-6, 0, True):
            raise BayesCVError(f"The trace was fitted to other values of {name!r}. {_ADVICE}")


def unconstrained_draws(model: pm.Model, posterior: xr.Dataset, detach: Detacher) -> np.ndarray:
    """Return the draws as an array of shape (chains, draws, parameters)."""
    inputs = detach.inputs
    rvs = [model[parameter.name] for parameter in inputs.parameters]
    shapes = map(inputs.shape_of, detach(model.replace_rvs_by_values(rvs)))
    values = [_values(posterior, rv.name, shape) for rv, shape in zip(rvs, shapes, strict=True)]
    symbols = [
        pt.tensor(shape=v.shape[1:], dtype=rv.dtype) for rv, v in zip(rvs, values, strict=True)
    ]
    known = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    known |= {rv: like(rv, symbol) for rv, symbol in zip(rvs, symbols, strict=True)}
    forward = {
        i: transform.forward(rv, *rv.owner.inputs)
        for i, rv in enumerate(rvs)
        if (transform := model.rvs_to_transforms[rv]) is not None
    }
    graphs = detach(replace_rvs_by_values(list(forward.values()), rvs_to_values=known))
    function = Interpreted([*symbols, *inputs.data.values()], graphs)
    typed = [v.astype(symbol.dtype) for v, symbol in zip(values, symbols, strict=True)]
    mapped = [function(*draw, *inputs.values({})) for draw in zip(*typed, strict=True) if forward]
    for i, column in zip(forward, zip(*mapped, strict=True), strict=True):
        values[i] = np.array(column)
    lead = posterior.sizes["chain"], posterior.sizes["draw"]
    draws = np.concatenate([np.empty((*lead, 0)), *(v.reshape(*lead, -1) for v in values)], axis=-1)
    if not np.isfinite(draws).all():
        raise BayesCVError(f"The trace has draws that this model's priors rule out. {_ADVICE}")
    return draws


def _values(posterior: xr.Dataset, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in posterior:
        raise BayesCVError(f"The trace has no draws of the parameter {name!r}. {_ADVICE}")
    values = posterior[name].transpose("chain", "draw", ...).to_numpy()
    if values.shape[2:] != shape:
        raise BayesCVError(
            f"The parameter {name!r} has shape {values.shape[2:]} in the trace and {shape} in the "
            f"model. {_ADVICE}"
        )
    return values.reshape(-1, *shape)


def _as_posterior(model: pm.Model, draws: np.ndarray, detach: Detacher, data: Data) -> xr.Dataset:
    """Return the parameters and Deterministics at draws of shape (chains, draws, parameters)."""
    inputs = detach.inputs
    kept = [model[parameter.name] for parameter in inputs.parameters]
    dropped = set(model.free_RVs) - set(kept)
    variables = [*kept, *(v for v in model.deterministics if dropped.isdisjoint(ancestors([v])))]
    posterior = xr.Dataset(coords={"chain": range(draws.shape[0]), "draw": range(draws.shape[1])})
    if not variables:
        return posterior
    graphs = detach(model.replace_rvs_by_values(variables))
    shapes = [inputs.shape_of(graph) for graph in graphs]
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
    flat = AtDraws(inputs, graphs)(draws.reshape(-1, draws.shape[-1]), np.arange(ends[-1]), data)
    for variable, shape, values in zip(
        variables, shapes, np.split(flat, ends[:-1], 1), strict=True
    ):
        dims = [_dim(model, variable.name, axis, length) for axis, length in enumerate(shape)]
        shaped = values.reshape(*draws.shape[:2], *shape).astype(variable.dtype)
        posterior[variable.name] = ("chain", "draw", *dims), shaped
    coords = {dim: model.coords.get(dim) for dim in posterior.dims}
    return posterior.assign_coords({dim: list(c) for dim, c in coords.items() if c is not None})


def _dim(model: pm.Model, name: str, axis: int, length: int) -> str:
    """Name an axis of a variable. Its own name may not fit, as in Bambi's "sratio" family."""
    dim = dict(enumerate(model.named_vars_to_dims.get(name, ()))).get(axis)
    labels = model.coords.get(dim)
    return (
        dim if dim and (labels is None or np.shape(labels) == (length,)) else f"{name}_dim_{axis}"
    )
