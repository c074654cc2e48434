"""Refuse sizes and scales that make no sense."""

import numpy as np
from numpy.typing import ArrayLike

from bayescv.errors import BayesCVError


def check_positive(**arguments: ArrayLike) -> None:
    """Raise unless every argument is positive and finite."""
    for name, value in arguments.items():
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or not np.all((array > 0) & np.isfinite(array)):
            raise BayesCVError(f"{name} must be positive and finite, not {value!r}.")
