"""Every spelling of a model, under every design, is right or is refused with a cure that works."""

from functools import cache

import numpy as np
import pytest

from bayescv.backend.compiled.at_draws import AtDraws
from bayescv.backend.graphs import Interpreted
from tests.cross.cells import DESIGNS, assert_refused, assert_right
from tests.cross.spellings import SPELLINGS

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def _adds_something(spelling, design):
    """Leave out the cells that others stand for, to keep the tests quick."""
    if spelling.is_brief:
        return design in (("gap",) if spelling.is_recipe else ("rows", "three steps"))
    if not spelling.base.remembers:
        return design not in ("one step", "three steps", "window")
    return not spelling.is_recipe or design not in ("folds", "window")


CELLS = [(n, d) for n, each in SPELLINGS.items() for d in DESIGNS if _adds_something(each, d)]


@pytest.fixture(autouse=True)
def _without_compiling(monkeypatch):
    """Evaluate graphs in Python, since compiling so many models would take an hour."""

    compiled = AtDraws.__call__

    @cache
    def interpreted(at_draws):
        inputs = at_draws._inputs
        return Interpreted(
            [*inputs.symbols, *inputs.data.values(), *at_draws._extra], at_draws._outputs
        )

    def interpret(self, draws, columns, data, *extra, seed=0):
        if self._inputs.parameters[-1].name == "response":  # It is evaluated thousands of times.
            return compiled(self, draws, columns, data)
        rest = [*self._inputs.values(data), *extra]
        values = (interpreted(self)(*self._inputs.split(draw), *rest) for draw in draws)
        return np.array(
            [np.hstack([*map(np.ravel, each)], dtype=float)[columns] for each in values]
        )

    monkeypatch.setattr(AtDraws, "__call__", interpret)


@pytest.mark.parametrize(("name", "design"), CELLS)
def test_a_cell_is_right_or_its_cure_is(name, design):
    spelling = SPELLINGS[name]
    if refusal := spelling.refusals.get(design):
        assert_refused(spelling, design, refusal.words)
        # The cure leads to another cell, which has its own test.
        cured = SPELLINGS[refusal.spelling or name]
        assert (refusal.design or design) not in cured.refusals
        assert cured.base is spelling.base
    else:
        assert_right(spelling, design)
