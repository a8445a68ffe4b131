"""Schedules full garbage collections: between compiles, and before large allocations."""

import contextvars
import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from symgrad.ir.graph import next_serial

_NEVER = 1 << 30
_YOUNG = 20_000  # objects between minor collections, which find little: most of a graph lives on
_BYTES_PER_COLLECTION = 16 << 20  # to initialise as many takes longer than a collection
_BYTES_PER_NODE = 1 << 10  # with its share of statements and loops
_allocated = 0
_Result = TypeVar("_Result")


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Suspends full collections, of which a compile's many objects would trigger several."""
    thresholds = gc.get_threshold()
    if thresholds[2] == _NEVER:  # another compile is under way, and will put them back
        yield
        return
    try:
        gc.set_threshold(thresholds[0] and max(thresholds[0], _YOUNG), thresholds[1], _NEVER)
        yield
    finally:
        gc.set_threshold(*thresholds)


def make_room_for(nbytes: int) -> None:
    """Collects garbage once enough bytes of weights and graphs have been allocated.

    Dropped models and graphs are cycles, and Python's own trigger counts objects, not bytes.
    """
    global _allocated
    _allocated += nbytes
    if _allocated >= _BYTES_PER_COLLECTION and gc.isenabled():
        _allocated = 0
        gc.collect()


def compiling(work: Callable[..., _Result], *arguments: Any) -> _Result:
    """Runs `work` in a copied context, so an interrupt cannot leak a pass's context variables.

    The graphs that earlier compiles left behind are collected first, so that peaks do not add up.
    """
    global _allocated
    make_room_for(0)
    first = next_serial()
    try:
        with full_collections_postponed():
            return contextvars.copy_context().run(work, *arguments)
    finally:
        _allocated += (next_serial() - first) * _BYTES_PER_NODE
