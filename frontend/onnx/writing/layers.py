"""Activations, normalisation and attention."""

import math
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.types import Ints
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Unwritable
from symgrad.onnx.writing.elementwise import equal, where
from symgrad.onnx.writing.reductions import matmul
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import iota, unsqueezed

translates("leaky_relu")(lambda g, data, alpha: g.op("LeakyRelu", data, alpha=float(alpha)))
translates("elu")(lambda g, data, alpha: g.op("Elu", data, alpha=float(alpha)))
translates("softmax")(lambda g, data, axis: g.op("Softmax", data, axis=axis))
translates("log_softmax")(lambda g, data, axis: g.op("LogSoftmax", data, axis=axis))


@translates("hard_sigmoid")
def _(g: OnnxBuilder, data: OnnxValue, slope: float, offset: float) -> OnnxValue:
    return g.op("HardSigmoid", data, alpha=float(slope), beta=float(offset))


@translates("gelu")
def _(g: OnnxBuilder, data: OnnxValue, approximate: bool) -> OnnxValue:
    bounded = g.op("Max", data, -64)  # Gelu is 0 below this, but NaN at -inf
    return g.op("Gelu", bounded, approximate="tanh" if approximate else "none")


def _require_single_precision(data: OnnxValue) -> None:
    if data.dtype is not DType.float32:
        raise Unwritable("an attribute would round epsilon to float32")


@translates("layer_norm")
def _(
    g: OnnxBuilder,
    data: OnnxValue,
    gamma: OnnxValue,
    beta: OnnxValue,
    base_axis: int,
    epsilon: float,
    epsilon_on: str,
) -> OnnxValue:
    _require_single_precision(data)
    if epsilon_on != "var" or 0 in data.shape:
        raise Unwritable("LayerNormalization does otherwise")
    return g.op("LayerNormalization", data, gamma, beta, axis=base_axis, epsilon=float(epsilon))


@translates("batch_norm")
def _(
    g: OnnxBuilder, data: OnnxValue, *parameters: OnnxValue, axis: Ints, epsilon: float, **on: Any
) -> OnnxValue:
    _require_single_precision(data)
    is_usual = on["center"] and on["scale"] and not on["training"] and not on["output_stat"]
    if not is_usual or [index % data.ndim for index in axis] != [1]:
        raise Unwritable("BatchNormalization does otherwise")
    vectors = [x if x.ndim == 1 else g.op("Reshape", x, [-1]) for x in parameters]
    return g.op("BatchNormalization", data, *vectors, epsilon=float(epsilon))


@translates("attention")
def _(
    g: OnnxBuilder,
    q: OnnxValue,
    k: OnnxValue,
    v: OnnxValue,
    mask: OnnxValue | None,
    causal: bool,
    scale: float | None,
    grouped: bool = False,
    offset: OnnxValue | None = None,
    key_length: OnnxValue | None = None,
    **_: Any,
) -> OnnxValue:
    """Materialises all the scores, because the blocked expansion depends on the lengths."""
    if grouped:
        heads = g.scalar(q.length(-3))
        k, v = (
            g.op("Gather", x, iota(g, heads) * x.length(-3) // heads, axis=-3).shaped(
                (*x.shape[:-3], q.shape[-3], *x.shape[-2:])
            )
            for x in (k, v)
        )
    keys, last = iota(g, k.length(-2)), unsqueezed(g, iota(g, q.length(-2)), [1])
    lengths = [] if key_length is None else [unsqueezed(g, key_length, [-2, -1])]
    if offset is not None:
        offset = where(offset < k.length(-2), offset, g.scalar(k.length(-2)))
        offset = unsqueezed(g, offset, [-2, -1])
        last, lengths = last + offset, [*lengths, offset + q.length(-2)]
    for length in lengths:
        v = where(unsqueezed(g, keys, [1]) < length, v, 0)
    scores, features = matmul(g, q, k, transpose_b=True), q.length(-1)
    if scale is not None:
        scores *= scale
    elif isinstance(features, OnnxValue):
        scores /= g.op("Sqrt", g.cast(g.op("Max", features, 1), q.dtype))
    else:
        scores *= 1 / math.sqrt(max(features, 1))
    if mask is not None:
        scores = scores + mask if mask.dtype.is_float else where(mask, scores, -math.inf)
    if causal:
        scores = where(keys <= last, scores, -math.inf)
    if key_length is not None:
        scores = where(keys < lengths[0], scores, -math.inf)
    weights = g.op("Softmax", scores, axis=-1)
    if mask is not None or lengths:  # a query that sees no key gives zeros
        weights = where(equal(g.op("ReduceMax", scores, [-1]), -math.inf), 0, weights)
    return g.op("MatMul", weights, v)
