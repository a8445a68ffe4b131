"""Whole float32 training steps: a NumPy batch goes in, and the loss comes out as a number.

Each workload is a folder:

- `__init__.py` has `problem(rng, **sizes)`, which gives every size a default and returns a
  `Problem`. The first line of its docstring goes into the report. `NOT_RUN`, if it is there, maps
  each contender that is left out to the reason. `ODD_SIZES` are multiples of no vector width.
- `in_symgrad.py`, `in_torch.py`, `in_jax.py` and `in_pytensor.py` each have a function
  `loss(weights, *batch)`, where `weights` maps names to that framework's tensors. An absent one is
  reported as not run. torch.compile takes the same `loss` as torch, through `torch.func`,
  unless there is an `in_torch_compile.py`.
"""

from typing import NamedTuple

import numpy as np

BATCHES = 4


class SGD(NamedTuple):
    lr: float


class Adam(NamedTuple):
    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8


class Work(NamedTuple):
    """The least arithmetic in a step, with a multiply-add as two operations."""

    operations: float
    is_estimate: bool = False  # true where vector maths dominates, and not matrix products


class Problem(NamedTuple):
    weights: dict[str, np.ndarray]
    batches: list[tuple[np.ndarray, ...]]
    optimizer: SGD | Adam  # its rate must be high enough for a wrong gradient to show in the loss
    work: Work
    names: tuple[tuple[str, ...], ...] = (("batch",), ("batch",))  # of each input's leading axes
