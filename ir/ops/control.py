"""The primitives of control flow. Their bodies are typed, and hold only primitives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Attrs, Node
from symgrad.ir.primitives import Control
from symgrad.ir.types import TensorType

TAPE = TensorType((2,), DType.int64)
"""A handle to the rows that a loop with no length recorded: where they end, and how many they are.

Only a later loop of the same graph reads one. It is never a carry, a row or a body's result, so a
tape is dead by the time the loop that recorded it runs again.
"""


class RecordedTape(np.ndarray[Any, Any]):
    """The interpreter's form of a `TAPE`."""

    rows: list[Any]

    @staticmethod
    def of(rows: list[Any]) -> "RecordedTape":
        tape = np.array([0, len(rows)], np.int64).view(RecordedTape)
        tape.rows = rows
        return tape


def _result_types(attrs: Attrs) -> list[TensorType]:
    results = attrs["bodies"][0].results
    carries, length = attrs.get("carries", len(results)), attrs.get("length")
    stacks = (
        TAPE if length is None else TensorType((length, *row.shape), row.dtype)
        for row in results[carries:]
    )
    return [*(result.type for result in results[:carries]), *stacks]


def _result_shapes(t: Typing) -> None:
    for output, known in zip(t.outputs, _result_types(t.attrs), strict=True):
        output.unify_shape(known.shape)


def _result_dtypes(t: Typing) -> None:
    for output, known in zip(t.outputs, _result_types(t.attrs), strict=True):
        output.unify_dtype(known.dtype)


def _result_count(attrs: Attrs) -> int:
    return len(attrs["bodies"][0].results)


def _control() -> Control:
    rules = _result_shapes, _result_dtypes
    return Control(*rules, output_count=_result_count, takes_complex=True, public=False)


@_control().define
def loop(
    *operands: Array,
    bodies: Any,
    carries: int,
    scanned: int = 0,
    length: int | None = None,
    reverse: bool = False,
) -> list[Array]:
    """Runs a body `length` times.

    The operands are the carries, the stacks of which each iteration sees one row, and the loop
    invariants. The body gives the next carries, and then a row of each further output.

    With no length, stacks are tapes. A loop that scans some runs once for each of their rows, from
    the last recorded to the first. Any other runs for as long as its first carry is true.
    """
    (body,) = bodies
    run = Evaluator(body.parameters, body.results)
    state, xs = list(operands[:carries]), operands[carries : carries + scanned]
    fixed = operands[carries + scanned :]
    if length is None:
        return _unbounded(run, state, xs, fixed, len(body.results) - carries)
    ys = [np.empty((length, *y.shape), y.dtype.numpy) for y in body.results[carries:]]
    for row in reversed(range(length)) if reverse else range(length):
        results = run(*state, *(x[row, ...] for x in xs), *fixed)
        state = results[:carries]
        for y, result in zip(ys, results[carries:], strict=True):
            y[row] = result
    return [*state, *ys]


def _unbounded(
    run: Evaluator, state: list[Array], tapes: Sequence[Any], fixed: Sequence[Array], recorded: int
) -> list[Array]:
    unread = [*zip(*(tape.rows for tape in tapes), strict=True)]
    written: list[list[Array]] = [[] for _ in range(recorded)]
    while unread if tapes else state[0]:
        results = run(*state, *(unread.pop() if tapes else ()), *fixed)
        state = results[: len(state)]
        for rows, row in zip(written, results[len(state) :], strict=True):
            rows.append(row)
    return [*state, *map(RecordedTape.of, written)]


def scans_tapes(node: Node) -> bool:
    return node.op is loop and node.attrs["length"] is None and node.attrs["scanned"] > 0


@_control().define
def branch(*operands: Array, bodies: Any) -> list[Array]:
    """Runs the first body if the first operand is true, and else the second, on the others."""
    body = bodies[0 if operands[0] else 1]
    return Evaluator(body.parameters, body.results)(*operands[1:])
