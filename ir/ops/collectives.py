"""Operators in which every process of a job takes part. `symgrad.distributed` offers them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import same_dtype, tie_dtypes
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Attrs, Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.primitives import Routine
from symgrad.ir.shape_rules import tie_shapes

BUCKET_BYTES = 2**20


class Collective(Routine):
    """A routine over a whole array, which every rank must call once, in the same order.

    So no pass may fold or recompute one. It is a single task, so it runs on the caller's thread.
    """


@Collective(
    lambda t: tie_shapes(t["data"], t.out),
    same_dtype,
    core_rank=0,
    work=lambda node: 10 * node.out.size,
    public=False,
).define
def all_reduce_bucket(
    data: Array, after: Value | None = None, mean: bool = False, turn: int = 0
) -> Array:
    """The sum or mean of every rank's `data`: float32, float64 or, for a sum, int64.

    `order_collectives` sets `turn` to its position in the order, and `after` to the previous
    result.
    """
    raise CompilerError("only a target can reach the other ranks")


@all_reduce_bucket.gradient_of("data")
def _(g: Value, out: Value, data: Value, after: Value | None, mean: bool, turn: int) -> Value:
    return all_reduce_bucket(g, mean=mean)


def _count_inputs(inputs: Sequence[Value], attrs: Attrs) -> Attrs:
    if attrs["bucket_bytes"] < 0:
        raise TypeMismatch("bucket_bytes must not be negative")
    return {**attrs, "count": len(inputs)}


def _paired_shapes(t: Typing) -> None:
    for pair in zip(t.inputs, t.outputs, strict=True):
        tie_shapes(*pair)


def _paired_dtypes(t: Typing) -> None:
    for data, out in zip(t.inputs, t.outputs, strict=True):
        tie_dtypes(data, out)
        if out.dtype and not out.dtype.is_float and (t.attrs["mean"] or out.dtype is DType.bool):
            raise TypeMismatch(
                f"cannot take the {'mean' if t.attrs['mean'] else 'sum'} of {out.dtype}"
            )


def _pull_back(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    """Each rank's input reaches every rank's output, so it gets a gradient from each."""
    seeded = [index for index in wrt if index in cotangents]
    settings = {name: node.attrs[name] for name in ("mean", "bucket_bytes")}
    found = (
        all_reduce.outputs([cotangents[index] for index in seeded], **settings) if seeded else ()
    )
    return dict(zip(seeded, found, strict=True))


def _buckets(data: Sequence[Value], limit: int) -> Iterator[list[int]]:
    """Groups tensors into messages, as lists of indices. The last go first, as gradients do."""
    filling: dict[DType, tuple[list[int], int]] = {}
    for index, value in reversed(list(enumerate(data))):
        if value.size:
            members, nbytes = filling.get(value.dtype, ([], 0))
            if members and nbytes + value.nbytes > limit:
                yield members
                members, nbytes = [], 0
            members.append(index)
            filling[value.dtype] = members, nbytes + value.nbytes
    yield from (members for members, _ in filling.values())


@composition(
    _paired_shapes,
    _paired_dtypes,
    complete=_count_inputs,
    output_count=lambda attrs: attrs["count"],
    gives_pieces=True,
    pullback=_pull_back,
    public=False,
)
def all_reduce(
    *data: Value, mean: bool = False, bucket_bytes: int = BUCKET_BYTES, **_: Any
) -> list[Value]:
    """Each tensor's sum or mean over the ranks. Small ones share a message of `bucket_bytes`."""
    results = list(data)
    for members in _buckets(data, bucket_bytes):
        pieces = [reshape_to(data[index], [data[index].size]) for index in members]
        bucket = concatenate(pieces, axis=0)
        sent = bucket if bucket.dtype.is_float else cast(bucket, DType.int64)
        total = cast(all_reduce_bucket(sent, mean=mean), bucket.dtype)
        starts = itertools.accumulate((piece.size for piece in pieces), initial=0)
        for index, start in zip(members, starts, strict=False):
            like = data[index]
            results[index] = reshape_to(slice_axis(total, 0, start, like.size), like.shape)
    return results
