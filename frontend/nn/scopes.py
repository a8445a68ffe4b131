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
    """A `with` block in which the names of weights start with `name` and a slash. Blocks nest.

    Example:
        >>> with nn.parameter_scope("encoder"):
        ...     nn.Dense(2, name="fc", input_size=3).params["weight"].name
        'encoder/fc/weight'
    """
    module, levels = CURRENT.get()
    token = CURRENT.set(NameScope(module, join(levels, checked_name(name))))
    try:
        yield
    finally:
        CURRENT.reset(token)


def get_parameters(trainable_only: bool = True) -> dict[str, Weight]:
    """A dict of the current scope's weights in the order of their making, keyed relative to it.

    Turning `trainable_only` off adds state and frozen weights.

    Example:
        >>> with nn.parameter_scope("encoder"):
        ...     layer = nn.Dense(2, name="fc", input_size=3)
        ...     list(nn.get_parameters())
        ['fc/weight', 'fc/bias']
    """
    weights = dict(as_stored(below(CURRENT.get().path, REGISTRY.weights).items()))
    return {
        key: weight for key, weight in weights.items() if weight.trainable or not trainable_only
    }


def clear_parameters() -> None:
    """Forgets the weights and names of the current scope. Layers keep those that they have."""
    REGISTRY.clear(CURRENT.get().path)
