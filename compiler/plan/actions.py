"""The plan: where each buffer lives, and which kernels run in what order."""

from __future__ import annotations

import functools
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from symgrad.compiler.kernel.loops import Kernel
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.memory import Arena, plan_arena, plan_scratch, updates_in_place
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.sizes import ShapeEnv, env_of, greatest, greatest_of
from symgrad.ir.types import Ints


class Launch(NamedTuple):
    kernel: Kernel
    extent: int
    sizes: tuple[int, ...] = ()
    faults: tuple[Node, ...] = ()
    """The nodes that the kernel can report as having failed."""
    statements: tuple[Statement, ...] = ()
    """What it stands for."""
    blocks_per_task: int = 1
    """On a GPU, how many blocks share out each task."""
    unrolled: frozenset[int] = frozenset()
    """The positions of the stages that the CPU unrolls. With any, the kernel is inlined."""
    is_joined: bool = False
    """On a GPU, whether it shares the grid of the launch before it, and so runs beside it."""

    @property
    def tasks(self) -> int:
        return self.kernel.schedule.tasks(self.extent)

    @property
    def buffers(self) -> list[Buffer]:
        return self.kernel.buffers


def operations_of(statement: Statement) -> float:
    """A statement's operation count. A maths function counts as the additions that take as long."""
    if statement.op is None:
        return 0
    return statement.iterations * (2 if statement.is_matmul else statement.weight)


class ControlOp(NamedTuple):
    """A loop, a branch or a callback. Its bodies' plans use its buffers where they lie."""

    node: Node
    operands: list[Buffer]
    results: list[Buffer]
    bodies: list[Plan]
    workspace: Buffer
    """The arena of whichever body is running."""
    spares: dict[int, Buffer]
    """By position, the second buffer of each carry that is not written in place."""
    is_tiled: bool = False
    """Whether the body is one launch, each task of which runs all the iterations by itself."""
    held: frozenset[int] = frozenset()
    """The positions of the carries, or of a branch's results, that the CPU keeps in registers."""

    @property
    def buffers(self) -> list[Buffer]:
        constants = (buffer for body in self.bodies for buffer in body.constants)
        return [*self.operands, *self.results, self.workspace, *self.spares.values(), *constants]


def make_control_op(statement: Statement, bodies: list[Plan]) -> ControlOp:
    operands, results = (
        [b for b, _ in accesses] for accesses in (statement.reads, statement.writes)
    )
    workspace = Buffer((greatest_of(body.arena.nbytes for body in bodies),), DType.uint8)
    carried = enumerate(results[: statement.node.attrs.get("carries", 0)])
    spares = {at: Buffer(b.shape, b.dtype) for at, b in carried if b is not operands[at]}
    return ControlOp(statement.node, operands, results, bodies, workspace, spares)


class Exchange(NamedTuple):
    """A collective that the host makes for a device, whose kernels cannot call MPI."""

    node: Node
    source: Buffer
    target: Buffer

    @property
    def buffers(self) -> list[Buffer]:
        return [self.source, self.target]

    @property
    def results(self) -> list[Buffer]:
        return [self.target]


Action: TypeAlias = Launch | ControlOp | Exchange
_A = TypeVar("_A", bound=Action)


def concurrent(actions: Sequence[_A]) -> list[list[_A]]:
    """Groups the actions that run at the same time."""
    groups: list[list[_A]] = []
    for action in actions:
        if not (isinstance(action, Launch) and action.is_joined):
            groups.append([])
        groups[-1].append(action)
    return groups


@dataclass(frozen=True)
class Plan:
    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    constants: list[Buffer]
    in_place: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter that it is written over."""
    arena: Arena
    """The storage of every other buffer that passes between actions."""
    actions: list[Action]
    commits: dict[Buffer, Buffer]
    """The next values that are copied to their parameters once every action has succeeded."""
    prepacking: Plan | None = None
    """Runs in the same arena before the first call, and after a change to what it reads."""
    output_shapes: Sequence[Ints] = ()

    @property
    def prepacked(self) -> list[Buffer]:
        return self.prepacking.outputs if self.prepacking else []

    @property
    def env(self) -> ShapeEnv | None:
        """That of a whole step's symbolic lengths, if it has any."""
        return env_of(*(length for buffer in self.arguments for length in buffer.shape))

    @property
    def slots(self) -> list[Buffer]:
        """The buffers whose addresses the caller supplies."""
        return [*self.arguments, *self.parameters, *self.outputs, *self.constants, *self.prepacked]

    def writes_parameter(self, action: Action) -> bool:
        written = action.kernel.written if isinstance(action, Launch) else action.results
        return any(buffer.storage in self.in_place for buffer in written)

    @functools.cached_property
    def launches(self) -> list[Launch]:
        """All of a call's, those inside bodies included, in the order in which they are written."""
        launches = []
        for action in self.actions:
            if isinstance(action, Launch):
                launches.append(action)
            elif isinstance(action, ControlOp):
                launches += [launch for body in action.bodies for launch in body.launches]
        return launches

    @functools.cached_property
    def control_ops(self) -> list[ControlOp]:
        """At every depth, each before those inside it."""
        ops = (action for action in self.actions if isinstance(action, ControlOp))
        return [x for op in ops for x in (op, *(y for body in op.bodies for y in body.control_ops))]

    @property
    def all_launches(self) -> list[Launch]:
        """A call's, and then the prepacking's."""
        return self.launches + (self.prepacking.launches if self.prepacking else [])

    @property
    def nbytes(self) -> int:
        """The main memory that a call takes beside its inputs and its threads' scratch."""
        return self.arena.nbytes + sum(buffer.nbytes for buffer in self.outputs + self.prepacked)

    @functools.cached_property
    def scratch_bytes(self) -> int:
        """What each thread needs for tile-local buffers."""
        tiles = (plan_scratch(launch.kernel.local_uses) for launch in self.all_launches)
        return greatest_of(arena.nbytes for arena in tiles)


def make_plan(
    fused: Fused,
    actions: Sequence[Action],
    copied: Container[Buffer] = (),
    prepacking: Plan | None = None,
) -> Plan:
    """The `copied` updates are never written straight over their parameters."""
    safe = updates_in_place(fused).items()
    in_place = {new: old for new, old in safe if new is old or new not in copied}
    commits = {new: old for new, old in fused.updates.items() if new not in in_place}
    interface = fused.arguments, fused.parameters, fused.outputs
    placed = set(in_place).union(*interface, prepacking.outputs if prepacking else ())
    uses = [
        [b.storage for action in together for b in action.buffers if b.storage not in placed]
        for together in concurrent(actions)
    ]
    constants = list(dict.fromkeys(b for buffers in uses for b in buffers if b.source))
    arena = plan_arena([*([b for b in buffers if not b.source] for buffers in uses), commits])
    if prepacking:
        constants = list(dict.fromkeys([*constants, *prepacking.constants]))
        arena = arena._replace(nbytes=greatest(arena.nbytes, prepacking.arena.nbytes))
    run = [*actions], commits, prepacking
    return Plan(*interface, constants, in_place, arena, *run, fused.output_shapes)
