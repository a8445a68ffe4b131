"""Runs a function on stand-ins for its arguments, and reports what it did."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

from symgrad._expressions import pytrees
from symgrad._jit.effects import Effects
from symgrad._jit.packages import is_users
from symgrad._jit.places import Derived, Item
from symgrad._jit.recording import Recording
from symgrad.eager import modes
from symgrad.ir.graph import Value, next_serial
from symgrad.ir.streams import PROCESS
from symgrad.nn.registry import REGISTRY
from symgrad.nn.scopes import CURRENT
from symgrad.symbol import Symbol

_NEEDS_ELEMENTS = re.compile(
    r"no truth value|no elements|(not '?|^'|passed to )(Symbol|Traced|_Comparison)"
)
_FOR_ARRAYS = (
    "A NumPy array cannot hold a traced value or be indexed by one: make it with symgrad.numpy, as"
    " in symgrad.numpy.zeros(3), symgrad.numpy.array([x, y]) or symgrad.numpy.asarray(table)[i]."
)
_FOR_PYTHON = (
    "jit runs a function once, on symbols that stand for any arguments, so Python cannot branch on"
    " a traced value, count by it or convert it. Use sym.cond or sym.where for `if`, and"
    " sym.while_loop or sym.fori_loop for a loop. Return what you want to print or convert. An"
    " argument that is to decide the code goes in static_argnames."
)


def run(
    function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], recording: Recording
) -> tuple[Any, Effects]:
    conversions, start, watcher = modes.Conversions(), next_serial(), recording.watcher
    seedings, older = PROCESS.seedings, {w._parameter for w in [*REGISTRY.weights.values()]}
    settings = {"capture": recording, "recording": recording, "conversions": conversions}
    try:
        with modes.changed(**settings), watcher.following_calls(sys._getframe()):
            result = function(*args, **kwargs)
        for tensor, origin in conversions:
            recording.read(tensor, origin)
    except BaseException as problem:
        Effects(recording)  # which takes the traced values out of the program's state
        if advice := _advice_on(problem):
            problem.args = ("\n".join([f"{problem}{_users_line(problem)}", *advice]),)
        raise
    if PROCESS.seedings != seedings:
        watcher.volatile.append("the generator behind sg.seed")
    if watcher.has_seen("get_parameters"):
        weights = [*REGISTRY.weights.values()]
        watcher.read(Derived, REGISTRY.weights, len, "the list of all weights")
        watcher.watch(weights, "nn.get_parameters()")
        if any(w._parameter not in older for w in weights):
            watcher.volatile.append("the list of all weights")
    for module in watcher.modules:
        if module._record.serial > start and module._record.name:  # it finds its weights by name
            watcher.read(Derived, CURRENT, type(CURRENT).get, "the parameter scope")
            for weight in module._record.weights.values():
                watcher.read(Item, REGISTRY.weights, weight.name, f"the weight {weight.name!r}")
    return result, Effects(recording)


def _advice_on(problem: BaseException | None) -> list[str]:
    """For an error from code that needs the elements of a traced value."""
    if isinstance(problem, ValueError) and "with a sequence" in str(problem):  # `array[i] = x`
        return [_FOR_ARRAYS] if _advice_on(problem.__cause__) else []
    if not isinstance(problem, TypeError) or not _NEEDS_ELEMENTS.search(str(problem)):
        return []
    names = [frame.f_code.co_name for frame, _ in traceback.walk_tb(problem.__traceback__)]
    return [_FOR_ARRAYS, _FOR_PYTHON] if names[-1:] == ["__array__"] else [_FOR_PYTHON]


def _users_line(problem: BaseException) -> str:
    frames = [x for x in traceback.walk_tb(problem.__traceback__) if is_users(x[0])]
    lines = traceback.StackSummary.extract(iter(frames[-1:]))
    return "".join(f"\n  at {x.filename}:{x.lineno}: {x.line}" for x in lines)


def contents_of(argument: Any) -> list[Any]:
    """What a stand-in holds, by which a write into it is noticed."""
    return [x._values[0] if isinstance(x, Symbol) else x for x in pytrees.flatten(argument)[0]]


def was_written(argument: Any, before: list[Any], returned: set[Value]) -> bool:
    """Whether the function wrote into an argument, and does not return what it wrote."""
    now, old = contents_of(argument), set(map(id, before))
    new = [leaf for leaf in now if id(leaf) not in old]
    return len(now) < len(before) or not all(isinstance(x, Value) and x in returned for x in new)
