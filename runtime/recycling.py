"""A caching allocator for large arrays that come and go, as the results of eager operators do.

`malloc` gives such memory back to the system, and faulting it in again takes longer than most
operators. Here a block is lent to one array, and is lent again when that and its views are gone.
"""

from __future__ import annotations

import math
import operator
import weakref

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.types import Ints
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.capacity import total_bytes

SMALLEST_BYTES = 1 << 16
_MOST_BYTES = 1 << 30
_SLACK = 1.25  # all blocks together, over the most that have been in use at once
_BLOCK_OF = operator.attrgetter("block")


class _Loan(weakref.ref[Array]):
    __slots__ = ("block",)
    block: memoryview


class Recycler:
    """It needs no lock: a block changes hands only by a list's `append` and `pop`."""

    def __init__(self) -> None:
        self._ended: dict[int, list[_Loan]] = {}
        """By the size of their blocks."""
        self._latest: dict[int, _Loan] = {}
        """Each block's, by its id. A weak reference calls back only while it is alive."""
        self._peak = 0

    def empty(self, shape: Ints, dtype: DType) -> Array:
        """As `np.empty`."""
        count = math.prod(shape)
        if (size := count * dtype.itemsize) < SMALLEST_BYTES:
            return np.empty(shape, dtype.numpy)
        size += -size % (1 << (size.bit_length() - 4))  # so that similar shapes share blocks
        try:
            block = self._ended[size].pop().block
        except LookupError:
            if not self._make_room(size):
                return aligned_empty(shape, dtype)
            block = aligned_empty((size,), DType.uint8).data
        flat = np.frombuffer(block, dtype.numpy, count)  # the base of every view
        loan = _Loan(flat, self._ended.setdefault(size, []).append)
        loan.block = block
        self._latest[id(block)] = loan
        return flat.reshape(shape)

    def _make_room(self, size: int) -> bool:
        """Frees idle blocks of other sizes as need be, and says whether a new one may be kept."""
        ended, most = self._ended.copy(), min(_MOST_BYTES, total_bytes() // 16)
        held = size + sum(map(len, map(_BLOCK_OF, self._latest.copy().values())))
        self._peak = max(self._peak, held - sum(n * len(loans) for n, loans in ended.items()))
        for loans in ended.values():
            while held > min(_SLACK * self._peak, most):
                try:
                    block = loans.pop().block
                except IndexError:
                    break
                del self._latest[id(block)]
                held -= len(block)
        return held <= most


empty = Recycler().empty
