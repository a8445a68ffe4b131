"""Which made-up values a graph's integer inputs can take."""

from __future__ import annotations

from collections.abc import Sequence

from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.conversion import cast, checked_index, checked_label
from symgrad.ir.ops.sources import variable, variables
from symgrad.ir.primitives import Control, View
from symgrad.passes.decompose import decompose

_ANY_USE = 2  # 0 and 1 are valid as labels, indices and masks


def integer_limits(typed: Sequence[Value]) -> dict[str, int]:
    """For each variable that is not a float, a number that its elements should stay below.

    For a plain index, such as a token or a label, that is the shortest axis that it reaches into.
    """
    lengths: dict[str, list[int]] = {}
    computed: list[Value] = []  # what may become an index in some other way
    for node in toposort(decompose(typed)):
        if node.op in (checked_index, checked_label):
            source = _source_of(node.inputs[0])
            if source.node.op is variable:
                lengths.setdefault(source.node.name, []).append(node.attrs["length"])
            else:
                computed.append(source)
        elif isinstance(node.op, Control):
            computed += node.inputs
    for node in variables(computed):
        lengths.setdefault(node.name, []).append(_ANY_USE)
    limits = {}
    for node in variables(typed):
        if not (dtype := node.out.dtype).is_float:
            shortest = min(lengths.get(node.name, [_ANY_USE]))
            limits[node.name] = min(max(shortest, 1), int(dtype.limits[1]) + 1)
    return limits


def _source_of(value: Value) -> Value:
    while isinstance(value.node.op, View) or value.node.op is cast:
        value = value.node.inputs[0]
    return value
