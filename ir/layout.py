"""Strided layouts: where each element of a tensor lies in a flat buffer."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Container
from typing import NamedTuple

from symgrad.ir.sizes import surely_at_most, typical
from symgrad.ir.types import Ints


class Bound(NamedTuple):
    """The positions from `low` up to `high` along one axis."""

    axis: int
    low: int
    high: int


class Layout(NamedTuple):
    """Element `index` lies at `offset + sum(index * strides)`. A unit axis has stride 0."""

    shape: Ints
    strides: Ints
    offset: int = 0
    bounds: tuple[Bound, ...] = ()
    """Elements outside these are padding: they read as 0, and their addresses are never touched."""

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
        shape, strides = (tuple(map(x.__getitem__, axes)) for x in (self.shape, self.strides))
        bounds = [b._replace(axis=axes.index(b.axis)) for b in self.bounds]
        return Layout(shape, strides, self.offset, tuple(sorted(bounds)))

    def broadcast(self, shape: Ints) -> Layout:
        if shape == self.shape:
            return self
        new = len(shape) - len(self.shape)
        bounds = tuple(b._replace(axis=new + b.axis) for b in self.bounds)
        return Layout(shape, (0,) * new + self.strides, self.offset, bounds)

    def sliced(self, starts: Ints, steps: Ints, shape: Ints) -> Layout:
        assert not self.bounds
        offset = self.offset + sum(map(operator.mul, starts, self.strides))
        return Layout.of(shape, tuple(map(operator.mul, steps, self.strides)), offset)

    def padded(self, starts: Ints, shape: Ints) -> Layout:
        """A slice that may overhang the edges, except along its unit axes."""
        bounds = []
        for axis, (start, have, want) in enumerate(zip(starts, self.shape, shape, strict=True)):
            low = 0 if surely_at_most(0, start) else -start
            high = want if surely_at_most(start + want, have) else have - start
            if want != 1 and (low, high) != (0, want):
                bounds.append(Bound(axis, low, high))
        return self.sliced(starts, (1,) * len(shape), shape)._replace(bounds=(*bounds,))

    def trimmed(self, spared: Container[int] = ()) -> Layout:
        """Without its bounds, and without the padding along all but the `spared` axes."""
        shape, offset = [*self.shape], self.offset
        for axis, low, high in self.bounds:
            if axis not in spared:
                shape[axis], offset = high - low, offset + low * self.strides[axis]
        return Layout((*shape,), self.strides, offset)

    def indexed(self, axis: int, shape: Ints) -> Layout:
        """Broadcast to `shape`, with `axis` moved behind it, for an index to walk instead."""
        strides = (*self.strides[:axis], 0, *self.strides[axis + 1 :], self.strides[axis])
        return Layout((*shape, self.shape[axis]), strides, self.offset)

    def merged_stride(self, start: int, stop: int) -> int | None:
        """The stride of axes `start` to `stop` taken as one, if they are evenly spaced."""
        if self.bounds and any(start < bound.axis < stop for bound in self.bounds):
            return None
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
