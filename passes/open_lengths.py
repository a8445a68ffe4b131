"""Takes the lengths out of a typed step, so that the steps for all shapes of one call are equal.

    pad(x: float32[8, 30], ((0, 0), (5, 0)))   ->   pad(x: float32[n0, n1], ((0, 0), (n2, 0)))

Each length gets a name of its own. Inference then finds those that must be equal.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from symgrad.ir.attributes import exact_key
from symgrad.ir.body import Body, nested_nodes
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Node, Value, toposort, transform
from symgrad.ir.ops.deferred import Application
from symgrad.ir.origin import Origin
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.inference import Inference, require_complete

SHORT = 4
"""An inner axis up to this long stays a number, which keeps it out of the vector lanes."""
_HUGE = 1 << 40  # such an attribute is no length, and arithmetic on it might overflow
_MANY_INPUTS = 4

_SHAPE = "shape"
_LENGTH_ATTRIBUTES = {
    _SHAPE,
    *("length", "size", "starts", "key", "begin", "end", "indices_or_sections", "pad_width"),
    *("start", "stop", "num", "N", "M", "units", "channels", "num_embeddings", "dim"),
}


def open_axes(shape: Ints) -> list[tuple[int, int]]:
    """The axes whose lengths are taken out, and those lengths. The first is most often a batch."""
    return [(axis, n) for axis, n in enumerate(shape) if (SHORT if axis else 1) < n < _HUGE]


class _Open(NamedTuple):
    """Stands for one of an outline's lengths."""

    position: int
    sign: int = 1


class Outline:
    """A step, as a `key` that has no lengths and the list of its `lengths`."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.lengths: list[int] = []
        self._attrs: dict[Node, Attrs] = {}
        self._on_axes: dict[int, _Open] = {}
        self._in_attributes: dict[int, _Open] = {}
        inputs = [*step.arguments, *step.parameters]
        # To find so many equalities one by one would take longer than the variants that this adds.
        self._by_value = len(inputs) > _MANY_INPUTS
        self.shapes = [x.shape for x in step.values]
        for x in inputs:
            self._declare(x)
        nodes = toposort(step.values)
        roles = len(step.arguments), len(step.parameters), step.updated
        self.key: Hashable = roles, self._graph_key(nodes, step.values)

    def _new(self, length: int) -> _Open:
        self.lengths.append(length)
        return _Open(len(self.lengths) - 1)

    def _declare(self, x: Value) -> None:
        shape: list[int | _Open] = [*x.shape]
        for axis, length in open_axes(x.shape):
            known = self._on_axes.get(length) if self._by_value else None
            shape[axis] = opened = known or self._new(length)
            self._on_axes.setdefault(length, opened)
        self._attrs[x.node] = {**x.node.attrs, _SHAPE: (*shape,), "dtype": x.dtype, "init": None}

    def _graph_key(self, nodes: Sequence[Node], results: Iterable[Value]) -> Hashable:
        numbers: dict[Value, int] = {}
        key: list[Hashable] = []
        for node in nodes:
            if node not in self._attrs:
                self._attrs[node] = self._opened_attrs(node.attrs)
            operands = tuple([numbers[x] for x in node.inputs])
            key += node.op, operands, node.roles, self._key(self._attrs[node])
            for y in node.outputs:
                numbers[y] = len(numbers)
                key.append(y.type.dtype)
        return *key, tuple([numbers[y] for y in results])

    def _opened_attrs(self, attrs: Attrs) -> Attrs:
        return {name: self._opened(name, value) for name, value in attrs.items()}

    def _opened(self, name: str, value: Any) -> Any:
        if type(value) is Application:
            return value._replace(attrs=self._opened_attrs(value.attrs))
        if name not in _LENGTH_ATTRIBUTES:
            return value
        if type(value) is tuple:
            return tuple([self._opened(name, item) for item in value])
        if type(value) is slice:
            return slice(
                self._opened(name, value.start), self._opened(name, value.stop), value.step
            )
        if type(value) is not int:
            return value
        # Only by the lengths that they share can the two sides of a reshape be equated.
        if name == _SHAPE and value in self._on_axes:
            return self._on_axes[value]
        if not SHORT < abs(value) < _HUGE:
            return value
        if abs(value) not in self._in_attributes:
            self._in_attributes[abs(value)] = self._new(abs(value))
        return self._in_attributes[abs(value)]._replace(sign=1 if value > 0 else -1)

    def _key(self, value: Any) -> Hashable:
        kind = type(value)
        if value is None or kind in (_Open, str, DType):
            return value  # type: ignore[no-any-return]
        if kind is dict:
            return tuple([(name, self._key(item)) for name, item in value.items()])
        if kind is tuple or kind is Application:
            return tuple([self._key(item) for item in value])
        if kind is slice:
            return slice, self._key((value.start, value.stop, value.step))
        if kind is Body:
            values = [*value.parameters, *value.results]
            return len(value.parameters), self._graph_key(toposort(values), values)
        return exact_key(value)

    def origins(self) -> list[Origin]:
        return [inner.origin for node in toposort(self.step.values) for inner in nested_nodes(node)]

    def step_at(self, lengths: Sequence[int]) -> Step:
        """The step with other lengths, which may be symbolic."""
        step = self.step
        if not is_symbolic(lengths) and [*lengths] == self.lengths:
            return step
        inference = Inference(self._refilled(step.values, lengths))
        own = zip(toposort(step.values), inference.nodes, strict=True)
        inference.assume(
            (new, TensorType(dtype=old.dtype))
            for before, after in own
            for old, new in zip(before.outputs, after.outputs, strict=True)
        )
        require_complete(inference)
        typed = iter(inference.typed_outputs())
        arguments, parameters = (
            [next(typed) for _ in x] for x in (step.arguments, step.parameters)
        )
        return Step(arguments, parameters, [*typed], step.updated)

    def _refilled(self, values: Sequence[Value], lengths: Sequence[int]) -> list[Value]:
        def fill(value: Any) -> Any:
            kind = type(value)
            if kind is _Open:
                return lengths[value.position] * value.sign
            if kind is dict:
                return {name: fill(item) for name, item in value.items()}
            if kind is Application:
                return value._replace(attrs=fill(value.attrs))
            if kind is tuple:
                return tuple(map(fill, value))
            if kind is slice:
                return slice(fill(value.start), fill(value.stop), value.step)
            if kind is Body:
                inner = self._refilled([*value.parameters, *value.results], lengths)
                count = len(value.parameters)
                return Body((*inner[:count],), (*inner[count:],))
            return value

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            types = [y.type if y.constant_value is not None else TensorType() for y in node.outputs]
            return node.clone(inputs, types, attrs=fill(self._attrs[node])).outputs

        return transform(values, rebuild)
