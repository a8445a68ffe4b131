"""The worklist solver behind type inference.

It runs each node's shape and dtype rules, which unify in both directions, to a fixed point.
"""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.body import GraphPass
from symgrad.ir.constraints import Slot, TypeMismatch, Typing
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs, Node, Value, toposort, transform
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import variable
from symgrad.ir.shape_rules import replaced
from symgrad.ir.types import Dim, Shape, TensorType, is_known
from symgrad.passes.static_values import constant_fold, elements_of, static_values, with_constants
from symgrad.passes.type_memo import TypeMemo


class _NamedAxis(NamedTuple):
    value: Value
    position: int
    is_overridden: bool


class TypeSolver:
    """The type of each value, as far as the variables' declarations fix it. No node is modified.

    `lower` decomposes a node into primitives, so that static values can be constant-folded. It is
    a parameter because decomposition runs this solver too. `shapes` and `dtypes` override
    declarations, by variable name. Values in `boundary` keep the types that they carry.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        lower: GraphPass,
        shapes: Mapping[str, Shape] = {},
        dtypes: Mapping[str, DType] = {},
        boundary: Container[Value] = (),
    ) -> None:
        self._outputs, self._lower, self._boundary = outputs, lower, boundary
        self.nodes = toposort(outputs, boundary)
        self.variables = [node for node in self.nodes if node.op is variable]
        self._static = static_values(self.nodes)
        self.static_variables = [node for node in self.variables if node.out in self._static]
        """The variables whose elements determine a shape. `assume_value` must supply them."""
        self._slots: dict[Value, Slot] = {}
        self._watchers: defaultdict[Slot, list[int]] = defaultdict(list)
        self._typings: list[Typing] = []
        self._memo = TypeMemo()
        self._meets_complex = False
        for position, node in enumerate(self.nodes):
            for value in node.outputs:
                self._slots[value] = Slot(TensorType(), value.literal)
            attrs = _overridden(node, shapes, dtypes) if node.op is variable else node.attrs
            inputs, results = ([*map(self._slot, values)] for values in (node.inputs, node.outputs))
            self._typings.append(Typing(inputs, node.roles, results, attrs))
            for slot in (*inputs, *results):
                self._watchers[slot].append(position)
        self._pending = list(range(len(self.nodes)))
        self._queued = set(self._pending)
        self._named_axes = _named_axes(self.nodes, shapes)
        self._solve()

    def _slot(self, value: Value) -> Slot:
        if value not in self._slots:
            self._slots[value] = Slot(value.type, value.literal)
            self._slots[value].constant_value = elements_of(value)
        return self._slots[value]

    def type_of(self, value: Value) -> TensorType:
        return self._slot(value).type

    def static_variables_of(self, node: Node) -> list[Node]:
        """The variables whose elements a node's type waits for."""
        behind = static_values([*toposort(node.inputs, self._boundary), node], only=node)
        waiting = (n for n in self.static_variables if self._slots[n.out].constant_value is None)
        return [source for source in waiting if source.out in behind]

    def assume(self, facts: Iterable[tuple[Value, TensorType]]) -> None:
        """Unifies some values with the given types, and propagates the result."""
        for value, (shape, dtype) in facts:
            slot = self._slot(value)
            try:
                slot.unify_shape(shape)
                slot.unify_dtype(dtype)
            except TypeMismatch as mismatch:
                raise graph_error(mismatch, value.node.origin) from None
            self._wake(slot)
        self._solve()

    def assume_value(self, value: Value, constant_value: Array) -> None:
        slot = self._slot(value)
        slot.constant_value, slot.changed = constant_value, True
        self._wake(slot)
        self._solve()

    def default_dtypes(self, nodes: Iterable[Node], open_float: DType = DType.float32) -> None:
        """Gives the outputs of each node in turn their default dtype, if it is still unknown.

        `open_float` replaces float32 as the default, except for a variable whose `init` is not a
        number.
        """
        for node in nodes:
            may_widen = node.op is not variable or type(node.attrs["init"]) in (int, float)
            for value in node.outputs:
                slot = self._slots[value]
                if slot.dtype is None and slot.fallback is not None:
                    dtype = slot.fallback
                    if may_widen and dtype.real is DType.float32:
                        dtype = open_float.complex if dtype.is_complex else open_float.real
                    self.assume([(value, TensorType(dtype=dtype))])

    def use_initial_dtypes(self) -> None:
        """An `init` array gives its variable's dtype, unless something else has fixed one."""
        self.default_dtypes(n for n in self.variables if isinstance(n.attrs["init"], np.ndarray))

    def open_float(self, ignored: Container[Node] = ()) -> DType:
        """The default for unconstrained floats: float64 if a variable or an output has it."""
        if width := self.complex_width(ignored):
            return width
        ends = [*(node.out for node in self.variables), *self._outputs]
        dtypes = (
            self.type_of(x).dtype for x in ends if x.literal is None and x.node not in ignored
        )
        return DType.float64 if DType.float64 in dtypes else DType.float32

    def complex_width(self, ignored: Container[Node] = ()) -> DType | None:
        """In a graph with complex numbers, the dtype of their parts, if any float shows that.

        A complex operand does not fix an open one, which may be real, so this is its default.
        """
        if not self._meets_complex:
            return None
        firm = (s for x, s in self._slots.items() if s.literal is None and x.node not in ignored)
        dtypes = {slot.dtype for slot in firm}
        order = DType.complex128, DType.complex64, DType.float64, DType.float32
        return next((dtype.real for dtype in order if dtype in dtypes), None)

    def allow_complex(self, value: Value) -> None:
        """Says that a value will be complex, before its width is known."""
        slot = self._slot(value)
        if slot.dtype is None:
            slot.may_be_complex = slot.changed = True
            self._wake(slot)

    def settle_dtypes(self, ignored: Container[Node] = ()) -> None:
        """Defaults every unknown dtype. `open_float` disregards the variables in `ignored`."""
        self.use_initial_dtypes()
        self.default_dtypes(self.nodes, self.open_float(ignored))

    def typed_outputs(self) -> list[Value]:
        """A copy of the graph whose values carry the inferred types."""
        return transform(self._outputs, self._typed, self._boundary)

    def _typed(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if self._static:
            inputs = with_constants(
                node, inputs, [self._slot(x).constant_value for x in node.inputs]
            )
        types, attrs = [*map(self.type_of, node.outputs)], node.attrs
        if node.op is variable and attrs["dtype"] not in (None, types[0].dtype):  # overridden
            attrs = {**attrs, "dtype": types[0].dtype}
        return node.clone(inputs, types, attrs=attrs).outputs

    def _wake(self, slot: Slot, done: int | None = None) -> None:
        if slot.changed:
            slot.changed = False
            for position in self._watchers[slot]:
                if position not in self._queued and position != done:
                    self._queued.add(position)
                    heapq.heappush(self._pending, position)

    def _solve(self) -> None:
        while self._pending:
            # Topological order, so that operands' types take precedence over consumers' wishes.
            while self._pending:
                position = heapq.heappop(self._pending)
                self._queued.remove(position)
                self._visit(position)
            self._bind_names()

    def _visit(self, position: int) -> None:
        node, typing = self.nodes[position], self._typings[position]
        if node.op.static_inputs:
            self._memo.run(self._run_rules, node, typing, self._is_static(node))
        else:
            self._run_rules(node, typing)
        for slot in typing.inputs:
            self._wake(slot)
        for slot in typing.outputs:
            self._wake(slot, done=position)

    def _is_static(self, node: Node) -> bool:
        return not self._static.isdisjoint(node.outputs)

    def _run_rules(self, node: Node, typing: Typing) -> None:
        try:
            node.op.shape(typing)
            self._meets_complex |= node.op.infer_dtypes(typing)
        except TypeMismatch as mismatch:
            raise node.op.error_for(mismatch, node.origin, node.roles, typing.inputs) from None
        if self._static and self._is_static(node):
            constant_fold(node, typing, self._lower)

    def _bind_names(self) -> None:
        """Propagates the length of each named dimension to all the axes declared with that name."""
        for name, axes in self._named_axes.items():
            # Declared lengths take precedence, but an overridden axis keeps its own.
            lengths = (self._length(axis) for axis in sorted(axes, key=lambda a: a.is_overridden))
            length = next((dim for dim in lengths if is_known(dim)), None)
            if length is not None:
                for axis in axes:
                    self._bind_name(name, axis, length)

    def _length(self, axis: _NamedAxis) -> Dim:
        shape = self._slots[axis.value].shape
        return shape[axis.position] if shape else None

    def _bind_name(self, name: str, axis: _NamedAxis, length: Dim) -> None:
        slot = self._slots[axis.value]
        if slot.shape is None or (axis.is_overridden and is_known(self._length(axis))):
            return
        try:
            slot.unify_shape(replaced(slot.shape, axis.position, length))
        except TypeMismatch as mismatch:
            problem = f"the dimension {name!r} is {length} elsewhere: {mismatch}"
            raise graph_error(problem, axis.value.node.origin) from None
        self._wake(slot)


def _overridden(node: Node, shapes: Mapping[str, Shape], dtypes: Mapping[str, DType]) -> Attrs:
    attrs = {**node.attrs, "dtype": dtypes.get(node.name, node.attrs["dtype"])}
    if node.name in shapes:
        attrs["shape"] = shapes[node.name]
        if isinstance(init := attrs["init"], np.ndarray):
            attrs["init"] = np.zeros((), init.dtype)  # which fits any shape, and keeps its dtype
    return attrs


def _named_axes(nodes: Iterable[Node], shapes: Mapping[str, Shape]) -> dict[str, list[_NamedAxis]]:
    """For each dimension's name, the axes of variables and other sources declared with it."""
    axes: defaultdict[str, list[_NamedAxis]] = defaultdict(list)
    for node in nodes:
        declared = node.attrs.get("shape") or ()
        override = shapes.get(node.name) if node.op is variable else None
        if override is None or len(override) == len(declared):
            for position, dim in enumerate(declared):
                if isinstance(dim, str):
                    axes[dim].append(_NamedAxis(node.out, position, override is not None))
    return axes
