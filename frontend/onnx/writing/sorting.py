"""Sorting. ONNX does not define the order of NaN, which symgrad sorts above infinity."""

import math

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue
from symgrad.onnx.writing.elementwise import where
from symgrad.onnx.writing.rules import translates


def _positions(
    g: OnnxBuilder, data: OnnxValue, count: Length, axis: int, largest: int
) -> OnnxValue:
    def best(keys: OnnxValue, count: Length) -> OnnxValue:
        return g.outputs("TopK", 2, keys, [count], axis=axis, largest=largest)[1]

    if not data.dtype.is_float:
        return best(data, count)
    is_nan = g.op("IsNaN", data)
    if data.dtype is not DType.float64:  # in float64, NaN and infinity can map to distinct keys
        finite = g.op("Min", g.cast(data, DType.float64), np.finfo(np.float64).max)
        return best(where(is_nan, math.inf, finite), count)
    # TopK is stable, so a second pass separates NaN from infinity and keeps the order.
    order = best(where(is_nan, math.inf, data), data.length(axis))
    flags = g.op("GatherElements", g.cast(is_nan, DType.int32), order, axis=axis)
    return g.op("GatherElements", order, best(flags, count), axis=axis)


@translates("argsort_rows")
def _ascending(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    return _positions(g, data, data.length(-1), -1, largest=0)


@translates("sort_rows")
def _(g: OnnxBuilder, data: OnnxValue) -> OnnxValue:
    return g.op("GatherElements", data, _ascending(g, data), axis=-1)


@translates("top_k")
def _(g: OnnxBuilder, data: OnnxValue, k: int, axis: int) -> list[OnnxValue]:
    positions = _positions(g, data, k, axis, largest=1)
    return [g.op("GatherElements", data, positions, axis=axis), positions]
