"""Finds the loops that each tile can run from start to end, without waiting for the others.

The rows of a recurrent network's batch are such tiles. Their threads then meet once, not once for
each iteration, and each keeps its state in its own cache.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from symgrad.compiler.schedule.fuse import ControlFlow, Fused
from symgrad.compiler.schedule.regions import Cost, CostModel, Region, Tiling
from symgrad.compiler.schedule.stages import form_stages
from symgrad.compiler.schedule.statements import Access, Buffer, Dependence, Statement, dependences
from symgrad.compiler.schedule.tiling import UNTILED, TiledAxes, legal_tiled_axes, stays_in_tile
from symgrad.ir.sizes import typical

Choices = dict[Statement, list[TiledAxes]]


def tile_loops(fused: Fused, model: CostModel, longest: int | None = None) -> Fused:
    """Makes one region of each body that allows it and gains by it, at every depth.

    A GPU, for which even a body of one tile gains, gives the `longest` loop that a kernel may run.
    """
    parts = [x if isinstance(x, Region) else _tiled(x, model, longest) for x in fused.parts]
    return replace(fused, parts=parts)


def _tiled(flow: ControlFlow, model: CostModel, longest: int | None) -> ControlFlow:
    if not flow.bodies:
        return flow
    flow = flow._replace(bodies=[tile_loops(body, model, longest) for body in flow.bodies])
    attrs, body = flow.statement.node.attrs, flow.bodies[0]
    regions = [part for part in body.parts if isinstance(part, Region)]
    statements = [statement for region in regions for statement in region.statements]
    suits = regions == body.parts and 0 < len(statements) <= model.most_statements
    if not suits or (attrs.get("length") or 0) < 2:
        return flow
    if longest and typical(attrs["length"]) > longest:
        return flow
    carried = dict(zip(body.arguments, body.outputs[: attrs["carries"]], strict=False))
    edges = [*dependences(statements), *_loop_carried(statements, carried)]
    options = _tilings(statements, edges, model)
    if longest:
        options.append(_tiling(dict.fromkeys(statements, UNTILED), 1, model))
    best = min(options, key=lambda tiling: tiling.time, default=None)
    launch = model.time(Cost(0), 1)
    if best is None or best.time - launch > sum(x.tiling.time or launch for x in regions):
        return flow
    whole = Region(form_stages(statements, best.tiled_axes, model.longest_stage), best)
    return ControlFlow(flow.statement, [replace(body, parts=[whole])], is_tiled=True)


def _loop_carried(
    statements: Sequence[Statement], carried: dict[Buffer, Buffer]
) -> list[Dependence]:
    """The dependences between iterations. `carried` maps each carry to its next value."""
    writers: defaultdict[Buffer, list[tuple[Statement, Access]]] = defaultdict(list)
    for statement in statements:
        for write in statement.writes:
            writers[write.buffer.storage].append((statement, write))
    return [
        Dependence(writer, reader, access, write)
        for reader in statements
        for access in reader.accesses
        if access.buffer.storage in carried
        for writer, write in writers[carried[access.buffer.storage]]
    ]


def _tilings(
    statements: Sequence[Statement], edges: Sequence[Dependence], model: CostModel
) -> list[Tiling]:
    """The legal tilings of a whole body, at most one for each extent."""
    by_extent: defaultdict[int, Choices] = defaultdict(dict)
    for statement in statements:
        for tiled in legal_tiled_axes(statement):
            if tiled != UNTILED and not tiled.crosses(statement):
                by_extent[tiled.extent(statement)].setdefault(statement, []).append(tiled)
    tilings = []
    for extent, choices in by_extent.items():
        if len(choices) == len(statements) and (tiled_axes := _compatible_axes(choices, edges)):
            tilings.append(_tiling(tiled_axes, extent, model))
    return tilings


def _tiling(tiled_axes: dict[Statement, TiledAxes], extent: int, model: CostModel) -> Tiling:
    cost = functools.reduce(Cost.plus, (model.cost(*pair) for pair in tiled_axes.items()))
    return Tiling(model.time(cost, typical(extent)), extent, cost, tiled_axes)


def _compatible_axes(
    choices: Choices, edges: Sequence[Dependence]
) -> dict[Statement, TiledAxes] | None:
    """Picks consistent tiled axes by constraint propagation: greedily, outermost first."""
    touching: defaultdict[Statement, list[Dependence]] = defaultdict(list)
    for edge in edges:
        touching[edge.earlier].append(edge)
        touching[edge.later].append(edge)

    def narrow(pending: list[Dependence]) -> bool:
        while pending:
            earlier, later, *_ = edge = pending.pop()
            pairs = [(a, b) for a in choices[earlier] for b in choices[later]]
            pairs = [(a, b) for a, b in pairs if earlier is not later or a == b]
            if not (agreeing := [pair for pair in pairs if stays_in_tile(edge, *pair)]):
                return False
            for statement, tiled_axes in zip(
                (earlier, later), zip(*agreeing, strict=True), strict=True
            ):
                if len(set(tiled_axes)) < len(choices[statement]):
                    choices[statement] = sorted(set(tiled_axes))
                    pending += touching[statement]
        return True

    if not narrow([*edges]):
        return None
    for statement, tiled_axes in choices.items():
        if len(tiled_axes) > 1:
            choices[statement] = tiled_axes[:1]
            if not narrow([*touching[statement]]):
                return None
    return {statement: tiled_axes[0] for statement, tiled_axes in choices.items()}
