import numpy as np

from tests.operators.cases import ALL, Case, Error


def pad_sequence(*sequences, batch_first=False, padding_value=0):
    first = sequences[0]
    shape = (len(sequences), max(map(len, sequences)), *first.shape[1:])
    result = np.full(shape, padding_value, first.dtype)
    for row, sequence in zip(result, sequences, strict=True):
        row[: len(sequence)] = sequence
    return result if batch_first else result.swapaxes(0, 1)


def live_cells(lengths, batch_first):
    order = sorted(range(len(lengths)), key=lambda b: -lengths[b])
    cells = [(t, b) for t in range(max(lengths)) for b in order if t < lengths[b]]
    return [cell[::-1] for cell in cells] if batch_first else cells


def pack_steps(padded, lengths, batch_first=False, **_):
    return np.array([padded[cell] for cell in live_cells(lengths, batch_first)])


def unpack_steps(packed, lengths, steps, batch_first=False, padding_value=0):
    batch = (len(lengths), steps) if batch_first else (steps, len(lengths))
    result = np.full(batch + packed.shape[1:], padding_value, packed.dtype)
    for cell, row in zip(live_cells(lengths, batch_first), packed, strict=True):
        result[cell] = row
    return result


CASES = [
    Case("pad_sequence", pad_sequence, (2, 19), (3, 19), (1, 19), padding_value=1, dtypes=ALL),
    Case("pad_sequence", pad_sequence, (0,), (5,), batch_first=True, padding_value=-0.5),
    Case("pad_sequence", pad_sequence, (2, 3, 2)),
    Case("pack_steps", pack_steps, (4, 3, 5), [2, 3, 2], dtypes=ALL),
    Case("pack_steps", pack_steps, (3, 4), [4, 2, 1], True, enforce_sorted=True),
    Case("unpack_steps", unpack_steps, (7, 5), [2, 3, 2], 4, padding_value=1, dtypes=ALL),
    Case("unpack_steps", unpack_steps, (7,), [1, 4, 2], 4, True),
]

ERRORS = [
    Error("pad_sequence", "same number of axes", (2,), (2, 3)),
    Error("pad_sequence", "2 and 3 must be equal", (4, 2), (1, 3)),
    Error("pack_steps", "must not increase", (3, 2), [2, 3], enforce_sorted=True),
    Error("pack_steps", "3 lengths for 2 sequences", (3, 2), [1, 1, 1]),
    Error("pack_steps", "length 4 does not fit 3 steps", (3, 2), [4, 1]),
    Error("pack_steps", "at least one step", (3, 2), [1, 0]),
    Error("pack_steps", "an axis of sequences", (3,), [1]),
    Error("unpack_steps", "need 3 packed rows", (4, 2), [2, 1], 2),
    Error("unpack_steps", "does not fit 1 steps", (3, 2), [2, 1], 1),
]
