"""A simulated device's memory, which lies in the host's."""

from __future__ import annotations

import bisect
import collections
import weakref

import numpy as np

from symgrad.ir.dtypes import Array
from symgrad.runtime.buffers import address_of
from symgrad.runtime.capacity import check_room
from symgrad.runtime.cuda.driver import ALLOCATION_ALIGNMENT
from symgrad.runtime.cuda.simulator.reports import SimulatorError

_JUNK = 0x7FFB  # repeated, it is a NaN of every float type, and a huge index


class Block:
    """An `Allocation`."""

    def __init__(self, address: int) -> None:
        self.address = address


class Memory:
    def __init__(self, capacity: int | None) -> None:
        self._capacity = capacity
        self._used = 0
        self._live: dict[int, Array] = {}
        self._addresses: list[int] = []
        # The collector may drop a block in the middle of any method, and on any thread.
        self._dropped: collections.deque[int] = collections.deque()

    def allocate(self, nbytes: int) -> Block:
        self._reclaim()
        if self._capacity is not None and self._used + nbytes > self._capacity:
            left = self._capacity - self._used
            raise MemoryError(f"{nbytes:,} bytes are needed, and the device has {left:,} left")
        check_room(nbytes, "a buffer of the simulated GPU")
        space = np.full((nbytes + ALLOCATION_ALIGNMENT + 1) // 2, _JUNK, np.uint16).view(np.uint8)
        start = -address_of(space) % ALLOCATION_ALIGNMENT
        block = Block(address_of(space) + start)
        self._live[block.address] = space[start : start + nbytes]
        bisect.insort(self._addresses, block.address)
        self._used += nbytes
        weakref.finalize(block, self._dropped.append, block.address)
        return block

    def view(self, address: int, nbytes: int, role: str) -> Array:
        """The bytes of a range, which must lie in one live allocation."""
        self._reclaim()
        if not nbytes:
            return np.empty(0, np.uint8)
        if position := bisect.bisect_right(self._addresses, address):
            base = self._addresses[position - 1]
            part = self._live[base][address - base :][:nbytes]
            if len(part) == nbytes:
                return part
        raise SimulatorError(
            f"{role}, {nbytes:,} bytes at {address:#x}, is not inside an allocation of this device"
        )

    def _reclaim(self) -> None:
        while self._dropped:
            address = self._dropped.popleft()
            self._used -= len(self._live.pop(address))
            del self._addresses[bisect.bisect_left(self._addresses, address)]
