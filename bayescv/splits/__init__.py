"""Validation designs, and their layout on a data set as a plan."""

from bayescv.splits.aside import set_aside
from bayescv.splits.custom import CustomSplit, as_design, make_plan
from bayescv.splits.design import Design
from bayescv.splits.folds import KFold, LeaveGroupOut, LeaveOneOut
from bayescv.splits.future import LeaveFutureOut
from bayescv.splits.holdout import Holdout

__all__ = [
    "CustomSplit",
    "Design",
    "Holdout",
    "KFold",
    "LeaveFutureOut",
    "LeaveGroupOut",
    "LeaveOneOut",
    "as_design",
    "make_plan",
    "set_aside",
]
