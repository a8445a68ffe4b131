"""Random arguments for models that read tokens."""

import numpy as np

from benchmarks.data import labels


def padded_tokens(rng, batch, length, vocabulary):
    """The first row is full. The others end in padding, of up to half their length."""
    lengths = rng.integers((length + 1) // 2, length, size=(batch, 1), endpoint=True)
    lengths[0] = length
    return {
        "input_ids": labels(rng, batch, length, classes=vocabulary),
        "attention_mask": (np.arange(length) < lengths).astype(np.int64),
    }
