"""Adds gradients into their buffers, in place."""

from __future__ import annotations

from symgrad.compiler.runners import StepRunner, step_runner
from symgrad.eager import modes
from symgrad.eager.cells import Cell
from symgrad.eager.operations import RecentlyUsed, argument, remembered
from symgrad.ir.dtypes import as_dtype
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType
from symgrad.runtime.storage import Storage

_ADDERS: RecentlyUsed[StepRunner] = RecentlyUsed(1024)


def accumulate(cell: Cell, gradient: Storage) -> None:
    """Takes over `gradient`, or adds it in place so that views of the earlier one stay live."""
    if cell.gradient is None:
        cell.gradient, cell.gradient_was_freed = gradient, False
    else:
        add_into(cell.gradient, gradient, cell)


def add_into(total: Storage, part: Storage, like: Cell) -> None:
    def compiled() -> StepRunner:
        a, b = (argument(TensorType(like.shape, as_dtype(total.dtype))) for _ in range(2))
        return step_runner(Step([b], [a], [a + b], updated=(0,)), modes.target_for(like.place))

    remembered(_ADDERS, (like.shape, total.dtype, like.place), compiled)([part], [total])
