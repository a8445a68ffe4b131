"""A compiled program: everything that the runtime needs to run it, and that the cache keeps.

Its objects define one C function, which holds no Python symbol and no absolute address:

    int32_t symgrad_run(void **slots, char *arena, struct pool *pool);

`slots` points at the arguments, the parameters, the outputs, the constants and the `prepacked`
buffers, in that order, each a C-contiguous array. `arena` is aligned to `ALIGNMENT`, and holds
`arena_bytes` followed by `scratch_bytes` for each thread. The result is 0, or else one more than an
index into `faults`, and then no parameter has been written. `pool` starts with

    void (*parallel)(struct pool *, kernel, void *args, int64_t tasks, char *scratch, int64_t step);
    int32_t (*poll)(struct pool *);
    int64_t threads;
    int32_t (*reserve_tape)(struct pool *, int64_t tape, int64_t nbytes, struct span *answer);

`parallel` calls `void kernel(void *args, int64_t task, char *scratch)` once for each task, giving
thread i the space at `scratch + i * step`, and returns when all have finished. Long loops call
`poll` now and then, on the caller's thread and before any parameter is written. If its answer is
not 0 the run ends, with that answer as its result.

`reserve_tape` is called on the same terms. It makes the tape of that number at least `nbytes` long,
keeping its contents, and gives its address and its bytes in `answer`. The caller frees the tapes.

So is `int32_t call_python(struct pool *, const int64_t *words, int64_t count)`, a later field that
only a program with a callback reads. The words are the function's number and how many operands it
has, and then for each operand and each result its address, its dtype's code, its rank and lengths.

A program that has `prepacked` buffers also defines `symgrad_prepack`, with the same signature. It
fills them from the constants and the parameters listed in `prepacked_from`, which `symgrad_run`
never writes. It touches no argument or output, and always returns 0. Call it before the first run,
and again whenever one of those parameters has changed. The prepacked buffers are aligned to
`ALIGNMENT`, and must be left alone between calls. The arena need not be.

A program with symbolic lengths has `OPEN` in its shapes, and takes a table of `table_length` sizes
in the slot after those. It also defines

    int32_t symgrad_bind(const int64_t *lengths, int64_t *table);

which takes the lengths of all the arguments' axes in order. If the program does not serve those, it
returns 0 and changes nothing. Otherwise it fills the table, which starts with the same lengths; the
bytes of the arena, of a thread's scratch and of all the outputs; and the outputs' lengths. A new
table holds -1, but for the number of threads in its last place, and must be left
alone between calls.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.dtypes import Array, DType

ENTRY_POINT = "symgrad_run"
PREPACK_POINT = "symgrad_prepack"
BIND_POINT = "symgrad_bind"
ALIGNMENT = 64
OPEN = -1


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
    fields: dict[str, int] | None = None
    """Makes `reason` a format string, and says where in the table each of its fields is."""


class Prepacked(NamedTuple):
    """A buffer that is computed ahead, such as a packed weight."""

    nbytes: int
    key: str
    """Programs over the same parameters fill buffers of one key with the same bytes."""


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
    prepacked: tuple[Prepacked, ...] = ()
    prepacked_from: tuple[int, ...] = ()
    """Positions in `parameters`."""
    table_length: int = 0
