"""Turns off parts of the optimisation for bisection: rewrites, fusion and buffer sharing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from symgrad.compiler.plan.actions import Action, ControlOp, Plan
from symgrad.compiler.schedule.fuse import ControlFlow, Fused
from symgrad.compiler.schedule.memory import plan_arena
from symgrad.compiler.schedule.regions import Region, untiled_region
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.passes.rewrite import Rewrite

Part = Region | ControlFlow


class RationedRules:
    """Rules that stop applying after some number of rewrites, and list those that they made."""

    def __init__(self, rules: Sequence[Rewrite]) -> None:
        self.rules = [*map(self._rationed, rules)]
        self.allow(0)

    def allow(self, count: float) -> None:
        self._allowed = count
        self.made: list[tuple[Rewrite, Node]] = []

    def _rationed(self, rule: Rewrite) -> Rewrite:
        def attempt(node: Node) -> Value | Sequence[Value] | None:
            better = rule.replace(node) if len(self.made) < self._allowed else None
            if better is not None:
                self.made.append((rule, node))
            return better

        return rule._replace(replace=attempt)


def parts_of(fused: Fused) -> list[Part]:
    return [*(fused.prepacking.parts if fused.prepacking else ()), *fused.parts]


def taken_apart(fused: Fused, kept: int = 0) -> Fused:
    """With a kernel for each statement, except in the first `kept` of `parts_of(fused)`."""
    ahead = fused.prepacking
    own = max(kept - len(ahead.parts), 0) if ahead else kept
    parts = [*fused.parts[:own], *(piece for part in fused.parts[own:] for piece in _pieces(part))]
    return replace(fused, parts=parts, prepacking=ahead and taken_apart(ahead, kept))


def _pieces(part: Part) -> Iterator[Part]:
    if isinstance(part, Region):
        yield from (untiled_region([[statement]]) for statement in part.statements)
    else:
        yield ControlFlow(part.statement, [*map(taken_apart, part.bodies)])


def unshared(plan: Plan) -> Plan:
    """With memory of its own for each buffer, and no update written over its parameter."""
    actions = [*map(_with_unshared_bodies, plan.actions)]
    workspaces = {
        old.workspace: new.workspace
        for old, new in zip(plan.actions, actions, strict=True)
        if isinstance(old, ControlOp) and isinstance(new, ControlOp)
    }
    kept = {new: old for new, old in plan.in_place.items() if new is old}  # by bufferisation
    undone = {new: old for new, old in plan.in_place.items() if new is not old}
    arena = plan_arena([[workspaces.get(b, b) for b in (*plan.arena.offsets, *undone)]])
    prepacking = plan.prepacking and unshared(plan.prepacking)
    if prepacking:
        arena = arena._replace(nbytes=max(arena.nbytes, prepacking.arena.nbytes))
    commits = plan.commits | undone
    return replace(
        plan, in_place=kept, arena=arena, actions=actions, commits=commits, prepacking=prepacking
    )


def _with_unshared_bodies(action: Action) -> Action:
    if not isinstance(action, ControlOp):
        return action
    bodies = [*map(unshared, action.bodies)]
    workspace = Buffer((max([0, *(body.arena.nbytes for body in bodies)]),), DType.uint8)
    return action._replace(bodies=bodies, workspace=workspace)
