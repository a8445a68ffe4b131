"""Activations, normalisation and attention."""

import math
from typing import Any

from symgrad.ir.dtypes import DType
from symgrad.ir.types import Ints
from symgrad.onnx.writing.builder import Builder, Tensor, Unwritable
from symgrad.onnx.writing.elementwise import equal, where
from symgrad.onnx.writing.reductions import matmul
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import iota, unsqueezed

translates("leaky_relu")(lambda g, data, alpha: g.op("LeakyRelu", data, alpha=float(alpha)))
translates("elu")(lambda g, data, alpha: g.op("Elu", data, alpha=float(alpha)))
translates("softmax")(lambda g, data, axis: g.op("Softmax", data, axis=axis))
translates("log_softmax")(lambda g, data, axis: g.op("LogSoftmax", data, axis=axis))


@translates("hard_sigmoid")
def _(g: Builder, data: Tensor, slope: float, offset: float) -> Tensor:
    return g.op("HardSigmoid", data, alpha=float(slope), beta=float(offset))


@translates("gelu")
def _(g: Builder, data: Tensor, approximate: bool) -> Tensor:
    bounded = g.op("Max", data, -64)  # the result is 0 by then, but NaN at -inf
    return g.op("Gelu", bounded, approximate="tanh" if approximate else "none")


def _require_single_precision(data: Tensor) -> None:
    if data.dtype is not DType.float32:
        raise Unwritable("an attribute would round epsilon to float32")


@translates("layer_norm")
def _(
    g: Builder,
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    base_axis: int,
    epsilon: float,
    epsilon_on: str,
) -> Tensor:
    _require_single_precision(data)
    if epsilon_on != "var" or 0 in data.shape:
        raise Unwritable("LayerNormalization does otherwise")
    return g.op("LayerNormalization", data, gamma, beta, axis=base_axis, epsilon=float(epsilon))


@translates("batch_norm")
def _(
    g: Builder, data: Tensor, *parameters: Tensor, axis: Ints, epsilon: float, **on: Any
) -> Tensor:
    _require_single_precision(data)
    is_usual = on["center"] and on["scale"] and not on["training"] and not on["output_stat"]
    if not is_usual or [each % data.ndim for each in axis] != [1]:
        raise Unwritable("BatchNormalization does otherwise")
    vectors = [x if x.ndim == 1 else g.op("Reshape", x, [-1]) for x in parameters]
    return g.op("BatchNormalization", data, *vectors, epsilon=float(epsilon))


@translates("attention")
def _(
    g: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
) -> Tensor:
    """All the scores at once, where the expansion would choose its blocks by the lengths."""
    scores, features = matmul(g, q, k, transpose_b=True), q.length(-1)
    if scale is not None:
        scores *= scale
    elif isinstance(features, Tensor):
        scores /= g.op("Sqrt", g.cast(features, q.dtype))
    else:
        scores *= 1 / math.sqrt(max(features, 1))
    if mask is not None:
        scores = scores + mask if mask.dtype.is_float else where(mask, scores, -math.inf)
    if causal:
        is_seen = iota(g, k.length(-2)) <= unsqueezed(g, iota(g, q.length(-2)), [1])
        scores = where(is_seen, scores, -math.inf)
    weights = g.op("Softmax", scores, axis=-1)
    if mask is not None:  # a query that sees no key gives zeros
        weights = where(equal(g.op("ReduceMax", scores, [-1]), -math.inf), 0, weights)
    return g.op("MatMul", weights, v)
