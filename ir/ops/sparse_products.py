"""Products of a sparse matrix and a dense tensor.

In a graph, one is a gather and a scatter over the matrix's entries, from which derivatives and
batching follow. `passes/compression.py` makes a `csr_product` of each such pair.
"""

from typing import Any, Literal

import numpy as np

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, promote, tie_dtypes
from symgrad.ir.dtypes import Array
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import chain, multiply
from symgrad.ir.ops.conversion import checked_index, full
from symgrad.ir.ops.indirect import check_reachable, gather, scatter_sum
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.primitives import Elementwise, Routine
from symgrad.ir.shape_rules import forwards, replaced
from symgrad.ir.sizes import typical
from symgrad.ir.types import Ints, Shape, TensorType, is_known

ENTRY_WORK = 32
"""How many additions of one vector lane take as long as an entry does, whatever the width."""

Term = Literal["multiply", "chain"]
TERMS: dict[str, Elementwise] = {"multiply": multiply, "chain": chain}


def _check_entries(*lists: Shape) -> None:
    if any(len(shape) != 1 for shape in lists):
        raise TypeMismatch("a sparse matrix's entries are listed in vectors")
    for shape in lists[1:]:
        same_dim(shape[0], lists[0][0])


def _inner_axis(rank: int, is_reflected: bool) -> int:
    return rank - 1 if is_reflected or rank == 1 else rank - 2


def _sparse_shapes(t: Typing) -> None:
    dense, shape = t["dense"].shape, t.attrs["shape"]
    if len(shape) not in (1, 2) or min(shape) < 0:
        raise TypeMismatch(f"a sparse matrix cannot have the shape {shape}")
    if dense == ():
        raise TypeMismatch("a scalar is not a matrix: multiply the product by it instead")
    lists = [slot.shape for slot in t.inputs[1:] if slot.shape is not None]
    _check_entries(*lists)
    if dense is not None:
        axis = _inner_axis(len(dense), t.attrs["is_reflected"])
        if is_known(dense[axis]) and dense[axis] != shape[-1]:
            raise TypeMismatch(f"the contracted axes have lengths {shape[-1]} and {dense[axis]}")
        for entries in lists:
            check_reachable(min(shape), entries)
        t.out.unify_shape(replaced(dense, axis, *shape[:-1]))


@composition(
    _sparse_shapes,
    lambda t: promote([t["dense"], t["values"]], t.out, Domain.NUMBERS),
    takes_complex=True,
    public=False,
)
def sparse_matmul(
    dense: Value,
    rows: Value,
    columns: Value,
    values: Value,
    shape: Ints,
    is_reflected: bool = False,
    *,
    result: TensorType,
) -> Value:
    """`matrix @ dense`, or reflected `dense @ matrix.T`, for a matrix in coordinate form.

    Repeated entries add up. With a `shape` of one length it is a vector, whose `rows` are all 0.
    """
    axis, (height, width) = _inner_axis(dense.ndim, is_reflected), (1, *shape)[-2:]
    along = replaced((1,) * dense.ndim, axis, values.size)
    picked = gather(dense, checked_index(reshape_to(columns, along), width), axis)
    zeros = full(replaced(dense.shape, axis, height), 0, dense.dtype)
    targets = checked_index(reshape_to(rows, along), height)
    product = scatter_sum(zeros, targets, picked * reshape_to(values, along), axis)
    return reshape_to(product, result.shape)


def _csr_shape(dense: Shape, ends: Shape, *entries: Shape, term: Term) -> Shape:
    if len(dense) < 2 or any(x[:-1] != dense[:-2] or not x for x in (ends, *entries)):
        raise TypeMismatch("needs a dense matrix, and vectors with the same leading axes")
    _check_entries(*(shape[-1:] for shape in entries))
    if 0 in (dense[-2], entries[0][-1]):
        raise TypeMismatch("needs an entry, and a row for it to read")
    return (*dense[:-2], ends[-1], dense[-1])


def _csr_dtypes(t: Typing) -> None:
    promote([t["dense"], *t.inputs[3:4]], t.out, Domain.FLOATS)
    tie_dtypes(t["ends"], t["columns"])
    if (dtype := t["ends"].dtype) is not None and not (dtype.is_signed and dtype.bits >= 32):
        raise TypeMismatch(f"positions are int32 or int64, not {dtype}")


def _csr_work(node: Node) -> float:
    dense, ends, columns = (typical(x.shape[-1]) for x in node.inputs[:3])
    return (ends + columns) * (ENTRY_WORK + 4 * dense)


@Routine(
    forwards(_csr_shape),
    _csr_dtypes,
    core_rank=2,
    work=_csr_work,
    differentiable=False,
    public=False,
).define
def csr_product(
    dense: Array, ends: Array, columns: Array, values: Value | None = None, term: Term = "multiply"
) -> Array:
    """`matrix @ dense`, for a matrix in compressed rows, each of which `ends` at some entry.

    A row's terms are added in order. Each is `term(dense[column], value)`, or without `values`
    just `dense[column]`. A position out of range is taken for the last.
    """
    result = np.zeros((*ends.shape, dense.shape[-1]), dense.dtype)
    factors: Any = values
    for run in np.ndindex(ends.shape[:-1]):
        stops = _clamped(ends[run], columns.shape[-1])
        starts = np.concatenate([[0], stops[:-1]])
        counts = np.maximum(stops - starts, 0)
        rows = np.repeat(np.arange(stops.size), counts)
        entries = np.arange(rows.size) + (stops - np.cumsum(counts))[rows]
        terms = dense[run][_clamped(columns[run][entries], dense.shape[-2] - 1)]
        if factors is not None:
            terms = TERMS[term].function(terms, factors[run][entries, None])
        np.add.at(result[run], rows, terms)
    return result


def _clamped(positions: Array, last: int) -> Array:
    return np.where((positions < 0) | (positions > last), last, positions).astype(np.int64)


def _two_way_shape(dense: Shape, *lists: Shape) -> Shape:
    ends, columns, values, other_ends, *other_entries = lists
    _check_entries(ends)
    _check_entries(columns, values, *other_entries)
    _check_entries(dense[:1], other_ends)
    if len(dense) > 2:
        raise TypeMismatch("needs a dense vector or matrix")
    return (*ends, *dense[1:])


@composition(forwards(_two_way_shape), _csr_dtypes, public=False)
def csr_matmul(
    dense: Value,
    ends: Value,
    columns: Value,
    values: Value,
    transposed_ends: Value,
    transposed_columns: Value,
    transposed_values: Value,
    *,
    result: TensorType,
) -> Value:
    """`csr_product`, with the transposed matrix for its gradient.

    It serves eager calls, whose matrix is an argument that no pass could compress ahead.
    """
    matrix = reshape_to(dense, (*dense.shape, 1)[:2])
    return reshape_to(csr_product(matrix, ends, columns, values), result.shape)


csr_matmul.gradient_of("dense")(lambda g, out, dense, *lists: csr_matmul(g, *lists[3:], *lists[:3]))
