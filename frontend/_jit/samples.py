"""Samples of a traced call's inputs, to profile it later without keeping its arrays alive."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from symgrad.eager.tensor import Tensor
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.types import Ints

_MOST_ELEMENTS = 4096


class Sample(NamedTuple):
    shape: Ints
    elements: Array
    """The first ones. Unlike made-up values, they are valid as indices and as bounds of loops."""

    @staticmethod
    def of(given: Any, dtype: DType) -> Sample:
        """Values on a device are not worth a transfer, and count as zeros."""
        if isinstance(given, Tensor) and given._cell.value and given._cell.place is None:
            given = given._elements()
        is_here = isinstance(given, np.ndarray)
        elements = given.flat[:_MOST_ELEMENTS] if is_here else np.zeros(1, dtype.numpy)
        return Sample(tuple(given.shape), elements)

    def repeated(self) -> Array:
        return np.resize(self.elements, self.shape)
