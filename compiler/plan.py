"""The plan: where each buffer lives, and which kernels run in what order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.compiler.loops import Kernel
from symgrad.compiler.loops_printer import kernel_text
from symgrad.ir.graph import Node
from symgrad.ir.types import quoted
from symgrad.passes.fusion.fuse import Fused
from symgrad.passes.fusion.statements import Buffer
from symgrad.passes.memory import Arena, plan_arena, updates_in_place


class Launch(NamedTuple):
    kernel: Kernel
    tasks: int
    sizes: tuple[int, ...] = ()
    faults: tuple[Node, ...] = ()
    """The nodes that the kernel can report as having failed."""


@dataclass(frozen=True)
class Plan:
    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    constants: list[Buffer]
    in_place: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter that it is written over."""
    arena: Arena
    """Every other buffer that passes between kernels."""
    launches: list[Launch]
    commits: dict[Buffer, Buffer]
    """The next values that are copied to their parameters once every launch has succeeded."""

    @property
    def slots(self) -> list[Buffer]:
        """The buffers whose addresses the runtime supplies."""
        return [*self.arguments, *self.parameters, *self.outputs, *self.constants]

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs for tile-local buffers."""
        return max((plan_arena(each.kernel.local_uses).nbytes for each in self.launches), default=0)

    def _names(self) -> dict[Buffer, str]:
        names = {b: f"%{quoted(b.source.name)}" for b in self.slots if b.source}
        groups = {"out": self.outputs, "const": self.constants, "temp": list(self.arena.offsets)}
        for prefix, buffers in groups.items():
            names.update({buffer: f"{prefix}{number}" for number, buffer in enumerate(buffers)})
        return names | {new: f"{names[old]}'" for new, old in self.in_place.items()}

    def kernels_text(self) -> str:
        names = self._names()
        kernels = [launch.kernel for launch in self.launches]
        return "\n\n".join(kernel_text(each, f"k{i}", names) for i, each in enumerate(kernels))

    def __str__(self) -> str:
        names = self._names()
        lines = [f"arena of {self.arena.nbytes} bytes, and {self.scratch_bytes} for each thread"]
        lines += [f"  {names[b]}: {b} at {offset}" for b, offset in self.arena.offsets.items()]
        lines += [f"  {names[new]} overwrites {names[old]}" for new, old in self.in_place.items()]
        for number, (kernel, tasks, sizes, faults) in enumerate(self.launches):
            arguments = ", ".join([*map(names.__getitem__, kernel.buffers), *map(str, sizes)])
            check = ", and stop if it fails" if faults else ""
            lines.append(f"launch k{number}({arguments}) as {tasks} task{'s' * (tasks > 1)}{check}")
        lines += [f"copy {names[new]} to {names[old]}" for new, old in self.commits.items()]
        return "\n".join(lines)


def make_plan(fused: Fused, launches: Sequence[Launch]) -> Plan:
    in_place = updates_in_place(fused)
    commits = {new: old for new, old in fused.updates.items() if new not in in_place}
    placed = {*fused.arguments, *fused.parameters, *fused.outputs, *in_place}
    uses = [[b for b in launch.kernel.buffers if b not in placed] for launch in launches]
    constants = list(dict.fromkeys(b for buffers in uses for b in buffers if b.source))
    arena = plan_arena([*([b for b in buffers if not b.source] for buffers in uses), commits])
    return Plan(
        fused.arguments,
        fused.parameters,
        fused.outputs,
        constants,
        in_place,
        arena,
        [*launches],
        commits,
    )
