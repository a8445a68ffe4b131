"""Memory-aware scheduling: orders nodes into phases, which `milestone` nodes separate.

A phase ends before the next begins, and is fused on its own. Each node is first scheduled as soon
as possible, which finishes a weight's gradient while its operands are live. It then sinks towards
its first reader, unless that keeps more bytes live than it frees.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from symgrad.ir.attributes import exact_key
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.sources import variable
from symgrad.ir.primitives import Elementwise, Primitive, Source, View
from symgrad.ir.step import Step
from symgrad.passes.recomputation.footprint import Footprint

Times = dict[Node, int]


def phases(step: Step) -> list[list[Node]]:
    """A step's nodes, by phase. Without milestones there is one phase, in topological order."""
    nodes = toposort(step.results)
    if all(node.op is not milestone for node in nodes):
        return [nodes]
    return frugal_phases(step, nodes, Footprint(nodes, step.results))


def frugal_phases(step: Step, nodes: Sequence[Node], footprint: Footprint) -> list[list[Node]]:
    """Assigns `nodes` to phases, and orders each phase to keep few bytes live."""
    milestones = [node for node in nodes if node.op is milestone]
    timing = _Timing(step, nodes, footprint)
    numbers = timing.times({node: number for number, node in enumerate(milestones, 1)}, tick=0)
    depths = timing.times({}, tick=1)
    found: list[list[Node]] = [[] for _ in range(len(milestones) + 1)]
    for node in sorted(nodes, key=depths.__getitem__):  # stable, so producers stay ahead
        found[min(numbers[node], len(milestones))].append(node)
    return found


class _Timing:
    def __init__(self, step: Step, nodes: Sequence[Node], footprint: Footprint) -> None:
        self._step, self._nodes, self._footprint = step, nodes, footprint
        self._light: set[Node] = set()
        """Elementwise functions of inputs alone, such as a random mask. Delaying them is free."""
        for node in nodes:
            is_map = isinstance(node.op, Source | View | Elementwise)
            if node.op is milestone or (is_map and all(x.node in self._light for x in node.inputs)):
                self._light.add(node)

    def times(self, floors: Mapping[Node, int], tick: int) -> Times:
        """Schedules each node no earlier than its floor. A computing node takes `tick` time."""
        times = self._earliest(floors, tick)
        last_reads = self._slide(times)
        count = len(self._step.outputs)
        for index, value in zip(self._step.updated, self._step.results[count:], strict=True):
            # An update can overwrite its parameter only once every reader is done. In their phase
            # it might fuse with what one of them waits for.
            new, old = self._footprint.owners[value], self._step.parameters[index]
            if new.node in self._footprint.reads and new not in last_reads:
                times[new.node] = max(times[new.node], last_reads.get(old, 0) + 1)
        return self._earliest(times, tick=0)

    def _earliest(self, floors: Mapping[Node, int], tick: int) -> Times:
        times: Times = {}
        for node in self._nodes:
            ready = max((times[value.node] for value in node.inputs), default=0)
            takes_time = node in self._footprint.reads or node.op is milestone
            times[node] = max(ready + tick * takes_time, floors.get(node, 0))
        return times

    def _slide(self, times: Times) -> dict[Value, int]:
        """Delays nodes in `times` where that saves memory. Returns each value's last read time."""
        reads, nbytes = self._footprint.reads, self._footprint.nbytes
        last_reads: defaultdict[Value, int] = defaultdict(int)
        for node, owners in reads.items():
            for owner in owners:
                last_reads[owner] = max(last_reads[owner], times[node])
        wanted = {value.node: times[value.node] for value in self._step.results}
        for node in reversed(self._nodes):
            due, owners = wanted[node], reads.get(node, [])
            held = sum(nbytes(owner) for owner in owners if last_reads[owner] < due)
            gains = node in self._light or held <= sum(map(nbytes, node.outputs))
            if gains and not _is_urgent(node):
                times[node] = due
                for owner in owners:
                    last_reads[owner] = max(last_reads[owner], due)
            due = times[node] - (node.op is milestone)
            for value in node.inputs:
                wanted[value.node] = min(wanted.get(value.node, due), due)
        return last_reads


def _is_urgent(node: Node) -> bool:
    """Whether a node must not be delayed: checks must run before any parameter is overwritten."""
    return node.op is milestone or (isinstance(node.op, Primitive) and bool(node.op.failure))


def repeated_nodes(step: Step) -> set[Node]:
    """The nodes that would be common subexpressions if it were not for barriers."""
    firsts: dict[Value, Value] = {}
    seen: dict[Hashable, Node] = {}
    repeated = set()
    for node in toposort(step.results):
        if node.op is barrier:
            firsts[node.out] = firsts[node.inputs[0]]
            continue
        operands = (firsts[value] for value in node.inputs)
        key = node if node.op is variable else (node.op, exact_key(node.attrs), *operands)
        first = seen.setdefault(key, node)
        firsts.update(zip(node.outputs, first.outputs, strict=True))
        if first is not node:
            repeated |= {first, node}
    return repeated
