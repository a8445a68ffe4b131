"""Padding, with a constant or with the tensor's own elements."""

from typing import Annotated, Any, Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import holding, same_dtype
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.length_arithmetic import Numbers, applied, counter, surely_equal, typed
from symgrad.ir.ops.taking import take_at
from symgrad.ir.ops.views import broadcast, concatenate, place, slice_axis
from symgrad.ir.shape_rules import forwards, replaced
from symgrad.ir.signature import Number
from symgrad.ir.sizes import as_int, is_symbolic, surely_at_most
from symgrad.ir.types import Shape, TensorType, total

Continuation: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap", "replicate", "circular"]
"""How an axis goes on beyond its ends."""
_Widths: TypeAlias = tuple[tuple[int, int], ...]


def numpy_mode(mode: str) -> str:
    """NumPy's name for a mode that may have PyTorch's."""
    return {"replicate": "edge", "circular": "wrap"}.get(mode, mode)


def folded_back(positions: Numbers, length: int, mode: str) -> Numbers:
    """The element that a continued axis of this length has at each position, however far out."""
    if mode == "wrap":
        return positions % length
    if mode == "edge" or length == 1:
        return applied(minimum, applied(maximum, positions, 0), length - 1)
    repeats_edge = int(mode == "symmetric")
    period = 2 * (length - 1 + repeats_edge)
    phase = positions % period
    return applied(minimum, phase, period - repeats_edge - phase)


def _continued(data: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """Joins slices where it can, since the compiler inlines those into a stencil's loop."""
    length, skipped = data.shape[axis], int(mode == "reflect")
    if is_symbolic((before, after)) or not (
        mode == "edge" or surely_at_most(max(before, after), length - skipped)
    ):
        positions = counter(before + length + after, before, length) - before
        return take_at(data, typed(folded_back(positions, length, mode), DType.int64), axis)

    def margin(width: int, is_after: bool) -> Value:
        if mode == "edge":
            edge = slice_axis(data, axis, length - 1 if is_after else 0, 1)
            return broadcast(edge, replaced(data.shape, axis, width))
        if mode == "wrap":
            return slice_axis(data, axis, 0 if is_after else length - width, width)
        start = length - 1 - skipped if is_after else width - 1 + skipped
        return slice_axis(data, axis, start, width, -1)

    head, tail = [margin(before, False)] if before else [], [margin(after, True)] if after else []
    return concatenate(*head, data, *tail, axis=axis)


def _widths(pairs: Any) -> _Widths:
    try:
        widths = tuple((as_int(before), as_int(after)) for before, after in pairs)
    except TypeError:
        raise TypeError(f"it is a (before, after) pair for each axis, not {pairs}") from None
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"{widths} has a negative width")
    return widths


def _padded(data: Shape, pad_width: _Widths, pad_value: float, mode: str) -> Shape:
    if len(pad_width) != len(data):
        raise TypeMismatch(f"needs a (before, after) pair for each of {len(data)} axes")
    if mode != "constant":
        if pad_value != 0:
            raise TypeMismatch(f"mode {mode!r} takes no pad_value")
        for axis, (length, pair) in enumerate(zip(data, pad_width, strict=True)):
            if length == 0 and any(pair):
                raise TypeMismatch(f"axis {axis} is empty, so only a constant can pad it")
    return tuple(total([dim, *pair]) for dim, pair in zip(data, pad_width, strict=True))


@composition(forwards(_padded), holding("pad_value", same_dtype), takes_complex=True)
def pad(
    data: Value,
    pad_width: Annotated[_Widths, _widths],
    pad_value: Number = 0.0,
    mode: Literal["constant", Continuation] = "constant",
    *,
    result: TensorType,
) -> Value:
    """Surrounds a tensor with a constant, or with its own elements.

    Args:
        data: The input.
        pad_width: A (before, after) pair of widths for each axis. They may exceed its length.
        pad_value: The number that `'constant'` pads with.
        mode: `'constant'`, or what follows `a b c`: `'reflect'` gives `b a`, `'symmetric'` `c b`,
            `'edge'` or `'replicate'` `c c`, and `'wrap'` or `'circular'` `a b`.

    Returns:
        The larger tensor.

    Example:
        >>> sym.pad(sg.Tensor([1, 2]), [(1, 2)])
        Tensor([0, 1, 2, 0, 0], int64)
        >>> sym.pad(sg.Tensor([1, 2, 3]), [(1, 2)], mode="reflect")
        Tensor([2, 1, 2, 3, 2, 1], int64)
    """
    if mode == "constant":
        border = full(result.shape, pad_value, data.dtype)
        return place(border, data, [before for before, _ in pad_width], [1] * data.ndim)
    for axis, widths in enumerate(pad_width):
        if not surely_equal(widths, (0, 0)):
            data = _continued(data, axis, *widths, numpy_mode(mode))
    return data
