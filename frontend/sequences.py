"""Padded and packed batches of sequences."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from symgrad._expressions.indexing import getitem
from symgrad._expressions.lengths import Length
from symgrad._expressions.selection import coordinates_of
from symgrad.eager.calls import apply, is_eager
from symgrad.eager.nodes import rest_on
from symgrad.eager.tensor import Tensor
from symgrad.ir.body import placeholder
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import GraphError
from symgrad.ir.ops import sequences as ops
from symgrad.ir.ops.reductions import sum_
from symgrad.symbol import Symbol, lists_lengths, operand


class PackedSequence(NamedTuple):
    """A batch of sequences without padding. `_replace(data=...)` gives it other rows.

    The fields after `data` are arrays, or symbols if the lengths were.
    """

    data: Any
    """Step after step, the rows of the sequences that are still live, longest first."""
    batch_sizes: Any
    """How many sequences are live at each step."""
    sorted_indices: Any
    """For each place in a step, which of the caller's sequences has it."""
    unsorted_indices: Any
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
    """Drops the padding from a batch of sequences.

    Args:
        padded: The batch, (T, B, ...).
        lengths: B whole numbers from 1 to T. If they are a symbol, one compiled function serves all
            of their values.
        batch_first: Whether `padded` is (B, T, ...) instead.
        enforce_sorted: Whether it is an error for the lengths to increase.
        name: The name of the node.

    Returns:
        A `PackedSequence`.
    """
    if isinstance(lengths, Symbol) or lists_lengths(lengths):
        return _packed_by_symbol(
            padded, Symbol([operand(lengths)]), batch_first, enforce_sorted, name
        )
    given, lengths = lengths, np.asarray(lengths)
    if lengths.dtype.kind == "f" and np.all(np.isfinite(lengths) & (lengths == np.trunc(lengths))):
        lengths = lengths.astype(np.int64)
    arguments = _stand_in(padded), lengths, batch_first, enforce_sorted
    data = apply(ops.pack_steps, arguments, {"name": name}, "pack_padded_sequence")
    lengths = lengths.astype(np.int64)
    order, batch_sizes = ops.longest_first(lengths), _conjugate(lengths)
    if arguments[0] is not padded:
        steps, places = np.nonzero(np.arange(len(order)) < batch_sizes[:, None])
        data = _rows(padded, steps, order[places], batch_first, name)
    rest_on(data, [given])
    return PackedSequence(data, batch_sizes, order, np.argsort(order))


def _stand_in(data: Any) -> Any:
    """A symbol in place of an eager tensor, on which an operator checks its arguments.

    The tensor itself gets its rows as operands, so that new lengths make no new operation.
    """
    is_computed = isinstance(data, Tensor) and is_eager([data])
    return Symbol([placeholder(data._type)]) if is_computed else data


def _rows(padded: Any, steps: Any, sequences: Any, batch_first: bool, name: str | None) -> Any:
    key = (sequences, steps) if batch_first else (steps, sequences)
    return getitem(padded, key, name=name)


def _packed_by_symbol(
    padded: Any, lengths: Symbol, batch_first: bool, enforce_sorted: bool, name: str | None
) -> PackedSequence:
    arguments = padded, lengths, batch_first, enforce_sorted
    live, order, inverse = apply(ops.live_steps, arguments, {}, "pack_padded_sequence")
    steps, places = coordinates_of(live, None, "pack_padded_sequence")
    sizes = apply(sum_, (live, 1), {})
    data = _rows(padded, steps, order[places], batch_first, name)
    return PackedSequence(data, sizes[sizes > 0], order, inverse)


def pack_sequence(
    sequences: Iterable[Any], enforce_sorted: bool = True, *, name: str | None = None
) -> PackedSequence:
    """Packs a list of sequences, as `pack_padded_sequence` does a padded batch.

    Args:
        sequences: Tensors of shape (T_i, ...). Those of symbols must be declared.
        enforce_sorted: Whether it is an error for the lengths to increase.
        name: The name of the node.

    Returns:
        A `PackedSequence`.
    """
    sequences = list(sequences)
    padded = pad_sequence(sequences)
    lengths = [(np.shape(sequence) or (None,))[0] for sequence in sequences]
    if not all(isinstance(length, int | Length) for length in lengths):
        raise GraphError(f"pack_sequence: the lengths decide shapes, but are {lengths}")
    return pack_padded_sequence(padded, lengths, enforce_sorted=enforce_sorted, name=name)


def pad_packed_sequence(
    packed: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
    *,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Pads a packed batch again: the inverse of `pack_padded_sequence`.

    Args:
        packed: A `PackedSequence`.
        batch_first: Whether the batch is (B, T, ...) instead of (T, B, ...).
        padding_value: The number to pad with.
        total_length: T, if it is to exceed the length of the longest sequence.
        name: The name of the node.

    Returns:
        The padded batch and its lengths, in the caller's order.
    """
    if not isinstance(packed, PackedSequence):
        raise TypeError(f"expected a PackedSequence, not {type(packed).__name__}")
    data, sizes, _, places = packed
    by_operands = data, sizes, places, total_length, batch_first, padding_value
    if isinstance(sizes, Symbol):
        padded, lengths = apply(ops.unpack_rows, by_operands, {"name": name}, "pad_packed_sequence")
        return padded, lengths
    lengths = _conjugate(np.asarray(sizes))[places]
    steps = len(sizes) if total_length is None else total_length
    arguments = _stand_in(data), lengths, steps, batch_first, padding_value
    padded = apply(ops.unpack_steps, arguments, {"name": name}, "pad_packed_sequence")
    if arguments[0] is not data:
        padded, _ = apply(ops.unpack_rows, by_operands, {"name": name}, "pad_packed_sequence")
    return padded, lengths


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
