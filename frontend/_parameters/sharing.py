"""Decides which of a new function's variables take a parameter that exists already."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

from symgrad._parameters.birthmarks import unnumbered
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node
from symgrad.ir.streams import is_stream
from symgrad.ir.types import Shape
from symgrad.params import Parameter, StateSlot, bound_parameter


def existing_parameters(
    variables: Iterable[Node], shared: Mapping[str, Parameter], given: Container[str], trains: bool
) -> dict[str, Parameter]:
    """By name, the parameters of `shared`, of layers and of optimisers that the function will use.

    `given` names the variables with first values. A function that `trains` layers writes those into
    their weights. Any other gets copies, and leaves the layers as they are.
    """
    found, slots = {}, {}
    for node in variables:
        name, own, theirs = node.name, bound_parameter(node), shared.get(node.name)
        if isinstance(node.attrs["init"], StateSlot):
            slots[name] = node.attrs["init"]
        elif own and (own.is_setting or own.is_optimizer_state):
            found[name] = own
        elif own and trains and theirs not in (None, own) and own.trainable:
            raise InputError(
                f"params holds another {name!r} than the layer does, and a step cannot train both:"
                " pass dict(params) to start the layers from those values"
            )
        elif parameter := theirs or (own if trains or name not in given else None):
            found[name] = parameter
    for name, slot in slots.items():
        # State loaded from a file has no optimiser yet, so this one adopts it.
        orphan = shared[name] if name in shared and not shared[name].is_optimizer_state else None
        if parameter := slot.find(found.get(slot.weight)) or orphan:
            found[name] = parameter
    return found


def check_none_starts_afresh(
    variables: Mapping[str, Node],
    parameters: Mapping[str, Parameter],
    shared: Mapping[str, Parameter],
) -> None:
    """Raises if a parameter would be reinitialised while a similar one in `shared` goes unused.

    That happens when a graph is built a second time, and gets other generated names.
    """
    unused = {name: theirs for name, theirs in shared.items() if name not in variables}
    for name, parameter in parameters.items():
        is_new = name not in shared and not parameter.has_changed
        if unused and is_new and parameter.birthmark and not is_stream(variables[name]):
            for other, theirs in unused.items():
                if _has_role_of(other, name) and _may_be(parameter.type.shape, theirs.type.shape):
                    raise InputError(
                        f"{name!r} would start afresh, while {other!r} of params, which is like it,"
                        " goes unused. Automatic names change when a graph is built again: use the"
                        " same symbols or layers, or give each a name="
                    )


def _has_role_of(other: str, automatic: str) -> bool:
    if "/" in automatic:
        return unnumbered(other) == unnumbered(automatic)
    return other.endswith("_" + automatic.rpartition("_")[2]) and "/" not in other


def _may_be(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(None in pair or pair[0] == pair[1] for pair in pairs)
