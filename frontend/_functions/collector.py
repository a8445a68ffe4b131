"""Times Python's full garbage collections: not during a compile, but before large weights."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30
_BYTES_PER_COLLECTION = 16 << 20  # to initialise as many takes longer than a collection
_allocated = 0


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


def make_room_for(nbytes: int) -> None:
    """Frees dropped models now and then. They are cycles, and Python counts objects, not bytes."""
    global _allocated
    _allocated += nbytes
    if _allocated >= _BYTES_PER_COLLECTION and gc.isenabled():
        _allocated = 0
        gc.collect()
