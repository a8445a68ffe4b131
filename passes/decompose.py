"""Lowers a typed graph to primitives, with every dtype conversion spelt out."""

from collections.abc import Container, Hashable, Sequence

from symgrad.ir.attributes import exact_key
from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.dtype_rules import check_fits
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.deferred import Derivative
from symgrad.ir.ops.lengths import resolved, with_lengths
from symgrad.ir.ops.logic import equal, isinf, where
from symgrad.ir.ops.sources import constant, dim_value, in_dtype, weakly_typed
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Elementwise, FusedRoutine, Primitive, Reduction, View
from symgrad.ir.types import TensorType
from symgrad.passes.expansion import expand
from symgrad.passes.halves import must_widen, operand_dtype, widened
from symgrad.passes.type_solver import TypeSolver
from symgrad.passes.zeros import Zeros


def decompose(outputs: Sequence[Value], boundary: Container[Value] = ()) -> list[Value]:
    """Expands composite operators recursively, and returns the same outputs over primitives.

    Values in `boundary` are lowered already. The recursion is only as deep as composites nest.
    """
    return _Decomposition().run(outputs, boundary)


class _Decomposition:
    def __init__(self) -> None:
        self._zeros = Zeros()
        self._lowered: set[Value] = set()
        """An expansion may look behind its operands, and must not lower that again."""
        self._repeated: dict[Hashable, Sequence[Value]] = {}

    def run(self, outputs: Sequence[Value], boundary: Container[Value]) -> list[Value]:
        results = transform(outputs, self._lower, boundary)
        return [self._converted(value, value.dtype) for value in results]

    def _lower(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op is weakly_typed:
            if (number := inputs[0].constant_value) is None:
                return node.with_inputs(inputs).outputs
            with inheriting(node.name, node.origin):
                return [constant(number.item())]
        if node.op is with_lengths:
            node = resolved(node, inputs)
            inputs = [*node.inputs]
        widens = must_widen(node)
        if isinstance(node.op, Primitive) and not widens and _needs_no_conversion(node, inputs):
            return self._expanded(node.with_inputs(inputs))
        with inheriting(node.name, node.origin):
            dtypes = wanted_dtypes(node, inputs)
            if not widens:
                return self._expanded(node.with_inputs([*map(self._converted, inputs, dtypes)]))
            results = self._expanded(widened(node, [*map(self._widened_operand, inputs, dtypes)]))
            return [*map(self._converted, results, (y.dtype for y in node.outputs))]

    def _expanded(self, node: Node) -> Sequence[Value]:
        is_lacking = isinstance(node.op, FusedRoutine) and not node.op.is_offered
        if isinstance(node.op, Primitive) and not (is_lacking or node.op.expands_on_complex(node)):
            self._zeros.consider(node)
            self._lowered.update(node.outputs)
            return node.outputs
        if node.op is elemwise_sum:
            terms = [term for term in node.inputs if term not in self._zeros]
            node = elemwise_sum(terms or node.inputs[:1]).node
        self._lowered.update(node.inputs)
        if isinstance(node.op, Derivative) or not node.inputs:
            return self._lowered_expansion(node)
        # The expansion of each derivative repeats its node.
        types = (value.type for value in node.outputs)
        key = node.op, exact_key(node.attrs), *map(_identity, node.inputs), *types
        if key not in self._repeated:
            self._repeated[key] = self._lowered_expansion(node)
        return self._repeated[key]

    def _lowered_expansion(self, node: Node) -> Sequence[Value]:
        known = self._lowered
        return self.run(with_types(expand(node, self._zeros), node, known), known)

    def _widened_operand(self, value: Value, dtype: DType) -> Value:
        result = self._converted(self._converted(value, operand_dtype(value, dtype)), dtype.widened)
        if value.node.op is not weakly_typed or not dtype.is_half:
            return result
        # As a Python number is, it is rounded to 16 bits only if it stays finite and not zero.
        exact = self._converted(value, dtype.widened)
        self._lowered.update((result, exact))
        return self.run([where(isinf(result) | equal(result, 0), exact, result)], self._lowered)[0]

    def _converted(self, value: Value, dtype: DType) -> Value:
        if value.node.op is weakly_typed:
            with inheriting(value.node.name, value.node.origin):
                return self._converted(_fitting(value.node.inputs[0], dtype), dtype)
        if value.literal is not None:
            with inheriting(value.node.name, value.node.origin):
                return self._expanded(in_dtype(value.node, dtype))[0]
        return value if value.dtype is dtype else self._expanded(cast(value, dtype).node)[0]


def _needs_no_conversion(primitive: Node, inputs: Sequence[Value]) -> bool:
    """A quick test for the usual node, whose operands are all real floats of its result's dtype."""
    dtype = primitive.out.dtype
    for value in inputs:
        is_weak = value.literal is not None or value.node.op is weakly_typed
        if is_weak or value.dtype is not dtype or not dtype.is_float:
            return False
    if primitive.op is where or dtype.is_complex:  # a condition becomes bool; arithmetic expands
        return False
    return not inputs or isinstance(primitive.op, Elementwise | View | Reduction)


def _identity(value: Value) -> Hashable:
    return value if value.constant_value is None else exact_key(value.constant_value)


def _fitting(number: Value, dtype: DType) -> Value:
    """Fixes a length that is beyond an integer dtype, so that the rules for numbers apply to it."""
    if number.node.op is dim_value:
        try:
            check_fits(number.node.attrs["size"], dtype)
        except TypeMismatch:
            int(number.node.attrs["size"])
    return number


def wanted_dtypes(node: Node, inputs: list[Value]) -> list[DType]:
    slots = [Slot(value.type, value.literal) for value in inputs]
    try:
        node.op.dtype(Typing(slots, node.roles, [Slot(y.type) for y in node.outputs], node.attrs))
    except TypeMismatch as mismatch:  # a length has become a number that does not fit
        raise node.op.error_for(mismatch, node.origin, node.roles, slots) from None
    return [slot.wanted or x.dtype for x, slot in zip(inputs, slots, strict=True)]


def with_types(expansion: Sequence[Value], node: Node, known: set[Value]) -> Sequence[Value]:
    """Completes the types of a node's expansion by inference, if building it left any open.

    That happens where it turns integers into floats. `known` holds the node's inputs.
    """
    if all(y.type.is_complete for inner in toposort(expansion, known) for y in inner.outputs):
        return expansion
    solver = TypeSolver(expansion, decompose, boundary=known)
    expected = [TensorType(dtype=value.dtype) for value in node.outputs]
    solver.assume(zip(expansion, expected, strict=True))
    solver.settle_dtypes()
    return solver.typed_outputs()
