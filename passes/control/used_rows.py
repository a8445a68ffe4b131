"""`on_used_rows`: an optimiser's update, applied only to the rows that a step looked up."""

from typing import Annotated

from symgrad.ir.body import Body, placeholder
from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.addressing import PartialWrite
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.control import branch, loop, scans_tapes
from symgrad.ir.ops.conversion import cast, full, zeros_like
from symgrad.ir.ops.logic import not_equal, where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.reductions import reduce_max
from symgrad.ir.ops.sparse import as_sparse_sum, unwrapped, update_rows
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import same_shape
from symgrad.passes.decompose import decompose


def _like_the_weight(t: Typing) -> None:
    tie_dtypes(t["old"], t["new"], t.out)


@PartialWrite(same_shape, _like_the_weight, public=False).define
def on_used_rows(old: Value, new: Value, gradient: Value, lazy: Annotated[bool, bool]) -> Value:
    """`new` on the rows that the lookups behind `gradient` used, and `old` on the others.

    Where the gradient is no sum of lookups, a row counts as used unless it is all zeros. Unless the
    rule is `lazy`, `new` must equal `old` on the other rows anyway.
    """
    total = as_sparse_sum(gradient)
    if total is not None and total.is_indexed and total.is_worthwhile():
        return update_rows(old, new, gradient, total)
    if not lazy or old.size == 0:
        return new
    rows = old.size // total.width if total is not None and total.is_indexed else _rows_in(old)
    used = _marked(full((rows,), False, DType.bool), gradient)
    if used is None:
        return where(reduce_max(not_equal(gradient, 0), range(1, gradient.ndim)), new, old)
    new, old = (reshape_to(table, (rows, table.size // rows)) for table in (new, old))
    return reshape_to(where(reshape_to(used, (rows, 1)), new, old), gradient.shape)


@on_used_rows.gradient_of("old")
def _(g: Value, out: Value, old: Value, new: Value, gradient: Value, lazy: bool) -> Value | None:
    return on_used_rows(g, zeros_like(g), gradient, lazy) if lazy else None


@on_used_rows.gradient_of("new")
def _(g: Value, out: Value, old: Value, new: Value, gradient: Value, lazy: bool) -> Value:
    return on_used_rows(zeros_like(g), g, gradient, lazy) if lazy else g


def _rows_in(table: Value) -> int:
    return table.shape[0] if table.shape else 1


def _marked(mask: Value, gradient: Value) -> Value | None:
    """`mask`, set on each row that a lowered sum of lookups adds to, or `None` for any other value.

    It follows the sum through loops and branches, which it repeats to carry the mask.
    """
    pending, width = [gradient], gradient.size // mask.size
    while pending:
        part = unwrapped(pending.pop())
        node, total = part.node, as_sparse_sum(part)
        if total is not None and (not total.terms or total.width % width == 0):
            for selection, _ in total.terms:
                numbers = selection.rows(width)
                mask = scatter_set(mask, numbers, full(numbers.shape, True, DType.bool), 0)
        elif node.op in (add, cast) and all(x.shape == part.shape for x in node.inputs):
            pending += node.inputs
        elif node.op is branch and (marked := _marked_by_branch(mask, node, part.index)):
            mask = marked[0]
        elif node.op is loop and (marked := _marked_by_loop(mask, node, part.index)):
            mask = marked[0]
            pending.append(node.inputs[part.index])
        else:
            return None
    return mask


def _marked_inside(mask: Value, body: Body, term: Value) -> Value | None:
    lowered = {value for node in toposort(body.results) for value in node.outputs}
    marked = _marked(mask, term)
    return None if marked is None else decompose([marked], lowered)[0]


def _marked_by_branch(mask: Value, node: Node, at: int) -> tuple[Value, ...]:
    bodies = []
    for body in node.attrs["bodies"]:
        inner = placeholder(mask.type)
        if (marked := _marked_inside(inner, body, body.results[at])) is None:
            return ()
        bodies.append(Body((*body.parameters, inner), (marked,)))
    return branch.outputs(*node.inputs, mask, bodies=(*bodies,))


def _marked_by_loop(mask: Value, node: Node, at: int) -> tuple[Value, ...]:
    """For a carry that only accumulates. The mask is the first result."""
    (body,), carries, inner = node.attrs["bodies"], node.attrs["carries"], placeholder(mask.type)
    step = unwrapped(body.results[at]).node
    is_while = node.attrs["length"] is None and not scans_tapes(node)
    if at >= carries or is_while or step.op is not add:
        return ()
    if (
        unwrapped(step.inputs[0]) is not body.parameters[at]
        or step.inputs[1].shape != step.out.shape
    ):
        return ()
    if (marked := _marked_inside(inner, body, step.inputs[1])) is None:
        return ()
    marking = Body((inner, *body.parameters), (marked, *body.results[:carries]))
    attrs = {**node.attrs, "bodies": (marking,), "carries": carries + 1}
    return loop.outputs(mask, *node.inputs, **attrs)
