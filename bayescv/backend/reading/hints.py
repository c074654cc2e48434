"""Notice when a model suggests another question than the one that leave-one-out answers."""

import numpy as np
import pandas as pd
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayescv.backend.graphs import Inputs
from bayescv.backend.reading.terms import Term

# A dimension with one of these names, or its plural, is taken for time. It earns only a hint.
_TIME_NAMES = {"t", "time", "date", "datetime", "year", "quarter", "month", "week", "day", "hour"}


def other_questions(term: Term, labels: pd.Index, inputs: Inputs) -> list[str]:
    """Word the calls that would predict the future, or a new group."""
    hints = []
    dated = isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex) or labels.inferred_type == "date"
    if dated or any(str(name).lower().removesuffix("s") in _TIME_NAMES for name in labels.names):
        hints.append(
            "The rows have a time coordinate. To predict the future from the past, pass "
            f"cv=LeaveFutureOut(min_train={max(len(labels) // 4, 1)})."
        )
    if count := _group_count(term, inputs):
        hints.append(
            f"The model has effects for {count:,} groups. To predict a new group, pass "
            "cv=LeaveGroupOut(groups), with each row's group."
        )
    return hints


def _group_count(term: Term, inputs: Inputs) -> int:
    """Count the levels of an index, with repeats, that spreads parameters over the rows."""
    varying = inputs.varying(term.density)
    indices = [
        index
        for node in toposort([term.density])
        if isinstance(node.op, AdvancedSubtensor) and node.inputs[0] in varying
        for index in node.inputs[1:]
        if index not in varying and "int" in getattr(index, "dtype", "")
    ]
    for index in inputs.evaluate(indices):
        count = len(np.unique(index))
        is_response = np.array_equal(index.ravel(), term.y.ravel())  # It picks its own class.
        if index.size >= len(term.y) > count > 2 and not is_response:
            return count
    return 0
