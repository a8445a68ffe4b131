"""Forward-mode differentiation, from graph to graph.

Each node that lies between the inputs and the outputs gets a `jvp` node beside it, which maps its
inputs' tangents to its outputs'. Like the gradient pass, this one reads no shape and no dtype.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.ops.conversion import block_grad, ensure_like, zeros_like
from symgrad.ir.ops.deferred import Application, jvp
from symgrad.ir.ops.kinks import power_of_norm
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.origin import suffixed
from symgrad.passes.gradient import (
    building_derivative,
    inputs_taking_gradient,
    require_locally_constant,
)


def tangents(
    ys: Sequence[Value],
    xs: Sequence[Value],
    directions: Sequence[Value],
    boundary: Container[Value] = (),
) -> list[Value]:
    """How fast each of `ys` changes as `xs` move along `directions`, short of `boundary`."""
    found: dict[Value, Value] = {}
    for x, direction in zip(xs, directions, strict=True):
        _accumulate(found, x, direction)
    nodes, moved = toposort(ys, boundary), set(xs)
    needed = _needed(nodes, ys, reached(nodes, xs))
    for node in nodes:
        outputs = [y.index for y in node.outputs if y in needed]
        if outputs and (wrt := _moving_inputs(node, found)):
            with building_derivative(suffixed(node.name, "_tangent"), node):
                past_kink = _past_kink(node, found) if moved.isdisjoint(node.inputs) else None
                for index, tangent in (past_kink or _pushed(node, found, wrt, outputs)).items():
                    _accumulate(found, node.outputs[index], tangent)
    results = []
    for y in ys:
        with building_derivative(suffixed(y.node.name, "_tangent"), y.node):
            results.append(found[y] if y in found else zeros_like(y))
    return results


def reached(nodes: Iterable[Node], xs: Iterable[Value]) -> set[Value]:
    """The values that can have a tangent if `xs` do. `nodes` are in topological order."""
    active = set(xs)
    for node in nodes:
        if _moving_inputs(node, active):
            active.update(y for y in node.outputs if y.type.dtype is None or y.dtype.is_float)
    return active


def _moving_inputs(node: Node, active: Container[Value]) -> list[int]:
    return [] if node.op is block_grad else inputs_taking_gradient(node, active)


def _needed(nodes: Sequence[Node], ys: Sequence[Value], active: set[Value]) -> set[Value]:
    needed = active.intersection(ys)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs[index] for index in _moving_inputs(node, active))
    return needed


def _accumulate(found: dict[Value, Value], value: Value, tangent: Value) -> None:
    found[value] = elemwise_sum([found[value], tangent]) if value in found else tangent


def _pushed(
    node: Node, found: Mapping[Value, Value], wrt: Sequence[int], outputs: Sequence[int]
) -> dict[int, Value]:
    if not node.op.differentiable:
        require_locally_constant(node, outputs)
        return {}
    operands = [
        *(found[node.inputs[index]] for index in wrt),
        *(node.outputs[index] for index in outputs),
        *node.inputs,
    ]
    of = Application(node.op, node.roles, node.attrs)
    deferred = jvp.build({"operands": operands, "of": of, "wrt": wrt, "seeded": outputs})
    return dict(zip(outputs, deferred.outputs, strict=True))


def _past_kink(node: Node, found: Mapping[Value, Value]) -> dict[int, Value] | None:
    if (power := power_of_norm(node)) is None or power.data not in found:
        return None
    (tangent,) = tangents([power.square], [power.data], [found[power.data]], {power.data})
    return {0: ensure_like(power.times_slope(tangent, is_tangent=True), node.out)}
