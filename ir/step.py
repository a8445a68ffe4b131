"""What a target is asked to run: a typed graph, with the role of each input and output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from symgrad.ir.graph import Value
from symgrad.ir.printer import graph_text
from symgrad.ir.types import Ints


@dataclass(frozen=True)
class Step:
    """A pure function from arguments and parameters to outputs and some parameters' next values."""

    arguments: Sequence[Value]
    parameters: Sequence[Value]
    results: Sequence[Value]
    """The outputs, and then the next values."""
    updated: Ints = ()
    """Which parameter each next value is for."""
    memory_limit: int | None = None
    """The most bytes that its plan may take."""

    @property
    def outputs(self) -> Sequence[Value]:
        return self.results[: len(self.results) - len(self.updated)]

    @property
    def values(self) -> list[Value]:
        return [*self.arguments, *self.parameters, *self.results]

    def after(self, graph_pass: Callable[[Sequence[Value]], Sequence[Value]]) -> Step:
        """The step after a pass, which leaves variables as they are."""
        return replace(self, results=graph_pass(self.results))

    def __str__(self) -> str:
        return graph_text(self.results)
