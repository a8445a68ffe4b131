"""Affine analysis of scalar index expressions, which gives a slice such as `i : i + 2` a length."""

from collections import defaultdict
from collections.abc import Hashable

from symgrad.ir.attributes import exact_key
from symgrad.ir.graph import Node, Value, toposort

_SIGNS = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "weakly_typed": (1,)}


def constant_difference(lhs: Value, rhs: Value) -> int | None:
    """`lhs - rhs`, if the two differ by an integer constant whatever the inputs are."""
    nodes = toposort([lhs, rhs])
    numbers = _value_numbers(nodes)
    weights: defaultdict[Value, int] = defaultdict(int, {lhs: 1})
    weights[rhs] -= 1
    terms: defaultdict[Hashable, int] = defaultdict(int)
    difference = 0
    for value in (value for node in reversed(nodes) for value in node.outputs if weights[value]):
        if (number := _integer(value)) is not None:
            difference += weights[value] * number
        elif (operands := _linear_operands(value.node)) is None:
            terms[numbers[value.node], value.index] += weights[value]
        else:
            for operand, coefficient in operands:
                weights[operand] += weights[value] * coefficient
    return None if any(terms.values()) else difference


def _integer(value: Value) -> int | None:
    array = value.constant_value
    return int(array) if array is not None and not array.ndim and array.dtype.kind in "iu" else None


def _linear_operands(node: Node) -> list[tuple[Value, int]] | None:
    if node.op.name in _SIGNS:
        return [*zip(node.inputs, _SIGNS[node.op.name], strict=True)]
    if node.op.name == "multiply":
        for operand, other in node.inputs, node.inputs[::-1]:
            if (coefficient := _integer(other)) is not None:
                return [(operand, coefficient)]
    return None


def _value_numbers(nodes: list[Node]) -> dict[Node, int]:
    """Equal for nodes that compute the same, such as two spellings of `starts[k]`."""
    numbers: dict[Node, int] = {}
    seen: dict[Hashable, int] = {}
    for node in nodes:
        is_unique = node.op.name == "variable" or node.state_changes
        inputs = ((numbers[value.node], value.index) for value in node.inputs)
        key = node if is_unique else (node.op, exact_key(node.attrs), *inputs)
        numbers[node] = seen.setdefault(key, len(seen))
    return numbers
