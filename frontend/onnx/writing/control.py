"""Loops and branches, as Scan, Loop and If."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgrad.ir.body import Body
from symgrad.ir.dtypes import DType
from symgrad.ir.types import Dim, Ints, TensorType
from symgrad.onnx.writing.builder import Length, OnnxBuilder, OnnxValue, Subgraph, Unwritable
from symgrad.onnx.writing.rules import Inline, translates
from symgrad.onnx.writing.shapes import filled, iota, shape_of
from symgrad.passes.control.sweeps import spans

_Types = Sequence[TensorType]
ITERATION, KEEP_GOING = TensorType((), DType.int64), TensorType((), DType.bool)


def dtypes_of(types: _Types) -> list[DType]:
    return [dtype for _, dtype in types if dtype]


def subgraph(g: OnnxBuilder, types: _Types, build: Callable[..., Sequence[OnnxValue]]) -> Subgraph:
    """`build` takes tensors of these types, and may capture any from the enclosing graph."""
    with g.nested() as nodes:
        inputs = [*map(g.tensor, dtypes_of(types), (shape for shape, _ in types))]
        # Each output must be made inside, and by a node of its own.
        outputs = [
            g.node("Identity", [y], [y.dtype])[0].shaped(y.known_shape) for y in build(*inputs)
        ]
    return Subgraph(inputs, nodes, outputs)


def unless_empty(
    g: OnnxBuilder,
    length: Length,
    usual: Callable[[], Sequence[OnnxValue]],
    empty: Callable[[], Sequence[OnnxValue]],
) -> Sequence[OnnxValue]:
    """Builds `usual`, or `empty` if `length` is 0: onnxruntime fails on an empty Scan."""
    if isinstance(length, int):
        return usual() if length else empty()
    try:
        otherwise = subgraph(g, [], empty)
    except Unwritable:  # the shape of a row is known only inside the body
        return usual()
    branches = {"then_branch": subgraph(g, [], usual), "else_branch": otherwise}
    return g.node("If", [length > 0], [y.dtype for y in otherwise.outputs], **branches)


def _row(stack: TensorType) -> TensorType:
    return TensorType(shape_of(stack)[1:], stack.dtype)


@translates("loop", varying=["length"])
def _(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    carries: int,
    results: _Types,
    inline: Inline,
    **attrs: Any,
) -> Sequence[OnnxValue]:
    if attrs["length"] is not None:
        return scan(
            g, *operands, bodies=bodies, carries=carries, results=results, inline=inline, **attrs
        )
    if attrs["scanned"] or results[carries:]:
        raise Unwritable("ONNX has no tapes")
    test = Body(bodies[0].parameters, bodies[0].parameters[:1])
    return _while(g, *operands, bodies=[test, *bodies], carries=carries, inline=inline)


@translates("scan", varying=["length"])
def scan(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    carries: int,
    scanned: int,
    results: _Types,
    inline: Inline,
    length: Dim = None,
    reverse: bool = False,
    **_: Any,
) -> Sequence[OnnxValue]:
    (body,), state, fixed = bodies, operands[:carries], operands[carries + scanned :]
    stacks = operands[carries : carries + scanned] or [iota(g, length).shaped([length])]
    types = [*results[:carries], *map(_row, results[carries:])]

    def iteration(*inputs: OnnxValue) -> list[OnnxValue]:
        return inline(body, [*inputs[: carries + scanned], *fixed], types)

    def scanned_results() -> list[OnnxValue]:
        inputs = [*(x.type for x in state), *(_row(x.type) for x in stacks)]
        attributes: dict[str, Any] = {"body": subgraph(g, inputs, iteration)}
        attributes["num_scan_inputs"] = len(stacks)
        if reverse:
            attributes["scan_input_directions"] = [1] * len(stacks)
        if reverse and results[carries:]:
            attributes["scan_output_directions"] = [1] * len(results[carries:])
        return g.node("Scan", [*state, *stacks], dtypes_of(results), **attributes)

    def empty_results() -> list[OnnxValue]:
        return [*state, *(filled(g, 0, y.dtype, [0, *shape_of(y)[1:]]) for y in results[carries:])]

    return unless_empty(g, stacks[0].length(0), scanned_results, empty_results)


@translates("vmap", is_last_resort=True)
def _(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    mapped: int,
    results: _Types,
    inline: Inline,
) -> Sequence[OnnxValue]:
    return scan(
        g, *operands, bodies=bodies, carries=0, scanned=mapped, results=results, inline=inline
    )


@translates("while_loop", "bounded_while_loop")
def _while(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    carries: int,
    inline: Inline,
    max_iterations: int | None = None,
    stateful: int = 0,
) -> Sequence[OnnxValue]:
    carried, given, limit = (carries,), (len(operands),), max_iterations
    return _sweeps(
        g, *operands, bodies=bodies, carried=carried, given=given, limit=limit, inline=inline
    )


@translates("sweeps")
def _sweeps(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    carried: Ints,
    given: Ints,
    limit: int | None,
    inline: Inline,
) -> Sequence[OnnxValue]:
    """A `Loop` for each sweep. Tapes are scan outputs, and the first one counts the iterations."""
    (test, *bodies), finals, tapes = bodies, list[OnnxValue](), list[OnnxValue]()

    def sweep(body: Body, own: Sequence[OnnxValue], carries: int, is_last: bool) -> list[OnnxValue]:
        state, fixed = own[:carries], own[carries:]
        types = [x.type for x in state]
        trips = g.op("Size", tapes[0]).shaped(()) if tapes else None

        def iteration(count: OnnxValue, goes_on: OnnxValue, *values: OnnxValue) -> list[OnnxValue]:
            rows = [] if trips is None else [_row_at(x, trips - count - 1) for x in tapes[1:]]
            found = inline(body, [*values, *rows, *fixed], types)
            if trips is None:
                (goes_on,) = inline(test, [*found[:carries], *fixed], [KEEP_GOING])
            return [goes_on, *found[:carries], *([] if is_last else [count, *found[carries:]])]

        if trips is None:
            ending = [None if limit is None else g.scalar(limit), *inline(test, own, [KEEP_GOING])]
        else:
            ending = [trips, g.constant(np.array(True))]
        graph = subgraph(g, [ITERATION, KEEP_GOING, *types], iteration)
        outputs = g.node(
            "Loop", [*ending, *state], [y.dtype for y in graph.outputs[1:]], body=graph
        )
        stacks = zip(outputs[carries:], graph.outputs[1 + carries :], strict=True)
        return [*outputs[:carries], *(stack.shaped((None, *row.shape)) for stack, row in stacks)]

    for number, (body, carries, span) in enumerate(zip(bodies, carried, spans(given), strict=True)):
        outputs = sweep(body, operands[span], carries, is_last=number == len(bodies) - 1)
        finals, tapes = [*finals, *outputs[:carries]], outputs[carries:]
    return finals


def _row_at(stack: OnnxValue, position: OnnxValue) -> OnnxValue:
    return stack.builder.op("Gather", stack, position, axis=0).shaped(stack.shape[1:])


@translates("cond", "branch")
def _(
    g: OnnxBuilder,
    predicate: OnnxValue,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    results: _Types,
    inline: Inline,
    stateful: int = 0,
) -> Sequence[OnnxValue]:
    def branch(body: Body) -> Subgraph:
        return subgraph(g, [], lambda: inline(body, operands, results))

    first, second = map(branch, bodies)
    return g.node("If", [predicate], dtypes_of(results), then_branch=first, else_branch=second)


@translates("checkpoint")
def _(
    g: OnnxBuilder,
    *operands: OnnxValue,
    bodies: Sequence[Body],
    results: _Types,
    inline: Inline,
    **_: int,
) -> Sequence[OnnxValue]:
    return inline(bodies[0], operands, results)
