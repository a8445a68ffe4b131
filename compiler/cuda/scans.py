"""Rewrites a long running sum as a two-level scan, for parallelism.

A thread scans a whole line, so a few long lines are split into chunks. Each chunk is scanned, and
then offset by the running sum of the totals of the chunks before it.
"""

from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.cumulative import running_sum
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.shape_rules import replaced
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
    if length <= _LONGEST_LINE or not 0 < data.size < _ENOUGH_LINES * length:
        return None

    def zeros(like: Value, count: int) -> Value:
        return full(replaced(like.shape, axis, count), -0.0, data.dtype)

    chunks = -(-length // _CHUNK)
    whole = data
    if length % _CHUNK:
        whole = concatenate([data, zeros(data, -length % _CHUNK)], axis=axis)
    split = (*data.shape[:axis], chunks, _CHUNK, *data.shape[axis + 1 :])
    within = running_sum(reshape_to(whole, split), axis + 1)
    totals = slice_axis(slice_axis(within, axis + 1, _CHUNK - 1, 1), axis, 0, chunks - 1)
    before = concatenate([zeros(totals, 1), running_sum(totals, axis)], axis=axis)
    return slice_axis(reshape_to(within + before, whole.shape), axis, 0, length)
