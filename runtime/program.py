"""A compiled program: everything that the runtime needs to run it, and that the cache keeps.

Its objects define one C function, which holds no Python symbol and no absolute address:

    int32_t symgrad_run(void **slots, char *arena, struct pool *pool);

`slots` points at the arguments, the parameters, the outputs and the constants, in that order, each
a C-contiguous array. `arena` is aligned to `ALIGNMENT`, and holds `arena_bytes` followed by
`scratch_bytes` for each thread. The result is 0, or else one more than an index into `faults`, and
then no parameter has been written. The first field of `pool` is the function

    void (*parallel)(struct pool *, kernel, void *args, int64_t tasks, char *scratch, int64_t step);

which calls `void kernel(void *args, int64_t task, char *scratch)` once for each task, giving thread
i the space at `scratch + i * step`, and returns when all have finished.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import Array, DType

ENTRY_POINT = "symgrad_run"
ALIGNMENT = 64


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType


class Fault(NamedTuple):
    """A failure that a kernel can report."""

    node: int
    """The position of the node at fault in the graph that was compiled."""
    error: str
    """The name of the built-in exception to raise."""
    reason: str


@dataclass(frozen=True, eq=False)
class Program:
    objects: tuple[bytes, ...]
    arguments: tuple[ArraySpec, ...]
    parameters: tuple[ArraySpec, ...]
    outputs: tuple[ArraySpec, ...]
    constants: tuple[Array, ...]
    arena_bytes: int
    scratch_bytes: int
    faults: tuple[Fault, ...]
