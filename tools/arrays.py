"""NumPy's files of arrays. No pickle is ever loaded."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from typing import IO

import numpy as np

from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import Array, DType, as_dtype, widened_array
from symgrad.ir.errors import InputError

_SUFFIX = ".npy"
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read(file: str) -> Array | dict[str, Array]:
    """The array in an .npy file, or those in an .npz file by name."""
    try:
        with open(file, "rb") as opened:
            start = opened.peek(len(np.lib.format.MAGIC_PREFIX))
            if start.startswith(np.lib.format.MAGIC_PREFIX):
                return _array(opened)
            if not start.startswith(b"PK"):
                raise ValueError("it is neither an .npy nor an .npz file")
            with zipfile.ZipFile(opened) as archive:
                return {
                    n.removesuffix(_SUFFIX): _array(archive.open(n)) for n in archive.namelist()
                }
    except OSError as problem:
        raise InputError(f"cannot read {file!r}: {problem.strerror or problem}") from None
    except _DAMAGE as problem:
        raise InputError(f"cannot read {file!r}: {problem}") from None


def _array(opened: IO[bytes]) -> Array:
    with opened:
        array: Array = np.lib.format.read_array(opened, allow_pickle=False)
        return array


def write(file: str, arrays: Mapping[str, Array]) -> None:
    """An .npz file, with float32 for bfloat16. `np.savez` would take some names for options."""
    for name in arrays:
        if "\0" in name:
            raise InputError(f"an .npz file cannot hold an array called {name!r}")
    try:
        with replacing(file) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays.items():
                plain = widened_array(array) if as_dtype(array.dtype) is DType.bfloat16 else array
                with archive.open(name + _SUFFIX, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, plain, allow_pickle=False)
    except OSError as problem:
        raise InputError(f"cannot write {file!r}: {problem.strerror or problem}") from None
