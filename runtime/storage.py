"""A mutable array that is kept coherent between the host and the devices."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

from symgrad.ir.dtypes import Array, as_dtype
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.changes import Changes, lend
from symgrad.runtime.cuda.device import Device, DeviceArray

_stamps = itertools.count()
_latest_move = next(_stamps)
"""Changes whenever one of any storage's copies goes stale or is brought up to date."""


class Storage:
    """Holds at most one copy per device and one on the host. No copy ever changes its address.

    Data is transferred only when it is requested where the copy is stale.
    """

    __slots__ = ("_changes", "_copies", "_current", "_host", "dtype", "shape")

    def __init__(self, value: Array | DeviceArray) -> None:
        """Takes over a dense array, without copying it."""
        self.shape, self.dtype = value.shape, value.dtype
        self._host: Array | None = None
        self._changes: Changes | None = None
        self._copies: dict[Device, DeviceArray] = {}
        self._current: list[Device | None] = [None]  # `None` stands for the host
        if isinstance(value, DeviceArray):
            self._copies[value.device], self._current = value, [value.device]
        else:
            self._host = value

    @property
    def changes(self) -> Changes:
        """The write counters of the host's copy."""
        if self._changes is None:
            self._changes = Changes()
        return self._changes

    @property
    def is_on_host(self) -> bool:
        return None in self._current

    def host(self, writing: bool = False) -> Array:
        """The host's copy, up to date. `writing` marks every other copy stale.

        The result may be written only if `writing` was set, but then for as long as it is held.
        """
        if writing:
            return lend(self.claim(), self.changes)
        if self._host is None:
            self._host = aligned_empty(self.shape, as_dtype(self.dtype))
        if None not in self._current:
            self._newest_copy().numpy(out=self._host)
            self._count_a_write()
            self._move([*self._current, None])
        return self._host

    def claim(self) -> Array:
        """A faster `host(writing=True)`, for a caller that blocks calls until its write is done."""
        array = self.host()
        if len(self._current) > 1:
            self._move([None])
        self._count_a_write()
        return array

    def _count_a_write(self) -> None:
        if self._changes is not None:
            self._changes.writes += 1

    def on(self, device: Device, writing: bool = False) -> DeviceArray:
        """A device's copy, up to date. `writing` marks every other copy stale."""
        if device not in self._current:
            if device not in self._copies:
                self._copies[device] = device.empty(self.shape, as_dtype(self.dtype))
            source = self.host() if None in self._current else self._newest_copy()
            self._copies[device].copy_from(source)
            self._move([*self._current, device])
        if writing and len(self._current) > 1:
            self._move([device])
        return self._copies[device]

    def _move(self, current: list[Device | None]) -> None:
        global _latest_move
        self._current, _latest_move = current, next(_stamps)

    def _newest_copy(self) -> DeviceArray:
        return next(self._copies[place] for place in self._current if place is not None)


class Residence:
    """Keeps a program's parameters on its device. It looks at them only if some storage moved."""

    def __init__(
        self, storages: Sequence[Storage], written: Container[int], device: Device
    ) -> None:
        self._storages, self._written, self._device = storages, written, device
        self._stamp: int | None = None
        self._addresses: tuple[list[int], set[int]] = [], set()
        self._copies: list[DeviceArray] = []

    def addresses(self) -> tuple[list[int], set[int]]:
        """Those of all the parameters, up to date, and those of the ones that are to be written."""
        if (stamp := _latest_move) != self._stamp:
            device, is_written = self._device, self._written.__contains__
            arrays = [x.on(device, is_written(i)) for i, x in enumerate(self._storages)]
            written = {x.address for i, x in enumerate(arrays) if is_written(i)}
            # One that is both written and, in another place, read gets a copy for each call.
            shared = [i for i, x in enumerate(arrays) if x.address in written and not is_written(i)]
            for position in shared:
                arrays[position] = device.array(arrays[position])
            self._addresses, self._copies = ([x.address for x in arrays], written), arrays
            self._stamp = None if shared else stamp
        return self._addresses
