"""Records what a traced function does to tensors, as values of a graph.

Each storage that it uses becomes a variable. Writes make new values in SSA form, and the last of
each is an update. Gradients are values too, which `backward` adds to and an optimiser reads.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from symgrad import sym
from symgrad._expressions.methods import namespace
from symgrad._expressions.numbers import as_number
from symgrad._jit.places import Elements
from symgrad._jit.views import TracedView
from symgrad._jit.watching import Watcher
from symgrad.eager import modes
from symgrad.eager.cells import Cell
from symgrad.eager.nodes import ViewNode
from symgrad.eager.operations import conformed
from symgrad.eager.row_gradients import DISCARDED
from symgrad.eager.tensor import Tensor, value_storage
from symgrad.eager.tensor_base import checked_flag
from symgrad.eager.weights import Weight
from symgrad.ir.body import nesting_depth
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, next_serial, toposort, transform
from symgrad.ir.op import Op, graph_error
from symgrad.ir.ops.conversion import block_grad, cast, ensure_like, zeros_like
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import Origin, identify
from symgrad.ir.types import TensorType
from symgrad.nn.quantised import QuantisedWeight
from symgrad.optim.state import bound_variable
from symgrad.optim.stepping import Rule
from symgrad.params import Parameter, bound_parameter
from symgrad.passes.gradient import gradients, inputs_taking_gradient
from symgrad.runtime.storage import Storage
from symgrad.symbol import Symbol, value_of

_parameters: WeakValueDictionary[Storage, Parameter] = WeakValueDictionary()
"""One for each plain tensor, so that the functions which use it share a lock."""


class _TensorObserver:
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
    """Those over it through which gradients pass."""
    is_assigned: bool = False
    mutations: int = 0
    """How many operators have changed it as their state."""

    @property
    def is_written(self) -> bool:
        return len(self.versions) > 1


@dataclass(eq=False)
class Gradient:
    """The `grad` of a leaf. `cell` is `None` for one that does not outlive the call."""

    like: Value
    cell: Cell | None
    value: Value | None = None
    is_known: bool = False
    """Whether `value` has been set, or else taken from the cell."""
    began_as: str | None = None
    """If it was taken from the cell, `state_of` that."""
    argument: Value | None = None
    is_changed: bool = False
    is_discarded: bool = False
    is_consumed: bool = False
    """Whether an optimiser has used it since it was last zeroed."""


def state_of(cell: Cell) -> str:
    return "discarded" if cell.rows is DISCARDED else "stored" if cell.has_gradient else "zero"


def unknown_value(what: str, origin: Origin | None = None) -> TypeError:
    """The error for Python code that needs the elements of a traced value."""
    return TypeError(f"{what} has no elements while it is traced" + f"\n  {origin}" * bool(origin))


class Recording:
    """The `capture` of a trace. Tensors, symbols, layers and optimisers report to it."""

    def __init__(self) -> None:
        self.watcher = Watcher(lambda: modes.current().capture is self)
        self.seen: dict[Tensor, Value] = {}
        self.stored: dict[Storage, Stored] = {}
        self.gradients: dict[Cell | Value, Gradient] = {}
        self.arrays: set[Value] = set()
        """The arguments that are NumPy's arrays."""
        self.passed: set[Tensor] = set()
        """The tensors that were passed as themselves."""
        self.flagged: set[Value] = set()
        """The symbols that are leaves and need a gradient."""
        self.linked: set[Value] = set()
        """The arguments that were computed from tensors which need a gradient."""
        self.unreadable: dict[Value, str] = {}
        """Variables that stand for state whose value no node gives, with its name."""
        self.mutators: list[Node] = []
        self.roots: list[tuple[Value, Value | None]] = []
        """The output and the seed of each `backward`."""
        self.undo: list[Callable[[], object]] = []
        """What takes traced values out of our own objects, once the trace is over."""
        self.rebound: dict[Value, str] = {}
        """The result of each `argument += ...`, with the argument's name."""
        self.zeroed: list[Callable[[], list[Tensor]]] = []
        """Each lists the tensors of an optimiser that has zeroed them, with those made since."""
        self._behind: dict[Value, Stored] = {}
        self._made_tensors: set[Value] = set()
        self._names: set[str] = set()
        self._depth, self._start = nesting_depth(), next_serial()

    def new_variable(self, name: str, known: TensorType, init: Parameter | None = None) -> Value:
        trainable = init is None or (init.trainable and not init.is_optimizer_state)
        while name in self._names:
            name += "_"
        self._names.add(name)
        with modes.changed(capture=None, no_grad=False):
            return value_of(sym.Variable(name, *known, init=init, trainable=trainable))

    # Values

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
        self._assign(stored, conformed(_fitted(values, self(x)), stored.variable.type))

    def read(self, tensor: Tensor, origin: Origin | None = None) -> None:
        stored = self.stored.get(value_storage(tensor))
        if tensor in self.passed or (stored and stored.is_written):
            raise unknown_value(
                "a tensor that is an argument, or that the function writes,", origin
            )
        label = self.watcher.labels.get(id(tensor), "a tensor that Python reads")
        self.watcher.read(Elements, tensor, _elements_of, label)

    def check_not_captured(self, array: Any) -> None:
        """For `array += symbol`, which would leave the array as it is for all others to see."""
        for owner in array, getattr(array, "base", None):
            if owner is not None and self.watcher.is_known(owner):
                label = self.watcher.labels.get(id(owner), "that it captures")
                raise TypeError(
                    f"jit cannot write into the NumPy array {label}: assign a new value to its"
                    " name, or keep it in an sg.Tensor and write its data"
                )

    def note_rebinding(self, argument: Symbol, result: Symbol) -> None:
        if nesting_depth() == self._depth:
            self.rebound[value_of(result)] = argument.name

    def new_tensor(self, array: Any, need_grad: Any = False) -> Symbol:
        value = block_grad(value_of(namespace().asarray(array)))
        self._made_tensors.add(value)
        self.set_need_grad(result := Symbol([value]), need_grad)
        return result

    def unlinked(self, x: Tensor | Symbol, need_grad: bool | None) -> Symbol:
        result = self.new_tensor(x, self.need_grad(x) if need_grad is None else need_grad)
        if isinstance(x, Tensor) and value_of(result) in self.flagged:  # they share their gradient
            self.gradients[value_of(result)] = self._gradient(x)
        result._follows_numpy = x._follows_numpy
        return result

    # Operators

    def build(
        self, build: Callable[..., Node], op: Op, arguments: dict[str, Any], name: str
    ) -> Node:
        try:
            node = build(op, dict(arguments), name)
        except GraphError:
            if (unmixed := self._with_one_float_dtype(op, arguments)) is None:
                raise
            node = build(op, unmixed, name)
        return self._mutating(node) if node.state_changes else node

    def _with_one_float_dtype(self, op: Op, arguments: dict[str, Any]) -> dict[str, Any] | None:
        """Casts as eager calls do: arrays to the tensors' dtype, and tensors to the widest."""
        roles = {x.name: x.variadic for x in op.signature.inputs}
        given = [x for role, many in roles.items() for x in _listed(arguments[role], many)]
        floats = [x for x in given if isinstance(x, Value) and x.literal is None]
        floats = [x for x in floats if x.type.dtype and x.dtype.is_float]
        if len(widths := {x.dtype.real for x in floats}) < 2:
            return None
        deciding = {x.dtype.real for x in floats if not self._is_array(x)} or widths
        widest = DType.float64 if DType.float64 in deciding else DType.float32
        dtype = deciding.pop() if len(deciding) == 1 else widest
        narrow = (x for x in floats if x.dtype.real is not dtype)
        casts = {x: cast(x, dtype.complex if x.dtype.is_complex else dtype) for x in narrow}

        def converted(x: Any) -> Any:
            return casts.get(x, x) if isinstance(x, Value) else x

        return arguments | {
            role: [*map(converted, arguments[role])] if many else converted(arguments[role])
            for role, many in roles.items()
        }

    def _is_array(self, value: Value) -> bool:
        """Whether it would be a NumPy array, had the function not been traced."""
        outputs = [node.out for node in toposort([value])]
        sources = (x for x in outputs if x.node.op is variable and x.type.shape != ())
        return self._made_tensors.isdisjoint(outputs) and self.arrays.issuperset(sources)

    def _mutating(self, node: Node) -> Node:
        """State is changed by way of its variable, as in any graph. Later reads see the result."""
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

    # Gradients

    def need_grad(self, x: Tensor | Symbol) -> bool:
        if isinstance(x, Tensor):
            self.watcher.watch_tensor(x)
            return x.need_grad
        reached = _reached_from([value_of(x)])
        return bool(reached & self.linked or self._leaves_among(reached))

    def set_need_grad(self, x: Symbol, flag: Any) -> None:
        value = value_of(x)
        if checked_flag(flag, as_dtype(x.dtype or "float32")):
            self.flagged.add(value)
        elif value.node.op in (variable, block_grad):
            self.flagged.discard(value)
            self.linked.discard(value)
        else:
            raise self._misuse("need_grad of a result cannot be turned off: use unlinked(False)")

    def _leaves_among(self, reached: set[Value]) -> dict[Value, Tensor | Symbol]:
        leaves: dict[Value, Tensor | Symbol] = {}
        for stored in self.stored.values():
            if (tensor := next((t for t in stored.tensors if t.need_grad), None)) is not None:
                leaves |= {version: tensor for version in stored.versions if version in reached}
        flagged = sorted(self.flagged & reached, key=lambda value: value.node.serial)
        return leaves | {value: Symbol([value]) for value in flagged}

    def is_differentiable(self, values: Iterable[Value]) -> bool:
        return any(self.need_grad(Symbol([value])) for value in values)

    def backward(self, y: Tensor | Symbol, seed: Any) -> None:
        self._check_top_level("backward")
        root = value_of(y)
        if root.type.dtype and not root.dtype.is_float:
            raise self._misuse(f"a tensor of {root.dtype} has no gradient to start backward() from")
        leaves = self._leaves_among(reached := _reached_from([root]))
        if reached & self.linked or any(
            isinstance(x, Tensor) and x.parent for x in leaves.values()
        ):
            raise self._misuse(
                "backward() reaches a tensor that was computed outside the function, from others"
                " that need a gradient: compute it inside, or use its unlinked(False)"
            )
        is_one = type(seed) in (int, float) and seed == 1
        start = None if is_one else _fitted(self.grad(y) if seed is None else seed, root)
        self.roots.append((root, start))
        found = gradients([root], [*leaves], [start]) if leaves else []
        for leaf, part in zip(leaves.values(), found, strict=True):
            gradient = self._known_gradient(leaf)
            part = conformed(part, gradient.like.type) if part.type.is_complete else part
            gradient.value = part if gradient.value is None else gradient.value + part
            gradient.is_changed = True

    def _gradient(self, x: Tensor | Symbol) -> Gradient:
        if isinstance(x, Symbol):
            like = value_of(x)
            return self.gradients.setdefault(like, Gradient(like, None, is_known=True))
        if x._cell not in self.gradients:
            self.watcher.watch_tensor(x)
            is_new = isinstance(x, Weight) and x._variable().node.serial > self._start
            is_zeroed = is_new and any(x in set(listed()) for listed in self.zeroed)
            like = self.stored_for(x).variable
            self.gradients[x._cell] = Gradient(like, x._cell, None, is_zeroed, is_changed=is_zeroed)
        return self.gradients[x._cell]

    def _known_gradient(self, x: Tensor | Symbol) -> Gradient:
        gradient = self._gradient(x)
        if not gradient.is_known and gradient.cell is not None:
            gradient.is_known, gradient.began_as = True, state_of(gradient.cell)
            gradient.is_discarded = gradient.began_as == "discarded"
            if gradient.began_as == "stored":
                name = f"{gradient.like.node.name}.grad"
                gradient.value = gradient.argument = self.new_variable(name, gradient.like.type)
        return gradient

    def gradient_of(self, x: Tensor | Symbol, consuming: bool = False) -> Value | None:
        gradient = self._known_gradient(x)
        if gradient.is_discarded:
            DISCARDED.refuse()
        gradient.is_consumed |= consuming
        return gradient.value

    def grad(self, x: Tensor | Symbol) -> Symbol:
        def read() -> Value:
            value = value_of(x)
            if isinstance(x, Symbol) and value not in self.gradients and self.roots:
                root, seed = self.roots[-1]  # an intermediate's is that of the last backward
                return block_grad(gradients([root], [value], [seed], allow_unused=True)[0])
            if (found := self.gradient_of(x)) is None:
                return block_grad(zeros_like(value))
            return block_grad(conformed(found, value.type) if isinstance(x, Tensor) else found)

        def write(new: Any) -> None:
            self.set_grad(x, new)

        return TracedView(read, write)

    def set_grad(self, x: Tensor | Symbol, values: Any) -> None:
        self._check_top_level("changing a gradient")
        value = None if values is None else _fitted(values, value_of(x))
        if isinstance(x, QuantisedWeight):  # which has none
            return
        gradient = self._gradient(x)
        if value is not None and isinstance(x, Tensor):
            value = conformed(value, gradient.like.type)
        gradient.value, gradient.is_discarded = value, False
        gradient.is_known = gradient.is_changed = True
        gradient.is_consumed &= value is not None

    # Optimisers

    def step(
        self, leaves: Mapping[Tensor, Parameter], given: Mapping[Tensor, Any] | None, rule: Rule
    ) -> None:
        """Applies an optimiser's `rule`, with the gradients `given` or else the leaves' own."""
        self._check_top_level("an optimiser's step")
        weights, found = [], {}
        for tensor, parameter in leaves.items():
            like = conformed(self(tensor), parameter.type)
            if given is None:
                gradient = self.gradient_of(tensor, consuming=True)
            elif tensor in given:
                gradient = conformed(_fitted(given[tensor], self(tensor)), like.type)
            else:
                gradient = None
            if gradient is not None:
                name = self.stored_for(tensor).variable.node.name
                weights.append(bound_variable(name, parameter))
                found[variable(*like.type)] = gradient
        updates = rule(weights, [Symbol([x]) for x in found]) if found else {}

        def up_to_date(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op is variable and bound_parameter(node):
                return self._stored_behind(node).versions[-1:]
            return [found[node.out]] if node.out in found else node.with_inputs(inputs).outputs

        written = {value for stored in self.stored.values() for value in stored.versions[1:]}
        following = transform([*map(value_of, updates.values())], up_to_date, written)
        for old, new in zip(updates, following, strict=True):
            self._assign(self._stored_behind(value_of(old).node), new)

    def setting(self, setting: Symbol) -> float | Symbol:
        """An optimiser's rate: a number, unless the function has set it."""
        stored = self._stored_behind(value_of(setting).node)
        if stored.is_written:
            return as_number(stored.versions[-1])
        self.watcher.read(Elements, stored.parameter.storage, Storage.host, "an optimiser's lr")
        return float(stored.parameter.materialise(()).host())

    def set_setting(self, setting: Symbol, value: Any) -> None:
        self._check_top_level("setting a rate")
        stored = self._stored_behind(value_of(setting).node)
        self._assign(stored, _fitted(value, stored.variable))
        if (optimizer := stored.parameter.observer) is not None:
            self.undo.append(optimizer._was_written)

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


def _listed(given: Any, is_list: bool) -> list[Any]:
    return list(given) if is_list else [given]


def _fitted(values: Any, like: Value) -> Value:
    """`values` cast and broadcast, as an assignment to an array does it."""
    xp, target = namespace(), Symbol([like])
    with modes.changed(no_grad=False):
        source = xp.asarray(values, target.dtype)
        if source.shape != target.shape:
            source = xp.broadcast_to(source, target.shape)
    return value_of(source)


def _reached_from(roots: Iterable[Value]) -> set[Value]:
    """The values to which `backward` passes a gradient. A leaf that it misses keeps none."""
    reached, pending = set(), list(roots)
    while pending:
        value = pending.pop()
        if value in reached or (value.type.dtype and not value.dtype.is_float):
            continue
        reached.add(value)
        if (node := value.node).op is not block_grad:
            pending += (node.inputs[at] for at in inputs_taking_gradient(node, set(node.inputs)))
    return reached
