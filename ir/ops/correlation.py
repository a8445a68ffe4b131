"""Convolution as implicit GEMM: sums of matmuls that read their patches in place.

Data is (batch, *spatial, channels), and a weight (*taps, inputs of a group, outputs). The
convolution, its adjoint and its weight's gradient are one another's gradients, so derivatives of
any order store patches only where `unfolding` pays.
"""

import math
import operator
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtype_rules import numbers
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops import unfolding
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.length_arithmetic import surely_equal
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.views import broadcast, place, reshape_to, slice_axis, transpose
from symgrad.ir.ops.window_specs import WindowSpec, covered, framed, slid
from symgrad.ir.ops.windows import contiguous, contract_sum, product_term
from symgrad.ir.shape_rules import forwards
from symgrad.ir.sizes import ceil_div, typical, typicals
from symgrad.ir.types import Ints, Shape, TensorType, is_known

_ENOUGH_ROWS = 8  # to fill a matrix kernel's register tile
_MANY_OUTPUTS = 64  # channels, whose multiply-adds hide the copying of a patch
_MOST_PATCHES = 16  # that are stored for a weight's gradient, for each output channel

_WindowSpecs: TypeAlias = Annotated[
    Sequence[WindowSpec], lambda rows: tuple(WindowSpec(*row) for row in rows)
]


def _moved(data: Value, axis: int, position: int) -> Value:
    order = [other for other in range(data.ndim) if other != axis % data.ndim]
    order.insert(position % data.ndim, axis % data.ndim)
    return transpose(data, order)


def _groups_first(data: Value, groups: int) -> Value:
    """From (..., channels) to (groups, ..., channels of a group)."""
    return _moved(reshape_to(data, (*data.shape[:-1], groups, data.shape[-1] // groups)), -2, 0)


def _groups_merged(data: Value) -> Value:
    groups, *others, channels = data.shape
    return reshape_to(_moved(data, 0, -2), (*others, groups * channels))


class _Patches:
    """The patches as a stack of matrices: (groups, *positions, *taps, rows, depth).

    The rows are one axis of positions. The depth is the channels, and with them the last axis of
    taps if its cells are adjacent. The other axes of both kinds make up the stack.
    """

    def __init__(self, data: Value, sweeps: _WindowSpecs, counts: Ints, groups: int) -> None:
        image = contiguous(_groups_first(covered(data, sweeps, counts), groups))
        sizes = tuple(spec.size for spec in sweeps)
        self.positions: Ints = (data.shape[0], *counts)
        if math.prod(sizes) == 1:  # patches that do not overlap make one tall matrix
            self.positions = (math.prod(self.positions),)
        self.taps = sizes[:-1] if sweeps[-1].dilation == 1 else sizes
        self.depth = math.prod(sizes[len(self.taps) :]) * image.shape[-1]
        # The last axis is best, since the result then needs no reordering.
        self.row_axis = 1 + max(
            range(len(self.positions)),
            key=lambda a: (min(typical(self.positions[a]), _ENOUGH_ROWS), a),
        )
        stack = reshape_to(
            slid(image, sweeps, 2), (groups, *self.positions, *self.taps, self.depth)
        )
        self.matrices = _moved(stack, self.row_axis, -2)
        self.position_axes = range(1, len(self.positions))
        self.tap_axes = range(len(self.positions), stack.ndim - 2)

    def beside(self, matrices: Value) -> Value:
        """Broadcasts `matrices` to the batch axes of the patches."""
        return broadcast(matrices, self.matrices.shape[:-2] + matrices.shape[-2:])


def _is_depthwise(data: Value, outputs: int, groups: int) -> bool:
    """Whether each group's matmul would be 1 by 1, so that vectors should run across groups."""
    return surely_equal((data.shape[-1], outputs), (groups, groups))


def _windows(data: Value, sweeps: _WindowSpecs, counts: Ints) -> Value:
    """(batch, *counts, *taps, channels), as a view of a padded copy."""
    return slid(contiguous(covered(data, sweeps, counts)), sweeps)


def _times(patches: Value, operand: Value) -> Value:
    return product_term(patches, operand) if patches.dtype.is_float else patches * operand


def _outweighs_patches(weight: Value, positions: Ints) -> bool:
    """Whether the patches would be cheaper to reorder than the weight."""
    if (
        not unfolding.is_reordered_in_each_call(weight)
        or typical(math.prod(weight.shape[:-2])) == 1
    ):
        return False
    outputs, patches = typical(weight.shape[-1]), typical(math.prod(positions))
    return 0 not in (*weight.shape, *positions) and max(patches, _MANY_OUTPUTS) <= outputs


def _correlated(data: Shape, weight: Shape, counts: Ints, **_: Any) -> Shape:
    return (data[0], *counts, weight[-1])


@composition(forwards(_correlated), numbers, public=False)
def correlate(
    data: Value,
    weight: Value,
    sweeps: _WindowSpecs,
    counts: Ints,
    groups: int,
    *,
    result: TensorType,
) -> Value:
    """Cross-correlates `data` with `weight` at `counts` positions. Data out of bounds is 0."""
    if data.size == 0 or weight.size == 0:
        return full(result.shape, 0, data.dtype)
    if _is_depthwise(data, weight.shape[-1], groups):
        operand = contiguous(reshape_to(weight, (*weight.shape[:-2], groups)))
        terms = _times(_windows(data, sweeps, counts), operand)
        return reshape_to(reduce_sum(terms, range(data.ndim - 1, terms.ndim - 1)), result.shape)
    if groups == 1 and _outweighs_patches(weight, (data.shape[0], *counts)):
        return unfolding.forward(data, weight, sweeps, counts)
    patches = _Patches(data, sweeps, counts, groups)
    outputs, units = weight.shape[-1] // groups, (1,) * len(patches.position_axes)
    operand = contiguous(_groups_first(weight, groups))
    operand = reshape_to(operand, (groups, *units, *patches.taps, patches.depth, outputs))
    sums = contract_sum(patches.matrices, patches.beside(operand), patches.tap_axes)
    sums = reshape_to(sums, sums.shape[: len(patches.positions)] + sums.shape[-2:])
    return reshape_to(_groups_merged(_moved(sums, -2, patches.row_axis)), result.shape)


def _weight_shape(data: Shape, heads: Shape, sweeps: _WindowSpecs, groups: int) -> Shape:
    if any(is_known(count) and count % groups for count in (data[-1], heads[-1])):
        raise TypeMismatch(f"the channels do not split into {groups} groups")
    inputs = data[-1] // groups if is_known(data[-1]) else None
    return (*(spec.size for spec in sweeps), inputs, heads[-1])


@composition(forwards(_weight_shape), numbers, public=False)
def correlate_weight(
    data: Value, heads: Value, sweeps: _WindowSpecs, groups: int, *, result: TensorType
) -> Value:
    """The gradient of `correlate` for its weight, where `heads` is the result's cotangent."""
    if data.size == 0 or heads.size == 0:
        return full(result.shape, 0, data.dtype)
    counts, outputs = heads.shape[1:-1], heads.shape[-1] // groups
    if _is_depthwise(data, heads.shape[-1], groups):
        operand = reshape_to(contiguous(heads), (*heads.shape[:-1], *[1] * len(sweeps), groups))
        terms = _times(_windows(data, sweeps, counts), operand)
        return reshape_to(reduce_sum(terms, range(data.ndim - 1)), result.shape)
    patches = _Patches(data, sweeps, counts, groups)
    shape = (groups, *patches.positions, *[1] * len(patches.taps), outputs)
    operand = _moved(
        reshape_to(_groups_first(contiguous(heads), groups), shape), patches.row_axis, -2
    )
    columns = swapaxes(patches.matrices, -1, -2)
    sums = contract_sum(columns, patches.beside(operand), patches.position_axes)
    taps = [spec.size for spec in sweeps]
    return _groups_merged(reshape_to(sums, (groups, *taps, data.shape[-1] // groups, outputs)))


def _spread(data: Value, shape: Ints, steps: Sequence[int]) -> Value:
    """Dilates `data` by `steps`, and pads it with zeros at the end to `shape`."""
    if surely_equal(data.shape, shape):
        return data
    return place(full(shape, 0, data.dtype), data, [0] * data.ndim, steps)


def _interleaved(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def _by_phase(weight: Value, sweeps: _WindowSpecs, groups: int) -> Value:
    """Polyphase decomposition of a weight, for the adjoint.

    The result is (*taps, outputs of a group, groups, *phases, inputs of a group). An input's phase
    is its position modulo the stride, and only every `stride`th tap reads it.
    """
    rank, (inputs, outputs) = len(sweeps), weight.shape[-2:]
    phases = [min(spec.stride, spec.span) for spec in sweeps]
    taps = [spec.size if spec.stride == 1 else -(-spec.span // spec.stride) for spec in sweeps]
    steps = [1 if spec.stride == 1 else spec.dilation for spec in sweeps]
    weight = _spread(weight, (*map(operator.mul, taps, phases), inputs, outputs), (*steps, 1, 1))
    weight = reshape_to(weight, (*_interleaved(taps, phases), inputs, groups, outputs // groups))
    weight = transpose(weight, [*range(0, 2 * rank, 2), -1, -2, *range(1, 2 * rank, 2), -3])
    for axis, count in enumerate(taps):
        weight = slice_axis(weight, axis, count - 1, count, -1)
    return weight


def _depthwise_phases(cotangent: Value, weight: Value, sweeps: _WindowSpecs, counts: Ints) -> Value:
    """Correlates with each phase of a weight, and leaves each phase's axis after its position's.

    So the channels stay innermost, and the result is in the order of the image.
    """
    rank, units = len(sweeps), [1] * len(sweeps)
    taps, (_, groups, *phases, _) = weight.shape[:rank], weight.shape[rank:]
    batch, operand = cotangent.shape[0], reshape_to(weight, (*taps, groups, *phases))
    operand = contiguous(transpose(operand, [*range(rank + 1, operand.ndim), *range(rank + 1)]))
    operand = reshape_to(operand, (*_interleaved(units, phases), *taps, groups))
    patches = _windows(cotangent, sweeps, counts)
    patches = reshape_to(patches, (batch, *_interleaved(counts, units), *taps, groups))
    sums = reduce_sum(_times(patches, operand), range(2 * rank + 1, 3 * rank + 1))
    return reshape_to(sums, (batch, *_interleaved(counts, phases), groups, 1))


def _pads_phases(cotangent: Value, weight: Value, sweeps: _WindowSpecs) -> bool:
    """Whether equal phases would waste work, as 3 taps in 2 do, and the patches barely overlap."""
    if not unfolding.is_allowed() or typical(weight.shape[-1]) < _MANY_OUTPUTS:
        return False
    windows = [typicals((spec.size, spec.span, spec.stride)) for spec in sweeps]
    is_uneven = any(stride < span and span % stride for _, span, stride in windows)
    barely_overlap = all(size <= 2 * stride for size, _, stride in windows)
    return is_uneven and barely_overlap and 0 not in cotangent.shape + weight.shape


def _adjoint_shape(cotangent: Shape, weight: Shape, lengths: Ints, groups: int, **_: Any) -> Shape:
    return (cotangent[0], *lengths, weight[-2] * groups if is_known(weight[-2]) else None)


@composition(forwards(_adjoint_shape), numbers, public=False)
def correlate_adjoint(
    cotangent: Value, weight: Value, sweeps: _WindowSpecs, lengths: Ints, groups: int
) -> Value:
    """The gradient of `correlate` for data of these spatial `lengths`.

    It is a sub-pixel convolution: one of stride 1 that gives each phase as separate channels. So no
    work is spent on the zeros that dilating `cotangent` would insert.
    """
    is_small = _outweighs_patches(weight, cotangent.shape[:-1])
    if groups == 1 and (is_small or _pads_phases(cotangent, weight, sweeps)):
        return unfolding.data_gradient(cotangent, weight, sweeps, lengths)
    rank, batch, inputs = len(sweeps), cotangent.shape[0], weight.shape[-2]
    weight = _by_phase(weight, sweeps, groups)
    phases, strides = weight.shape[rank + 2 : -1], [spec.stride for spec in sweeps]
    backwards, counts = [], []
    for spec, taps, length in zip(sweeps, weight.shape, lengths, strict=False):
        dilation = spec.dilation if spec.stride == 1 else 1
        skipped, into = spec.before // spec.stride, spec.before % spec.stride
        backwards.append(WindowSpec(taps, 1, dilation, dilation * (taps - 1) - skipped))
        counts.append(max(ceil_div(into + length, spec.stride), 1))
    has_phases = math.prod(phases) > 1 and cotangent.size != 0
    if has_phases and _is_depthwise(cotangent, groups * inputs, groups):
        cells = _depthwise_phases(cotangent, weight, backwards, (*counts,))
    else:
        channels = math.prod(weight.shape[rank + 1 :])
        weight = reshape_to(weight, (*weight.shape[: rank + 1], channels))
        cells = correlate(cotangent, weight, backwards, counts, groups)
        cells = reshape_to(cells, (batch, *counts, groups, *phases, inputs))
        spatial = _interleaved(range(1, rank + 1), range(rank + 2, 2 * rank + 2))
        cells = transpose(cells, [0, *spatial, rank + 1, -1])
    cells = _spread(
        cells, (batch, *_interleaved(counts, strides), groups, inputs), [1] * cells.ndim
    )
    cells = reshape_to(cells, (batch, *map(operator.mul, counts, strides), groups * inputs))
    return framed(cells, [-(spec.before % spec.stride) for spec in sweeps], lengths)


@correlate.gradient_of("data", typed=True)
def _(
    g: Value,
    out: Value,
    data: Value,
    weight: Value,
    sweeps: _WindowSpecs,
    counts: Ints,
    groups: int,
) -> Value:
    return correlate_adjoint(g, weight, sweeps, data.shape[1:-1], groups)


def _has_few_patches(data: Value, weight: Value, g: Value) -> bool:
    """If so, an implicit GEMM would go over a large result many times, each with a short depth."""
    outputs, patches = typical(g.shape[-1]), typical(math.prod(g.shape[:-1]))
    is_plain = typical(math.prod(weight.shape[:-2])) == 1 or 0 in data.shape + g.shape
    return not is_plain and outputs >= 2 * _MANY_OUTPUTS and patches <= _MOST_PATCHES * outputs


@correlate.gradient_of("weight", typed=True)
def _(
    g: Value,
    out: Value,
    data: Value,
    weight: Value,
    sweeps: _WindowSpecs,
    counts: Ints,
    groups: int,
) -> Value:
    if unfolding.is_allowed() and groups == 1 and _has_few_patches(data, weight, g):
        return unfolding.weight_gradient(data, weight, g, sweeps)
    return correlate_weight(data, g, sweeps, groups)


@correlate_adjoint.gradient_of("cotangent", typed=True)
def _(
    g: Value,
    out: Value,
    cotangent: Value,
    weight: Value,
    sweeps: _WindowSpecs,
    lengths: Ints,
    groups: int,
) -> Value:
    return correlate(g, weight, sweeps, cotangent.shape[1:-1], groups)


@correlate_adjoint.gradient_of("weight", typed=True)
def _(
    g: Value,
    out: Value,
    cotangent: Value,
    weight: Value,
    sweeps: _WindowSpecs,
    lengths: Ints,
    groups: int,
) -> Value:
    return correlate_weight(g, cotangent, sweeps, groups)


@correlate_weight.gradient_of("data", typed=True)
def _(g: Value, out: Value, data: Value, heads: Value, sweeps: _WindowSpecs, groups: int) -> Value:
    return correlate_adjoint(heads, g, sweeps, data.shape[1:-1], groups)


@correlate_weight.gradient_of("heads", typed=True)
def _(g: Value, out: Value, data: Value, heads: Value, sweeps: _WindowSpecs, groups: int) -> Value:
    return correlate(data, g, sweeps, heads.shape[1:-1], groups)
