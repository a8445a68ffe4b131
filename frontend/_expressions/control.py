"""Loops and branches. Each function that is passed in is called once, to build a graph."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad._expressions.expression import Expression
from symgrad._expressions.lengths import Length
from symgrad._expressions.numbers import as_number, strongly_typed
from symgrad._expressions.pytrees import PyTree
from symgrad.eager.tracing import also_on_tensors, on_arrays
from symgrad.ir.body import Body, Trace, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, graph_error
from symgrad.ir.ops.conversion import cast, ensure_like, zeros
from symgrad.ir.ops.sources import constant
from symgrad.ir.origin import AutoName, identify, inheriting
from symgrad.ir.types import TensorType
from symgrad.passes.control import cond as _cond
from symgrad.passes.control import scan as _scan
from symgrad.passes.control import while_loop as _while
from symgrad.symbol import Symbol, apply, value_of


@also_on_tensors("scan", is_control_flow=True)
def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Runs `carry, y = fn(carry, x)` for each row of `xs`, as one compiled loop.

    Args:
        fn: The body, which is called once to build a graph. It may use outer symbols, which get
            gradients. The carry keeps its structure, shapes and dtypes.
        init: The first carry. Like `xs` and `y`, it is a symbol, a pytree of them or `None`.
        xs: What to loop over, along axis 0.
        length: The number of iterations, which is needed without `xs`.
        reverse: Whether to start from the last row.
        name: The name of the node.

    Returns:
        The last carry, and the `y` of each row, stacked along axis 0.

    Example:
        >>> sym.scan(lambda total, x: (total + x, total), sg.Tensor(0), sg.Tensor([1, 2, 3]))
        (Tensor(6, int64), Tensor([0, 1, 3], int64))
    """
    carry_form, initial = PyTree.of(init)
    row_form, stacks = PyTree.of(xs)
    if length is None and not stacks:
        raise misuse("scan", "needs xs or a length")
    if not isinstance(length, Length):
        _check_count("scan", "length", length)
    if any(stack.type.shape == () for stack in stacks):
        raise misuse("scan", "a scalar has no rows; a list is several sequences, and an array one")
    # An open length is that of one more sequence, which the body does not read.
    counter = value_of(apply(zeros, (length, "bool"), {})) if isinstance(length, Length) else None
    trace = Trace()
    carried = list(map(stand_in, initial))
    rows = [stand_in(stack, row=True) for stack in stacks]
    returned = fn(carry_form.build(carried), row_form.build(rows))
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise misuse("scan", "fn must return a pair (carry, y), where either may be None")
    y_form, ys = PyTree.of(returned[1])
    following = _next_carry("scan", returned[0], carry_form, carried)
    if counter is not None:
        stacks, rows, length = [*stacks, counter], [*rows, stand_in(counter, row=True)], None
    (body,), outer, stateful = trace.close(Body((*carried, *rows), (*following, *ys)))

    count = len(carried)
    parameters = _moved(body.parameters, count, len(rows), stateful)
    body = Body(parameters, _moved(body.results, count, len(ys), stateful))
    operands = _moved([*initial, *stacks, *outer], count, len(rows), stateful)
    if not body.results:
        return None, None
    if not operands:  # a node needs an input, though here the body reads none
        operands, body = (constant(False),), Body((placeholder(TensorType()),), body.results)
    attrs = {
        "carries": count + stateful,
        "scanned": len(rows),
        "length": length,
        "reverse": reverse,
    }
    results = _results(_scan.scan, operands, name, bodies=(body,), stateful=stateful, **attrs)
    return carry_form.build(results[:count]), y_form.build(results[count:])


@also_on_tensors("cond", is_control_flow=True)
def cond(
    pred: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], name: str | None = None
) -> Any:
    """Runs one of two branches, chosen by a computed value.

    What the branches build runs inside them. Symbols that they merely use are computed beforehand.

    Args:
        pred: A scalar, which is true if it is non-zero.
        if_true: A function of no arguments, which is called once to build a graph.
        if_false: Another, whose results have the same shapes and dtypes.
        name: The name of the node.

    Returns:
        The results of the chosen branch. The other does not run.

    Example:
        >>> x = sg.Tensor(-3.0)
        >>> float(sym.cond(x > 0, lambda: x, lambda: -x))
        3.0
    """
    if not (callable(if_true) and callable(if_false) and isinstance(name, str | None)):
        raise TypeError("cond takes two functions of no arguments, such as `lambda: x + 1`")
    predicate = _single("cond", pred)
    trace = Trace()
    (form, first), (other_form, second) = PyTree.of(if_true()), PyTree.of(if_false())
    if not first or str(form) != str(other_form):
        raise misuse("cond", f"the branches give {form} and {other_form}")
    sides = (first, second), (second, first)
    functions = [Body((), tuple(map(_yielding, mine, theirs))) for mine, theirs in sides]
    bodies, outer, stateful = trace.close(*functions)
    return form.build(
        _results(_cond.cond, [predicate, *outer], name, bodies=(*bodies,), stateful=stateful)
    )


@also_on_tensors("while_loop", is_control_flow=True)
def while_loop(
    cond_fn: Callable[[Any], Any],
    body_fn: Callable[[Any], Any],
    init: Any,
    max_iterations: int | None = None,
    name: str | None = None,
) -> Any:
    """Replaces `value` by `body_fn(value)` for as long as `cond_fn(value)` holds.

    Each function is called once, to build a graph. A gradient keeps one copy of `value` for each
    iteration that ran.

    Args:
        cond_fn: Gives a scalar, which is true if it is non-zero.
        body_fn: Gives the next value, of the same structure, shapes and dtypes.
        init: The first value: a symbol, or a pytree of them.
        max_iterations: If given, the loop stops after so many at the latest.
        name: The name of the node.

    Returns:
        The last value.

    Example:
        >>> int(sym.while_loop(lambda n: n < 100, lambda n: 2 * n, sg.Tensor(1)))
        128
    """
    form, initial = PyTree.of(init)
    if not initial:
        raise misuse("while_loop", "needs something to carry")
    _check_count("while_loop", "max_iterations", max_iterations)
    trace = Trace()
    carried = tuple(map(stand_in, initial))
    verdict = cast(_single("while_loop", cond_fn(form.build(carried))), DType.bool)
    following = _next_carry("while_loop", body_fn(form.build(carried)), form, carried)
    (test, body), outer, stateful = trace.close(Body(carried, (verdict,)), Body(carried, following))
    if test.results[1:] != test.parameters[len(carried) :][:stateful]:
        raise misuse("while_loop", "cond_fn cannot draw random numbers or change state")
    attrs = {"bodies": (Body(test.parameters, test.results[:1]), body), "stateful": stateful}
    attrs |= {"carries": len(carried) + stateful}
    op = _while.while_loop
    if max_iterations is not None:
        op, attrs = _while.bounded_while_loop, attrs | {"max_iterations": max_iterations}
    return form.build(_results(op, [*initial, *outer], name, **attrs))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    """Replaces `value` by `body_fun(i, value)`, for each `i` in `range(lower, upper)`.

    Args:
        lower: The first `i`, a whole number.
        upper: The end of the range. If a bound is a symbol or a tensor, this is a `while_loop`,
            and else a `scan`.
        body_fun: Gives the next value, of the same structure, shapes and dtypes. It is called once.
        init_val: The first value, a pytree.

    Returns:
        The last value. From NumPy's arrays and Python's numbers alone, it is computed at once.

    Example:
        >>> int(sg.fori_loop(0, 5, lambda i, total: total + i, 0))
        10
    """
    for bound in lower, upper:
        is_array = isinstance(bound, Expression | np.ndarray)
        is_whole = is_array and (bound.dtype is None or bound.dtype.kind in "iu")
        if not (is_whole or isinstance(bound, numbers.Integral | Length)):
            raise misuse("fori_loop", f"the bounds must be whole numbers, not {bound!r}")
    return on_arrays(lambda operands: _fori_loop(body_fun, *operands), (lower, upper, init_val))


@also_on_tensors("fori_loop", is_control_flow=True)
def _fori_loop(body_fun: Callable[[Any, Any], Any], lower: Any, upper: Any, init: Any) -> Any:
    form, values = PyTree.of(init)

    def advance(carry: tuple[Symbol, Any]) -> tuple[Symbol, Any]:
        following = body_fun(as_number(value_of(carry[0])), carry[1])
        _next_carry("fori_loop", following, form, PyTree.of(carry[1])[1])
        return carry[0] + 1, following

    first = Symbol([cast(strongly_typed(lower), DType.int64)]), form.build(values)
    if isinstance(lower, numbers.Integral) and isinstance(upper, numbers.Integral):
        length: Any = max(int(upper) - int(lower), 0)
    elif isinstance(upper, Length) and isinstance(lower, numbers.Integral) and lower == 0:
        length = upper if type(upper) is not Length else None  # a formula may be negative
    else:
        length = None
    if length is None:
        return while_loop(lambda carry: carry[0] < upper, advance, first)[1]
    return scan(lambda carry, _: (advance(carry), None), first, length=length)[0][1]


def misuse(function: str, problem: str) -> GraphError:
    return graph_error(f"{function}: {problem}", identify(function, function)[1])


def _single(function: str, predicate: Any) -> Value:
    _, values = PyTree.of(predicate)
    if len(values) != 1 or values[0].type.shape not in (None, ()):
        found = ", ".join(str(value.type) for value in values)
        raise misuse(function, f"the condition must be one scalar, not ({found})")
    return values[0]


def stand_in(value: Value, row: bool = False) -> Value:
    """A body's parameter for a value, or for one row of it."""
    shape, dtype = value.type
    if row:
        shape = shape[1:] if shape else None
    return placeholder(TensorType(shape, dtype if value.literal is None else None))


def _check_count(function: str, argument: str, count: Any) -> None:
    if count is not None and not (isinstance(count, numbers.Integral) and int(count) >= 0):
        advice = "; a while_loop can stop by a symbol" if isinstance(count, Symbol | Length) else ""
        raise misuse(function, f"{argument} must be a whole number that is not negative{advice}")


def matching(
    function: str,
    what: str,
    values: Sequence[Value],
    like: Sequence[Value],
    ensure: Op = ensure_like,
) -> list[Value]:
    """Constrains each value to the type of its partner in `like`. Errors name it by `what`."""
    matched = []
    for position, pair in enumerate(zip(values, like, strict=True)):
        name, origin = identify(function, AutoName(f"{what} {position}"))
        with inheriting(name, origin):
            matched.append(ensure(*pair))
    return matched


def _next_carry(
    function: str, returned: Any, form: PyTree, carried: Sequence[Value]
) -> tuple[Value, ...]:
    returned_form, values = PyTree.of(returned)
    if str(returned_form) != str(form):
        raise misuse(function, f"{form} is carried in, but {returned_form} out")
    return tuple(matching(function, "carried value", values, carried))


def _yielding(mine: Value, theirs: Value) -> Value:
    """Types a branch's result. A literal takes the other branch's type, or else its consumer's."""
    if mine.literal is None:
        return mine
    is_plain_float = mine.ndim == 0 and mine.dtype.is_float
    if theirs.literal is not None and mine.type == theirs.type and not is_plain_float:
        return mine
    stays_as_it_is = mine.ndim > 0 or (theirs.literal is not None and theirs.ndim == 0)
    return ensure_like(mine, zeros(mine.shape if stays_as_it_is else None))


def _moved(values: Sequence[Value], carries: int, others: int, stateful: int) -> tuple[Value, ...]:
    """Reorders `(carries, others, state, rest)` to `(carries, state, others, rest)`."""
    state, rest = carries + others, carries + others + stateful
    return (*values[:carries], *values[state:rest], *values[carries:state], *values[rest:])


def _results(op: Op, operands: Sequence[Value], name: str | None, **attrs: Any) -> Sequence[Value]:
    return op.build(op.signature.bind((operands,), attrs), name).results
