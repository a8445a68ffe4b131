"""Operators that draw random numbers.

Each is a pure function of one more operand, a stream that the importer renews at every call. The
importer also starts that stream from the node's `seed`.
"""

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import softmax
from symgrad.ir.ops.conversion import cast, full
from symgrad.ir.ops.distributions import rand_uniform, randn
from symgrad.ir.ops.grids import positions_along
from symgrad.ir.ops.logic import not_equal
from symgrad.ir.ops.sampling import dropout, random_choice
from symgrad.ir.ops.views import broadcast
from symgrad.ir.ops.window_specs import static_shape
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.ops.registry import Known, RandomStream, converts, dtype_of


def _like(like: TensorType, dtype: int | None) -> tuple[Ints, DType]:
    assert like.dtype is not None
    return static_shape(like), like.dtype if dtype is None else dtype_of(dtype)


def _normal(stream: Value, shape: Ints, dtype: DType, mean: float, scale: float) -> Value:
    return randn(mean, scale, shape, dtype=dtype, stream=stream)


def _uniform(stream: Value, shape: Ints, dtype: DType, low: float, high: float) -> Value:
    if low == high:
        return full(shape, low, dtype)
    return rand_uniform(low, high, shape, dtype=dtype, stream=stream)


@converts("RandomNormal")
def _random_normal(
    stream: RandomStream,
    *,
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    shape: Ints,
) -> Value:
    return _normal(stream, shape, dtype_of(dtype), mean, scale)


@converts("RandomNormalLike")
def _random_normal_like(
    like: TensorType,
    stream: RandomStream,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _normal(stream, *_like(like, dtype), mean, scale)


@converts("RandomUniform")
def _random_uniform(
    stream: RandomStream,
    *,
    dtype: int = 1,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
    shape: Ints,
) -> Value:
    return _uniform(stream, shape, dtype_of(dtype), low, high)


@converts("RandomUniformLike")
def _random_uniform_like(
    like: TensorType,
    stream: RandomStream,
    *,
    dtype: int | None = None,
    high: float = 1.0,
    low: float = 0.0,
    seed: float | None = None,
) -> Value:
    return _uniform(stream, *_like(like, dtype), low, high)


@converts("Bernoulli")
def _bernoulli(
    chances: Value, stream: RandomStream, *, dtype: int | None = None, seed: float | None = None
) -> Value:
    """Gives 1 with each chance, as the standard's text says. Its function body does the reverse."""
    drawn = _uniform(stream, chances.shape, DType.float64, 0, 1)
    return cast(drawn < cast(chances, DType.float64), _like(chances.type, dtype)[1])


@converts("Multinomial")
def _multinomial(
    logits: Value,
    stream: RandomStream,
    *,
    dtype: int = 6,
    sample_size: int = 1,
    seed: float | None = None,
) -> Value:
    if logits.ndim != 2:
        raise TypeMismatch("the input must have the shape (batch, classes)")
    classes = broadcast(positions_along(logits.shape, 1), logits.shape)
    weights = softmax(cast(logits, DType.float64), 1)
    return cast(random_choice(classes, weights, (sample_size,), stream=stream), dtype_of(dtype))


@converts("Dropout")
def _dropout(
    data: Value,
    ratio: Known | None = None,
    training_mode: Known | None = None,
    stream: RandomStream | None = None,
    *,
    seed: int | None = None,
) -> list[Value]:
    rate = 0.5 if ratio is None else float(ratio.item())
    if training_mode is None or not training_mode.item() or not rate:
        return [data, full(data.shape, True, DType.bool)]
    if stream is None:
        raise TypeMismatch("training mode needs random numbers, which this node was not given")
    ones = full(data.shape, 1, DType.float32)
    kept, marks = (dropout(x, rate, training=True, stream=stream) for x in (data, ones))
    return [kept, not_equal(marks, 0)]
