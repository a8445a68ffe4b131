"""A plan, and its kernels, as text."""

import itertools
from collections.abc import Iterator

from symgrad.compiler.kernel.printer import kernel_text
from symgrad.compiler.plan.actions import ControlOp, Exchange, Launch, Plan
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.names import quoted


def buffer_names(plan: Plan) -> dict[Buffer, str]:
    names = {b: f"%{quoted(b.source.name)}" for b in plan.slots if b.source}
    groups = {"out": [*plan.outputs], "const": plan.constants, "temp": [*plan.arena.offsets]}
    if plan.prepacking:
        groups |= {"prepacked": plan.prepacked, "ahead": [*plan.prepacking.arena.offsets]}
    pending = [plan]
    for subplan in pending:
        for body in (
            b for action in subplan.actions if isinstance(action, ControlOp) for b in action.bodies
        ):
            pending.append(body)
            groups.setdefault("in", []).extend(body.arguments)
            groups["out"] += body.outputs
            groups["temp"] += body.arena.offsets
    for prefix, buffers in groups.items():
        names = {buffer: f"{prefix}{number}" for number, buffer in enumerate(buffers)} | names
    names |= {new: f"{names[old]}'" for new, old in plan.in_place.items() if new is not old}
    return names | {alias: f"{names[alias.storage]}'" for p in pending for alias in _aliases(p)}


def _aliases(plan: Plan) -> list[Buffer]:
    return [buffer for action in plan.actions for buffer in action.buffers if buffer.alias_of]


def kernels_text(plan: Plan) -> str:
    names = buffer_names(plan)
    kernels = [launch.kernel for launch in plan.all_launches]
    return "\n\n".join(kernel_text(kernel, f"k{i}", names) for i, kernel in enumerate(kernels))


def plan_text(plan: Plan) -> str:
    head = f"scratch of {plan.scratch_bytes} bytes for each thread"
    names, numbers = buffer_names(plan), itertools.count()
    lines = [head, *_lines(plan, names, numbers)]
    if plan.prepacking:
        lines.append(f"prepack {sum(buffer.nbytes for buffer in plan.prepacked)} bytes")
        lines += [f"  {names[buffer]}: {buffer}" for buffer in plan.prepacked]
        lines += [f"  {line}" for line in _lines(plan.prepacking, names, numbers)]
    return "\n".join(lines)


def _remarks(op: ControlOp, names: dict[Buffer, str]) -> Iterator[str]:
    attrs = op.node.attrs
    if op.is_tiled:
        yield ", task by task"
    if op.held:
        yield f", with {' and '.join(names[op.results[at]] for at in sorted(op.held))} in registers"
    if attrs.get("length", 0) is None:
        carries = attrs["carries"]
        replayed, recorded = op.operands[carries:][: attrs["scanned"]], op.results[carries:]
        for verb, tapes in ("replaying", replayed), ("recording", recorded):
            if tapes:
                yield f", {verb} {' and '.join(names[tape] for tape in tapes)}"


def _lines(plan: Plan, names: dict[Buffer, str], numbers: Iterator[int]) -> Iterator[str]:
    def listed(buffers: list[Buffer]) -> str:
        return ", ".join(map(names.__getitem__, buffers))

    yield f"arena of {plan.arena.nbytes} bytes"
    yield from (f"  {names[b]}: {b} at {offset}" for b, offset in plan.arena.offsets.items())
    pairs = [*plan.in_place.items(), *((alias, alias.storage) for alias in _aliases(plan))]
    yield from dict.fromkeys(f"{names[a]} overwrites {names[b]}" for a, b in pairs if a is not b)
    for action in plan.actions:
        if isinstance(action, Launch):
            arguments = ", ".join([listed(action.buffers), *map(str, action.sizes)])
            tasks = f"{action.tasks} task{'s' * (action.tasks != 1)}"
            if action.blocks_per_task > 1:
                tasks += f" of {action.blocks_per_task} blocks"
            check = ", and stop if it fails" if action.faults else ""
            if action.unrolled:
                unrolled = f"{len(action.unrolled)} of {len(action.kernel.stages)} stages unrolled"
                yield f"inline k{next(numbers)}({arguments}) with {unrolled}{check}"
            else:
                verb = "  and" if action.is_joined else "launch"
                yield f"{verb} k{next(numbers)}({arguments}) as {tasks}{check}"
            continue
        if isinstance(action, Exchange):
            call = f"{action.node.op.name}({names[action.source]})"
            yield f"{names[action.target]} = {call}, on the host"
            continue
        call = f"{action.node.op.name}({listed(action.operands)})"
        yield f"{listed(action.results)} = {call}{''.join(_remarks(action, names))}"
        for body in action.bodies:
            yield f"  body({listed(body.arguments)}) -> {listed(body.outputs)}"
            yield from (f"    {line}" for line in _lines(body, names, numbers))
    yield from (f"copy {names[new]} to {names[old]}" for new, old in plan.commits.items())
