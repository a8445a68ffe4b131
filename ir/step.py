"""What a target is asked to run: a typed graph, with the role of each input and output."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.printer import graph_text
from symgrad.ir.sizes import ShapeEnv, env_of
from symgrad.ir.structure import fingerprint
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
    def changing(self) -> set[Value]:
        """The inputs that may differ from one call to the next."""
        return {*self.arguments, *(self.parameters[at] for at in self.updated)}

    @property
    def outputs(self) -> Sequence[Value]:
        return self.results[: len(self.results) - len(self.updated)]

    @property
    def values(self) -> list[Value]:
        return [*self.arguments, *self.parameters, *self.results]

    @property
    def env(self) -> ShapeEnv | None:
        """That of its symbolic lengths, if it has any."""
        return env_of(*(length for value in self.arguments for length in value.shape))

    @functools.cached_property
    def operators(self) -> set[Op]:
        """Those that it uses, in the bodies of loops and branches too."""
        nodes = toposort(self.results)
        inside = (inner for node in nodes if "bodies" in node.attrs for inner in nested_nodes(node))
        return {node.op for node in (*nodes, *inside)}

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.values)

    def after(self, graph_pass: Callable[[Sequence[Value]], Sequence[Value]]) -> Step:
        """The step after a pass, which leaves variables as they are."""
        return replace(self, results=graph_pass(self.results))

    def __str__(self) -> str:
        return graph_text(self.results)
