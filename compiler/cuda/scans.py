"""Rewrites a long running sum as a two-level scan, for parallelism.

A thread scans a whole line, so a few long lines are split into chunks. Each chunk is scanned, and
then offset by the running sum of the totals of the chunks before it.
"""

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.shape_rules import replaced
from symgrad.ir.sizes import ceil_div, is_symbolic, typical
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()
_CHUNK = 32
_LONGEST_LINE = 256  # a line this short takes less time than the launches that would split it
_ENOUGH_LINES = 16384


# Running products stay whole: a chunk's own product may overflow where no prefix does.
@RULES.on(running_sum)
def sum_in_chunks(node: Node) -> Value | None:
    (data,), axis = node.inputs, node.attrs["axis"]
    length = data.shape[axis]
    usual = typical(length)
    if usual <= _LONGEST_LINE or not 0 < typical(data.size) < _ENOUGH_LINES * usual:
        return None

    def zeros(like: Value, count: int) -> Value:
        return full(replaced(like.shape, axis, count), -0.0, data.dtype)

    least_padding = 2 if is_symbolic(length % _CHUNK) else 0  # no symbolic length is 0 or 1
    chunks = ceil_div(length + least_padding, _CHUNK)
    whole = data
    if padding := chunks * _CHUNK - length:
        whole = concatenate([data, zeros(data, padding)], axis=axis)
    split = (*data.shape[:axis], chunks, _CHUNK, *data.shape[axis + 1 :])
    within = running_sum(reshape_to(whole, split), axis + 1)
    totals = slice_axis(slice_axis(within, axis + 1, _CHUNK - 1, 1), axis, 0, chunks - 1)
    before = concatenate([zeros(totals, 1), running_sum(totals, axis)], axis=axis)
    return slice_axis(reshape_to(within + before, whole.shape), axis, 0, length)
