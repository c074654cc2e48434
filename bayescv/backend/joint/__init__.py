"""Hold values out of any joint density, by treating them as missing.

``reading`` takes a model through the first two of these, and ``totals`` finds its support.

1. ``opening`` writes the density as a function of the response, wherever that occurs in the graph.
2. ``sequence`` measures whether it splits into steps, each a density given the past.
3. ``density`` finds one value's distribution given the others, which ``tabulation`` integrates.
4. ``likelihood`` builds scores and predictions from those distributions.
5. ``imputation`` samples, beside the parameters, the held-out values that training rows depend on.
"""

from bayescv.backend.joint.likelihood import Joint
from bayescv.backend.joint.model import JointModel
from bayescv.backend.joint.reading import AsJoint, as_joint

__all__ = ["AsJoint", "Joint", "JointModel", "as_joint"]
