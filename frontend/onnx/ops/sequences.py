"""The operators on plain tensors that `symgrad.onnx.sequences` rewrites sequences into.

A *stack* holds a sequence's elements along its first axis. *Chunks* are the pieces of `size` along
one axis of a tensor, of which the last may be shorter.
"""

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.shape_rules import axis_index, replaced
from symgrad.ir.sizes import least
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.ops.registry import Known, converts, integer
from symgrad.passes.size_arrays import array_of
from symgrad.passes.static_values import static_constant


def _chunking(shape: Ints, size: Known | None, axis: int) -> tuple[int, int, int]:
    """The axis, the length of a chunk, and the number of chunks."""
    along, length = axis_index(axis, len(shape)), 1 if size is None else integer(size)
    if length < 1:
        raise TypeMismatch(f"a tensor cannot be split into pieces of {length}")
    return along, length, -(-shape[along] // length)


def _position(position: Known, count: int) -> int:
    if not -count <= (at := integer(position)) < count:
        raise TypeMismatch(f"position {at} is out of range for a sequence of {count} tensors")
    return at + count if at < 0 else at


@converts("Sequence.pick")
def _pick(position: Known, *elements: Value) -> Value:
    return elements[_position(position, len(elements))]


@converts("Sequence.count_chunks")
def _count_chunks(data: TensorType, size: Known | None = None, *, axis: int) -> Value:
    count = _chunking(static_shape(data), size, axis)[2]
    return static_constant(array_of([count], (), DType.int64), DType.int64)


@converts("Sequence.pick_chunk")
def _pick_chunk(position: Known, data: Value, size: Known, *, axis: int) -> Value:
    along, length, count = _chunking(data.shape, size, axis)
    start = _position(position, count) * length
    return slice_axis(data, along, start, least(length, data.shape[along] - start))


@converts("Sequence.stack_chunks")
def _stack_chunks(data: Value, size: Known | None = None, *, axis: int, keepdims: int) -> Value:
    along, length, count = _chunking(data.shape, size, axis)
    if count * length != data.shape[along]:
        raise TypeMismatch(f"the pieces must be alike, but {length} does not divide their axis")
    split = reshape_to(data, replaced(data.shape, along, count, length)) if keepdims else data
    return moveaxis(split, along, 0)


@converts("Sequence.join")
def _join(stacked: Value, *, axis: int, new_axis: int) -> Value:
    """`ConcatFromSequence` of a stack."""
    if new_axis:
        return moveaxis(stacked, 0, axis)
    count, *shape = stacked.shape
    along = axis_index(axis, len(shape))
    return reshape_to(moveaxis(stacked, 0, along), replaced((*shape,), along, count * shape[along]))
