"""A model, with what cannot be read from it."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import KW_ONLY, dataclass
from math import isfinite
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bayescv.errors import require


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, with what bayescv cannot read from it. An ordinary model needs none of this.

    Parameters
    ----------
    model : model, formula or function
        Anything that `cross_validate` takes. It is never changed.
    trace : xarray.DataTree, optional
        A fit to all the data. It is checked against the model, then reused.
    score : str or sequence of str, optional
        The observed variables to score. By default, every response, joined row by row on a shared
        named dimension. Unscored responses of a held-out row are held out too.
    given : str or sequence of str, optional
        Observed variables that are known when predicting, and stay in every fit. Modelled
        predictors of the scored variables always do.
    rows : "shared", "separate", "cells" or dict, optional
        With ``"shared"``, the first axis of every response runs over the same rows, so each row of
        an N x d response is held out whole. With ``"separate"``, each response has rows of its
        own. A dict gives, for each variable or Potential, the data rows that it covers, as
        positions or a mask. With ``"cells"``, each value of a panel of time series
        is a row, as it is anyway under `LeaveFutureOut`; otherwise each series is.
    potentials : dict, optional
        ``"prior"`` or ``"likelihood"`` for each Potential. Where ``evidence=True`` cannot tell what
        a ``"prior"`` one does, it asks for ``"penalty"``, which shapes the prior, or
        ``"normalizer"``, which completes the likelihood. Both stay in every fit.
    observed : array_like, str or dict, optional
        The values that a likelihood Potential explains, where they cannot be found: an array in
        the Potential's own shape and order, or the name of a column of ``data``. A Potential that
        is one number is their joint density. With several Potentials, a dict by name.
    back_transform : callable or dict, optional
        Maps the modelled response to the original one, element by element: ``pm.math.exp`` for a
        model of log y. A vector may be mapped as a whole, as log ratios are to shares. With
        several responses, a dict by name.
    prepare : callable, optional
        ``prepare(train)`` returns new values for ``pm.Data`` variables, by name, from a boolean
        mask of the training rows. It must give the same values whenever it gets the same mask.
    complexity : float, optional
        Shown in plots, and used to find the simplest adequate model, in place of the effective
        number of parameters.
    exogenous : bool
        You vouch that no input of the model was made from the response, so columns that merely
        look like a lag or a mean of it are accepted.
    normalized : bool
        You vouch that a hand-written log density includes all its constants, so its total is not
        checked.
    discretize : bool
        Score a continuous model of counts by F(y + 1/2) - F(y - 1/2), where F is its distribution
        function, so that it can be compared with a count model. Zero takes the whole lower tail
        unless some counts are negative. The fit and the predictions stay continuous.
    """

    model: Any
    _: KW_ONLY
    trace: Any = None
    score: str | Sequence[str] | None = None
    given: str | Sequence[str] | None = None
    rows: Literal["shared", "separate", "cells"] | Mapping[str, ArrayLike] | None = None
    potentials: Mapping[str, Literal["prior", "likelihood", "penalty", "normalizer"]] | None = None
    observed: ArrayLike | Mapping[str, ArrayLike] | None = None
    back_transform: Callable | Mapping[str, Callable] | None = None
    prepare: Callable[[np.ndarray], Mapping[str, ArrayLike]] | None = None
    complexity: float | None = None
    exogenous: bool = False
    normalized: bool = False
    discretize: bool = False

    def __post_init__(self) -> None:
        names = (str, list, tuple, set)
        expected: dict[str, tuple[Any, str]] = {
            "score": (names, "a variable's name or a list of names"),
            "given": (names, "a variable's name or a list of names"),
            "potentials": (Mapping, "a dict of name -> 'prior' or 'likelihood'"),
            "observed": (Sized, "an array, a column's name or a dict of them"),
            "back_transform": ((Callable, Mapping), "a function such as pm.math.exp"),
            "prepare": (Callable, "a function of the training mask"),
            "complexity": (Real, "a number"),
            "exogenous": (bool, "True or False"),
            "normalized": (bool, "True or False"),
            "discretize": (bool, "True or False"),
        }
        for field, (kind, words) in expected.items():
            value = getattr(self, field)
            require(field, value, value is None or isinstance(value, kind), words)
        is_word = isinstance(self.rows, str) and self.rows in ("shared", "separate", "cells")
        is_valid = is_word or isinstance(self.rows, Mapping | None)
        require("rows", self.rows, is_valid, "'shared', 'separate', 'cells' or a dict of positions")
        require("complexity", self.complexity, isfinite(self.complexity or 0), "finite")
