"""Arrays as constants of a graph, in as few elements as will rebuild them."""

import numpy as np

from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.grids import eye
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.views import broadcast
from symgrad.ir.origin import identify, inheriting

_SMALL = 64
"""Up to this many elements, a constant costs less than the nodes that would rebuild it."""


def stored_compactly(array: Array, dtype: DType) -> Value:
    """A constant of `dtype`. An axis along which it repeats is stored once, and so is a diagonal.

    So zeros, a mesh or an identity matrix take no room in a file and no reads in a kernel.
    """
    if array.size <= _SMALL:
        return constant(array, dtype)
    with inheriting(*identify(constant.name, None)):
        return _compacted(array, dtype)


def _compacted(array: Array, dtype: DType) -> Value:
    core = array
    for axis, length in enumerate(array.shape):
        first = core[(slice(None),) * axis + (slice(1),)]
        if length > 1 and (core.strides[axis] == 0 or (_bits(core) == _bits(first)).all()):
            core = first
    if core.size < array.size:
        return broadcast(constant(core, dtype), array.shape)
    if array.ndim == 2 and array.shape[0] == array.shape[1]:
        diagonal = array.diagonal()
        if np.count_nonzero(_bits(array)) == np.count_nonzero(_bits(diagonal)):
            mask = eye(len(array), dtype=DType.bool)
            return where(mask, stored_compactly(diagonal, dtype), constant(0, dtype))
    return constant(array, dtype)


def _bits(array: Array) -> Array:
    """The elements as unsigned words along a new last axis, which tell -0 from 0."""
    return array[..., None].view(f"u{min(array.itemsize, 8)}")
