"""The regularised incomplete gamma and beta functions, and all their derivatives.

Near an end of the domain, each is a power series. Elsewhere its smaller tail is a Gauss-Legendre
quadrature, in a variable in which the density is log-concave: `log(t)`, or `logit(t)`. Both have a
fixed number of terms, so they vectorise, and take no longer for large parameters.

A derivative is the same operator, with the positions of its operands in `by`. One by `x` is the
density. One by a parameter weights each term by derivatives of the density's logarithm.
"""

from __future__ import annotations

import abc
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.approximation import (
    along_new_axis,
    deviance,
    exp_excess,
    log_ratio,
    product_error,
    summed,
)
from symgrad.ir.ops.arithmetic import chain, maximum, minimum, multiply
from symgrad.ir.ops.beta import log_rising, polygamma_step, psi
from symgrad.ir.ops.conversion import cast, ones_like
from symgrad.ir.ops.cumulative import running_product, running_sum
from symgrad.ir.ops.gamma import (
    SERIES_START,
    digamma_deficit,
    near_digamma,
    near_lgamma,
    stirling_error,
)
from symgrad.ir.ops.logic import equal, isinf, where
from symgrad.ir.ops.special import exp, expm1, log, log1p, sqrt
from symgrad.ir.shape_rules import broadcasting
from symgrad.ir.sizes import as_int
from symgrad.ir.types import Ints


class _Effort(NamedTuple):
    nodes: int
    decay: int
    """The quadrature ends where its integrand has fallen by `exp(-decay)`."""
    gamma_terms: int
    beta_terms: int


_EFFORTS = {DType.float32: _Effort(16, 21, 16, 26), DType.float64: _Effort(32, 38, 24, 50)}
"""By the result's dtype. The arithmetic is in float64 for both."""
_SERIES_END = 2
_GREATEST_IN_SERIES = 2000
"""With a greater `a`, whatever the series serves is zero."""
_NEARLY_ZERO = 1e-100
_MAX_ORDER = 6

_A, _B = 0, 1
_Partials: TypeAlias = Callable[[Ints], Any]
"""A function's derivative by the operands at some positions, which are sorted."""


def _splits(by: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Each way to share derivatives between two factors, as in Leibniz's rule."""
    for mask in itertools.product((True, False), repeat=len(by)):
        yield (*itertools.compress(by, mask),), (*itertools.compress(by, (not m for m in mask)),)


def _total(terms: Iterable[Any]) -> Any:
    return functools.reduce(lambda total, term: total + term, terms)


def _of_exp(log_partials: _Partials) -> _Partials:
    """The derivatives of `exp(f)`, divided by `exp(f)`."""
    partial = functools.cache(log_partials)

    @functools.cache
    def relative(by: Ints) -> Any:
        if len(by) < 2:
            return partial(by) if by else 1
        return _total(partial((by[0], *own)) * relative(rest) for own, rest in _splits(by[1:]))

    return relative


def _rising(x: Value, count: int) -> Any:
    return math.prod(x + k for k in range(count))


def _exp_excess(s: Value) -> Value:
    return where(abs(s) < 1 / 8, exp_excess(s, 1 / 8), expm1(s) - s)


def _lgamma1p(a: Value) -> Value:
    far = (a + 0.5) * (log(a) - 1) + ((math.log(math.tau) + 1) / 2 + stirling_error(a))
    return where(a < SERIES_START, near_lgamma(a), far)


def _log_peak(a: Value) -> Value:
    """`log(a ** a * exp(-a) / gamma(a))`, which is small even where its terms are huge."""
    near = (a + 1) * log(a) - a - near_lgamma(a)
    return where(a < SERIES_START, near, 0.5 * (log(a) - math.log(math.tau)) - stirling_error(a))


def _log_peak_slope(a: Value) -> Value:
    """The derivative of `_log_peak(a) - log(a)`."""
    return where(a < SERIES_START, log(a) - near_digamma(a), digamma_deficit(a) - 1 / a)


class _Point(abc.ABC):
    """A distribution at `x`. Its *weight* is its density over `s`, an offset in log or logit.

    The weight has a factor `a`. That is differentiated apart, or it would cancel for small `a`.
    """

    a: Value
    x: Value
    excess: Value
    """The slope of the weight's logarithm, negated: how far `x` is above the mean, in counts."""
    variance: Value
    """The curvature, likewise."""

    def __init__(self, a: Value, x: Value, effort: _Effort) -> None:
        self.a, self.x, self.effort = where(equal(a, 0), _NEARLY_ZERO, a), x, effort

    @abc.abstractmethod
    def log_weight(self, over_x: bool = False) -> Value:
        """At `s = 0`. With `over_x`, that of the density over `x`."""

    @abc.abstractmethod
    def fall(self, s: Value) -> Value:
        """How much lower the weight's logarithm is at an offset."""

    @abc.abstractmethod
    def steepness(self, s: Value) -> Value:
        """The derivative of `fall`."""

    @abc.abstractmethod
    def score(self, parameter: int, s: Value | None) -> Value:
        """The derivative of the logarithm of the weight over `a`, at an offset or at `x`."""

    @abc.abstractmethod
    def normaliser(self, by: Ints, a: Value) -> Value:
        """A derivative of the logarithm of the normalising factor over `a`."""

    @abc.abstractmethod
    def series(self, a: Value) -> tuple[Value, Value, Callable[[int], Value]]:
        """`(n, log f, c)` such that the lower tail is `f * (1 + sum(c(0) * a / (a + n)))`.

        `c(k)` is the k-th derivative of the coefficients by `b`.
        """

    @property
    @abc.abstractmethod
    def is_near_zero(self) -> Value: ...

    def tail(self, by: Ints, upper: Value | bool) -> Value:
        """A derivative of either tail by the parameters."""
        is_above, far = self.excess > 0, self._by_quadrature(by)
        if by:
            slope = where(self.is_near_zero, self._by_series(by), where(is_above, -far, far))
            return where(upper, -slope, slope)
        log_lower = self._by_series(())
        near = where(upper, 0 - expm1(log_lower), exp(log_lower))
        return where(self.is_near_zero, near, where(equal(is_above, upper), far, 1 - far))

    def _by_series(self, by: Ints) -> Value:
        """A derivative of the lower tail, or with none its logarithm."""
        a = minimum(self.a, _GREATEST_IN_SERIES)
        n, log_factor, coefficients = self.series(a)

        @functools.cache
        def sum_partial(own: Ints) -> Value:
            k = own.count(_A)
            share = (
                (-1) ** (k + 1) * math.factorial(k) * n / (a + n) ** (k + 1) if k else a / (a + n)
            )
            return summed(coefficients(own.count(_B)) * share)

        def log_partial(own: Ints) -> Value:
            return (
                self.normaliser(own, a) + log(self.x) if own == (_A,) else self.normaliser(own, a)
            )

        if not by:
            return minimum(log_factor + log1p(sum_partial(())), 0)
        relative = _of_exp(log_partial)
        terms = (relative(rest) * (sum_partial(own) + (not own)) for own, rest in _splits(by))
        return chain(exp(log_factor), _total(terms))

    def _by_quadrature(self, by: Ints) -> Value:
        """A derivative of the tail that lies away from the mean."""
        count, decay, *_ = self.effort
        end = decay / (abs(self.excess) + math.sqrt(decay / 2) * sqrt(self.variance))
        end = where(self.excess > 0, end, -end)
        for _ in range(2):  # Newton's method on a log-log scale, where the fall is nearly straight
            fall = self.fall(end)
            end *= exp(log(decay / fall) * (fall / (end * self.steepness(end))))
        nodes, weights = np.polynomial.legendre.leggauss(count)
        s = end * along_new_axis((nodes + 1) / 2, end)
        terms = along_new_axis(weights / 2, end) * exp(-self.fall(s))
        if by:
            terms *= self._relative(by, lambda own: self.log_partial(own, s))
        return chain(exp(self.log_weight()), abs(end) * summed(terms))

    def log_partial(self, by: Ints, s: Value | None) -> Value:
        """A derivative by the parameters of the logarithm of the weight over `a`."""
        return self.normaliser(by, self.a) if by[1:] else self.score(by[0], s)

    def _relative(self, by: Ints, log_partials: _Partials) -> Any:
        """A derivative of `a * exp(f)`, divided by that."""
        relative, count = _of_exp(log_partials), by.count(_A)
        return relative(by) + count / self.a * relative(by[1:]) if count else relative(by)

    def density(self, parameters: Ints, order: int, of_power: Callable[[Ints, int], Any]) -> Value:
        """A derivative of the density, by some parameters and `order` times by `x`.

        `of_power` gives the derivatives of its logarithm that are at least once by `x`.
        """
        by_x = 2

        def log_partial(by: Ints) -> Any:
            own = tuple(at for at in by if at != by_x)
            return self.log_partial(by, None) if own == by else of_power(own, by.count(by_x))

        density, by = exp(self.log_weight(over_x=True)), (*parameters, *[by_x] * order)
        return chain(density, self._relative(by, log_partial)) if by else density


def _log_slope(x: Value, order: int) -> Value:
    """A derivative of `log(x)`."""
    return -math.factorial(order - 1) * (-1 / x) ** order


def _density_at_zero(a: Value, by: Ints, order: int, series: Callable[[int, int], Any]) -> Value:
    """A derivative at 0 of a density that is `x ** (a - 1)` times a smooth function.

    For `a = k + 1`, `series(k, j)` is k! times that function's j-th derivative.
    """
    if by:
        return where(a > order + 1, 0, a * math.nan)
    result = where(a > order + 1, 0, ones_like(a) * _rising(a - order, order) * math.inf)
    for k in range(order + 1):
        result = where(equal(a, k + 1), math.comb(order, k) * series(k, order - k), result)
    return result


class _Gamma(_Point):
    def __init__(self, a: Value, x: Value, effort: _Effort) -> None:
        super().__init__(a, x, effort)
        self.excess, self.variance = x - self.a, x
        self._offset = log_ratio(x, self.a, self.excess)

    @property
    def is_near_zero(self) -> Value:
        return self.x <= _SERIES_END

    def log_weight(self, over_x: bool = False) -> Value:
        found = _log_peak(self.a) - deviance(self.a, self.excess, self._offset, over_x)
        return found - log(self.a) if over_x else found

    def fall(self, s: Value) -> Value:
        return self.excess * s + self.x * _exp_excess(s)

    def steepness(self, s: Value) -> Value:
        return self.excess + self.x * expm1(s)

    def score(self, parameter: int, s: Value | None) -> Value:
        here = self._offset + _log_peak_slope(self.a)
        return here if s is None else here + s

    def normaliser(self, by: Ints, a: Value) -> Value:
        return -psi(1 + a, len(by) - 1)

    def series(self, a: Value) -> tuple[Value, Value, Callable[[int], Value]]:
        counts = np.arange(1, self.effort.gamma_terms + 1)
        n, ratios = (along_new_axis(numbers, a, self.x) for numbers in (counts, -1 / counts))
        return n, a * log(self.x) - _lgamma1p(a), lambda _: running_product(self.x * ratios, 0)

    def of_power(self, by: Ints, order: int) -> Any:
        if by:
            return 0 if by[1:] else _log_slope(self.x, order)
        first = (self.a - 1 - self.x) / self.x
        return first if order == 1 else (self.a - 1) * _log_slope(self.x, order)


class _Beta(_Point):
    """Its tails are for `x` up to one half."""

    def __init__(self, a: Value, b: Value, x: Value, effort: _Effort) -> None:
        super().__init__(a, x, effort)
        a, b = self.a, where(equal(b, 0), _NEARLY_ZERO, b)
        self.b, self._n, self._y = b, a + b, 1 - x
        n, lost = self._n, maximum(a, b) - self._n + minimum(a, b)
        self.excess = n * x - a + (product_error(n, x) + lost * x)
        self.variance = n * x * self._y
        self._offsets = log_ratio(n * x, a, self.excess), log_ratio(n * self._y, b, -self.excess)

    @property
    def is_near_zero(self) -> Value:
        return self.b * self.x <= _SERIES_END

    def log_weight(self, over_x: bool = False) -> Value:
        a, b, n = self.a, self.b, self._n
        found = _log_peak(a) + (_log_peak(b) - _log_peak(n))
        for count, gap, offset in zip(
            (a, b), (self.excess, -self.excess), self._offsets, strict=True
        ):
            found -= deviance(count, gap, offset, over_x)
        return found + (log(n) - log(a)) + (log(n) - log(b)) if over_x else found

    def fall(self, s: Value) -> Value:
        x, y = self.x, self._y
        return self.excess * s + self._n * log1p(y * _exp_excess(-x * s) + x * _exp_excess(y * s))

    def steepness(self, s: Value) -> Value:
        return self.excess + self.variance * expm1(s) / (1 + self.x * expm1(s))

    def score(self, parameter: int, s: Value | None) -> Value:
        own = _log_peak_slope(self.b) + 1 / self.b if parameter else _log_peak_slope(self.a)
        here = self._offsets[parameter] + (own - (_log_peak_slope(self._n) + 1 / self._n))
        if s is None:
            return here
        growth = log1p(self.x * expm1(s))
        return here - growth if parameter else here + (s - growth)

    def normaliser(self, by: Ints, a: Value) -> Value:
        order = len(by) - 1
        if _A not in by:
            return polygamma_step(self.b, a, order)
        return psi(a + self.b, order) if _B in by else psi(a + self.b, order) - psi(1 + a, order)

    def series(self, a: Value) -> tuple[Value, Value, Callable[[int], Value]]:
        b, x, counts = self.b, self.x, np.arange(1, self.effort.beta_terms + 1)
        n = along_new_axis(counts, a, b, x)

        def factors(n: Value) -> Value:
            """Never quite zero, since a derivative divides by one at a time."""
            return n - b + _NEARLY_ZERO

        def coefficients(order: int) -> Value:
            found = running_product(factors(n) * (x * along_new_axis(1 / counts, a, b, x)), 0)
            # A product's derivatives are symmetric polynomials in the reciprocals of its factors.
            symmetric: Any = math.factorial(order)
            for lag in reversed(range(order)):
                symmetric = running_sum(where(n > lag, -symmetric / factors(n - lag), 0), 0)
            return multiply(found, symmetric)

        base, rest = log_rising(b, a)
        return n, a * log(x * base) + rest - _lgamma1p(a), functools.cache(coefficients)

    def of_power(self, by: Ints, order: int) -> Any:
        slopes = _log_slope(self.x, order), (-1) ** order * _log_slope(self._y, order)
        if by:
            return 0 if by[1:] else slopes[by[0]]
        return (self.a - 1) * slopes[_A] + (self.b - 1) * slopes[_B]


def _positions(count: int) -> Callable[[Iterable[int]], Ints]:
    def checked(by: Iterable[int]) -> Ints:
        positions = tuple(sorted(map(as_int, by)))
        if len(positions) > _MAX_ORDER or not set(positions) <= set(range(count)):
            raise ValueError(f"takes at most {_MAX_ORDER} derivatives, each by one of its operands")
        return positions

    return checked


def _with_limits(inside: Value, by: Ints, upper: bool, is_zero: Value, is_one: Value) -> Value:
    """Completes a result where the lower tail is 0, or else 1, and stays so along `by`."""
    if by:
        return where(is_zero | is_one, 0, inside)
    return where(is_zero, int(upper), where(is_one, int(not upper), inside))


def _vanishes(parameter: Value, position: int, by: Ints) -> Value:
    return equal(parameter, 0) & (position not in by)


@composition(broadcasting, floats, public=False)
def incomplete_gamma(
    a: Value, x: Value, upper: bool = False, by: Annotated[Ints, _positions(2)] = ()
) -> Value:
    """The lower or `upper` tail of the gamma distribution, or its derivative `by` operands."""
    dtype, (a, x) = x.dtype, (cast(operand, DType.float64) for operand in (a, x))
    point, order = _Gamma(a, x, _EFFORTS[dtype]), by.count(1) - 1
    if order < 0:
        inside, is_zero = point.tail(by, upper), equal(x, 0) | isinf(a)
    else:
        own = by[: -1 - order]
        end = _density_at_zero(a, own, order, lambda k, j: (-1) ** j)
        inside = where(equal(x, 0), end, point.density(own, order, point.of_power))
        inside, is_zero = -inside if upper else inside, isinf(a)
    result = _with_limits(inside, by, upper, is_zero, isinf(x) | _vanishes(a, _A, by))
    is_valid = (a >= 0) & (x >= 0) & ~(equal(a, x) & (equal(a, 0) | isinf(a)))
    return cast(where(is_valid, result, math.nan), dtype)


def _beta_tail(a: Value, b: Value, x: Value, upper: bool, by: Ints, effort: _Effort) -> Value:
    """Above one half, it is the other tail of the mirrored distribution."""
    is_high, mirrored = x > 0.5, tuple(sorted(1 - at for at in by))
    point = _Beta(where(is_high, b, a), where(is_high, a, b), minimum(x, 1 - x), effort)
    side = ~is_high if upper else is_high
    if mirrored == by:
        return point.tail(by, side)
    return where(is_high, point.tail(mirrored, side), point.tail(by, side))


def _beta_density(a: Value, b: Value, x: Value, by: Ints, order: int, effort: _Effort) -> Value:
    def at_end(near: Value, far: Value) -> Value:
        return _density_at_zero(
            near, by, order, lambda k, j: _rising(far, k + 1) * _rising(1 - far, j)
        )

    point = _Beta(a, b, x, effort)
    inside = where(
        equal(x, 1), (-1) ** order * at_end(b, a), point.density(by, order, point.of_power)
    )
    return where(equal(x, 0), at_end(a, b), inside)


@composition(broadcasting, floats, public=False)
def incomplete_beta(
    a: Value, b: Value, x: Value, upper: bool = False, by: Annotated[Ints, _positions(3)] = ()
) -> Value:
    """The lower or `upper` tail of the beta distribution, or its derivative `by` operands."""
    dtype, (a, b, x) = x.dtype, (cast(operand, DType.float64) for operand in (a, b, x))
    order = by.count(2) - 1
    is_zero, is_one = isinf(a) | _vanishes(b, _B, by), isinf(b) | _vanishes(a, _A, by)
    if order < 0:
        inside = _beta_tail(a, b, x, upper, by, _EFFORTS[dtype])
        is_zero, is_one = equal(x, 0) | (is_zero & (x < 1)), is_one | equal(x, 1)
    else:
        inside = _beta_density(a, b, x, by[: -1 - order], order, _EFFORTS[dtype])
        inside = -inside if upper else inside
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(equal(a, b) & (equal(a, 0) | isinf(a)))
    return cast(where(is_valid, _with_limits(inside, by, upper, is_zero, is_one), math.nan), dtype)


def _differentiate(
    op: Op, position: int, g: Value, _: Value, *operands: Value, **attrs: Any
) -> Value:
    return chain(g, op(*operands, upper=attrs["upper"], by=(*attrs["by"], position)))


for _op in incomplete_gamma, incomplete_beta:
    for _position, _role in enumerate(_op.signature.inputs):
        _op.gradient_of(_role.name)(functools.partial(_differentiate, _op, _position))
