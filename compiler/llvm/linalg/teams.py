"""A *team* is whatever works on one matrix: a CPU thread, or a block of a GPU's threads.

All of its members run the same code and take the same branches. They store only inside `each` and
`grid`, which share out their iterations, and which no member enters or leaves before all do.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from symgrad.compiler.llvm.builder import Builder
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.graph import Node

At: TypeAlias = tuple[Reg | int, Reg | int]
Extent: TypeAlias = tuple[Any, Any]
"""Rows and columns: numbers when memory is planned, and registers when it is used."""


class Team(ABC):
    builder: Builder

    @abstractmethod
    def each(self, start: Reg | int, stop: Reg | int) -> AbstractContextManager[Reg]:
        """A loop whose iterations are independent."""

    @abstractmethod
    def grid(self, rows: Reg, columns: Reg) -> AbstractContextManager[tuple[Reg, Reg]]:
        """Two such loops, from zero."""

    def once(self) -> AbstractContextManager[Reg]:
        return self.each(0, 1)


@dataclass(frozen=True, eq=False)
class WorkArray:
    """A matrix in the workspace. With `lanes`, each element is a vector across a batch."""

    start: Pointer
    rows: Reg
    columns: Reg
    lanes: int = SCALAR

    def address(self, row: Reg | int, column: Reg | int = 0) -> Pointer:
        offset = self.columns * row + column
        return self.start + (offset * self.lanes if self.lanes else offset)

    def number(self, value: float) -> Reg:
        return self.start.builder.constant(value, self.start.dtype, self.lanes)

    def __getitem__(self, at: At) -> Reg:
        return self.address(*at).load(self.lanes)

    def __setitem__(self, at: At, value: Reg | float) -> None:
        self.address(*at).store(self.number(0).like(value))


class Operand:
    """One matrix of a dense batch, or one for each lane of `run`. A vector is a single row."""

    def __init__(self, batch: Pointer, rows: Reg, columns: Reg, run: Reg) -> None:
        self.rows, self.columns = rows, columns
        self._batch, self._origin = batch, run * (rows * columns)

    def _place(self, row: Reg | int, column: Reg | int) -> tuple[Pointer, Reg]:
        """A base, and the offset from it that may differ from lane to lane."""
        offset = self.columns * row + column
        if offset.lanes:
            return self._batch, self._origin + offset
        return self._batch + offset, self._origin

    def __getitem__(self, at: At) -> Reg:
        base, offset = self._place(*at)
        return base.gather(offset) if offset.lanes else (base + offset).load()

    def __setitem__(self, at: At, value: Reg) -> None:
        base, offset = self._place(*at)
        if offset.lanes:
            base.scatter(offset, value)
        else:
            (base + offset).store(value)


class Method(Hashable, Protocol):
    """An algorithm for a routine, whose inputs and outputs are its `operands`."""

    @property
    def name(self) -> str: ...

    def work_arrays(self, operands: Sequence[Extent]) -> Sequence[Extent]: ...

    def run(self, team: Team, operands: Sequence[Operand], arrays: Sequence[WorkArray]) -> None: ...


def extents_of(node: Node) -> list[Extent]:
    """Those of a routine's inputs and outputs in one run."""
    leading = node.inputs[0].ndim - 2
    cores = ((1, *value.shape[leading:]) for value in (*node.inputs, *node.outputs))
    return [(core[-2], core[-1]) for core in cores]


def workspace_size(method: Method, operands: Sequence[Extent]) -> Any:
    """In elements, for one matrix."""
    return sum(rows * columns for rows, columns in method.work_arrays(operands))


def run_method(
    method: Method,
    team: Team,
    batches: Sequence[Pointer],
    extents: Sequence[Extent],
    run: Reg,
    workspace: Pointer,
) -> None:
    """Emits the method for matrix `run` of the batches, or for one in each of its lanes."""
    arrays, index = [], team.builder.index
    for rows, columns in method.work_arrays(extents):
        array = WorkArray(workspace, index(rows), index(columns), run.lanes)
        arrays.append(array)
        workspace = array.address(array.rows)
    operands = [Operand(x, *extent, run) for x, extent in zip(batches, extents, strict=True)]
    method.run(team, operands, arrays)
