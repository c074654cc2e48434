"""ArviZ's array functions, imported on first use so that the command line starts quickly."""

from typing import Any


def array_stats() -> Any:
    """Return ``arviz_stats.base.array_stats``."""
    from arviz_stats.base import array_stats

    return array_stats
