"""A caching allocator for device memory, since the driver allocates slowly and blocks on free.

pycuda's own pool needs a current context whenever a block is dropped, and ours are dropped
anywhere. There is one stream, so the last work on a block always precedes its next user's.

Where lengths vary from call to call, a block of every size would pile up. So a large block also
serves requests down to half its size, and a new one replaces one that it can stand in for.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

_LEAST_BYTES = 512
_SIGNIFICANT_BITS = 5  # a block is at most a sixteenth larger than was asked
_LARGE_BYTES = 1 << 20


class Block:
    """An `Allocation`. Dropping it does not call the driver."""

    __slots__ = ("_home", "address")

    def __init__(self, address: int, home: list[int]) -> None:
        self.address, self._home = address, home

    def __del__(self) -> None:
        self._home.append(self.address)


class Pool:
    """It needs no lock: each of its steps is one operation on a list or a dict."""

    def __init__(self, allocate: Callable[[int], Any], synchronize: Callable[[], None]) -> None:
        """`allocate` gives an object that converts to its address, and has a method `free`."""
        self._allocate, self._synchronize = allocate, synchronize
        self._memory: dict[int, Any] = {}
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._stand_ins: dict[int, list[int]] = {}
        """For a size, the idle list of the larger block that last served it."""

    def take(self, nbytes: int) -> Block:
        size = _rounded(nbytes)
        idle = self._idle[size] or self._stand_ins.get(size, [])
        try:
            return Block(idle.pop(), idle)
        except IndexError:
            is_large = size >= _LARGE_BYTES
        if is_large and (found := self._find(size, 2 * size)):
            self._stand_ins[size] = found[1]
            return Block(*found)
        if is_large and (found := self._find(_rounded(size // 2), size)):
            self._synchronize()
            self._memory.pop(found[0]).free()
        memory = self._allocate(size)
        self._memory[int(memory)] = memory
        return Block(int(memory), self._idle[size])

    def _find(self, size: int, most: int) -> tuple[int, list[int]] | None:
        """Takes the smallest idle block from `size` to `most`: its address, and its list."""
        while size <= most:
            if (idle := self._idle[size]) and (address := _popped(idle)) is not None:
                return address, idle
            size = _rounded(size + 1)
        return None

    def release(self) -> None:
        """Hands the idle blocks back to the driver."""
        self._synchronize()
        for idle in list(self._idle.values()):
            while (address := _popped(idle)) is not None:
                self._memory.pop(address).free()


@functools.lru_cache(1 << 10)
def _rounded(nbytes: int) -> int:
    step = max(_LEAST_BYTES, 1 << nbytes.bit_length() >> _SIGNIFICANT_BITS)
    return max(1, -(-nbytes // step)) * step


def _popped(addresses: list[int]) -> int | None:
    try:
        return addresses.pop()
    except IndexError:
        return None
