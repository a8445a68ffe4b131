"""What a kernel needs to call a routine.

The algorithm itself sits in a library that takes its sizes at run time, so it is compiled once for
each dtype and machine, whatever the shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from symgrad.compiler.kernel.loops import Call
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.plan.actions import Launch
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.op import Op
from symgrad.runtime.native import Machine


class Library(Hashable, Protocol):
    """Equal libraries are linked once, and unequal ones must define different symbols."""

    def library(self) -> Module: ...


class Lowered(NamedTuple):
    emit: Callable[..., None]
    """Emits one call. It takes a list of the operands' pointers, each output's pointer, the
    workspace's, and then `sizes` as registers. No two arrays overlap.
    """
    libraries: Sequence[Library]
    workspace_bytes: int = 0
    sizes: Sequence[int] = ()
    """The sizes that `emit` takes at run time, so that other shapes can share its code."""
    is_parallel: bool = False
    """Whether one run uses all threads. `emit` then takes the kernel's status before `sizes`."""
    takes_batch: bool = False
    """Whether one call makes many runs, whose number `emit` then takes before `sizes`."""
    runs_at_once: int = 1
    """How many runs of a batch share its vectors, so that a tile should hold a multiple."""
    shares_workspace: bool = False
    """Whether a run's threads all use one workspace, so that a lone run needs no other."""


ROUTINES: dict[Op, Callable[[Node, Machine], Lowered]] = {}


def routine_for(node: Node, machine: Machine) -> Lowered:
    return ROUTINES[node.op](node, machine)


def with_workspaces(launch: Launch, machine: Machine) -> Launch:
    """Gives each call in a kernel the space that it asks for, as a rule one for each thread."""
    stages, local = list(launch.kernel.stages), set(launch.kernel.local)
    for position, stage in enumerate(stages):
        if isinstance(stage, Call):
            lowered = routine_for(stage.node, machine)
            workspace = Buffer((lowered.workspace_bytes,), DType.uint8)
            stages[position] = replace(stage, workspace=workspace)
            if stage.batch or not lowered.shares_workspace:
                local.add(workspace)
    return launch._replace(kernel=replace(launch.kernel, stages=(*stages,), local=frozenset(local)))
