"""Encodes scalar, array and initialiser attributes as JSON, and decodes them bit for bit."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np

from symgrad.ir import initializers
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.formulas import Axis, Formula, checked_formula
from symgrad.ir.ops.taking import standard_normal
from symgrad.ir.origin import AutoName
from symgrad.ir.streams import StreamStart
from symgrad.ir.tensor_file import little_endian
from symgrad.ir.types import Ints

OWN_PREFIX = "symgrad:"
"""Starts the name of every array in a file that is not a variable's."""

_INLINE_BYTES = 64  # a graph has a constant for each number, too many for safetensors' header

_INITIALISERS: dict[str, Callable[[Ints], Array]] = {
    "glorot_normal": initializers.glorot_normal,
    "glorot_kernel": initializers.glorot_kernel,
    "glorot_ohwi": initializers.glorot_ohwi,
    "glorot_taps_first": initializers.glorot_taps_first,
    "standard_normal": standard_normal,
}
_INITIALISER_NAMES = {id(function): name for name, function in _INITIALISERS.items()}


class Unknown(Exception):
    """A file names something that this release lacks, and so was probably made by a later one."""


def can_write_init(init: Any) -> bool:
    """Whether a file can hold an `init`. Functions are stored by name, so must be built in."""
    return not callable(init) or isinstance(init, StreamStart) or id(init) in _INITIALISER_NAMES


@dataclass(frozen=True)
class Stored:
    """Stands for an array that lies in the file under this key."""

    key: str


class AtomWriter:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._keys: dict[int, str] = {}

    def store(self, array: Array, name: str | None = None) -> Stored:
        """Puts an array in the file: under `name` if possible, so that other tools find it."""
        if name is not None and name not in self.arrays and _is_plain_key(name):
            key = str(name)
        else:
            key = self._keys.setdefault(id(array), f"{OWN_PREFIX}{len(self.arrays)}")
        self.arrays[key] = array
        return Stored(key)

    def write(self, atom: Any) -> Any:
        match atom:
            case AutoName():
                return {"automatic": str(atom)}
            case float() if not math.isfinite(atom):
                return {"float": struct.pack("<d", atom).hex()}
            case None | bool() | int() | float() | str():
                return atom
            case complex():
                return {"complex": [self.write(atom.real), self.write(atom.imag)]}
            case DType():
                return {"dtype": atom.name}
            case slice():
                return {"slice": [*map(self.write, (atom.start, atom.stop, atom.step))]}
            case Formula(terms):
                return {"formula": [x if isinstance(x, Axis) else self.write(x) for x in terms]}
            case EllipsisType():
                return {"ellipsis": None}
            case Stored(key):
                return {"stored": key}
            case np.ndarray() if atom.nbytes > _INLINE_BYTES:
                return self.write(self.store(atom))
            case np.ndarray():
                data = little_endian(atom).tobytes().hex()
                return {"array": [as_dtype(atom.dtype).name, atom.shape, data]}
            case StreamStart():
                return {"stream": int(atom.seed)}
            case _ if id(atom) in _INITIALISER_NAMES:
                return {"initialiser": _INITIALISER_NAMES[id(atom)]}
        raise TypeError(f"a file cannot hold an attribute of type {type(atom).__name__}")


def _is_plain_key(name: str) -> bool:
    return name.isprintable() and not name.startswith((OWN_PREFIX, "__metadata__"))


def read_atom(data: Any, arrays: Mapping[str, Array]) -> Any:
    match data:
        case None | bool() | int() | float() | str():
            return data
        case {"automatic": str(name)}:
            return AutoName(name)
        case {"float": str(bits)}:
            return struct.unpack("<d", bytes.fromhex(bits))[0]
        case {"complex": [real, imag]}:
            return complex(read_atom(real, arrays), read_atom(imag, arrays))
        case {"dtype": str(name)}:
            return named(DType.__members__, name, "dtype")
        case {"slice": [start, stop, step]}:
            return slice(*(read_atom(bound, arrays) for bound in (start, stop, step)))
        case {"formula": list(terms)}:
            read = (Axis(*x) if isinstance(x, list) else read_atom(x, arrays) for x in terms)
            return checked_formula(Formula((*read,)))
        case {"ellipsis": None}:
            return ...
        case {"stored": str(key)}:
            if key not in arrays:
                raise ValueError(f"the array {key!r} is missing")
            return arrays[key]
        case {"array": [str(name), list(shape), str(bits)]}:
            dtype = named(DType.__members__, name, "dtype")
            unsigned = np.frombuffer(bytes.fromhex(bits), f"<u{dtype.real.itemsize}")
            return unsigned.astype(f"u{dtype.real.itemsize}").view(dtype.numpy).reshape(shape)
        case {"stream": int(seed)} if seed >= -1:
            return StreamStart(seed)
        case {"initialiser": str(name)}:
            return named(_INITIALISERS, name, "initialiser")
    raise Unknown(f"an attribute of the form {data!r:.60}")


def named(known: Mapping[str, Any], name: str, kind: str) -> Any:
    if name not in known:
        raise Unknown(f"the {kind} {name!r:.60}")
    return known[name]
