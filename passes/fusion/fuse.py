"""The fusion pass: from a graph of primitives to regions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from symgrad.ir.attributes import attribute_text
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.step import Step
from symgrad.ir.types import quoted
from symgrad.passes.fusion.regions import CostModel, Region, form_regions
from symgrad.passes.fusion.statements import Buffer, list_statements


@dataclass(frozen=True)
class Fused:
    """A step as regions over buffers."""

    arguments: list[Buffer]
    parameters: list[Buffer]
    outputs: list[Buffer]
    updates: dict[Buffer, Buffer]
    """From a parameter's next value to the parameter."""
    regions: list[Region]

    def __str__(self) -> str:
        names: defaultdict[Buffer, str] = defaultdict(lambda: f"%{len(names)}")

        def name(buffer: Buffer) -> str:
            source = buffer.source
            if source is None:
                return names[buffer]
            if source.op is variable:
                return f"%{quoted(source.name)}"
            return (
                attribute_text(source.attrs["array"]) if source.op is constant else source.op.name
            )

        lines = []
        for region in self.regions:
            extent = region.tiling.extent
            lines.append(f"region, tiled over {extent} {{" if extent > 1 else "region {")
            for stage in region.stages:
                start, stop = region.tiling.cuts[stage[0]]
                axes = [f"{n}*" if start <= a < stop else n for a, n in enumerate(stage[0].shape)]
                lines.append(f"  stage [{', '.join(map(str, axes))}]")
                for each in stage:
                    call = each.op.name if each.op else "copy"
                    operands = ", ".join(name(buffer) for buffer, _ in each.reads)
                    target = each.write.buffer
                    lines.append(f"    {name(target)}: {target} = {call}({operands})")
            lines.append("}")
        lines += [f"update {name(old)} = {name(new)}" for new, old in self.updates.items()]
        return "\n".join([*lines, f"return {', '.join(map(name, self.outputs))}"])


def fuse(step: Step, model: CostModel) -> Fused:
    listing = list_statements(step.results)

    def buffers(values: Sequence[Value]) -> list[Buffer]:
        return [listing.sources.get(x) or Buffer(x.shape, x.dtype, x.node) for x in values]

    parameters = buffers(step.parameters)
    count = len(step.outputs)
    updates = dict(zip(listing.results[count:], [parameters[i] for i in step.updated], strict=True))
    regions = form_regions(listing.statements, model, updates)
    return Fused(buffers(step.arguments), parameters, listing.results[:count], updates, regions)
