"""Interprets a step, and raises for the first NaN or infinity that any result depends on."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symgrad.compiler.interpreter import EXTERNALS, interpretable
from symgrad.debugging.causes import (
    Cause,
    Causes,
    extent,
    first_of,
    kinds_in,
    result_names,
    spelt,
    subject_of,
    summary,
)
from symgrad.debugging.marks import PASSING, Marked, only_moves, spread
from symgrad.ir.body import Body, nested_nodes
from symgrad.ir.dtypes import Array, as_pairs, kind_of
from symgrad.ir.evaluate import evaluate_node
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.control import RecordedTape, branch, loop
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.origin import Origin
from symgrad.ir.primitives import Elementwise
from symgrad.ir.step import Step


class NonFiniteTracer:
    """Gives a step's results from its arguments and parameters, and changes nothing.

    Complex results come `as_pairs`.
    """

    def __init__(self, step: Step) -> None:
        nodes = (inner for node in toposort(step.results) for inner in nested_nodes(node))
        self._writing_infinity = {node.origin for node in nodes if _writes_infinity(node)}
        lowered = interpretable(step)
        self._body = Body((*lowered.arguments, *lowered.parameters), (*lowered.results,))
        self._roles = ["argument"] * len(step.arguments) + ["parameter"] * len(step.parameters)
        self._result_names = result_names(step)

    @np.errstate(all="ignore")
    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        trace = _TaintTracker(self._writing_infinity)
        inputs = [
            *map(trace.marked_input, self._roles, self._body.parameters, map(as_pairs, arrays))
        ]
        results = trace.run(self._body, inputs)
        marks = [trace.unexcused(result) for result in results]
        if first := max(marks, default=0):
            reached = self._result_names[marks.index(first)]
            raise trace.causes[first].error(f"{reached} depends on it")
        return [result.array for result in results]


def _writes_infinity(node: Node) -> bool:
    """Whether a node has an infinite attribute, as a constant or a pad's value may."""
    attributes = () if node.op is variable else node.attrs.values()
    arrays = (
        np.asarray(attribute)
        for attribute in attributes
        if isinstance(attribute, float | complex | np.ndarray)
    )
    return any(kind_of(array) in "fc" and np.isinf(array).any() for array in arrays)


@dataclass
class _OperatorRun:
    """One run of an operator that the user wrote, or of its gradient. It is many primitives."""

    operands: dict[Value, Array] = field(default_factory=dict)
    marks: list[int] = field(default_factory=list)
    """The marks that it created. Its own later primitives ignore them."""
    summaries: list[str] = field(default_factory=list)

    def described_operands(self) -> list[str]:
        new = list(self.operands.items())[len(self.summaries) :]
        self.summaries += [f"operand {summary(*operand)}" for operand in new]
        return self.summaries


def _application_of(node: Node) -> tuple[Origin, bool]:
    return node.origin, node.is_backward


class _TaintTracker:
    """Interprets one call, and propagates marks alongside the values."""

    def __init__(self, writing_infinity: set[Origin]) -> None:
        self.causes = Causes()
        self._writing_infinity = writing_infinity
        self._places: list[str] = []  # in loops and branches, from the outermost

    def marked_input(self, role: str, value: Value, array: Array) -> Marked:
        if np.isfinite(array).all():
            return Marked(array)
        marks = np.zeros(array.shape, np.int64)
        for number, found in kinds_in(array):
            line = f"the {role} {str(value.node.name)!r} holds {extent(number, found)}"
            marks[found] = self.causes.add(Cause(number, [line]))
        return Marked(array, marks)

    def unexcused(self, result: Marked) -> int:
        """A result's greatest mark, ignoring the user's own infinities if they are unchanged."""
        for mark in () if result.marks is None else np.unique(result.marks[result.marks > 0]):
            if (cause := self.causes[mark]).is_written:
                result = result.without((result.marks == mark) & (result.array == cause.number))
        return result.greatest

    def run(self, body: Body, operands: Sequence[Marked]) -> list[Marked]:
        known = dict(zip(body.parameters, operands, strict=True))
        nodes = toposort(body.results, known.keys())
        last_reader = {x: node for node in nodes for x in node.inputs}
        for value in body.results:
            last_reader.pop(value, None)
        applications: dict[tuple[Origin, bool], _OperatorRun] = defaultdict(_OperatorRun)
        for node in nodes:
            inputs = [known[value] for value in node.inputs]
            if node.op is loop:
                results = self._loop(node, inputs, **node.attrs)
            elif node.op is branch:
                results = self._branch(node, inputs)
            else:
                results = self._primitive(node, inputs, applications[_application_of(node)])
            known.update(zip(node.outputs, results, strict=True))
            for value in node.inputs:
                if last_reader.get(value) is node:
                    known.pop(value, None)
        return [known[value] for value in body.results]

    def _require_unmarked(self, operands: Sequence[Marked], consequence: str) -> None:
        if mark := max((operand.greatest for operand in operands), default=0):
            raise self.causes[mark].error(consequence) from None

    def _holds(self, condition: Marked, node: Node) -> bool:
        self._require_unmarked([condition], f"it decides the condition of {node.origin}")
        return bool(condition.array)

    def _inside(self, place: str, body: Body, operands: Sequence[Marked]) -> list[Marked]:
        self._places.append(place)
        results = self.run(body, operands)
        self._places.pop()
        return results

    def _branch(self, node: Node, operands: list[Marked]) -> list[Marked]:
        body = node.attrs["bodies"][0 if self._holds(operands[0], node) else 1]
        return self._inside(f"inside {node.origin}", body, operands[1:])

    def _loop(
        self,
        node: Node,
        operands: list[Marked],
        bodies: Any,
        carries: int,
        scanned: int,
        length: int | None,
        reverse: bool,
    ) -> list[Marked]:
        state, xs = operands[:carries], operands[carries : carries + scanned]
        rows: list[list[Marked]] = []
        if length is not None:
            steps: Iterable[int] = range(length)[:: -1 if reverse else 1]
        elif scanned:
            steps = reversed(range(int(xs[0].array[1])))
        else:
            steps = itertools.takewhile(lambda _: self._holds(state[0], node), itertools.count())
        for step in steps:
            seen = [*state, *(x.row(step) for x in xs), *operands[carries + scanned :]]
            results = self._inside(f"at step {step} of {node.origin}", bodies[0], seen)
            state = results[:carries]
            rows += [results[carries:]] if results[carries:] else []
        columns = [[row[at] for row in rows] for at in range(len(node.outputs) - carries)]
        if length is None:
            return [*state, *(Marked(RecordedTape.of(column)) for column in columns)]
        stacks = zip(columns, node.outputs[carries:], strict=True)
        return [*state, *(_stacked(column[:: -1 if reverse else 1], y) for column, y in stacks)]

    def _primitive(
        self, node: Node, operands: list[Marked], application: _OperatorRun
    ) -> list[Marked]:
        arrays = [operand.array for operand in operands]
        for value, array in zip(node.inputs, arrays, strict=True):
            if _application_of(value.node) != _application_of(node):
                application.operands[value] = array
        is_plain = all(operand.marks is None for operand in operands)
        if application.marks and not is_plain:
            operands = [x.without(np.isin(x.dense_marks, application.marks)) for x in operands]
        try:
            outputs = EXTERNALS.get(node.op, evaluate_node)(node, arrays)
        except (ValueError, IndexError):
            self._require_unmarked(operands, f"it makes this fail: {node.origin}")
            raise
        results = [spread(node, operands, array) for array in outputs]
        if is_plain and only_moves(node):
            return results
        return [
            self._with_new_causes(node, arrays, result, application)
            if value.dtype.is_float and not np.isfinite(result.array).all()
            else result
            for value, result in zip(node.outputs, results, strict=True)
        ]

    def _with_new_causes(
        self, node: Node, operands: list[Array], result: Marked, application: _OperatorRun
    ) -> Marked:
        marks = np.array(result.dense_marks)
        for number, found in kinds_in(result.array):
            found &= marks <= (PASSING if math.isnan(number) else 0)
            if not found.any():
                continue
            earlier = self.causes.get(int(marks[found].max()))
            if earlier and not earlier.is_written:
                lines = [*earlier.lines, f"it becomes NaN in {node.origin}"]
                mark = self.causes.add(earlier._replace(lines=lines), lasts=True)
            else:
                mark = self.causes.add(self._cause(node, operands, number, found, application))
                application.marks.append(mark)
            marks[found] = mark
        return Marked(result.array, marks)

    def _cause(
        self,
        node: Node,
        operands: list[Array],
        number: float,
        found: Array,
        application: _OperatorRun,
    ) -> Cause:
        (origin, backward), subject = _application_of(node), subject_of(node)
        verb = "holds" if subject == constant.name else "gives"
        lines = [
            f"{'backward' if backward else 'forward'}: {subject} {verb} {extent(number, found)}",
            f"in {origin}",
            *reversed(self._places),
            *application.described_operands(),
        ]
        if isinstance(node.op, Elementwise) and node.op.name == subject:
            elements = (np.broadcast_to(x, found.shape)[first_of(found)] for x in operands)
            lines.append(f"{subject}({', '.join(map(str, elements))}) is {spelt(number)}")
        is_written = origin in self._writing_infinity and math.isinf(number) and not backward
        return Cause(number, lines, is_written)


def _stacked(rows: Sequence[Marked], value: Value) -> Marked:
    array = np.array([row.array for row in rows], value.dtype.numpy).reshape(value.shape)
    if all(row.marks is None for row in rows):
        return Marked(array)
    return Marked(array, np.array([row.dense_marks for row in rows]))
