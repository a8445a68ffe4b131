"""Loops, branches and transforms on tensors, by tracing.

The user's function is traced once, to a graph that runs as a single tape node. So it is as fast as
in a compiled function, and can be replayed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.pytrees import PyTree, flatten, mapped
from symgrad.eager import calls, modes, weak
from symgrad.eager.lifting import lifted
from symgrad.eager.nodes import record
from symgrad.eager.operations import (
    Operation,
    RecentlyUsed,
    argument,
    conformed,
    remembered,
    replacing,
)
from symgrad.eager.templates import Made, as_seen, is_weak, widest_of_mixed_floats
from symgrad.eager.tensor import Tensor
from symgrad.eager.tensor_base import holds_tensors
from symgrad.eager.weights import weight_behind
from symgrad.ir.body import one_level_deeper
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, next_serial, toposort
from symgrad.ir.ops.sources import variables
from symgrad.ir.origin import identify
from symgrad.ir.state import state_changes
from symgrad.ir.structure import fingerprint
from symgrad.ir.types import TensorType
from symgrad.passes.inference import Inference, require_complete
from symgrad.symbol import Symbol, block_if_no_grad, gradient_blocked

_Builder = TypeVar("_Builder", bound=Callable[..., Any])

_OPERATIONS: RecentlyUsed[Operation] = RecentlyUsed(256)
_control_flow_start = ContextVar("control_flow_start", default=-1)
_only_arguments: ContextVar[set[int] | None] = ContextVar("only_arguments", default=None)
"""For `on_arrays`: the `id` of each tensor that the function may use."""


def control_flow_start() -> int:
    """The serial at which the tracing of the innermost loop or branch began, or -1 outside any."""
    return _control_flow_start.get()


def also_on_tensors(name: str, is_control_flow: bool = False) -> Callable[[_Builder], _Builder]:
    """Lets a function that builds symbols take tensors, and give tensors if it met no symbol."""

    def decorate(build: _Builder) -> _Builder:
        @functools.wraps(build)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            token = _control_flow_start.set(
                next_serial() if is_control_flow else control_flow_start()
            )
            try:
                with one_level_deeper(name):
                    return _trace(name, functools.partial(_as_one_operator, build), args, kwargs)
            finally:
                _control_flow_start.reset(token)

        return cast(_Builder, wrapper)

    return decorate


def on_arrays(build: Callable[..., Any], operands: Any) -> Any:
    """`build(operands)`, computed at once and as arrays if it involves only arrays and numbers.

    `build` is a function that `also_on_tensors` has wrapped.
    """
    mode, (leaves, structure) = modes.current(), flatten(operands)
    if mode.capture or any(isinstance(leaf, Expression | Length) for leaf in leaves):
        return build(operands)
    leaves = [_as_numpy_tensor(x) if isinstance(x, np.ndarray) else x for x in leaves]
    if mode.auto_forward is not None:
        return build(structure.unflatten(leaves))
    with contextlib.suppress(_NotClosed):
        token = _only_arguments.set({id(leaf) for leaf in leaves})
        try:
            with modes.auto_forward():
                built = build(structure.unflatten(leaves))
        finally:
            _only_arguments.reset(token)
        return mapped(lambda tensor: tensor._read().copy(), built)
    return build(operands)  # beside symbols and tensors, arrays are weakly typed constants


class _NotClosed(Exception):
    """The function uses more than its arguments, such as a symbol or a weight."""


def _as_numpy_tensor(array: Any) -> Tensor:
    tensor = Tensor(array)
    tensor._follows_numpy = True
    return tensor


def _as_one_operator(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `build` so that `no_grad` blocks its results, but not gradients taken inside it."""
    with modes.changed(no_grad=False):
        built = build(*args, **kwargs)
    if isinstance(built, Symbol):
        return block_if_no_grad(built)
    if not modes.current().no_grad:
        return built
    form, values = PyTree.of(built)
    return form.build(map(gradient_blocked, values))


def _trace(name: str, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if modes.current().capture is not None:
        return build(*args, **kwargs)
    if not holds_tensors([args, kwargs], default=True):
        with modes.changed(capture=lifted):
            return build(*args, **kwargs)
    capture = _Capture(floats=None)
    try:
        built = capture.call(build, args, kwargs)
    except GraphError:
        if (widest := widest_of_mixed_floats(capture.arguments)) is None:
            raise
        capture = _Capture(floats=widest)
        built = capture.call(build, args, kwargs)
    return capture.finish(name, built)


def captured() -> Mapping[Tensor, Value]:
    """The tensors that the function being traced has used so far, each with what stands for it."""
    capture = modes.current().capture
    if trace := modes.recorder():
        return trace.seen
    return capture.seen if isinstance(capture, _Capture) else {}


class _Capture:
    """Gives each tensor that a traced function uses a variable."""

    def __init__(self, floats: DType | None) -> None:
        """If `floats` is given, every captured float is cast to it."""
        self._floats, self._start = floats, next_serial()
        self.arguments: dict[Tensor, Value] = {}
        self.seen: dict[Tensor, Value] = {}
        """What the function sees of each: its argument, in its own shape and the common dtype."""

    def __call__(self, tensor: Tensor) -> Value:
        if tensor not in self.seen:
            source = tensor
            if self._floats and self._floats is not tensor._cell.dtype and is_weak(tensor):
                with modes.changed(capture=None):
                    source = weak.retyped(tensor, self._floats)
            stored = argument(TensorType(source._cell.shape, source._cell.dtype))
            self.arguments[source], self.seen[tensor] = (
                stored,
                as_seen(stored, source, self._floats),
            )
        return self.seen[tensor]

    def call(self, build: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with modes.changed(capture=self):
            return build(*args, **kwargs)

    def finish(self, name: str, built: Any) -> Any:
        form, outputs = PyTree.of(built)
        captured = set(self.arguments.values())
        others = [node for node in variables(outputs) if node.out not in captured]
        weights = {
            node.out: weight for node in others if (weight := weight_behind(node)) is not None
        }
        private = [node for node in others if node.out not in weights]
        allowed = _only_arguments.get()
        if allowed is not None and (others or not allowed.issuperset(map(id, self.seen))):
            raise _NotClosed
        is_eager = self.arguments or modes.current().auto_forward is not None
        if not (outputs and is_eager and all(map(self._is_private_state, private))):
            symbolic = {x: conformed(lifted(t), x.type) for t, x in self.arguments.items()}
            return form.build(replacing(outputs, symbolic)) if symbolic else built

        outputs = replacing(outputs, {value: self(weight) for value, weight in weights.items()})
        arguments = [*self.arguments.values(), *(node.out for node in private)]
        key = fingerprint([*arguments, *outputs]), len(arguments), name
        operation = remembered(_OPERATIONS, key, lambda: _operation(name, arguments, outputs))
        given = list(self.arguments)
        own = zip(private, operation.arguments[len(given) :], strict=True)
        made = [calls.made_tensor(Made(node.attrs["init"], x.shape, x.dtype)) for node, x in own]
        return form.fill(record(operation, [*given, *made], len(given)))

    def _is_private_state(self, node: Node) -> bool:
        """Whether a variable is state that the traced function made, such as a random stream."""
        is_state = node.attrs["init"] is not None and not node.attrs["trainable"]
        return is_state and node.serial > self._start


def _operation(name: str, arguments: Sequence[Value], outputs: Sequence[Value]) -> Operation:
    changes = state_changes(toposort(outputs))
    inference = Inference([*arguments, *outputs, *changes.values()])
    inference.settle_dtypes()
    require_complete(inference)
    typed = iter(inference.typed_outputs())
    declared, results = [next(typed) for _ in arguments], [next(typed) for _ in outputs]
    next_state = {arguments.index(old): next(typed) for old in changes}
    origin = identify(name, name)[1]
    return Operation(name, origin, declared, results, next_state)
