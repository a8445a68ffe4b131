"""Builds the graph of an exported program, over weights and inputs that are ours."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from symgrad import sym
from symgrad._expressions.numbers import as_number
from symgrad.eager import modes
from symgrad.eager.weights import Weight
from symgrad.ir.errors import GraphError
from symgrad.ir.ops.effects import with_effect
from symgrad.symbol import Symbol, block_if_no_grad, value_of
from symgrad.torch.aten import Unsupported
from symgrad.torch.aten.rules import require
from symgrad.torch.exporting import Export, refuse
from symgrad.torch.lengths import evaluated
from symgrad.torch.origins import origin_of
from symgrad.torch.tensors import DTYPES, as_array
from symgrad.torch.translation import (
    SYMBOLIC_NUMBERS,
    Translation,
    building_symbols,
    described,
    example_of,
)

aten = torch.ops.aten

_ASSERTIONS = aten._assert_scalar.default, aten._assert_async.msg
_WITHOUT_EFFECT = aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default


class Program(Translation):
    """`outputs` are the model's tensors, and `changes` the next values of the buffers it writes."""

    def __init__(
        self, export: Export, weights: Mapping[str, Weight], inputs: Sequence[Any]
    ) -> None:
        super().__init__()
        self._exported, self._obstacles = export.program, [*export.obstacles]
        self._assertions: list[tuple[Any, str]] = []
        self._weights = {key: weights[name] for key, name in export.names.items()}
        signature, graph = export.program.graph_signature, export.program.graph
        with building_symbols():
            self._take(inputs, export.guards.conditions() if export.guards else [])
            for node in graph.nodes:
                if node.op == "call_function":
                    with origin_of(node):
                        self._add(node)
            refuse(self._obstacles)
            self.outputs: list[Symbol] = []
            self.changes: dict[Weight, Symbol] = {}
            for spec, node in zip(signature.output_specs, graph.output_node().args[0], strict=True):
                if spec.kind is OutputKind.USER_OUTPUT:
                    self.outputs.append(_required(self.values[node], self._assertions))
                else:
                    self.changes[self._weights[spec.target]] = self.values[node]
            for name in reversed(export.assigned):
                self.changes[weights[name]] = self.outputs.pop()

    def committed(self) -> list[Symbol]:
        """The outputs, with the buffers updated whenever they are computed."""
        outputs = self.outputs
        for buffer, following in self.changes.items():
            if modes.recorder():  # which orders the writes of several calls
                buffer.data = following
            else:
                effect = value_of(sym.assign(buffer.variable, following))
                outputs = [Symbol([with_effect(value_of(y), effect)]) for y in outputs]
        return [*map(block_if_no_grad, outputs)]

    def _take(self, inputs: Sequence[Any], guards: Any) -> None:
        placeholders = self._exported.graph.find_nodes(op="placeholder")
        specs, given = self._exported.graph_signature.input_specs, dict[Any, Symbol]()
        for spec, node in zip(specs, placeholders, strict=True):
            if spec.kind is InputKind.USER_INPUT:
                given[node] = inputs[len(given)]
                self.note_lengths(example_of(node), given[node])
            elif spec.kind is InputKind.CONSTANT_TENSOR:
                self.values[node] = sym.constant(as_array(self._exported.constants[spec.target]))
            elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                self.values[node] = Symbol([value_of(self._weights[spec.target])])
            else:
                self._obstacles.append(f"an input of the kind {spec.kind.name.lower()}")
        try:
            assumed = [
                (evaluated(guard, self.number), _assumption(guard, given)) for guard in guards
            ]
            for node, x in given.items():
                self.values[node] = _required(self._in_shape(x, example_of(node)), assumed)
        except Unsupported as problem:
            raise GraphError(f"the model cannot be converted {problem}") from None

    def _in_shape(self, x: Symbol, example: Any) -> Symbol:
        """The trace may have found that an open length follows from others."""
        shape = [*map(self.length, example.shape)]
        for own, traced in zip(x.shape, shape, strict=True):
            if type(traced) is int and type(own) is not int:
                advice = "leave that axis unnamed, and each length is traced on its own"
                raise GraphError(f"torch's trace fixes the length {own!r} at {traced}: {advice}")
            if getattr(own, "formula", own) != getattr(traced, "formula", traced):
                reason = f"the model's trace holds only for inputs of shape {tuple(example.shape)}"
                x = require(x, sym.equal(own, traced), reason)
        return sym.reshape(x, shape) if any(type(n) is not int for n in x.shape) else x

    def _add(self, node: Any) -> None:
        example = example_of(node)
        try:
            if node.target in _ASSERTIONS:
                self._assertions.append((self._argument(node.args[0]), node.args[1]))
            elif node.target is aten._local_scalar_dense.default:
                scalar = sym.reshape(self.value(node.args[0]), ())
                self.values[node] = self.numbers[example.node.expr] = as_number(value_of(scalar))
            elif node.target not in _WITHOUT_EFFECT and not isinstance(example, SYMBOLIC_NUMBERS):
                self.translate(node)
        except Unsupported as problem:
            if node.target is not operator.getitem:
                self._obstacles.append(described(node, problem))
            self.values[node] = self._stand_in(example)

    def _argument(self, given: Any) -> Any:
        return self.value(given) if isinstance(given, torch.fx.Node) else given

    def _stand_in(self, example: Any) -> Any:
        """Lets the translation go on, to find the other operators that we lack."""
        if isinstance(example, list | tuple):
            return [*map(self._stand_in, example)]
        if not isinstance(example, torch.Tensor):
            return None
        shape = (n if isinstance(n, int) else None for n in example.shape)
        x = sym.Variable("unknown", (*shape,), DTYPES.get(example.dtype, "float32"))
        self.note_lengths(example, x)
        return x


def _required(x: Symbol, conditions: Sequence[tuple[Any, str]]) -> Symbol:
    for condition, reason in conditions:
        x = x if condition is True else require(x, condition, reason)
    return x


def _assumption(guard: Any, inputs: Mapping[Any, Symbol]) -> str:
    """In the user's names for the lengths."""
    text = str(guard)
    for node, x in inputs.items():
        for size, own in zip(example_of(node).shape, x.shape, strict=True):
            if isinstance(size, torch.SymInt) and isinstance(own, str):
                text = text.replace(str(size.node.expr), str.__str__(own))
    return f"the model's trace holds only where {text}: for other lengths, leave them unnamed"
