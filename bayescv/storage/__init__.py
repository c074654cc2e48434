"""Saved results: a versioned NetCDF file that holds no code."""

from bayescv.storage.atomic import replacing
from bayescv.storage.files import Saved, read, save

__all__ = ["Saved", "read", "replacing", "save"]
