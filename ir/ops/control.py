"""The primitives of control flow. Their bodies are typed, and hold only primitives."""

from typing import Any

import numpy as np

from symgrad.ir.constraints import Typing
from symgrad.ir.dtypes import Array
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Attrs
from symgrad.ir.primitives import Control


def _result_shapes(t: Typing) -> None:
    carries = t.attrs.get("carries", len(t.outputs))
    for position, result in enumerate(t.attrs["bodies"][0].results):
        stacked = () if position < carries else (t.attrs["length"],)
        t.outputs[position].unify_shape((*stacked, *result.shape))


def _result_dtypes(t: Typing) -> None:
    for output, result in zip(t.outputs, t.attrs["bodies"][0].results, strict=True):
        output.unify_dtype(result.dtype)


def _result_count(attrs: Attrs) -> int:
    return len(attrs["bodies"][0].results)


def _control() -> Control:
    return Control(_result_shapes, _result_dtypes, output_count=_result_count, public=False)


@_control().define
def loop(
    *operands: Array,
    bodies: Any,
    carries: int,
    scanned: int = 0,
    length: int | None = None,
    reverse: bool = False,
) -> list[Array]:
    """Runs a body `length` times, or with no length for as long as the first carried value is true.

    The operands are the carries, the stacks of which each iteration sees one row, and the loop
    invariants. The body gives the next carries, and then a row of each further output.
    """
    (body,) = bodies
    run = Evaluator(body.parameters, body.results)
    state, xs = list(operands[:carries]), operands[carries : carries + scanned]
    fixed = operands[carries + scanned :]
    if length is None:
        while state[0]:
            state = run(*state, *fixed)
        return state
    ys = [np.empty((length, *y.shape), y.dtype.numpy) for y in body.results[carries:]]
    for row in reversed(range(length)) if reverse else range(length):
        results = run(*state, *(x[row, ...] for x in xs), *fixed)
        state = results[:carries]
        for y, result in zip(ys, results[carries:], strict=True):
            y[row] = result
    return [*state, *ys]


@_control().define
def branch(*operands: Array, bodies: Any) -> list[Array]:
    """Runs the first body if the first operand is true, and else the second, on the others."""
    body = bodies[0 if operands[0] else 1]
    return Evaluator(body.parameters, body.results)(*operands[1:])
