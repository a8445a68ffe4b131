"""`while_loop`: a loop that runs while a test holds. It is the simplest chain of sweeps."""

import functools
from collections.abc import Sequence
from typing import Any

from symgrad.ir.body import Body
from symgrad.ir.constraints import Slot, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.types import TensorType
from symgrad.passes.control.bodies import no_rule, relate
from symgrad.passes.control.loop_derivatives import LoopBody
from symgrad.passes.control.scan import carried_state
from symgrad.passes.control.sweeps import Chain, Sweep


def _while_types(t: Typing) -> None:
    test, body = t.attrs["bodies"]
    relate((body, [*t.inputs, *t.outputs]), (test, [*t.inputs, Slot(TensorType((), DType.bool))]))


def _chain(
    operands: Sequence[Value],
    bodies: Sequence[Body],
    carries: int,
    max_iterations: int | None = None,
    **_: Any,
) -> Chain:
    test, body = bodies
    return Chain(test, max_iterations, [Sweep(LoopBody(body, carries, 0), operands)]).typed()


_while = functools.partial(
    composition,
    no_rule,
    _while_types,
    output_count=lambda attrs: attrs["carries"],
    state=carried_state,
    pullback=lambda node, g, wrt: _chain(node.inputs, **node.attrs).pulled_back(g, wrt),
    pushforward=lambda node, t, _: _chain(node.inputs, **node.attrs).pushed_forward(t),
    takes_complex=True,
    public=False,
)


@_while()
def while_loop(*operands: Value, bodies: Any, carries: int, stateful: int = 0) -> Sequence[Value]:
    """Replaces the carried values by the second body's results while the first body gives true."""
    return _chain(operands, bodies, carries).lowered()


@_while()
def bounded_while_loop(
    *operands: Value, bodies: Any, carries: int, max_iterations: int, stateful: int = 0
) -> Sequence[Value]:
    """`while_loop`, for at most `max_iterations` iterations."""
    return _chain(operands, bodies, carries, max_iterations).lowered()
