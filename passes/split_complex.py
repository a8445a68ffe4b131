"""Splits each complex value of a lowered step in two, so that later passes see only real ones.

Decomposition has done the arithmetic. What is left treats both parts alike, or holds a body:

    transpose(paired(x, y))  ->  transpose(x), transpose(y)

Arguments, parameters and results keep NumPy's memory: they become real, with a last axis of 2.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from symgrad.ir.body import Body
from symgrad.ir.graph import Attrs, Node, Value, toposort
from symgrad.ir.ops.control import branch, loop
from symgrad.ir.ops.parts import paired, part
from symgrad.ir.ops.views import concatenate, reshape_to, slice_axis
from symgrad.ir.origin import inheriting
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, TensorType

_Planes = tuple[Value, ...]
"""What stands for a value: its two parts, or just itself if it is real."""


def has_complex(step: Step) -> bool:
    inputs = *step.arguments, *step.parameters
    return paired in step.operators or any(x.dtype.is_complex for x in inputs)


def split_complex(step: Step) -> Step:
    stored = {x: _interleaved(x) for x in (*step.arguments, *step.parameters)}
    inputs = {x: _taken_apart(new) if x.dtype.is_complex else (x,) for x, new in stored.items()}
    return replace(
        step,
        arguments=[stored[x] for x in step.arguments],
        parameters=[stored[x] for x in step.parameters],
        results=[*map(_put_together, step.results, _split(step.results, inputs))],
    )


def shape_as_given(variable: Node) -> Ints:
    """The shape in which callers know an input of a step that may have been split."""
    return variable.out.shape[:-1] if "interleaved" in variable.attrs else variable.out.shape


def _interleaved(x: Value) -> Value:
    if not x.dtype.is_complex:
        return x
    known = TensorType((*x.shape, 2), x.dtype.real)
    return x.node.clone(types=[known], attrs={**x.node.attrs, "interleaved": True}).out


def _taken_apart(pairs: Value) -> _Planes:
    with inheriting(pairs.node.name, pairs.node.origin):
        return tuple(reshape_to(slice_axis(pairs, -1, at, 1), pairs.shape[:-1]) for at in (0, 1))


def _put_together(result: Value, planes: _Planes) -> Value:
    if not result.dtype.is_complex:
        return planes[0]
    with inheriting(result.node.name, result.node.origin):
        columns = [reshape_to(plane, (*plane.shape, 1)) for plane in planes]
        return concatenate(columns, axis=result.ndim)


def _split(results: Sequence[Value], inputs: Mapping[Value, _Planes]) -> list[_Planes]:
    found = dict(inputs)
    for node in toposort(results, inputs):
        operands = [found[x] for x in node.inputs]
        found.update(zip(node.outputs, _split_node(node, operands), strict=True))
    return [found[y] for y in results]


def _split_node(node: Node, operands: list[_Planes]) -> Sequence[_Planes]:
    if node.op is paired:
        return [_flat(operands)]
    if node.op is part:
        return [(operands[0][node.attrs["is_imaginary"]],)]
    if node.op in (loop, branch):
        return _split_control(node, operands)
    if node.out.dtype.is_complex:
        types = [TensorType(node.out.shape, node.out.dtype.real)]
        return [tuple(node.clone([x[at] for x in operands], types).out for at in (0, -1))]
    if len(inputs := _flat(operands)) > len(operands):  # a milestone, which waits for them all
        return [_rebuilt(node, inputs, node.attrs).outputs]
    return [(y,) for y in node.with_inputs(inputs).outputs]


def _split_control(node: Node, operands: list[_Planes]) -> list[_Planes]:
    attrs = {**node.attrs, "bodies": tuple(map(_split_body, node.attrs["bodies"]))}
    if node.op is loop:
        carries, scanned = attrs["carries"], attrs["scanned"]
        attrs["carries"] = len(_flat(operands[:carries]))
        attrs["scanned"] = len(_flat(operands[carries : carries + scanned]))
    split = _rebuilt(node, _flat(operands), attrs)
    # A tape's own dtype does not show what it holds, so the body's results tell.
    outputs, results = iter(split.outputs), node.attrs["bodies"][0].results
    return [tuple(next(outputs) for _ in range(1 + y.dtype.is_complex)) for y in results]


def _split_body(body: Body) -> Body:
    def planes(x: Value) -> _Planes:
        types = [TensorType(x.shape, x.dtype.real)]
        return tuple(x.node.clone(types=types).out for _ in range(1 + x.dtype.is_complex))

    parameters = {x: planes(x) for x in body.parameters}
    return Body(_flat(parameters.values()), _flat(_split(body.results, parameters)))


def _rebuilt(variadic: Node, inputs: _Planes, attrs: Attrs) -> Node:
    roles = variadic.roles[:1] * len(inputs)
    return variadic.op.node(inputs, roles, attrs, variadic.name, variadic.origin)


def _flat(groups: Iterable[_Planes]) -> _Planes:
    return tuple(plane for planes in groups for plane in planes)
