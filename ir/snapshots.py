"""Read-only arrays whose writable copies share their memory, page by page, until it is written.

A graph keeps its weights' first values, and each parameter starts as a copy of one. With these, a
model that is only run holds its weights once. The pages are those of a nameless temporary file, so
the system can take back those of a weight that is only read in its prepacked form. Linux only.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from symgrad.ir.dtypes import Array, DType

SMALLEST_BYTES = 1 << 16
"""A smaller array is not worth a mapping of its own."""
PAGE_OUT = 21
"""Linux's `MADV_PAGEOUT`: gives up pages that can be had again, and changes no value."""
_MAP_FAILED = ctypes.c_void_p(-1).value


class Snapshots:
    """Copies of parts of files. They are freed together, when the last one is dropped."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def array(self, path: Path, offset: int, shape: Sequence[int], dtype: DType) -> Array:
        """The little-endian elements at an offset. Later changes to the file do not show."""
        width = dtype.itemsize
        unsigned = self._bytes(path, offset, math.prod(shape) * width).view(f"<u{width}")
        return unsigned.astype(f"u{width}", copy=False).view(dtype.numpy).reshape(tuple(shape))

    def _bytes(self, path: Path, offset: int, nbytes: int) -> Array:
        if sys.platform == "linux" and nbytes >= SMALLEST_BYTES:
            with contextlib.suppress(OSError):  # there may be no room for the file
                return np.asarray(self._appended(path, offset, nbytes))
        return np.fromfile(path, np.uint8, nbytes, offset=offset)

    def _appended(self, path: Path, offset: int, nbytes: int) -> _Mapping:
        if self._descriptor is None:
            with tempfile.TemporaryFile() as spill:
                self._descriptor = os.dup(spill.fileno())
            weakref.finalize(self, os.close, self._descriptor).atexit = False
        end = os.lseek(self._descriptor, 0, os.SEEK_END)
        start, copied = os.lseek(self._descriptor, -end % mmap.PAGESIZE, os.SEEK_END), 0
        with open(path, "rb") as file:
            while copied < nbytes:
                sent = os.sendfile(
                    self._descriptor, file.fileno(), offset + copied, nbytes - copied
                )
                if not sent:
                    raise OSError("the file is cut short")
                copied += sent
        return _Mapping(self, self._descriptor, start, nbytes, is_writable=False)


class _Mapping:
    """A private mapping, as NumPy's array interface. Python's `mmap` would hold a descriptor."""

    def __init__(
        self, owner: Snapshots, descriptor: int, start: int, nbytes: int, is_writable: bool
    ) -> None:
        self.source, self.nbytes = (owner, descriptor, start), nbytes
        access = mmap.PROT_READ | mmap.PROT_WRITE * is_writable
        self.address = _libc().mmap(None, nbytes, access, mmap.MAP_PRIVATE, descriptor, start)
        if self.address == _MAP_FAILED:
            raise OSError("the pages cannot be mapped")
        weakref.finalize(self, _libc().munmap, self.address, nbytes).atexit = False
        self.is_writable, data = is_writable, (self.address, not is_writable)
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": data,
        }


def _mapping_of(array: object) -> _Mapping | None:
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, _Mapping) else None


def is_paged(array: Array) -> bool:
    """Whether it is a snapshot, or a lazy copy of one."""
    return _mapping_of(array) is not None


def set_aside(array: object) -> None:
    """Unmaps a snapshot's pages until the next read, so that they do not count as resident."""
    if (mapping := _mapping_of(array)) and not mapping.is_writable:
        _libc().madvise(mapping.address, mapping.nbytes, mmap.MADV_DONTNEED)


def lazy_copy(array: Array) -> Array | None:
    """A writable copy of a whole snapshot, in the array's shape and dtype. `None` for any other."""
    if (base := _mapping_of(array)) is None or base.is_writable:
        return None
    if array.nbytes != base.nbytes or not array.flags.c_contiguous:
        return None
    try:
        copy = _Mapping(*base.source, base.nbytes, is_writable=True)
    except OSError:
        return None
    set_aside(array)
    return np.asarray(copy).view(array.dtype).reshape(array.shape)


@functools.cache
def _libc() -> ctypes.CDLL:
    libc, pointer, size, flag = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = pointer
    libc.mmap.argtypes = pointer, size, flag, flag, flag, ctypes.c_long
    libc.munmap.argtypes, libc.madvise.argtypes = (pointer, size), (pointer, size, flag)
    return libc
