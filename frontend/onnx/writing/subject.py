"""What `save` was given, as a typed graph with named inputs, weights and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from symgrad._functions.definition import Definition
from symgrad._parameters.typing import assume_parameter, default_to_scalars
from symgrad.function import Function, as_function, definition_of, layout_of
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import AutoName, Origin
from symgrad.ir.types import Shape, TensorType
from symgrad.onnx.computed_lengths import without_data_lengths
from symgrad.onnx.model import Model
from symgrad.onnx.writing.ranks import settle_open_types, untyped_node
from symgrad.onnx.writing.translation import HAS_COMPLEX, with_all_names
from symgrad.params import Params, check_not_superseded, locked, name_of, parameters_behind
from symgrad.passes.inference import Inference
from symgrad.symbol import Symbol, value_of, values_of


class ExportedGraph(NamedTuple):
    inputs: dict[str, Value]
    weights: dict[str, tuple[Value, Array]]
    outputs: dict[str, Value]
    shown: list[Shape | None]
    """Each output's shape as users see it, which includes what a loaded file stated."""
    unproved_ranks: set[Origin]
    """The loaded nodes whose outputs' ranks are known for only some lengths."""


def subject_of(graph: Any, params: Mapping[str, Any] | None) -> ExportedGraph:
    if params is not None and not isinstance(params, Mapping):
        raise TypeError(f"params maps names to arrays, so it cannot be {type(params).__name__}")
    outputs, inputs = _interface(graph := as_function(graph))
    shared = parameters_behind(graph.params if isinstance(graph, Function) else {})
    given = {}
    if isinstance(params, Params):
        shared = shared | parameters_behind(params)
    elif params:
        given = {name_of(key): array for key, array in params.items()}
        shared = {name: parameter for name, parameter in shared.items() if name not in given}
    definition = Definition([*outputs.values()], inputs, {}, shared, given, is_pure=True)
    unset = (x for name, x in definition.variables.items() if not (name in shared or name in given))
    check_not_superseded(unset, "save that function, or pass its params as params=")
    for name in outputs.keys() & definition.variables.keys():
        if outputs[name].node is not definition.variables[name]:
            raise InputError(f"the output {name!r} has the name of a variable: give it another")
    with locked(definition.parameters.values()):
        return _typed(definition, [*outputs])


def _interface(graph: Any) -> tuple[dict[str, Value], list[Symbol]]:
    """The outputs by name, and the inputs whose order is given."""
    if isinstance(graph, Function):
        definition = definition_of(graph)
        listed = [Symbol([definition.variables[name].out]) for name in definition.positional]
        if (layout := layout_of(graph)) and layout.outputs.type is dict:
            names = ["/".join(map(str, path)) for path in layout.outputs.paths()]
            return dict(zip(names, definition.outputs, strict=True)), listed
        return _named(definition.outputs), listed
    if isinstance(graph, Model):
        return dict(zip(graph.output_names, values_of(graph.outputs), strict=True)), [*graph.inputs]
    if isinstance(graph, Mapping):
        if not all(isinstance(name, str) and name for name in graph):
            raise TypeError(f"outputs are named by strings that are not empty, not {[*graph]}")
        outputs = {name: value_of(symbol) for name, symbol in graph.items()}
    else:
        outputs = _named(values_of(graph))
    if not outputs:
        raise InputError("there are no outputs to write")
    return outputs, []


def _named(values: Sequence[Value]) -> dict[str, Value]:
    """Names each output after its node if the user named that. A repeated name gets a suffix."""
    outputs: dict[str, Value] = {}
    for position, value in enumerate(values):
        node = value.node
        name = f"{node.name}_output{value.index}" if value.index else str(node.name)
        if isinstance(node.name, AutoName) and node.op is not variable:
            name = f"output{position}" if values[1:] else "output"
        while name in outputs:
            name += f"_{position}"
        outputs[name] = value
    return outputs


def _typed(definition: Definition, output_names: list[str]) -> ExportedGraph:
    variables, parameters = definition.variables, definition.parameters
    inference = Inference([*(node.out for node in variables.values()), *definition.outputs])
    for name, parameter in parameters.items():
        assume_parameter(inference, variables[name], parameter.type)
    for name in definition.required:
        _name_lengths(inference, variables[name])
    default_to_scalars(inference, (variables[name] for name in parameters))
    inference.settle_dtypes()
    unproved = settle_open_types(inference, definition.outputs)
    inference.settle_dtypes()
    if unknown := untyped_node(inference):
        raise graph_error("nothing says what dtype it gives, which a file must", unknown.origin)
    for node in inference.nodes:
        if any((dtype := inference.type_of(y).dtype) and dtype.is_complex for y in node.outputs):
            raise graph_error(f"{node.op.name} cannot be written: {HAS_COMPLEX}", node.origin)
    typed = without_data_lengths(inference.typed_outputs())
    values = dict(zip(variables, typed, strict=False))
    weights = {}
    for name, parameter in parameters.items():
        if not (value := values[name]).type.is_complete:
            problem = f"{name!r} has no value yet: declare its shape, or pass a function's params"
            raise graph_error(problem, value.node.origin)
        weights[name] = value, parameter.copy_of_value(value.shape)
    outputs = dict(zip(output_names, typed[len(variables) :], strict=True))
    inputs = {name: values[name] for name in definition.required}
    shown = [y.type.shape for y in definition.outputs]
    return ExportedGraph(inputs, weights, outputs, shown, unproved)


def _name_lengths(inference: Inference, node: Node) -> None:
    if (shape := inference.type_of(node.out).shape) is None:
        problem = f"a file must say how many axes {node.name!r} has: declare its shape"
        raise graph_error(f"{problem}, with a name for each length that may vary", node.origin)
    inference.assume([(node.out, TensorType(with_all_names(shape)))])
