"""The fused activations, normalisations and products that onnxruntime's optimiser writes."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import clip, gelu, swish
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.conversion import cast, checked_label, full, widen
from symgrad.ir.ops.logic import equal
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import reduce_mean, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import rsqrt
from symgrad.ir.ops.taking import take_at
from symgrad.ir.shape_rules import axis_index
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.geometry import AutoPad
from symgrad.onnx.ops.registry import converts, dtype_of, standard

_Activation: TypeAlias = Literal[
    "Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip", ""
]
_ACTIVATION_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


def biased(data: Value, bias: Value | None) -> Value:
    return data if bias is None else data + in_dtype(bias, data.dtype)


def rows_of(table: Value, indices: Value) -> Value:
    """Unlike in the standard's `Gather`, a negative index is out of range."""
    return take_at(table, checked_label(indices, table.shape[0]), 0)


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(data: Value, bias: Value | None = None) -> Value:
    return gelu(biased(data, bias), False)


@converts("com.microsoft.FastGelu")
def _fast_gelu(data: Value, bias: Value | None = None) -> Value:
    return gelu(biased(data, bias), True)


@converts("com.microsoft.QuickGelu")
def _quick_gelu(data: Value, *, alpha: float = 1.702) -> Value:
    return swish(data, alpha)


@converts("com.microsoft.SimplifiedLayerNormalization")
def _simplified_layer_normalization(
    data: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    x, axes = widen(data), tuple(range(axis_index(axis, data.ndim), data.ndim))
    return [
        standard("RMSNormalization")(data, scale, axis=axis, epsilon=epsilon),
        in_dtype(rsqrt(reduce_mean(x * x, axes) + epsilon), dtype_of(stash_type)),
    ]


def _layer_normalised(
    total: Value, gamma: Value, beta: Value | None, epsilon: float
) -> list[Value]:
    """The result in the dtype of `gamma`, the mean and the inverse standard deviation."""
    scale, shift = widen(gamma), None if beta is None else widen(beta)
    normalised = standard("LayerNormalization")(total, scale, shift, epsilon=epsilon, outputs=3)
    return [in_dtype(normalised[0], gamma.dtype), *normalised[1:]]


@converts("com.microsoft.SkipLayerNormalization")
def _skip_layer_normalization(
    data: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = biased(widen(data) + widen(skip), bias)
    return [*_layer_normalised(total, gamma, beta, epsilon), in_dtype(total, data.dtype)]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_simplified_layer_normalization(
    data: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = biased(widen(data) + widen(skip), bias)
    result, inverse = _simplified_layer_normalization(total, widen(gamma), epsilon=epsilon)
    centre = full(inverse.shape, 0, inverse.dtype)
    return [in_dtype(result, data.dtype), centre, inverse, in_dtype(total, data.dtype)]


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,
) -> list[Value]:
    """The second output counts each row's tokens, which is the mask that `Attention` takes."""
    batch, length = ids.shape
    places = iota(length) if position_ids is None else position_ids
    total = widen(rows_of(words, ids)) + widen(rows_of(positions, places))
    if (segments is None) != (segment_ids is None):
        raise TypeMismatch("segment_ids and segment_embedding need each other")
    if segments is not None and segment_ids is not None:
        total += widen(rows_of(segments, segment_ids))
    counts = full((batch,), 0, DType.int32) if mask is None else sum_(equal(mask, 1), 1)
    result = _layer_normalised(total, gamma, beta, epsilon)[0]
    return [result, cast(counts, DType.int32), in_dtype(total, words.dtype)]


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def _fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = (moveaxis(x, 0, -2) if moves else x for x, moves in [(a, transBatchA), (b, transBatchB)])
    product = matmul(a, b, bool(transA) and a.ndim > 1, bool(transB) and b.ndim > 1)
    return product if alpha == 1 else product * alpha


def _activated(data: Value, activation: _Activation, parameters: Sequence[float]) -> Value:
    if activation == "Clip":
        return clip(data, *parameters)
    named = dict(zip(_ACTIVATION_PARAMETERS.get(activation, ()), parameters, strict=False))
    return standard(activation)(data, **named) if activation else data


@converts("com.microsoft.FusedGemm")
def _fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: Literal["Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid"],
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = standard("Gemm")(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta}
    result: Value = standard(activation)(
        product, **{k: x for k, x in given.items() if x is not None}
    )
    return result


@converts("com.microsoft.FusedConv")
def _fused_conv(
    data: Value,
    weight: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: _Activation = "",
    activation_params: Sequence[float] = (),
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = {
        "dilations": dilations,
        "kernel_shape": kernel_shape,
        "pads": pads,
        "strides": strides,
    }
    sums = standard("Conv")(data, weight, bias, auto_pad=auto_pad, group=group, **window)
    return _activated(biased(sums, residual), activation, activation_params)
