"""Pretrained models at work: torch has a module, and the others read an ONNX file.

Each benchmark is a module with a docstring, whose first line goes into the report; a `MODEL` from
`benchmarks.models`; and `problem(rng, **sizes)`, which gives every size a default and returns a
`Problem`. `NOT_RUN`, if it is there, maps each contender that is left out to the reason.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.workloads import Adam, Work


class Tuning(NamedTuple):
    """Trains a whole text encoder, under a new dense layer on the mean over each text's tokens."""

    head: dict[str, np.ndarray]  # `weight` and `bias`
    optimizer: Adam


class Problem(NamedTuple):
    batches: list[dict[str, np.ndarray]]  # the model's arguments, and `labels` if it is tuned
    work: Work
    tuning: Tuning | None = None  # without it, a step returns the model's output
