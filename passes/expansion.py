"""Expands a typed composition by one level, and with that the deferred derivatives.

An operator has one derivative rule, its gradient. That is linear in the cotangent, so its own
gradient for the cotangent is its transpose, which is the forward rule.
"""

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence
from contextvars import ContextVar

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, full_like, zeros_like
from symgrad.ir.ops.deferred import Derivative, primals, seed_count, vjp
from symgrad.ir.ops.parts import real
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.ops.views import broadcast
from symgrad.ir.primitives import Elementwise
from symgrad.passes.forward import tangents
from symgrad.passes.gradient import Backpropagation, apply_rules

_watchers: ContextVar[tuple[set[Op], ...]] = ContextVar("watchers", default=())


def expand(node: Node, zeros: Container[Value] = ()) -> Sequence[Value]:
    """`zeros` holds known structural zeros. A derivative skips the seeds that are among them."""
    try:
        if node.op.expands_on_complex(node):
            return node.op.invoke(node, node.inputs, node.op.complex_expansion)
        if not isinstance(node.op, Derivative):
            return node.op.invoke(node, node.inputs)
        results = (_expand_vjp if node.op is vjp else _expand_jvp)(node, zeros)
        return [_in_dtype(g, y.dtype) for g, y in zip(results, node.outputs, strict=True)]
    except TypeMismatch as mismatch:
        raise node.op.error_for(mismatch, node.origin, node.roles, node.inputs) from None


@contextlib.contextmanager
def operators_pushed_forward() -> Iterator[set[Op]]:
    """Collects the operators whose `jvp` is expanded in this block, at any depth."""
    operators = set[Op]()
    token = _watchers.set((*_watchers.get(), operators))
    try:
        yield operators
    finally:
        _watchers.reset(token)


def _in_dtype(g: Value, dtype: DType) -> Value:
    """A real operand that was promoted to complex gets the real part of its gradient."""
    if g.type.dtype is dtype and g.literal is None:
        return g
    may_be_complex = g.dtype.is_complex if g.type.dtype else g.node.may_be_complex
    return cast(real(g) if may_be_complex and not dtype.is_complex else g, dtype)


def _primal(deferred: Node) -> Node:
    """The node that is differentiated. Copies tell apart inputs that depend on one another."""
    (op, roles, attrs), wrt = deferred.attrs["of"], deferred.attrs["wrt"]
    operands = enumerate(primals(deferred.inputs, deferred.attrs))
    inputs = tuple(copy(x) if index in wrt else x for index, x in operands)
    node: Node = op.node(inputs, roles, attrs, deferred.name, deferred.origin)
    return node


def _effective(deferred: Node, zeros: Container[Value]) -> list[int]:
    """The inputs `wrt` that can matter. With zero seeds, a derivative is zero whatever the rest."""
    (op, _, attrs), wrt = deferred.attrs["of"], deferred.attrs["wrt"]
    if isinstance(op, Derivative):
        seeds = primals(deferred.inputs, deferred.attrs)[: seed_count(op, attrs)]
        if all(seed in zeros for seed in seeds):
            return [index for index in wrt if index < len(seeds)]
    return [*wrt]


def _has_rule(node: Node) -> bool:
    if not node.op.takes_complex and node.op.expands_on_complex(node):
        return False
    return node.op.pullback is not None or node.op.gradients is not None


def _expand_vjp(deferred: Node, zeros: Container[Value]) -> list[Value]:
    node, wrt = _primal(deferred), _effective(deferred, zeros)
    cotangents = {}
    for index, g in zip(deferred.attrs["seeded"], deferred.inputs, strict=False):
        dtype = node.outputs[index].dtype
        passes = dtype.is_float or not g.dtype.is_float  # none does from a float into an integer
        if passes and g not in zeros:
            cotangents[index] = _in_dtype(g, dtype)
    found: Mapping[int, Value]
    if not cotangents or not wrt:
        found = {}
    elif _has_rule(node):
        found = (node.op.pullback or apply_rules)(node, cotangents, wrt)
    else:
        outputs = expand(node)
        ys = [copy(outputs[index]) for index in cotangents]
        nodes = toposort(ys, boundary={*deferred.inputs, *node.inputs})
        backward_pass = Backpropagation(nodes, ys, [*cotangents.values()])
        found = dict(zip(wrt, backward_pass.gradients([node.inputs[i] for i in wrt]), strict=True))
    seeds = [g for g in deferred.inputs[: len(deferred.attrs["seeded"])] if g not in zeros]
    has_bodies = "bodies" in node.attrs  # through which no integer's gradient is followed
    may_be_lost = any(g.dtype.is_float or has_bodies for g in seeds)

    def result(index: int, y: Value) -> Value:
        g = found.get(index)
        # An expansion's own derivatives refuse for themselves, and may well give zero.
        is_whole = g is not None and not (has_bodies or _has_rule(node)) and _is_integer_or_zero(g)
        if may_be_lost and y.dtype.is_integer and index in wrt and not is_whole:
            return _refusal(node.inputs[index])
        return zeros_like(node.inputs[index]) if g is None else g

    return [*map(result, deferred.attrs["wrt"], deferred.outputs)]


def _is_integer_or_zero(g: Value) -> bool:
    return g.node.op is zeros_like or (g.type.dtype is not None and g.dtype.is_integer)


def _refusal(like: Value) -> Value:
    """Stands for a gradient that an integer cannot hold, and fails the call if it is computed.

    It is not, where the integer was made from floats, since no gradient passes on to those.
    """
    reason = "a gradient is asked for an integer input, and would be lost: pass floats"
    return checked(zeros_like(like), False, reason)


def _expand_jvp(deferred: Node, zeros: Container[Value]) -> list[Value]:
    node, seeded = _primal(deferred), deferred.attrs["seeded"]
    seeds = dict(zip(deferred.attrs["wrt"], deferred.inputs, strict=False))
    results = dict(zip(seeded, deferred.inputs[len(seeds) :], strict=False))
    given = {
        index: _in_dtype(seeds[index], node.inputs[index].dtype)
        for index in _effective(deferred, zeros)
        if seeds[index] not in zeros and node.inputs[index].dtype.is_float
    }
    wanted = [index for index in seeded if results[index].dtype.is_float]
    boundary = {*deferred.inputs, *node.inputs}
    found: Mapping[int, Value]
    if not given or not wanted:
        return [zeros_like(results[index]) for index in seeded]
    for operators in _watchers.get():
        operators.add(node.op)
    if node.op.pushforward:
        found = node.op.pushforward(node, given, wanted)
    elif isinstance(node.op, Elementwise) and node.op is not cast and not _is_complex(node):
        found = _by_diagonal(node, given)
    elif _has_rule(node):
        found = _by_transposition(node, given, wanted, {*boundary, *node.outputs})
    else:
        outputs, xs = expand(node), [node.inputs[index] for index in given]
        pushed = tangents([outputs[index] for index in wanted], xs, [*given.values()], boundary)
        found = dict(zip(wanted, pushed, strict=True))
    return [found[index] if index in found else zeros_like(results[index]) for index in seeded]


def _is_complex(node: Node) -> bool:
    return any(value.dtype.is_complex for value in (*node.inputs, *node.outputs))


def _by_diagonal(node: Node, given: Mapping[int, Value]) -> dict[int, Value]:
    """A real elementwise Jacobian is its own transpose, so gradient rules apply as they are."""
    assert node.op.gradients is not None
    args, kwargs = node.op.signature.arrange(node.inputs, node.roles, node.attrs)
    terms = (
        node.op.gradients[node.roles[index]].rule(tangent, node.out, *args, **kwargs)
        for index, tangent in given.items()
    )
    parts = [broadcast(term, node.out.shape) for term in terms if term is not None]
    return {0: elemwise_sum(parts)} if parts else {}


def _by_transposition(
    node: Node, given: Mapping[int, Value], wanted: Sequence[int], boundary: Container[Value]
) -> dict[int, Value]:
    # A custom gradient that clips is linear near zero, so the seeds are zeros: from `full_like`,
    # since `zeros_like` would be pruned as a structural zero.
    seeds = {index: full_like(node.outputs[index], 0) for index in wanted}
    if node.op.pullback is None and 0 not in seeds:  # rules are for the first output alone
        return {}
    pulled = (node.op.pullback or apply_rules)(node, seeds, [*given])
    ys = {index: copy(pulled[index]) for index in given if index in pulled}
    backward_pass = Backpropagation(
        toposort(ys.values(), boundary), [*ys.values()], [given[index] for index in ys]
    )
    return dict(zip(seeds, backward_pass.gradients([*seeds.values()]), strict=True))
