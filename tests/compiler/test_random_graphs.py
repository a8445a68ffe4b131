"""Compiled code against the interpreter, under our own schedules and under arbitrary legal ones."""

import random

import numpy as np
import pytest

from symgrad.compiler.cpu.costs import CpuCosts
from symgrad.compiler.kernel.loops import Schedule
from symgrad.compiler.schedule.regions import Cost
from symgrad.compiler.schedule.tiling import UNTILED
from symgrad.passes import thin_matmuls
from symgrad.runtime import cache, native
from tests.compiler.random_graphs import RandomProgram
from tests.machines import RUNNABLE


def seeds(first, quick, exhaustive):
    rest = range(first + quick, first + exhaustive)
    return [
        *range(first, first + quick),
        *(pytest.param(s, marks=pytest.mark.exhaustive) for s in rest),
    ]


def check(seed):
    program = RandomProgram(seed)
    for got, expected in zip(program.run("llvm"), program.run("numpy"), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def schedule_at_random(seed, monkeypatch):
    chance = random.Random(seed)

    def cost(self, statement, cut):
        combines = statement.node.op is not statement.op and cut.crosses(statement)
        return Cost(100 if combines else 10 if cut == UNTILED else chance.random())

    def schedule(self, cost, extent, local_bytes, partial_bytes):
        tile = min(extent, chance.choice([1, 2, 3, 8, 16, 21, 64]))
        return Schedule(tile, chance.choice([2, 3] if tile == 1 else [1, 1, 2, 3]))

    monkeypatch.setattr(CpuCosts, "cost", cost)
    monkeypatch.setattr(CpuCosts, "time", lambda self, cost, extent: cost.work)
    monkeypatch.setattr(CpuCosts, "traffic", lambda self, buffer: 5)
    monkeypatch.setattr(CpuCosts, "schedule", schedule)
    machine = chance.choice(RUNNABLE)
    monkeypatch.setattr(native, "host", lambda: machine)


@pytest.mark.parametrize("seed", seeds(0, 30, 300))
def test_our_schedules(seed):
    check(seed)


@pytest.mark.parametrize("seed", seeds(1000, 70, 900))
def test_any_legal_schedule(seed, monkeypatch):
    schedule_at_random(seed, monkeypatch)
    monkeypatch.setattr(thin_matmuls, "_SMALLEST_MATMUL", 0)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    check(seed)
