"""Statements as text, before and after fusion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from symgrad.compiler.schedule.bufferize import Bufferized, Interface
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.regions import Region
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.ir.attributes import attribute_text
from symgrad.ir.names import quoted
from symgrad.ir.ops.sources import constant, dim_value, variable


def bufferized_text(ir: Bufferized) -> str:
    return "\n".join(_Printer().bufferized(ir))


def fused_text(ir: Fused) -> str:
    return "\n".join(_Printer().fused(ir))


def _block(head: str, lines: Iterable[str], indent: str = "") -> Iterator[str]:
    yield f"{indent}{head} {{"
    yield from (f"{indent}  {line}" for line in lines)
    yield f"{indent}}}"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Buffer, str] = {}

    def bufferized(self, ir: Bufferized) -> Iterator[str]:
        if ir.prepacking and any(ir.prepacking.phases):
            yield from _block("prepack", self.bufferized(ir.prepacking))
        for statement in (statement for phase in ir.phases for statement in phase):
            yield self._statement(statement)
            for body in ir.bodies[statement.node] if statement.is_control else ():
                yield from self._body(body, self.bufferized(body))
        yield from self._results(ir)

    def fused(self, ir: Fused) -> Iterator[str]:
        if ir.prepacking and ir.prepacking.parts:
            yield from _block("prepack", self.fused(ir.prepacking))
        for part in ir.parts:
            if isinstance(part, Region):
                extent = part.tiling.extent
                head = f"region, tiled over {extent}" if extent != 1 else "region"
                yield from _block(head, self._stages(part))
                continue
            yield self._statement(part.statement) + ", tile by tile" * part.is_tiled
            for body in part.bodies:
                yield from self._body(body, self.fused(body))
        yield from self._results(ir)

    def _stages(self, region: Region) -> Iterator[str]:
        for stage in region.stages:
            start, stop = region.tiling.tiled_axes[stage[0]]
            axes = [f"{n}{'*' * (start <= axis < stop)}" for axis, n in enumerate(stage[0].shape)]
            yield f"stage [{', '.join(axes)}]"
            yield from (f"  {self._statement(statement)}" for statement in stage)

    def _body(self, body: Interface, lines: Iterable[str]) -> Iterator[str]:
        return _block(f"body({', '.join(map(self._numbered, body.arguments))})", lines, "  ")

    def _results(self, ir: Interface) -> Iterator[str]:
        for new, old in ir.updates.items():
            yield f"update {self._name(old)}" + (
                " in place" if new is old else f" = {self._name(new)}"
            )
        yield f"return {', '.join(map(self._name, ir.outputs))}"

    def _statement(self, statement: Statement) -> str:
        operands = ", ".join(self._name(buffer) for buffer, _ in statement.reads)
        results = ", ".join(f"{self._name(buffer)}: {buffer}" for buffer, _ in statement.writes)
        text = f"{results} = {statement.op.name if statement.op else 'copy'}({operands})"
        reused = [self._name(buffer.alias_of) for buffer, _ in statement.writes if buffer.alias_of]
        return f"{text}, in place in {', '.join(reused)}" if reused else text

    def _numbered(self, buffer: Buffer) -> str:
        return self._names.setdefault(buffer, f"%{len(self._names)}")

    def _name(self, buffer: Buffer) -> str:
        source = buffer.source
        if source is None or buffer in self._names:
            return self._numbered(buffer)
        if source.op is variable:
            return f"%{quoted(source.name)}"
        if source.op is dim_value:
            return str(source.attrs["size"])
        return attribute_text(source.attrs["array"]) if source.op is constant else source.op.name
