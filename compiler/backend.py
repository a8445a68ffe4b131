"""What the pipeline asks of a back end."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.schedule.bufferize import Bufferized
from symgrad.compiler.schedule.fuse import Fused
from symgrad.ir.op import Op
from symgrad.passes.rewrite import Rewrite


class LlvmModule(Protocol):
    @property
    def source(self) -> str: ...


Code = TypeVar("Code", bound=LlvmModule)


@dataclass(frozen=True, kw_only=True)
class Backend(Generic[Code]):
    """The passes and preferences of one processor."""

    rules: Sequence[Rewrite]
    routines: Container[Op] = ()
    """A fused routine that is not among these is expanded."""
    prepacks: bool
    """Whether it keeps values that depend only on frozen parameters between calls."""
    streams_few_rows: bool = False
    """Whether its loops beat its matrix kernel on a matmul with few rows."""
    stores_patches: bool = False
    """Whether some convolutions are faster on it by im2col."""
    reads_halves: bool = False
    """Whether its matrix kernel takes 16-bit operands as they are stored."""
    fuse: Callable[[Bufferized], Fused]
    schedule: Callable[[Fused], Plan]
    peak_memory: Callable[[Plan], int]
    emit: Callable[[Plan], Sequence[Code]]
    assembly: Callable[[Sequence[Code]], str]
    assembly_stage: str
