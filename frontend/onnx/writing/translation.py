"""Walks a graph, and writes each node by its rule or else as its expansion."""

import itertools
from collections.abc import Callable, Container, Mapping, Sequence

from symgrad.ir.body import Body
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtype_rules import comparison
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Composition
from symgrad.ir.ops.draws import fresh_stream
from symgrad.ir.ops.sources import converted, weakly_typed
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
from symgrad.onnx.writing.arithmetic import Computed, leaves
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.cases import Case, cases_of
from symgrad.onnx.writing.elementwise import cast, checked, equal, where
from symgrad.onnx.writing.lengths import chosen, is_served
from symgrad.onnx.writing.ranks import untyped_node
from symgrad.onnx.writing.rules import RULES, Rule
from symgrad.onnx.writing.shapes import filled, shape_of
from symgrad.onnx.writing.symbolic import TypedBody, computed_attributes, expansions
from symgrad.passes.decompose import wanted_dtypes
from symgrad.passes.halves import must_widen, operand_dtype, widened
from symgrad.passes.inference import Inference

HAS_COMPLEX = "it has complex numbers, which ONNX's operators do not take"

_serials = itertools.count()


def with_all_names(shape: Shape | None) -> Shape | None:
    """A name for each unknown length, so that its copies are known to be equal."""
    return shape and tuple(AutoName(f"<{next(_serials)}>") if n is None else n for n in shape)


class Translation:
    def __init__(
        self,
        builder: OnnxBuilder,
        is_expansion: bool = False,
        unproved_ranks: Container[Origin] = (),
    ) -> None:
        self._builder, self._is_expansion = builder, is_expansion
        self._unproved_ranks = unproved_ranks
        self._operand_dtypes: dict[Node, list[DType]] = {}
        self.refusals: dict[Origin, str] = {}
        """The reason for each of the user's operators that could not be written."""

    def write(self, results: Sequence[Value], given: Mapping[Value, OnnxValue]) -> list[OnnxValue]:
        """Writes a graph whose dtypes are all known, and returns the values of its `results`.

        A node that is refused gives placeholders, so that one run finds every refusal.
        """
        tensors = {value: self._builder.learn_lengths(x) for value, x in given.items()}
        for node in toposort(results, given):
            if any(y.dtype.is_complex for y in node.outputs):  # in a body or an expansion
                raise Unwritable(HAS_COMPLEX)
            if node.op is weakly_typed:
                tensors[node.out] = self._operand(node.inputs[0], node.inputs[0].dtype, tensors)
            elif node.out.literal is None:
                outputs = self._write_node(node, tensors)
                tensors.update(zip(node.outputs, outputs, strict=True))
                if not isinstance(node.name, AutoName) and not self._is_expansion:
                    self._builder.preferred_names.setdefault(outputs[0].wire, node.name)
        return [self._operand(value, value.dtype, tensors) for value in results]

    def _operand(self, value: Value, dtype: DType, tensors: Mapping[Value, OnnxValue]) -> OnnxValue:
        if value.literal is not None and value not in tensors:
            return self._builder.constant(converted(value.literal, dtype))
        return cast(self._builder, tensors[value], dtype)

    def _write_node(self, node: Node, tensors: Mapping[Value, OnnxValue]) -> list[OnnxValue]:
        builder, dtypes = self._builder, self._operand_dtypes.get(node)
        if dtypes is None:
            dtypes = wanted_dtypes(node, [*node.inputs])
        if widens := must_widen(node):
            dtypes = [*map(operand_dtype, node.inputs, dtypes)]
        lengths = [value for value in node.inputs if value.node.op is weakly_typed]
        if lengths and node.op.dtype is comparison and dtypes[0].is_integer and dtypes[0].bits < 64:
            dtypes = [DType.int64] * len(dtypes)  # a length may be beyond a narrower one
        operands = [self._operand(*pair, tensors) for pair in zip(node.inputs, dtypes, strict=True)]
        node = node.clone(types=_result_types(node, operands))
        try:
            if widens:
                operands = [
                    _widened(x, tensors[value] if value in lengths else None)
                    for x, value in zip(operands, node.inputs, strict=True)
                ]
            found = self._written(widened(node, node.inputs) if widens else node, operands)
        except Unwritable as problem:
            self.refusals.setdefault(node.origin, str(problem))
            found = [builder.tensor(y.dtype) for y in node.outputs]
        if node.origin in self._unproved_ranks:
            found = [*map(_with_checked_rank, found, node.outputs)]
        return [
            builder.learn_lengths(cast(builder, tensor, y.dtype).shaped(y.type.shape))
            for tensor, y in zip(found, node.outputs, strict=True)
        ]

    def _written(self, node: Node, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
        if node.op is fresh_stream:  # a loaded node that is written as it was does not read it
            streams = [self._builder.tensor(y.dtype, y.type.shape) for y in node.outputs]
            self._builder.streams[streams[0].wire] = node.origin
            return streams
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
            if name not in rule.varying and any(isinstance(x, Computed) for x in leaves(attribute)):
                raise Unwritable(f"its attribute {name!r} depends on a length that is not fixed")
        types = [y.type for y in node.outputs]
        offered = {"result": types[0], "results": types, "inline": self._inline}
        args, kwargs = node.op.signature.arrange(operands, node.roles, node.attrs)
        kwargs |= {name: offered[name] for name in rule.asks_for}
        found = rule.function(self._builder, *args, **kwargs)
        return [found] if isinstance(found, OnnxValue) else [*found]

    def _by_expansion(self, node: Node, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
        def write(case: Case) -> list[OnnxValue]:
            inner = Translation(self._builder, is_expansion=True)
            results = inner._write_typed(case.body, operands)
            for problem in inner.refusals.values():
                raise Unwritable(problem)
            return results

        g, (variants, is_proved) = self._builder, expansions(node, operands)
        results = chosen(g, cases := cases_of(variants), write)
        return results if is_proved else [checked(g, y, is_served(g, cases)) for y in results]

    def _write_typed(self, body: TypedBody, arguments: Sequence[OnnxValue]) -> list[OnnxValue]:
        self._operand_dtypes |= body.operand_dtypes
        given = {}
        for parameter, x in zip(body.parameters, arguments, strict=True):
            dims = zip(shape_of(parameter.type), x.shape, strict=True)
            given[parameter] = x.shaped(own if known is None else known for known, own in dims)
        return self.write(body.results, given)

    def _inline(
        self, body: Body, arguments: Sequence[OnnxValue], results: Sequence[TensorType]
    ) -> list[OnnxValue]:
        if isinstance(body, TypedBody):
            return self._write_typed(body, arguments)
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


def _widened(operand: OnnxValue, length: OnnxValue | None) -> OnnxValue:
    """One that is a `length` stays rounded to 16 bits only if that is finite and not zero."""
    g = operand.builder
    wide = cast(g, operand, operand.dtype.widened)
    if length is None or not operand.dtype.is_half:
        return wide
    return where(g.op("IsInf", wide) | equal(wide, 0), g.cast(length, wide.dtype), wide).shaped(())


def _with_checked_rank(tensor: OnnxValue, value: Value) -> OnnxValue:
    """The same tensor, through a `Reshape` of its shape that fails at any other rank."""
    if value.type.shape is None:
        return tensor
    g = tensor.builder
    lengths = g.op("Reshape", g.op("Shape", tensor), [value.ndim], allowzero=1)
    return g.op("Reshape", tensor, lengths, allowzero=1)


def _typed_as(tensor: OnnxValue, value: Value) -> OnnxValue:
    return tensor.shaped(with_all_names(value.type.shape))


def _result_types(node: Node, operands: Sequence[OnnxValue]) -> list[TensorType]:
    """Reruns the shape rule on the operands' named lengths, and names those still unknown."""
    results = [Slot(y.type) for y in node.outputs]
    has_gaps = any(slot.shape is None or None in slot.shape for slot in results)
    if has_gaps and not [*computed_attributes(node.attrs)]:
        node.op.shape(Typing([Slot(x.type) for x in operands], node.roles, results, node.attrs))
    return [TensorType(with_all_names(slot.shape), slot.dtype) for slot in results]
