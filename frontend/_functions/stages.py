"""Cuts a function whose lengths depend on data into stages, each of which compiles as any other.

    y = x[x > 0] * w        stage 0: mask = x > 0; n = sum(mask)
                            stage 1: y = x[mask] * w, for a named length n

A stage computes the counts that its inputs allow, and no more. It hands on the values that later
stages read, so a mask always agrees with its count. Only the last stage updates parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symgrad._functions.arguments import ArgumentType
from symgrad._functions.definition import Definition
from symgrad.ir.body import nested_nodes, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.conversion import cast, zeros
from symgrad.ir.ops.data_lengths import ONLY_IN_STAGES, data_length
from symgrad.ir.ops.reductions import sum_
from symgrad.ir.origin import inheriting
from symgrad.ir.sizes import ShapeEnv
from symgrad.ir.step import Step
from symgrad.ir.types import MAX_ELEMENTS, TensorType
from symgrad.passes.inference import Inference, require_complete


@dataclass
class _Part:
    """The share of a graph that one stage computes."""

    known: dict[str, list[Node]]
    """The `data_length` nodes of earlier stages, by the name of their length."""
    counted: dict[str, list[Node]]
    """Those whose lengths this stage computes. The last stage has none."""
    nodes: list[Node] = field(default_factory=list)
    taken: dict[str, Value] = field(default_factory=dict)
    """What it reads of earlier stages' values, by the names that they are passed under."""
    given: dict[str, Value] = field(default_factory=dict)


class Stage(Definition):
    """A function's definition, with more inputs and with only part of its graph in each step.

    It takes the function's arguments, an empty array of shape `(n, 0)` for each length that is
    known, and the values that it is handed. All of the graph is typed, so that every stage agrees
    on dtypes, and the first already refuses arguments that do not fit.
    """

    def __init__(self, whole: Definition, part: _Part) -> None:
        vars(self).update(vars(whole))
        self._whole, self.part = whole, part
        extents = {name: nodes[0] for name, nodes in part.known.items()}
        handed = {name: placeholder(TensorType()).node for name in part.taken}
        self.variables = whole.variables | extents | handed
        self.required = [*whole.required, *extents, *handed]
        self.types = whole.types | {name: TensorType((name, 0), DType.bool) for name in extents}
        self.types |= dict.fromkeys(handed, TensorType())
        self.open_axes = whole.open_axes | {name: {0: name} for name in extents}
        self.derived = {*handed}
        self.updates = {} if part.counted else whole.updates

    def specialised_step(
        self, arguments: Sequence[ArgumentType], env: ShapeEnv | None = None
    ) -> Step:
        return super().specialised_step([x for x in arguments if x.name not in self.derived], env)

    def _length_text(self, name: str, length: int) -> str:
        text = super()._length_text(name, length)
        if name not in self.part.known:
            return text
        return f"{text} (from the data at {self.part.known[name][0].origin.place})"

    def _bare_inference(self) -> Inference:
        return self._whole._bare_inference()

    def _assume(self, inference: Inference, arguments: Sequence[ArgumentType]) -> None:
        super()._assume(inference, [x for x in arguments if x.name not in self.part.known])
        for name, shape, *_ in arguments:
            inference.assume(
                (node.out, TensorType(shape)) for node in self.part.known.get(name, ())
            )

    def _step(self, inference: Inference, arguments: Sequence[str]) -> Step:
        part = self.part
        self._whole._settle(inference)
        stored = [name for name in self.parameters if name not in arguments]
        if part.counted:  # one that only later stages read may have no shape yet
            own = set(part.nodes)
            stored = [name for name in stored if self.variables[name] in own]
        sources = [self.variables[name] for name in (*arguments, *stored)]
        require_complete(inference, [*sources, *part.nodes])
        passed = {name: self.variables[name].out for name in (*arguments, *stored)} | part.taken
        typed = {
            value: placeholder(inference.type_of(value)).node.clone(name=name).out
            if name in part.known or name in part.taken
            else inference.typed_node(value.node, [])[0]
            for name, value in passed.items()
        }
        for node in part.nodes:
            if node.out not in typed:
                with inheriting(node.name, node.origin):  # only the types of the others are read
                    inputs = [
                        typed[x] if x in typed else zeros(*inference.type_of(x))
                        for x in node.inputs
                    ]
                typed.update(zip(node.outputs, inference.typed_node(node, inputs), strict=True))
        if part.counted:
            results = [_count(nodes[0], typed) for nodes in part.counted.values()]
            results += [typed[value] for value in part.given.values()]
        else:
            results = [typed[value] for value in self.outputs]
        updates = {
            i: typed[self.updates[name]] for i, name in enumerate(stored) if name in self.updates
        }
        return Step(
            arguments=[typed[passed[name]] for name in (*arguments, *part.taken)],
            parameters=[typed[passed[name]] for name in stored],
            results=[*results, *updates.values()],
            updated=tuple(updates),
        )


def _count(node: Node, typed: Mapping[Value, Value]) -> Value:
    with inheriting(node.name, node.origin):
        return sum_(cast(typed[node.inputs[0]], DType.int64))


def stages_of(whole: Definition) -> list[Stage]:
    """None, unless a length depends on data."""
    nodes = toposort(whole.results)
    for node in (
        inner for outer in nodes if "bodies" in outer.attrs for inner in nested_nodes(outer)
    ):
        if node.op is data_length:
            raise graph_error(ONLY_IN_STAGES, node.origin)
    if isinstance(whole, Stage) or not any(node.op is data_length for node in nodes):
        return []
    used = {
        *whole.variables,
        *(name for axes in whole.open_axes.values() for name in axes.values()),
    }

    def unused(name: str) -> str:
        while name in used:
            name += "_"
        used.add(name)
        return name

    parts: list[_Part] = []
    known: dict[str, list[Node]] = {}
    makers: dict[Node, _Part] = {}
    names: dict[Value, str] = {}
    for level in [*_levels(nodes), []]:
        counted = {unused(f"count{len(known) + at}"): twins for at, twins in enumerate(level)}
        parts.append(part := _Part(known, counted))
        needed = {twins[0].inputs[0] for twins in level} or {*whole.results}
        for node in reversed(nodes):
            if (read := [y for y in node.outputs if y in needed]) and node in makers:
                for y in read:
                    name = names[y] = names.get(y) or unused(f"{node.name}_output{y.index or ''}")
                    part.taken[name] = makers[node].given[name] = y
            elif read:
                part.nodes.append(node)
                needed.update(_read_by(node) if node.op is not data_length else ())
        part.nodes = [node for node in reversed(part.nodes) if node.op is not data_length]
        # A source or a number costs nothing to make again, and stays what the passes can see it is.
        makers |= {node: part for node in part.nodes if _read_by(node) and node.out.literal is None}
        known = known | counted
    return [Stage(whole, part) for part in parts]


def _read_by(node: Node) -> list[Value]:
    unread = node.op.typing_only(node.attrs)
    return [value for at, value in enumerate(node.inputs) if at not in unread]


def _levels(nodes: Iterable[Node]) -> list[list[list[Node]]]:
    """The `data_length` nodes, by the first stage that can count them, and then by their input."""
    ready: dict[Node, int] = {}
    levels: list[dict[Value, list[Node]]] = []
    for node in nodes:
        ready[node] = stage = max((ready[value.node] for value in node.inputs), default=0)
        if node.op is data_length:
            levels += [{}] * (stage == len(levels))
            levels[stage].setdefault(node.inputs[0], []).append(node)
            ready[node] += 1
    return [[*level.values()] for level in levels]


def call_in_stages(
    stages: Sequence[tuple[Stage, Callable[..., Any]]], arguments: Mapping[str, Any]
) -> Any:
    """Runs each stage's function on what the earlier ones gave, and returns the last result."""
    extents: dict[str, Any] = {}
    values: dict[str, Any] = {}
    for stage, function in stages:
        part = stage.part
        results = function(**arguments, **extents, **{name: values[name] for name in part.taken})
        if part.counted:
            values.update(zip(part.given, results[len(part.counted) :], strict=True))
            for (name, (node, *_)), count in zip(part.counted.items(), results, strict=False):
                if not 0 <= (length := int(np.asarray(count))) <= MAX_ELEMENTS:
                    raise InputError(f"the data give a length of {length}\n  in {node.origin}")
                extents[name] = np.empty((length, 0), bool)
    return results
