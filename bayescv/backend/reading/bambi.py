"""Read a Bambi model as the PyMC model that it builds."""

import copy
import sys
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayescv.backend.graphs import running_the_model
from bayescv.errors import BayesCVError, listing

ROW_DIM = "__obs__"


def is_bambi(model: Any) -> bool:
    """Say whether this is a Bambi model, without importing Bambi for those who do not use it."""
    return "bambi" in sys.modules and isinstance(model, sys.modules["bambi"].Model)


class BambiModel:
    """A built copy of a Bambi model.

    Attributes
    ----------
    pymc : pymc.Model
    """

    def __init__(self, model: Any) -> None:
        self._model = copy.copy(model)
        # Bambi lists a family's other parameters in the order of a set, which differs between
        # processes. So would the draws for a seed, and the name of a checkpoint.
        in_order = dict(sorted(model.marginal_parameters.items()))
        self._model._components = model.conditional_parameters | in_order
        with running_the_model("build", "model.build() shows where"):
            self._model.build()
        self.pymc: pm.Model = self._model.backend.model
        if self.is_ordinal:
            self._refuse_unused_levels()

    def _refuse_unused_levels(self) -> None:
        """Refuse what Bambi cannot fit: its default prior has too few thresholds for the levels."""
        term, prior = self._model.response_term, self._model.parameters["threshold"].prior
        unused = [level for code, level in enumerate(term.levels or ()) if code not in term.data]
        arguments = getattr(prior, "args", {})
        count = np.size(arguments.get("initval", arguments.get("mu", 0)))
        # One mean can serve every threshold, unless they must start in increasing order.
        is_shared = count == 1 and not {"mu", "transform"} <= set(arguments)
        if unused and not is_shared and count != len(term.levels) - 1:
            raise BayesCVError(
                f"No row of the ordinal response {term.name!r} has the level "
                f"{listing(map(repr, map(str, unused)))}, so Bambi's prior has too few thresholds "
                "and the model cannot be fitted. Drop it with .cat.remove_unused_categories(), or "
                f"give 'threshold' a prior with {len(term.levels) - 1} values."
            )

    def classes(self, count: int) -> tuple[str, ...] | None:
        """Return the labels of the response's classes, in the order of their codes."""
        term = self._model.response_term
        if term.levels is not None and len(term.levels) == count and term.success is None:
            return tuple(map(str, term.levels))
        if count != 2 or not term.categorical:
            return None
        others = [level for level in map(str, term.levels or ()) if level != str(term.success)]
        return others[0] if len(others) == 1 else f"not {term.success}", str(term.success)

    @property
    def is_ordinal(self) -> bool:
        """Whether the response's classes are ordered."""
        return self._model.family.name in ("cumulative", "sratio")

    def as_sampled(self, posterior: xr.Dataset) -> xr.Dataset:
        """Undo what Bambi does to a posterior: it drops offsets, and moves intercepts and axes."""
        restored = {
            rv.name: posterior[stem] / posterior[f"{stem}_sigma"]
            for rv in self.pymc.free_RVs
            if rv.name not in posterior
            and {(stem := rv.name.removesuffix("_offset")), f"{stem}_sigma"} <= set(posterior)
        }
        posterior = posterior.assign(restored)
        in_order = {
            name: posterior[name].transpose("chain", "draw", *dims, ..., missing_dims="ignore")
            for name, dims in self.pymc.named_vars_to_dims.items()
            if name in posterior
        }
        return self._shift_intercepts(posterior.assign(in_order), 1)

    def as_reported(self, posterior: xr.Dataset) -> xr.Dataset:
        """Put a posterior in the form that Bambi's own methods expect."""
        by_row = [name for name, values in posterior.items() if ROW_DIM in values.dims]
        trimmed = posterior.drop_vars(by_row).drop_vars(ROW_DIM, errors="ignore")
        # Bambi reads axes by position: in the order of the model's coordinates, with groups last.
        dims = [dim for dim in self.pymc.coords if dim in trimmed.dims]
        dims.sort(key=lambda dim: dim.endswith("__factor_dim"))
        return self._shift_intercepts(trimmed, -1).transpose("chain", "draw", *dims, ...)

    def _shift_intercepts(self, posterior: xr.Dataset, sign: int) -> xr.Dataset:
        """Move between the intercepts for centred predictors (+1) and for the raw ones (-1)."""
        for built in self._model.backend.distributional_components.values():
            intercept, terms = built.component.intercept_term, built.component.common_terms
            if not (intercept and terms and self._model.center_predictors):
                continue
            name = intercept.alias or intercept.name
            slopes = [term.alias or term.name for term in terms.values()]
            if {name, *slopes} <= set(posterior):
                level, means = posterior[name], built.design_matrix_without_intercept.mean(0)
                aligned = (posterior[slope].transpose(*level.dims, ...) for slope in slopes)
                columns = [each.to_numpy().reshape(*level.shape, -1) for each in aligned]
                shift = np.concatenate(columns, axis=-1) @ means
                posterior = posterior.assign({name: level + sign * shift})
        return posterior
