"""An export's weights: a safetensors file that the object can read and write without parsing it.

The file's header lists the parameters. Its only metadata is a hash of the graph followed by a
checksum of the values. The object embeds the header, and requires an exact match but for the
checksum.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from symgrad.ir.dtypes import Array, as_pairs
from symgrad.ir.errors import InputError
from symgrad.runtime.program import ALIGNMENT

_METADATA = "__metadata__"
_LENGTH_BYTES = 8


class Weights(NamedTuple):
    file: bytes
    head_start: bytes
    head_end: bytes
    """The checksum lies between these two."""
    offsets: dict[str, int]
    """Where each parameter is in an instance's memory. They are listed in the file's order."""
    nbytes: int
    """The size of all the parameters in an instance's memory."""


def weights_of(values: Mapping[str, Array], fingerprint: str) -> Weights:
    if _METADATA in values:
        raise InputError(f"safetensors does not let a parameter be called {_METADATA!r}")
    values = {
        name: as_pairs(array) for name, array in values.items()
    }  # the format has no complex128
    checksum = _checksum(values.values())
    try:
        file = safetensors.numpy.save(dict(values), {"symgrad.export": f"{fingerprint} {checksum}"})
    except UnicodeEncodeError as problem:
        raise InputError(f"the name of the parameter {problem.object!r} is not Unicode") from None
    head = file[: _LENGTH_BYTES + int.from_bytes(file[:_LENGTH_BYTES], "little")]
    start, _, end = head.partition(f"{fingerprint} {checksum}".encode())
    entries = json.loads(head[_LENGTH_BYTES:])
    *starts, nbytes = itertools.accumulate((padded(x.nbytes) for x in values.values()), initial=0)
    offsets = sorted(zip(values, starts, strict=True), key=lambda x: entries[x[0]]["data_offsets"])
    return Weights(file, start + f"{fingerprint} ".encode(), end, dict(offsets), nbytes)


def padded(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def _checksum(arrays: Iterable[Array]) -> str:
    """Fletcher's two sums of the 32-bit words in an instance's memory, modulo 2**64."""
    total = total_of_totals = 0
    for array in arrays:
        words = np.frombuffer(array.tobytes().ljust(padded(array.nbytes), b"\0"), "<u4")
        total_of_totals += total * words.size + int(words.cumsum(dtype=np.uint64).sum())
        total += int(words.sum(dtype=np.uint64))
    return f"{total % 2**64:016x}{total_of_totals % 2**64:016x}"
