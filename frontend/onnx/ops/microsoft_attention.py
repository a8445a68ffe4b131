"""onnxruntime's attention operators and rotary embedding, as they are on its CPU provider.

Hidden states are (batch, length, heads * features). Split into heads, as caches are, they are
(batch, heads, length, features).
"""

from itertools import accumulate
from typing import Literal

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.attention import attention
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, checked_label, full, widen
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.overwriting import scatter_set
from symgrad.ir.ops.padding import pad
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reshaping import stack, swapaxes
from symgrad.ir.ops.slicing import getitem
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.sizes import greatest
from symgrad.ir.types import Ints
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.microsoft_layers import biased, rows_of
from symgrad.onnx.ops.microsoft_quantisation import matmul_integer_to_float
from symgrad.onnx.ops.registry import Known, converts, integer


def _in_heads(hidden: Value, heads: int) -> Value:
    if hidden.ndim != 3 or heads < 1 or hidden.shape[2] % heads:
        raise TypeMismatch(f"hidden states of shape {hidden.shape} do not split into {heads} heads")
    return swapaxes(reshape_to(hidden, (*hidden.shape[:2], heads, hidden.shape[2] // heads)), 1, 2)


def _merged(split: Value) -> Value:
    batch, heads, length, features = split.shape
    return reshape_to(swapaxes(split, 1, 2), (batch, length, heads * features))


def _pieces(data: Value, axis: int, sizes: Ints) -> list[Value]:
    if sum(sizes) != data.shape[axis]:
        raise TypeMismatch(f"pieces of {sizes} do not make up a length of {data.shape[axis]}")
    starts = accumulate(sizes, initial=0)
    return [slice_axis(data, axis, at, size) for size, at in zip(sizes, starts, strict=False)]


def _rotated(split: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turns a pair of features for each column of the tables. `positions` is (batch, length)."""
    pairs, x = cos.shape[1], widen(split)
    cos, sin = (
        widen(getitem(rows_of(table, positions), (slice(None), None))) for table in (cos, sin)
    )
    turning, rest = _pieces(x, 3, (2 * pairs, x.shape[3] - 2 * pairs))
    if interleaved:
        first, second = (slice_axis(turning, 3, at, pairs, step=2) for at in range(2))
    else:
        first, second = _pieces(turning, 3, (pairs, pairs))
    turned = first * cos - second * sin, second * cos + first * sin
    joined = reshape_to(stack(*turned, axis=4 if interleaved else 3), turning.shape)
    return in_dtype(concatenate(joined, rest, axis=3) if rest.shape[3] else joined, split.dtype)


@converts("com.microsoft.RotaryEmbedding")
def _rotary_embedding(
    data: Value,
    position_ids: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Value:
    """A lone position is that of the first token."""
    width = rotary_embedding_dim or 2 * cos.shape[1]
    if data.ndim == 3:
        split = _in_heads(data, num_heads if rotary_embedding_dim else data.shape[2] // width)
    else:
        split = data
    if position_ids.ndim < 2:
        position_ids = reshape_to(position_ids, (1, 1)) + iota(split.shape[2])
    cos, sin = (slice_axis(table, 1, 0, width // 2) for table in (cos, sin))
    result = _rotated(split, position_ids, cos, sin, interleaved)
    return _merged(result) if data.ndim == 3 else result


def _is_attended(mask: Value, batch: int, keys: int) -> Value:
    """A mask as (batch, 1, queries or 1, keys). A vector holds each row's end, then any starts."""
    if mask.ndim in (2, 3):
        return getitem(mask > 0, (slice(None), *[None] * (4 - mask.ndim)))
    if mask.shape == (batch,):
        return iota(keys) < reshape_to(mask, (batch, 1, 1, 1))
    if mask.shape == (2 * batch,):
        ends, starts = _pieces(reshape_to(mask, (2 * batch, 1, 1, 1)), 0, (batch, batch))
        return (iota(keys) >= starts) & (iota(keys) < ends)
    raise TypeMismatch(f"a mask of shape {mask.shape} is not supported")


def _attended(
    heads: list[Value],
    past: list[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    unidirectional: int,
    mask_filter_value: float,
    scale: float,
) -> list[Value]:
    """The output, and the keys and values with their `past`. A masked score is only lowered."""
    q, k, v = heads
    causal = bool(unidirectional) and q.shape[2] != 1  # a lone query is the last, and sees all
    if causal and q.shape[2] != k.shape[2]:
        raise TypeMismatch("unidirectional needs a new key for each query")
    if past:
        k, v = (concatenate(old, new, axis=2) for old, new in zip(past, (k, v), strict=True))
    if mask is not None:
        is_attended = _is_attended(mask, q.shape[0], k.shape[2])
        bias = biased(where(is_attended, 0, full((), mask_filter_value, q.dtype)), bias)
    offset = full((), past[0].shape[2], DType.int64) if past and causal else None
    result = attention(q, k, v, bias, causal, scale or None, offset=offset)
    return [_merged(result), k, v]


def _self_attended(
    projected: Value,
    sizes: Ints,
    heads: int,
    past: Value | None,
    *masks: Value | None,
    **how: float,
) -> list[Value]:
    """For queries, keys and values side by side, with one cache that stacks keys on values."""
    pieces = _pieces(projected, 2, sizes or (projected.shape[2] // 3,) * 3)
    halves = [] if past is None else [getitem(past, at) for at in range(2)]
    result, k, v = _attended([_in_heads(x, heads) for x in pieces], halves, *masks, **how)  # type: ignore[arg-type]
    return [result, stack(k, v, axis=0)] if k.shape == v.shape else [result]


@converts("com.microsoft.Attention")
def _attention(
    data: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    projected = biased(matmul(data, weights), bias)
    how = {"unidirectional": unidirectional, "mask_filter_value": mask_filter_value, "scale": scale}
    masks = mask_index, attention_bias
    return _self_attended(projected, qkv_hidden_sizes, num_heads, past, *masks, **how)


@converts("com.microsoft.QAttention")
def _qattention(
    data: Value,
    weight: Value,
    bias: Value,
    data_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    data_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    projected = matmul_integer_to_float(
        data, weight, data_scale, weight_scale, data_zero_point, weight_zero_point, bias
    )
    how = {"unidirectional": unidirectional, "mask_filter_value": mask_filter_value, "scale": scale}
    return _self_attended(projected, (), num_heads, past, mask_index, None, **how)


@converts("com.microsoft.MultiHeadAttention")
def _multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: None = None,
    cache_indirection: None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    """Keys and values that are in heads already come from a cache, and get no bias."""
    heads = [query, key, value]
    sizes = tuple(x.shape[-1] * (num_heads if x.ndim == 4 else 1) for x in heads)
    biases = [None] * 3 if bias is None else _pieces(bias, 0, sizes)
    for at, own in enumerate(biases):
        if at == 0 or heads[at].ndim != 4:
            heads[at] = _in_heads(biased(heads[at], own), num_heads)
    return _attended(
        heads,
        [x for x in (past_key, past_value) if x is not None],
        key_padding_mask,
        attention_bias,
        unidirectional=unidirectional,
        mask_filter_value=mask_filter_value,
        scale=scale,
    )


def _cached(past: Value | None, new: Value, starts: Value, capacity: int) -> Value:
    """A cache with each row's first `starts` positions, then `new`, and then zeros."""
    batch, heads, length, features = new.shape
    starts = reshape_to(starts, (batch, 1, 1, 1))
    if past is None:
        kept = full((batch, heads, capacity, features), 0, new.dtype)
    else:
        grown = pad(past, [(0, 0), (0, 0), (0, capacity - past.shape[2]), (0, 0)])
        kept = where(reshape_to(iota(capacity), (capacity, 1)) < starts, grown, 0)
    positions = checked_label(starts + reshape_to(iota(length), (length, 1)), capacity)
    return scatter_set(kept, positions, new, 2, "none")


@converts("com.microsoft.GroupQueryAttention")
def _group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Known,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: None = None,
    k_scale: None = None,
    v_scale: None = None,
    q_norm_weight: None = None,
    k_norm_weight: None = None,
    query_seqlens: None = None,
    *,
    causal: Literal[1] = 1,
    do_rotary: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_output: Literal[0] = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: Literal[0, -1] = 0,
    softcap: Literal[0] = 0,
) -> list[Value]:
    """`seqlens_k` is each row's length, past and new, less 1. Only a first prompt has padding."""
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        q, k, v = _pieces(_in_heads(query, sum(counts)), 1, counts)
    else:
        q, k, v = map(_in_heads, (query, key, value), counts)
    batch, _, length, _ = q.shape
    held = 0 if past_key is None else past_key.shape[2]
    capacity = greatest(integer(total_sequence_length), held)
    ends = reshape_to(cast(seqlens_k, DType.int64), (batch, 1)) + 1
    fits = (ends > 0) & (ends <= held + length)
    ends = checked(ends, fits, "seqlens_k must lie within the cache and the new tokens")
    starts = maximum(ends - length, 0)
    places = starts + iota(length)
    if do_rotary:
        if cos is None or sin is None:
            raise TypeMismatch("do_rotary needs cos_cache and sin_cache")
        positions = places if position_ids is None else position_ids
        q, k = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _cached(past_key, k, starts, capacity), _cached(past_value, v, starts, capacity)

    mask = attention_bias
    if mask is not None:
        mask = pad(mask, [(0, 0), (0, 0), (0, 0), (0, capacity - mask.shape[3])])
    if local_window_size >= 0:
        is_near = iota(capacity) > reshape_to(places, (batch, 1, length, 1)) - local_window_size
        mask = is_near if mask is None else where(is_near, mask, float("-inf"))
    how = {"grouped": True, "offset": starts, "key_length": ends}
    return [_merged(attention(q, k, v, mask, True, scale or None, **how)), k, v]
