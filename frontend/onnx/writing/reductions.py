"""Reductions, running totals and matrix products."""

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
from symgrad.onnx.writing.builder import Builder, Subgraph, Tensor, Unwritable
from symgrad.onnx.writing.control import unless_empty
from symgrad.onnx.writing.elementwise import chain, equal, where
from symgrad.onnx.writing.rules import translates
from symgrad.onnx.writing.shapes import filled, size_of, swapped, unsqueezed


def _reduced(
    kind: str,
    g: Builder,
    data: Tensor,
    axis: Ints | None,
    keepdims: bool = True,
    exclude: bool = False,
    with_index: bool = False,
    only_index: bool = False,
) -> Tensor:
    if with_index or only_index or (kind == "ReduceMean" and 0 in data.shape):
        raise Unwritable("it takes more than one operator")
    if not (axes := reduced_axes(data.ndim, axis, exclude)):
        return data
    if data.dtype is DType.bool:  # a cast would make the least integer, the max of nothing, true
        return g.op(kind, g.cast(data, DType.int32), axes, keepdims=int(keepdims)) > 0
    result = g.op(kind, data, axes, keepdims=int(keepdims))
    if kind in ("ReduceMax", "ReduceMin") and data.dtype.is_float:
        return where(_has_nan(g, data, axes, keepdims), math.nan, result)
    if kind == "ReduceMean" and not is_static(tuple(data.shape[axis] for axis in axes)):
        return where(equal(g.op("Size", data), 0), math.nan, result)
    return result


def _has_nan(g: Builder, data: Tensor, axes: Ints, keepdims: bool) -> Tensor:
    """ONNX leaves open what NaN does to a maximum, and onnxruntime often overlooks it."""
    return _reduced("ReduceMax", g, g.op("IsNaN", data).shaped(data.shape), axes, keepdims)


def _with_unit_axes(kind: str, g: Builder, data: Tensor, axes: Ints) -> Tensor:
    return _reduced(kind, g, data, axes)


for _name in ("sum", "prod", "max", "min"):
    translates(f"reduce_{_name}")(functools.partial(_with_unit_axes, f"Reduce{_name.title()}"))
for _name in ("sum", "prod", "max", "min", "mean"):
    translates(_name)(functools.partial(_reduced, f"Reduce{_name.title()}"))


def _position(
    kind: str, g: Builder, data: Tensor, axis: Ints | None, keepdims: bool, exclude: bool, **_: Any
) -> Tensor:
    axes = reduced_axes(data.ndim, axis, exclude)
    if len(axes) != 1:
        raise Unwritable(f"{kind} takes one axis")
    along = {"axis": axes[0], "keepdims": int(keepdims)}
    position = g.op(kind, data, **along)
    if not data.dtype.is_float:
        return position
    first_nan = g.op("ArgMax", g.op("IsNaN", data), **along)
    return where(_has_nan(g, data, axes, keepdims), first_nan, position)


def _over_image(kind: str, g: Builder, data: Tensor, layout: str) -> Tensor:
    return _reduced(kind, g, data, tuple(map(layout.index, "HW")))


translates("global_max_pool2d")(functools.partial(_over_image, "ReduceMax"))
translates("global_avg_pool2d")(functools.partial(_over_image, "ReduceMean"))
translates("argmax")(functools.partial(_position, "ArgMax"))
translates("argmin")(functools.partial(_position, "ArgMin"))


@translates("collapse_sum")
def _(g: Builder, data: Tensor, like: Tensor) -> Tensor:
    extra = data.ndim - like.ndim
    data = _reduced("ReduceSum", g, data, tuple(range(extra)), False).shaped(data.shape[extra:])
    differing = [axis for axis, dim in enumerate(like.shape) if dim != data.shape[axis]]
    if any(isinstance(like.shape[axis], str) for axis in differing):
        # Only when the file runs is it known which of these lengths are 1.
        axes = g.op("Compress", g.vector(range(like.ndim)), equal(g.op("Shape", like), 1), axis=0)
        return g.op("ReduceSum", data, axes, noop_with_empty_axes=1)
    return _reduced("ReduceSum", g, data, tuple(a for a in differing if like.shape[a] == 1))


@translates("running_sum")
def _(g: Builder, data: Tensor, axis: int) -> Tensor:
    return g.op("CumSum", data, np.int64(axis))


def _running(g: Builder, axis: int, factor: Tensor, addend: Tensor | None = None) -> Tensor:
    """A running product, or with an `addend` a `recurrence`."""
    stacks, dtype = [factor] if addend is None else [factor, addend], factor.dtype
    if 0 in factor.shape:
        return factor
    row = [length for each, length in enumerate(factor.lengths) if each != axis]
    start = filled(g, int(addend is None), dtype, row)

    def scanned() -> list[Tensor]:
        with g.nested() as steps:
            state, *rows = inputs = [g.tensor(dtype) for _ in (start, *stacks)]
            state = state * rows[0] if addend is None else chain(g, state, rows[0]) + rows[1]
            outputs = [g.step("Identity", [state], [dtype])[0] for _ in range(2)]
        attributes: dict[str, Any] = {
            "body": Subgraph(inputs, steps, outputs),
            "num_scan_inputs": len(stacks),
            "scan_input_axes": [axis] * len(stacks),
            "scan_output_axes": [axis],
        }
        return g.step("Scan", [start, *stacks], [dtype] * 2, **attributes)[1:]

    return unless_empty(g, size_of(factor.lengths), scanned, lambda: [factor])[0]


translates("running_product")(lambda g, data, axis: _running(g, axis, data))
translates("recurrence")(lambda g, factor, addend, axis: _running(g, axis, factor, addend))


@translates("matmul", "contract")
def matmul(
    g: Builder, lhs: Tensor, rhs: Tensor, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    lhs = swapped(g, lhs) if transpose_a and lhs.ndim > 1 else lhs
    rhs = swapped(g, rhs) if transpose_b and rhs.ndim > 1 else rhs
    return g.op("MatMul", lhs, rhs)


@translates("contract_sum")
def _(g: Builder, lhs: Tensor, rhs: Tensor, axes: Ints) -> Tensor:
    stack = string.ascii_uppercase[: lhs.ndim - 2]
    kept = "".join(letter for axis, letter in enumerate(stack) if axis not in axes)
    sums = g.op("Einsum", lhs, rhs, equation=f"{stack}ij,{stack}jk->{kept}ik")
    return unsqueezed(g, sums, axes)


@translates("dense")
def _(
    g: Builder,
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    base_axis: int | None,
    weight_layout: str,
    use_bias: bool,
    **_: Any,
) -> Tensor:
    if weight.ndim != 2 or base_axis not in (None, -1, data.ndim - 1):
        raise Unwritable("its operands are reshaped first")
    biases, is_transposed = [bias] if use_bias and bias is not None else [], weight_layout == "OI"
    if data.ndim == 2 and data.dtype.is_float:
        return g.op("Gemm", data, weight, *biases, transB=int(is_transposed))
    product = matmul(g, data, weight, transpose_b=is_transposed)
    return product + biases[0] if biases else product


def labelled(spec: str, operands: Sequence[Tensor]) -> tuple[list[str], str, dict[str, set[Dim]]]:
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


def contracted(g: Builder, terms: Sequence[str], result: str, operands: Sequence[Tensor]) -> Tensor:
    return g.op("Einsum", *operands, equation=f"{','.join(terms)}->{result}")


@translates("einsum")
def _(g: Builder, spec: str, *operands: Tensor) -> Tensor:
    """An axis that broadcasts is dropped, or ONNX's shape inference would take its length."""
    terms, result, lengths = labelled(spec, operands)
    squeezed = [*operands]
    for at, (term, x) in enumerate(zip(terms, operands, strict=True)):
        if axes := [a for a, n in enumerate(x.shape) if n == 1 and len(lengths[term[a]]) > 1]:
            terms[at] = "".join(letter for axis, letter in enumerate(term) if axis not in axes)
            squeezed[at] = g.op("Squeeze", x, axes)
    return contracted(g, terms, result, squeezed)


translates("det")(lambda g, data: g.op("Det", data))
