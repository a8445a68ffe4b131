"""Instruction selection for products of 8-bit integers, however the graph widened them.

Each operand may be `(data - zero) * scale`, with views and padding after it. If the zero points and
the scales are constant along the depth, they move to the result:

    (a - za) @ (b - zb)  ->  a @ b - za * sum(b) - (sum(a) - depth * za) * zb

That is exact modulo 2**32. It also lets the data be shifted into the range that the processor's
instruction takes, by shifting the zero point alike.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from symgrad.compiler.cpu.multipliers import integer_multipliers
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.layout import Layout
from symgrad.ir.ops.arithmetic import multiply, subtract
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import broadcast, padded_slice, place, reshape_to, slice_
from symgrad.ir.ops.windows import contiguous, contract_sum
from symgrad.ir.primitives import Contraction, View
from symgrad.ir.signature import Signature
from symgrad.ir.sizes import surely_at_most, typical
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.rewrite import RuleSet
from symgrad.runtime.native import Machine

_Range: TypeAlias = tuple[float, float]

_BYTES = -128, 255
# These hold the difference of any two bytes.
_WIDE = DType.int16, DType.int32, DType.int64, DType.float32, DType.float64
_SMALLEST_MATMUL = 1024  # multiply-adds; fewer take less time than entering the matrix kernel
_NARROWEST = 4  # columns, and terms of each matmul


class _Selected(Contraction):
    """A node of this back end alone. No graph of a user's can hold it, so it is not registered."""

    def define(self, function: Callable[..., Any]) -> Self:
        self.name, self.function = function.__name__, function
        self.signature = Signature(self.name, function)
        return self


@_Selected(contract_sum.shape, lambda t: t.out.unify_dtype(DType.int32), public=False).define
def contract_bytes(lhs: Array, rhs: Array, axes: Ints) -> Any:
    """`contract_sum` in int32, for operands that suit one of the processor's multipliers."""
    return contract_sum.function(lhs.astype(np.int32), rhs.astype(np.int32), axes)


@functools.cache
def rules_for(machine: Machine) -> RuleSet:
    rules = RuleSet()

    @rules.on(contract, contract_sum)
    def product_of_bytes(node: Node) -> Value | None:
        if (lhs := _quantised(node.inputs[0])) and (rhs := _quantised(node.inputs[1])):
            return _product(node, lhs, rhs, machine)
        return None

    return rules


class _Parameter(NamedTuple):
    """A zero point or a scale."""

    value: Value
    skipped: int
    """How many of the operand's views came before it."""


class _Quantised(NamedTuple):
    """An operand that is `(data - zero) * scale`, seen through `views`, which include paddings."""

    data: Value
    limits: _Range
    """Of the data, and of the zero point if that is what pads it. They span one byte at most."""
    views: tuple[Node, ...] = ()
    zero: _Parameter | None = None
    zero_limits: _Range = 0, 0
    scale: _Parameter | None = None

    @property
    def magnitude(self) -> int:
        """The greatest of `abs(data - zero)`."""
        return int(max(self.limits[1] - self.zero_limits[0], self.zero_limits[1] - self.limits[0]))

    def shift_into(self, limits: _Range) -> int | None:
        """What to subtract from the data to bring it within `limits`, if anything does."""
        least, most = self.limits[1] - limits[1], self.limits[0] - limits[0]
        return int(min(max(0, least), most)) if least <= most else None

    def stored(self, dtype: DType, shift: int) -> Value:
        """`data - shift` in `dtype`. The views come last, so patches are still read in place."""

        def converted(value: Value) -> Value:
            return cast(cast(value, DType.int16) - shift if shift else value, dtype)

        result = converted(self.data)
        for at, view in enumerate(self.views):
            if view.op is place:
                zero = constant(0, DType.int16)
                if self.zero and self.zero.skipped <= at:
                    zero = reshape_to(self.zero.value, ())
                result = place(broadcast(converted(zero), view.out.shape), result, **view.attrs)
            else:
                result = _viewed(result, view)
        return result

    def aligned(self, parameter: _Parameter, summed: Ints) -> Value | None:
        """With length 1 wherever it repeats, provided that it does along the `summed` axes."""
        value, skipped = parameter
        if (array := value.constant_value) is not None and array.min() == array.max():
            return constant(array.min(), value.dtype)
        if value.size == 1:
            return reshape_to(value, ())
        shape = self.views[skipped - 1].out.shape if skipped else self.data.shape
        layout, value = Layout.dense(value.shape).broadcast(shape), broadcast(value, shape)
        for view in self.views[skipped:]:
            if view.op is not contiguous:
                assert isinstance(view.op, View)
                if (viewed := view.op.restride(layout, view)) is None:
                    return None
                layout, value = viewed, _viewed(value, view)
        if any(layout.strides[axis] != 0 for axis in summed):
            return None
        kept = [1 if step == 0 else n for n, step in zip(value.shape, layout.strides, strict=True)]
        return slice_(value, [0] * value.ndim, [1] * value.ndim, kept)


def _viewed(value: Value, view: Node) -> Value:
    return view.clone([value, *view.inputs[1:]], [TensorType(view.out.shape, value.dtype)]).out


def _quantised(value: Value, may_scale: bool = True, may_offset: bool = True) -> _Quantised | None:
    node, op = value.node, value.node.op
    if value.dtype.is_integer and (op is constant or value.dtype.bits == 8):
        if not _is_rearrangement(node):
            limits = _limits(value)
            return _Quantised(value, limits) if limits and limits[1] - limits[0] < 256 else None
    elif value.dtype not in _WIDE:
        return None
    if _is_rearrangement(node):
        inner = _quantised(node.inputs[op is place], may_scale, may_offset)
        if inner and op is place:
            inner = _with_padding(inner)
        return inner and inner._replace(views=(*inner.views, node))
    if op is cast:
        return _quantised(node.inputs[0], False, may_offset)
    if op is subtract and may_offset:
        data, zero = node.inputs
        inner = _quantised(data, False, False) if data.shape == value.shape else None
        if inner and (limits := _limits(zero)):
            return inner._replace(zero=_Parameter(zero, len(inner.views)), zero_limits=limits)
    if op is multiply and may_scale and value.dtype.is_float:
        for data, scale in node.inputs, node.inputs[::-1]:
            if data.shape == value.shape and (inner := _quantised(data, False)):
                return inner._replace(scale=_Parameter(scale, len(inner.views)))
    return None


def _is_rearrangement(node: Node) -> bool:
    """Whether it is a view, or pads with zeros."""
    if node.op is place:
        base = node.inputs[0].node
        fill = base.inputs[0].constant_value if base.op is broadcast else None
        return fill is not None and not fill.any()
    return isinstance(node.op, View) and node.op is not padded_slice


def _with_padding(operand: _Quantised) -> _Quantised | None:
    """A zero in the operand is the zero point in its data, so there must be just one."""
    if any(each and each.value.size != 1 for each in (operand.zero, operand.scale)):
        return None
    ends = *operand.limits, *operand.zero_limits
    return operand._replace(limits=(min(ends), max(ends))) if max(ends) - min(ends) < 256 else None


def _limits(value: Value) -> _Range | None:
    """Bounds on its elements, if they are whole numbers that an int8 or a uint8 could hold."""
    node = value.node
    if (array := value.constant_value) is not None and array.size:
        low, high = array.min(), array.max()
        is_byte = _BYTES[0] <= low <= high <= _BYTES[1] and not value.dtype.is_half
        is_whole = is_byte and (not value.dtype.is_float or np.array_equal(array, np.trunc(array)))
        return (int(low), int(high)) if is_whole else None
    if value.dtype.is_integer and value.dtype.bits == 8:
        return value.dtype.limits
    is_same = node.op in (broadcast, reshape_to) or (node.op is cast and value.dtype in _WIDE)
    return _limits(node.inputs[0]) if is_same else None


def _product(node: Node, lhs: _Quantised, rhs: _Quantised, machine: Machine) -> Value | None:
    shape, dtype, axes = node.inputs[0].shape, node.out.dtype, node.attrs.get("axes", ())
    across, down = (*axes, len(shape) - 1), (*axes, len(shape) - 2)
    depth, columns = math.prod(shape[axis] for axis in across), node.out.shape[-1]
    is_thin = min(typical(shape[-1]), typical(columns)) < _NARROWEST
    if is_thin or typical(shape[-2] * depth * columns) < _SMALLEST_MATMUL:
        return None
    wraps = dtype.is_integer and dtype.bits <= 32
    if not wraps and not surely_at_most(depth * lhs.magnitude * rhs.magnitude, 2**31 - 1):
        return None
    parameters = []
    for operand, summed in (lhs, across), (rhs, down):
        for each in operand.zero, operand.scale:
            parameters.append(each and operand.aligned(each, summed))
            if each and parameters[-1] is None:
                return None
    left_zero, left_scale, right_zero, right_scale = parameters

    multiplier, right_shift = next(
        (each, shift)
        for each in integer_multipliers(machine)
        if (shift := rhs.shift_into(each.right_limits)) is not None
    )
    left_shift = lhs.shift_into(multiplier.left.limits)
    assert left_shift is not None
    a, b = lhs.stored(multiplier.left, left_shift), rhs.stored(multiplier.right, right_shift)
    za, zb = _shifted(left_zero, left_shift), _shifted(right_zero, right_shift)
    sums = contract_bytes(a, b, axes)
    if za is not None:
        sums -= za * _total(b, down)
    if zb is not None:
        sums -= (_total(a, across) - (0 if za is None else za * cast(depth, DType.int32))) * zb
    result = cast(sums, dtype)
    for scale in left_scale, right_scale:
        if scale is not None:
            result = result * scale
    return result + 0 if lhs.scale or rhs.scale else result  # a sum starts from +0


def _shifted(zero: Value | None, shift: int) -> Value | None:
    """A zero point less `shift`, in int32. None stands for 0."""
    if zero is None:
        return constant(-shift, DType.int32) if shift else None
    if zero.constant_value is not None and np.all(zero.constant_value == shift):
        return None
    return cast(zero, DType.int32) - shift


def _total(operand: Value, axes: Sequence[int]) -> Value:
    """Sums in int32. A matrix that a stack repeats is summed just once."""
    if operand.node.op is broadcast:
        inner = operand.node.inputs[0]
        shape = ((1,) * operand.ndim + inner.shape)[-operand.ndim :]
        if all(shape[axis] == operand.shape[axis] for axis in axes):
            operand = reshape_to(inner, shape)
    return reduce_sum(cast(operand, DType.int32), axes)
