"""Whether a module is training, and which graphs were built while it was or was not.

A graph keeps the mode that it was built in. So `compile` refuses one that a later `eval()` or
`train()` was meant to change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from weakref import WeakSet

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.origin import Origin

_in_graphs: WeakSet[TrainingMode] = WeakSet()


class TrainingMode:
    def __init__(self, kind: str, is_training: bool = True) -> None:
        self.kind, self.is_training = kind, is_training
        self._built: dict[bool, set[Origin]] = {True: set(), False: set()}
        """Origins rather than nodes, since a body holds copies of the nodes that were built."""

    def note(self, was_training: bool, results: Iterable[Value]) -> None:
        """Hears of values that would have been others in the other mode."""
        self._built[was_training].update(value.node.origin for value in results)
        _in_graphs.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        return TrainingMode, (self.kind, self.is_training)


def check_graph(results: Sequence[Value], trains: bool) -> None:
    """A function that `trains` has updates. Any other is taken to predict."""
    switched = [x for x in list(_in_graphs) if x.is_training == trains and x._built[not trains]]
    if not switched:
        return
    origins = {inner.origin: None for node in toposort(results) for inner in nested_nodes(node)}
    for mode in switched:
        stale = [origin for origin in origins if origin in mode._built[not trains]]
        if stale and mode._built[trains].isdisjoint(origins):
            old, new = ("eval", "train") if trains else ("train", "eval")
            problem = (
                f"this graph was built before {new}() was called, and keeps the old mode of its"
                f" {mode.kind}: call the model again after {new}(), or else call {old}() before"
                " compiling"
            )
            raise graph_error(problem, stale[0])
