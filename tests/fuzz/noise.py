"""Makes the `"numpy"` target round otherwise, wherever a compiled target is free to.

The rest, such as arithmetic, casts and comparisons, is promised to the bit and gets no noise.
"""

import contextlib
import itertools
from unittest import mock

import numpy as np

from symgrad.ir.primitives import Primitive, Routine, View

_FUNCTION_ULPS = 6  # the worst of docs/numerics.md for a primitive, and NumPy's own error
_exact, _all_exact = Primitive.evaluate, Routine.evaluate_all


class Noise:
    """One way of rounding. Trials come in pairs of opposite sign, and later ones are quieter.

    Loud noise crosses every threshold within reach; quiet noise lands on one, as `equal` needs.
    """

    def __init__(self, trial):
        pair, odd = divmod(trial, 2)
        self._random = np.random.default_rng(pair)
        self._scale = (-1) ** odd * (1, 1, 1, 1 / 4, 1 / 8, 1 / 32)[pair % 6]
        self._is_biased = pair % 4 == 1  # equal elements round alike, so errors may not cancel
        self._cancels = pair % 6 == 5  # a residue of rounding may come out as exactly zero
        self.was_heard = False

    @contextlib.contextmanager
    def applied(self):
        def noisy(op, node, operands, result):
            rule = RULES.get(op.name)
            if rule is None or result.dtype.kind != "f" or not result.size:
                return result
            with np.errstate(all="ignore"):
                return np.asarray(rule(self, result, node, operands), result.dtype)

        def evaluate(op, node, operands):
            return noisy(op, node, operands, _exact(op, node, operands))

        def evaluate_all(op, node, operands):
            return [noisy(op, node, operands, y) for y in _all_exact(op, node, operands)]

        with (
            mock.patch.object(Primitive, "evaluate", evaluate),
            mock.patch.object(Routine, "evaluate_all", evaluate_all),
        ):
            yield

    def _draw(self, shape):
        self.was_heard = True
        drawn = self._random.uniform(-0.5, 0.5, () if self._is_biased else shape)
        return self._scale * (drawn + np.copysign(0.5, drawn))

    def moved(self, result, size):
        """Each finite element, moved by up to `size` epsilons."""
        limits = np.finfo(result.dtype)
        reach = np.where(size > 0, size * limits.eps + limits.smallest_subnormal, 0)
        noisy = result + reach * self._draw(result.shape)
        if self._cancels:
            noisy = np.where(np.abs(result) < reach, 0, noisy)
        return np.where(np.isfinite(result) & (reach > 0), noisy, result)

    def either_zero(self, result, where=True):
        is_free = (result == 0) & where
        if not is_free.any():
            return result
        return np.where(is_free, np.copysign(0, self._draw(result.shape)), result)

    def anything(self, result, where):
        """For elements that overflow or not, according to the order of their terms."""
        if not np.any(where):
            return result
        self.was_heard = True
        wild = self._random.choice([np.nan, np.inf, -np.inf, 0, 1], result.shape)
        return np.where(where, wild, result)


def _function(noise, result, node, operands):
    noisy = noise.moved(result, _FUNCTION_ULPS * np.abs(result, dtype=float))
    return np.copysign(noisy, result)


def _finite_size(array):
    return np.where(np.isfinite(array), np.abs(array, dtype=float), 0)


def _sum(noise, result, node, operands):
    """Any order of summing errs by a multiple of the sum of the terms' magnitudes."""

    def of_terms(change):
        return node.op.invoke(node, [change(x) if x.dtype.kind == "f" else x for x in operands])[0]

    limits, total = np.finfo(result.dtype), of_terms(_finite_size)
    if np.all(total * limits.eps < 1) and all(np.all(x == np.rint(x)) for x in operands):
        return result
    count = of_terms(lambda x: (x != 0).astype(float))
    growth = np.where(count > 1, 2 + np.maximum(np.sqrt(count), count / 16), 0)
    overflows = (count > 1) & (total > limits.max / 2)
    return noise.anything(noise.moved(result, growth * total), overflows)


def _contraction(noise, result, node, operands):
    return noise.either_zero(_sum(noise, result, node, operands))


def _is_sparse(value):
    """Whether it is made of updates that were added to zeros, as the gradient of a gather is."""
    node = (value := _source(value)).node
    if node.op.name == "scatter_sum":
        return _is_zero_or_sparse(node.inputs[0])
    if node.op.name == "place":
        return _only_element(node.inputs[0]) == 0
    if node.op.name == "multiply":
        pairs = itertools.permutations(node.inputs)
        return any(_only_element(x) is not None and _is_sparse(y) for x, y in pairs)
    if node.op.name == "add":
        return all(map(_is_zero_or_sparse, node.inputs))
    if node.op.name == "branch":
        return all(_is_zero_or_sparse(body.results[value.index]) for body in node.attrs["bodies"])
    if node.op.name == "loop":
        return _is_sparse_total(node, value.index)
    return node.op.name in ("negative", "reduce_sum") and _is_sparse(node.inputs[0])


def _is_zero_or_sparse(value):
    return _only_element(value) == 0 or _is_sparse(value)


def _is_sparse_total(loop, at):
    """Whether a carry starts at zero, and each iteration adds something sparse to it."""
    if at >= loop.attrs["carries"] or _only_element(loop.inputs[at]) != 0:
        return False
    node = _source(loop.attrs["bodies"][0].results[at]).node
    return node.op.name == "add" and _is_sparse(node.inputs[1])


def _source(value):
    """Without the views and casts around it."""
    while isinstance(value.node.op, View) or value.node.op.name == "cast":
        value = value.node.inputs[0]
    return value


def _only_element(value):
    array = _source(value).constant_value
    return array.item() if array is not None and array.size == 1 else None


def _accumulation(noise, result, node, operands):
    """Sparse updates may go into the other operand one by one, and leave the rest of it alone."""
    if not any(map(_is_sparse, node.inputs)):
        return result
    first, second = map(_finite_size, operands)
    size = np.where((first > 0) & (second > 0), 2 * (first + second), 0)
    return noise.either_zero(noise.moved(result, size))


def _add(noise, result, node, operands):
    """A loop's sum of sums may become one sum."""
    total, term = node.inputs
    while isinstance(term.node.op, View):
        term = term.node.inputs[0]
    if total.node.op.name == "variable" and term.node.op.name in ("contract", "reduce_sum"):
        return _contraction(noise, result, node, operands)
    return _accumulation(noise, result, node, operands)


def _product(noise, result, node, operands):
    (data,), axes, limits = operands, node.attrs["axes"], np.finfo(result.dtype)
    sizes = _finite_size(data)
    logs = np.log2(np.where(sizes > 0, sizes, 1))
    greatest, least = (
        bound(logs, 0).sum(axes, keepdims=True) for bound in (np.maximum, np.minimum)
    )
    noisy = noise.moved(result, np.abs(result, dtype=float) * (data.size // result.size))
    return noise.anything(noisy, (greatest >= limits.maxexp - 1) | (least <= limits.minexp + 1))


def _extreme(noise, result, node, operands):
    """Either zero may win a tie."""
    zeros = [x[x == 0] for x in operands if x.dtype.kind == "f"]
    signs = np.signbit(np.concatenate(zeros))
    return noise.either_zero(result) if signs.any() and not signs.all() else result


def _routine(noise, result, node, operands):
    """The generator keeps matrices well conditioned, so the error is relative to the whole."""
    greatest = np.abs(result, dtype=float).max((-2, -1), keepdims=True)
    noisy = noise.moved(result, np.broadcast_to(8 * greatest, result.shape))
    return noise.anything(
        noise.either_zero(noisy), ~(greatest < np.finfo(result.dtype).max / 2**12)
    )


def _fourier(noise, result, node, operands):
    """The error in each plane is relative to the whole signal, which may lie in the other."""
    total = sum(np.abs(plane, dtype=float).sum(-2, keepdims=True) for plane in operands)
    noisy = noise.moved(result, np.broadcast_to(8 * node.attrs["scale"] * total, result.shape))
    return noise.anything(noise.either_zero(noisy), ~(total < np.finfo(result.dtype).max / 2**4))


def _factors(noise, result, node, operands):
    """The row of signs is exact."""
    return _routine(noise, result, node, operands) if result.shape == node.out.shape else result


def _orthogonal(noise, result, node, operands):
    """The error of so many rotations grows with their number."""
    matrices = result[..., None] if result.ndim < operands[0].ndim else result
    for _ in range(2 + max(operands[0].shape[-2:]) // 4):
        matrices = _routine(noise, matrices, node, operands)
    return matrices.reshape(result.shape)


def _triangle(noise, result, node, operands):
    return np.tril(_routine(noise, result, node, operands))


RULES = {
    name: rule
    for rule, names in {
        _function: "exp expm1 log log1p log2 tanh erf erfc sin cos arctan2 power horner",
        _sum: "reduce_sum running_sum scatter_sum overlap_add",
        _contraction: "contract contract_sum",
        _add: "add",
        _accumulation: "subtract",
        _product: "reduce_prod",
        _extreme: "maximum minimum reduce_max reduce_min scatter_max",
        _routine: "substitute unit_roots",
        _fourier: "dft real_dft inverse_real_dft",
        _factors: "pivoted_lu",
        _orthogonal: "householder_qr symmetric_eigen square_svd general_eigen",
        _triangle: "lower_cholesky",
    }.items()
    for name in names.split()
}
