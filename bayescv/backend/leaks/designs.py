"""Given which rows read which responses, decide what a design allows."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayescv.errors import BayesCVError
from bayescv.records import Plan


def check_leaks(
    plan: Plan, reads: np.ndarray, subject: str, *, may_skip: bool, advice: str = ""
) -> bool:
    """Refuse a design under which a held-out response reaches a fit or its own prediction.

    Parameters
    ----------
    plan
    reads
        Pairs (reader, source) of rows. A row that reads a whole stretch of others need only be
        paired with the nearest and the farthest.
    subject
        Says, for a message, why rows read each other.
    may_skip
        Whether a unit may read rows that are neither its own nor trained on.
    advice
        Sentences to end a refusal with.

    Returns
    -------
    bool
        Whether any scored row reads a row that its fold did not train on. Then the log score is
        still that of the unit, but no other loss is valid.
    """
    if not len(reads):
        return False

    def refusal(reason: str) -> BayesCVError:
        return BayesCVError(f"{subject}, so {reason} {advice}".rstrip())

    if (circular := np.intersect1d(_circular_rows(reads), plan.scored.values)).size:
        raise refusal(
            f"the response at position {circular[0]} reaches its own prediction, directly or "
            "through rows that read each other. No design can hold it out. Let each row read only "
            "earlier ones, or write the dependence as an MvNormal or through latent variables."
        )
    reads_held_out = False
    if (groups := held_together(plan)) is not None and plan.time is None:
        # Pairs within one unit are the same in every fold, so thousands of groups cost one pass.
        owner = _owners(plan)
        is_within = np.equal(*groups[reads.T]) & np.equal(*owner[reads.T])
        reads_held_out = bool((owner[reads[is_within, 0]] >= 0).any())
        reads = reads[~is_within | (owner[reads[:, 0]] < 0)]
    reader, source = reads.T
    time = np.arange(len(plan.usable)) if plan.time is None else plan.time
    for fold in range(plan.n_folds if len(reads) else 0):
        train, units = plan.train(fold), plan.scored.take(plan.scorings(fold))
        unit = np.full(len(train), -1)
        unit[units.values] = units.owners
        unseen = ~known_rows(train, time)[source] | (unit[source] >= 0)
        if (leaks := train[reader] & unseen).any():
            raise refusal(
                f"under this design the training row at position {reader[leaks][0]} would read "
                f"the held-out one at {source[leaks][0]}. If rows read only earlier ones, use "
                "cv=LeaveFutureOut(min_train=...), or hold out whole series with LeaveGroupOut."
            )
        unseen &= unit[reader] >= 0
        if not may_skip and (skips := unseen & (unit[source] != unit[reader])).any():
            raise refusal(
                f"the forecast for position {reader[skips][0]} would read the value at "
                f"{source[skips][0]}, which is not known yet. Use LeaveFutureOut with gap=0, or "
                "write the model with pm.AR or an MvNormal."
            )
        reads_held_out |= bool(unseen.any())
    return reads_held_out


def _circular_rows(reads: np.ndarray) -> np.ndarray:
    """Return the rows that read themselves, perhaps through others.

    Without such rows, the terms of a unit multiply to its joint density by the chain rule.
    """
    reader, source = reads.T
    graph = coo_array((np.ones(len(reads)), (reader, source)), shape=(reads.max() + 1,) * 2)
    _, component = connected_components(graph, connection="strong")
    return np.unique(reader[component[reader] == component[source]])


def held_together(plan: Plan) -> np.ndarray | None:
    """Label the rows by the group that they are held out with, if the design has groups."""
    if plan.predicts != "group":
        return None
    labels = np.full(len(plan.usable), -1)
    groups = plan.unit if plan.cluster is None else plan.cluster[plan.unit]
    labels[plan.scored.values] = groups[plan.scored.owners]
    return labels


def _owners(plan: Plan) -> np.ndarray:
    """Return the unit of each row, or -1 for a row that is never scored."""
    owner = np.full(len(plan.usable), -1)
    owner[plan.scored.values] = plan.unit[plan.scored.owners]
    return owner


def known_rows(train: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Add to the training rows the past before them, which a rolling window knows but ignores."""
    return train | (time < time[train].min())
