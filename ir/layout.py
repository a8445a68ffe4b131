"""Strided layouts: where each element of a tensor lies in a flat buffer."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple

from symgrad.ir.sizes import typical
from symgrad.ir.types import Ints


class Layout(NamedTuple):
    """Element `index` lies at `offset + sum(index * strides)`. A unit axis has stride 0."""

    shape: Ints
    strides: Ints
    offset: int = 0

    @staticmethod
    def of(shape: Ints, strides: Ints, offset: int = 0) -> Layout:
        canonical = (0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
        return Layout(shape, tuple(canonical), offset)

    @staticmethod
    @functools.lru_cache(1 << 10)
    def dense(shape: Ints) -> Layout:
        """The row-major layout."""
        return Layout.of(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def transposed(self, axes: Ints) -> Layout:
        """With these axes, in this order. Unit axes may be left out."""
        shape, strides = (tuple(field[axis] for axis in axes) for field in self[:2])
        return Layout(shape, strides, self.offset)

    def broadcast(self, shape: Ints) -> Layout:
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def sliced(self, starts: Ints, steps: Ints, shape: Ints) -> Layout:
        offset = self.offset + sum(map(operator.mul, starts, self.strides))
        return Layout.of(shape, tuple(map(operator.mul, steps, self.strides)), offset)

    def indexed(self, axis: int, shape: Ints) -> Layout:
        """Broadcast to `shape`, with `axis` moved behind it, for an index to walk instead."""
        strides = (*self.strides[:axis], 0, *self.strides[axis + 1 :], self.strides[axis])
        return Layout((*shape, self.shape[axis]), strides, self.offset)

    def merged_stride(self, start: int, stop: int) -> int | None:
        """The stride of axes `start` to `stop` taken as one, if they are evenly spaced."""
        stride, span = 0, 1
        for axis in reversed(range(start, stop)):
            if span == 1:
                stride = self.strides[axis]
            elif self.shape[axis] != 1 and self.strides[axis] != stride * span:
                return None
            span *= self.shape[axis]
        return stride

    def reshaped(self, shape: Ints) -> Layout | None:
        """The same elements in row-major order under another shape, if strides can say that."""
        if 0 in shape:
            return Layout.dense(shape)
        strides: list[int] = []
        old = 0
        while len(strides) < len(shape):
            # Take the shortest runs of old and new axes that span equally many elements.
            new = len(strides)
            old_stop, new_stop = old, new + 1
            while (have := math.prod(self.shape[old:old_stop])) != (
                want := math.prod(shape[new:new_stop])
            ):
                is_short = old_stop < len(self.shape) and typical(have) < typical(want)
                if is_short or new_stop == len(shape):
                    old_stop += 1
                else:
                    new_stop += 1
            stride = self.merged_stride(old, old_stop)
            if stride is None:
                return None
            strides += [stride * math.prod(shape[a + 1 : new_stop]) for a in range(new, new_stop)]
            old = old_stop
        return Layout.of(shape, tuple(strides), self.offset)
