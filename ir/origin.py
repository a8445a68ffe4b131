"""Where a node came from. Whatever a pass derives from a node inherits its origin."""

from __future__ import annotations

import enum
import itertools
import linecache
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from types import FrameType, ModuleType
from typing import Any, NamedTuple, Self


class AutoName(str):
    """A generated name. It depends on what was built before, so it is never printed."""

    __slots__ = ()


class Phase(enum.Enum):
    """Whether a node computes the user's expression or a gradient."""

    forward = "forward"
    backward = "backward"
    """Derived by the gradient pass."""
    custom_backward = "custom_backward"
    """Written by the user, as the rule of a `custom_gradient`."""


class _CallSite(NamedTuple):
    operator: str
    name: str
    file: str
    line: int


class Origin(_CallSite):
    """The call in the user's program that a node stems from, and the node's phase.

    Equality ignores the phase, so a gradient's nodes can be grouped with their forward call.
    """

    phase = Phase.forward
    _forward: Origin | None = None

    @property
    def forward(self) -> Origin:
        """The origin, the very object, from which `in_phase` derived this one."""
        return self._forward or self

    def in_phase(self, phase: Phase) -> Origin:
        if phase is self.phase:
            return self
        if phase is Phase.forward:
            return self.forward
        derived = type(self)(*self)
        vars(derived).update(vars(self), phase=phase, _forward=self.forward)
        return derived

    @property
    def path(self) -> str:
        """Where this process finds the file."""
        return self.file

    @property
    def place(self) -> str:
        """`file:line` without folders, for output that may be shared with others."""
        return f"{_file_name(self.file)}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def record(self) -> list[Any]:
        """What files and pickles hold: no folder, and a checksum in place of the line's text."""
        _recorded_paths.pop(self.file, None)
        _recorded_paths[self.file] = None
        return [self.operator, self.name, _file_name(self.file), self.line, _checksum(self.source)]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.phase is not Phase.forward:
            return Origin.in_phase, (self.forward, self.phase)
        return recorded_origin, (self.record(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __str__(self) -> str:
        place = f"{self.operator} {self.name!r} at {self.path}:{self.line}"
        return f"{place}: {source}" if (source := self.source) else place


class _RecordedOrigin(Origin):
    """An origin from a file or a pickle. It quotes a local line only if the checksum matches."""

    checksum: int

    def _found(self) -> tuple[str, str]:
        modules = [module for module in [*sys.modules.values()] if type(module) is ModuleType]
        name = _file_name(self.file)
        recorded = [*_recorded_paths][::-1]
        for path in (self.file, *recorded, *(vars(module).get("__file__") for module in modules)):
            if isinstance(path, str) and path.endswith(name) and _file_name(path) == name:
                is_readable = path in linecache.cache or os.path.isfile(path)
                text = linecache.getline(path, self.line).strip() if is_readable else ""
                if text and _checksum(text) == self.checksum:
                    return path, text
        return self.file, ""

    @property
    def path(self) -> str:
        return self._found()[0]

    @property
    def source(self) -> str:
        return self._found()[1]

    def record(self) -> list[Any]:
        return [self.operator, self.name, _file_name(self.file), self.line, self.checksum]


def recorded_origin(data: Any) -> Origin:
    match data:
        case [str(operator), str(name), str(file), int(line), int(checksum)]:
            origin = _RecordedOrigin(operator, name, file, line)
            origin.checksum = checksum
            return origin
    raise ValueError(f"{data!r:.60} is not a place in a program")


def without_folders(message: str) -> str:
    """An error's message, with only the file's name in each origin that it quotes."""
    return re.sub(r"""(?m)(?<=['"] at ).*?[\\/](?=[^\\/\n]*:\d+(:|$))""", "", message)


def _file_name(path: str) -> str:
    """By either separator, since a graph may come from another system."""
    return path.replace("\\", "/").rpartition("/")[2]


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


_recorded_paths: dict[str, None] = {}
"""The files whose lines this process has recorded, the latest last."""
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
