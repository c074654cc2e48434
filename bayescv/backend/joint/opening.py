"""Write a graph as a function of its response, wherever the response occurs in it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable, clone_replace

from bayescv.backend.graphs import Inputs
from bayescv.backend.leaks.responses import Source, find_copies, frozen_summaries


@dataclass(frozen=True, eq=False)
class Opened:
    """Some graphs, and the mask of the cells that held the response in each of their arrays."""

    graphs: list[Variable]
    copies: dict[Variable, np.ndarray]


def opened(
    graphs: Sequence[Variable], source: Source, symbol: Variable, inputs: Inputs
) -> Opened | None:
    """Put the vector ``symbol`` in place of each copy of a response that has one value in a row.

    Return None if the graphs read an array from which the response is made, and not the response.
    """
    arrays, y = inputs.arrays_in(graphs), source.y[:, 0]
    copies = {v: at for v, at in find_copies(source, arrays, inputs).items() if v in arrays}
    element_of_row = np.zeros(source.rows.max() + 1, int)
    element_of_row[source.rows] = np.arange(len(y))
    replacements = {}
    for leaf, rows in copies.items():
        is_copy, elements = rows >= 0, element_of_row[rows]
        if (arrays[leaf] != y[elements])[is_copy].any():
            return None
        # A constant's other cells are kept apart from the copies, so that no response stays behind.
        others = leaf if leaf in inputs.data.values() else np.where(is_copy, 0, arrays[leaf])
        values = symbol[elements] if is_copy.all() else pt.switch(is_copy, symbol[elements], others)
        replacements[leaf] = pt.specify_shape(values.astype(leaf.dtype), is_copy.shape)
    if copies:
        graphs = frozen_summaries(graphs, inputs, list(copies), of_few_rows=False)
    masks = {leaf: rows >= 0 for leaf, rows in copies.items()}
    return Opened(clone_replace(list(graphs), replacements, rebuild_strict=False), masks)
