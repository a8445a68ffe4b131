"""Derivatives of functions, built from those of values.

Outside a trace the function runs on eager tensors, so it may branch on their values.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from symgrad._expressions import pytrees
from symgrad._expressions.lengths import Length
from symgrad._expressions.numbers import strongly_typed
from symgrad.eager import calls, modes
from symgrad.eager.backward_pass import gradient_paths
from symgrad.eager.lifting import GradientBesideSymbol, lifted
from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.ops.arithmetic import copy
from symgrad.symbol import Symbol, block_if_no_grad

ArgNums: TypeAlias = int | Sequence[int]
Derive: TypeAlias = Callable[[Any, Any], Any]
"""From a function's result, and the pytree that it was computed from, to a derivative."""


def is_function(candidate: Any) -> bool:
    return callable(candidate) and not isinstance(candidate, Symbol)


def argnums_given(
    name: str, first: Any, second: Any, argnums: ArgNums | None, has_aux: bool
) -> ArgNums | None:
    """For a call on a function, its `argnums`, which may come `second`. Otherwise `None`."""
    if not is_function(first):
        if second is None or argnums is not None or has_aux:
            raise TypeError(
                f"{name} takes a function, with argnums and has_aux, or else a result and what it"
                " was computed from"
            )
        return None
    if second is not None and argnums is not None:
        raise TypeError(f"{name} was given argnums twice")
    return next((given for given in (second, argnums) if given is not None), 0)


def derivative_of(
    name: str,
    function: Callable[..., Any],
    argnums: ArgNums,
    has_aux: bool,
    derive: Derive,
    with_value: bool = False,
) -> Callable[..., Any]:
    """A function that gives `derive` of the result of `function`, by the arguments `argnums`."""
    if not is_function(function):
        raise TypeError(f"{name} takes a function, not {type(function).__name__}")
    listed: list[Any] = [*argnums] if isinstance(argnums, tuple | list) else [argnums]
    if not listed or not all(type(position) is int for position in listed):
        raise TypeError(f"{name}: argnums is a position or a tuple of them, not {argnums!r}")

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(name, listed, len(args))

        def run(stand_in: Callable[[Any], Any], is_eager: bool) -> Any:
            given, conversions = [*args], modes.Conversions()
            for at in positions:
                given[at] = _stand_ins(name, args[at], stand_in)
            passed = [
                pytrees.mapped(_alias, x) if at in positions else x for at, x in enumerate(given)
            ]
            with modes.changed(**{"conversions": conversions} if is_eager else {}):
                returned = function(*passed, **kwargs)
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError(f"{name}: with has_aux, the function must return a pair (y, aux)")
            inputs = tuple(pytrees.mapped(_weights_or_itself, given[at]) for at in positions)
            _check_conversions(name, conversions, inputs)
            result = _as_results(returned[0] if has_aux else returned, is_eager)
            found = derive(result, inputs if isinstance(argnums, tuple | list) else inputs[0])
            if with_value:
                return (result, returned[1]) if has_aux else result, found
            return (found, returned[1]) if has_aux else found

        return _in_kind(run, pytrees.flatten((args, kwargs))[0])

    return derivative


def _in_kind(run: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    """Runs on symbols or on tensors, and gives the kind that the arguments' `leaves` are."""
    mode = modes.current()
    if mode.capture is None and not any(isinstance(x, Symbol | Length) for x in leaves):
        try:
            with modes.changed(auto_forward=mode.auto_forward is not False, no_grad=False):
                results = run(_as_tensor, True)
        except GradientBesideSymbol:
            pass  # the function closes over a symbol
        else:
            if mode.auto_forward is None and not any(isinstance(x, Tensor) for x in leaves):
                return as_arrays(results)
            return pytrees.mapped(_detached, results) if mode.no_grad else results
    with modes.changed(capture=mode.capture or lifted, no_grad=False):
        results = run(_as_symbol, False)
    return pytrees.mapped(_detached, results) if mode.no_grad else results


def as_arrays(tree: Any) -> Any:
    return pytrees.mapped(lambda x: x._read().copy() if isinstance(x, Tensor) else x, tree)


def _positions(name: str, listed: Sequence[int], count: int) -> list[int]:
    for position in listed:
        if not -count <= position < count:
            problem = f"{name} is by argument {position}, but {count} were passed by position"
            raise TypeError(problem)
    if len(positions := [*dict.fromkeys(at % count for at in listed)]) < len(listed):
        raise InputError(f"{name}: argnums {tuple(listed)} names an argument twice")
    return positions


def _is_model(leaf: Any) -> bool:
    return hasattr(type(leaf), "named_parameters")


def _weights_or_itself(leaf: Any) -> Any:
    return leaf.named_parameters() if _is_model(leaf) else leaf


def _stand_ins(name: str, tree: Any, stand_in: Callable[[Any], Any]) -> Any:
    """Each leaf is copied, so that the function's other uses of it count as constants."""

    def one(leaf: Any) -> Any:
        if _is_model(leaf):
            return leaf
        is_ours = isinstance(leaf, Symbol | Tensor)
        dtype = leaf.dtype if is_ours else np.asarray(leaf).dtype
        if dtype is not None and dtype.kind == "O":
            problem = f"{name} cannot look into a {type(leaf).__name__}"
            raise TypeError(f"{problem}: keep arrays in {pytrees.CONTAINERS}")
        if dtype is not None and (dtype.kind in "biuSU" or not as_dtype(dtype).is_float):
            kind = dtype if is_ours or hasattr(leaf, "dtype") else type(leaf).__name__
            raise TypeError(
                f"{name} differentiates by floats, not by {kind}: write 1.0 for 1, give an array a"
                " float dtype, or pick another argument with argnums"
            )
        result = stand_in(leaf)
        result._follows_numpy = leaf._follows_numpy if is_ours else True
        return result

    leaves, structure = pytrees.flatten_operands(tree)
    return structure.unflatten(map(one, leaves))


def _alias(leaf: Any) -> Any:
    """Another object for the same value, so that `x[0] = 1` does not replace the input itself."""
    if not getattr(leaf, "_follows_numpy", False):
        return leaf
    alias = Symbol(leaf._values) if isinstance(leaf, Symbol) else calls.view(leaf, leaf.shape)
    alias._follows_numpy = True
    return alias


def _as_symbol(leaf: Any) -> Symbol:
    return Symbol([copy(strongly_typed(leaf))])


def _as_tensor(leaf: Any) -> Tensor:
    tensor: Tensor = calls.apply(copy, (leaf,), {}) if isinstance(leaf, Tensor) else Tensor(leaf)
    return tensor.apply(need_grad=True)  # so that NumPy's functions keep its gradient


def _as_results(tree: Any, is_eager: bool) -> Any:
    def one(leaf: Any) -> Any:
        if isinstance(leaf, Symbol) and is_eager:
            raise GradientBesideSymbol
        if isinstance(leaf, Tensor if is_eager else Symbol):
            return leaf
        return Tensor(leaf) if is_eager else Symbol([strongly_typed(leaf)])

    leaves, structure = pytrees.flatten_operands(tree)
    return structure.unflatten(map(one, leaves))


def _detached(leaf: Any) -> Any:
    if isinstance(leaf, Symbol):
        return block_if_no_grad(leaf)
    return leaf.unlinked(False) if isinstance(leaf, Tensor) else leaf


def _check_conversions(name: str, conversions: modes.Conversions, inputs: Any) -> None:
    """Refuses `math.sin(x)` and its kin, which would silently count as constants."""
    wanted = set(pytrees.flatten(inputs)[0]) if conversions else set()
    for tensor, origin in conversions:
        is_open = tensor._flag is not False and tensor._cell.dtype.is_float
        if tensor in wanted or (is_open and gradient_paths([tensor], wanted.__contains__)):
            raise TypeError(
                f"{name}: a tensor became a Python number or a NumPy array here, which drops its"
                " gradient: use symgrad.numpy, also for array and zeros, or the tensor's data if"
                f" that is meant\n  {origin}"
            )


def check_scalar(name: str, result: Any) -> None:
    if not isinstance(result, Symbol | Tensor):
        advice = "return one scalar, or with has_aux=True a pair (scalar, anything)"
        raise TypeError(f"{name}: the function returns a {type(result).__name__}: {advice}")
    if result.shape not in (None, ()):
        advice = "sum it, or use jacobian or vmap"
        raise TypeError(f"{name} needs a scalar result, not one of shape {result.shape}: {advice}")
    if result.dtype is not None and result.dtype.kind != "f":
        raise TypeError(f"{name} needs a real float result, not one of {result.dtype}")
