"""Named arrays and text in a safetensors file, written atomically and with checksums.

Any safetensors reader opens these files, and `read` opens those of other writers. The format
has no complex128, so complex arrays are stored as real ones with a last axis of 2.
"""

from __future__ import annotations

import json
import math
import os
import stat
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import Array, DType, as_dtype, as_pairs, from_pairs
from symgrad.ir.errors import InputError
from symgrad.ir.snapshots import Snapshots, set_aside

FilePath: TypeAlias = str | os.PathLike[str]

_CHECKSUMS = "symgrad.checksums"
_COMPLEX = "symgrad.complex"
_RESERVED_NAME = "__metadata__"
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an .npz or a PyTorch file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "an .npy file",
    b"\x1f\x8b": "compressed with gzip",
    b"version https://git-lfs": "a Git LFS pointer, and `git lfs pull` fetches the real file",
}


def _code(dtype: DType) -> str:
    name = dtype.name.upper().replace("COMPLEX", "C")
    return name.replace("FLOAT", "F").replace("UINT", "U").replace("INT", "I")


_DTYPES = {_code(dtype): dtype for dtype in DType}


class Contents(NamedTuple):
    arrays: dict[str, Array]
    """In the order in which `write` was given them."""
    metadata: dict[str, str]


def write(path: FilePath, arrays: Mapping[str, Any], metadata: Mapping[str, str] = {}) -> None:
    """Replaces the file at `path`, or raises `InputError` and leaves it as it was."""
    file = os.fsdecode(path)
    dense = {name: _dense(name, array) for name, array in arrays.items()}
    if complex_names := [name for name, array in dense.items() if array.dtype.kind == "c"]:
        metadata = {**metadata, _COMPLEX: json.dumps(complex_names)}
        dense = {name: as_pairs(array) for name, array in dense.items()}
    checksums = {
        "metadata": _text_checksum(metadata),
        "arrays": {name: _array_checksum(array) for name, array in dense.items()},
    }
    try:
        with replacing(file) as draft:
            text = {**metadata, _CHECKSUMS: json.dumps(checksums)}
            safetensors.numpy.save_file(dense, draft, text)
    except (OSError, UnicodeError, safetensors.SafetensorError) as problem:
        raise InputError(f"cannot write {file!r}: {_reason(problem)}") from None


def read(path: FilePath, size_checks: Mapping[str, Callable[[int], None]] = {}) -> Contents:
    """Reads all of a file, and verifies its checksums if it has them.

    `size_checks[name]` is called with the size in bytes of that array before it is read.
    """
    file = os.fsdecode(path)
    try:
        _check_extent(file)
        contents = _contents(file, size_checks)
    except FileNotFoundError:
        raise InputError(f"no such file: {file!r}") from None
    except OSError as problem:
        raise InputError(f"cannot read {file!r}: {_reason(problem)}") from None
    except safetensors.SafetensorError as problem:
        raise InputError(_shortfall(file) or f"{file!r} is corrupt: {problem}") from None
    contents = _verified(file, contents) if _CHECKSUMS in contents.metadata else contents
    return _with_complex_arrays(file, contents) if _COMPLEX in contents.metadata else contents


def starts_like_one(start: bytes) -> bool:
    """Whether a file that begins with these bytes is meant to be a safetensors file."""
    return start[_LENGTH_BYTES // 2 : _LENGTH_BYTES + 1] == b"\0\0\0\0{"


def _reason(problem: Exception) -> str:
    return getattr(problem, "strerror", None) or str(problem)


def _dense(name: str, data: Any) -> Array:
    if name == _RESERVED_NAME:
        raise InputError(f"safetensors does not let an array be called {name!r}")
    try:
        array = np.asarray(data)
        return np.asarray(array, as_dtype(array.dtype).numpy, order="C")
    except ValueError as problem:
        raise InputError(f"cannot save {name!r}: {problem}") from None


def little_endian(array: Array) -> Array:
    """An array's elements, flattened, as the little-endian unsigned integers of a file."""
    flat = as_pairs(array).reshape(-1)
    return np.ascontiguousarray(flat.view(f"u{flat.itemsize}"), f"<u{flat.itemsize}")


def _array_checksum(array: Array) -> int:
    described = f"{as_dtype(array.dtype)}{list(array.shape)}"
    return zlib.crc32(little_endian(array).data, zlib.crc32(described.encode()))


def _text_checksum(metadata: Mapping[str, str]) -> int:
    return zlib.crc32(json.dumps(dict(metadata), sort_keys=True).encode())


def _check_extent(file: str) -> None:
    """Raises a specific error if a file is too large, has another format, or has no header."""
    status = os.stat(file)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{file!r} is not a file")
    if status.st_size == 0:
        raise InputError(f"{file!r} is empty")
    if status.st_size > (memory := _memory_bytes()):
        raise InputError(f"{file!r} has {status.st_size:,} bytes, and memory holds {memory:,}")
    with open(file, "rb") as opened:
        start = opened.read(max(map(len, _OTHER_FORMATS)))
    if len(start) > _LENGTH_BYTES and not starts_like_one(start):
        kinds = (f"it is {kind}" for mark, kind in _OTHER_FORMATS.items() if start.startswith(mark))
        reason = next(kinds, "it has another format, or its start is corrupt")
        raise InputError(f"{file!r} is not a safetensors file: {reason}")
    if status.st_size < _LENGTH_BYTES + int.from_bytes(start[:_LENGTH_BYTES], "little"):
        raise InputError(f"{file!r} is truncated: its {status.st_size:,} bytes end in the header")


def _memory_bytes() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _extents(file: str) -> tuple[dict[str, tuple[int, int]], int]:
    """Where in the file each array starts and ends, and where the header ends."""
    with open(file, "rb") as opened:
        length = int.from_bytes(opened.read(_LENGTH_BYTES), "little")
        header = json.loads(opened.read(min(length, _MAX_HEADER_BYTES)))
    first = _LENGTH_BYTES + length
    offsets = {name: x["data_offsets"] for name, x in header.items() if name != _RESERVED_NAME}
    return {name: (first + start, first + stop) for name, (start, stop) in offsets.items()}, first


def _shortfall(file: str) -> str | None:
    """An error message if the header is valid but describes another file size, or else None."""
    try:
        (extents, first), size = _extents(file), os.path.getsize(file)
        expected = max((stop for _, stop in extents.values()), default=first)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None
    state = "truncated" if size < expected else "corrupt"
    message = f"{file!r} is {state}: it has {size:,} bytes, and its header describes {expected:,}"
    return None if size == expected else message


def _contents(file: str, size_checks: Mapping[str, Callable[[int], None]]) -> Contents:
    """safetensors checks the header. Large arrays are snapshots, which parameters can share."""
    arrays, snapshots = {}, Snapshots()
    with safetensors.safe_open(file, "numpy") as opened:
        extents, _ = _extents(file)
        for name in opened.offset_keys():
            entry, (start, stop) = opened.get_slice(name), extents[name]
            if (code := entry.get_dtype()) not in _DTYPES:
                raise InputError(f"{file!r} holds {name!r} as {code}, a dtype that symgrad lacks")
            if check := size_checks.get(name):
                check(stop - start)
            try:
                arrays[name] = snapshots.array(Path(file), start, entry.get_shape(), _DTYPES[code])
            except ValueError as problem:
                raise InputError(f"{file!r} holds {name!r}, which is no array: {problem}") from None
        return Contents(arrays, opened.metadata() or {})


def _with_complex_arrays(file: str, contents: Contents) -> Contents:
    arrays, metadata = contents
    try:
        for name in json.loads(metadata.pop(_COMPLEX)):
            dtype = as_dtype(arrays[name].dtype)
            if arrays[name].shape[-1] != 2 or dtype is not dtype.complex.real:
                raise ValueError
            arrays[name] = from_pairs(arrays[name], dtype.complex)
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InputError(f"{file!r} is corrupt: its list of complex arrays is wrong") from None
    return contents


def _verified(file: str, contents: Contents) -> Contents:
    arrays, metadata = contents
    try:
        checksums = json.loads(metadata.pop(_CHECKSUMS))
        of_text, of_arrays = checksums["metadata"], dict(checksums["arrays"])
    except (ValueError, TypeError, LookupError, RecursionError):
        raise InputError(f"{file!r} is corrupt: its checksums cannot be read") from None
    if of_text != _text_checksum(metadata):
        raise InputError(f"{file!r} is corrupt: its metadata fails its checksum")
    for name in {**of_arrays, **arrays}:
        if name not in arrays:
            raise InputError(f"{file!r} is corrupt: the array {name!r} is missing")
        if of_arrays.get(name) != _array_checksum(arrays[name]):
            raise InputError(f"{file!r} is corrupt: the array {name!r} fails its checksum")
        set_aside(arrays[name])
    return Contents({name: arrays[name] for name in of_arrays}, metadata)
