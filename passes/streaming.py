"""Arranges a product with few rows to stream its matrix: one pass, in the order of its storage.

Such a product is bound by memory. It becomes loops whose axes follow the matrix's layout, and a
matrix that is widened from narrower storage is widened inside them, in registers:

    x @ (cast(q) * s[:, None]).T   ->   sum(x[:, None] * (cast(q[None]) * s[None, :, None]), 2)
"""

from collections.abc import Sequence

from symgrad.ir.body import Body, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.layout import Layout
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.ops.windows import product_term, windows
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Contraction, Control, View
from symgrad.ir.sizes import typical
from symgrad.passes.thin_matmuls import SMALLEST_STREAM, as_loops, has_few_rows
from symgrad.passes.widening import (
    VIEWS,
    gather_before_widening,
    repeated,
    reshaped,
    under_views,
    widening_of,
)

_CACHED_ELEMENTS = 1 << 24  # in all of a graph's matrices; more come from memory on every call


def stream_matrices(outputs: Sequence[Value], few_rows: bool) -> list[Value]:
    """Matrix-vector products are loops already. `few_rows` adds the matmuls that have several."""
    matmuls = {node for node in toposort(outputs) if few_rows and _has_few_rows(node)}
    is_cached = sum(typical(_matrix(node).size) for node in matmuls) <= _CACHED_ELEMENTS

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        is_thin, node = node in matmuls, node.with_inputs(inputs)
        if node.op is reduce_sum and inputs[0].node.op is product_term:
            with inheriting(node.name, node.origin):
                return [_streamed(node)]
        if is_thin and not (is_cached and _suits_matrix_kernel(node)):
            with inheriting(node.name, node.origin):
                return [reshaped(_streamed(as_loops(node).node.inputs[0].node), node.out.shape)]
        if node.op is gather:  # whose table may have just been moved into a body
            with inheriting(node.name, node.origin):
                rows = gather_before_widening(node)
            return node.outputs if rows is None else [rows]
        if isinstance(node.op, Control):
            return _with_stored_operands(node, few_rows)
        return node.outputs

    return transform(outputs, visit)


def _has_few_rows(node: Node) -> bool:
    return isinstance(node.op, Contraction) and has_few_rows(node)


def _matrix(product: Node) -> Value:
    return max(product.inputs, key=lambda x: typical(_source(x)[0].size))


def _suits_matrix_kernel(matmul: Node) -> bool:
    """Whether the matrix is a right operand that it can read in place, as it is stored."""
    source, layout = _source(matrix := _matrix(matmul))
    return matrix is matmul.inputs[1] and layout.strides[-1] == 1 and not widening_of(source)


def _with_stored_operands(node: Node, few_rows: bool) -> Sequence[Value]:
    """Passes a loop or a branch the stored form of each matrix that its bodies only stream."""
    large = {at: x for at, x in _fixed_operands(node) if typical(x.size) >= SMALLEST_STREAM}
    sunk: dict[int, Value] = {}
    if widened := {at for at, x in large.items() if widening_of(x)}:
        sunk |= {at: large[at] for at in sorted(widened & _only_streamed(node, few_rows))}
    if transposed := {at for at, x in large.items() if x.node.op is transpose}:
        sunk |= {at: large[at] for at in sorted(transposed & _only_streamed(node, False))}
    if not sunk:
        return node.outputs
    inside = {n for x in sunk.values() if (found := widening_of(x)) for n in found.operators}
    roots = [*sunk.values(), *(x for n in sorted(inside, key=lambda n: n.serial) for x in n.inputs)]
    bases = (under_views(x) for x in roots)
    stored = [*dict.fromkeys(x for x in bases if x.node not in inside and not _is_number(x))]

    def rebuilt(body: Body) -> Body:
        given = {x: placeholder(x.type) for x in stored}

        def copy(inner: Node, inputs: list[Value]) -> Sequence[Value]:
            return inner.clone([given.get(x, x) for x in inputs]).outputs

        made = dict(zip(sunk, transform([*sunk.values()], copy, given), strict=True))
        places = range(-len(body.parameters), 0)
        kept = {at: placeholder(body.parameters[at].type) for at in places if at not in sunk}
        results = body(*((made | kept)[at] for at in places))
        return Body((*kept.values(), *given.values()), (*stream_matrices(results, few_rows),))

    operands = [x for at, x in enumerate(node.inputs, -len(node.inputs)) if at not in sunk]
    attrs = {**node.attrs, "bodies": tuple(map(rebuilt, node.attrs["bodies"]))}
    with inheriting(node.name, node.origin):
        return node.op.outputs(*operands, *stored, **attrs)


def _fixed_operands(node: Node) -> list[tuple[int, Value]]:
    """Those that reach a body unchanged. Counted from the end, positions match its parameters'."""
    first = node.attrs["carries"] + node.attrs["scanned"] if node.op is loop else 1
    return [*enumerate(node.inputs, -len(node.inputs))][first:] if node.attrs["bodies"] else []


def _is_number(value: Value) -> bool:
    return value.node.op is constant and not value.ndim


def _only_streamed(node: Node, few_rows: bool) -> set[int]:
    """The positions of the fixed operands that the bodies read only by products and lookups."""
    streamed = {at for at, _ in _fixed_operands(node)}
    for body in node.attrs["bodies"]:
        needed = {*map(under_views, body.results)}
        for inner in toposort(body.results):
            is_product = inner.op is product_term or (few_rows and _has_few_rows(inner))
            if not is_product and inner.op not in VIEWS:
                spared = _only_streamed(inner, few_rows) if isinstance(inner.op, Control) else set()
                spared |= {-2} if inner.op is gather else set()
                operands = enumerate(inner.inputs, -len(inner.inputs))
                needed.update(under_views(x) for at, x in operands if at not in spared)
        streamed = {at for at in streamed if body.parameters[at] not in needed}
    return streamed


def _streamed(total: Node) -> Value:
    """Rebuilds a sum of product terms, with its axes in the order of the larger operand."""
    terms = total.inputs[0]
    matrix = _matrix(terms.node)
    rows = terms.node.inputs[matrix is terms.node.inputs[0]]
    source, layout = _source(matrix)
    if source.node.op is windows:  # a convolution, whose loops follow its result
        return total.out
    strides = layout.broadcast(terms.shape).strides
    order = sorted(range(terms.ndim), key=lambda a: (strides[a] != 0, -typical(strides[a])))
    stored = tuple(1 if strides[axis] == 0 else terms.shape[axis] for axis in order)
    widening = widening_of(source)
    moved = [axis for axis in order if terms.shape[axis] != 1]
    if widening is None and moved == sorted(moved):
        return total.out

    blocks = widening.blocked(stored) if widening else [(length,) for length in stored]
    stored = tuple(length for block in blocks for length in block)
    # The loops also run along the axes over which the matrix is repeated.
    blocks = [
        b if strides[a] != 0 else (terms.shape[a],) for a, b in zip(order, blocks, strict=True)
    ]
    shape = tuple(length for block in blocks for length in block)
    axes = [axis for axis, block in zip(order, blocks, strict=True) for _ in block]

    def spread(value: Value) -> Value:
        return repeated(reshaped(value, stored), shape)

    rows = reshape_to(transpose(repeated(rows, terms.shape), order), shape)
    terms = product_term(rows, widening.rebuilt(spread) if widening else spread(source))
    sums = reduce_sum(terms, [at for at, axis in enumerate(axes) if axis in total.attrs["axes"]])
    sums = reshape_to(sums, [total.out.shape[axis] for axis in order])
    return transpose(sums, [order.index(axis) for axis in range(len(order))])


def _source(value: Value) -> tuple[Value, Layout]:
    """What `value` is a transposed, reshaped or repeated view of, and its strides in that."""
    views = []
    while value.node.op in (transpose, reshape_to, broadcast):
        views.append(value.node)
        value = value.node.inputs[0]
    layout = Layout.dense(value.shape)
    for view in reversed(views):
        assert isinstance(view.op, View)
        if (viewed := view.op.restride(layout, view)) is None:  # it takes a copy
            value, viewed = view.out, Layout.dense(view.out.shape)
        layout = viewed
    return value, layout
