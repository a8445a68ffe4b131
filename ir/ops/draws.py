"""Random numbers as a pure function of a stream, for the operators that draw them.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): number `i` of a stream is a hash of
`key * (counter + i)`. So elements can be computed in any order, on any target, and more than once.
"""

import math
import typing
from collections.abc import Callable
from typing import Any

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import Op, composition
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.reshaping import stack
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.ops.special import log, sqrt
from symgrad.ir.ops.trigonometry import cos
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.streams import STREAM_SHAPE, Stream
from symgrad.ir.types import Ints, TensorType

_LOW_HALF = 2**32 - 1
_EVEN_BITS = 0x5555555555555555


def _hashed(word: Value) -> Value:
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return word ^ word >> 31


def _high_product(word: Value, factor: Value | int) -> Value:
    """The upper 64 bits of a 128-bit product."""
    high, low = word >> 32, word & _LOW_HALF
    upper, lower = factor // 2**32, factor % 2**32
    first = high * lower + (low * lower >> 32)
    second = low * upper + (first & _LOW_HALF)
    return high * upper + (first >> 32) + (second >> 32)


class Draws:
    """Hands out consecutive ranges of a random stream, while one operator expands."""

    def __init__(self, stream: Value) -> None:
        self._stream, self._dealt = stream, 0
        self._key, self._counter = getitem(stream, 0), getitem(stream, 1)

    def rest(self) -> Value:
        """The stream, with its counter advanced past all the numbers drawn."""
        return self._stream + constant([0, 1], DType.uint64) * self._dealt

    def bits(self, shape: Ints) -> Value:
        """64 bits an element, as uint64."""
        count = math.prod(shape)
        numbers = reshape_to(iota(count, DType.uint64), shape) + (self._counter + self._dealt)
        self._dealt += count
        return _hashed(numbers * self._key)

    def _top_bits(self, shape: Ints, count: int, dtype: DType) -> Value:
        # Processors convert signed integers to floats far faster than unsigned ones.
        whole = cast(self.bits(shape) >> 64 - count, DType.int32 if count < 32 else DType.int64)
        return cast(whole, dtype)

    def uniform(self, shape: Ints, dtype: DType = DType.float64) -> Value:
        """From 0 up to 1, which is excluded. `dtype` is float32 or float64."""
        digits = 53 if dtype is DType.float64 else 24
        return self._top_bits(shape, digits, dtype) * 2.0**-digits

    def between(self, low: float, high: float, shape: Ints, dtype: DType = DType.float64) -> Value:
        return low + self.uniform(shape, dtype) * (high - low)

    def log_uniform(self, shape: Ints, dtype: DType = DType.float64) -> Value:
        """The logarithm of a uniform number: always finite, and with a long tail."""
        digits = dtype.bits - 1
        return log((self._top_bits(shape, digits, dtype) + 0.5) * 2.0**-digits)

    def normal(self, shape: Ints, dtype: DType = DType.float64) -> Value:
        """Standard normal, by Box and Muller's transform."""
        radius = sqrt(-2 * self.log_uniform(shape, dtype))
        return radius * cos(self.between(-math.pi, math.pi, shape, dtype))

    def coins(self, probability: float, shape: Ints) -> Value:
        """True with this probability."""
        return cast(self.bits(shape) >> 2, DType.int64) < round(probability * 2**62)

    def below(self, count: int, shape: Ints) -> Value:
        """Uniform uint64s below `count`. Each probability has a relative error under 2**-32."""
        return self.bits(shape) if count == 2**64 else self.below_each(count, shape, count > 2**32)

    def below_each(self, count: Value | int, shape: Ints, is_wide: bool) -> Value:
        """As `below`, for counts that fit a uint64, and are at most 2**32 unless `is_wide`."""
        word = self.bits(shape)
        if not is_wide:
            return _high_product(word, count)
        # A second word extends the fraction to 128 bits, and matters only through its carry.
        fraction = word * count
        carry = fraction + _high_product(self.bits(shape), count) < fraction
        return _high_product(word, count) + carry


def lengths_of(result: TensorType) -> Ints:
    return typing.cast(Ints, result.shape)


def tie_stream(t: Typing) -> None:
    """The types of the input `stream` and of the last output, which is its next value."""
    for slot in t["stream"], t.outputs[-1]:
        slot.unify_shape(STREAM_SHAPE)
        slot.unify_dtype(DType.uint64)


def drawing(shape: Rule, dtype: Rule, **facts: Any) -> Callable[[Callable[..., Any]], Op]:
    """Defines a composition that takes a `stream`, and gives its result and `Draws.rest()`.

    Its type rules see neither of the streams.
    """

    def around_stream(rule: Rule) -> Rule:
        def extended(t: Typing) -> None:
            tie_stream(t)
            rule(Typing(t.inputs[:-1], t.roles[:-1], t.outputs[:-1], t.attrs))

        return extended

    facts |= {"output_count": lambda attrs: 2, "state": lambda attrs: [("stream", 1)]}
    return composition(around_stream(shape), around_stream(dtype), **facts)


def _stream_for_each_row(t: Typing) -> None:
    if (shape := t["rows"].shape) == ():
        raise TypeMismatch("a scalar has no rows")
    t.out.unify_shape((shape[0] if shape else None, *STREAM_SHAPE))


@drawing(
    _stream_for_each_row,
    lambda t: t.out.unify_dtype(DType.uint64),
    takes_gradient=lambda attrs, index: False,
    typing_only=lambda attrs: [0],
    public=False,
)
def split_stream(rows: Value, *, stream: Stream) -> list[Value]:
    """An independent stream for each of the `rows`, with a key and a counter that are drawn.

    Each pair of a key's bits is 01 or 10, and the last is 01. So it is odd, and irregular enough.
    """
    draws, count = Draws(stream), rows.shape[:1]
    even = draws.bits(count) & _EVEN_BITS | 1
    keys = even | (even ^ _EVEN_BITS) << 1
    return [stack([keys, draws.bits(count)], axis=1), draws.rest()]


@drawing(
    lambda t: t.out.unify_shape(STREAM_SHAPE),
    lambda t: t.out.unify_dtype(DType.uint64),
    public=False,
)
def fresh_stream(*, stream: Stream) -> list[Value]:
    """Another independent stream at each call, from which pure functions can draw."""
    rows, rest = split_stream.outputs(iota(1), stream=stream)
    return [reshape_to(rows, STREAM_SHAPE), rest]


def _substream_types(t: Typing) -> None:
    t["index"].unify_shape(())
    tie_stream(t)


@composition(_substream_types, tie_stream, gradient=[None, None], public=False)
def substream(stream: Value, index: Value) -> Value:
    """The independent stream that follows from `stream` for an integer, such as an iteration."""
    skipped = stream + constant([0, 2], DType.uint64) * cast(index, DType.uint64)
    return fresh_stream(stream=skipped)
