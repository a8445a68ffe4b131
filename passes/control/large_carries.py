"""Keeps the cost of a loop's gradient to that of its lookups, however large the arrays are."""

from collections import Counter
from collections.abc import Sequence

from symgrad.ir.body import Body
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.addressing import PartialWrite
from symgrad.ir.ops.arithmetic import add, copy
from symgrad.ir.ops.conversion import ensure_like
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.sparse import as_number, as_sparse_sum, unwrapped
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.sizes import typical
from symgrad.passes.decompose import decompose

_LARGE = 8  # times as many elements as an iteration reads


def reads_of_large_carries(body: Body, carries: int) -> tuple[Value, ...]:
    """A typed body's lookups in the carries that it only partly overwrites.

    The backward pass needs these, so saving them spares it a copy of the carry for each iteration.
    """
    nodes, reads = toposort(body.results), list[Value]()
    for carry, value in zip(body.parameters[:carries], body.results, strict=False):
        versions = {value}
        while isinstance(value.node.op, PartialWrite) or value.node.op in (ensure_like, copy):
            versions.add(value := value.node.inputs[0])
        found = [
            node.out
            for node in nodes
            if node.op.gathers and node.inputs[node.roles.index(node.op.gathers)] in versions
        ]
        if value is carry and _LARGE * sum(typical(x.size) for x in found) <= typical(carry.size):
            reads += found
    return tuple(dict.fromkeys(reads))


def sunk_accumulators(
    body: Body, initial: Sequence[Value], length: int
) -> dict[int, tuple[Value, ...]]:
    """The carries of a lowered body that only sum sparse rows, few in all, starting from zero.

    For each it gives the rows' numbers and values, by turns. The loop can stack those instead, so
    that its result is a sparse sum too.
    """
    candidates = [at for at, start in enumerate(initial) if as_number(start) == 0]
    nodes = toposort(body.results) if candidates else []
    uses, sunk = Counter(value for node in nodes for value in node.inputs), {}
    for at in candidates:
        carry, node = body.parameters[at], unwrapped(body.results[at]).node
        if node.op is add and node.inputs[0] is carry and uses[carry] == 1:
            total = as_sparse_sum(node.inputs[1]) if node.inputs[1].type == carry.type else None
            if total is not None and total.is_indexed and length and total.is_worthwhile(length):
                rows = [part for term in total.rows(carry.dtype) for part in term]
                sunk[at] = tuple(decompose(rows, {y for node in nodes for y in node.outputs}))
    return sunk


def scattered_rows(zeros: Value, stacks: Sequence[Value]) -> Value:
    """The sum of what a loop stacked for one of the `sunk_accumulators`."""
    width = stacks[1].shape[-1]
    total = reshape_to(zeros, (zeros.size // width, width))
    for numbers, values in zip(stacks[::2], stacks[1::2], strict=True):
        rows = reshape_to(values, (numbers.size, width))
        total = scatter_sum(total, reshape_to(numbers, (numbers.size, 1)), rows, 0)
    return reshape_to(total, zeros.shape)
