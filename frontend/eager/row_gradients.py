"""A leaf's gradient as a list of rows, so that a lookup in a large table costs what it read."""

from __future__ import annotations

import math
from typing import NamedTuple, NoReturn

import numpy as np

from symgrad.compiler.runners import StepRunner, step_runner
from symgrad.eager import modes
from symgrad.eager.accumulation import accumulate
from symgrad.eager.cells import Cell
from symgrad.eager.operations import RecentlyUsed, argument, remembered
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import GraphError
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.indirect import scatter_sum
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType
from symgrad.runtime.storage import Storage

_DENSIFIERS: RecentlyUsed[StepRunner] = RecentlyUsed(256)
_SMALL = 1 << 22  # elements; a list up to this long is kept, even if the table is smaller


class Rows(NamedTuple):
    """A matrix of `values`, to be added to the rows `numbers` of a table of that width."""

    numbers: Storage
    values: Storage


class RowGradient(list[Rows]):
    @property
    def size(self) -> int:
        return sum(math.prod(rows.values.shape) for rows in self)

    def joined(self, least_size: int = 0) -> Rows:
        """As one list, padded with zeros to one of a few lengths, which then share their code."""
        width = min(rows.values.shape[1] for rows in self)
        count = max(self.size, least_size) // width
        padding = count + -count % (1 << max(count.bit_length() - 3, 0)) - self.size // width
        if len(self) == 1 and not padding:
            return self[0]
        numbers = [_split(rows.numbers.host(), rows.values.shape[1] // width) for rows in self]
        values = [rows.values.host().reshape(-1, width) for rows in self]
        numbers.append(np.full(padding, numbers[0][0]))
        values.append(np.zeros((padding, width), values[0].dtype))
        return Rows(Storage(np.concatenate(numbers)), Storage(np.concatenate(values)))

    def dense(self, like: Cell) -> Storage:
        rows = self.joined()
        count, width = rows.values.shape

        def compiled() -> StepRunner:
            numbers = argument(TensorType((count,), DType.int64))
            values = argument(TensorType((count, width), like.dtype))
            zeros = full((math.prod(like.shape) // width, width), 0, like.dtype)
            total = scatter_sum(zeros, reshape_to(numbers, (count, 1)), values, 0)
            step = Step([numbers, values], [], [reshape_to(total, like.shape)])
            return step_runner(step, modes.target_for(like.place))

        key = count, width, like.shape, like.dtype, like.place
        return remembered(_DENSIFIERS, key, compiled)(rows, ())[0]


class _Discarded(RowGradient):
    """Stands for a gradient that a jitted step has used without ever storing it."""

    def refuse(self, *_: object) -> NoReturn:
        raise GraphError(
            "this gradient was not stored, since the jitted step that computed it also gave it to"
            " an optimiser: pass keep_grad=True to sg.jit, return it from the step, or zero it"
        )

    size, joined, dense = property(refuse), refuse, refuse  # type: ignore[assignment]


DISCARDED = _Discarded()


def _split(numbers: Array, parts: int) -> Array:
    return np.ravel(numbers[:, None] * parts + np.arange(parts))


def accumulate_rows(cell: Cell, gradient: RowGradient) -> None:
    """Keeps the list, unless the cell has a dense gradient or the list has outgrown one."""
    if cell.rows is DISCARDED:
        return
    if cell.rows is not None and cell.rows.size <= max(math.prod(cell.shape), _SMALL):
        cell.rows += gradient
    elif cell.has_gradient:
        accumulate(cell, gradient.dense(cell))
    else:
        cell.rows, cell.gradient_was_freed = gradient, False
