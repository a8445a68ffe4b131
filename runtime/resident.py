"""Loads the parts of the runtime that are written in LLVM IR, for the life of the process."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable, Mapping

from symgrad.runtime import cache, native


def source(file_name: str, definitions: str) -> str:
    """A file of this package, after the definitions that depend on the platform."""
    return definitions + (pkgutil.get_data("symgrad.runtime", file_name) or b"").decode()


def load(text: str, exports: Iterable[str], imports: Mapping[str, int]) -> native.Library:
    code = cache.compiled_object(text, native.host(), persist=True)
    library = native.Library([code], exports, imports)
    native.keep_forever(library)
    return library
