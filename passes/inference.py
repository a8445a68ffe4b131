"""Shape and dtype inference: every rule runs, forwards and backwards, until none learns more."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.constraints import Clash, Slot, Typing
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Attrs, Node, Value, toposort, transform
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import variable
from symgrad.ir.shape_rules import replaced
from symgrad.ir.types import Dim, Shape, TensorType
from symgrad.passes.contents import deciding_values, with_constants, work_out


class _NamedAxis(NamedTuple):
    value: Value
    position: int
    is_overridden: bool


class Inference:
    """What follows from the variables' declarations. The graph itself is never written to.

    `shapes` and `dtypes` replace declarations, by variable name. Values in `boundary` are taken to
    have the types they carry.
    """

    def __init__(
        self,
        outputs: Sequence[Value],
        shapes: Mapping[str, Shape] = {},
        dtypes: Mapping[str, DType] = {},
        boundary: Container[Value] = (),
    ) -> None:
        self._outputs, self._boundary = outputs, boundary
        self.nodes = toposort(outputs, boundary)
        self.variables = [node for node in self.nodes if node.op is variable]
        self._deciding = deciding_values(self.nodes)
        self.deciding_variables = [node for node in self.variables if node.out in self._deciding]
        """Those whose elements decide some shape, and so must be given by `assume_contents`."""
        self._slots: dict[Value, Slot] = {}
        self._watchers: defaultdict[Slot, list[int]] = defaultdict(list)
        self._typings: list[Typing] = []
        for position, node in enumerate(self.nodes):
            for value in node.outputs:
                self._slots[value] = Slot(TensorType(), value.literal)
            attrs = _overridden(node, shapes, dtypes) if node.op is variable else node.attrs
            inputs, results = ([*map(self._slot, each)] for each in (node.inputs, node.outputs))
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
            self._slots[value].contents = value.contents
        return self._slots[value]

    def type_of(self, value: Value) -> TensorType:
        return self._slot(value).type

    def deciding_variables_of(self, node: Node) -> list[Node]:
        """The variables whose elements a node's type waits for."""
        behind = deciding_values([*toposort(node.inputs, self._boundary), node], only=node)
        waiting = (n for n in self.deciding_variables if self._slots[n.out].contents is None)
        return [each for each in waiting if each.out in behind]

    def assume(self, facts: Iterable[tuple[Value, TensorType]]) -> None:
        """Adds to what is known of some values, and draws the consequences."""
        for value, (shape, dtype) in facts:
            slot = self._slot(value)
            try:
                slot.learn_shape(shape)
                slot.learn_dtype(dtype)
            except Clash as clash:
                raise graph_error(clash, value.node.origin) from None
            self._wake(slot)
        self._solve()

    def assume_contents(self, value: Value, contents: Array) -> None:
        slot = self._slot(value)
        slot.contents, slot.changed = contents, True
        self._wake(slot)
        self._solve()

    def default_dtypes(self, nodes: Iterable[Node]) -> None:
        """Gives each node in turn its default dtype, unless by then something has fixed one."""
        for node in nodes:
            for value in node.outputs:
                slot = self._slots[value]
                if slot.dtype is None and slot.fallback is not None:
                    self.assume([(value, TensorType(dtype=slot.fallback))])

    def use_initial_dtypes(self) -> None:
        """An `init` array gives its variable's dtype, unless something else has fixed one."""
        self.default_dtypes(n for n in self.variables if isinstance(n.attrs["init"], np.ndarray))

    def settle_dtypes(self) -> None:
        """Leaves no dtype unknown."""
        self.use_initial_dtypes()
        self.default_dtypes(self.nodes)

    def typed_outputs(self) -> list[Value]:
        """A copy of the graph whose values carry the inferred types."""
        return transform(self._outputs, self._typed, self._boundary)

    def _typed(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if self._deciding:
            inputs = with_constants(node, inputs, [self._slot(x).contents for x in node.inputs])
        return node.clone(inputs, map(self.type_of, node.outputs)).outputs

    def _wake(self, slot: Slot, done: int | None = None) -> None:
        if slot.changed:
            slot.changed = False
            for position in self._watchers[slot]:
                if position not in self._queued and position != done:
                    self._queued.add(position)
                    heapq.heappush(self._pending, position)

    def _solve(self) -> None:
        while self._pending:
            # Earliest first, so that what operands say is heard before what consumers would like.
            while self._pending:
                position = heapq.heappop(self._pending)
                self._queued.remove(position)
                self._run_rules(position)
            self._bind_names()

    def _run_rules(self, position: int) -> None:
        node, typing = self.nodes[position], self._typings[position]
        try:
            node.op.shape(typing)
            node.op.dtype(typing)
        except Clash as clash:
            raise node.op.error_for(clash, node.origin, node.roles, typing.inputs) from None
        if self._deciding and not self._deciding.isdisjoint(node.outputs):
            work_out(node, typing)
        for slot in typing.inputs:
            self._wake(slot)
        for slot in typing.outputs:
            self._wake(slot, done=position)

    def _bind_names(self) -> None:
        """Once a named dimension has a length in one place, it has it in all."""
        for name, axes in self._named_axes.items():
            # An override is heard only if no declaration speaks, and is never contradicted.
            lengths = (self._length(each) for each in sorted(axes, key=lambda a: a.is_overridden))
            length = next((dim for dim in lengths if isinstance(dim, int)), None)
            if length is not None:
                for each in axes:
                    self._bind_name(name, each, length)

    def _length(self, axis: _NamedAxis) -> Dim:
        shape = self._slots[axis.value].shape
        return shape[axis.position] if shape else None

    def _bind_name(self, name: str, axis: _NamedAxis, length: Dim) -> None:
        slot = self._slots[axis.value]
        if slot.shape is None or (axis.is_overridden and isinstance(self._length(axis), int)):
            return
        try:
            slot.learn_shape(replaced(slot.shape, axis.position, length))
        except Clash as clash:
            problem = f"the dimension {name!r} is {length} elsewhere: {clash}"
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


def infer(
    outputs: Sequence[Value],
    shapes: Mapping[str, Shape] = {},
    dtypes: Mapping[str, DType] = {},
) -> Inference:
    """All that can be said before a call: an input's unknown dtype is left to its argument."""
    inference = Inference(outputs, shapes, dtypes)
    inference.use_initial_dtypes()
    inference.default_dtypes(n for n in inference.variables if n.attrs["init"] is not None)
    if all(inference.type_of(node.out).dtype for node in inference.variables):
        inference.settle_dtypes()
    return inference


def require_complete(inference: Inference) -> None:
    """Raises `GraphError` at the first value whose shape or dtype is not wholly known."""
    for node in inference.nodes:
        for known in map(inference.type_of, node.outputs):
            if not known.is_complete:
                problem = f"{node.op.name}: nothing fixes the rest of its type, {known}"
                if sources := inference.deciding_variables_of(node):
                    problem += f", which depends on the elements of {sources[0].name!r}"
                raise graph_error(problem, node.origin)
