"""`while_loop`: a loop that runs while a test holds. Only a bounded one has a gradient."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.sources import constant
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import backward, floats, no_rule, relate, typed
from symgrad.passes.control.cond import cond
from symgrad.passes.control.scan import carried_state, is_unchanged, scan
from symgrad.passes.decompose import decompose


def _while_types(t: Typing) -> None:
    test, body = t.attrs["bodies"]
    relate((body, [*t.inputs, *t.outputs]), (test, [*t.inputs, Slot(TensorType((), DType.bool))]))


def _carries(attrs: Attrs) -> int:
    return int(attrs["carries"])


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _repeat(
    operands: Sequence[Value], bodies: Sequence[Body], limit: int | None
) -> Sequence[Value]:
    """The primitive carries the test's result and an iteration count, then the user's values."""
    test, body = (typed(body, _types(operands)) for body in bodies)
    carries = len(body.results)

    def verdict(iterations: Value, values: Sequence[Value]) -> Value:
        return test(*values)[0] if limit is None else test(*values)[0] & (iterations < limit)

    def iteration(_: Value, iterations: Value, *values: Value) -> list[Value]:
        carried = body(*values)
        return decompose(
            [verdict(iterations + 1, [*carried, *values[carries:]]), iterations + 1, *carried]
        )

    none_yet = constant(0, DType.int64)
    start = [verdict(none_yet, operands), none_yet, *operands]
    return loop.outputs(*start, bodies=(body_of(_types(start), iteration),), carries=2 + carries)[
        2:
    ]


@composition(
    no_rule,
    _while_types,
    output_count=_carries,
    state=carried_state,
    differentiable=False,
    gradient_advice=" without max_iterations",
    public=False,
)
def while_loop(*operands: Value, bodies: Any, carries: int, stateful: int = 0) -> Sequence[Value]:
    """Replaces the carried values by the second body's results while the first body gives true."""
    return _repeat(operands, bodies, None)


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """Differentiates a scan of `max_iterations`, whose iterations after the last do nothing."""
    types, carries = _types(node.inputs), node.attrs["carries"]
    test, body = (typed(body, types) for body in node.attrs["bodies"])
    rest = Body(body.parameters, body.parameters[:carries])

    def iteration(*values: Value) -> Sequence[Value]:
        results = cond.outputs(*test(*values), *values, bodies=(body, rest))
        return [values[i] if is_unchanged(body, i) else results[i] for i in range(carries)]

    def whole(*values: Value) -> Sequence[Value]:
        bodies, length = (body_of(types, iteration),), node.attrs["max_iterations"]
        return scan.outputs(*values, bodies=bodies, carries=carries, scanned=0, length=length)

    seeded, wanted = floats(node.outputs, cotangents), floats(node.inputs, wrt)
    found = backward(body_of(types, whole), seeded, wanted)(
        *(cotangents[i] for i in seeded), *node.inputs
    )
    return dict(zip(wanted, found, strict=True))


@composition(
    no_rule,
    _while_types,
    output_count=_carries,
    state=carried_state,
    pullback=_pullback,
    public=False,
)
def bounded_while_loop(
    *operands: Value, bodies: Any, carries: int, max_iterations: int, stateful: int = 0
) -> Sequence[Value]:
    """`while_loop`, for at most `max_iterations` iterations."""
    return _repeat(operands, bodies, max_iterations)
