"""The conditions under which a trace serves a call, compiled into one Python function."""

from __future__ import annotations

import dataclasses
import enum
import numbers
import pathlib
from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any, TypeAlias

import numpy as np

Match: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""From a call's arguments to a tuple, or else to a string that says what does not fit."""

ATOMS = (
    *(type(None), type(...), numbers.Number, str, bytes, range),
    *(np.generic, np.dtype, enum.Enum, pathlib.PurePath),
)
"""Immutable values, of which equal ones are interchangeable."""


class Outdated(str):
    """A mismatch that is unlikely to go away, so that the trace is not worth its memory."""


def same(first: Any, second: Any) -> bool:
    """Whether no program could tell the two apart, except by `is`. So 1 is not 1.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, float | complex | np.inexact):
        return bool(np.asarray(first).tobytes() == np.asarray(second).tobytes())
    if isinstance(first, (*ATOMS, MethodType, BuiltinMethodType)):
        return bool(first == second)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if dataclasses.is_dataclass(first) and type(first).__dataclass_params__.frozen:  # type: ignore[union-attr]
        names = (field.name for field in dataclasses.fields(first))
        return all(same(getattr(first, name), getattr(second, name)) for name in names)
    return False


class Guards:
    """Builds the source of a `Match`. Straight-line code checks an attribute in about 10 ns."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._bindings: list[str] = []
        self._scope: dict[str, Any] = {"same": same}
        self._names: dict[int, str] = {}

    def constant(self, value: Any) -> str:
        """An expression for this very object."""
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._scope[name] = value
        return name

    def local(self, expression: str) -> str:
        """A variable that holds the value of `expression`."""
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        self._bindings.append(self._lines[-1])
        return name

    def require(self, condition: str, otherwise: str) -> None:
        self._lines.append(f"if not ({condition}): return {self.constant(otherwise)}")

    def is_same(self, expression: str, value: Any) -> str:
        """The condition that `expression` is the `same` as `value`."""
        expected = self.constant(value)
        return f"(x := {expression}) is {expected} or same(x, {expected})"

    def compiled(self, result: str, checks: bool = True) -> Match:
        """Without `checks` it serves the traced call, which may have changed what it read."""
        body = "\n        ".join([*(self._lines if checks else self._bindings), f"return {result}"])
        source = (
            f"def match(args, kwargs):\n    try:\n        {body}\n"
            "    except (AttributeError, LookupError, ValueError, OverflowError) as problem:\n"
            "        return f'something that it read is gone or out of range ({problem!r})'"
        )
        scope = {**self._scope, "__name__": __name__}
        exec(compile(source, "<guards of a jitted function>", "exec"), scope)
        match: Match = scope["match"]
        return match
