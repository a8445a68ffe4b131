"""Forward derivatives, whole Jacobians and Hessians, and gradients of one's own.

Like `grad`, each works before any shape is known, and they nest with it and with each other.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from symgrad._expressions.control import matching, misuse, stand_in
from symgrad._expressions.pytrees import PyTree
from symgrad.eager import derivatives
from symgrad.eager.calls import is_eager
from symgrad.eager.captures import gradients, push_forward
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.body import Body, Trace
from symgrad.ir.graph import Value
from symgrad.ir.ops.conversion import as_tangent
from symgrad.passes.control import custom_gradient as _custom
from symgrad.passes.control import jacobian as _jacobian
from symgrad.symbol import value_of


def jvp(ys: Any, xs: Any, tangents: Any) -> Any:
    """How fast `ys` change as `xs` move along `tangents`: the Jacobian times a vector.

    `ys` and `xs` are each a symbol or a list, and the result has the form of `ys`.
    """
    if is_eager([ys, xs, tangents]):
        return derivatives.jvp(ys, xs, tangents)
    (form, outputs), (_, inputs), (_, directions) = map(PyTree.of, (ys, xs, tangents))
    if len(directions) != len(inputs):
        raise misuse("jvp", f"{len(directions)} tangents were given for {len(inputs)} inputs")
    along = matching("jvp", "tangent", directions, inputs, as_tangent)
    return form.build(push_forward(outputs, inputs, along))


def _jacobians(ys: Sequence[Value], xs: Sequence[Value]) -> Sequence[Value]:
    """The block of each of `ys` by each of `xs`. Which mode runs is left to the shapes."""
    if not xs or not ys:
        return []
    trace = Trace()
    directions, seeds = tuple(map(stand_in, xs)), tuple(map(stand_in, ys))
    pull = Body(seeds, (*gradients(ys, xs, seeds, allow_unused=True),))
    push = Body(directions, (*push_forward(ys, xs, directions),))
    bodies, outer, _ = trace.close(push, pull)
    return _jacobian.jacobian.outputs(*ys, *xs, *outer, bodies=(*bodies,), ys=len(ys), xs=len(xs))


def jacobian(y: Any, xs: Any) -> Any:
    """The derivative of each element of `y` by each of `x`, of shape `y.shape + x.shape`.

    A list for `xs` gives a list, and one for `y` a list of those. The work is one batched pass for
    each element of `xs` or of `y`, whichever has fewer.
    """
    if is_eager([y, xs]):
        return derivatives.jacobian(y, xs)
    (outer, outputs), (form, inputs) = PyTree.of(y), PyTree.of(xs)
    return outer.holding(form).build(_jacobians(outputs, inputs))


def hessian(y: Any, xs: Any) -> Any:
    """The second derivatives of `y`, of shape `y.shape + x.shape + x.shape`.

    A list for `xs` gives a list of lists, with a block for each pair.
    """
    if is_eager([y, xs]):
        return derivatives.hessian(y, xs)
    form, inputs = PyTree.of(xs)
    blocks = _jacobians(_jacobians([value_of(y)], inputs), inputs)
    return form.holding(form).build(blocks)


@also_on_tensors("custom_gradient")
def custom_gradient(
    output: Any, inputs: Any, backward: Callable[..., Any], name: str | None = None
) -> Any:
    """The value of `output`, with `backward(g)` as the gradient of `inputs`, and none for the rest.

    `inputs` is a symbol or a list, and `backward` returns the same. It is called once, may use
    outer symbols, and is itself differentiated for higher derivatives. If it needs two arguments,
    the second is this function's result, which has the same custom gradient. If `output` is a
    tuple or a list, so are `g` and the result.
    """
    form, values = PyTree.of(output if isinstance(output, tuple | list) else value_of(output))
    _, xs = PyTree.of(inputs)
    if not values:
        raise misuse("custom_gradient", "needs at least one output")
    trace = Trace()
    uses_output = not _accepts(backward, count=1)
    groups = [[*map(stand_in, values)] for _ in range(1 + uses_output)]
    given = tuple(parameter for group in groups for parameter in group)
    returned = backward(*map(form.build, groups))
    if isinstance(returned, tuple | list):
        returned = [0 if gradient is None else gradient for gradient in returned]
    _, found = PyTree.of(returned)
    if len(found) != len(xs):
        raise misuse(
            "custom_gradient", f"backward gives {len(found)} gradients for {len(xs)} inputs"
        )
    (body,), outer, stateful = trace.close(
        Body(given, (*matching("custom_gradient", "gradient", found, xs),))
    )
    if stateful:
        raise misuse("custom_gradient", "backward cannot draw random numbers or change state")
    op = _custom.custom_gradient
    attrs = {"bodies": (body,), "count": len(xs), "uses_output": uses_output}
    arguments = op.signature.bind(([*values, *xs, *outer],), attrs | {"values": len(values)})
    return form.build(op.build(arguments, name).outputs)


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in with no signature
        pass
    return True
