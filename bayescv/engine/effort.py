"""Decide which fits to extend, so that the error falls at the least cost."""

import heapq
from collections.abc import Mapping

_AIM = 0.8  # The share of the allowed variance to aim for, since variances are estimates.
_MOST_DOUBLINGS = 3  # In one round.


def doublings[K](
    variances: Mapping[K, float],
    sizes: Mapping[K, int],
    room: Mapping[K, int],
    required: Mapping[K, int],
    allowed: float,
    budget: float,
) -> dict[K, int]:
    """Say how many times to double each fit.

    Parameters
    ----------
    variances
        What each fit adds to the variance of the total. Doubling it halves that.
    sizes
        Its draws so far, which is what doubling it costs.
    room
        How many more times it may be doubled.
    required
        Doublings that single units need, whatever the total needs.
    allowed
        The variance of the total to get under.
    budget
        The number of further draws that may be spent.
    """
    keys = list(variances)
    chosen = dict.fromkeys(keys, 0)
    excess = sum(variances.values()) - allowed
    excess += (1 - _AIM) * allowed * (excess > 0)

    def offer(i: int) -> tuple[bool, float, int]:
        key = keys[i]
        return (
            chosen[key] >= required.get(key, 0),
            -variances[key] / sizes[key] / 4 ** chosen[key],
            i,
        )

    offers = sorted(offer(i) for i, key in enumerate(keys) if room[key] > 0 and variances[key] > 0)
    while offers:
        is_optional, _, i = heapq.heappop(offers)
        key = keys[i]
        if is_optional and excess <= 0:
            break
        if (cost := sizes[key] * 2 ** chosen[key]) > budget:
            continue
        chosen[key] += 1
        budget -= cost
        excess -= variances[key] / 2 ** chosen[key]
        if chosen[key] < min(room[key], _MOST_DOUBLINGS):
            heapq.heappush(offers, offer(i))
    return {key: count for key, count in chosen.items() if count}
