"""Immutable nodes and their values. A graph is whatever its outputs depend on."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.infix import Infix
from symgrad.ir.origin import Origin, Phase
from symgrad.ir.registry import OPERATORS
from symgrad.ir.types import Ints, TensorType

if TYPE_CHECKING:
    from symgrad.ir.op import Op

Attrs: TypeAlias = Mapping[str, Any]

next_serial = itertools.count().__next__
"""Numbers nodes as they are made, so that a traced body can tell its own from those around it."""


class Value(Infix):
    """One output of a node.

    `type` holds what is known so far. `shape`, `dtype` and their kin are for code that runs after
    inference, when everything is.
    """

    __slots__ = ("index", "node", "type")

    def __init__(self, node: Node, index: int, type: TensorType) -> None:
        self.node, self.index, self.type = node, index, type

    @property
    def shape(self) -> Ints:
        return self.type.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> DType:
        return self.type.dtype  # type: ignore[return-value]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def literal(self) -> Array | None:
        """The elements of a weakly typed constant, whose dtype adapts to the other operands'."""
        attrs = self.node.attrs
        return attrs["array"] if attrs.get("weak") else None

    @property
    def constant_value(self) -> Array | None:
        """The elements of a constant."""
        return self.node.attrs["array"] if self.node.op.name == "constant" else None

    def _apply(self, operator: str, *operands: Any) -> Value:
        return OPERATORS[operator](*operands)

    def __repr__(self) -> str:
        return f"<{self.node.op.name} {self.node.name}: {self.type}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _output_of, (self.node, self.index)


class Node:
    """An operator applied to inputs. `roles` names the operator's parameter that each one fills."""

    __slots__ = (
        "__weakref__",
        "attrs",
        "inputs",
        "may_be_complex",
        "name",
        "op",
        "origin",
        "outputs",
        "roles",
        "serial",
    )

    def __init__(
        self,
        op: Op,
        inputs: tuple[Value, ...],
        roles: tuple[str, ...],
        attrs: Attrs,
        name: str,
        origin: Origin,
        types: Iterable[TensorType],
        may_be_complex: bool = False,
    ) -> None:
        self.op, self.inputs, self.roles, self.attrs = op, inputs, roles, attrs
        self.name, self.origin = name, origin
        self.may_be_complex = may_be_complex
        """As `Slot.may_be_complex`, for the outputs whose dtype is open."""
        self.serial = next_serial()
        self.outputs = tuple([Value(self, index, known) for index, known in enumerate(types)])

    @property
    def out(self) -> Value:
        return self.outputs[0]

    @property
    def is_backward(self) -> bool:
        """Whether the node is part of a gradient."""
        return self.origin.phase is not Phase.forward

    @property
    def state_changes(self) -> list[tuple[Value, Value]]:
        """Each input that the operator mutates, with its next value."""
        return [
            (self.inputs[self.roles.index(at) if isinstance(at, str) else at], self.outputs[index])
            for at, index in self.op.state(self.attrs)
        ]

    @property
    def results(self) -> list[Value]:
        """The outputs that users see."""
        hidden = {new for _, new in self.state_changes}
        return [value for value in self.outputs if value not in hidden]

    def clone(
        self,
        inputs: Iterable[Value] | None = None,
        types: Iterable[TensorType] | None = None,
        name: str | None = None,
        attrs: Attrs | None = None,
        origin: Origin | None = None,
    ) -> Node:
        """A copy with some fields replaced. No type rule runs, so the types must still be valid."""
        return Node(
            self.op,
            self.inputs if inputs is None else tuple(inputs),
            self.roles,
            self.attrs if attrs is None else attrs,
            self.name if name is None else name,
            self.origin if origin is None else origin,
            [value.type for value in self.outputs] if types is None else types,
            self.may_be_complex,
        )

    def with_inputs(self, inputs: Sequence[Value]) -> Node:
        """This node over other inputs of the same types."""
        return self if tuple(inputs) == self.inputs else self.clone(inputs)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        types = [value.type for value in self.outputs]
        return Node, (self.op, self.inputs, self.roles, self.attrs, self.name, self.origin, types)


def _output_of(node: Node, index: int) -> Value:
    return node.outputs[index]


def toposort(outputs: Iterable[Value], boundary: Container[Value] = ()) -> list[Node]:
    """The nodes that `outputs` depend on, short of `boundary`: depth first, left to right."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    pending = [iter(outputs)]
    while pending:
        for value in pending[-1]:
            if value.node not in seen and value not in boundary:
                seen.add(value.node)
                path.append(value.node)
                pending.append(iter(value.node.inputs))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def transform(
    outputs: Sequence[Value],
    rebuild: Callable[[Node, list[Value]], Sequence[Value]],
    boundary: Container[Value] = (),
) -> list[Value]:
    """Replaces each node, producers first, by `rebuild(node, its inputs' replacements)`."""
    replaced: dict[Value, Value] = {}
    for node in toposort(outputs, boundary):
        results = rebuild(node, [*map(replaced.get, node.inputs, node.inputs)])
        if results is not node.outputs:
            replaced.update(zip(node.outputs, results, strict=True))
    return [*map(replaced.get, outputs, outputs)]
