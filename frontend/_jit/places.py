"""Places: the mutable spots of a program's heap, each with the value that it had before a trace."""

from __future__ import annotations

import keyword
import pickle
from collections.abc import Mapping
from operator import is_
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from symgrad._jit.guards import ATOMS, Guards, Outdated, same

MISSING: Any = type("Missing", (), {})()
_MOST_UNROLLED = 256


class Place:
    can_be_set = False

    def __init__(self, holder: Any, key: Any, label: str) -> None:
        self.holder, self.key, self.label = holder, key, label
        self.before = self.get()
        self.is_read = self.is_stored = False
        self.is_tally = False
        """Whether the traced code counts or appends here."""

    def get(self) -> Any:
        raise NotImplementedError

    def set(self, value: Any) -> None:
        raise NotImplementedError

    def is_unchanged(self) -> bool:
        return same(self.get(), self.before)

    def source(self, guards: Guards) -> str:
        """An expression for `get()`."""
        return f"{guards.constant(self)}.get()"

    def condition(self, guards: Guards) -> str:
        """An expression for `is_unchanged()`."""
        return guards.is_same(self.source(guards), self.before)

    def guard(self, guards: Guards) -> None:
        may_return = self.can_be_set and isinstance(self.before, ATOMS)  # as a flag does
        reason = (str if may_return else Outdated)(f"{self.label} has changed")
        guards.require(self.condition(guards), reason)


class Item(Place):
    """An entry of a dict or a list. A global is one."""

    can_be_set = True

    def get(self) -> Any:
        if isinstance(self.holder, Mapping):
            return self.holder.get(self.key, MISSING)
        is_there = -len(self.holder) <= self.key < len(self.holder)
        return self.holder[self.key] if is_there else MISSING

    def set(self, value: Any) -> None:
        if value is MISSING:
            self.holder.pop(self.key, None)
        else:
            self.holder[self.key] = value

    def source(self, guards: Guards) -> str:
        if self.before is MISSING or type(self.holder) not in (dict, list):
            return super().source(guards)
        return f"{guards.constant(self.holder)}[{self.key!r}]"


class Attribute(Place):
    """An attribute of an instance or a class, as it is stored: no property is run."""

    can_be_set = True

    def get(self) -> Any:
        holder, inherited = self.holder, self._inherited()
        if isinstance(holder, type):
            return inherited
        if isinstance(inherited, MemberDescriptorType):
            return getattr(holder, self.key, MISSING)
        return own_attributes(holder).get(self.key, inherited)

    def _inherited(self) -> Any:
        lineage = (self.holder if isinstance(self.holder, type) else type(self.holder)).__mro__
        return next((vars(x)[self.key] for x in lineage if self.key in vars(x)), MISSING)

    def set(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, type) or isinstance(self._inherited(), MemberDescriptorType):
            delattr(holder, self.key) if value is MISSING else setattr(holder, self.key, value)
        elif value is MISSING or value is self._inherited():
            vars(holder).pop(self.key, None)
        else:
            vars(holder)[self.key] = value

    def source(self, guards: Guards) -> str:
        name, inherited = self.key, self._inherited()
        if self.before is MISSING or not name.isidentifier() or keyword.iskeyword(name):
            return super().source(guards)
        is_plain = isinstance(inherited, MemberDescriptorType) or not hasattr(inherited, "__get__")
        if is_plain:
            return f"{guards.constant(self.holder)}.{name}"
        is_method = type(inherited) is FunctionType and not isinstance(self.holder, type)
        if is_method and self.before is inherited:
            return f"{guards.constant(self.holder)}.{name}.__func__"
        if not isinstance(self.holder, type) and name in (own := vars(type(self.holder))):
            shadowing = guards.constant(own_attributes(self.holder))
            return f"{shadowing}.get({name!r}, {guards.constant(own)}[{name!r}])"
        return super().source(guards)


def own_attributes(holder: Any) -> Mapping[str, Any]:
    """`vars(holder)`, or nothing if it has only slots. No `__getattr__` is asked."""
    has_dict = any("__dict__" in vars(kind) for kind in type(holder).__mro__)
    return vars(holder) if has_dict or type(holder).__name__ == "_local" else {}


class ClosureCell(Place):
    can_be_set = True

    def get(self) -> Any:
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        if value is MISSING:
            del self.holder.cell_contents
        else:
            self.holder.cell_contents = value

    def source(self, guards: Guards) -> str:
        if self.before is MISSING:
            return super().source(guards)
        return f"{guards.constant(self.holder)}.cell_contents"


class Contents(Place):
    """All that a dict, a list, a set or a deque holds. Its value is a shallow copy."""

    def __init__(self, holder: Any, key: Any, label: str) -> None:
        super().__init__(holder, key, label)
        self.can_be_set = isinstance(holder, dict | list)

    def get(self) -> Any:
        return dict(self.holder) if isinstance(self.holder, Mapping) else list(self.holder)

    def set(self, value: Any) -> None:
        self.holder.clear()
        if hasattr(self.holder, "update"):
            self.holder.update(value)
        else:
            self.holder.extend(value)

    def is_unchanged(self) -> bool:
        now, before = self.holder, self.before
        if len(now) != len(before):
            return False
        if type(before) is list:
            return all(map(is_, now, before)) or all(map(same, now, before))
        return all(map(same, now, before)) and all(map(same, now.values(), before.values()))

    def condition(self, guards: Guards) -> str:
        thorough = f"{guards.constant(self)}.is_unchanged()"
        now, before = guards.constant(self.holder), self.before
        if len(before) > _MOST_UNROLLED or type(self.holder) not in (dict, list):
            return thorough
        if type(before) is list:
            frame, items = f"len({now}) == {len(before)}", [*enumerate(before)]
        elif all(type(key) is str for key in before):
            frame, items = f"[*{now}] == {guards.constant([*before])}", [*before.items()]
        else:
            return thorough
        identical = (f"{now}[{key!r}] is {guards.constant(item)}" for key, item in items)
        return f"{' and '.join([frame, *identical])} or {thorough}"


class Derived(Place):
    """What the function `key` finds in the holder, such as an array's type."""

    def get(self) -> Any:
        return self.key(self.holder)

    def source(self, guards: Guards) -> str:
        return f"{guards.constant(self.key)}({guards.constant(self.holder)})"


class Elements(Place):
    """The bytes of the array that the function `key` finds in the holder."""

    def get(self) -> Any:
        array = self.key(self.holder)
        return array.shape, array.dtype, bytearray(array.tobytes())

    def is_unchanged(self) -> bool:
        array, (shape, dtype, snapshot) = self.key(self.holder), self.before
        if array.shape != shape or array.dtype != dtype:
            return False
        return snapshot.__eq__(array if array.flags.c_contiguous else array.tobytes()) is True

    def condition(self, guards: Guards) -> str:
        return f"{guards.constant(self)}.is_unchanged()"


class GeneratorState(Place):
    """Only a draw during the trace matters, and not one between calls."""

    def get(self) -> Any:
        return pickle.dumps(self.holder)

    def guard(self, guards: Guards) -> None:
        pass


def is_read_only(array: Any) -> bool:
    """Whether an array cannot be written, itself or through the one that owns its memory."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    try:
        return array is None or memoryview(array).readonly
    except TypeError:
        return False
