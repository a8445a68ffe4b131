"""Name resolution for ONNX graphs and subgraphs, and conversion of ONNX's types."""

from __future__ import annotations

import onnx

from symgrad.ir.body import placeholder
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.ops.draws import substream
from symgrad.ir.types import Dim, TensorType
from symgrad.onnx.ops.registry import DTYPES


class GraphScope:
    """The values of one graph by name, and what ONNX infers of their types."""

    def __init__(self, graph: onnx.GraphProto, outer: GraphScope | None = None) -> None:
        self.values: dict[str, Value] = {}
        self._outer = outer
        self._types = {v.name: v.type for v in (*graph.input, *graph.output, *graph.value_info)}
        self.forecasts: dict[Value, TensorType] = {} if outer is None else outer.forecasts
        """The types that ONNX infers, by value. All the scopes of a model share this mapping."""
        self.captured: dict[Value, Value] = {}
        """The body parameter that stands for each value captured from the enclosing scope."""
        self.iteration: Value | None = None
        """The number of the iteration, if the graph is the body of a `Loop`."""

    def __getitem__(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if self._outer is None:
            raise InputError(f"the model is damaged: it uses {name!r} before it defines it")
        return self.parameter_for(self._outer[name])

    def parameter_for(self, outer: Value) -> Value:
        if outer not in self.captured:
            self.captured[outer] = placeholder(TensorType())
            self.forecasts[self.captured[outer]] = self.forecasts.get(outer, outer.type)
        return self.captured[outer]

    def own_stream(self, stream: Value) -> Value:
        """A random stream of the main graph as this one sees it: another in each iteration."""
        if self._outer is None:
            return stream
        captured = self.parameter_for(self._outer.own_stream(stream))
        return captured if self.iteration is None else substream(captured, self.iteration)

    def forecast(self, name: str) -> TensorType:
        if name in self._types:
            return tensor_type(self._types[name])
        if name in self.values or self._outer is None:
            return self.values[name].type if name in self.values else TensorType()
        return self._outer.forecast(name)

    def is_fixed(self, value: Value, fixed: set[Value]) -> bool:
        """Whether a value, or the outer value that it captures, is a constant or in `fixed`."""
        if value in fixed or value.constant_value is not None:
            return True
        around = (outer for outer, parameter in self.captured.items() if parameter is value)
        return any(self._outer and self._outer.is_fixed(outer, fixed) for outer in around)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters reuse these names for unrelated lengths, and ONNX's inference invents `unk__N`.
    is_nameless = dim.dim_param in ("", "?", "None", "-1") or dim.dim_param.startswith("unk__")
    return None if is_nameless else dim.dim_param


def tensor_type(declared: onnx.TypeProto) -> TensorType:
    tensor = declared.tensor_type
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return TensorType(shape, DTYPES.get(tensor.elem_type))
