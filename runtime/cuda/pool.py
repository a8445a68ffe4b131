"""A caching allocator for device memory, since the driver allocates slowly and blocks on free.

pycuda's own pool needs a current context whenever a block is dropped, and ours are dropped
anywhere. There is one stream, so the last work on a block always precedes its next user's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

_LEAST_BYTES = 512
_SIGNIFICANT_BITS = 5  # a block is at most a sixteenth larger than was asked


class Block:
    """An `Allocation`. Dropping it does not call the driver."""

    __slots__ = ("_home", "address")

    def __init__(self, address: int, home: list[int]) -> None:
        self.address, self._home = address, home

    def __del__(self) -> None:
        self._home.append(self.address)


class Pool:
    """It needs no lock: each of its steps is one operation on a list or a dict."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        """`allocate` gives an object that converts to its address, and has a method `free`."""
        self._allocate = allocate
        self._memory: dict[int, Any] = {}
        self._idle: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, nbytes: int) -> Block:
        step = max(_LEAST_BYTES, 1 << nbytes.bit_length() >> _SIGNIFICANT_BITS)
        size = max(1, -(-nbytes // step)) * step
        idle = self._idle[size]
        if (address := _popped(idle)) is None:
            memory = self._allocate(size)
            address = int(memory)
            self._memory[address] = memory
        return Block(address, idle)

    def release(self) -> None:
        """Hands the idle blocks back to the driver."""
        for idle in list(self._idle.values()):
            while (address := _popped(idle)) is not None:
                self._memory.pop(address).free()


def _popped(addresses: list[int]) -> int | None:
    try:
        return addresses.pop()
    except IndexError:
        return None
