"""One rule for effort: take the step that removes the most error for its cost.

A step lengthens a fit, integrates at more draws, or hands some units on to a dearer estimator.
Error is the square of ``mcse``, which includes bias. Cost is counted in evaluations of the density
or of its gradient, and never in seconds, so that a seed fixes the numbers.
"""

import heapq
from collections.abc import Mapping
from math import inf

from bayescv.engine.estimates import Estimates
from bayescv.engine.monte_carlo import Simulation
from bayescv.engine.options import Options

# All the steps together may raise the cost by this factor, which leaves about a sixth of the error.
_BUDGET = 32
# A small problem may always spend this many evaluations, since they take only seconds.
LEAST_BUDGET = 20_000_000

SPARE = 0.25
"""The share of the cost so far that may go on removing bias which the tolerance would allow."""


class Budget:
    """Chooses the steps of each round, given the evaluations that the first round took."""

    def __init__(self, options: Options, spent: float) -> None:
        self._options, self._limit = options, max(_BUDGET * spent, LEAST_BUDGET)
        self._has_spare = True
        # What may be spent in all while the error is small enough: twice the cost of getting there.
        self._limit_once_enough = inf

    def next_steps(self, estimates: Estimates, spent: float) -> dict[Simulation, int]:
        """Return the simulations to advance, and how often each is to halve its error."""
        aim, enough = self._options.aim, self._options.enough
        required = self._for_units(estimates)
        # More draws of the sound fits cannot make up for the error of a failed one.
        failed = sum(estimates.by_simulation[fit] for fit in estimates.failed_fits)
        error = estimates.mcse**2 - failed
        left = self._limit - spent
        if error > enough**2:
            aim = enough
        elif aim < enough:
            self._limit_once_enough = min(self._limit_once_enough, 2 * spent)
            left = min(left, self._limit_once_enough - spent)

        # Where some error cannot be removed, the rest is still left half of the allowance.
        removable = {each: v for each, v in estimates.removable.items() if each.room}
        excess = min(error - aim**2, sum(removable.values()) - aim**2 / 2)
        if steps := choose_steps(removable, required, excess, left):
            return steps

        # Random errors cancel in a comparison's interval, and bias need not. So where it is the
        # larger part, it is brought down to the rest if that is cheap.
        if self._has_spare and (excess := 2 * estimates.bias**2 - error) > 0:
            self._has_spare = False
            biases = {each: v for each, v in estimates.removable_bias.items() if each.room}
            return choose_steps(biases, {}, excess, min(SPARE * spent, left))
        return {}

    def _for_units(self, estimates: Estimates) -> dict[Simulation, int]:
        """Return the cheaper way to make single scores precise: more draws, or handing them on."""
        lengthening = estimates.doublings_for_units(self._options.unit_aim**2)
        handing_on = {offer.step: offer.for_units for offer in estimates.offers if offer.for_units}
        ways = [lengthening, handing_on] if handing_on else [lengthening]
        return min(ways, key=lambda way: sum(each.cost(count) for each, count in way.items()))


def choose_steps(
    removable: Mapping[Simulation, float],
    required: Mapping[Simulation, int],
    excess: float,
    budget: float,
) -> dict[Simulation, int]:
    """Say how often to double each simulation, so that the error falls at the least cost.

    Parameters
    ----------
    removable
        The squared error that each simulation could remove. Each doubling halves it.
    required
        Doublings that single units need, whatever the total needs.
    excess
        The squared error to remove.
    budget
        The evaluations that may be spent.
    """
    simulations = [each for each in removable if removable[each] > 0]
    if excess <= 0:  # Some costs take work to find out.
        simulations = [each for each in simulations if required.get(each)]
    chosen = dict.fromkeys(simulations, 0)

    def step(position: int) -> tuple[bool, float, int, float, float]:
        """Put required doublings first, then those that gain the most for their cost."""
        each = simulations[position]
        done = chosen[each]
        gain, cost = removable[each] * 0.5 ** (done + 1), each.cost(done + 1) - each.cost(done)
        return done >= required.get(each, 0), -gain / max(cost, 1), position, gain, cost

    queue = sorted(map(step, range(len(simulations))))
    while queue:
        is_optional, _, position, gain, cost = heapq.heappop(queue)
        each = simulations[position]
        if is_optional and excess <= 0:
            break
        if cost > budget:
            continue
        if chosen[each] == each.room:
            # The best step must wait for the next round, and may then make dearer ones needless.
            if is_optional:
                break
            continue
        chosen[each] += 1
        budget, excess = budget - cost, excess - gain
        heapq.heappush(queue, step(position))
    return {each: count for each, count in chosen.items() if count}
