"""Memoises the type rules of operators with static inputs, across the repeated layers of a model.

Such a rule expands its node on trial, and folding a static value decomposes it. Other rules cost
less than a key would.
"""

from collections.abc import Callable, Hashable

from symgrad.ir.attributes import exact_key
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node
from symgrad.ir.types import TensorType
from symgrad.passes.size_arrays import is_size_array


class TypeMemo:
    """It serves one inference, since a rule's guards are recorded only when it runs."""

    def __init__(self) -> None:
        self._found: dict[Hashable, list[tuple[TensorType, Array | None]]] = {}

    def run(
        self, rules: Callable[[Node, Typing], None], node: Node, typing: Typing, is_static: bool
    ) -> None:
        """Has the effect of `rules`, which must fold the node's value if `is_static`."""
        is_costly = node.op.static_inputs and not all(y.type.is_complete for y in typing.outputs)
        if not is_costly or not all(slot.type.is_complete for slot in typing.inputs):
            rules(node, typing)
            return
        slots = map(_state, (*typing.inputs, *typing.outputs))
        key = node.op, node.roles, exact_key(node.attrs), is_static, *slots
        if (found := self._found.get(key)) is None:
            rules(node, typing)
            if all(slot.type.is_complete for slot in typing.outputs):
                self._found[key] = [(slot.type, slot.constant_value) for slot in typing.outputs]
        for slot, (known, array) in zip(typing.outputs, found or (), strict=False):
            slot.shape, slot.dtype, slot.constant_value, slot.changed = *known, array, True
            slot.may_be_complex = slot.dtype is not None and slot.dtype.is_complex


def _state(slot: Slot) -> Hashable:
    array = slot.constant_value if slot.literal is None else slot.literal
    if array is None:
        return slot.shape, slot.dtype
    elements = tuple(array.flat) if is_size_array(array) else array.tobytes()
    return slot.shape, slot.dtype, slot.literal is None, array.dtype, elements
