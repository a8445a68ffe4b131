"""A plan and its kernels as a program for a device (`symgrad.runtime.cuda.program`)."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.compiler.plan.actions import Launch, Plan
from symgrad.compiler.plan.lowering import lower_plan
from symgrad.compiler.programs import specs_of
from symgrad.ir.step import Step
from symgrad.runtime.cuda.driver import Extent, Kernel
from symgrad.runtime.cuda.program import DeviceProgram, Setup
from symgrad.runtime.program import Fault


def device_program(
    step: Step, plan: Plan, kernels: Sequence[Kernel], faults: Sequence[Fault]
) -> DeviceProgram:
    """`kernels` has that of each of the plan's launches, and `faults` all of theirs."""
    setups = enumerate(map(_setup, plan.launches, kernels))
    distinct: dict[Setup, Setup] = {}  # so that the cache stores each once
    return DeviceProgram(
        arguments=specs_of(step.arguments),
        parameters=specs_of(step.parameters),
        updated=frozenset(step.updated),
        outputs=specs_of(step.outputs),
        constants=tuple(b.source.attrs["array"] for b in plan.constants if b.source),
        arena_bytes=plan.arena.nbytes,
        setups={at: distinct.setdefault(setup, setup) for at, setup in setups if setup.blocks},
        procedure=lower_plan(plan),
        faults=tuple(faults),
    )


def _setup(launch: Launch, kernel: Kernel) -> Setup:
    written = launch.kernel.written
    extents = tuple(Extent(buffer.nbytes, buffer in written) for buffer in launch.buffers)
    blocks = int(launch.tasks * launch.blocks_per_task)
    return Setup(kernel, blocks, extents, tuple(map(int, launch.sizes)))
