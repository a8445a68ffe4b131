"""Reductions, running totals and matmuls."""

import functools
import math
import string
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.dtypes import DType
from symgrad.ir.ops.reductions import reduced_axes
from symgrad.ir.subscripts import Equation
from symgrad.ir.types import Dim, Ints, is_static
from symgrad.onnx.writing.builder import OnnxBuilder, OnnxValue, Subgraph, Unwritable
from symgrad.onnx.writing.control import unless_empty
from symgrad.onnx.writing.elementwise import chain, equal, where
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import filled, size_of, swapped, unsqueezed


def _reduced(
    kind: str,
    g: OnnxBuilder,
    data: OnnxValue,
    axis: Ints | None,
    keepdims: bool = True,
    exclude: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> OnnxValue:
    if with_index or only_index or (kind == "ReduceMean" and 0 in data.shape):
        raise Unwritable("it takes more than one operator")
    if not (axes := reduced_axes(data.ndim, axis, exclude)):
        return data
    if data.dtype is DType.bool:  # `> 0`, as a cast would make an empty max, INT_MIN, true
        return g.op(kind, g.cast(data, DType.int32), axes, keepdims=int(keepdims)) > 0
    result = g.op(kind, data, axes, keepdims=int(keepdims))
    if kind in ("ReduceMax", "ReduceMin") and data.dtype.is_float:
        return where(_has_nan(g, data, axes, keepdims), math.nan, result)
    if kind == "ReduceMean" and not is_static(tuple(data.shape[axis] for axis in axes)):
        return where(equal(g.op("Size", data), 0), math.nan, result)
    return result


def _has_nan(g: OnnxBuilder, data: OnnxValue, axes: Ints, keepdims: bool) -> OnnxValue:
    """ONNX does not say that a maximum propagates NaN, and onnxruntime often ignores NaN."""
    return _reduced("ReduceMax", g, g.op("IsNaN", data).shaped(data.shape), axes, keepdims)


def _with_unit_axes(kind: str, g: OnnxBuilder, data: OnnxValue, axes: Ints) -> OnnxValue:
    return _reduced(kind, g, data, axes)


for _name in ("sum", "prod", "max", "min"):
    translates(f"reduce_{_name}")(functools.partial(_with_unit_axes, f"Reduce{_name.title()}"))
for _name in ("sum", "prod", "max", "min", "mean"):
    translates(_name)(functools.partial(_reduced, f"Reduce{_name.title()}"))


def _position(
    kind: str,
    g: OnnxBuilder,
    data: OnnxValue,
    axis: Ints | None,
    keepdims: bool,
    exclude: bool,
    **_: Any,
) -> OnnxValue:
    axes = reduced_axes(data.ndim, axis, exclude)
    if len(axes) != 1:
        raise Unwritable(f"{kind} takes one axis")
    along = {"axis": axes[0], "keepdims": int(keepdims)}
    position = g.op(kind, data, **along)
    if not data.dtype.is_float:
        return position
    first_nan = g.op("ArgMax", g.op("IsNaN", data), **along)
    return where(_has_nan(g, data, axes, keepdims), first_nan, position)


def _over_image(kind: str, g: OnnxBuilder, data: OnnxValue, layout: str) -> OnnxValue:
    return _reduced(kind, g, data, tuple(map(layout.index, "HW")))


translates("global_max_pool2d")(functools.partial(_over_image, "ReduceMax"))
translates("global_avg_pool2d")(functools.partial(_over_image, "ReduceMean"))
translates("argmax")(functools.partial(_position, "ArgMax"))
translates("argmin")(functools.partial(_position, "ArgMin"))


@translates("collapse_sum")
def _(g: OnnxBuilder, data: OnnxValue, like: OnnxValue) -> OnnxValue:
    extra = data.ndim - like.ndim
    data = _reduced("ReduceSum", g, data, tuple(range(extra)), False).shaped(data.shape[extra:])
    differing = [axis for axis, dim in enumerate(like.shape) if dim != data.shape[axis]]
    if any(isinstance(like.shape[axis], str) for axis in differing):
        # Only when the file runs is it known which of these lengths are 1.
        axes = g.op("Compress", g.vector(range(like.ndim)), equal(g.op("Shape", like), 1), axis=0)
        return g.op("ReduceSum", data, axes, noop_with_empty_axes=1)
    return _reduced("ReduceSum", g, data, tuple(a for a in differing if like.shape[a] == 1))


@translates("running_sum")
def _(g: OnnxBuilder, data: OnnxValue, axis: int) -> OnnxValue:
    return g.op("CumSum", data, np.int64(axis))


def _running(
    g: OnnxBuilder, axis: int, multiplier: OnnxValue, addend: OnnxValue | None = None
) -> OnnxValue:
    """A running product, or with an `addend` a `recurrence`."""
    stacks, dtype = [multiplier] if addend is None else [multiplier, addend], multiplier.dtype
    if 0 in multiplier.shape:
        return multiplier
    row = [length for other, length in enumerate(multiplier.lengths) if other != axis]
    start = filled(g, int(addend is None), dtype, row)

    def scanned() -> list[OnnxValue]:
        with g.nested() as nodes:
            state, *rows = inputs = [g.tensor(dtype) for _ in (start, *stacks)]
            state = state * rows[0] if addend is None else chain(g, state, rows[0]) + rows[1]
            outputs = [g.node("Identity", [state], [dtype])[0] for _ in range(2)]
        attributes: dict[str, Any] = {
            "body": Subgraph(inputs, nodes, outputs),
            "num_scan_inputs": len(stacks),
            "scan_input_axes": [axis] * len(stacks),
            "scan_output_axes": [axis],
        }
        return g.node("Scan", [start, *stacks], [dtype] * 2, **attributes)[1:]

    return unless_empty(g, size_of(multiplier.lengths), scanned, lambda: [multiplier])[0]


translates("running_product")(lambda g, data, axis: _running(g, axis, data))
translates("recurrence")(lambda g, multiplier, addend, axis: _running(g, axis, multiplier, addend))


@translates("matmul", "contract")
def matmul(
    g: OnnxBuilder,
    lhs: OnnxValue,
    rhs: OnnxValue,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> OnnxValue:
    lhs = swapped(g, lhs) if transpose_a and lhs.ndim > 1 else lhs
    rhs = swapped(g, rhs) if transpose_b and rhs.ndim > 1 else rhs
    return g.op("MatMul", lhs, rhs)


@translates("contract_sum")
def _(g: OnnxBuilder, lhs: OnnxValue, rhs: OnnxValue, axes: Ints) -> OnnxValue:
    stack = string.ascii_uppercase[: lhs.ndim - 2]
    kept = "".join(letter for axis, letter in enumerate(stack) if axis not in axes)
    sums = g.op("Einsum", lhs, rhs, equation=f"{stack}ij,{stack}jk->{kept}ik")
    return unsqueezed(g, sums, axes)


@translates("dense")
def _(
    g: OnnxBuilder,
    data: OnnxValue,
    weight: OnnxValue,
    bias: OnnxValue | None,
    base_axis: int | None,
    weight_layout: str,
    use_bias: bool,
    **_: Any,
) -> OnnxValue:
    if weight.ndim != 2 or base_axis not in (None, -1, data.ndim - 1):
        raise Unwritable("its operands are reshaped first")
    biases, is_transposed = [bias] if use_bias and bias is not None else [], weight_layout == "OI"
    if data.ndim == 2 and data.dtype.is_float:
        return g.op("Gemm", data, weight, *biases, transB=int(is_transposed))
    result = matmul(g, data, weight, transpose_b=is_transposed)
    return result + biases[0] if biases else result


def labelled(
    spec: str, operands: Sequence[OnnxValue]
) -> tuple[list[str], str, dict[str, set[Dim]]]:
    """The operands' terms and the result's, in plain letters, and the lengths under each letter."""
    inputs, output = Equation.read(spec, [x.ndim for x in operands])
    labels = dict.fromkeys(label for term in inputs for label in term)
    if len(labels) > len(string.ascii_letters):
        raise Unwritable("it has more axes than there are letters")
    letters = dict(zip(labels, string.ascii_letters, strict=False))
    *terms, result = ("".join(map(letters.__getitem__, term)) for term in (*inputs, output))
    lengths = defaultdict(set)
    for term, x in zip(terms, operands, strict=True):
        for letter, dim in zip(term, x.shape, strict=True):
            lengths[letter].add(dim)
    return terms, result, lengths


def contracted(
    g: OnnxBuilder, terms: Sequence[str], result: str, operands: Sequence[OnnxValue]
) -> OnnxValue:
    return g.op("Einsum", *operands, equation=f"{','.join(terms)}->{result}")


@translates("einsum")
def _(g: OnnxBuilder, spec: str, *operands: OnnxValue) -> OnnxValue:
    """Broadcast axes are squeezed out, or ONNX's shape inference would infer the length 1."""
    terms, result, lengths = labelled(spec, operands)
    squeezed = [*operands]
    for at, (term, x) in enumerate(zip(terms, operands, strict=True)):
        if axes := [a for a, n in enumerate(x.shape) if n == 1 and len(lengths[term[a]]) > 1]:
            terms[at] = "".join(letter for axis, letter in enumerate(term) if axis not in axes)
            squeezed[at] = g.op("Squeeze", x, axes)
    return contracted(g, terms, result, squeezed)


translates("det")(lambda g, data, on_error: g.op("Det", data))
