"""Scaled dot-product attention: its arguments, and how they become those of its implementations."""

from typing import Annotated

from symgrad.ir.constraints import TypeMismatch, Typing, same_dim
from symgrad.ir.dtype_rules import Domain, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum, minimum
from symgrad.ir.ops.composed_attention import Operands, composed_attention
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.draws import Draws, lengths_of, tie_stream
from symgrad.ir.ops.fused_attention import attention_by_routine, suits_routine
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import broadcast_shapes, check_broadcasts
from symgrad.ir.streams import Seed, new_stream
from symgrad.ir.types import Shape, TensorType, is_known

_POSITIONS = "offset", "key_length"


def _leading_shape(q: Shape, k: Shape, v: Shape, grouped: bool) -> Shape:
    if not grouped:
        return broadcast_shapes(q[:-2], k[:-2], v[:-2])
    *outer, groups = broadcast_shapes(k[:-2], v[:-2])
    if is_known(q[-3]) and is_known(groups) and (groups == 0 or q[-3] % groups != 0):
        raise TypeMismatch(f"{q[-3]} query heads do not split among {groups} key heads")
    return broadcast_shapes(q[:-2], (*outer, 1))


def _attention_shapes(t: Typing) -> None:
    if not 0 <= t.attrs["dropout"] < 1:
        raise TypeMismatch("dropout must be at least 0 and less than 1")
    if "offset" in t.roles and not t.attrs["causal"]:
        raise TypeMismatch("offset moves the causal mask: pass causal=True, or use key_length")
    q, k, v = t["q"].shape, t["k"].shape, t["v"].shape
    ranks = [len(shape) for shape in (q, k, v) if shape is not None]
    if any(rank < 2 for rank in ranks):
        raise TypeMismatch("q, k and v each need an axis of positions and one of features")
    if t.attrs["grouped"] and 2 in ranks:
        raise TypeMismatch("with grouped=True, q, k and v each need an axis of heads")
    if q is None or k is None or v is None:
        return
    features, keys = same_dim(q[-1], k[-1]), same_dim(k[-2], v[-2])
    t["q"].unify_shape((*q[:-1], features))
    t["k"].unify_shape((*k[:-2], keys, features))
    t["v"].unify_shape((*v[:-2], keys, v[-1]))
    batch = _leading_shape(q, k, v, t.attrs["grouped"])
    if (mask := t["mask"].shape) is not None:
        check_broadcasts(mask, (*batch, q[-2], keys))
    for role in _POSITIONS:
        if (shape := t[role].shape) is not None:
            check_broadcasts(shape, batch)
    t.out.unify_shape((*batch, q[-2], v[-1]))


def _attention_dtypes(t: Typing) -> None:
    # A mask's dtype decides what it means, so an unknown one is never taken to be a float.
    operands, mask = [t["q"], t["k"], t["v"]], t["mask"]
    if mask.dtype and mask.dtype.is_integer:
        raise TypeMismatch("a mask holds bools that select, or floats that are added: cast it")
    if mask.dtype and mask.dtype.is_float:
        operands.append(mask)
    promote(operands, t.out, Domain.FLOATS)
    for role in _POSITIONS:
        if (dtype := t[role].dtype) and not dtype.is_integer:
            raise TypeMismatch(f"{role} holds integers, not {dtype}")
        t[role].wanted = t[role].fallback = DType.int64
    if t.attrs["dropout"]:
        tie_stream(t)


def _in_groups(x: Value, groups: int, size: int) -> Value:
    """Splits an axis of query heads into `groups` of `size`."""
    if x.ndim < 3:
        return x
    heads = (1, 1) if x.shape[-3] == 1 else (groups, size)
    return reshape_to(x, (*x.shape[:-3], *heads, *x.shape[-2:]))


def _positions(offset: Value | None, length: Value | None, queries: int, keys: int) -> Operands:
    """Clips both to where they make a difference, which also keeps sums of them in range."""

    def clipped(x: Value, low: int) -> Value:
        narrow = cast(minimum(maximum(x, low), keys), counting_dtype(queries + keys))
        return reshape_to(narrow, (*x.shape, 1, 1))

    found = {} if length is None else {"length": clipped(length, 0)}
    if offset is not None:
        found["offset"] = clipped(offset, -queries)
        found["length"] = minimum(found["offset"] + queries, found.get("length", keys))
    return found


@composition(
    _attention_shapes,
    _attention_dtypes,
    output_count=lambda attrs: 2 if attrs["dropout"] else 1,
    state=lambda attrs: [("stream", 1)] if attrs["dropout"] else [],
)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    grouped: bool = False,
    offset: Value | None = None,
    key_length: Value | None = None,
    dropout: float = 0.0,
    seed: Seed = -1,
    stream: Annotated[Value | None, new_stream(unless_off="dropout")] = None,
    result: TensorType,
) -> list[Value]:
    """Scaled dot-product attention, `softmax(scale * q @ k.T + mask) @ v`, as in PyTorch.

    Leading axes, such as the heads, broadcast. On a CPU, memory is linear in the length.

    `offset` and `key_length` serve a key/value cache of fixed capacity. Keys from `key_length` or
    `offset + queries` on are ignored, whatever they hold. On a CPU they cost nothing, and the cache
    is not copied.

    Elsewhere, a NaN or an infinity in a key or a value spreads even where it is hidden. Only
    `causal` without an `offset` may skip it, depending on the lengths and the target.

    Args:
        q: The queries, (..., queries, dim).
        k: The keys, (..., keys, dim).
        v: The values, (..., keys, value_dim).
        mask: Broadcasts to (..., queries, keys). A bool mask is true where a query may attend, and
            a float mask is added to the scores.
        causal: Whether query i also sees no key after key i.
        scale: The factor on the scores, by default `1 / sqrt(dim)`.
        grouped: Whether `k` and `v` have fewer heads than `q` on axis -3, each of which serves a
            run of consecutive query heads.
        offset: Integers that broadcast to the leading axes. With `causal`, which it needs, query i
            sees the keys up to `offset + i`.
        key_length: How many keys count, as integers that broadcast to the leading axes.
        dropout: The probability that an attention weight is zeroed, on every call.

    Returns:
        A tensor of shape (..., queries, value_dim). A query that sees no key gives zeros.

    Example:
        >>> q = k = sg.Tensor([[0.0], [0.0]])  # equal scores, so the visible values are averaged
        >>> sym.attention(q, k, sg.Tensor([[1.0], [3.0]]), causal=True)
        Tensor([[1.],
                [2.]], float64)
    """
    *batch, queries, _ = shape = lengths_of(result)
    given = {"q": q, "k": k, "v": v} | _positions(offset, key_length, queries, k.shape[-2])
    if mask is not None:
        given["mask"] = reshape_to(mask, (1,) * (2 - mask.ndim) + mask.shape)
    next_state = []
    if stream is not None:
        draws = Draws(stream)
        given["seeds"] = cast(draws.bits((*batch, queries, 2)) >> 32, DType.uint32)
        next_state.append(draws.rest())
    if grouped:
        groups = k.shape[-3] if v.shape[-3] == 1 else v.shape[-3]
        sizes = {role: 1 if role in ("k", "v") else batch[-1] // groups for role in given}
        given = {role: _in_groups(x, groups, sizes[role]) for role, x in given.items()}
    implementation = attention_by_routine if suits_routine(given) else composed_attention
    out = implementation(given, causal, scale, dropout)
    return [reshape_to(out, shape) if grouped else out, *next_state]
