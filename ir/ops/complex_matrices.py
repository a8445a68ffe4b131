"""Complex linear algebra in terms of the real routines.

A linear system becomes a real one of twice the size. That would repeat eigenvalues and lose the
phase of a determinant, so there a loop first reduces the matrix to real diagonals, or to pivots.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import maximum, sign
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.factorisations import (
    adjoint,
    diagonal_distance,
    diagonal_row,
    identity,
    row_numbers,
    substitute,
    transposed,
)
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.iteration import scanned
from symgrad.ir.ops.kinks import squared_magnitude
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.orthogonal_routines import square_svd, symmetric_eigen
from symgrad.ir.ops.parts import complex_, conj, imag, on_each_part, parts, real
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import argmax, reduce_max, reduce_sum
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.sizes import least


def _interleaved(first: Value, second: Value, axis: int) -> Value:
    axis += first.ndim
    before, length, after = first.shape[:axis], first.shape[axis], first.shape[axis + 1 :]
    pair = [reshape_to(x, (*before, length, 1, *after)) for x in (first, second)]
    return reshape_to(concatenate(pair, axis=axis + 1), (*before, 2 * length, *after))


def _alternate(x: Value, axis: int) -> list[Value]:
    half = x.shape[axis] // 2
    return [slice_axis(x, axis, start if half else 0, half, 2) for start in (0, 1)]


def as_real_columns(z: Value) -> Value:
    """Each row becomes two: its real and its imaginary part."""
    return _interleaved(*parts(z), -2)


def from_real_columns(x: Value) -> Value:
    return complex_(*_alternate(x, -2))


def as_real_matrices(z: Value) -> Value:
    """Each element becomes the 2 x 2 block that multiplies as it does."""
    return _interleaved(as_real_columns(z), _interleaved(-imag(z), real(z), -2), -1)


def from_real_matrices(x: Value) -> Value:
    """The nearest complex matrices. Rounding has left the two columns of a block at odds."""
    (a, b), (c, d) = (_alternate(columns, -2) for columns in _alternate(x, -1))
    return complex_(a / 2 + d / 2, b / 2 - c / 2)


def with_real_diagonal(z: Value) -> Value:
    return complex_(real(z), where(equal(diagonal_distance(*z.shape[-2:]), 0), 0, imag(z)))


def phase(z: Value) -> Value:
    return sign(where(equal(z, 0), 1, z))


def _normalised(z: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """Divides by a scale such that no square overflows, and gives that too."""
    greatest = reduce_max(maximum(*map(abs, parts(z))), [z.ndim + axis for axis in axes])
    scale = maximum(greatest, float(np.finfo(z.dtype.numpy).tiny))
    return on_each_part(lambda x: x / scale, z), scale


def _line(z: Value, at: Value, axis: int) -> Value:
    position = at if at.ndim else reshape_to(at, [1] * z.ndim)
    return on_each_part(lambda x: gather(x, position, z.ndim + axis), z)


def _side_by_side(stack: Value) -> Value:
    """A loop's stack of columns, as matrices."""
    moved = swapaxes(stack, 0, -1)
    return reshape_to(moved, moved.shape[1:])


class _Reflection(NamedTuple):
    """`I - tau * outer(v, conj(v))`, or one such factor for each column."""

    v: Value
    tau: Value

    @staticmethod
    def clearing(column: Value, at: Value) -> "_Reflection":
        """Its adjoint makes a column real in row `at` and zero below, with LAPACK's signs."""
        rows, down = row_numbers(column.shape[-2]), [column.ndim - 2]
        first, tail = (
            reduce_sum(where(equal(rows, at), column, 0), down),
            where(rows > at, column, 0),
        )
        rest = reduce_sum(squared_magnitude(tail), down) + imag(first) * imag(first)
        limits, length = np.finfo(column.dtype.numpy), sqrt(real(first) * real(first) + rest)
        is_idle, head = (
            rest <= float(limits.tiny / limits.eps),
            where(real(first) < 0, 1, -1) * length,
        )
        v = where(equal(rows, at), 1, tail * where(is_idle, 0, 1 / (first - head)))
        return _Reflection(v, where(is_idle, 0, on_each_part(lambda x: x / head, head - first)))

    def undone(self, a: Value) -> Value:
        """The adjoint times `a`."""
        return a - self.v * (conj(self.tau) * contract(adjoint(self.v), a))

    def after(self, a: Value) -> Value:
        return a - contract(a, self.v) * self.tau * adjoint(self.v)


def _reflected(stacks: Sequence[Value], x: Value) -> Value:
    """The product of a loop's reflections and `x`, by matmuls and one triangular solve."""
    v, taus = map(_side_by_side, stacks)
    weighted = transposed(taus) * adjoint(v)
    overlaps = contract(weighted, v)
    triangle = as_real_matrices(where(diagonal_distance(v.shape[-1]) > 0, overlaps, 0))
    sides = as_real_columns(contract(weighted, x := cast(x, v.dtype)))
    solved = substitute(triangle, sides, lower=False, unit_diagonal=True)
    return x - contract(v, from_real_columns(solved))


def complex_qr(data: Value, complete: bool) -> tuple[Value, Value]:
    """As `householder_qr`. The diagonal of `R` is real."""

    def step(a: Value, at: Value) -> list[Value]:
        reflection = _Reflection.clearing(_line(a, at, -1), at)
        return [reflection.undone(a), *reflection]

    *batch, height, width = data.shape
    depth, (a, scales) = least(height, width), _normalised(data, [-2])
    a, *reflections = scanned(depth, step, a)
    r = with_real_diagonal(on_each_part(lambda x: x * scales, slice_axis(a, -2, 0, depth)))
    q = _reflected(reflections, identity((*batch, height, height if complete else depth), a.dtype))
    return q, where(diagonal_distance(depth, width) >= 0, r, 0)


def _real_band(a: Value, offset: int) -> Value:
    distance = diagonal_distance(a.shape[-1])
    return where(equal(distance, 0) | equal(distance, offset), real(a), 0)


def _rescaled(values: Value, scale: Value) -> Value:
    return values * reshape_to(scale, scale.shape[:-1])


def complex_eigh(data: Value, vectors: bool) -> list[Value]:
    """As `symmetric_eigen`, but the vectors have any phase."""

    def step(a: Value, at: Value) -> list[Value]:
        v, tau = reflection = _Reflection.clearing(_line(a, at, -1), at + 1)
        product = contract(a, v)
        w = tau * product - squared_magnitude(tau) * real(contract(adjoint(v), product)) / 2 * v
        return [a - v * adjoint(w) - w * adjoint(v), *reflection]

    size = data.shape[-1]
    hermitian = with_real_diagonal(where(diagonal_distance(size) <= 0, data, adjoint(data)))
    a, scale = _normalised(hermitian, [-2, -1])
    a, *reflections = scanned(size, step, a)
    values, *basis = symmetric_eigen.outputs(_real_band(a, -1), vectors)
    return [_rescaled(values, scale), *(_reflected(reflections, x) for x in basis)]


def complex_svd(data: Value, vectors: bool) -> list[Value]:
    """As `square_svd`, but each pair of vectors has any phase."""

    def step(a: Value, at: Value) -> list[Value]:
        left = _Reflection.clearing(_line(a, at, -1), at)
        right = _Reflection.clearing(adjoint(_line(a := left.undone(a), at, -2)), at + 1)
        return [right.after(a), *left, *right]

    a, scale = _normalised(data, [-2, -1])
    a, *stacks = scanned(data.shape[-1], step, a)
    values, *bases = square_svd.outputs(_real_band(a, 1), vectors)
    if vectors:
        u, vh = bases
        bases = [_reflected(stacks[:2], u), adjoint(_reflected(stacks[2:], transposed(vh)))]
    return [_rescaled(values, scale), *bases]


def eliminated(data: Value) -> tuple[Value, Value]:
    """Gauss-Jordan elimination: a row whose product is the determinant, and the inverse.

    They share their pivots, so their product is accurate even if the matrix is nearly singular.
    """

    def step(a: Value, inverse: Value, at: Value) -> list[Value]:
        rows, column = row_numbers(a.shape[-1]), _line(a, at, -1)
        sizes = where(rows >= at, abs(real(column)) + abs(imag(column)), -1)
        best = argmax(sizes, axis=-2, keepdims=True)

        def exchanged(x: Value) -> Value:
            displaced = where(equal(rows, best), _line(x, at, -2), x)
            return where(equal(rows, at), _line(x, best, -2), displaced)

        pivot = _line(column, best, -2)
        multipliers = where(equal(rows, at) | equal(pivot, 0), 0, exchanged(column) / pivot)
        cleared = (exchanged(x) - multipliers * _line(x, best, -2) for x in (a, inverse))
        return [*cleared, pivot, where(equal(best, at), pivot, -pivot)]

    if data.size == 0:
        return diagonal_row(data), data
    _, inverse, *pivots = scanned(data.shape[-1], step, data, identity(data.shape, data.dtype))
    plain, signed = map(_side_by_side, pivots)
    return signed, inverse / transposed(plain)
