"""Where each row lies along the named dimensions of the response."""

import numpy as np
import pandas as pd

from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.layout import Coords


def dimensions(assembly: Assembly, coords: Coords) -> dict[str, pd.Series]:
    """Return each row's label along each dimension, or its position if there are no labels.

    The rows' own labels say this too, unless a data frame's index has replaced them. A dimension
    that runs within a row is left out.
    """
    term, rows = next((part.term, part.rows) for part in assembly.parts if part.is_scored)
    found = {}
    for axis, dim in enumerate(term.dims):
        if dim is None:
            continue
        places = np.unravel_index(term.cells, term.shape)[axis]
        by_row = np.full(len(assembly.layout.labels), -1)  # A row with no response has no place.
        by_row[rows] = places
        if (by_row[rows] == places).all():
            labels = pd.Series(coords.get(dim) or range(term.shape[axis]), name=dim)
            found[dim] = labels.reindex(by_row).reset_index(drop=True)
    return found
