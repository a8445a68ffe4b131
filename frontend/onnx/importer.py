"""Translates an ONNX graph into symgrad's IR, with one `onnx_node` for each ONNX node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from symgrad.ir.body import Body, placeholder
from symgrad.ir.dtypes import Array, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import Origin, inheriting
from symgrad.ir.types import TensorType
from symgrad.onnx import sequences, support
from symgrad.onnx.computed_lengths import with_data_lengths
from symgrad.onnx.files import branch_shapes, graphs_in, ranks_differ, skeleton
from symgrad.onnx.forecasts import with_forecasts
from symgrad.onnx.idioms import repair_atan2
from symgrad.onnx.ops.catalogue import converters
from symgrad.onnx.ops.control import condition_sources
from symgrad.onnx.ops.node import onnx_node
from symgrad.onnx.ops.registry import DTYPES
from symgrad.onnx.samples import LENGTHS, sampled_types, shapes_of
from symgrad.onnx.scopes import GraphScope, tensor_type
from symgrad.onnx.streams import count_iterations_of_scans, counts_iterations, new_stream
from symgrad.onnx.tensors import Tensors
from symgrad.onnx.upgrades import CURRENT_FORMS, NodeSpec, upgraded
from symgrad.passes.static_values import exact_constant, read_inputs, static_values

SUBGRAPHS = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}
_Kinds = onnx.AttributeProto


class Importer:
    """Imports one model. Initialisers become constants, which `weights` may make parameters."""

    def __init__(self, model: onnx.ModelProto, tensors: Tensors, label: str) -> None:
        self._tensors, self._label, self._opset = tensors, label, support.opset_of(model)
        graph = self._prepared(model)
        self._fixed: set[Value] = set()
        """The results of nodes that depend on nothing but shapes and constants."""
        self._count = 0

        scope = GraphScope(graph)
        self.initialisers = dict(self._initialisers(model.graph))
        listed = (value for value in model.graph.input if value.name not in self.initialisers)
        self.inputs = {value.name: self._input(value) for value in listed}
        scope.values = self.initialisers | self.inputs
        self._flagged = {x for x in self.inputs.values() if _has_one_element(x.type)}
        """Flags (inputs of one element), and values computed from flags, shapes and constants."""
        self._results(graph, scope)

        said = (*model.graph.value_info, *model.graph.output)
        stated = {scope[v.name]: tensor_type(v.type).shape for v in said if v.name in scope.values}
        typed = with_forecasts([*scope.values.values()], scope.forecasts, stated)
        forecasts = dict(zip(typed, map(scope.forecast, scope.values), strict=True))
        self.values = dict(zip(scope.values, with_data_lengths(typed, forecasts), strict=True))

    def _prepared(self, model: onnx.ModelProto) -> onnx.GraphProto:
        """A light copy of the graph, with inferred types, in which every node has a converter."""
        model = skeleton(model)
        repair_atan2(model.graph)
        model = support.without_functions(model)
        if lacking := self._unsupported(model):
            raise support.Unsupported(lacking)
        try:
            model = sequences.without_sequences(model, self._tensors)
        except sequences.Untracked as use:
            raise support.Unsupported({str(use): 1}) from None
        count_iterations_of_scans(model.graph)
        return model.graph

    def _unsupported(self, model: onnx.ModelProto) -> Counter[str]:
        found = Counter(set(support.unsupported_types(model.graph)))
        for node in (node for inner in graphs_in(model.graph) for node in inner.node):
            if reason := support.refusal(node, model):
                found[reason] += 1
            elif node.op_type != "Constant" and not sequences.is_rewritten(node.op_type):
                spec = self._node_spec(node, TensorType())
                positions = [at for at, x in enumerate(spec.inputs) if x is not None]
                lacking = converters()[spec.kind].unsupported(positions, spec.attributes)
                found.update(f"{support.kind_of(node)} with {feature}" for feature in lacking)
        return found

    def _origin(self, operator: str, name: str) -> Origin:
        """A source location whose line number is the node's position in the file."""
        return Origin(operator, name, f"<{self._label}>", self._count)

    def _constant(self, name: str, array: Array, operator: str = "Constant") -> Value:
        """Takes over an array that nobody else holds, without a copy."""
        dtype = as_dtype(array.dtype)
        array = np.asarray(array, dtype.numpy, order="C")
        array.flags.writeable = False
        attrs = {"array": array, "dtype": dtype, "weak": False}
        return constant.node((), (), attrs, name, self._origin(operator, name)).out

    def _initialisers(self, graph: onnx.GraphProto) -> Iterator[tuple[str, Value]]:
        for dense in graph.initializer:
            yield dense.name, self._constant(dense.name, self._tensors.read(dense), "initializer")
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            yield name, self._constant(name, self._tensors.read_sparse(sparse), "initializer")

    def _input(self, declared: onnx.ValueInfoProto) -> Value:
        with inheriting(declared.name, self._origin("input", declared.name)):
            return variable(*tensor_type(declared.type))

    def _results(self, graph: onnx.GraphProto, scope: GraphScope) -> list[Value]:
        for node in graph.node:
            self._count += 1
            names = _output_names(node)
            for name in filter(scope.values.__contains__, filter(None, names)):
                raise InputError(f"the model is damaged: it defines {name!r} twice")
            results = zip(names, self._node(node, names, scope), strict=False)
            scope.values.update((name, value) for name, value in results if name)
        return [scope[output.name] for output in graph.output]

    def _node(self, node: onnx.NodeProto, names: list[str], scope: GraphScope) -> Sequence[Value]:
        name = next(filter(None, names), node.op_type)
        if node.op_type == "Constant":
            return [self._constant(name, self._constant_value(node))]
        spec = self._node_spec(node, scope.forecast(node.input[0]) if node.input else TensorType())
        bodies, captured = self._bodies(node, scope)
        forecasts = list(map(scope.forecast, names))
        with inheriting(name, self._origin(node.op_type, node.name or name)):
            declared = [TensorType(dtype=forecast.dtype) for forecast in forecasts]
            static_condition = self._needs_static_condition(node, scope, bodies, captured)
            made = self._apply(spec, scope, declared, bodies, captured, static_condition)
        scope.forecasts.update(zip(made.outputs, forecasts, strict=True))
        return self._track_fixed(made, scope)

    def _needs_static_condition(
        self,
        node: onnx.NodeProto,
        scope: GraphScope,
        bodies: Sequence[Body],
        captured: Sequence[Value],
    ) -> bool:
        """Whether a node's condition or iteration count decides its shapes, and so must be static.

        That is so for a `Loop` with stacked outputs, for an `If` whose branches differ in rank, and
        for an `If` on a flag whose branches differ in any length.
        """
        if node.op_type == "Loop":
            return len(_output_names(node)) > len(node.input[2:])
        if node.op_type != "If" or not node.input:
            return False
        if ranks_differ(node):
            return True
        test = scope[node.input[0]]
        if scope.is_fixed(test, self._fixed) or not scope.is_fixed(test, self._flagged):
            return False
        branches = [body(*captured) for body in bodies]
        nodes = toposort(y for results in branches for y in results)
        found = shapes_of(sampled_types(nodes, scope.forecasts, LENGTHS[0]))
        first, second = ([found.get(y) for y in results] for results in branches)
        # Sampling gives all symbolic lengths one value, so their names are compared too.
        named = (pair for pair in branch_shapes(node) if all(s and None not in s for s in pair))
        return first != second or any(len(set(pair)) > 1 for pair in named)

    def _apply(
        self,
        spec: NodeSpec,
        scope: GraphScope,
        declared: Sequence[TensorType],
        bodies: Sequence[Body] = (),
        captured: Sequence[Value] = (),
        static_condition: bool = False,
    ) -> Node:
        given = {at: self._operand(x, scope) for at, x in enumerate(spec.inputs) if x is not None}
        given |= enumerate(captured, max(len(spec.inputs), 2 if spec.kind == "Loop" else 0))
        converter = converters()[spec.kind]
        if (position := converter.stream_position) is not None:
            if position in given:
                raise InputError(f"the model is damaged: {spec.kind} has too many inputs")
            if spec.kind != "Dropout" or _may_be_true(given.get(2)):
                given[position] = scope.own_stream(self._stream(spec))
        operands = list(given.values())
        known = [index for index, at in enumerate(given) if converter.needs_elements(at)]
        if bodies:
            known = self._known_for_bodies(
                spec, given, bodies, len(captured), scope, static_condition
            )
        return onnx_node(
            operands,
            kind=spec.kind,
            attributes=dict(sorted(spec.attributes.items())),
            positions=list(given),
            declared=declared,
            opset=max(self._opset, CURRENT_FORMS),
            known=known,
            bodies=tuple(bodies),
            captures=len(captured),
        ).node

    def _stream(self, spec: NodeSpec) -> Value:
        name = f"{spec.kind}_{self._count}_stream"
        with inheriting(name, self._origin(spec.kind, name)):
            return new_stream(spec.attributes.get("seed"))

    def _track_fixed(self, node: Node, scope: GraphScope) -> Sequence[Value]:
        for found in self._fixed, self._flagged:
            if all(scope.is_fixed(node.inputs[index], found) for index in read_inputs(node)):
                found.update(node.outputs)
        return node.outputs

    def _operand(self, operand: str | Array | NodeSpec, scope: GraphScope) -> Value:
        if isinstance(operand, NodeSpec):
            known = TensorType(dtype=None if operand.dtype is None else as_dtype(operand.dtype))
            return self._track_fixed(self._apply(operand, scope, [known]), scope)[0]
        return scope[operand] if isinstance(operand, str) else exact_constant(operand)

    def _known_for_bodies(
        self,
        spec: NodeSpec,
        given: dict[int, Value],
        bodies: Sequence[Body],
        captures: int,
        scope: GraphScope,
        static_condition: bool,
    ) -> list[int]:
        """The indices of a control-flow node's static operands.

        They are the captured values that decide shapes in a body, and the condition and iteration
        count if those decide shapes or depend only on shapes and constants.
        """
        first = len(given) - captures
        known = set()
        for body in bodies:
            static = static_values(toposort(body.results))
            captured = body.parameters[len(body.parameters) - captures :]
            known |= {first + at for at, parameter in enumerate(captured) if parameter in static}
        if spec.kind == "Loop" and (sources := condition_sources(bodies[0], captures)):
            operands = [*given.values()][first:]
            if static_condition or all(scope.is_fixed(operands[at], self._fixed) for at in sources):
                known |= {first + at for at in sources}
        controls = {"If": 1, "Loop": 2}.get(spec.kind, 0)
        for index, (position, value) in enumerate(given.items()):
            if position < controls and (static_condition or scope.is_fixed(value, self._fixed)):
                known.add(index)
        return sorted(known)

    def _bodies(self, node: onnx.NodeProto, outer: GraphScope) -> tuple[list[Body], list[Value]]:
        """A node's subgraphs and their captured values, which all take after their own inputs."""
        graphs = {
            attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")
        }
        opened = []
        for name in SUBGRAPHS.get(node.op_type, ()):
            if name not in graphs:
                raise InputError(f"the model is damaged: {node.op_type} lacks its {name}")
            scope = GraphScope(graph := graphs[name], outer)
            formal = [placeholder(TensorType()) for _ in graph.input]
            scope.values = dict(zip((value.name for value in graph.input), formal, strict=True))
            scope.values |= self._initialisers(graph)
            scope.iteration = formal[0] if counts_iterations(node, graph) else None
            opened.append((scope, formal, self._results(graph, scope)))
        captured = list(dict.fromkeys(value for scope, *_ in opened for value in scope.captured))
        bodies = [
            Body((*formal, *map(scope.parameter_for, captured)), tuple(results))
            for scope, formal, results in opened
        ]
        return bodies, captured

    def _node_spec(self, node: onnx.NodeProto, first: TensorType) -> NodeSpec:
        own = (
            attribute
            for attribute in node.attribute
            if attribute.name not in SUBGRAPHS.get(node.op_type, ())
        )
        attributes = {attribute.name: self._attribute(attribute) for attribute in own}
        spec = NodeSpec(support.kind_of(node), [name or None for name in node.input], attributes)
        rank, dtype = first.shape and len(first.shape), first.dtype and first.dtype.numpy
        return upgraded(spec, self._opset, len(_output_names(node)), rank or None, dtype)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case _Kinds.INT | _Kinds.FLOAT:
                return attribute.i if attribute.type == _Kinds.INT else attribute.f
            case _Kinds.INTS | _Kinds.FLOATS:
                return (*attribute.ints, *attribute.floats)
            case _Kinds.STRING:
                return attribute.s.decode(errors="replace")
            case _Kinds.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case _Kinds.TENSOR if attribute.t.data_type in DTYPES:
                return self._tensors.read(attribute.t)
            case _Kinds.SPARSE_TENSOR if attribute.sparse_tensor.values.data_type in DTYPES:
                return self._tensors.read_sparse(attribute.sparse_tensor)
        return None

    def _constant_value(self, node: onnx.NodeProto) -> Array:
        match [(attribute.name, self._attribute(attribute)) for attribute in node.attribute]:
            case [("value" | "sparse_value", np.ndarray() as array)]:
                return array
            case [("value_int" | "value_ints", numbers)]:
                return np.array(numbers, np.int64)
            case [("value_float" | "value_floats", numbers)]:
                return np.array(numbers, np.float32)
        raise InputError(f"the constant {node.name or node.output!r} holds no numbers")


def _may_be_true(flag: Value | None) -> bool:
    return flag is not None and (flag.constant_value is None or bool(flag.constant_value.any()))


def _has_one_element(known: TensorType) -> bool:
    return known.shape is not None and all(length == 1 for length in known.shape)


def _output_names(node: onnx.NodeProto) -> list[str]:
    names = list(node.output)
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names or [""]
