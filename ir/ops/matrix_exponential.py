"""The matrix exponential, by scaling and squaring (Higham, 2005; Al-Mohy and Higham, 2009).

It is differentiated as it is written, so no eigenvalue is involved.
"""

import math

from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import ceil, maximum
from symgrad.ir.ops.conversion import block_grad, cast
from symgrad.ir.ops.factorisations import identity, square_result, transposed
from symgrad.ir.ops.iteration import repeated
from symgrad.ir.ops.linalg import solve
from symgrad.ir.ops.logic import isfinite, where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_max, reduce_sum
from symgrad.ir.ops.special import log2
from symgrad.ir.ops.views import reshape_to

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_REACH = 4.25  # the size of matrix up to which the approximant's error is below rounding
_POWERS = 6, 8  # the roots of whose norms bound that error


def _squarings(data: Value) -> Value:
    """Goes by the growth of powers, since the norm would scale a skewed matrix down too far."""
    magnitudes, down, across = abs(block_grad(data)), [data.ndim - 2], [data.ndim - 1]
    sums = [reduce_sum(magnitudes, down)]
    while len(sums) < max(_POWERS):
        sums.append(reduce_sum(transposed(sums[-1]) * magnitudes, down))
    norm, *roots = (log2(reduce_max(sums[k - 1], across)) / k for k in (1, *_POWERS))
    growth = maximum(*roots)
    excess = ceil(where(growth < norm, growth, norm) - math.log2(_REACH))
    return where(isfinite(excess) & (excess > 0), excess, 0)


def _approximant(a: Value) -> Value:
    square = contract(a, a)
    fourth = contract(square, square)
    sixth = contract(square, fourth)

    def polynomial(weights: list[float]) -> Value:
        low, high = (x * square + y * fourth + z * sixth for x, y, z in (weights[1:4], weights[4:]))
        return contract(sixth, high) + low + weights[0] * identity(a.shape, a.dtype)

    even, odd = polynomial(_PADE[::2]), contract(a, polynomial(_PADE[1::2]))
    return solve(even - odd, even + odd, on_error="nan")


@composition(square_result, floats, takes_complex=True)
def expm(data: Value) -> Value:
    """The matrix exponential of each square matrix in `data`. One that is not finite gives NaN."""
    if data.size == 0:
        return data
    squarings = _squarings(data)
    counts = cast(squarings, DType.int64)
    most = reshape_to(reduce_max(counts, range(data.ndim)), ())

    def square(index: Value, x: Value, counts: Value) -> Value:
        return where(index < counts, contract(x, x), x)

    return repeated(most, square, _approximant(data * 0.5**squarings), counts)
