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
    """Emits one call. It takes a list of the operands' pointers, the output's pointer, the
    workspace's, and then `sizes` as registers. No two arrays overlap.
    """
    libraries: Sequence[Library]
    workspace_bytes: int = 0
    sizes: Sequence[int] = ()
    """The sizes that `emit` takes at run time, so that other shapes can share its code."""
    is_parallel: bool = False
    """Whether one run uses all threads. `emit` then takes the kernel's status before `sizes`."""


ROUTINES: dict[Op, Callable[[Node, Machine], Lowered]] = {}


def routine_for(node: Node, machine: Machine) -> Lowered:
    return ROUTINES[node.op](node, machine)


def with_workspaces(launch: Launch, machine: Machine) -> Launch:
    """Gives each call in a kernel the thread-local space that it asks for."""
    stages, local = list(launch.kernel.stages), set(launch.kernel.local)
    for position, stage in enumerate(stages):
        if isinstance(stage, Call):
            workspace = Buffer((routine_for(stage.node, machine).workspace_bytes,), DType.uint8)
            stages[position] = replace(stage, workspace=workspace)
            local.add(workspace)
    return launch._replace(kernel=replace(launch.kernel, stages=(*stages,), local=frozenset(local)))
