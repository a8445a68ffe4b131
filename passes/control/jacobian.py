"""`jacobian`: every partial derivative, by whichever mode needs fewer passes at these shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.body import Body, body_of, placeholder
from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.op import composition
from symgrad.ir.ops.axes import basis, moveaxis
from symgrad.ir.ops.conversion import cast, ones_like, zeros
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import equal
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.parts import complex_
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.views import broadcast, concatenate, reshape_to, slice_axis
from symgrad.ir.primitives import Contraction, Control, Routine
from symgrad.ir.sizes import is_symbolic, typical
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import lowered, lowered_ahead, relate, typed
from symgrad.passes.control.sparsity import Colouring, Entries, colour
from symgrad.passes.control.vmap import vmap
from symgrad.passes.expansion import operators_pushed_forward
from symgrad.passes.zeros import Zeros

_LONG_COLUMN = 256  # elements
_MOST_UNROLLED = 4000  # nodes
_FEWEST_COLOURED = 64  # seeds


def _blocks(t: Typing) -> list[tuple[Any, ...]]:
    ys, xs = t.attrs["ys"], t.attrs["xs"]
    pairs = itertools.product(t.inputs[:ys], t.inputs[ys : ys + xs])
    return [(*pair, block) for pair, block in zip(pairs, t.outputs, strict=True)]


def _shapes(t: Typing) -> None:
    for y, x, block in _blocks(t):
        if y.shape is not None and x.shape is not None:
            block.unify_shape(y.shape + x.shape)


def _dtypes(t: Typing) -> None:
    """A block has the dtype of a gradient, which for an integer input may be a float's."""
    ys, xs = t.attrs["ys"], t.attrs["xs"]
    if any(y.may_be_complex for y in t.inputs[:ys]):
        _complex_dtypes(t)
        return
    for _, x, block in _blocks(t):
        if x.dtype is None and _is_float(block):
            x.unify_dtype(block.dtype)
    gradients = [
        Slot(TensorType(dtype=x.dtype if _is_float(x) else None)) for x in t.inputs[ys:][:xs]
    ]
    if all(x.dtype for x in t.inputs) and not all(g.dtype for g in gradients):
        operands = [Slot(x.type) for x in (*t.inputs[:ys], *t.inputs[ys + xs :])]
        relate((t.attrs["bodies"][1], [*operands, *gradients]))
    for block, g in zip(t.outputs, itertools.cycle(gradients)):
        block.unify_dtype(g.dtype)
        block.fallback = g.fallback


def _complex_dtypes(t: Typing) -> None:
    """Where results may be complex, a block has a tangent's dtype, and so needs real inputs."""
    if not all(y.dtype for y, _, _ in _blocks(t)):
        for block in t.outputs:
            block.may_be_complex = block.dtype is None
        return
    for y, x, block in _blocks(t):
        if x.dtype and (x.dtype.is_complex or not x.dtype.is_float):
            raise TypeMismatch(
                f"complex results need real floats as inputs, not {x.dtype}: take the Jacobians of"
                " their real and imag, or use jvp"
            )
        block.unify_dtype(y.dtype)


def _is_float(x: Slot | Value) -> bool:
    return x.type.dtype is not None and x.type.dtype.is_float


def _measured(attrs: Attrs) -> range:
    return range(attrs["ys"] + attrs["xs"])


@composition(
    _shapes,
    _dtypes,
    output_count=lambda attrs: attrs["ys"] * attrs["xs"],
    typing_only=_measured,
    takes_gradient=lambda attrs, index: index not in _measured(attrs),
    public=False,
    takes_complex=True,
)
def jacobian(
    *operands: Value, bodies: Any, ys: int, xs: int, results: Sequence[TensorType]
) -> list[Value]:
    """The derivative of each of the first `ys` operands by each of the next `xs`.

    The first body maps the tangents of the `xs` to those of the `ys`, and the second maps
    cotangents the other way. Both also take the remaining operands.
    """
    outputs, inputs, captured = operands[:ys], operands[ys : ys + xs], operands[ys + xs :]
    push, pull = bodies
    columns, rows = (sum(typical(value.size) for value in side) for side in (inputs, outputs))
    is_tall = columns <= rows and all(_is_float(x) and not x.dtype.is_complex for x in inputs)
    nodes = _trial(push, [*inputs, *captured]) if is_tall else None
    # Columns must be transposed, so they win a tie only where rows would need a loop's tape.
    if nodes is None or (columns == rows and not any(isinstance(n.op, Control) for n in nodes)):
        blocks = _by_rows(pull, outputs, captured)
    elif _should_unroll(nodes, inputs, rows):
        blocks = _by_columns(push, inputs, captured)
    else:
        found = _on_unit_vectors(push, inputs, captured, axis=-1)
        blocks = [[by_x[at] for by_x in found] for at in range(ys)]
    pairs = zip(itertools.chain(*blocks), results, strict=True)
    return [cast(reshape_to(block, shape), dtype) for block, (shape, dtype) in pairs]


def _trial(push: Body, operands: Sequence[Value]) -> list[Node] | None:
    """The primitives of a forward derivative, or `None` if it may disagree with the gradient."""
    with operators_pushed_forward() as operators:
        body = lowered(push, [value.type for value in operands])
    return None if any(op.modes_differ for op in operators) else toposort(body.results)


def _should_unroll(nodes: Sequence[Node], xs: Sequence[Value], rows: int) -> bool:
    """Loops and matmuls gain from a batch. Other work gains more from each column's zeros."""
    sizes = [x.size for x in xs]
    if is_symbolic(sizes) or not all(sizes) or rows < _LONG_COLUMN:
        return False
    is_short = sum(sizes) * len(nodes) <= _MOST_UNROLLED and sum(sizes) <= Zeros.LARGEST_CONSTANT
    return is_short and not any(isinstance(n.op, Contraction | Control | Routine) for n in nodes)


def _by_columns(push: Body, xs: Sequence[Value], captured: Sequence[Value]) -> list[list[Value]]:
    """The blocks, from a copy of the body for each column. Lowering prunes its zero tangents."""
    push = typed(push, [value.type for value in (*xs, *captured)])

    def column(moved: int, at: int) -> list[Value]:
        units = [
            constant((np.arange(x.size) == at).reshape(x.shape) & (index == moved), x.dtype)
            for index, x in enumerate(xs)
        ]
        return [reshape_to(y, (y.size, 1)) for y in push(*units, *captured)]

    found = [[column(index, at) for at in range(x.size)] for index, x in enumerate(xs)]
    return [
        [concatenate([parts[at] for parts in by_x], axis=1) for by_x in found]
        for at in range(len(push.results))
    ]


def _by_rows(pull: Body, ys: Sequence[Value], captured: Sequence[Value]) -> list[list[Value]]:
    """The blocks, by gradients. A seed of 1 gives those of a real part, and `1j` the other's."""
    blocks = _on_unit_vectors(pull, ys, captured)
    if not any(y.dtype.is_complex for y in ys):
        return blocks
    pull = typed(pull, [value.type for value in (*ys, *captured)])

    def turned(*operands: Value) -> list[Value]:
        seeds = (g * 1j if g.dtype.is_complex else g for g in operands[: len(ys)])
        return pull(*seeds, *operands[len(ys) :])

    others = _on_unit_vectors(body_of([x.type for x in pull.parameters], turned), ys, captured)
    rows = zip(ys, blocks, others, strict=True)
    return [[*map(complex_, row, other)] if y.dtype.is_complex else row for y, row, other in rows]


def _on_unit_vectors(
    linear: Body, like: Sequence[Value], captured: Sequence[Value], axis: int = 0
) -> list[list[Value]]:
    """For each of `like`, the body's results as a 1 visits each of its elements.

    Their elements are in the order of a stack along the first or the last `axis`.
    """
    linear = typed(linear, [value.type for value in (*like, *captured)])
    if len(like) == 1 and typical(like[0].size) == 1:
        return [[reshape_to(y, (1, *y.shape)) for y in linear(ones_like(like[0]), *captured)]]
    ends = [*itertools.accumulate((value.size for value in like), initial=0)]
    spans = [(start, x.size) for x, start in zip(like, ends, strict=False)]

    def on_rows(matrix: Value) -> Sequence[Value]:
        seeds = [
            cast(reshape_to(slice_axis(matrix, 1, *span), (matrix.shape[0], *x.shape)), x.dtype)
            for x, span in zip(like, spans, strict=True)
        ]
        return vmap.outputs(*seeds, *captured, bodies=(linear,), mapped=len(seeds))

    if (colouring := _colouring(linear, ends[-1], captured)) is None:
        stacks = on_rows(basis(zeros((ends[-1],), like[0].dtype.real)))
        return [[moveaxis(slice_axis(y, 0, *span), 0, axis) for y in stacks] for span in spans]
    colours, passes = colouring.colours, int(colouring.colours.max()) + 1
    stacks = on_rows(equal(reshape_to(iota(passes), (passes, 1)), constant(colours, DType.int64)))
    pairs = [*zip(stacks, colouring.entries, strict=True)]
    return [[_decompressed(*pair, colours, *span, axis) for pair in pairs] for span in spans]


def _colouring(linear: Body, seeds: int, captured: Sequence[Value]) -> Colouring | None:
    if is_symbolic(seeds) or seeds < _FEWEST_COLOURED or not linear.results:
        return None
    body = lowered_ahead(linear)
    own = body.parameters[: len(body.parameters) - len(captured)]
    units = [placeholder(x.type) for x in own]
    return colour(units, body(*units, *captured), captured)


def _decompressed(
    stack: Value, entries: Entries, colours: Array, start: int, count: int, axis: int
) -> Value:
    """The block of `count` seeds from `start` on, out of a result for each colour.

    No seed has colour 0. That result fills the rest, with the signs and the NaNs of the dense way.
    """
    size = stack.size // stack.shape[0]
    is_inside = (start <= entries.seeds) & (entries.seeds < start + count)
    seeds, elements = entries.seeds[is_inside], entries.elements[is_inside]
    targets = (seeds - start) * size + elements if axis == 0 else elements * count + seeds - start
    order = np.argsort(targets)
    sources, targets = (
        constant(x[order], DType.int64) for x in (colours[seeds] * size + elements, targets)
    )
    rest = reshape_to(slice_axis(stack, 0, 0, 1), (1, size) if axis == 0 else (size, 1))
    filled = broadcast(rest, (count, size) if axis == 0 else (size, count))
    found = gather(reshape_to(stack, (stack.size,)), sources, 0)
    return scatter_set(reshape_to(filled, (count * size,)), targets, found, 0, repeats="none")
