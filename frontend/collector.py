"""Keeps Python's garbage collector from slowing a compile down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Passes make many objects, which would set off several walks over all of the process's."""
    thresholds = gc.get_threshold()
    if thresholds[2] == _NEVER:  # another compile is under way, and will put them back
        yield
        return
    try:
        gc.set_threshold(*thresholds[:2], _NEVER)
        yield
    finally:
        gc.set_threshold(*thresholds)
