"""Notice what a model says of time and of groups, which may call for another design."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.graph import Variable, graph_inputs
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.subtensor import AdvancedSubtensor

from bayescv.backend.graphs import has_loop
from bayescv.backend.reading.assembly import Assembly
from bayescv.backend.reading.series import ANY_SERIES
from bayescv.backend.reading.terms import Structure, Term

# A dimension with one of these names, or its plural, is taken for time.
_TIME_NAMES = {"t", "time", "date", "datetime", "year", "quarter", "month", "week", "day", "hour"}
# A factor such as a treatment or a season seldom has more levels than this.
_MOST_FIXED_LEVELS = 5


def other_questions(assembly: Assembly) -> list[str]:
    """Word the calls that would predict the future, or a new group."""
    hints, labels = [], assembly.layout.labels
    if _is_time(labels):
        hints.append(
            "The rows have a time coordinate. To predict the future from the past, pass "
            f"cv=LeaveFutureOut(min_train={max(len(labels) // 4, 1)})."
        )
    if count := _group_count(assembly):
        hints.append(
            f"The model has effects for {count:,} groups. To predict a new group, pass "
            "cv=LeaveGroupOut(groups), with each row's group."
        )
    return hints


def _is_time(labels: pd.Index) -> bool:
    dated = labels.inferred_type in ("datetime64", "datetime", "date", "period")
    return dated or any(str(name).lower().removesuffix("s") in _TIME_NAMES for name in labels.names)


def panel_times(assembly: Assembly) -> pd.Series | None:
    """Return each row's time, if the rows are the cells of a panel of series."""
    part, labels = assembly.parts[0], assembly.layout.labels
    if len(part.term.shape) < 2 or not is_series(part.term):
        return None
    steps = np.zeros(len(labels), int)
    steps[part.rows] = part.term.cells % part.term.shape[-1]
    if assembly.layout.shape == part.term.shape and labels.nlevels == len(part.term.shape):
        own = labels.get_level_values(-1)[: part.term.shape[-1]]
        if own.is_monotonic_increasing and own.is_unique and own.inferred_type != "string":
            return pd.Series(own[steps])
    return pd.Series(steps, name="step")


def notes_on_time(assembly: Assembly, time: np.ndarray | None) -> tuple[str, ...]:
    """Point out a panel in each of whose series every value has the same time."""
    part = assembly.parts[0]
    if time is None or len(part.term.shape) < 2 or not is_series(part.term):
        return ()
    by_series = pd.Series(time[part.rows]).groupby(part.term.cells // part.term.shape[-1])
    if by_series.nunique().max() > 1:
        return ()
    return (
        f"PyMC runs the series of {part.term.name!r} along the last axis, but time is on another. "
        "If they are meant to run through time, transpose the table.",
    )


def is_series(term: Term) -> bool:
    """Say whether a variable is one of PyMC's time series, or a panel of them."""
    return term.distribution is not None and isinstance(term.distribution.owner.op, ANY_SERIES)


def holds_series(assembly: Assembly, model: pm.Model) -> bool:
    """Say whether time runs within each row, as it does in a batch of random walks."""
    for part in assembly.parts:
        term = part.term
        if term.structure is not Structure.INDEPENDENT:
            continue
        is_vector = term.y.shape[1] > 1
        if is_vector and _steps_through_time(term):
            return True
        dims: tuple[Hashable, ...] = model.named_vars_to_dims.get(term.name, ())
        is_whole = len(assembly.layout.shape) == 1 and len(part.rows) > len(np.unique(part.rows))
        within = dims[1:] if is_vector or is_whole else ()
        if any(_is_time(pd.Index(list(model.coords.get(dim) or ()), name=dim)) for dim in within):
            return not _is_time(assembly.layout.labels)
    return False


def _steps_through_time(term: Term) -> bool:
    """Say whether drawing a variable runs a loop or a running sum of its own."""
    assert term.distribution is not None
    op = term.distribution.owner.op
    inner = op.inner_outputs if isinstance(op, HasInnerGraph) else []
    return has_loop(inner) or any(isinstance(node.op, CumOp) for node in toposort(inner))


def _group_count(assembly: Assembly) -> int:
    """Count the groups of rows that share an effect."""
    part, inputs = next(p for p in assembly.parts if p.is_scored), assembly.detach.inputs
    varying = inputs.varying(part.term.density)
    picks = [
        (node.inputs[0], index)
        for node in toposort([part.term.density])
        if isinstance(node.op, AdvancedSubtensor) and node.inputs[0] in varying
        for index in node.inputs[1:]
        if index not in varying and "int" in getattr(index, "dtype", "")
    ]
    values = inputs.evaluate([index for _, index in picks])
    for (effects, _), index in zip(picks, values, strict=True):
        codes = np.unique(index, return_inverse=True)[1].ravel()
        if codes.size != len(part.rows) or np.array_equal(index.ravel(), part.term.y.ravel()):
            continue  # It is not an index by row, or each row picks its own class.
        count, n_pairs = int(codes.max()) + 1, len(np.unique(np.c_[codes, part.rows], axis=0))
        # A group that is one row is held out already.
        if n_pairs > count > 2 and _are_of_groups(effects, count, assembly):
            return count
    return 0


def _are_of_groups(effects: Variable, count: int, assembly: Assembly) -> bool:
    """Say whether there is a parameter for each level, and the levels are not a factor's.

    A few levels are groups only if their spread is estimated, in their prior or as a multiplier.
    """
    symbols = set(assembly.detach.inputs.symbols)
    used = symbols.intersection(graph_inputs([effects]))
    by_level = {symbol for symbol in used if max(symbol.type.shape, default=0) >= count - 1}
    in_priors = (symbols.intersection(graph_inputs([term])) for term in assembly.prior_terms)
    is_pooled = len(used) > 1 or any(len(each) > 1 and each & by_level for each in in_priors)
    return bool(by_level) and (is_pooled or count > _MOST_FIXED_LEVELS)
