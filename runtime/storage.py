"""A mutable array that is kept coherent between the host and the devices."""

from __future__ import annotations

import bisect
import itertools
import weakref
from collections.abc import Container, Iterable, Sequence

from symgrad.ir.dtypes import Array, as_dtype
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.changes import Changes, lend
from symgrad.runtime.cuda.device import Device, DeviceArray, view_of

_stamps = itertools.count()
_latest_move = next(_stamps)
"""Changes whenever one of any storage's copies goes stale or is brought up to date."""


class _Sharing:
    """A device's copy that other libraries hold, and may write without a word."""

    def __init__(self, array: DeviceArray) -> None:
        self.array, self.is_for_good = array, False
        self.loans: weakref.WeakSet[DeviceArray] = weakref.WeakSet()
        self.fetched: bytes | None = None
        """What the host's copy held when it was last in step, while a view may still write it."""


class Storage:
    """Holds at most one copy per device and one on the host. No copy ever changes its address.

    Data is transferred only when it is requested where the copy is stale.
    """

    __slots__ = ("_changes", "_copies", "_current", "_host", "_sharing", "dtype", "shape")

    def __init__(self, value: Array | DeviceArray) -> None:
        """Takes over a dense array, without copying it."""
        self.shape, self.dtype = value.shape, value.dtype
        self._host: Array | None = None
        self._changes: Changes | None = None
        self._copies: dict[Device, DeviceArray] = {}
        self._current: list[Device | None] = [None]  # `None` stands for the host
        self._sharing: _Sharing | None = None
        if isinstance(value, DeviceArray):
            value._remember(None)
            self._copies[value.device], self._current = value, [value.device]
        else:
            self._host = value

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        """The pickles of 0.1.0 have no `_sharing`."""
        for name, value in {"_sharing": None, **state[1]}.items():
            setattr(self, name, value)

    @property
    def changes(self) -> Changes:
        """The write counters of the host's copy."""
        if self._changes is None:
            self._changes = Changes()
        return self._changes

    @property
    def is_on_host(self) -> bool:
        return None in self._current

    @property
    def is_shared(self) -> bool:
        """Whether another library holds a device's copy."""
        return self._sharing is not None and (
            self._sharing.is_for_good or bool(self._sharing.loans)
        )

    def host(self, writing: bool = False) -> Array:
        """The host's copy, up to date. `writing` marks every other copy stale.

        The result may be written only if `writing` was set, but then for as long as it is held.
        """
        if writing:
            return self._writing_through() if self._sharing else lend(self.claim(), self.changes)
        if self._sharing:
            self._reconcile(self._sharing)
        if self._host is None:
            self._host = aligned_empty(self.shape, as_dtype(self.dtype))
        if None not in self._current:
            self._newest_copy().numpy(out=self._host)
            self._count_a_write()
            self._move([*self._current, None])
            if self._sharing and self.changes.loans:
                self._sharing.fetched = self._host.tobytes()
        return self._host

    def claim(self) -> Array:
        """A faster `host(writing=True)`, for a caller that blocks calls until its write is done."""
        array = self.host()
        if len(self._current) > 1:
            self._move([None])
        if self._sharing:
            self._sharing.fetched = None
        self._count_a_write()
        return array

    def _count_a_write(self) -> None:
        if self._changes is not None:
            self._changes.writes += 1

    def on(self, device: Device, writing: bool = False) -> DeviceArray:
        """A device's copy, up to date. `writing` marks every other copy stale."""
        if self._sharing:
            self._reconcile(self._sharing)
        if device not in self._current:
            if device not in self._copies:
                self._copies[device] = device.empty(self.shape, as_dtype(self.dtype))
            source = self.host() if None in self._current else self._newest_copy()
            self._copies[device].copy_from(source)
            self._move([*self._current, device])
        if writing and len(self._current) > 1:
            self._move([device])
        return self._copies[device]

    def share(self, device: Device, for_good: bool = False) -> DeviceArray:
        """A device's copy, which another library may use for as long as it holds its `owner`."""
        array = self.on(device, writing=True)
        if self._sharing is None or self._sharing.array is not array:
            self._sharing = _Sharing(array)
        self._sharing.is_for_good |= for_good
        self._sharing.loans.add(loan := view_of(array))
        return view_of(array, owner=loan)

    def _reconcile(self, sharing: _Sharing) -> None:
        """Makes the shared copy the only current one, with whatever a host view has written."""
        device, views = sharing.array.device, self.changes.loans
        if device in self._current:  # or else the whole array has since been written elsewhere
            if sharing.fetched is not None and self._host is not None:
                if (values := self._host.tobytes()) != sharing.fetched:
                    sharing.array.copy_from(self._host)
                sharing.fetched = values if views else None
            if len(self._current) > 1:
                self._move([device])
        if not (views or self.is_shared):
            self._sharing = None

    def _writing_through(self) -> Array:
        """A writable view, whose writes go to the shared copy at the latest when it is dropped."""
        array = self.host()
        if (sharing := self._sharing) is None:
            return self.host(writing=True)
        if sharing.array.device not in self._current:
            self.on(sharing.array.device)
        view, sharing.fetched = lend(array, self.changes), array.tobytes()
        weakref.finalize(view.base, self.on, sharing.array.device).atexit = False
        return view

    def _move(self, current: list[Device | None]) -> None:
        global _latest_move
        self._current, _latest_move = current, next(_stamps)

    def _newest_copy(self) -> DeviceArray:
        return next(self._copies[place] for place in self._current if place is not None)


class Ranges:
    """The memory of some device arrays. Other libraries' views may cover any part of it."""

    def __init__(self, arrays: Iterable[DeviceArray]) -> None:
        ranges = sorted((array.address, array.address + array.nbytes) for array in arrays)
        self._starts = [start for start, _ in ranges]
        self._reaches = [0, *itertools.accumulate((stop for _, stop in ranges), max)]

    def miss(self, address: int, nbytes: int) -> bool:
        """Whether none of those bytes is in any of the arrays."""
        return self._reaches[bisect.bisect_left(self._starts, address + nbytes)] <= address


_NOWHERE = Ranges(())


class Residence:
    """Keeps a program's parameters on its device. It looks at them only if some storage moved."""

    def __init__(
        self, storages: Sequence[Storage], written: Container[int], device: Device
    ) -> None:
        self._storages, self._written, self._device = storages, written, device
        self._stamp: int | None = None
        self._addresses: tuple[list[int], Ranges] = [], _NOWHERE
        self._copies: list[DeviceArray] = []

    def addresses(self) -> tuple[list[int], Ranges]:
        """Those of all the parameters, up to date, and the memory that is to be written."""
        if self._storages and (stamp := _latest_move) != self._stamp:
            device, is_written = self._device, self._written.__contains__
            arrays = [x.on(device, is_written(i)) for i, x in enumerate(self._storages)]
            written = Ranges(x for i, x in enumerate(arrays) if is_written(i))
            # One that is both written and, in another place, read gets a copy for each call.
            read = ((i, x) for i, x in enumerate(arrays) if not is_written(i))
            shared = [i for i, x in read if not written.miss(x.address, x.nbytes)]
            for position in shared:
                arrays[position] = device.array(arrays[position])
            self._addresses, self._copies = ([x.address for x in arrays], written), arrays
            self._stamp = None if shared else stamp
        return self._addresses
