"""Finds which of a function's variables are parameters, and what can be known of their types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from symgrad.arguments import as_exact_array, has_dtype, own_dtype
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node
from symgrad.ir.types import Shape, TensorType
from symgrad.params import LiveParameter, Parameter
from symgrad.passes.inference import Inference


def make_parameters(
    inference: Inference, shared: Mapping[str, Parameter], given: Mapping[str, Any]
) -> dict[str, Parameter]:
    """Settles each one's dtype now, and makes its value too if its shape is known.

    `shared` parameters are another function's; `given` ones are first values.
    """
    nodes = {
        node.name: node
        for node in inference.variables
        if node.name in shared or node.name in given or node.attrs["init"] is not None
    }
    inits = {name: node.attrs["init"] for name, node in nodes.items() if name not in given}
    shared = {**{n: init for n, init in inits.items() if isinstance(init, LiveParameter)}, **shared}
    for name, node in nodes.items():
        if name in shared:
            assume_parameter(inference, node, shared[name].type)
        elif name in given:
            _assume_first_value(inference, node, given[name])
    inference.use_initial_dtypes()
    inference.default_dtypes(nodes.values())

    parameters = {}
    for (name, node), shape in zip(nodes.items(), _early_shapes(inference, nodes), strict=True):
        dtype = inference.type_of(node.out).dtype
        assert dtype is not None
        init = given.get(name, node.attrs["init"])
        parameter = parameters[name] = shared.get(name) or Parameter(name, dtype, init)
        if shape is not None:
            lengths = tuple(dim for dim in shape if isinstance(dim, int))
            # A dimension's name means nothing in the other graphs that may share this parameter.
            parameter.expected_shape = tuple(d if isinstance(d, int) else None for d in shape)
            if lengths == shape:
                parameter.materialise(lengths)
    return parameters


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
    """It stands for an `init` array, except that a list leaves the dtype to a real `init`."""
    array = as_exact_array(node.name, data)
    is_open = inference.type_of(node.out).dtype is None
    decides = is_open and (has_dtype(data) or node.attrs["init"] is None)
    dtype = own_dtype(node.name, array) if decides else None
    assume_parameter(inference, node, TensorType(array.shape, dtype))


def _early_shapes(inference: Inference, parameters: Mapping[str, Node]) -> list[Shape | None]:
    """Numbers count as scalars already, provided that no call could give them another shape."""

    def shapes(nodes: Iterable[Node]) -> list[Shape | None]:
        return [inference.type_of(value).shape for node in nodes for value in node.outputs]

    certain = shapes(parameters.values())
    if None in shapes(node for node in inference.variables if node.name not in parameters):
        return certain
    default_to_scalars(inference, parameters.values())
    return certain if None in shapes(inference.nodes) else shapes(parameters.values())
