"""Whether a module is training, and which graphs were built while it was or was not.

A graph keeps the mode that it was built in. So `compile` refuses one that a later `eval()` or
`train()` was meant to change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary, WeakSet

from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.origin import Origin

_in_graphs: WeakSet[TrainingMode] = WeakSet()
_held_by_nodes: WeakKeyDictionary[Node, list[TrainingMode]] = WeakKeyDictionary()
"""A graph may outlive its model."""


class TrainingMode:
    def __init__(self, kind: str, is_training: bool = True) -> None:
        self.kind, self.is_training = kind, is_training
        self._built: dict[bool, set[Origin]] = {True: set(), False: set()}
        """Origins rather than nodes, since a body holds copies of the nodes that were built."""

    def note(self, was_training: bool, results: Sequence[Value]) -> None:
        """Records values whose graph depends on the mode, with the mode that they were built in."""
        self._built[was_training].update(value.node.origin for value in results)
        _in_graphs.add(self)
        for value in results:
            _held_by_nodes.setdefault(value.node, []).append(self)

    def __reduce__(self) -> tuple[object, ...]:
        return TrainingMode, (self.kind, self.is_training)


def check_graph(outputs: Sequence[Value], updates: Sequence[Value]) -> None:
    """Raises if the graph was built in the wrong mode for the function being compiled.

    A function counts as training if its updates contain a gradient, and else as predicting.
    """
    if not (switched := [x for x in list(_in_graphs) if x._built[not x.is_training]]):
        return
    trains = any(node.is_backward for node in _all_nodes(updates))
    switched = [mode for mode in switched if mode.is_training == trains]
    origins = {node.origin: None for node in _all_nodes([*outputs, *updates])}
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


def _all_nodes(results: Sequence[Value]) -> Iterator[Node]:
    return (inner for node in toposort(results) for inner in nested_nodes(node))
