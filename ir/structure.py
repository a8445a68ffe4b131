"""Graphs as flat lists, which can be compared, hashed and pickled without recursion."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from symgrad.ir.attributes import exact_key
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import Origin
from symgrad.ir.types import TensorType

Reference = tuple[int, int]
"""A node's position, and which of its outputs."""


class Record(NamedTuple):
    op: Op
    inputs: tuple[Reference, ...]
    roles: tuple[str, ...]
    attrs: Attrs
    name: str
    origin: Origin
    types: tuple[TensorType, ...]


def flatten(outputs: Sequence[Value]) -> tuple[list[Record], list[Reference]]:
    positions = {node: position for position, node in enumerate(toposort(outputs))}

    def refer(values: Sequence[Value]) -> tuple[Reference, ...]:
        return tuple((positions[value.node], value.index) for value in values)

    records = [
        Record(
            n.op,
            refer(n.inputs),
            n.roles,
            n.attrs,
            n.name,
            n.origin,
            tuple(v.type for v in n.outputs),
        )
        for n in positions
    ]
    return records, list(refer(outputs))


def unflatten(records: Sequence[Record], outputs: Sequence[Reference]) -> list[Value]:
    nodes: list[Node] = []
    for op, inputs, *rest in records:
        operands = tuple(nodes[position].outputs[index] for position, index in inputs)
        nodes.append(Node(op, operands, *rest))  # type: ignore[arg-type]
    return [nodes[position].outputs[index] for position, index in outputs]


def fingerprint(outputs: Sequence[Value]) -> str:
    """A hash of what a typed graph computes. Names, lines and initial values stay out of it."""
    records, references = flatten(outputs)
    state = hashlib.sha256(repr(references).encode())
    for each in records:
        attrs = None if each.op is variable else exact_key(each.attrs)
        state.update(repr((each.op, each.inputs, each.roles, attrs, each.types)).encode())
    return state.hexdigest()
