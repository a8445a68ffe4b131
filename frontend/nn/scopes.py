"""Scopes: the prefixes under which weights get their names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from symgrad.eager.weights import Weight
from symgrad.ir.errors import InputError
from symgrad.nn.quantised import as_stored
from symgrad.nn.registry import REGISTRY, below, join

if TYPE_CHECKING:
    from symgrad.nn.module import Module


class NameScope(NamedTuple):
    module: Module | None = None
    """The innermost running module. It reserves a path only once a weight needs one."""
    levels: str = ""
    """What `parameter_scope` has added inside it."""

    @property
    def path(self) -> str:
        return self.levels if self.module is None else join(self.module._record.path, self.levels)


TOP = NameScope()
CURRENT: ContextVar[NameScope] = ContextVar("scope", default=TOP)


def checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, not {type(name).__name__}")
    if "" in name.split("/"):
        raise InputError(f"the name {name!r} is empty, or has an empty level between slashes")
    return name


@contextlib.contextmanager
def parameter_scope(name: str) -> Iterator[None]:
    """Inside this block, `name/` goes before the names of weights. Blocks nest."""
    module, levels = CURRENT.get()
    token = CURRENT.set(NameScope(module, join(levels, checked_name(name))))
    try:
        yield
    finally:
        CURRENT.reset(token)


def get_parameters(trainable_only: bool = True) -> dict[str, Weight]:
    """The weights of the current scope in the order of their making, keyed relative to it."""
    weights = dict(as_stored(below(CURRENT.get().path, REGISTRY.weights).items()))
    return {
        key: weight for key, weight in weights.items() if weight.trainable or not trainable_only
    }


def clear_parameters() -> None:
    """Forgets the weights and names of the current scope. Layers keep those that they have."""
    REGISTRY.clear(CURRENT.get().path)
