"""Refuses calls of constructors that would run here, but mean something else in PyTorch."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

WIDTH_FIRST = "PyTorch's layers take the width of their input first, and symgrad's infer it"

_Init = TypeVar("_Init", bound=Callable[..., None])


class Spellings(NamedTuple):
    """The arguments to write for each of a call's two meanings."""

    pytorchs: str
    ours: str


def unambiguous(respell: Callable[..., Spellings | None]) -> Callable[[_Init], _Init]:
    """Decorates an `__init__`. `respell` takes its arguments, and gives `None` if all is well."""

    def decorate(init: _Init) -> _Init:
        @functools.wraps(init)
        def checked(self: object, *args: Any, **kwargs: Any) -> None:
            if spellings := respell(*args, **kwargs):
                name = type(self).__name__
                raise TypeError(
                    f"this call of {name} is ambiguous: {WIDTH_FIRST}. Write"
                    f" {name}({spellings.pytorchs}) for PyTorch's meaning, or else"
                    f" {name}({spellings.ours})"
                )
            init(self, *args, **kwargs)

        return cast(_Init, checked)

    return decorate


def is_width(argument: object) -> bool:
    return isinstance(argument, numbers.Integral) and int(argument) > 0
