"""The slowest waves over a set of sites, which do in space what cosines do for a series.

References
----------
Müller and Watson (2022), Spatial correlation robust inference, Econometrica 90.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from bayescv.comparison.neighbours import has_buffers, implied_points
from bayescv.records import Plan
from bayescv.records.sites import centres

# Slow waves are smooth, so this many sites fix their shape however many more there are.
_LANDMARKS = 300
# Sites whose distances to the landmarks are held at a time, in 24 MB.
_CHUNK = 10_000


def is_spatial(plan: Plan) -> bool:
    """Tell whether a plan says which rows are near each other, by coordinates or by buffers."""
    return plan.sites is not None or has_buffers(plan)


@lru_cache(maxsize=4)
def unit_points(plan: Plan) -> np.ndarray:
    """Return the place of each unit of a spatial plan."""
    if plan.sites is None:
        return implied_points(plan)
    units = plan.scored.take(plan.first_scorings)
    return centres(plan.sites.points[units.values], units.owners)


class Waves(NamedTuple):
    """Patterns over some points, whose mean square amplitude estimates a long-run variance.

    Attributes
    ----------
    patterns : ndarray, shape (points, waves)
        Orthonormal, each with mean 0, and the slowest first.
    weights : ndarray, shape (waves,)
        The share of each in that mean.
    """

    patterns: np.ndarray
    weights: np.ndarray

    @property
    def df(self) -> int:
        """The degrees of freedom of the weighted mean (Satterthwaite's), to a whole number."""
        return round(1 / np.sum(self.weights**2)) if len(self.weights) else 0


def slowest_waves(points: np.ndarray, most: int) -> Waves:
    """Return the leading principal components of a smooth field, weighted by their sds in it.

    The field's correlation falls to 1 / e at the median distance. The slower a wave is, the more it
    varies as a total does, so it counts for more. Where the sites crowd into a few places, or lie
    along a line, a few waves take most of the weight, and the degrees of freedom fall. There are
    fewer than ``most`` only if the points are at too few places.
    """
    landmarks = points[np.lexsort(points.T)]  # Sorted, so that the order of rows changes nothing.
    if len(points) > _LANDMARKS:
        landmarks = np.random.default_rng(0).choice(landmarks, _LANDMARKS, replace=False)
    distances = cdist(landmarks, landmarks)
    if not distances.any():
        return Waves(np.empty((len(points), 0)), np.empty(0))
    reach = np.median(distances[distances > 0])
    correlations = np.exp(-distances / reach)
    correlations -= correlations.mean(axis=0)
    correlations -= correlations.mean(axis=1, keepdims=True)
    variances, components = np.linalg.eigh(correlations)
    leading = np.flatnonzero(variances > 1e-9 * variances[-1])[::-1][:most]
    components, sds = components[:, leading], np.sqrt(variances[leading])
    # A component's value at any site is a weighted sum of the site's correlations (Nyström).
    chunks = np.split(points, range(_CHUNK, len(points), _CHUNK))
    waves = np.vstack([np.exp(-cdist(chunk, landmarks) / reach) @ components for chunk in chunks])
    return Waves(np.linalg.qr(waves - waves.mean(axis=0)).Q, sds / sds.sum())
