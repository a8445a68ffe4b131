"""Turns a model's graph into ours, node for node."""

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
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import Origin, inheriting
from symgrad.ir.types import TensorType
from symgrad.onnx import support
from symgrad.onnx.files import branch_shapes, graphs_in, ranks_differ, skeleton
from symgrad.onnx.forecasts import with_forecasts
from symgrad.onnx.ops.control import verdict_sources
from symgrad.onnx.ops.node import onnx_node
from symgrad.onnx.ops.registry import DTYPES, converters
from symgrad.onnx.samples import LENGTHS, sampled_shapes
from symgrad.onnx.scopes import Scope, tensor_type
from symgrad.onnx.tensors import Tensors
from symgrad.onnx.upgrades import CURRENT_FORMS, Call, upgraded
from symgrad.passes.static_values import exact_constant, read_inputs, static_values

SUBGRAPHS = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",)}
_Kinds = onnx.AttributeProto


class Importer:
    """Each initialiser becomes a constant, from which the weights are picked afterwards."""

    def __init__(self, model: onnx.ModelProto, tensors: Tensors, label: str) -> None:
        self._tensors, self._label, self._opset = tensors, label, support.opset_of(model)
        graph = support.without_functions(skeleton(model)).graph
        self._refuse_what_is_unsupported(graph)
        self._fixed: set[Value] = set()
        """The results of nodes that depend on nothing but shapes and constants."""
        self._count = 0

        scope = Scope(graph)
        self.initialisers = dict(self._initialisers(model.graph))
        listed = (each for each in model.graph.input if each.name not in self.initialisers)
        self.inputs = {each.name: self._input(each) for each in listed}
        scope.values = self.initialisers | self.inputs
        self._flagged = {x for x in self.inputs.values() if _has_one_element(x.type)}
        """The inputs of one element, and what depends on nothing else but shapes and constants."""
        self._results(graph, scope)

        said = (*model.graph.value_info, *model.graph.output)
        stated = {scope[v.name]: tensor_type(v.type).shape for v in said if v.name in scope.values}
        typed = with_forecasts([*scope.values.values()], scope.forecasts, stated)
        self.values = dict(zip(scope.values, typed, strict=True))

    def _refuse_what_is_unsupported(self, graph: onnx.GraphProto) -> None:
        found = Counter(set(support.unsupported_types(graph)))
        for node in (node for each in graphs_in(graph) for node in each.node):
            if reason := support.refusal(node, self._opset):
                found[reason] += 1
            elif node.op_type != "Constant":
                call = self._call(node, TensorType())
                lacking = converters()[call.kind].unsupported(call.attributes)
                found.update(f"{node.op_type} with {each}" for each in lacking)
        if found:
            raise support.Unsupported(found)

    def _origin(self, operator: str, name: str) -> Origin:
        """The line is the number of nodes so far."""
        return Origin(operator, name, f"<{self._label}>", self._count)

    def _constant(self, name: str, array: Array, operator: str = "Constant") -> Value:
        with inheriting(name, self._origin(operator, name)):
            return exact_constant(array)

    def _initialisers(self, graph: onnx.GraphProto) -> Iterator[tuple[str, Value]]:
        for dense in graph.initializer:
            yield dense.name, self._constant(dense.name, self._tensors.read(dense), "initializer")
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            yield name, self._constant(name, self._tensors.read_sparse(sparse), "initializer")

    def _input(self, declared: onnx.ValueInfoProto) -> Value:
        with inheriting(declared.name, self._origin("input", declared.name)):
            return variable(*tensor_type(declared.type))

    def _results(self, graph: onnx.GraphProto, scope: Scope) -> list[Value]:
        for node in graph.node:
            self._count += 1
            names = _output_names(node)
            for name in filter(scope.values.__contains__, filter(None, names)):
                raise InputError(f"the model is damaged: it defines {name!r} twice")
            results = zip(names, self._node(node, names, scope), strict=False)
            scope.values.update((name, value) for name, value in results if name)
        return [scope[each.name] for each in graph.output]

    def _node(self, node: onnx.NodeProto, names: list[str], scope: Scope) -> Sequence[Value]:
        name = next(filter(None, names), node.op_type)
        if node.op_type == "Constant":
            return [self._constant(name, self._constant_value(node))]
        call = self._call(node, scope.forecast(node.input[0]) if node.input else TensorType())
        bodies, captured = self._bodies(node, scope)
        forecasts = list(map(scope.forecast, names))
        with inheriting(name, self._origin(node.op_type, node.name or name)):
            declared = [TensorType(dtype=each.dtype) for each in forecasts]
            decides = self._test_decides(node, scope, bodies, captured)
            made = self._apply(call, scope, declared, bodies, captured, decides)
        scope.forecasts.update(zip(made.outputs, forecasts, strict=True))
        return self._noted(made, scope)

    def _test_decides(
        self, node: onnx.NodeProto, scope: Scope, bodies: Sequence[Body], captured: Sequence[Value]
    ) -> bool:
        """Whether its results' shapes depend on its test or count, even if an input gives that.

        So they do if a loop stacks its results, if two branches give different ranks, or if a flag
        chooses between branches that differ in any length.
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
        found = sampled_shapes(nodes, scope.forecasts, LENGTHS[0])
        first, second = ([found.get(y) for y in results] for results in branches)
        # A sample cannot tell two open lengths apart, but their names can.
        named = (pair for pair in branch_shapes(node) if all(s and None not in s for s in pair))
        return first != second or any(len(set(pair)) > 1 for pair in named)

    def _apply(
        self,
        call: Call,
        scope: Scope,
        declared: Sequence[TensorType],
        bodies: Sequence[Body] = (),
        captured: Sequence[Value] = (),
        test_decides: bool = False,
    ) -> Node:
        given = {at: self._operand(x, scope) for at, x in enumerate(call.inputs) if x is not None}
        given |= enumerate(captured, max(len(call.inputs), 2 if call.kind == "Loop" else 0))
        operands, converter = list(given.values()), converters()[call.kind]
        known = [index for index, at in enumerate(given) if converter.needs_elements(at)]
        if bodies:
            known = self._known_for_bodies(call, given, bodies, len(captured), scope, test_decides)
        return onnx_node(
            operands,
            kind=call.kind,
            attributes=dict(sorted(call.attributes.items())),
            positions=list(given),
            declared=declared,
            opset=max(self._opset, CURRENT_FORMS),
            known=known,
            bodies=tuple(bodies),
            captures=len(captured),
        ).node

    def _noted(self, node: Node, scope: Scope) -> Sequence[Value]:
        for found in self._fixed, self._flagged:
            if all(scope.is_fixed(node.inputs[index], found) for index in read_inputs(node)):
                found.update(node.outputs)
        return node.outputs

    def _operand(self, operand: str | Array | Call, scope: Scope) -> Value:
        if isinstance(operand, Call):
            known = TensorType(dtype=None if operand.dtype is None else as_dtype(operand.dtype))
            return self._noted(self._apply(operand, scope, [known]), scope)[0]
        return scope[operand] if isinstance(operand, str) else exact_constant(operand)

    def _known_for_bodies(
        self,
        call: Call,
        given: dict[int, Value],
        bodies: Sequence[Body],
        captures: int,
        scope: Scope,
        test_decides: bool,
    ) -> list[int]:
        """The captured values that decide shapes inside, and a test or count that can be known."""
        first = len(given) - captures
        known = set()
        for body in bodies:
            static = static_values(toposort(body.results))
            captured = body.parameters[len(body.parameters) - captures :]
            known |= {first + at for at, each in enumerate(captured) if each in static}
        if call.kind == "Loop" and (sources := verdict_sources(bodies[0], captures)):
            operands = [*given.values()][first:]
            if test_decides or all(scope.is_fixed(operands[at], self._fixed) for at in sources):
                known |= {first + at for at in sources}
        controls = {"If": 1, "Loop": 2}.get(call.kind, 0)
        for index, (position, value) in enumerate(given.items()):
            if position < controls and (test_decides or scope.is_fixed(value, self._fixed)):
                known.add(index)
        return sorted(known)

    def _bodies(self, node: onnx.NodeProto, outer: Scope) -> tuple[list[Body], list[Value]]:
        """They all take the same captured values, after their own inputs."""
        graphs = {each.name: each.g for each in node.attribute if each.HasField("g")}
        opened = []
        for name in SUBGRAPHS.get(node.op_type, ()):
            if name not in graphs:
                raise InputError(f"the model is damaged: {node.op_type} lacks its {name}")
            scope = Scope(graph := graphs[name], outer)
            formal = [placeholder(TensorType()) for _ in graph.input]
            scope.values = dict(zip((each.name for each in graph.input), formal, strict=True))
            scope.values |= self._initialisers(graph)
            opened.append((scope, formal, self._results(graph, scope)))
        captured = list(dict.fromkeys(value for scope, *_ in opened for value in scope.captured))
        bodies = [
            Body((*formal, *map(scope.parameter_for, captured)), tuple(results))
            for scope, formal, results in opened
        ]
        return bodies, captured

    def _call(self, node: onnx.NodeProto, first: TensorType) -> Call:
        own = (each for each in node.attribute if each.name not in SUBGRAPHS.get(node.op_type, ()))
        attributes = {each.name: self._attribute(each) for each in own}
        call = Call(node.op_type, [name or None for name in node.input], attributes)
        rank, dtype = first.shape and len(first.shape), first.dtype and first.dtype.numpy
        return upgraded(call, self._opset, len(_output_names(node)), rank or None, dtype)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case _Kinds.INT | _Kinds.FLOAT:
                return attribute.i if attribute.type == _Kinds.INT else attribute.f
            case _Kinds.INTS | _Kinds.FLOATS:
                return (*attribute.ints, *attribute.floats)
            case _Kinds.STRING:
                return attribute.s.decode(errors="replace")
            case _Kinds.STRINGS:
                return tuple(each.decode(errors="replace") for each in attribute.strings)
            case _Kinds.TENSOR if attribute.t.data_type in DTYPES:
                return self._tensors.read(attribute.t)
            case _Kinds.SPARSE_TENSOR if attribute.sparse_tensor.values.data_type in DTYPES:
                return self._tensors.read_sparse(attribute.sparse_tensor)
        return None

    def _constant_value(self, node: onnx.NodeProto) -> Array:
        match [(each.name, self._attribute(each)) for each in node.attribute]:
            case [("value" | "sparse_value", np.ndarray() as array)]:
                return array
            case [("value_int" | "value_ints", numbers)]:
                return np.array(numbers, np.int64)
            case [("value_float" | "value_floats", numbers)]:
                return np.array(numbers, np.float32)
        raise InputError(f"the constant {node.name or node.output!r} holds no numbers")


def _has_one_element(known: TensorType) -> bool:
    return known.shape is not None and all(length == 1 for length in known.shape)


def _output_names(node: onnx.NodeProto) -> list[str]:
    names = list(node.output)
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names or [""]
