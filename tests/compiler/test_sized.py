"""Steps for any size: right on every kind of plan, and with no compiling for a new shape."""

import random
import threading

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler import targets
from symgrad.compiler.cpu.costs import CpuCosts
from symgrad.compiler.loops import Schedule
from symgrad.compiler.programs import Runner
from symgrad.compiler.sized import kernels, planning, sized_runner
from symgrad.passes.fusion.regions import Effort, form_regions
from symgrad.passes.fusion.tiling import UNCUT
from symgrad.runtime import native
from symgrad.runtime.storage import Storage
from tests.compiler.random_graphs import RandomProgram
from tests.compiler.test_random_graphs import seeds
from tests.machines import RUNNABLE
from tests.sized import sized_target


@pytest.fixture(autouse=True)
def _sized_target(monkeypatch):
    monkeypatch.setitem(targets._TARGETS, "sized", sized_target)


def check_random_graph(seed):
    program = RandomProgram(seed)
    for got, expected in zip(program.run("sized"), program.run("numpy"), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("seed", seeds(2000, 12, 200))
def test_random_graphs(seed):
    check_random_graph(seed)


@pytest.mark.parametrize("seed", seeds(3000, 30, 400))
def test_random_graphs_under_any_schedule(seed, monkeypatch):
    chance = random.Random(seed)

    def effort(self, statement, cut):
        combines = statement.node.op is not statement.op and cut.crosses(statement)
        return Effort(100 if combines else 10 if cut == UNCUT else chance.random())

    def schedule(self, effort, extent, local_bytes, accumulates):
        tile = min(extent, chance.choice([1, 2, 3, 8, 16, 21, 64]))
        return Schedule(tile, chance.choice([2, 3] if tile == 1 else [1, 1, 2, 3]))

    monkeypatch.setattr(CpuCosts, "effort", effort)
    monkeypatch.setattr(CpuCosts, "time", lambda self, effort, extent: effort.work)
    monkeypatch.setattr(CpuCosts, "traffic", lambda self, buffer: 5)
    monkeypatch.setattr(CpuCosts, "schedule", schedule)
    if seed % 3 == 0:  # a table can hold regions of many stages too
        monkeypatch.setattr(planning, "_stages_apart", form_regions)
    machine = chance.choice(RUNNABLE)
    monkeypatch.setattr(native, "host", lambda: machine)
    check_random_graph(seed)
