"""Forward derivatives, whole Jacobians and Hessians, and gradients of one's own.

Like `grad`, each works before any shape is known, and they nest with it and with each other.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from symgrad._expressions import pytrees
from symgrad._expressions.control import matching, misuse, stand_in
from symgrad._expressions.differentiation import ArgNums, argnums_given, derivative_of, is_function
from symgrad._expressions.pytrees import PyTree
from symgrad.eager import derivatives, modes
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

    Args:
        ys: A pytree of symbols or tensors, or a function.
        xs: What they were computed from, or a tuple of the function's arguments.
        tangents: A direction for each of `xs`, in the same form.

    Returns:
        The derivative, in the form of `ys`. For a function, the pair `(result, derivative)`.

    Example:
        >>> y, slope = sg.jvp(lambda x: x**3, (2.0,), (1.0,))
        >>> float(y), float(slope)
        (8.0, 12.0)
    """
    if is_function(ys):
        return _jvp_of_function(ys, xs, tangents)
    if is_eager([ys, xs, tangents]):
        if not any(map(pytrees.is_nested, (ys, xs))):
            return derivatives.jvp(ys, xs, tangents)
        (outputs, structure), (inputs, given) = map(pytrees.flatten_operands, (ys, xs))
        return structure.unflatten(derivatives.jvp(outputs, inputs, given.flatten_up_to(tangents)))
    (form, outputs), (_, inputs), (_, directions) = map(PyTree.of, (ys, xs, tangents))
    if len(directions) != len(inputs):
        raise misuse("jvp", f"{len(directions)} tangents were given for {len(inputs)} inputs")
    along = matching("jvp", "tangent", directions, inputs, as_tangent)
    return form.build(push_forward(outputs, inputs, along))


def _jvp_of_function(function: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp of a function takes a tuple of its arguments, and one of tangents")
    (_, ours), (directions, theirs) = map(pytrees.flatten_operands, (primals, tangents))
    if (expected := pytrees.text_of(ours)) != pytrees.text_of(theirs):
        raise misuse(
            "jvp", f"the arguments are {expected}, but the tangents {pytrees.text_of(theirs)}"
        )

    def along(result: Any, inputs: Any) -> Any:
        (outputs, structure), (leaves, _) = pytrees.flatten(result), pytrees.flatten(inputs)
        return structure.unflatten(jvp(outputs, leaves, directions))

    # The tangents are passed too, since they have a say in the kind of the results.
    both = derivative_of("jvp", lambda given, _: function(*given), 0, False, along, with_value=True)
    return both(primals, directions)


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


@overload
def jacobian(
    y: Callable[..., Any], /, *, argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def jacobian(
    y: Callable[..., Any], argnums: ArgNums, /, *, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def jacobian(y: Any, xs: Any) -> Any: ...
def jacobian(
    y: Any, xs: Any = None, *, argnums: ArgNums | None = None, has_aux: bool = False
) -> Any:
    """The derivative of each element of a result by each of an input, of shape `y.shape + x.shape`.

    The work is one batched pass for each element of the inputs or of the results, whichever has
    fewer. On tensors it is one gradient for each element of the results.

    Args:
        y: A function, or a pytree of symbols or tensors.
        xs: The pytree that those were computed from.
        argnums: For a function, the position of the argument to differentiate by, by default 0,
            or a tuple of them.
        has_aux: Whether the function returns `(result, anything)`.

    Returns:
        The results' pytree, with that of the inputs in place of each leaf. For a function, a
        function that gives this, or with `has_aux` the pair `(this, anything)`.

    Example:
        >>> sg.jacobian(lambda x: x * x)(np.array([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    if (positions := argnums_given("jacobian", y, xs, argnums, has_aux)) is not None:
        return derivative_of("jacobian", y, positions, has_aux, _blocks)
    if is_eager([y, xs]) and not any(map(pytrees.is_nested, (y, xs))):
        return derivatives.jacobian(y, xs)
    return _blocks(y, xs)


def _blocks(y: Any, xs: Any) -> Any:
    (outputs, outer), (inputs, inner) = map(pytrees.flatten_operands, (y, xs))
    if is_eager([outputs, inputs]):
        blocks = (block for row in derivatives.jacobian(outputs, inputs) for block in row)
        marks = tuple(x._follows_numpy for x in inputs) * len(outputs)
        return PyTree(outer.compose(inner), marks).fill(blocks)
    (results, ys), (form, values) = PyTree.of(y), PyTree.of(xs)
    return results.holding(form).build(_jacobians(ys, values))


@overload
def hessian(
    y: Callable[..., Any], /, *, argnums: ArgNums = 0, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def hessian(
    y: Callable[..., Any], argnums: ArgNums, /, *, has_aux: bool = False
) -> Callable[..., Any]: ...
@overload
def hessian(y: Any, xs: Any) -> Any: ...
def hessian(
    y: Any, xs: Any = None, *, argnums: ArgNums | None = None, has_aux: bool = False
) -> Any:
    """The second derivatives of a result, of shape `y.shape + x.shape + x.shape`.

    Args:
        y: A function, or a symbol or a tensor.
        xs: The pytree that this was computed from.
        argnums: For a function, the position of the argument to differentiate by, by default 0,
            or a tuple of them.
        has_aux: Whether the function returns `(result, anything)`.

    Returns:
        A block for each pair of inputs, so that a list gives a list of lists. For a function, a
        function that gives this, or with `has_aux` the pair `(this, anything)`.

    Example:
        >>> float(sg.hessian(lambda x: x**3)(2.0))
        12.0
    """
    if (positions := argnums_given("hessian", y, xs, argnums, has_aux)) is not None:
        return derivative_of("hessian", y, positions, has_aux, _second_blocks)
    if is_eager([y, xs]) and not pytrees.is_nested(xs):
        return derivatives.hessian(y, xs)
    return _second_blocks(y, xs)


def _second_blocks(y: Any, xs: Any) -> Any:
    with modes.changed(no_grad=False):
        first = _blocks(y, xs)
    return _blocks(first, xs)


@also_on_tensors("custom_gradient")
def custom_gradient(
    output: Any, inputs: Any, backward: Callable[..., Any], name: str | None = None
) -> Any:
    """Gives a value a gradient of your own.

    Args:
        output: The value: a symbol or a tensor, or a tuple or a list of them.
        inputs: What gets the gradient, one or a list. Nothing else behind `output` gets any.
        backward: `backward(g)` returns the gradients of `inputs` from `g`, that of `output`. It is
            called once, may use outer symbols, and is itself differentiated for higher derivatives.
            If it needs a second argument, that is this function's result, which has the same custom
            gradient.
        name: The name of the node.

    Returns:
        The value of `output`. If that is a tuple or a list, so are the result and `g`.

    Example:
        >>> x = sg.Tensor(1.3)
        >>> y = sg.custom_gradient(sym.round(x), x, lambda g: g)  # straight through
        >>> float(y), float(sg.grad(y, x))
        (1.0, 1.0)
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
