"""Refuse a spatial lag whose neighbours' responses were averaged outside the graph.

Such a column cannot be told from an honest one. But the model gives itself away by its
log-determinant, which has nothing to normalise unless rows read each other.
"""

import numpy as np

from bayescv.backend.reading.assembly import Assembly
from bayescv.errors import BayesCVError


def refuse_untraced_lag(assembly: Assembly) -> None:
    """Refuse a model whose rows read no responses, if its prior holds the rows' neighbours."""
    inputs, n = assembly.detach.inputs, len(assembly.parts[0].rows)
    if len(inputs.initial) >= n - 1:
        return  # They may be the neighbours of a latent value for each row.
    for variable, term in assembly.priors.items():
        if any(_is_of_neighbours(array.real, n) for array in inputs.arrays_in([term]).values()):
            raise BayesCVError(
                f"{variable.name!r} reads the rows' neighbours, as a spatial lag's log-determinant "
                "does, but no row reads another's response inside the model. If W @ y was computed "
                "with NumPy, held-out responses would stay in every fit: write pm.math.dot(W, y). "
                "If no input was made from the response, say so with Candidate(model, "
                "exogenous=True)."
            )


def _is_of_neighbours(array: np.ndarray, n: int) -> bool:
    """Say whether an array is a matrix of weights, or the eigenvalues of one that averages."""
    if array.shape == (n, n):
        return bool((array >= 0).all() and array.any() and not array.diagonal().any())
    is_spectrum = array.shape == (n,) and np.allclose([array.sum(), array.max()], [0, 1])
    # A centred dummy has that sum and that maximum too, but only two values.
    return bool(is_spectrum and len(np.unique(array)) > 3)
