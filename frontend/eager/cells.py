"""The mutable side of a tensor: its value and its gradient, which several tensors may share."""

from __future__ import annotations

import itertools
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._functions.arguments import as_exact_array, cast_array
from symgrad.eager.modes import Place
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints
from symgrad.runtime.buffers import checked_size
from symgrad.runtime.storage import Storage

if TYPE_CHECKING:
    from symgrad.eager.row_gradients import RowGradient

tick = itertools.count(1).__next__
"""A logical clock for writes and runs, by which backward detects a value that has changed."""


class Cell:
    __slots__ = (
        "_gradient",
        "checksum",
        "dtype",
        "gradient_was_freed",
        "is_fixed",
        "is_weak",
        "persistent",
        "place",
        "recompute",
        "rows",
        "shape",
        "value",
        "was_freed",
        "written",
    )

    def __init__(
        self, shape: Ints, dtype: DType, place: Place, value: Storage | None = None
    ) -> None:
        self.shape, self.dtype, self.place, self.value = shape, dtype, place, value
        self.is_fixed = value is not None
        """Whether others may rely on this very storage, which is then never freed or replaced."""
        self._gradient: Storage | None = None
        self.rows: RowGradient | None = None
        """The gradient, while it is only a sum of lookups' and nothing has needed it dense."""
        self.persistent = self.recompute = self.was_freed = self.gradient_was_freed = False
        self.written = 0
        self.checksum: int | None = None
        """The value's last known checksum, kept while a writable view of it exists."""
        self.is_weak = False
        """Whether it is weakly typed: its float dtype adapts to that of the other operands."""

    @property
    def gradient(self) -> Storage | None:
        """`None` stands for zeros."""
        if self.rows is not None:
            self._gradient, self.rows = self.rows.dense(self), None
        return self._gradient

    @gradient.setter
    def gradient(self, gradient: Storage | None) -> None:
        self._gradient, self.rows = gradient, None

    @property
    def has_gradient(self) -> bool:
        return self._gradient is not None or self.rows is not None

    def store(self, value: Storage) -> None:
        """Takes ownership of a new result, or copies it in if this cell's storage is fixed."""
        if self.is_fixed and self.value is not None:
            copy_values(self.value, value, self.place)
        else:
            self.value = value
        if self.checksum is not None:
            self.checksum = _checksum(self.value)

    def lend(self) -> Array:
        """A writable view of the value. NumPy reports no write, so `notice_writes` compares."""
        assert self.value is not None
        if self.checksum is None:
            self.checksum = _checksum(self.value)
        return self.value.host(writing=True)

    def share_for_good(self) -> None:
        """Marks the value as aliased for good by a writable view, such as another library's."""
        assert self.value is not None
        self.value.changes.loans += 1
        self.checksum = _checksum(self.value)

    def notice_writes(self) -> None:
        if self.checksum is None or self.value is None:
            return
        if (checksum := _checksum(self.value)) != self.checksum:
            self.written = tick()
            self.value.host(writing=True)  # a device's copy is now out of date
        self.checksum = checksum if self.value.changes.loans else None

    def mark_written(self) -> None:
        self.written = tick()
        if self.checksum is not None and not (self.value and self.value.changes.loans):
            self.checksum = None

    def free(self) -> None:
        if self.value is not None and not (self.is_fixed or self.persistent):
            self.notice_writes()
            self.value, self.checksum, self.was_freed = None, None, True

    def zeros(self) -> Storage:
        return Storage(zeros(self.shape, self.dtype))


class Lease:
    """A reference count on a cell's value, which is freed with the user's last tensor of it."""

    __slots__ = ("_cell",)

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def __del__(self) -> None:
        self._cell.free()


def _checksum(value: Storage) -> int:
    return zlib.crc32(value.host().reshape(-1).view(np.uint8).data)


def zeros(shape: Ints, dtype: DType) -> Array:
    checked_size(shape, dtype)
    return np.zeros(shape, dtype.numpy)


def copy_values(destination: Storage, source: Storage, place: Place) -> None:
    """Between storages of one dtype and size. The copy is made in `place`."""
    if destination is source:
        return
    if place is None or destination.shape != source.shape:
        destination.host(writing=True)[...] = source.host().reshape(destination.shape)
    else:
        destination.on(place, writing=True).copy_from(source.on(place))


def fitted(what: str, data: Any, shape: Ints, dtype: DType) -> Array:
    """`data` cast to `dtype` and broadcast to `shape`, as a read-only view."""
    array = cast_array(what, as_exact_array(what, data), dtype)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{what!r} has shape {array.shape}, which does not fit {shape}") from None
