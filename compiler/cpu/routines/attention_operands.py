"""How a kernel describes attention's strided operands, of any rank, to a library: as a few words.

An *entry* is one set of keys. Its *rows* are the queries of all the heads in its group, ordered by
position and then by head, so that no row sees fewer keys than the one before.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.ops.composed_attention import dropout_threshold

_ROLES = "q", "k", "v", "mask", "offset", "length", "seeds", "g", "forward"


class Header(NamedTuple):
    """The first words. A `Strided` for each role follows, and then for each outer axis, innermost
    first, its length and each role's stride."""

    entries: Reg
    group: Reg
    queries: Reg
    keys: Reg
    features: Reg
    value_features: Reg
    outer_axes: Reg
    threshold: Reg
    scale_bits: Reg
    boost_bits: Reg
    """Of the float64 by which dropout multiplies the weights that it keeps."""

    @staticmethod
    def read(words: Pointer) -> Header:
        return Header(*((words + at).load() for at in range(len(Header._fields))))

    @property
    def rows(self) -> Reg:
        return self.group * self.queries


class Strided(NamedTuple):
    start: Pointer
    head_stride: Reg
    row_stride: Reg
    column_stride: Reg

    def offset_of(self, head: Reg, query: Reg) -> Reg:
        return head * self.head_stride + query * self.row_stride


def operands_of(words: Pointer, entry: Reg, dtypes: Mapping[str, DType]) -> dict[str, Strided]:
    """One entry's part of each operand that has a dtype."""
    builder, header = words.builder, Header.read(words)
    records = words + len(Header._fields)
    axes = records + len(_ROLES) * len(Strided._fields)
    offsets = {role: builder.variable(builder.constant(0)) for role in dtypes}
    rest = builder.variable(entry)
    with builder.loop(0, header.outer_axes) as number:
        axis = axes + number * (1 + len(_ROLES))
        position, extent = rest.get(), axis.load()
        rest.set(position // extent)
        position %= extent
        for role, offset in offsets.items():
            offset.set(offset.get() + position * (axis + (1 + _ROLES.index(role))).load())
    found = {}
    for role, dtype in dtypes.items():
        record = records + _ROLES.index(role) * len(Strided._fields)
        strides = ((record + at).load() for at in range(1, len(Strided._fields)))
        found[role] = Strided(record.load_pointer(dtype) + offsets[role].get(), *strides)
    return found


def sizes_of(node: Node) -> Sequence[int]:
    """What `described` takes at run time, before the strides."""
    q, k, v = (node.inputs[node.roles.index(role)].shape for role in "qkv")
    group = q[-3] if k[-3] == 1 else 1
    return math.prod(k[:-2]), group, q[-2], k[-2], q[-1], v[-1], *k[:-2]


def described(node: Node, pointers: Sequence[Pointer], sizes: Sequence[Reg]) -> Pointer:
    """Writes the words on the stack."""
    builder, rank = pointers[0].builder, node.inputs[0].ndim
    listed = iter(sizes)
    entries, group, queries, keys, features, value_features = (next(listed) for _ in range(6))
    extents = [next(listed) for _ in range(rank - 2)]
    strides = dict.fromkeys(_ROLES, [builder.constant(0)] * rank)
    strides |= {role: [next(listed) for _ in range(rank)] for role in node.roles}

    # Without a mask of either kind, every query is past the last key.
    everything = _on_stack(builder, [keys.to(DType.int32)], DType.int32)
    zero = _on_stack(builder, [builder.constant(0, DType.int32)], DType.int32)
    starts = dict.fromkeys(_ROLES, everything) | dict(zip(node.roles, pointers, strict=True))
    if not node.attrs["causal"] or "offset" not in node.roles:
        starts["offset"] = zero if node.attrs["causal"] else everything
        strides["offset"] = [builder.constant(0)] * rank

    scale, dropout = node.attrs["scale"], node.attrs["dropout"]
    root = features.to(DType.float64).intrinsic("sqrt")
    factors = 1 / root if scale is None else root.like(scale), root.like(1 / (1 - dropout))
    header = Header(
        *(entries, group, queries, keys, features, value_features),
        *map(builder.constant, (rank - 2, dropout_threshold(dropout))),
        *(factor.bitcast(DType.int64) for factor in factors),
    )
    words: list[Reg | Pointer] = [*header]
    for role in _ROLES:
        words += starts[role], *strides[role][-3:]
    for axis in reversed(range(rank - 2)):
        words += extents[axis], *(strides[role][axis] for role in _ROLES)
    return _on_stack(builder, words, DType.int64)


def _on_stack(builder: Builder, values: Sequence[Reg | Pointer], dtype: DType) -> Pointer:
    array = Pointer(builder, dtype, builder.allocate(f"[{len(values)} x i{dtype.bits}]"))
    for at, value in enumerate(values):
        builder.line(f"store {value.typed}, {(array + at).typed}")
    return array
