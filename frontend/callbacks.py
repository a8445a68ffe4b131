"""`callback`: a Python function as a node of a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from symgrad._expressions.callee import Callee, callee_for, is_passed_as_it_is
from symgrad._expressions.control import misuse
from symgrad._expressions.lengths import Length
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.op import as_value
from symgrad.ir.ops.conversion import block_grad, zeros
from symgrad.ir.ops.sources import constant
from symgrad.ir.origin import fresh_name
from symgrad.passes.control import callback as _ops
from symgrad.symbol import StandIn, Symbol, apply, operand, value_of
from symgrad.transforms import custom_gradient


def callback(
    function: Callable[..., Any],
    result: Any,
    *args: Any,
    gradient: Callable[..., Any] | None = None,
    symbolic_gradient: Callable[..., Any] | None = None,
    vectorized: bool = False,
    name: str | None = None,
) -> Any:
    """Calls `function(*args)` on NumPy arrays, each time that the graph runs.

    The function must be pure: a call may be dropped, merged with an equal one, or repeated.

    Args:
        function: Gets a copy of each tensor among `args`, and returns an array or a tuple of them.
        result: The type of what it returns: a symbol, a tensor or an array of the same shape and
            dtype, or a pair `(shape, dtype)`. A list of those stands for several results.
        *args: Symbols, tensors and arrays. Python's numbers, strings and `None` pass as they are.
        gradient: Called as `gradient(g, out, *args)` on NumPy arrays, where `out` is the result and
            `g` its cotangent, both tuples if there are several. It returns a gradient for each of
            `args`, in which `None` means zero. It gives first derivatives alone.
        symbolic_gradient: As `gradient`, but called once, on symbols. It gives derivatives of as
            many orders as what it builds has.
        vectorized: Whether `function` and `gradient` also take a batch along a new first axis of
            every array, so that `vmap` makes one call, and not one for each row.
        name: The node's name.

    Returns:
        A symbol, or a tensor if `args` has tensors and no symbol. Several results give a tuple.

    Example:
        >>> x = sg.Tensor(np.array([1.0, 8.0]))
        >>> sg.callback(np.cbrt, x, x, gradient=lambda g, out, x: g * out / (3 * x)).data
        array([1., 2.])
    """
    if not callable(function) or isinstance(function, Symbol):
        raise TypeError(f"callback takes a function first, not {type(function).__name__}")
    if gradient is not None and symbolic_gradient is not None:
        raise TypeError("callback takes `gradient` or `symbolic_gradient`, not both")
    if not isinstance(name, str | None):
        raise TypeError(f"callback: a name is a string, not {type(name).__name__}")
    if not (tensors := [_as_tensor(x) for x in args if not is_passed_as_it_is(x)]):
        raise TypeError("callback needs a tensor among its arguments: it is a constant without one")
    is_several = isinstance(result, list | tuple) and not _is_pair(result)
    if not (types := [*result] if is_several else [result]):
        raise TypeError("callback needs at least one result")
    callee = callee_for(function, gradient, args, len(types) if is_several else None, vectorized)
    name = name or fresh_name(callee.name)
    if (rule := gradient if symbolic_gradient is None else symbolic_gradient) is None:
        return callee.packed(_called(callee, types, tensors, name, is_blocked=False))
    _check_signature(rule, len(args))

    def backward(g: Sequence[Symbol], out: Sequence[Symbol]) -> list[Any]:
        if symbolic_gradient is None:
            return _python_gradients(callee, g, out, tensors, name)
        return callee.gradients(symbolic_gradient, g, out, _symbols(map(_value, tensors), tensors))

    outputs = _called(callee, types, tensors, name, is_blocked=True)
    return callee.packed(custom_gradient(outputs, tensors, backward, name=name))


def _as_tensor(argument: Any) -> Any:
    """An array keeps its own dtype, where a bare one would take that of what it meets."""
    if isinstance(argument, Symbol | StandIn | Length):
        return argument
    if isinstance(argument, np.ndarray | np.generic | list | tuple):
        return np.asarray(argument)
    raise TypeError(
        f"callback cannot pass on a {type(argument).__name__}: bind it with functools.partial"
    )


def _value(tensor: Any) -> Value:
    if isinstance(tensor, np.ndarray):
        return constant(tensor, as_dtype(tensor.dtype))
    return as_value(operand(tensor))


def _symbols(values: Iterable[Value], tensors: Sequence[Any]) -> tuple[Symbol, ...]:
    """Python's operators on them follow NumPy if they do on any of the arguments."""
    follows = any(getattr(x, "_follows_numpy", False) for x in tensors)
    symbols = tuple(Symbol([value]) for value in values)
    for symbol in symbols:
        symbol._follows_numpy = follows
    return symbols


def _is_pair(spec: Any) -> bool:
    is_two = isinstance(spec, list | tuple) and len(spec) == 2
    return is_two and isinstance(spec[1], str | np.dtype | type | None)


def _model(spec: Any, arguments: Sequence[Value]) -> Value:
    """A value of the type that the user has declared."""
    if isinstance(spec, Symbol | StandIn):
        return value_of(spec)
    if not _is_pair(spec) and not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise TypeError(
            "callback: a result is declared by a tensor of the same type or by (shape, dtype),"
            f" not by {spec!r:.60}"
        )
    shape, dtype = spec if _is_pair(spec) else (spec.shape, spec.dtype)
    if shape is None or dtype is None:
        raise misuse("callback", "a result needs a shape and a dtype, or a symbol that is like it")
    lengths = [
        _length(n, arguments) for n in (shape if isinstance(shape, list | tuple) else [shape])
    ]
    return value_of(apply(zeros, ((*lengths,), dtype), {}))


def _length(length: Any, arguments: Sequence[Value]) -> Any:
    """A name stands for the arguments' axis that has it."""
    if isinstance(length, Length) or not isinstance(length, str | None):
        return length
    for known in (n for x in arguments for n in Symbol([x]).shape or ()):
        if isinstance(known, str) and known == length:
            return known
    problem = f"no argument has a length called {length!r}: write it as x.shape[axis]"
    raise misuse("callback", problem)


def _check_signature(rule: Callable[..., Any], count: int) -> None:
    try:
        inspect.signature(rule).bind(*range(2 + count))
    except TypeError as problem:
        raise TypeError(f"callback: a gradient is called with (g, out, *args): {problem}") from None
    except ValueError:  # a built-in with no signature
        pass


@also_on_tensors("callback")
def _called(
    callee: Callee, types: Sequence[Any], tensors: Sequence[Any], name: str, is_blocked: bool
) -> tuple[Symbol, ...]:
    arguments = [*map(_value, tensors)]
    models = [_model(spec, arguments) for spec in types]
    attrs = {"function": callee.value, "count": len(models)}
    node = _ops.callback.build(_ops.callback.signature.bind(([*models, *arguments],), attrs), name)
    return _symbols(map(block_grad, node.outputs) if is_blocked else node.outputs, tensors)


def _python_gradients(
    callee: Callee, g: Sequence[Symbol], out: Sequence[Symbol], tensors: Sequence[Any], name: str
) -> list[Symbol]:
    op, operands = _ops.callback_derivative, [*map(_value, (*g, *out, *tensors))]
    attrs = {"function": callee.pullback, "seeds": len(g), "count": len(tensors)}
    return [Symbol([y]) for y in op.build(op.signature.bind((operands,), attrs), name).outputs]
