"""Turns whole-array arithmetic that changes only a few elements into scatters.

Bufferisation can then make those in place:

    t + scatter_sum(zeros, i, u)        ->  scatter_sum(t, i, u)
    w - 0.1 * scatter_sum(zeros, i, u)  ->  scatter_set(w, i, w[i] - 0.1 * total of u at i)
    where(c, scatter_set(x, i, u), x)   ->  scatter_set(x, i, where(c, u, x[i]))

The first adds repeated rows to `t` one by one. In the first two, an untouched -0 stays -0.
The squared norm of a scatter into zeros, which gradient clipping takes, is summed over its rows.
"""

import math
from collections.abc import Callable, Sequence

from symgrad.ir.body import Body, placeholder
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.arithmetic import add, multiply, negative, subtract
from symgrad.ir.ops.control import branch
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import variable
from symgrad.ir.ops.sparse import as_number, as_sparse_sum, sum_rows, unwrapped, update_rows
from symgrad.ir.ops.views import broadcast, place, reshape_to, slice_
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Control, Scatter
from symgrad.ir.sizes import typical
from symgrad.passes.decompose import decompose

_FIXED_SLICE_COST = 4  # a dense copy of a fixed slice is vectorised, and a scatter may not be


def sparsify(results: Sequence[Value]) -> list[Value]:
    lowered: set[Value] = set()

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        node = node.with_inputs(inputs)
        lowered.update(node.outputs)
        if (rule := _RULES.get(node.op)) is None or all(typical(x.size) < 2 for x in inputs):
            return node.outputs
        with inheriting(node.name, node.origin):
            if (better := rule(node)) is None:
                return node.outputs
            lowered.update(outputs := decompose([better], lowered))
            return outputs

    return transform(results, visit)


def _sum(node: Node) -> Value | None:
    lhs, rhs = node.inputs
    if lhs.shape != rhs.shape or not node.out.dtype.is_float:
        return None
    for base, addend in [(lhs, rhs), (rhs, lhs)] if node.op is add else [(lhs, rhs)]:
        sparse = _unscaled(addend)
        is_plain = node.op is add and sparse is unwrapped(addend)
        if is_plain and _is_sparse_branch(sparse):
            return _added_inside(sparse, base)
        total = as_sparse_sum(sparse)
        if total is None or not total.terms or not total.is_worthwhile():
            continue
        if _is_stored(base) and (total.is_indexed or total.is_worthwhile(_FIXED_SLICE_COST)):
            return total.added_to(base) if is_plain else update_rows(base, node.out, sparse, total)
        if is_plain and total.is_indexed and _has_a_sparse_term(base):
            return total.added_to(base)
    return None


def _unscaled(value: Value) -> Value:
    """Without its sign and its finite constant coefficients, which leave zeros as zeros."""
    while True:
        value = unwrapped(value)
        operands = [x for x in value.node.inputs if not _is_finite_number(x)]
        is_scaled = value.node.op in (negative, multiply) and len(operands) == 1
        if not is_scaled or operands[0].shape != value.shape:
            return value
        (value,) = operands


def _is_finite_number(value: Value) -> bool:
    return (number := as_number(value)) is not None and math.isfinite(number)


def _is_stored(value: Value) -> bool:
    """Whether it is in memory anyway, so that a pass over it is not hidden in another's."""
    op = _unshaped(value).node.op
    return op is variable or isinstance(op, Scatter | Control)


def _has_a_sparse_term(value: Value) -> bool:
    """One sparse term beside a dense one costs no more than that. A long run of them would."""
    node = unwrapped(value).node
    totals = map(as_sparse_sum, node.inputs if node.op is add else [value])
    return any(total is not None and total.terms for total in totals)


def _unshaped(value: Value) -> Value:
    while (value := unwrapped(value)).node.op is reshape_to:
        value = value.node.inputs[0]
    return value


def _is_sparse_branch(value: Value) -> bool:
    def is_sparse(result: Value) -> bool:
        total = as_sparse_sum(result)
        return _is_sparse_branch(unwrapped(result)) if total is None else total.is_worthwhile()

    bodies = value.node.attrs["bodies"] if value.node.op is branch else ()
    return bool(bodies) and all(is_sparse(body.results[value.index]) for body in bodies)


def _added_inside(result: Value, base: Value) -> Value:
    """`base` plus a result of a branch, as a branch that adds to `base` in each body."""

    def adding(body: Body) -> Body:
        total, term = placeholder(base.type), body.results[result.index]
        is_zero = (sparse := as_sparse_sum(term)) is not None and not sparse.terms
        return Body((*body.parameters, total), (*sparsify([total if is_zero else total + term]),))

    node = result.node
    return branch(*node.inputs, base, bodies=tuple(map(adding, node.attrs["bodies"])))


def _masked_writes(node: Node) -> Value | None:
    """For a choice, on one bool, between an array and that array after some writes."""
    condition, if_true, if_false = node.inputs
    if condition.size != 1 or not if_true.shape == if_false.shape == node.out.shape:
        return None
    for written, original in (if_true, if_false), (if_false, if_true):
        writes, result = [], _unshaped(written)
        while result is not _unshaped(original) and result.node.op in (
            scatter_set,
            scatter_sum,
            place,
        ):
            writes.append(result.node)
            result = _unshaped(result.node.inputs[0])
        changed = sum(typical(write.inputs[-1].size) for write in writes)
        if writes and result is _unshaped(original) and 2 * changed <= typical(result.size):
            is_made = reshape_to(condition if written is if_true else ~condition, ())
            for write in reversed(writes):
                result = _masked(write, reshape_to(result, write.out.shape), is_made)
            return reshape_to(result, node.out.shape)
    return None


def _masked(write: Node, base: Value, is_made: Value) -> Value:
    """The write on another base. Unless it `is_made`, it leaves that as it is."""
    _, *positions, values = write.inputs
    if write.op is place:
        neutral = slice_(base, **write.attrs, shape=values.shape)
    elif write.op is scatter_set:
        neutral = broadcast(gather(base, *positions, write.attrs["axis"]), values.shape)
    else:
        neutral = full((), -0.0 if base.dtype.is_float else 0, base.dtype)
    return write.op(base, *positions, where(is_made, values, neutral), **write.attrs)


def _squared_norm(node: Node) -> Value | None:
    square = unwrapped(node.inputs[0])
    if node.out.size > 1 or square.node.op is not multiply:
        return None
    lhs, rhs = map(unwrapped, square.node.inputs)
    total = as_sparse_sum(lhs) if lhs is rhs else None
    if total is None or not total.is_indexed or not total.is_worthwhile():
        return None
    return reshape_to(sum_rows(square, lhs, total), node.out.shape)


_RULES: dict[Op, Callable[[Node], Value | None]] = {
    add: _sum,
    subtract: _sum,
    where: _masked_writes,
    reduce_sum: _squared_norm,
}
