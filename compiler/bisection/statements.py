"""Interprets the statements that fusion leaves: each one whole, in the order in which they run.

That checks their strides, buffers and order. It says nothing of tiles, nor of the statements inside
loops and branches, which run as graphs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symgrad.compiler.bisection.undoing import parts_of
from symgrad.compiler.interpreter import evaluator
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.statements import Access, Buffer, Statement
from symgrad.ir import primitives
from symgrad.ir.dtypes import Array, widened_array
from symgrad.ir.layout import Layout
from symgrad.ir.ops.control import RecordedTape
from symgrad.ir.step import Step
from symgrad.ir.types import Ints


def interpret_statements(fused: Fused, step: Step, inputs: Sequence[Array]) -> list[Array]:
    memory = _Memory(
        zip([*fused.arguments, *fused.parameters], (x.flatten() for x in inputs), strict=True)
    )
    for part in parts_of(fused):
        for statement in (statement for stage in part.stages for statement in stage):
            _run(statement, memory)
    results = zip([*fused.outputs, *fused.updates], step.results, strict=True)
    return [memory[buffer].reshape(y.shape) for buffer, y in results]


class _Memory(dict[Buffer, Array]):
    """Each buffer's elements, flat."""

    def __missing__(self, buffer: Buffer) -> Array:
        if buffer.alias_of:
            return self[buffer.alias_of]
        if buffer.source:
            (array,) = evaluator((), buffer.source.outputs)()
        else:
            array = np.zeros(buffer.size, buffer.dtype.numpy)
        return self.setdefault(buffer, np.ravel(array))

    def whole(self, buffer: Buffer, shape: Ints) -> Array:
        flat = self[buffer]
        return flat if isinstance(flat, RecordedTape) else flat.reshape(shape)

    def view(self, access: Access) -> Array:
        buffer, layout = access
        if not layout.bounds:
            return _strided(self[buffer], layout)
        padded, box = np.zeros(layout.shape, buffer.dtype.numpy), [slice(None)] * len(layout.shape)
        for axis, low, high in layout.bounds:
            box[axis] = slice(low, high)
        padded[(*box,)] = _strided(self[buffer], layout.trimmed())
        return padded


def _strided(flat: Array, layout: Layout) -> Array:
    """NumPy refuses a layout that reaches outside the array."""
    strides = [stride * flat.itemsize for stride in layout.strides]
    offset = layout.offset * flat.itemsize
    return np.ndarray(layout.shape, flat.dtype, flat.view(np.uint8), offset, strides)


def _run(statement: Statement, memory: _Memory) -> None:
    node, op = statement.node, statement.op
    if isinstance(op, primitives.Routine | primitives.Control):
        pairs = zip(statement.reads, node.inputs, strict=True)
        if isinstance(op, primitives.FusedRoutine):
            operands = [memory.view(read).astype(x.dtype.numpy) for read, x in pairs]
        else:
            operands = [memory.whole(buffer, x.shape) for (buffer, _), x in pairs]
        results = evaluator(node.inputs, node.outputs)(*operands)
        for (buffer, _), result in zip(statement.writes, results, strict=True):
            if isinstance(result, RecordedTape):
                memory[buffer] = result
            else:
                memory[buffer][:] = result.ravel()
        return
    reads, write = [*map(memory.view, statement.reads)], memory.view(statement.write)
    match op:
        case None:
            write[...] = reads[0]
        case primitives.Fold():
            # One axis more, since the loops leave out those of length 1, and so may fold none.
            axes = (*statement.reduction_axes, write.ndim)
            own = {"axes": axes} if isinstance(op, primitives.Reduction) else {"axis": axes[0]}
            folding = node.clone(attrs={**node.attrs, **own})
            write[...] = op.evaluate(folding, [x[..., None] for x in reads])[..., 0]
        case primitives.Gather():
            write[...] = _picked(*reads)
        case primitives.Scatter():
            flat = memory[statement.write.buffer]
            addresses = _strided(np.arange(flat.size), statement.write.layout)
            targets = addresses if op.targets else _picked(addresses, reads[0])
            if op.step is None:
                flat[targets.ravel()] = reads[-1].ravel()
                return
            with np.errstate(all="ignore"):
                getattr(np, op.step.name).at(flat, targets, reads[-1])
        case primitives.Contraction():
            left, right = map(widened_array, (reads[0][..., 0, :], reads[1][..., 0, :, :].mT))
            write[..., 0] = op.evaluate(node, [left, right])
        case _:
            write[...] = op.evaluate(node, reads)


def _picked(table: Array, positions: Array) -> Array:
    return np.take_along_axis(table, positions[..., None].astype(np.intp), -1)[..., 0]
