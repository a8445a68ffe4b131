"""Validates loaded nodes against invariants that builders ensure, and type rules assume."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from symgrad.ir.body import Body, bodies_in
from symgrad.ir.constraints import Slot
from symgrad.ir.graph import Node, Value
from symgrad.ir.op import Op
from symgrad.ir.ops.deferred import Application, jvp, vjp
from symgrad.onnx.ops.catalogue import converters
from symgrad.onnx.ops.node import onnx_node
from symgrad.passes.control.checkpoint import checkpoint
from symgrad.passes.control.cond import cond
from symgrad.passes.control.custom_gradient import custom_gradient
from symgrad.passes.control.jacobian import jacobian
from symgrad.passes.control.root import root
from symgrad.passes.control.scan import scan
from symgrad.passes.control.sweeps import sweeps
from symgrad.passes.control.vmap import vmap
from symgrad.passes.control.while_loop import bounded_while_loop, while_loop

_MAX_ITERATIONS = 2**63 - 1
_ONNX_BODIES = {"If": 2, "Loop": 1, "Scan": 1}


def check_node(node: Node) -> None:
    """Raises `ValueError` or `TypeMismatch` for a node that the passes could not trust."""
    for name, value in node.attrs.items():
        if name != "bodies" and name != "of" and any(bodies_in(value)):
            raise ValueError(f"its {name} holds a body")
    bodies = node.attrs.get("bodies", ())
    if not isinstance(bodies, tuple) or not all(isinstance(body, Body) for body in bodies):
        raise ValueError("its bodies are not a list of bodies")
    if check := _CHECKS.get(node.op):
        check(node, **node.attrs)


def _within(name: str, number: int, least: int, most: int) -> None:
    if not least <= number <= most:
        raise ValueError(f"its {name} must be from {least} to {most}, not {number}")


def _fit(bodies: Sequence[Body], *wanted: tuple[int, int]) -> None:
    """`wanted` has each body's numbers of parameters and results."""
    found = tuple((len(body.parameters), len(body.results)) for body in bodies)
    if found != wanted:
        raise ValueError(f"its bodies have {found} parameters and results, not {wanted}")


def _alike(firsts: Sequence[Value], seconds: Sequence[Value]) -> None:
    for first, second in zip(firsts, seconds, strict=True):
        Slot(first.type).unify_shape(second.type.shape)


def _carrying(node: Node, carries: int, stateful: int) -> None:
    _within("carries", carries, 0, min(len(node.inputs), len(node.outputs)))
    _within("stateful", stateful, 0, carries)
    _alike(node.inputs[:carries], node.outputs[:carries])


def _scan(
    node: Node,
    bodies: Sequence[Body],
    carries: int,
    scanned: int,
    length: int | None,
    stateful: int,
    **_: Any,
) -> None:
    _fit(bodies, (len(node.inputs), len(node.outputs)))
    _carrying(node, carries, stateful)
    _within("scanned", scanned, 1 if length is None else 0, len(node.inputs) - carries)
    _within("length", length or 0, 0, _MAX_ITERATIONS)


def _while(
    node: Node, bodies: Sequence[Body], carries: int, stateful: int, max_iterations: int = 0
) -> None:
    _fit(bodies, (len(node.inputs), 1), (len(node.inputs), carries))
    _carrying(node, carries, stateful)
    _within("max_iterations", max_iterations, 0, _MAX_ITERATIONS)


def _cond(node: Node, bodies: Sequence[Body], stateful: int) -> None:
    counts = len(node.inputs) - 1, len(node.outputs)
    _fit(bodies, counts, counts)
    _within("stateful", stateful, 0, min(counts))


def _checkpoint(node: Node, bodies: Sequence[Body], stateful: int) -> None:
    counts = len(node.inputs), len(node.outputs)
    _fit(bodies, counts)
    _within("stateful", stateful, 0, min(counts))


def _vmap(node: Node, bodies: Sequence[Body], mapped: int) -> None:
    _fit(bodies, (len(node.inputs), len(node.outputs)))
    _within("mapped", mapped, 1, len(node.inputs))


def _custom_gradient(
    node: Node, bodies: Sequence[Body], count: int, uses_output: bool, values: int
) -> None:
    _within("values", values, 1, len(node.inputs))
    _fit(bodies, (len(node.inputs) - count + values * uses_output, count))


def _jacobian(node: Node, bodies: Sequence[Body], ys: int, xs: int) -> None:
    _within("ys", ys, 1, len(node.inputs))
    _within("xs", xs, 1, len(node.inputs) - ys)
    _fit(bodies, (len(node.inputs) - ys, ys), (len(node.inputs) - xs, xs))


def _root(node: Node, bodies: Sequence[Body], count: int, **_: Any) -> None:
    _fit(bodies, (len(node.inputs), count))
    _carrying(node, count, stateful=0)


def _never_saved(node: Node, **_: Any) -> None:
    raise ValueError("only the compiler makes this operator")


def _onnx_node(
    node: Node,
    kind: str,
    positions: Sequence[int],
    known: Sequence[int],
    bodies: Sequence[Body],
    captures: int,
    **_: Any,
) -> None:
    if len(bodies) != _ONNX_BODIES.get(kind, 0):
        raise ValueError(f"{kind} cannot have {len(bodies)} bodies")
    _within("captures", captures, 0, len(positions) if bodies else 0)
    if list(positions) != sorted(set(positions)) or positions[0] < 0:
        raise ValueError(f"its positions {positions} do not count upwards from 0")
    for index, position in enumerate(positions):
        if converters()[kind].needs_elements(position) and index not in known:
            raise ValueError(f"{kind} needs the elements of its input {position}")


def _derivative(node: Node, of: Any, wrt: Sequence[int], seeded: Sequence[int]) -> None:
    """Checks that a `vjp` or a `jvp` is that of a node that could itself be built."""
    first = len(wrt) if node.op is jvp else 0
    like_outputs, operands = node.inputs[first:][: len(seeded)], node.inputs[first + len(seeded) :]
    if not isinstance(of, Application) or len(of.roles) != len(operands):
        raise ValueError(f"it is not of an operator with {len(operands)} inputs")
    forward = of.op.node(operands, of.roles, of.attrs, node.name, node.origin)
    check_node(forward)
    for name, listed, values in ("wrt", wrt, operands), ("seeded", seeded, forward.outputs):
        if not 0 < len(set(listed) & set(range(len(values)))) == len(listed):
            raise ValueError(f"its {name}, {listed}, is no choice among {len(values)} values")
    rules = of.op.gradients
    if rules is None:
        has_rules = all(of.op.takes_gradient(forward.attrs, index) for index in wrt)
    else:
        has_rules = all(of.roles[index] in rules for index in wrt)
    if not of.op.differentiable or not has_rules:
        raise ValueError(f"{of.op.name} has no such gradient")
    _alike([forward.outputs[index] for index in seeded], like_outputs)


_CHECKS: dict[Op, Callable[..., None]] = {
    scan: _scan,
    while_loop: _while,
    bounded_while_loop: _while,
    cond: _cond,
    checkpoint: _checkpoint,
    vmap: _vmap,
    custom_gradient: _custom_gradient,
    onnx_node: _onnx_node,
    vjp: _derivative,
    jvp: _derivative,
    root: _root,
    jacobian: _jacobian,
    sweeps: _never_saved,
}
