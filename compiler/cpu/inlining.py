"""Chooses what the loops of a plan compute inline, and what they keep in registers.

A launch of one tile is inlined if it has small stages, which are unrolled. Its other stages are
called directly. Small carries, and small results of branches, then need not pass through memory:

    loop(x)                              loop(x), with x in registers
      launch k0(x, temp0)          ->      inline k0(x, temp0)
      launch k1(temp0, next)               inline k1(temp0, next)
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from symgrad.compiler.cpu.registers import vector_lanes
from symgrad.compiler.cpu.unrolling import MOST_VECTORS, unrolled_size
from symgrad.compiler.plan.actions import Action, ControlOp, Launch, Plan, operations_of
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.ops.control import loop
from symgrad.ir.sizes import is_symbolic
from symgrad.runtime.native import Machine

_LIMITS = 300, 80, 20  # on the instructions of one stage; the first that fits the budget holds
_BUDGET = 12_000  # instructions for a whole plan, which take LLVM about a second
_LONG_ITERATION = 200_000  # operations, beside which calls cost nothing


def inline_small_launches(plan: Plan, machine: Machine) -> Plan:
    sizes = {
        id(launch): [unrolled_size(stage, machine) for stage in launch.kernel.stages]
        for launch in _candidates(plan, is_repeated=False)
    }
    every = [size for listed in sizes.values() for size in listed]
    fitting = (limit for limit in _LIMITS if sum(x for x in every if x <= limit) <= _BUDGET)
    limit = next(fitting, _LIMITS[-1])

    def visit(action: Action) -> Action:
        if isinstance(action, Launch):
            listed = enumerate(sizes.get(id(action), ()))
            return action._replace(unrolled=frozenset(at for at, size in listed if size <= limit))
        assert isinstance(action, ControlOp)
        bodies = [replace(body, actions=[*map(visit, body.actions)]) for body in action.bodies]
        action = action._replace(bodies=bodies)
        return action._replace(held=frozenset(_held(action, machine)))

    return replace(plan, actions=[*map(visit, plan.actions)]) if sizes else plan


def _candidates(plan: Plan, is_repeated: bool) -> Iterator[Launch]:
    for action in plan.actions:
        if isinstance(action, ControlOp):
            for body in () if action.is_tiled else action.bodies:
                is_loop = action.node.op is loop
                yield from _candidates(
                    body, _work(body) < _LONG_ITERATION if is_loop else is_repeated
                )
        elif isinstance(action, Launch) and is_repeated and _is_one_tile(action):
            yield action


def _work(body: Plan) -> float:
    statements = (statement for launch in body.launches for statement in launch.statements)
    return sum(operations_of(statement) or statement.iterations for statement in statements)


def _is_one_tile(launch: Launch) -> bool:
    schedule = launch.kernel.schedule
    is_fixed = not launch.sizes and not is_symbolic((launch.extent, *schedule))
    return is_fixed and schedule == (launch.extent, 1)


def _held(op: ControlOp, machine: Machine) -> Iterator[int]:
    """The positions of the small results that every body leaves in registers."""
    count = op.node.attrs["carries"] if op.node.op is loop else len(op.results)
    written = [(body, _left_in_registers(body)) for body in op.bodies]
    operands = {buffer.storage for buffer in op.operands}
    for at, result in enumerate(op.results[:count]):
        most = MOST_VECTORS * vector_lanes(result.dtype, machine)
        is_small = not is_symbolic(result.shape) and 0 < result.size <= most
        is_left = written and all(body.outputs[at] in left for body, left in written)
        if is_small and is_left and result.storage not in operands:
            yield at


def _left_in_registers(body: Plan) -> set[Buffer]:
    left = set[Buffer]()
    for action in body.actions:
        if isinstance(action, ControlOp):
            left.update(action.results[at].storage for at in action.held)
        elif isinstance(action, Launch):
            stages = tuple(action.kernel.stages[at] for at in action.unrolled)
            left.update(buffer.storage for buffer in replace(action.kernel, stages=stages).written)
    return left
