"""Attention and its gradient as fused routines, which never store the scores.

Their operands are those of `composed_attention`, all of one rank. `q` has the result's leading
axes. So do `k` and `v`, except that the last may be 1: that axis of `q` is then a *group* of heads
that share their keys, their offset and their length.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from symgrad.ir.constraints import Rule, TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.composed_attention import MOST_SCORES, Operands, composed_attention
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.deferred import Application, vjp
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.views import broadcast, concatenate, reshape_to, slice_axis
from symgrad.ir.primitives import FusedRoutine
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts
from symgrad.ir.sizes import typical
from symgrad.ir.types import Ints, is_known

STATISTICS = 2
"""How many numbers the forward routine keeps for each query, for its gradient alone."""

_ROLES = "q", "k", "v", "mask", "offset", "length", "seeds"
_CACHE = "k", "v"
_INTEGERS = {"offset": DType.int32, "length": DType.int32, "seeds": DType.uint32}

_Derive = Callable[[Ints, Ints, Ints], Ints]
"""From the shapes of `q`, `k` and `v` to the result's."""


def _check_shapes(shapes: Mapping[str, Ints], dropout: float) -> None:
    """A routine trusts its operands, and a file may hold any node."""
    if len({*map(len, shapes.values())}) > 1 or len(shapes["q"]) < 3:
        raise TypeMismatch("the operands need one rank, of at least 3")
    (*batch, queries, features), (*entries, keys, _) = shapes["q"], shapes["k"]
    rows, width = (*batch, queries), shapes["v"][-1]
    exact = {"k": (*entries, keys, features), "v": (*entries, keys, width), "seeds": (*rows, 2)}
    exact |= {"g": (*rows, width), "forward": (*rows, width + STATISTICS)}
    is_grouped = entries[:-1] == batch[:-1] and entries[-1] in (1, batch[-1])
    if not is_grouped or any(shapes.get(role, shape) != shape for role, shape in exact.items()):
        raise TypeMismatch("the operands' shapes do not match")
    if any(0 in shape for shape in shapes.values()):
        raise TypeMismatch("no operand may be empty")
    if not 0 <= dropout < 1 or bool(dropout) != ("seeds" in shapes):
        raise TypeMismatch("seeds go with a dropout between 0 and 1")
    check_broadcasts(shapes.get("mask", ()), (*rows, keys))
    for role in "offset", "length":
        check_broadcasts(shapes.get(role, ()), (*entries, 1, 1))


def _shaped(derive: _Derive) -> Rule:
    def rule(t: Typing) -> None:
        if all(slot.shape is not None and all(map(is_known, slot.shape)) for slot in t.inputs):
            shapes: Any = {role: t[role].shape for role in t.roles}
            _check_shapes(shapes, t.attrs["dropout"])
            t.out.unify_shape(derive(shapes["q"], shapes["k"], shapes["v"]))
        elif (shape := t["q"].shape) is not None and len(shape) >= 3:
            ones = (1,) * len(shape)
            t.out.unify_shape((None,) * len(derive(ones, ones, ones)))

    return rule


def _dtypes(t: Typing) -> None:
    floats = []
    for role, slot in zip(t.roles, t.inputs, strict=True):
        if role in _INTEGERS:
            slot.wanted = _INTEGERS[role]
        elif role in _CACHE and slot.dtype and slot.dtype.is_half and t["q"].dtype is DType.float32:
            slot.wanted = DType.float32
        elif role != "mask" or slot.dtype not in (None, DType.bool):
            floats.append(slot)
    promote(floats, t.out, Domain.FLOATS)


def _given(*operands: Value | None) -> Operands:
    return {role: x for role, x in zip(_ROLES, operands, strict=True) if x is not None}


def _work(node: Node) -> float:
    q, k, v = (node.inputs[node.roles.index(role)] for role in "qkv")
    matmuls = 2 if node.op is fused_attention else 5
    scores = math.prod(q.shape[:-1]) * k.shape[-2]
    return matmuls * typical(scores * (q.shape[-1] + v.shape[-1])) / 4


def _routine(derive: _Derive) -> Callable[[Callable[..., Value]], FusedRoutine]:
    return FusedRoutine(_shaped(derive), _dtypes, work=_work, widens=_CACHE, public=False).define


@_routine(lambda q, k, v: (*q[:-1], v[-1] + STATISTICS))
def fused_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    offset: Value | None = None,
    length: Value | None = None,
    seeds: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Value:
    """Each query's result, followed by its statistics. What those hold is up to the back end."""
    out = composed_attention(_given(q, k, v, mask, offset, length, seeds), causal, scale, dropout)
    return concatenate([out, full((*out.shape[:-1], STATISTICS), 0, out.dtype)], axis=-1)


def _composed_gradients(
    g: Value, given: Operands, options: Mapping[str, Any], wrt: Sequence[int]
) -> Sequence[Value]:
    seed = concatenate([g, full((*g.shape[:-1], STATISTICS), 0, g.dtype)], axis=-1)
    of = Application(fused_attention, (*given,), options)
    return vjp.outputs(seed, *given.values(), of=of, wrt=wrt)


def _sizes(q: Ints, k: Ints, v: Ints) -> list[int]:
    """How many elements of each belong to one set of keys."""
    group = q[-3] if k[-3] == 1 else 1
    return [group * q[-2] * q[-1], k[-2] * k[-1], v[-2] * v[-1]]


@_routine(lambda q, k, v: (*k[:-2], sum(_sizes(q, k, v))))
def fused_attention_gradient(
    g: Value,
    forward: Value,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    offset: Value | None = None,
    length: Value | None = None,
    seeds: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Value:
    """For each set of keys, the gradients of `q`, `k` and `v`, flat and end to end.

    `forward` must be `fused_attention` of the same operands.
    """
    given = _given(q, k, v, mask, offset, length, seeds)
    options = {"causal": causal, "scale": scale, "dropout": dropout}
    gradients = _composed_gradients(g, given, options, range(3))
    pairs = zip(gradients, _sizes(q.shape, k.shape, v.shape), strict=True)
    return concatenate([reshape_to(x, (*k.shape[:-2], size)) for x, size in pairs], axis=-1)


def _pullback(node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]) -> dict[int, Value]:
    given, g = dict(zip(node.roles, node.inputs, strict=True)), cotangents[0]
    if max(wrt) > 2:  # a mask's gradient is as large as the scores
        return dict(zip(wrt, _composed_gradients(g, given, node.attrs, wrt), strict=True))
    forward = fused_attention(**given, **node.attrs)
    packed = fused_attention_gradient(g, forward, **given, **node.attrs)
    sizes = _sizes(*(x.shape for x in node.inputs[:3]))
    return {
        at: reshape_to(slice_axis(packed, -1, sum(sizes[:at]), sizes[at]), node.inputs[at].shape)
        for at in wrt
    }


@composition(
    _shaped(lambda q, k, v: (*q[:-1], v[-1])),
    _dtypes,
    pullback=_pullback,
    public=False,
)
def flash_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    offset: Value | None = None,
    length: Value | None = None,
    seeds: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Value:
    """Pairs the two routines. Higher derivatives and forward mode go through their expansions."""
    forward = fused_attention(q, k, v, mask, offset, length, seeds, causal, scale, dropout)
    return slice_axis(forward, -1, 0, v.shape[-1])


def suits_routine(given: Operands) -> bool:
    """Whether the back end has the routines, and they beat the composition on these operands.

    They do where its scores leave the cache, and where it would read keys that no query sees, or
    read them again for each head.
    """
    if not fused_attention.is_offered or any(0 in x.shape for x in given.values()):
        return False
    (*heads, queries, _), (*key_heads, keys, _) = given["q"].shape, given["k"].shape
    shares_keys = queries == 1 and heads[-1:] not in ([], [1]) and key_heads[-1:] in ([], [1])
    is_faster = "length" in given or shares_keys or queries * keys > MOST_SCORES
    return is_faster and counting_dtype(queries + keys) is DType.int32


def attention_by_routine(
    given: Operands, causal: bool, scale: float | None, dropout: float
) -> Value:
    """As `composed_attention`, for operands that are not empty."""
    shape = broadcast_shapes(*(x.shape[:-2] for x in given.values()))
    batch: Any = shape or (1,)
    ranked = {
        role: reshape_to(x, (1,) * (len(batch) + 2 - x.ndim) + x.shape) for role, x in given.items()
    }
    shared = (ranked[role] for role in ("k", "v", "offset", "length") if role in given)
    entries = (*batch[:-1], 1) if all(x.shape[-3] == 1 for x in shared) else batch
    for role, leading in ("q", batch), ("k", entries), ("v", entries):
        ranked[role] = broadcast(ranked[role], (*leading, *given[role].shape[-2:]))
    out = flash_attention(**ranked, causal=causal, scale=scale, dropout=dropout)
    return reshape_to(out, (*shape, *out.shape[-2:]))
