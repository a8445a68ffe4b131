"""Structural equality of loop nests: whether they do the same to different buffers."""

from collections.abc import Hashable
from typing import Any, get_args

from symgrad.compiler.kernel.loops import Nest, Scalar
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.attributes import exact_key
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType

_ATOMS = frozenset([Index, DType, int, str, bool, type(None)])
_SCALARS = frozenset(get_args(Scalar))


def structure_of(nest: Nest) -> tuple[Hashable, list[Buffer]]:
    """A key that names buffers and values by position, and the buffers in that order."""
    buffers: dict[Buffer, int] = {}
    values: dict[Scalar, int] = {}

    def key(part: Any) -> Any:
        if (kind := type(part)) in _ATOMS:
            return part
        if isinstance(part, tuple):
            return tuple(map(key, part))
        if kind is Buffer:
            return buffers.setdefault(part, len(buffers)), part.dtype, part.shape
        if kind in _SCALARS:
            if part in values:
                return values[part]
            values[part] = len(values)
            return kind, *map(key, vars(part).values())
        return exact_key(part)

    return tuple(map(key, vars(nest).values())), [*buffers]
