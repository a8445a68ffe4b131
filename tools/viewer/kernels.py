"""A plan as a diagram: a box for each kernel, with the operators fused into it, and its code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from symgrad.compiler.cpu import backend as cpu
from symgrad.compiler.cpu.kernels import kernel_code
from symgrad.compiler.cuda import backend as cuda
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.kernel.printer import kernel_text
from symgrad.compiler.pipeline import Processor, backend_for
from symgrad.compiler.plan.actions import Action, ControlOp, Launch, Plan, concurrent
from symgrad.compiler.plan.printer import buffer_names
from symgrad.compiler.schedule.statements import Buffer
from symgrad.drawing.diagram import Box, Diagram, Kind, Line, first_few
from symgrad.drawing.graphs import body_captions, label, title
from symgrad.ir.graph import Node
from symgrad.tools.viewer.page import Details, Row

_Box = Box[Action | Buffer]


class Kernels:
    """`behind` finds the boxes, in the user's graphs, of the nodes that a primitive came from."""

    def __init__(
        self,
        plan: Plan,
        processor: Processor,
        behind: Callable[[Node], Sequence[Box[Node]]],
        with_assembly: bool,
    ) -> None:
        self._processor, self._behind, self._with_assembly = processor, behind, with_assembly
        self._names = buffer_names(plan)
        self._numbers = {id(launch): number for number, launch in enumerate(plan.all_launches)}
        self._modules = _modules(plan, processor)
        self._assembly: dict[str, str] = {}
        self._writers: dict[_Box, dict[Buffer, _Box]] = {}
        self.members: dict[_Box, list[Box[Node]]] = {}
        """For each kernel, the user's nodes that it computes at least a part of."""
        self.diagram = Diagram[Action | Buffer]()
        pending = [(self.diagram, plan)]
        for diagram, subplan in pending:
            diagram.boxes = self._boxes(subplan, is_body=subplan is not plan)
            for box in diagram.boxes:
                if isinstance(flow := box.subject, ControlOp):
                    box.bodies = [Diagram(caption) for caption in body_captions(flow.node)]
                    pending += zip(box.bodies, flow.bodies, strict=True)
        self.members = dict(sorted(self.members.items(), key=lambda m: self._number(m[0].subject)))

    def _boxes(self, plan: Plan, is_body: bool) -> list[_Box]:
        writers: dict[Buffer, _Box] = {}
        for index, buffer in enumerate(plan.arguments):
            name = "" if is_body or buffer.source is None else buffer.source.name
            heading = Line(f"argument {index}" if is_body else "input", name, "title")
            writers[buffer] = Box(buffer, "input", [heading, Line(str(buffer))])
        arguments, boxes = list(writers.values()), []
        ahead = plan.prepacking.actions if plan.prepacking else []
        for position, action in enumerate([*ahead, *plan.actions]):
            box = self._box(action, is_ahead=position < len(ahead))
            self._writers[box] = {b: writers[b] for b in _operands(action) if b in writers}
            box.sources = list(self._writers[box].values())
            writers |= dict.fromkeys(_written(action), box)
            boxes.append(box)
        used = {source for box in boxes for source in box.sources}
        return [*filter(used.__contains__, arguments), *boxes]

    def _box(self, action: Action, is_ahead: bool) -> _Box:
        results = first_few([Line(str(buffer)) for buffer in _written(action)])
        if not isinstance(action, Launch):
            heading = Line(action.node.op.name, label(action.node), "title")
            return Box(action, "control", [heading, *results])
        nodes = [statement.node for statement in action.statements]
        members = list(dict.fromkeys(box for node in nodes for box in self._behind(node)))
        titles = Counter(title(box.subject) for box in members)
        fused = [Line(*box.lines[0][:2], "faint") for box in members]
        if len(fused) > len(first_few(fused)):
            fused = [
                Line(text, f"{count} times" * (count > 1), "faint")
                for text, count in titles.items()
            ]
        has_matmul = any(statement.is_matmul for statement in action.statements)
        kind: Kind = "fixed" if is_ahead else "weighted" if has_matmul else "plain"
        work = _counted(len(nodes), "primitive") if nodes else "packs a matrix"
        heading = Line(self._name(action), f"{work}{', ahead' * is_ahead}", "title")
        box: _Box = Box(action, kind, [heading, *first_few(fused), *results])
        self.members[box] = members
        return box

    def _number(self, launch: object) -> int:
        return self._numbers[id(launch)]

    def _name(self, launch: Launch) -> str:
        """As the stages `loops` and `plan` and a profile call it."""
        return f"k{self._number(launch)}"

    def describe(self, box: _Box) -> Details:
        action = box.subject
        if isinstance(action, Buffer):
            return Details({"Buffer": [Row(self._names[action], str(action))]})
        written, writers = _written(action), self._writers[box]
        read = [b for b in _operands(action) if b in writers or b not in written]
        buffers = {
            "Reads": [self._buffer_row(buffer, writers.get(buffer)) for buffer in read],
            "Writes": list(map(self._buffer_row, written)),
        }
        if not isinstance(action, Launch):
            return Details({"Operators": _operator_rows(self._behind(action.node)), **buffers})
        primitives = Counter(
            statement.op.name if statement.op else "copy" for statement in action.statements
        )
        sections = {
            "Operators": _operator_rows(self.members[box]),
            "Primitives": [Row(name, str(count)) for name, count in primitives.items()],
            **buffers,
            "Runs as": [Row(_counted(action.tasks, "task"))],
        }
        return Details(sections, self._code(action))

    def _buffer_row(self, buffer: Buffer, writer: _Box | None = None) -> Row:
        name = self._names.get(buffer, "")
        origin = f" from {writer.lines[0].text}" if writer and writer.subject is not buffer else ""
        return Row(name + origin, str(buffer), writer)

    def _code(self, launch: Launch) -> dict[str, str]:
        modules = self._modules[self._number(launch)]
        source = "\n".join(module.source for module in modules)
        code = {
            "loops": kernel_text(launch.kernel, self._name(launch), self._names),
            "llvm": source,
        }
        if self._with_assembly:
            chosen = backend_for(self._processor)
            if source not in self._assembly:
                self._assembly[source] = chosen.assembly(modules)
            code[chosen.assembly_stage] = self._assembly[source]
        return code


def _modules(plan: Plan, processor: Processor) -> list[list[Any]]:
    """The LLVM IR of each launch apart, which a CPU program would bundle."""
    if isinstance(processor, Gpu):
        grids = zip(concurrent(plan.launches), cuda.emit(plan, processor), strict=True)
        return [[kernel] for launches, kernel in grids for _ in launches]
    kernels = (kernel_code(launch.kernel, processor).modules for launch in plan.all_launches)
    return [[cpu.Unit(str(module)) for module in modules.values()] for modules in kernels]


def _operands(action: Action) -> list[Buffer]:
    return action.operands if isinstance(action, ControlOp) else action.buffers


def _written(action: Action) -> list[Buffer]:
    if not isinstance(action, Launch):
        return action.results
    return list(filter(action.kernel.written.__contains__, action.buffers))


def _operator_rows(boxes: Iterable[Box[Node]]) -> list[Row]:
    return [Row(box.heading, box.subject.origin.place, box) for box in boxes]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
