"""Arranges a product with few rows to stream its matrix: one pass, in the order of its storage.

Such a product is bound by memory. It becomes loops whose axes follow the matrix's layout, and a
matrix that is widened from narrower storage is widened inside them, in registers:

    x @ (cast(q) * s[:, None]).T   ->   sum(x[:, None] * (cast(q[None]) * s[None, :, None]), 2)
"""

from collections.abc import Sequence

from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.layout import Layout
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.ops.windows import product_term
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Contraction, View
from symgrad.ir.sizes import typical
from symgrad.passes.thin_matmuls import as_loops, has_few_rows
from symgrad.passes.widening import repeated, reshaped, widening_of


def stream_matrices(outputs: Sequence[Value], few_rows: bool) -> list[Value]:
    """Matrix-vector products are loops already. `few_rows` adds the matmuls that have several."""

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        node = node.with_inputs(inputs)
        if node.op is reduce_sum and inputs[0].node.op is product_term:
            with inheriting(node.name, node.origin):
                return [_streamed(node)]
        if few_rows and isinstance(node.op, Contraction) and has_few_rows(node):
            with inheriting(node.name, node.origin):
                sums = as_loops(node).node.inputs[0]
                return [reshaped(_streamed(sums.node), node.out.shape)]
        return node.outputs

    return transform(outputs, visit)


def _streamed(total: Node) -> Value:
    """Rebuilds a sum of product terms, with its axes in the order of the larger operand."""
    terms = total.inputs[0]
    rows, matrix = sorted(terms.node.inputs, key=lambda x: typical(_source(x)[0].size))
    source, layout = _source(matrix)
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
