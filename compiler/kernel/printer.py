"""The loop IR as text."""

from collections.abc import Iterator, Mapping, Sequence

from symgrad.compiler.kernel import loops
from symgrad.compiler.kernel.loops import (
    Axis,
    Element,
    Kernel,
    Matmul,
    Nest,
    Operand,
    Pack,
    Scalar,
)
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.attributes import attribute_text


def kernel_text(kernel: Kernel, name: str, names: Mapping[Buffer, str]) -> str:
    """`names` covers the buffers that a launch supplies."""
    local = dict.fromkeys(buffer for uses in kernel.local_uses for buffer in uses)
    printer = _Printer(
        {**{b: names[b] for b in kernel.buffers}, **{b: f"local{i}" for i, b in enumerate(local)}}
    )
    parameters = [f"{names[buffer]}: {buffer}" for buffer in kernel.buffers] + list(kernel.sizes)
    lines = [f"kernel {name}({', '.join(parameters)})"]
    lines += [f"  {printer.names[buffer]}: {buffer}" for buffer in local]
    tile, per_task = kernel.schedule
    lines.append(f"  for tiles of {tile} in {kernel.extent}, {per_task} to a task")
    indent = "    "
    if loop := kernel.recurrence:
        lines.append(f"{indent}for step < {loop.length}{', backwards' * loop.is_reversed}")
        indent += "  "
        for number, (buffer, place) in enumerate(loop.places.items()):
            if isinstance(place, Buffer):
                printer.names[buffer] = names[place]
            else:
                printer.names[buffer] = f"now{number}"
                lines.append(f"{indent}now{number}: {buffer} = {_place(place, names)}")
    for stage in kernel.stages:
        lines += [f"{indent}{line}" for line in printer.stage(stage)]
    return "\n".join(lines)


def _place(place: loops.Rows | loops.Turns, names: Mapping[Buffer, str]) -> str:
    if isinstance(place, loops.Rows):
        return f"{names[place.stack]}[step]"
    turns = f"{names[place.result]} or {names[place.spare]}, by turns"
    return turns if place.is_next else f"{names[place.initial]}, then {turns}"


def _loops(axes: Sequence[Axis]) -> str:
    listed = (f"{'fold ' * axis.is_reduction}{axis.name} < {axis.extent}" for axis in axes)
    return f"for {', '.join(listed)}" if axes else "once"


def _ranges(ranges: Sequence[loops.Range]) -> str:
    return " and ".join(
        f"{low} <= " * (low is not None) + counter + f" < {high}" * (high is not None)
        for counter, low, high in ranges
    )


class _Printer:
    def __init__(self, names: dict[Buffer, str]) -> None:
        self.names = names
        self._values: dict[Scalar, str] = {}

    def stage(self, stage: loops.Stage) -> Iterator[str]:
        match stage:
            case Nest():
                interior = f", with no tests for {_ranges(stage.interior)}" * bool(stage.interior)
                yield _loops(stage.axes) + interior
                yield from (f"  {line}" for line in self._body(stage))
            case Pack():
                shape = f"{stage.rows} x {stage.columns}"
                source = self._operand(stage.source)
                line = f"{self._element(stage.target)} = pack_{stage.side} {shape} of {source}"
                yield from [_loops(stage.batch), f"  {line}"] if stage.batch else [line]
            case loops.Call():
                operands = ", ".join(map(self._element, stage.operands))
                yield _loops(stage.batch)
                outputs = ", ".join(map(self._element, stage.outputs))
                yield f"  {outputs} = {stage.node.op.name}({operands})"
            case loops.RoutinePhase():
                reads, writes = (
                    map(self.names.get, buffers) for buffers in (stage.reads, stage.writes)
                )
                yield f"{', '.join(map(str, writes))} = {stage.name}({', '.join(map(str, reads))})"
            case Matmul():
                yield _loops(stage.batch)
                yield from (f"  {line}" for pack in stage.packs for line in self.stage(pack))
                sizes = " x ".join(str(a.extent) for a in (stage.rows, stage.depth, stage.columns))
                out, left, right = map(self._operand, (stage.out, stage.left, stage.right))
                yield f"  {out} {'+=' if stage.across_tiles else '='} {left} @ {right}, {sizes}"
                if stage.runs:
                    yield "  with the left rows in runs of {}, {} apart".format(*stage.runs)
                if stage.joined:
                    yield "  joined along {}, {} at a time".format(*stage.joined)
                if stage.blocking:
                    rows, columns, depth, splits = stage.blocking
                    parts = f", with the depth in {splits} parts" * (splits > 1)
                    yield f"  in blocks of {rows} x {depth} x {columns}{parts}"

    def _body(self, nest: Nest) -> Iterator[str]:
        for value in nest.body:
            if isinstance(value, loops.Number):
                self._values[value] = attribute_text(value.value)
            else:
                text = self._definition(value)
                self._values[value] = f"v{nest.body.index(value)}"
                yield f"{self._values[value]}: {value.dtype} = {text}"
        for target, value, step, shift in nest.stores:
            how = f"<- {step.name}" if step else "="
            yield f"{self._element(target, shift)} {how} {self._values[value]}"
        for reduction in nest.reductions:
            scope = " across tiles" * reduction.across_tiles
            total = f"fold {reduction.step.name}({self._values[reduction.value]}){scope}"
            yield f"{self._element(reduction.target)} = {total}"

    def _definition(self, value: Scalar) -> str:
        assert not isinstance(value, loops.Number)
        match value:
            case loops.Load():
                guard = f" if {self._values[value.guard]}" if value.guard else ""
                return self._element(value.source, value.shift) + guard
            case loops.Inside():
                return _ranges(value.ranges)
            case loops.Position():
                return str(value.at)
            case loops.Apply():
                return f"{value.op.name}({', '.join(self._values[x] for x in value.operands)})"
            case loops.Carry():
                steps = (f"{step.name} {self._values[operand]}" for step, operand in value.steps)
                return f"carry from {value.initial}: {', then '.join(steps)}"

    def _element(self, element: Element, shift: loops.Shift | None = None) -> str:
        moved = f" + {self._values[shift.position]}*{shift.stride}" if shift else ""
        return f"{self.names[element.buffer]}[{element.at}{moved}]"

    def _operand(self, operand: Operand) -> str:
        form = "packed" if operand.strides is None else "by {}, {}".format(*operand.strides)
        return f"({self._element(operand.first)} {form})"
