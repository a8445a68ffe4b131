"""Padded and packed batches of sequences. Lengths decide shapes, so they are plain numbers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from symgrad.eager.calls import apply
from symgrad.eager.nodes import rest_on
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError
from symgrad.ir.ops import sequences as ops
from symgrad.symbol import Symbol


class PackedSequence(NamedTuple):
    """A batch of sequences without padding. `_replace(data=...)` gives it other rows."""

    data: Any
    """Step after step, the rows of the sequences that are still live, longest first."""
    batch_sizes: Array
    """How many sequences are live at each step."""
    sorted_indices: Array
    """For each place in a step, which of the caller's sequences has it."""
    unsorted_indices: Array
    """For each of the caller's sequences, its place in a step."""


def pad_sequence(
    sequences: Iterable[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    *,
    name: str | None = None,
) -> Any:
    options = {"batch_first": batch_first, "padding_value": padding_value, "name": name}
    return apply(ops.pad_sequence, (list(sequences),), options)


pad_sequence.__doc__ = ops.pad_sequence.doc


def pack_padded_sequence(
    padded: Any,
    lengths: Any,
    batch_first: bool = False,
    enforce_sorted: bool = True,
    *,
    name: str | None = None,
) -> PackedSequence:
    """Packs a (T, B, ...) or (B, T, ...) batch. `lengths` is a list or an array of B numbers.

    With `enforce_sorted`, they must not increase.
    """
    if isinstance(lengths, Symbol):
        raise GraphError("pack_padded_sequence: lengths decide shapes, so they cannot be a symbol")
    given, lengths = lengths, np.asarray(lengths)
    if lengths.dtype.kind == "f" and np.all(np.isfinite(lengths) & (lengths == np.trunc(lengths))):
        lengths = lengths.astype(np.int64)
    arguments = padded, lengths, batch_first, enforce_sorted
    data = apply(ops.pack_steps, arguments, {"name": name}, "pack_padded_sequence")
    rest_on(data, [given])
    lengths = lengths.astype(np.int64)
    order = ops.longest_first(lengths)
    return PackedSequence(data, _conjugate(lengths), order, np.argsort(order))


def pack_sequence(
    sequences: Iterable[Any], enforce_sorted: bool = True, *, name: str | None = None
) -> PackedSequence:
    """Packs a list of (T_i, ...) sequences, whose lengths must be known already."""
    sequences = list(sequences)
    padded = pad_sequence(sequences)
    lengths = [(np.shape(sequence) or (None,))[0] for sequence in sequences]
    if not all(isinstance(length, int) for length in lengths):
        raise GraphError(f"pack_sequence: the lengths decide shapes, but are {lengths}")
    return pack_padded_sequence(padded, lengths, enforce_sorted=enforce_sorted, name=name)


def pad_packed_sequence(
    packed: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
    *,
    name: str | None = None,
) -> tuple[Any, Array]:
    """The padded batch and its lengths, in the caller's order. `total_length` pads further."""
    if not isinstance(packed, PackedSequence):
        raise TypeError(f"expected a PackedSequence, not {type(packed).__name__}")
    lengths = _conjugate(np.asarray(packed.batch_sizes))[packed.unsorted_indices]
    steps = len(packed.batch_sizes) if total_length is None else total_length
    arguments = packed.data, lengths, steps, batch_first, padding_value
    return apply(ops.unpack_steps, arguments, {"name": name}, "pad_packed_sequence"), lengths


def _conjugate(counts: Array) -> Array:
    """How many counts exceed 0, 1, 2 and so on: batch sizes from lengths, and the reverse."""
    exceeding: Array = np.sum(counts > np.arange(counts.max())[:, None], axis=1)
    return exceeding


BUILDERS: dict[str, Callable[..., Any]] = {
    "pad_sequence": pad_sequence,
    "pack_padded_sequence": pack_padded_sequence,
    "pack_sequence": pack_sequence,
    "pad_packed_sequence": pad_packed_sequence,
}
"""What `sym` offers under these names."""
