"""Forward derivatives, whole Jacobians and Hessians, and gradients of one's own.

Like `grad`, each works before any shape is known, and they nest with it and with each other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgrad._expressions.control import matching, misuse, stand_in
from symgrad._expressions.mapping import map_rows
from symgrad._expressions.pytrees import PyTree
from symgrad.eager import derivatives
from symgrad.eager.calls import is_eager
from symgrad.eager.captures import gradients
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.body import Body, Trace
from symgrad.ir.graph import Value
from symgrad.ir.ops.axes import basis, unflatten_rows
from symgrad.ir.ops.conversion import full_like
from symgrad.passes.control import custom_gradient as _custom
from symgrad.symbol import Symbol, value_of


def jvp(ys: Any, xs: Any, tangents: Any) -> Any:
    """How fast `ys` change as `xs` move along `tangents`: the Jacobian times a vector.

    `ys` and `xs` are each a symbol or a list, and the result has the form of `ys`.
    """
    if is_eager([ys, xs, tangents]):
        return derivatives.jvp(ys, xs, tangents)
    (form, outputs), (_, inputs), (_, directions) = map(PyTree.of, (ys, xs, tangents))
    if len(directions) != len(inputs):
        raise misuse("jvp", f"{len(directions)} tangents were given for {len(inputs)} inputs")
    # The gradient is linear in its seeds, so its own gradient for them is its transpose.
    # A custom gradient that clips is linear near zero, so the seeds are zeros: from `full_like`,
    # since the pass would prune `zeros_like` as a structural zero.
    seeds = [full_like(y, 0) for y in outputs]
    smooth = [i for i, y in enumerate(outputs) if y.type.dtype is None or y.dtype.is_float]
    pulled = gradients([outputs[i] for i in smooth], inputs, [seeds[i] for i in smooth], True)
    along = matching("jvp", "tangent", directions, inputs)
    return form.build(gradients(pulled, seeds, along, allow_unused=True))


def _jacobians(y: Value, xs: Sequence[Value]) -> list[Value]:
    rows = map_rows(lambda seed: gradients([y], xs, [seed], allow_unused=True), [basis(y)])
    return [unflatten_rows(stack, y) for stack in rows]


def jacobian(y: Any, xs: Any) -> Any:
    """The derivative of each element of `y` by each of `x`, of shape `y.shape + x.shape`.

    A list for `xs` gives a list. The work is that of one gradient for each element of `y`, batched.
    """
    if is_eager([y, xs]):
        return derivatives.jacobian(y, xs)
    form, inputs = PyTree.of(xs)
    return form.build(_jacobians(value_of(y), inputs))


def hessian(y: Any, xs: Any) -> Any:
    """The second derivatives of `y`, of shape `y.shape + x.shape + x.shape`.

    A list for `xs` gives a list of lists, with a block for each pair.
    """
    if is_eager([y, xs]):
        return derivatives.hessian(y, xs)
    form, inputs = PyTree.of(xs)
    jacobians = _jacobians(value_of(y), inputs)
    blocks = [block for first in jacobians for block in _jacobians(first, inputs)]
    return form.holding(form).build(blocks)


@also_on_tensors("custom_gradient")
def custom_gradient(
    output: Any, inputs: Any, backward: Callable[[Symbol], Any], name: str | None = None
) -> Any:
    """The value of `output`, with `backward(g)` as the gradient of `inputs`, and none for the rest.

    `inputs` is a symbol or a list, and `backward` returns the same. It is called once, may use
    outer symbols, and is itself differentiated for higher derivatives.
    """
    value, (_, xs) = value_of(output), PyTree.of(inputs)
    trace = Trace()
    g = stand_in(value)
    returned = backward(Symbol([g]))
    if isinstance(returned, tuple | list):
        returned = [0 if gradient is None else gradient for gradient in returned]
    _, found = PyTree.of(returned)
    if len(found) != len(xs):
        raise misuse(
            "custom_gradient", f"backward gives {len(found)} gradients for {len(xs)} inputs"
        )
    (body,), outer, stateful = trace.close(
        Body((g,), (*matching("custom_gradient", "gradient", found, xs),))
    )
    if stateful:
        raise misuse("custom_gradient", "backward cannot draw random numbers or change state")
    op = _custom.custom_gradient
    arguments = op.signature.bind(([value, *xs, *outer],), {"bodies": (body,), "count": len(xs)})
    return Symbol(op.build(arguments, name).outputs)
