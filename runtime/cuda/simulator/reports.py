"""Turns the reports of monitor.ll into error messages."""

from __future__ import annotations

import bisect
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symgrad.ir.errors import CompilerError
from symgrad.runtime.cuda.driver import Kernel

# The fields of a stamp, above its last bit.
MAX_LINES = 1 << 20
MAX_THREADS = 1 << 10


class SimulatorError(CompilerError):
    """A kernel or its caller did something that is undefined, or refused, on a GPU."""


class Problem(enum.IntEnum):
    none = 0
    out_of_bounds = 1
    misaligned = 2
    read_only = 3
    unwritten = 4
    race = 5
    divergence = 6
    division = 7


class Region(NamedTuple):
    name: str
    address: int
    nbytes: int
    is_written: bool


@dataclass(frozen=True)
class Scene:
    """The launch in which a problem arose."""

    kernel: Kernel
    regions: Sequence[Region]
    block_order: Sequence[int]
    first_epochs: Sequence[int]
    """The first epoch of each block that has started."""

    def error(
        self, problem: int, block: int, thread: int, line: int, *details: int
    ) -> SimulatorError:
        lines = [
            f"kernel {self.kernel.name}: {self._summary(Problem(problem), *details)}",
            self._step(block, thread, line),
        ]
        if problem == Problem.race:
            lines.append(self._stamped_step(details[2]))
        elif problem == Problem.divergence:
            lines.append(self._step(block, *details[:2]))
        return SimulatorError("\n  ".join(lines))

    def _summary(self, problem: Problem, index: int, position: int, amount: int) -> str:
        if problem is Problem.divergence:
            return "threads diverge at a barrier or shuffle that all of them must reach"
        if problem is Problem.division:
            return "an integer division by zero, or one that overflows"
        if index < 0:
            return f"an access out of bounds, at {position:#x}, which is in none of its buffers"
        name, address, nbytes, _ = self.regions[index]
        if problem is Problem.out_of_bounds:
            place = f"{amount} bytes at byte {position - address} of {name}"
            return f"an access out of bounds, to {place}, which has {nbytes}"
        place = f"byte {position} of {name}"
        if problem is Problem.misaligned:
            return f"a misaligned access: the address of {place} is no multiple of {amount}"
        if problem is Problem.read_only:
            return f"a write to {place}, which the launch may only read"
        if problem is Problem.unwritten:
            return f"a read of {place}, which the block has not written, or not before a barrier"
        return f"a race on {place}"

    def _step(self, block: int, thread: int, line: int) -> str:
        who = f"block {block}, thread {thread}"
        if not line:
            return f"{who} has returned"
        instruction = self.kernel.source.split("\n")[line - 1].strip()
        return f"{who}, line {line}: {instruction}"

    def _stamped_step(self, stamp: int) -> str:
        moment, line = divmod(stamp >> 1, MAX_LINES)
        epoch, thread = divmod(moment, MAX_THREADS)
        turn = bisect.bisect_right(self.first_epochs, epoch) - 1
        return self._step(self.block_order[turn], thread, line)
