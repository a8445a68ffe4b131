"""Serialises a builder's nodes as a `ModelProto`, naming values and dropping dead nodes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import symgrad
from symgrad.ir.dtypes import Array
from symgrad.ir.op import graph_error
from symgrad.ir.origin import AutoName
from symgrad.onnx.writing.arithmetic import Computed
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxNode, OnnxValue, Subgraph, element_type


def assemble(
    builder: OnnxBuilder,
    inputs: Mapping[str, OnnxValue],
    weights: Mapping[str, OnnxValue],
    outputs: Mapping[str, OnnxValue],
) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model without initialisers, and their arrays by name."""
    names = {tensor.wire: name for name, tensor in (*inputs.items(), *weights.items())}
    results = []
    for name, tensor in outputs.items():
        is_taken = tensor.wire in names or tensor.wire in builder.initializers
        if is_taken and names.get(tensor.wire) != name:
            tensor = builder.node("Identity", [tensor], [tensor.dtype])[0].shaped(
                tensor.known_shape
            )
        names[tensor.wire] = name
        results.append(tensor)
    serialiser = _Serialiser(builder, names)
    graph = serialiser.graph(Subgraph([*inputs.values()], builder.nodes, results), "main")
    for wire in builder.streams.keys() & serialiser.read:
        problem = "random numbers cannot be written as ONNX: it changes state at each call"
        raise graph_error(problem, builder.streams[wire])
    opsets = [helper.make_opsetid("", builder.opset)]
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="symgrad",
        producer_version=symgrad.__version__,
    )
    used = (entry for entry in builder.initializers.items() if entry[0] in serialiser.read)
    return model, {serialiser.name(wire): array for wire, array in used}


class _Serialiser:
    def __init__(self, builder: OnnxBuilder, names: dict[int, str]) -> None:
        self._builder, self._names, self._taken = builder, names, set(names.values())
        self.read: set[int] = set()

    def name(self, wire: int) -> str:
        if wire not in self._names:
            self._names[wire] = next(x for x in self._candidates(wire) if x not in self._taken)
            self._taken.add(self._names[wire])
        return self._names[wire]

    def _candidates(self, wire: int) -> Iterator[str]:
        if preferred := self._builder.preferred_names.get(wire):
            yield preferred
        yield from (f"_{wire}" + "_" * count for count in itertools.count())

    def graph(self, graph: Subgraph, name: str) -> onnx.GraphProto:
        self.read.update(y.wire for y in graph.outputs)
        nodes = [
            self._node(node)
            for node in reversed(graph.nodes)
            if any(y.wire in self.read for y in node.outputs)
        ]
        inputs, outputs = self._declared(graph.inputs), self._declared(graph.outputs)
        return helper.make_graph(nodes[::-1], name, inputs, outputs)

    def _declared(self, tensors: Sequence[OnnxValue]) -> list[onnx.ValueInfoProto]:
        """Type declarations, in which only the dimension names that users chose are kept."""
        return [
            helper.make_tensor_value_info(
                self.name(x.wire),
                element_type(x.dtype),
                x.known_shape
                and [None if isinstance(n, AutoName | Computed) else n for n in x.shape],
            )
            for x in tensors
        ]

    def _node(self, node: OnnxNode) -> onnx.NodeProto:
        self.read.update(x.wire for x in node.inputs if x is not None)
        inputs = ["" if x is None else self.name(x.wire) for x in node.inputs]
        proto = helper.make_node(node.kind, inputs, [self.name(y.wire) for y in node.outputs])
        expected = onnx.defs.get_schema(node.kind, self._builder.opset).attributes
        for name, value in node.attributes.items():
            kind = expected[name].type.name  # type: ignore[attr-defined]
            proto.attribute.append(self._attribute(name, value, kind))
        return proto

    def _attribute(self, name: str, value: Any, kind: str) -> onnx.AttributeProto:
        if isinstance(value, Subgraph):
            value = self.graph(value, name)
        elif kind == "TENSOR":
            value = numpy_helper.from_array(np.asarray(value))
        return helper.make_attribute(name, value, attr_type=getattr(onnx.AttributeProto, kind))
