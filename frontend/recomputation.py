"""Recomputation by hand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from symgrad.eager.calls import is_eager
from symgrad.eager.cells import tick
from symgrad.eager.recomputation import keep_only
from symgrad.ir.body import Body, Trace, one_level_deeper
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import variable
from symgrad.nesting import Nesting
from symgrad.passes.control import checkpoint as _checkpoint

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def checkpoint(fn: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A function like `fn`, whose gradient computes `fn`'s intermediates again instead of keeping
    them.

    `fn` takes any arguments, may use outer symbols, and returns a symbol or a tuple, list or dict
    of them. The second computation sees the same random draws, and changes no state. On eager
    tensors `fn` runs line by line, and its intermediates are freed when it returns.
    """
    if not callable(fn):
        raise TypeError(f"checkpoint takes a function, not {type(fn).__name__}")

    @functools.wraps(fn, updated=())  # a layer's attributes are not the wrapper's
    def checkpointed(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        trace, start = Trace(), tick()
        with one_level_deeper("checkpoint"):
            returned = fn(*args, **kwargs)
        if not is_eager([returned]):
            return cast(_Result, _enclosed(returned, trace))
        keep_only(returned, start)
        return returned

    return checkpointed


def _enclosed(returned: Any, trace: Trace) -> Any:
    """What a function returned, with all that it built since `trace` began inside one node."""
    form, values = Nesting.of(returned)
    computed = [value for value in dict.fromkeys(values) if _is_computed(value)]
    (body,), outer, stateful = trace.close(Body((), (*computed,)))
    if not outer:
        return returned
    op = _checkpoint.checkpoint
    node = op.build(op.signature.bind((outer,), {"bodies": (body,), "stateful": stateful}))
    enclosed = dict(zip(computed, node.results, strict=True))
    return form.build(enclosed.get(value, value) for value in values)


def _is_computed(value: Value) -> bool:
    return value.literal is None and value.node.op is not variable
