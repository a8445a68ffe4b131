"""Walks a graph, and writes each node by its rule or else as its expansion."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from symgrad.ir.body import Body
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Composition
from symgrad.ir.ops.sources import converted
from symgrad.ir.origin import AutoName, Origin
from symgrad.ir.types import Shape, TensorType
from symgrad.onnx.writing import (  # noqa: F401  (they register the rules)
    control,
    fourier,
    gradients,
    imported,
    indexing,
    layers,
    reductions,
    sorting,
    windows,
)
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.elementwise import cast
from symgrad.onnx.writing.expansion import expanded
from symgrad.onnx.writing.formulas import Sampled
from symgrad.onnx.writing.open_types import untyped_node
from symgrad.onnx.writing.rules import RULES, Rule
from symgrad.onnx.writing.sampling import leaves
from symgrad.onnx.writing.shapes import filled, shape_of
from symgrad.passes.decompose import wanted_dtypes
from symgrad.passes.halves import must_widen, operand_dtype, widened
from symgrad.passes.inference import Inference

_serials = itertools.count()


def with_all_names(shape: Shape | None) -> Shape | None:
    """A name for each unknown length, so that its copies are known to be equal."""
    return shape and tuple(AutoName(f"<{next(_serials)}>") if n is None else n for n in shape)


class Translation:
    def __init__(self, builder: OnnxBuilder, is_expansion: bool = False) -> None:
        self._builder, self._is_expansion = builder, is_expansion
        self.refusals: dict[Origin, str] = {}
        """The reason for each of the user's operators that could not be written."""

    def write(self, results: Sequence[Value], given: Mapping[Value, OnnxValue]) -> list[OnnxValue]:
        """Writes a graph whose dtypes are all known, and returns the values of its `results`.

        A node that is refused gives placeholders, so that one run finds every refusal.
        """
        tensors = {value: self._builder.learn_lengths(x) for value, x in given.items()}
        for node in toposort(results, given):
            if node.out.literal is None:
                outputs = self._write_node(node, tensors)
                tensors.update(zip(node.outputs, outputs, strict=True))
                if not isinstance(node.name, AutoName) and not self._is_expansion:
                    self._builder.preferred_names.setdefault(outputs[0].wire, node.name)
        return [self._operand(value, value.dtype, tensors) for value in results]

    def _operand(self, value: Value, dtype: DType, tensors: Mapping[Value, OnnxValue]) -> OnnxValue:
        if value.literal is not None:
            return self._builder.constant(converted(value.literal, dtype))
        return cast(self._builder, tensors[value], dtype)

    def _write_node(self, node: Node, tensors: Mapping[Value, OnnxValue]) -> list[OnnxValue]:
        builder, dtypes = self._builder, wanted_dtypes(node, [*node.inputs])
        if widens := must_widen(node):
            dtypes = [*map(operand_dtype, node.inputs, dtypes)]
        operands = [self._operand(*pair, tensors) for pair in zip(node.inputs, dtypes, strict=True)]
        node = node.clone(types=_result_types(node, operands))
        try:
            if widens:
                operands = [cast(builder, x, x.dtype.widened) for x in operands]
            found = self._written(widened(node, node.inputs) if widens else node, operands)
        except Unwritable as problem:
            self.refusals.setdefault(node.origin, str(problem))
            found = [builder.tensor(y.dtype) for y in node.outputs]
        return [
            builder.learn_lengths(cast(builder, tensor, y.dtype).shaped(y.type.shape))
            for tensor, y in zip(found, node.outputs, strict=True)
        ]

    def _written(self, node: Node, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
        if node.state_changes:
            raise Unwritable(
                "it changes state at each call, and a file has none; build the graph for"
                " inference, with training=False"
            )
        rule = RULES.get(node.op.name)
        ways: list[Callable[[], Sequence[OnnxValue]]] = []
        if rule is not None:
            ways.append(lambda: self._by_rule(rule, node, operands))
        if isinstance(node.op, Composition):
            place = 0 if rule and rule.is_last_resort else len(ways)
            ways.insert(place, lambda: self._by_expansion(node, operands))
        if all(0 in (y.type.shape or ()) for y in node.outputs):  # which many kernels fail on
            ways.insert(0, lambda: [*map(self._empty, node.outputs)])
        problem = Unwritable(f"ONNX has no operator for {node.op.name}")
        for way in ways:
            try:
                return way()
            except Unwritable as latest:
                problem = latest
        raise problem

    def _empty(self, value: Value) -> OnnxValue:
        return filled(self._builder, 0, value.dtype, shape_of(value.type))

    def _by_rule(self, rule: Rule, node: Node, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
        for name, attribute in node.attrs.items():
            if name not in rule.varying and any(isinstance(x, Sampled) for x in leaves(attribute)):
                raise Unwritable(f"its attribute {name!r} depends on a length that is not fixed")
        types = [y.type for y in node.outputs]
        offered = {"result": types[0], "results": types, "inline": self._inline}
        args, kwargs = node.op.signature.arrange(operands, node.roles, node.attrs)
        kwargs |= {name: offered[name] for name in rule.asks_for}
        found = rule.function(self._builder, *args, **kwargs)
        return [found] if isinstance(found, OnnxValue) else [*found]

    def _by_expansion(self, node: Node, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
        body, inner = expanded(node, operands), Translation(self._builder, is_expansion=True)
        given = {p: x.shaped(p.type.shape) for p, x in zip(body.parameters, operands, strict=True)}
        results = inner.write(body.results, given)
        for problem in inner.refusals.values():
            raise Unwritable(problem)
        return results

    def _inline(
        self, body: Body, arguments: Sequence[OnnxValue], results: Sequence[TensorType]
    ) -> list[OnnxValue]:
        values, count = [*body.parameters, *body.results], len(body.parameters)
        inference = Inference(values)
        inference.assume(zip(values, [*(x.type for x in arguments), *results], strict=False))
        inference.settle_dtypes()
        if unknown := untyped_node(inference):
            raise Unwritable(f"nothing says what dtype {unknown.name!r} has")
        typed = inference.typed_outputs()
        pairs = zip(typed[:count], arguments, strict=True)
        given = {p: x if x.known_shape is not None else _typed_as(x, p) for p, x in pairs}
        return self.write(typed[count:], given)


def _typed_as(tensor: OnnxValue, value: Value) -> OnnxValue:
    return tensor.shaped(with_all_names(value.type.shape))


def _result_types(node: Node, operands: Sequence[OnnxValue]) -> list[TensorType]:
    """Reruns the shape rule on the operands' named lengths, and names those still unknown."""
    results = [Slot(y.type) for y in node.outputs]
    if any(slot.shape is None or None in slot.shape for slot in results):
        node.op.shape(Typing([Slot(x.type) for x in operands], node.roles, results, node.attrs))
    return [TensorType(with_all_names(slot.shape), slot.dtype) for slot in results]
