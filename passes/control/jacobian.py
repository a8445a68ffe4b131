"""`jacobian`: every partial derivative, by whichever mode needs fewer passes at these shapes."""

import itertools
from collections.abc import Sequence
from typing import Any

from symgrad.ir.body import Body
from symgrad.ir.constraints import Typing
from symgrad.ir.dtype_rules import tie_dtypes
from symgrad.ir.graph import Attrs, Value
from symgrad.ir.op import composition
from symgrad.ir.ops.axes import basis, moveaxis
from symgrad.ir.ops.conversion import cast, ones_like, zeros
from symgrad.ir.ops.views import reshape_to, slice_axis
from symgrad.ir.sizes import typical
from symgrad.passes.control.bodies import lowered, typed
from symgrad.passes.control.vmap import vmap
from symgrad.passes.expansion import operators_pushed_forward


def _blocks(t: Typing) -> list[tuple[Any, ...]]:
    ys, xs = t.attrs["ys"], t.attrs["xs"]
    pairs = itertools.product(t.inputs[:ys], t.inputs[ys : ys + xs])
    return [(*pair, block) for pair, block in zip(pairs, t.outputs, strict=True)]


def _shapes(t: Typing) -> None:
    for y, x, block in _blocks(t):
        if y.shape is not None and x.shape is not None:
            block.unify_shape(y.shape + x.shape)


def _dtypes(t: Typing) -> None:
    for _, x, block in _blocks(t):
        tie_dtypes(x, block)


def _measured(attrs: Attrs) -> range:
    return range(attrs["ys"] + attrs["xs"])


@composition(
    _shapes,
    _dtypes,
    output_count=lambda attrs: attrs["ys"] * attrs["xs"],
    typing_only=_measured,
    takes_gradient=lambda attrs, index: index not in _measured(attrs),
    public=False,
)
def jacobian(*operands: Value, bodies: Any, ys: int, xs: int) -> list[Value]:
    """The derivative of each of the first `ys` operands by each of the next `xs`.

    The first body maps the tangents of the `xs` to those of the `ys`, and the second maps
    cotangents the other way. Both also take the remaining operands.
    """
    outputs, inputs, captured = operands[:ys], operands[ys : ys + xs], operands[ys + xs :]
    push, pull = bodies
    columns, rows = (sum(typical(value.size) for value in side) for side in (inputs, outputs))
    # A tie goes to the mode that keeps no tape.
    if columns <= rows and _modes_agree(push, [*inputs, *captured]):
        found = _on_unit_vectors(push, inputs, captured)
        blocks = [[moveaxis(by_x[at], 0, -1) for by_x in found] for at in range(ys)]
    else:
        blocks = _on_unit_vectors(pull, outputs, captured)
    return [
        cast(reshape_to(block, y.shape + x.shape), x.dtype)
        for y, row in zip(outputs, blocks, strict=True)
        for x, block in zip(inputs, row, strict=True)
    ]


def _modes_agree(push: Body, operands: Sequence[Value]) -> bool:
    """Which operators a derivative meets shows only as it is lowered."""
    with operators_pushed_forward() as operators:
        lowered(push, [value.type for value in operands])
    return not any(op.modes_differ for op in operators)


def _on_unit_vectors(
    linear: Body, like: Sequence[Value], captured: Sequence[Value]
) -> list[list[Value]]:
    """For each of `like`, the body's results as a 1 visits each of its elements, stacked."""
    linear = typed(linear, [value.type for value in (*like, *captured)])
    if len(like) == 1 and typical(like[0].size) == 1:
        return [[reshape_to(y, (1, *y.shape)) for y in linear(ones_like(like[0]), *captured)]]
    ends = [*itertools.accumulate((value.size for value in like), initial=0)]
    identity = basis(zeros((ends[-1],), like[0].dtype))
    units = [
        cast(reshape_to(slice_axis(identity, 1, start, x.size), (ends[-1], *x.shape)), x.dtype)
        for x, start in zip(like, ends, strict=False)
    ]
    stacks = vmap.outputs(*units, *captured, bodies=(linear,), mapped=len(units))
    return [
        [slice_axis(stack, 0, start, x.size) for stack in stacks]
        for x, start in zip(like, ends, strict=False)
    ]
