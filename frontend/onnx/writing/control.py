"""Loops and branches, as Scan, Loop and If."""

from collections.abc import Callable, Sequence
from typing import Any

from symgrad.ir.body import Body
from symgrad.ir.dtypes import DType
from symgrad.ir.types import Dim, TensorType
from symgrad.onnx.writing.builder import Builder, Subgraph, Tensor
from symgrad.onnx.writing.rules import Inline, translates
from symgrad.onnx.writing.shapes import filled, iota, shape_of

_Types = Sequence[TensorType]
COUNT, VERDICT = TensorType((), DType.int64), TensorType((), DType.bool)


def dtypes_of(types: _Types) -> list[DType]:
    return [dtype for _, dtype in types if dtype]


def subgraph(g: Builder, types: _Types, build: Callable[..., Sequence[Tensor]]) -> Subgraph:
    """`build` takes tensors of these types, and may use any from around it."""
    with g.nested() as steps:
        inputs = [*map(g.tensor, dtypes_of(types), (shape for shape, _ in types))]
        # Each output must be made inside, and by a node of its own.
        outputs = [
            g.step("Identity", [y], [y.dtype])[0].shaped(y.known_shape) for y in build(*inputs)
        ]
    return Subgraph(inputs, steps, outputs)


def _row(stack: TensorType) -> TensorType:
    return TensorType(shape_of(stack)[1:], stack.dtype)


@translates("scan", "loop", varying=["length"])
def scan(
    g: Builder,
    *operands: Tensor,
    bodies: Sequence[Body],
    carries: int,
    scanned: int,
    results: _Types,
    inline: Inline,
    length: Dim = None,
    reverse: bool = False,
    history: bool = False,
    stateful: int = 0,
) -> Sequence[Tensor]:
    (body,), state, fixed = bodies, operands[:carries], operands[carries + scanned :]
    if not scanned and length is None:
        verdict = Body(body.parameters, body.parameters[:1])
        return _while(g, *operands, bodies=[verdict, body], carries=carries, inline=inline)
    stacks = operands[carries : carries + scanned] or [iota(g, length).shaped([length])]
    if stacks[0].shape[0] == 0:  # which onnxruntime fails on
        return [*state, *(filled(g, 0, y.dtype, shape_of(y)) for y in results[carries:])]
    types = [*results[:carries], *map(_row, results[carries:])]

    def trip(*inputs: Tensor) -> list[Tensor]:
        found = inline(body, [*inputs[: carries + scanned], *fixed], types[: len(body.results)])
        return [*found, *inputs[: carries * history]]

    inputs = [*(x.type for x in state), *(_row(x.type) for x in stacks)]
    attributes: dict[str, Any] = {"body": subgraph(g, inputs, trip), "num_scan_inputs": len(stacks)}
    if reverse:
        attributes["scan_input_directions"] = [1] * len(stacks)
    if reverse and results[carries:]:
        attributes["scan_output_directions"] = [1] * len(results[carries:])
    return g.step("Scan", [*state, *stacks], dtypes_of(results), **attributes)


@translates("vmap", is_last_resort=True)
def _(
    g: Builder,
    *operands: Tensor,
    bodies: Sequence[Body],
    mapped: int,
    results: _Types,
    inline: Inline,
) -> Sequence[Tensor]:
    return scan(
        g, *operands, bodies=bodies, carries=0, scanned=mapped, results=results, inline=inline
    )


@translates("while_loop", "bounded_while_loop")
def _while(
    g: Builder,
    *operands: Tensor,
    bodies: Sequence[Body],
    carries: int,
    inline: Inline,
    max_iterations: int | None = None,
    stateful: int = 0,
) -> Sequence[Tensor]:
    (test, body), state, fixed = bodies, operands[:carries], operands[carries:]
    types = [x.type for x in state]

    def trip(count: Tensor, verdict: Tensor, *carried: Tensor) -> list[Tensor]:
        following = inline(body, [*carried, *fixed], types)
        return [*inline(test, [*following, *fixed], [VERDICT]), *following]

    limit = None if max_iterations is None else g.scalar(max_iterations)
    inputs = [limit, *inline(test, operands, [VERDICT]), *state]
    return g.step(
        "Loop", inputs, dtypes_of(types), body=subgraph(g, [COUNT, VERDICT, *types], trip)
    )


@translates("cond", "branch")
def _(
    g: Builder,
    predicate: Tensor,
    *operands: Tensor,
    bodies: Sequence[Body],
    results: _Types,
    inline: Inline,
    stateful: int = 0,
) -> Sequence[Tensor]:
    def branch(body: Body) -> Subgraph:
        return subgraph(g, [], lambda: inline(body, operands, results))

    first, second = map(branch, bodies)
    return g.step("If", [predicate], dtypes_of(results), then_branch=first, else_branch=second)


@translates("checkpoint")
def _(
    g: Builder, *operands: Tensor, bodies: Sequence[Body], results: _Types, inline: Inline, **_: int
) -> Sequence[Tensor]:
    return inline(bodies[0], operands, results)
