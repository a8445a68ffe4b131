"""Epilogue fusion: runs the elementwise stage that reads a matmul on its result registers."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from dataclasses import replace

from symgrad.compiler.schedule.fuse import ControlFlow, Fused
from symgrad.compiler.schedule.regions import Region, untiled_region
from symgrad.compiler.schedule.statements import Buffer, Statement
from symgrad.ir.layout import Layout
from symgrad.ir.primitives import Fold, Scatter
from symgrad.ir.sizes import typical


def join_epilogues(fused: Fused, is_finished_in_registers: Callable[[Statement], bool]) -> Fused:
    """Fuses each matmul with its first reader, if that is a valid epilogue.

    The pair runs in the matmul's place if the reader's inputs are ready there and it updates no
    parameter, and otherwise in the reader's place.
    """
    parts: dict[int, Region | ControlFlow] = {}
    written: dict[Buffer, int] = {}
    unread: dict[Buffer, Statement] = {}
    pieces = (piece for part in fused.parts for piece in _split(part, unread))
    for position, part in enumerate(pieces):
        if isinstance(part, ControlFlow) and not part.is_tiled:
            bodies = [join_epilogues(body, is_finished_in_registers) for body in part.bodies]
            part = part._replace(bodies=bodies)
        statements = [statement for stage in part.stages for statement in stage]
        touched = dict.fromkeys(
            buffer for statement in statements for buffer, _ in statement.accesses
        )
        writes = [buffer for statement in statements for buffer, _ in statement.writes]
        matmuls = [unread.pop(buffer) for buffer in touched if buffer in unread]
        suited = [matmul for matmul in matmuls if _is_epilogue(part.stages, matmul.write.buffer)]
        if any(buffer.alias_of for buffer in writes):  # nothing moves past a write in place
            suited, overwritten = [], {buffer.storage for buffer in writes}
            unread = {
                out: matmul
                for out, matmul in unread.items()
                if overwritten.isdisjoint(buffer.storage for buffer, _ in matmul.accesses)
            }
        if suited:
            out = suited[-1].write.buffer
            del parts[written[out]]
            part = untiled_region([[suited[-1]], statements])
            is_ready = all(written.get(buffer, -1) <= written[out] for buffer in touched)
            if is_ready and fused.updates.keys().isdisjoint(writes):
                position = written[out]
            writes.append(out)
        elif statements[0].is_matmul and is_finished_in_registers(statements[0]):
            unread[writes[0]] = statements[0]
        parts[position] = part
        written |= dict.fromkeys(writes, position)
    return replace(fused, parts=[parts[position] for position in sorted(parts)])


def _split(part: Region | ControlFlow, unread: Container[Buffer]) -> Iterator[Region | ControlFlow]:
    """Each stage by itself, if all are independent epilogues, as when matmuls are concatenated."""
    reads = [{buffer for s in stage for buffer, _ in s.reads} for stage in part.stages]
    writes = [{buffer for s in stage for buffer, _ in s.writes} for stage in part.stages]
    products = [[buffer for buffer in read if buffer in unread] for read in reads]
    written = set[Buffer]().union(*writes)
    if (
        len(part.stages) > 1
        and all(
            len(x) == 1 and _is_epilogue([s], *x)
            for s, x in zip(part.stages, products, strict=True)
        )
        and len({x for (x,) in products}) == len(products)
        and not any(buffer.alias_of for buffer in written)
        and all(written.isdisjoint(read - own) for read, own in zip(reads, writes, strict=True))
    ):
        yield from (untiled_region([stage]) for stage in part.stages)
    else:
        yield part


def _is_epilogue(stages: list[list[Statement]], out: Buffer) -> bool:
    """Whether `stages` is one elementwise stage, with an iteration per element of `out`."""
    stage = stages[0]
    if len(stages) > 1 or any(
        not s.has_loop_body or isinstance(s.op, Fold | Scatter) for s in stage
    ):
        return False
    layouts = {
        layout for statement in stage for buffer, layout in statement.accesses if buffer is out
    }
    layout = layouts.pop()
    order = sorted(range(len(layout.shape)), key=lambda axis: -typical(layout.strides[axis]))
    in_order = layout.transposed(tuple(order))
    return (
        not layouts
        and layout.shape == stage[0].shape
        and in_order == Layout.dense(in_order.shape)
        and in_order.strides[:1] != ()
        and in_order.shape[0] * in_order.strides[0] == out.size
    )
