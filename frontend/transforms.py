"""Forward derivatives, batching, whole Jacobians and Hessians, and gradients of one's own.

Like `grad`, each works before any shape is known, and they nest with it and with each other.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgrad._expressions.control import matching, misuse, stand_in
from symgrad._expressions.pytrees import PyTree
from symgrad.eager import derivatives
from symgrad.eager.calls import is_eager
from symgrad.eager.captures import gradients
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.body import Body, Trace
from symgrad.ir.graph import Value
from symgrad.ir.ops.axes import basis, moveaxis, unflatten_rows
from symgrad.ir.ops.conversion import full_like
from symgrad.passes.control import custom_gradient as _custom
from symgrad.passes.control import vmap as _vmap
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


def _mapped(fn: Callable[..., Sequence[Value]], stacks: Sequence[Value]) -> Sequence[Value]:
    trace = Trace()
    rows = tuple(stand_in(stack, row=True) for stack in stacks)
    (body,), outer, stateful = trace.close(Body(rows, tuple(fn(*rows))))
    if stateful:
        problem = "the function cannot draw random numbers or change state: do so outside it"
        raise misuse("vmap", problem)
    return _vmap.vmap.outputs(*stacks, *outer, bodies=(body,), mapped=len(stacks))


def vmap(
    fn: Callable[..., Any], in_axes: int | Sequence[int | None] = 0, out_axes: int = 0
) -> Callable[..., Any]:
    """A function that applies `fn` to every position along an axis of its arguments, all at once.

    `in_axes` is that axis, or one for each argument, where `None` shares an argument among all
    positions. `out_axes` is where the axis goes in the results. `fn` may use outer symbols.
    """

    @also_on_tensors("vmap")
    @functools.wraps(fn)
    def batched(*arguments: Any) -> Any:
        axes = list(in_axes) if isinstance(in_axes, Sequence) else [in_axes] * len(arguments)
        if len(axes) != len(arguments):
            raise misuse("vmap", f"in_axes has {len(axes)} entries for {len(arguments)} arguments")
        if not all(isinstance(axis, int | None) for axis in (*axes, out_axes)):
            raise misuse(
                "vmap", "in_axes has one int or None for each argument, and out_axes is an int"
            )
        positions = [position for position, axis in enumerate(axes) if axis is not None]
        parts = [PyTree.of(arguments[position]) for position in positions]
        stacks = [
            moveaxis(value, axes[position], 0) if axes[position] else value
            for position, (_, values) in zip(positions, parts, strict=True)
            for value in values
        ]
        if not stacks:
            raise misuse("vmap", "at least one argument must have an axis to map over")
        result_form = PyTree(None)

        def example(*rows: Value) -> list[Value]:
            nonlocal result_form
            mapped = PyTree(tuple, tuple(form for form, _ in parts)).build(rows)
            given = dict(enumerate(arguments)) | dict(zip(positions, mapped, strict=True))
            result_form, results = PyTree.of(fn(*given.values()))
            if not results:
                raise misuse("vmap", "the function returns nothing")
            return results

        stacked = _mapped(example, stacks)
        return result_form.build(moveaxis(y, 0, out_axes) if out_axes else y for y in stacked)

    return batched


def _jacobians(y: Value, xs: Sequence[Value]) -> list[Value]:
    rows = _mapped(lambda seed: gradients([y], xs, [seed], allow_unused=True), [basis(y)])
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
