"""Loads the parts of the runtime that are written in LLVM IR, for the life of the process."""

from __future__ import annotations

import ctypes
import pkgutil
import sys
from collections.abc import Iterable, Mapping

from symgrad.runtime import cache, native


def source(definitions: str, *file_names: str) -> str:
    """Files of this package, after the definitions that depend on the platform."""
    files = (pkgutil.get_data("symgrad.runtime", name) or b"" for name in file_names)
    return definitions + b"".join(files).decode()


def c_function(name: str) -> int:
    """The address of a function of the C library."""
    library = ctypes.cdll.ucrtbase if sys.platform == "win32" else ctypes.CDLL(None)
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def load(text: str, exports: Iterable[str], imports: Mapping[str, int]) -> native.Library:
    code = cache.compiled_object(text, native.host(), persist=True)
    library = native.Library([code], exports, imports)
    native.keep_forever(library)
    return library
