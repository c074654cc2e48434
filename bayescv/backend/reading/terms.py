"""Read one observed variable, or likelihood Potential, as a list of log-density terms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from math import prod

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import MatrixNormalRV
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Variable, clone_replace
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.xtensor.type import XTensorType

from bayescv.backend.graphs import Detacher, is_random, running_the_model
from bayescv.backend.masking import unchecked
from bayescv.backend.reading.curves import Curve
from bayescv.backend.reading.distributions import unwrapped
from bayescv.backend.reading.roles import whole_name
from bayescv.backend.reading.series import ANY_SERIES, is_recurrence
from bayescv.backend.reading.vectors import (
    SHORT_SERIES,
    VECTORS,
    Equations,
    densities_of_rows_with_gaps,
    is_normal_vector,
)
from bayescv.errors import BayesCVError, listing


class Structure(Enum):
    """How a variable's elements depend on each other, given the parameters."""

    INDEPENDENT = auto()
    VECTOR = auto()
    AUTOREGRESSIVE = auto()
    JOINT = auto()  # Any other joint density, which has no closed form.


@dataclass(frozen=True, eq=False)
class Term:
    """An observed variable or a Potential, as E elements that can each be held out.

    Attributes
    ----------
    name : str
    structure : Structure
    shape, dims : tuple
        Of the whole array of elements, missing ones included. A dimension with no name is None.
    cells : ndarray, shape (E,)
        The flat position of each element in that array. The cells of a vector with gaps share one.
    density : Variable
        The log density, without ``weights``: E values, or one number for a dependent structure.
    y : ndarray, shape (E, components)
        The observed values. A Potential has no components.
    value : Variable, optional
        The observed values, as the density reads them.
    distribution : Variable, optional
        The response as a random variable, given the parameters.
    drawn : ndarray, shape (E, components)
        The flat position of each observed value in a draw from ``distribution``.
    curve : Curve, optional
        The log density as a function of the response, where PyMC can give it so.
    is_wrapped : bool
        Whether the log density comes from a wrapper around ``distribution``, and may differ from
        that distribution's own.
    weights : Variable, optional
        E numbers that multiply the log density in training, but not in a score.
    masses : ndarray of int, shape (E,), optional
        Where they were measured: 1 for a probability, 0 for a density, -1 for either.
    is_checked : bool
        Whether the density is known to be normalised.
    explained : ndarray, shape (E, components), optional
        The values of which a Potential is the log density, if they were declared or found.
    equations : Equations, optional
        How its rows read each other, if it was written row by row and is read as one vector.
    is_chain : bool
        Whether those rows read only earlier ones, as a series' do.
    """

    name: str
    structure: Structure
    shape: tuple[int, ...]
    dims: tuple[str | None, ...]
    cells: np.ndarray
    density: Variable
    y: np.ndarray
    value: Variable | None
    distribution: Variable | None
    drawn: np.ndarray
    curve: Curve | None = None
    is_wrapped: bool = False
    weights: Variable | None = None
    masses: np.ndarray | None = None
    is_checked: bool = True
    explained: np.ndarray | None = None
    equations: Equations | None = None
    is_chain: bool = False

    @property
    def positions(self) -> np.ndarray:
        """The flat position of each element among the log densities of ``curve``."""
        return self.drawn[:, 0] // self.drawn.shape[1] if self.drawn.size else self.cells


def read_term(
    model: pm.Model,
    variable: Variable,
    density: Variable,
    detach: Detacher,
    held: Collection,
    *,
    rows: object = None,
) -> Term:
    """Read a variable, whose log density is given. ``held`` are the variables to be predicted.

    ``rows`` is ``Candidate.rows``. With "cells", each value of a panel of series is an element, and
    not each series. With "separate", each of several joint vectors is one element.
    """
    name = whole_name(model, variable)
    dims = tuple(model.named_vars_to_dims.get(name, ()))
    if isinstance(density.type, XTensorType):
        dims = tuple(dim for dim in variable.type.dims if dim in density.type.dims)
        density = density.transpose(*dims)
    with running_the_model(f"evaluate the log density of {name!r}"):
        (detached,) = detach([density])
        if is_random(detached):
            raise BayesCVError(
                f"The log density of {name!r} is random, as under pm.Minibatch or pm.Simulator, so "
                "it cannot be scored. Use the exact likelihood of all the data."
            )
        shape = tuple(detach.inputs.evaluate(unchecked([detached]))[0].shape)
    if variable in model.potentials:
        return potential_term(name, detached, shape, dims)
    return _read_observed(model, variable, detached, shape, dims, detach, held, rows)


def potential_term(
    name: str, density: Variable, shape: tuple[int, ...], dims: tuple[str, ...] = ()
) -> Term:
    """Describe a Potential that has a term for each cell of some shape."""
    cells, nothing = np.arange(prod(shape)), np.empty((prod(shape), 0), int)
    structure, named = Structure.INDEPENDENT, _padded(dims, shape)
    return Term(name, structure, shape, named, cells, density, nothing, None, None, nothing)


def _read_observed(
    model: pm.Model,
    rv: Variable,
    density: Variable,
    shape: tuple[int, ...],
    dims: tuple[str, ...],
    detach: Detacher,
    held: Collection,
    rows: object,
) -> Term:
    name = whole_name(model, rv)
    is_partial = isinstance(rv.owner.op, PartialObservedRV)
    missing = None if is_partial else _missing_with_one_density(model, rv, shape)
    source, observed = rv.owner.inputs[0] if is_partial else rv, model.rvs_to_values[rv]
    if isinstance(rv.type, XTensorType) and rv.type.dims[: len(dims)] != dims:
        source, observed = source.transpose(*dims, ...), observed.transpose(*dims, ...)
    distribution, value = detach([_conditional(model, source, held), observed])
    y = detach.inputs.evaluate([value])[0].astype(float)
    places = _places(model, rv, y, detach)

    if 1 in shape and y.shape[: len(shape)] != shape:
        # With no signature, a CustomDist pads its parameters, and so its density, to the response.
        density = pt.specify_shape(density, shape).squeeze()
        shape = tuple(length for length in shape if length > 1)
    # Core axes are those that one element spans, such as the components of a vector.
    n_core = source.owner.op.ndim_supp if is_partial else y.ndim - len(shape)
    structure = Structure.INDEPENDENT
    op = distribution.owner.op
    # A whole series cannot be a row if it has gaps, or if there is no other.
    needs_cells = isinstance(op, ANY_SERIES) and (is_partial or prod(shape) == 1) and len(held) == 1
    is_panel = (rows == "cells" or needs_cells) and n_core == 1 and not isinstance(op, VECTORS)
    is_one_row = rows == "separate" and len(held) > 1
    if is_panel or (places.ndim == n_core > 0 and not is_one_row):
        structure, n_core = _joint_structure(distribution, places), 0
    elif is_partial and n_core and isinstance(op, MvNormalRV):
        return _rows_with_gaps(name, dims, places, y, value, distribution)
    elif is_partial and n_core:
        raise BayesCVError(
            f"Some rows of {name!r} are only partly observed, and their missing entries cannot be "
            "integrated out. Drop those rows, or give each column its own observed variable."
        )
    elif n_core < 0 or y.shape[: len(shape)] != shape:
        raise BayesCVError(
            f"The log density of {name!r} has shape {shape}, which matches neither the rows of "
            f"its values, of shape {y.shape}, nor the whole. Return one number for each row, or "
            "one for them all."
        )
    whole = places.shape[: places.ndim - n_core]
    table = places.reshape(prod(whole), -1)
    cells = np.flatnonzero(table[:, 0] >= 0)
    drawn = np.arange(places.size).reshape(table.shape)[cells] if is_partial else table[cells]
    values = y.ravel()[table[cells]]
    named = _padded(dims, whole)
    term = Term(name, structure, whole, named, cells, density, values, value, distribution, drawn)
    if structure is Structure.VECTOR or not values.size:
        return term
    if missing is not None:
        filled = np.where(places < 0, y[0], y[places])
        logp = partial(_logp_of_both, distribution, missing.index, places >= 0)
        return replace(term, curve=_curve(model, logp, filled, rv.dtype, detach))
    # The curve of one response takes the other responses as known.
    alone = detach([_conditional(model, source, [rv])])[0] if len(held) > 1 else distribution
    filled = np.full(places.shape if is_partial else y.shape, values.flat[0])
    filled.flat[drawn] = values
    inner = unwrapped(distribution)
    curve = _curve(model, partial(pm.logp, alone, warn_rvs=False), filled, alone.dtype, detach)
    if structure is not Structure.INDEPENDENT:
        return replace(term, curve=curve)
    return replace(term, distribution=inner, curve=curve, is_wrapped=inner is not distribution)


def _rows_with_gaps(
    name: str,
    dims: tuple[str, ...],
    places: np.ndarray,
    y: np.ndarray,
    value: Variable,
    distribution: Variable,
) -> Term:
    """Read normal rows with missing cells. Each observed cell is an element of its row."""
    is_seen = places >= 0
    density = densities_of_rows_with_gaps(distribution, value[places * is_seen], is_seen)
    drawn, shape = np.flatnonzero(is_seen), places.shape[:-1]
    cells, values = drawn // places.shape[-1], y[places[is_seen], None]
    structure, dims_of_rows = Structure.INDEPENDENT, _padded(dims, shape)
    return Term(
        name,
        structure,
        shape,
        dims_of_rows,
        cells,
        density,
        values,
        value,
        distribution,
        drawn[:, None],
    )


def _missing_with_one_density(
    model: pm.Model, rv: Variable, shape: tuple[int, ...]
) -> Variable | None:
    """Return a response's missing values, if PyMC gives them one density with the observed ones.

    It does so for all that depends on a variable which has been summed out. Any other variable in
    that density would be scored along with the response, so it is refused.
    """
    others = [each for each in model.basic_RVs if each.owner is rv.owner and each is not rv]
    if not others:
        return None
    name = whole_name(model, rv)
    if not shape and [each.name for each in others] == [f"{name}_unobserved"]:
        return others[0]
    raise BayesCVError(
        f"{name!r} has one density with {listing(repr(each.name) for each in others)}, since a "
        "variable on which they depend has been summed out. Pass the model as it was before "
        "marginalize: discrete parameters can be scored as they are."
    )


def _logp_of_both(rv: Variable, index: int, is_seen: np.ndarray, whole: Variable) -> Variable:
    """Return the density of a variable and of its missing values, another output of its node."""
    values = {rv: whole[is_seen], rv.owner.outputs[index]: whole[~is_seen]}
    return pt.add(*pm.logprob.conditional_logp(values, warn_rvs=False).values())


def _curve(
    model: pm.Model, logp: Callable, observed: np.ndarray, dtype: str, detach: Detacher
) -> Curve | None:
    """Ask PyMC for the log density again, of a symbol that nothing but the response shares."""
    symbol = pt.tensor(shape=observed.shape, dtype="float64" if "float" in dtype else "int64")
    try:
        graph = logp(symbol)
        graph = graph[0] if isinstance(graph, tuple) else graph  # As a marginalised variable's is.
        # A hand-written logp may reach for the model's variables, besides its arguments.
        (graph,) = detach(model.replace_rvs_by_values([graph]))
        curve = Curve(detach.inputs, symbol, graph, observed)
        return curve if curve.as_observed.size else None
    except Exception:  # A user's logp may work on the observed array alone.
        return None


def _padded(dims: tuple[str, ...], shape: tuple[int, ...]) -> tuple[str | None, ...]:
    return (*dims, *[None] * len(shape))[: len(shape)]


def _conditional(model: pm.Model, expression: Variable, held: Collection) -> Variable:
    """Fix every model variable at its value, except those that are to be predicted."""
    fixed = {rv: value for rv, value in model.rvs_to_values.items() if rv not in held}
    transforms = {rv: model.rvs_to_transforms[rv] for rv in fixed}
    return replace_rvs_by_values([expression], rvs_to_values=fixed, rvs_to_transforms=transforms)[0]


def _places(model: pm.Model, rv: Variable, y: np.ndarray, detach: Detacher) -> np.ndarray:
    """For each entry of the user's variable, give its position in y, or -1 if it is missing."""
    name, positions = whole_name(model, rv), np.arange(y.size).reshape(y.shape)
    if name == rv.name:
        return positions
    missing = model[f"{name}_unobserved"]
    (missing_shape,) = detach.inputs.evaluate(detach(model.replace_rvs_by_values([missing.shape])))
    markers = {
        rv: pt.constant(positions.astype(rv.dtype)),
        missing: pt.constant(np.full(missing_shape, -1, missing.dtype)),
    }
    joined = model.replace_rvs_by_values([clone_replace(model[name], markers)])
    return detach.inputs.evaluate(detach(joined))[0].astype(int)


def _joint_structure(distribution: Variable, places: np.ndarray) -> Structure:
    """Choose a closed form where there is one."""
    op = distribution.owner.op
    if is_recurrence(distribution) and (places >= 0).all():
        return Structure.AUTOREGRESSIVE
    is_short = places.size <= SHORT_SERIES
    if is_recurrence(distribution) and is_short and is_normal_vector(distribution, places.size):
        return Structure.VECTOR
    is_vector = (places.ndim == 1 and isinstance(op, VECTORS)) or isinstance(op, MatrixNormalRV)
    return Structure.VECTOR if is_vector else Structure.JOINT
