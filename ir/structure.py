"""Structural hashing of graphs."""

import hashlib
from collections.abc import Sequence

from symgrad.ir.attributes import exact_key
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.sources import variable


def fingerprint(outputs: Sequence[Value]) -> str:
    """A hash of what a typed graph computes. Names, lines and initial values stay out of it."""
    positions = {node: position for position, node in enumerate(toposort(outputs))}

    def references(values: Sequence[Value]) -> list[tuple[int, int]]:
        return [(positions[value.node], value.index) for value in values]

    state = hashlib.sha256(repr(references(outputs)).encode())
    for node in positions:
        attrs = None if node.op is variable else exact_key(node.attrs)
        types = [value.type for value in node.outputs]
        state.update(repr((node.op, references(node.inputs), node.roles, attrs, types)).encode())
    return state.hexdigest()
