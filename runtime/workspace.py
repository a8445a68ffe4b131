"""The memory that a function's programs share: one arena, and the prepacked weights."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Sequence
from weakref import WeakValueDictionary

from symgrad.ir.dtypes import Array, DType
from symgrad.runtime import pool
from symgrad.runtime.buffers import address_of, aligned_empty
from symgrad.runtime.capacity import check_room, held_bytes, total_bytes
from symgrad.runtime.processors import thread_count
from symgrad.runtime.program import ALIGNMENT, Prepacked

CALL = "a call, with its outputs and intermediate values,"


class Arena(ctypes.Structure):
    """`%Arena` in call.ll."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("nbytes", ctypes.c_int64),
        ("output_bytes", ctypes.c_int64),
        ("allocator", ctypes.py_object),
    )


class Workspace:
    """The programs that use one must not run concurrently."""

    def __init__(self) -> None:
        self.arena = Arena()
        self._space: Array | None = None
        self._prepacked: WeakValueDictionary[tuple[str, str], Array] = WeakValueDictionary()

    @functools.cached_property
    def pool(self) -> pool.Handle:
        return pool.Handle(thread_count())

    def reserve(self, nbytes: int, output_bytes: int) -> None:
        """Makes the arena at least so large, or raises if it and a call's outputs cannot fit."""
        if self.pool.is_paused:
            raise RuntimeError(
                "a signal handler or a callback cannot call the function that it interrupted"
            )
        arena, has_grown = self.arena, self._space is not None
        growth = nbytes if nbytes > arena.nbytes or not has_grown else 0
        check_room(growth + output_bytes, CALL)
        if growth or not has_grown:
            # Lengths tend to go on growing, and pages that are never touched cost nothing.
            is_roomy = has_grown and 2 * nbytes + held_bytes() < total_bytes()
            self.hold(aligned_empty((nbytes + is_roomy * nbytes // 2,), DType.uint8))
        arena.output_bytes = max(arena.output_bytes, output_bytes)

    def hold(self, space: Array) -> None:
        """Makes an array the arena. It is one statement, which Ctrl-C cannot split."""
        self._space, self.arena.data, self.arena.nbytes = space, address_of(space), space.nbytes

    def prepacked(self, wanted: Sequence[Prepacked], parameters: Sequence[Array]) -> list[Array]:
        """Each is kept while any program uses it, so that a weight is packed once."""
        # A key names parameters by position, which changes when one is passed as an argument.
        sources = repr([*map(address_of, parameters)]) if wanted else ""
        found = {key: self._prepacked.get((key, sources)) for _, key in wanted}
        missing = {key: nbytes for nbytes, key in wanted if found[key] is None}
        # One allocation gets huge pages, which spare a matmul misses in the TLB and in L2.
        ends = [*itertools.accumulate((n + -n % ALIGNMENT for n in missing.values()), initial=0)]
        if missing:
            space = aligned_empty((ends[-1],), DType.uint8)
            for (key, nbytes), start in zip(missing.items(), ends, strict=False):
                found[key] = self._prepacked[key, sources] = space[start : start + nbytes]
        return [self._prepacked[key, sources] for _, key in wanted]
