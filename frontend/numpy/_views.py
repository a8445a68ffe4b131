"""NumPy's views. Here a view is a new array, linked to its base so that writes reach both."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from symgrad.numpy._core import Array, ArrayLike
from symgrad.symbol import Symbol


class Link(NamedTuple):
    """The view is `read(base)`, and `base[key] = undo(view)` stores it."""

    base: Array
    read: Callable[[Array], Array]
    undo: Callable[[Array], Array] | None
    """`None` if NumPy's view is read-only."""
    key: Any
    keeps_order: bool
    """Whether the view would be contiguous in NumPy if its base is."""


def view(
    base: ArrayLike,
    read: Callable[[Array], Array],
    undo: Callable[[Array], Array] | None,
    key: Any = ...,
    keeps_order: bool = False,
) -> Array:
    """`read(base)`, as a view."""
    return linked(read(base), Link(base, read, undo, key, keeps_order))


def linked(result: Array, link: Link) -> Array:
    """Only an array that follows NumPy can change, so only that has views."""
    if getattr(base := link.base, "_follows_numpy", False):
        result._link = link
        if not hasattr(base, "_views"):
            base._views = weakref.WeakValueDictionary()
        if isinstance(result, Symbol) == isinstance(base, Symbol):  # else it holds a constant
            base._views[id(result)] = result
    return result


def needs_rank(_: Array) -> Array:
    """The `undo` of what is a view or a scalar, depending on a rank that is not known."""
    raise TypeError("to write through x[i], declare the inputs' shapes, or write x[i, j] = value")


def link_of(x: ArrayLike) -> Link | None:
    return getattr(x, "_link", None)


def unlink(x: Array) -> None:
    """Makes a view an array of its own."""
    x._link.base._views.pop(id(x), None)
    del x._link


def views_of(x: Array) -> list[weakref.ref[Array]]:
    views: list[weakref.ref[Array]] = x._views.valuerefs() if hasattr(x, "_views") else []
    return views


def is_contiguous(x: ArrayLike) -> bool:
    while link := link_of(x):
        if not link.keeps_order:
            return False
        x = link.base
    return True
