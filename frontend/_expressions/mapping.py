"""`vmap`: a function of one example, applied to a batch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgrad._expressions.control import misuse, stand_in
from symgrad._expressions.pytrees import PyTree
from symgrad.eager.tracing import also_on_tensors
from symgrad.ir.body import Body, Trace
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.draws import split_stream
from symgrad.ir.state import state_besides_streams
from symgrad.passes.control import vmap as _vmap


def map_rows(
    fn: Callable[..., Sequence[Value]], stacks: Sequence[Value], may_draw: bool = False
) -> Sequence[Value]:
    """`fn` of each row of `stacks`. If it `may_draw`, each row gets random streams of its own."""
    trace = Trace()
    rows = tuple(stand_in(stack, row=True) for stack in stacks)
    (body,), outer, stateful = trace.close(Body(rows, tuple(fn(*rows))))
    if stateful and (not may_draw or state_besides_streams(toposort(body.results))):
        problem = "the function cannot change state, such as running statistics: do so outside it"
        raise misuse("vmap", problem)
    # Splitting advances each outer stream, so the rows' own next states are not needed.
    streams = [split_stream(stacks[0], stream=stream) for stream in outer[:stateful]]
    body = Body(body.parameters, body.results[: len(body.results) - stateful])
    mapped = [*stacks, *streams]
    return _vmap.vmap.outputs(*mapped, *outer[stateful:], bodies=(body,), mapped=len(mapped))


def vmap(
    fn: Callable[..., Any], in_axes: int | Sequence[int | None] = 0, out_axes: int = 0
) -> Callable[..., Any]:
    """A function that applies `fn` to every position along an axis of its arguments, all at once.

    `in_axes` is that axis, or one for each argument, where `None` shares an argument among all
    positions. `out_axes` is where the axis goes in the results. `fn` may use outer symbols.
    Its random operators draw independently for each position.
    """

    @also_on_tensors("vmap")
    @functools.wraps(fn)
    def batched(*arguments: Any) -> Any:
        axes = list(in_axes) if isinstance(in_axes, Sequence) else [in_axes] * len(arguments)
        if len(axes) != len(arguments):
            raise misuse("vmap", f"in_axes has {len(axes)} entries for {len(arguments)} arguments")
        if not all(isinstance(axis, int | None) for axis in (*axes, out_axes)):
            raise misuse(
                "vmap", "in_axes has one int or None for each argument, and out_axes is an int"
            )
        positions = [position for position, axis in enumerate(axes) if axis is not None]
        parts = [PyTree.of(arguments[position]) for position in positions]
        stacks = [
            moveaxis(value, axes[position], 0) if axes[position] else value
            for position, (_, values) in zip(positions, parts, strict=True)
            for value in values
        ]
        if not stacks:
            raise misuse("vmap", "at least one argument must have an axis to map over")
        result_form = PyTree(None)

        def example(*rows: Value) -> list[Value]:
            nonlocal result_form
            mapped = PyTree(tuple, tuple(form for form, _ in parts)).build(rows)
            given = dict(enumerate(arguments)) | dict(zip(positions, mapped, strict=True))
            result_form, results = PyTree.of(fn(*given.values()))
            if not results:
                raise misuse("vmap", "the function returns nothing")
            return results

        stacked = map_rows(example, stacks, may_draw=True)
        return result_form.build(moveaxis(y, 0, out_axes) if out_axes else y for y in stacked)

    return batched
