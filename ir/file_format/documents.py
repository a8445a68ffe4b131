"""The container of a saved graph: its format version, JSON document, and read errors."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator, Mapping

import numpy as np

from symgrad.ir import tensor_file
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.file_format import limits
from symgrad.ir.file_format.atoms import OWN_PREFIX, Unknown
from symgrad.ir.file_format.versions import Document, current_version, migrate
from symgrad.ir.tensor_file import FilePath

_VERSION = "symgrad.format"
_RELEASE = "symgrad.release"
DOCUMENT = f"{OWN_PREFIX}graph"  # an array, since safetensors holds at most 100 MB of metadata


def write(path: FilePath, document: Document, arrays: Mapping[str, Array], release: str) -> None:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    limits.TEXT_BYTES.check(len(text))
    metadata = {_VERSION: str(current_version()), _RELEASE: release}
    tensor_file.write(path, {**arrays, DOCUMENT: np.frombuffer(text, np.uint8)}, metadata)


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[tuple[Document, dict[str, Array]]]:
    """Yields a file's document, migrated to the current version, and its arrays.

    Any exception in the block is reported as an `InputError` about the file.
    """
    file = os.fsdecode(path)
    try:
        arrays, metadata = tensor_file.read(file, {DOCUMENT: limits.TEXT_BYTES.check})
    except limits.BeyondLimit as excess:
        raise excess.refusal("load", file) from None
    if _VERSION not in metadata:
        advice = "nn.load_parameters reads a file of weights"
        raise InputError(f"{file!r} holds no graph, as sg.save did not write it; {advice}")
    writer = f"symgrad {metadata.get(_RELEASE, '?')!r:.40}"
    try:
        if (version := int(metadata[_VERSION])) < 1:
            raise ValueError(f"there is no format version {version}")
        if version > current_version():
            raise Unknown(f"format version {version}")
        document = json.loads(arrays.pop(DOCUMENT).tobytes())
        migrate(document, version)
        yield document, arrays
    except Unknown as what:
        problem = f"it uses {what}, which this release lacks; {writer} wrote it"
        raise InputError(f"{file!r} needs a newer symgrad: {problem}") from None
    except limits.BeyondLimit as excess:
        raise excess.refusal("load", file) from None
    except RecursionError:
        raise InputError(f"{file!r} is corrupt: its graph is nested too deeply") from None
    except MemoryError:
        raise
    except Exception as problem:  # type rules may fail in any way on what no builder would make
        reason = f"it lacks the entry {problem}" if isinstance(problem, KeyError) else problem
        lines = [f"{file!r} is corrupt: {reason}", *getattr(problem, "__notes__", ())]
        raise InputError("\n  ".join(lines)) from problem
