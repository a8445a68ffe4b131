"""Where a node came from. Whatever a pass derives from a node inherits its origin."""

from __future__ import annotations

import itertools
import linecache
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class AutoName(str):
    """A name that nobody chose. It depends on what was built before, so it is never printed."""

    __slots__ = ()


class MadeName(str):
    """That of a parameter which an operator without a name made, as in `dense0_weight`."""

    __slots__ = ()


class Origin(NamedTuple):
    """The call in the user's program that a node stems from."""

    operator: str
    name: str
    file: str
    line: int

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        place = f"{self.operator} {self.name!r} at {self.file}:{self.line}"
        return f"{place}: {source}" if (source := self.source) else place


_counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
_reserved: set[str] = set()
_inherited: ContextVar[tuple[str, Origin] | None] = ContextVar("inherited", default=None)


def fresh_name(operator: str) -> AutoName:
    while (name := f"{operator}{next(_counters[operator])}") in _reserved:
        pass
    return AutoName(name)


def reserve_names(names: Iterable[str]) -> None:
    """Keeps `fresh_name` from giving out again what another process has given out."""
    _reserved.update(name for name in names if isinstance(name, AutoName))


def suffixed(name: str, suffix: str) -> str:
    return type(name)(name + suffix)


class inheriting:
    """Within this block, new nodes take the given name and origin."""

    def __init__(self, name: str, origin: Origin) -> None:
        self._identity = name, origin

    def __enter__(self) -> None:
        self._token = _inherited.set(self._identity)

    def __exit__(self, *_: object) -> None:
        _inherited.reset(self._token)


def identify(operator: str, name: str | None) -> tuple[str, Origin]:
    """The name and origin of a node that is being built now."""
    if inherited := _inherited.get():
        return inherited if name is None else (name, inherited[1])
    if name is None:
        name = fresh_name(operator)
    frame, _ = user_frame()
    return name, Origin(operator, name, frame.f_code.co_filename, frame.f_lineno)


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame that is not symgrad's, and the caller's `stacklevel` for it."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and _is_ours(frame):
        frame, level = frame.f_back, level + 1
    return frame, level


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "symgrad"
