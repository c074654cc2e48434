"""False alarms and power where they are hardest to keep, over many layouts of the sites.

Half of the sites are in one town, and the correlation reaches across much of the map.
"""

import numpy as np
import pytest

from tests.comparison.test_space import rates


@pytest.mark.parametrize("design", ["buffers", "pairs", "buffered blocks"])
@pytest.mark.parametrize(("reach", "buffer"), [(0.3, 1), (0.6, 1.5)])
def test_crowded_sites_give_few_false_alarms_and_keep_their_power(reach, buffer, design):
    found = [rates("town", reach, buffer, design, seed) for seed in range(16)]
    false_alarms, power, plain_power = np.mean(found, axis=0)
    print(f"false alarms {false_alarms:.1%}, power {power:.1%} against {plain_power:.1%}")
    assert false_alarms <= 0.1
    assert plain_power - power <= 0.1
