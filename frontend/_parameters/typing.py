"""Finds which of a function's variables are parameters, and what can be known of their types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from symgrad._functions.arguments import as_exact_array, has_dtype, own_dtype
from symgrad._parameters.birthmarks import Birthmark
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node
from symgrad.ir.origin import AutoName
from symgrad.ir.types import Shape, TensorType
from symgrad.params import Parameter, StateSlot, bound_parameter
from symgrad.passes.inference import Inference


def make_parameters(
    inference: Inference, existing: Mapping[str, Parameter], given: Mapping[str, Any]
) -> dict[str, Parameter]:
    """Returns each parameter by name, with its dtype fixed, and initialised if its shape is known.

    Variables take the `existing` parameters of their names. `given` has first values for others.
    """
    nodes = {
        node.name: node
        for node in inference.variables
        if node.name in existing or node.name in given or node.attrs["init"] is not None
    }
    for name, node in nodes.items():
        if name in existing:
            assume_parameter(inference, node, existing[name].type)
        elif name in given:
            _assume_first_value(inference, node, given[name])
    inference.use_initial_dtypes()
    inference.default_dtypes(nodes.values(), inference.open_float(settings_among(nodes.values())))

    parameters = {}
    for (name, node), shape in zip(nodes.items(), _early_shapes(inference, nodes), strict=True):
        dtype = inference.type_of(node.out).dtype
        assert dtype is not None
        parameter = parameters[name] = existing.get(name) or _new_parameter(node, dtype, given)
        if shape is not None:
            lengths = tuple(dim for dim in shape if isinstance(dim, int))
            # A dimension's name means nothing in the other graphs that may share this parameter.
            parameter.expected_shape = tuple(d if isinstance(d, int) else None for d in shape)
            if lengths == shape:
                parameter.materialise(lengths)
    for name, node in nodes.items():
        if isinstance(slot := node.attrs["init"], StateSlot) and slot.weight in parameters:
            slot.hold(parameters[slot.weight], parameters[name])
    return parameters


def _new_parameter(node: Node, dtype: DType, given: Mapping[str, Any]) -> Parameter:
    init = node.attrs["init"]
    init = StateSlot.FIRST_VALUE if isinstance(init, StateSlot) else init
    parameter = Parameter(node.name, dtype, given.get(node.name, init))
    if isinstance(node.origin.name, AutoName):
        parameter.birthmark = Birthmark.of((), [node.origin.source])
    return parameter


def settings_among(variables: Iterable[Node]) -> set[Node]:
    """The variables bound to settings. A float64 learning rate must not widen the default float."""
    return {node for node in variables if (own := bound_parameter(node)) and own.is_setting}


def assume_parameter(inference: Inference, node: Node, actual: TensorType) -> None:
    expected = inference.type_of(node.out)
    try:
        inference.assume([(node.out, actual)])
    except GraphError as problem:
        message = f"parameter {node.name!r} is {actual}, but the graph needs {expected}: {problem}"
        raise InputError(message) from None


def default_to_scalars(inference: Inference, parameters: Iterable[Node]) -> None:
    """A parameter that starts as a number is a scalar, unless something has given it a shape."""
    for node in parameters:
        starts_as_number = isinstance(node.attrs["init"], int | float)
        if starts_as_number and inference.type_of(node.out).shape is None:
            inference.assume([(node.out, TensorType(()))])


def _assume_first_value(inference: Inference, node: Node, data: Any) -> None:
    """Types a variable by its value in `params=`. A list's dtype yields to that of an `init`."""
    array = as_exact_array(node.name, data)
    is_open = inference.type_of(node.out).dtype is None
    decides = is_open and (has_dtype(data) or node.attrs["init"] is None)
    dtype = own_dtype(node.name, array) if decides else None
    assume_parameter(inference, node, TensorType(array.shape, dtype))


def _early_shapes(inference: Inference, parameters: Mapping[str, Node]) -> list[Shape | None]:
    """Each parameter's shape before any call.

    One with a number for its `init` counts as a scalar, if no call could give it another shape.
    """

    def shapes(nodes: Iterable[Node]) -> list[Shape | None]:
        return [inference.type_of(value).shape for node in nodes for value in node.outputs]

    certain = shapes(parameters.values())
    if None in shapes(node for node in inference.variables if node.name not in parameters):
        return certain
    default_to_scalars(inference, parameters.values())
    return certain if None in shapes(inference.nodes) else shapes(parameters.values())
