"""The first way in which each scoring is reached. A ladder takes over where that falls short."""

from bayescv.engine.routes.base import Route
from bayescv.engine.routes.by_folds import ByFolds
from bayescv.engine.routes.by_importance import ByImportance

__all__ = ["ByFolds", "ByImportance", "Route"]
