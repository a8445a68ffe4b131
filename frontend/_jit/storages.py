"""The tensors that a traced function reads and writes, in SSA form.

Each storage becomes a variable of the graph. Each write makes a new version of it, and the last
version is that variable's update.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from symgrad import sym
from symgrad._expressions.methods import namespace
from symgrad._jit.places import Elements
from symgrad._jit.views import TracedView
from symgrad._jit.watching import Watcher
from symgrad.eager import modes
from symgrad.eager.cells import Cell
from symgrad.eager.nodes import ViewNode
from symgrad.eager.operations import conformed
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.weights import Weight
from symgrad.ir.body import nesting_depth
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, next_serial
from symgrad.ir.op import graph_error
from symgrad.ir.ops.conversion import block_grad, ensure_like
from symgrad.ir.origin import Origin, identify
from symgrad.ir.types import TensorType
from symgrad.nn.quantised import QuantisedWeight
from symgrad.params import Parameter, bound_parameter
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, value_of

_parameters: WeakValueDictionary[Storage, Parameter] = WeakValueDictionary()
"""The parameter over each tensor that is no weight. Functions that share it share its lock."""


class _TensorObserver:
    """Tells the autograd tape when a compiled function has written a tensor."""

    def __init__(self, cell: Cell) -> None:
        self._was_written = cell.mark_written


@dataclass(eq=False)
class Stored:
    """A storage that the function uses: a tensor's, or an optimiser's."""

    parameter: Parameter
    variable: Value
    versions: list[Value]
    """The variable, and then its value after each write."""
    tensors: list[Tensor] = field(default_factory=list)
    """The first tensor over this storage that was used, and any others that need a gradient."""
    is_assigned: bool = False
    mutations: int = 0
    """How many stateful operators, such as `batch_norm`, have updated it."""

    @property
    def is_written(self) -> bool:
        return len(self.versions) > 1


class Storages:
    """Maps each tensor to its current value in the graph."""

    def __init__(self) -> None:
        self.watcher = Watcher(lambda: modes.current().capture is self)
        self.seen: dict[Tensor, Value] = {}
        """The current value of each tensor that has been used since it was last written."""
        self.stored: dict[Storage, Stored] = {}
        self.passed: set[Tensor] = set()
        """The arguments that the function gets as real tensors: leaves that need a gradient."""
        self.unreadable: dict[Value, str] = {}
        """Placeholders for versions that no node computes, each with the name of its storage."""
        self.mutators: list[Node] = []
        """The stateful operators, which must run even if their results are unused."""
        self._behind: dict[Value, Stored] = {}
        self._names: set[str] = set()
        self._depth, self._start = nesting_depth(), next_serial()

    def new_variable(self, name: str, known: TensorType, init: Parameter | None = None) -> Value:
        trainable = init is None or (init.trainable and not init.is_optimizer_state)
        while name in self._names:
            name += "_"
        self._names.add(name)
        with modes.changed(capture=None, no_grad=False):
            return value_of(sym.Variable(name, *known, init=init, trainable=trainable))

    def __call__(self, tensor: Tensor) -> Value:
        if tensor not in self.seen:
            self.watcher.watch_tensor(tensor)
            self.seen[tensor] = self._value_of(tensor)
        return self.seen[tensor]

    def _value_of(self, tensor: Tensor) -> Value:
        if isinstance(tensor, QuantisedWeight):
            return tensor._variable()
        source = _viewed(tensor)
        stored = self.stored_for(source)
        if source not in stored.tensors and (not stored.tensors or source.need_grad):
            if stored.tensors and not stored.tensors[0].need_grad:
                raise self._misuse(
                    "a tensor is used after an unlinked one that shares its data: call unlinked()"
                    " inside the function"
                )
            stored.tensors.append(source)
        value = stored.versions[-1]
        value = conformed(value if source in stored.tensors else block_grad(value), tensor._type)
        self._behind[value] = stored
        return value

    def stored_for(self, tensor: Tensor) -> Stored:
        storage = value_storage(tensor)
        if storage in self.stored:
            return self.stored[storage]
        if isinstance(tensor, Weight):
            return self._stored_behind(tensor._variable().node)
        label = self.watcher.labels.get(id(tensor), "tensor").removeprefix("self.")
        name = "/".join(re.findall(r"\w+", label))
        if (parameter := _parameters.get(storage)) is None:
            parameter = _parameters[storage] = Parameter.over(name, storage)
            parameter.observer = _TensorObserver(tensor._cell)
        tensor._cell.is_fixed = True
        value = self.new_variable(name, parameter.type)
        return self.stored.setdefault(storage, Stored(parameter, value, [value]))

    def _stored_behind(self, bound: Node) -> Stored:
        """The entry for a variable that is bound to a parameter, such as a weight's."""
        parameter = bound_parameter(bound)
        assert parameter is not None and parameter.storage is not None
        if parameter.storage not in self.stored:
            is_free = bound.name not in self._names
            value = (
                bound.out if is_free else self.new_variable(bound.name, parameter.type, parameter)
            )
            self._names.add(bound.name)
            self.stored[parameter.storage] = Stored(parameter, value, [value])
        return self.stored[parameter.storage]

    def _advance(self, stored: Stored, value: Value) -> None:
        stored.versions.append(value)
        self.seen = {t: x for t, x in self.seen.items() if self._behind.get(x) is not stored}

    def _assign(self, stored: Stored, value: Value) -> None:
        self._advance(stored, block_grad(ensure_like(value, stored.variable)))
        stored.is_assigned = True

    def data(self, x: Tensor | Symbol) -> Symbol:
        def write(new: Any) -> None:
            self.set_data(x, new)

        return TracedView(lambda: block_grad(value_of(x)), write)

    def set_data(self, x: Tensor | Symbol, values: Any) -> None:
        if not isinstance(x, Tensor):
            raise self._misuse("only a captured tensor or a leaf that needs a gradient is written")
        self._check_top_level("writing to a tensor")
        if isinstance(x, QuantisedWeight):
            raise self._misuse(f"{x.name!r} is quantised, and so read-only")
        stored = self.stored_for(x)
        self._assign(stored, conformed(fitted(values, self(x)), stored.variable.type))

    def read(self, tensor: Tensor, origin: Origin | None = None) -> None:
        """Python takes the elements of a tensor, so the trace holds only while they stay."""
        stored = self.stored.get(value_storage(tensor))
        if tensor in self.passed or (stored and stored.is_written):
            raise TypeError(
                "a tensor that is an argument, or that the function writes, has no elements while"
                " it is traced" + f"\n  {origin}" * bool(origin)
            )
        label = self.watcher.labels.get(id(tensor), "a tensor that Python reads")
        self.watcher.read(Elements, tensor, _elements_of, label)

    def _mutating(self, node: Node) -> Node:
        """Rewires a stateful operator to the variable itself, and records the state's next version.

        Graphs order the updates of one variable by themselves, but only the result of a first
        update outside any loop is a value that other nodes can read.
        """
        state = {old: self._behind[old] for old, _ in node.state_changes if old in self._behind}
        first = {old: x.variable for old, x in state.items() if not x.is_assigned}
        node = node.with_inputs([first.get(x, x) for x in node.inputs])
        is_top_level = nesting_depth() == self._depth
        if state and is_top_level:
            self.mutators.append(node)
        following = dict(node.state_changes)
        for stored in state.values():
            stored.mutations += 1
            if stored.mutations == 1 and is_top_level and stored.variable in following:
                self._advance(stored, block_grad(following[stored.variable]))
            else:
                self._advance(stored, self.new_variable("state", stored.variable.type))
                self.unreadable[stored.versions[-1]] = stored.variable.node.name
        return node

    def _check_top_level(self, action: str) -> None:
        if nesting_depth() != self._depth:
            raise self._misuse(f"{action} cannot be inside a loop, a branch, vmap or checkpoint")

    def _misuse(self, problem: str) -> GraphError:
        return graph_error(f"jit: {problem}", identify("jit", "jit")[1])


def _viewed(tensor: Tensor) -> Tensor:
    """The tensor of which this is a reshaped view, or itself."""
    while type(tensor._parent) is ViewNode and tensor._flag is None:
        tensor = tensor._parent._operands[0]
    return tensor


def _elements_of(tensor: Tensor) -> np.ndarray[Any, Any]:
    return value_storage(tensor).host()


def fitted(values: Any, like: Value) -> Value:
    """`values` cast and broadcast, as an assignment to an array does it."""
    xp, target = namespace(), Symbol([like])
    with modes.changed(no_grad=False):
        source = xp.asarray(values, target.dtype)
        if source.shape != target.shape:
            source = xp.broadcast_to(source, target.shape)
    return value_of(source)
