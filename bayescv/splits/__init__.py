"""Validation designs, and their layout on a data set as a plan."""

from bayescv.splits.custom import CustomSplit
from bayescv.splits.design import Design
from bayescv.splits.folds import Holdout, KFold, LeaveGroupOut, LeaveOneOut
from bayescv.splits.future import LeaveFutureOut
from bayescv.splits.planning import as_design, make_plan, plan_test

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
    "plan_test",
]
