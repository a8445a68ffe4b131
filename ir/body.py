"""Bodies: the graphs that loops, branches and other higher-order nodes hold as attributes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

from symgrad.ir.graph import Node, Value, next_serial, toposort, transform
from symgrad.ir.op import graph_error
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import AutoName, identify
from symgrad.ir.state import state_changes
from symgrad.ir.structure import fingerprint
from symgrad.ir.types import TensorType

GraphPass: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]

MAX_DEPTH = 32
"""How many bodies may lie inside one another. Tracing and passes recurse into them."""
_depth = ContextVar("depth", default=0)

# Users see this only if they let such a value out of the function that it was passed to.
_PLACEHOLDER = AutoName("<a value that exists only inside a loop, a branch or vmap>")


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """A closed function: its results depend on no variables but its parameters.

    Parameters declare nothing, so a body takes its types afresh from each node that holds it.
    """

    parameters: tuple[Value, ...]
    results: tuple[Value, ...]

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint([*self.parameters, *self.results])

    def __repr__(self) -> str:
        """Equal for bodies that compute the same, which lets nodes that hold them be merged."""
        return f"body({len(self.parameters)}, {self._fingerprint})"

    def __reduce__(self) -> tuple[Any, ...]:
        # With producers saved first, pickle never recurses deeply.
        return _restore, (toposort(self.results), self.parameters, self.results)

    def __call__(self, *arguments: Value) -> list[Value]:
        """A copy of a typed body over arguments of its parameters' types."""
        given = dict(zip(self.parameters, arguments, strict=True))

        def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
            return [given[node.out]] if node.out in given else node.clone(inputs).outputs

        return transform(self.results, rebuild)

    def after(self, graph_pass: GraphPass) -> Body:
        return Body(self.parameters, tuple(graph_pass(self.results)))


def _restore(nodes: list[Node], parameters: tuple[Value, ...], results: tuple[Value, ...]) -> Body:
    return Body(parameters, results)


def placeholder(known: TensorType) -> Value:
    """A parameter for a body. It starts with the type `known`, but declares no type."""
    node = variable.build(variable.signature.bind((), {}), _PLACEHOLDER)
    return node.clone(types=[known], origin=node.origin.forward).out


def is_placeholder(node: Node) -> bool:
    return node.name == _PLACEHOLDER and node.op is variable


def body_of(types: Sequence[TensorType], build: Callable[..., Sequence[Value]]) -> Body:
    """The body of a function that uses nothing but its arguments."""
    parameters = tuple(map(placeholder, types))
    return Body(parameters, tuple(build(*parameters)))


nesting_depth = _depth.get


class one_level_deeper:
    """Counts one level of nesting while `function` traces user code, which may recurse."""

    def __init__(self, function: str) -> None:
        if _depth.get() >= MAX_DEPTH:
            problem = (
                f"{function}: at most {MAX_DEPTH} loops, branches, vmaps and checkpoints can be"
                " inside one another; write a recursion as a loop"
            )
            raise graph_error(problem, identify(function, function)[1])

    def __enter__(self) -> None:
        self._token = _depth.set(_depth.get() + 1)

    def __exit__(self, *_: object) -> None:
        _depth.reset(self._token)


class Trace:
    """Traces a user's function into bodies, and closure-converts the outer values that it uses."""

    def __init__(self) -> None:
        self._start = next_serial()
        self.outside: Container[Value] = _Outer(self._start, set())

    def has_built(self, value: Value) -> bool:
        return value.literal is None and value not in self.outside

    def close(self, *functions: Body) -> tuple[list[Body], list[Value], int]:
        """Closure conversion. Returns `(bodies, captured, mutated)`.

        Each closed body takes the `captured` outer values as extra parameters. The first `mutated`
        of them are state, whose next values each body returns last. A value is outer if it is older
        than this trace, or if it is one of the user's variables.
        """
        outer = _Outer(self._start, {value for body in functions for value in body.parameters})
        inside = [toposort(body.results, outer) for body in functions]
        changes = list(map(state_changes, inside))
        mutated = list(dict.fromkeys(old for changed in changes for old in changed))
        used = [value for nodes in inside for node in nodes for value in node.inputs]
        used += [value for body in functions for value in body.results]
        captured = [value for value in dict.fromkeys([*mutated, *used]) if value in outer]
        bodies = []
        for function, changed in zip(functions, changes, strict=True):
            results = [*function.results, *(changed.get(old, old) for old in mutated)]
            bodies.append(_closed(function.parameters, results, captured, outer))
        return bodies, captured, len(mutated)


def _closed(
    parameters: Sequence[Value], results: Sequence[Value], captured: list[Value], outer: _Outer
) -> Body:
    inner = {value: placeholder(value.type) for value in captured}

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        return node.with_inputs([inner.get(value, value) for value in inputs]).outputs

    rebuilt = [inner.get(value, value) for value in transform(results, rebuild, outer)]
    return Body((*parameters, *inner.values()), (*rebuilt,))


@dataclass
class _Outer:
    start: int
    own: set[Value]

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, Value)
        if value in self.own or value.literal is not None:
            return False
        return value.node.serial < self.start or value.node.op is variable


def bodies_in(attribute: Any) -> Iterator[Body]:
    if isinstance(attribute, Body):
        yield attribute
    elif isinstance(attribute, tuple | dict):
        for item in attribute.values() if isinstance(attribute, dict) else attribute:
            yield from bodies_in(item)


def nested_nodes(node: Node) -> Iterator[Node]:
    """A node, and all the nodes inside it."""
    yield node
    for body in () if node.op.signature.has_plain_attributes else bodies_in(node.attrs):
        for inner in toposort(body.results):
            yield from nested_nodes(inner)


def at_every_depth(graph_pass: GraphPass) -> GraphPass:
    """Extends a pass over lowered graphs to all nested bodies, innermost first."""

    def enter(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if "bodies" not in node.attrs:
            return node.with_inputs(inputs).outputs
        bodies = tuple(body.after(run) for body in node.attrs["bodies"])
        return node.clone(inputs, attrs={**node.attrs, "bodies": bodies}).outputs

    def run(results: Sequence[Value]) -> Sequence[Value]:
        is_nested = any("bodies" in node.attrs for node in toposort(results))
        return graph_pass(transform(results, enter) if is_nested else results)

    return run
