"""Automatic batching (vmap): turns a lowered body for one example into a graph for many.

Each primitive has a rule that adds a leading batch axis. Values that are the same for every example
stay unbatched. Control flow whose predicate varies is predicated with `where`.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from symgrad.ir.body import Body, body_of, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import Op
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.callbacks import python_call
from symgrad.ir.ops.control import branch, loop
from symgrad.ir.ops.conversion import full
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import argmax, reduce_max
from symgrad.ir.ops.reshaping import swapaxes
from symgrad.ir.ops.views import broadcast, permutation, reshape_to, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Elementwise
from symgrad.ir.types import TensorType
from symgrad.passes.decompose import decompose


class Batch(NamedTuple):
    """A value for every example: stacked along a new first axis if it `varies`, else shared."""

    value: Value
    varies: bool
    active: Value | None = None
    """For a tape of a loop whose examples ended at different times: a tape of which ones ran."""

    def stacked(self, size: int) -> Value:
        return self.value if self.varies else broadcast(self.value, (size, *self.value.shape))

    def aligned(self, rank: int) -> Value:
        """Inserts unit axes after the batch axis, to broadcast against examples of rank `rank`."""
        if not self.varies:
            return self.value
        size, *shape = self.value.shape
        return reshape_to(self.value, (size, *[1] * (rank - len(shape)), *shape))


def batch(body: Body, operands: Sequence[Batch], size: int) -> list[Batch]:
    """Evaluates `body` on a batch of `size` examples, and returns its batched results."""
    batches = dict(zip(body.parameters, operands, strict=True))
    for node in toposort(body.results, boundary=set(body.parameters)):
        inputs = [batches[value] for value in node.inputs]
        if any(operand.varies for operand in inputs):
            rule = (
                _elementwise if isinstance(node.op, Elementwise) else _RULES.get(node.op, _stacked)
            )
            with inheriting(node.name, node.origin):
                results = rule(node, inputs, size)
        else:
            shared = node.with_inputs([operand.value for operand in inputs])
            results = [Batch(value, False) for value in shared.outputs]
        batches.update(zip(node.outputs, results, strict=True))
    return [batches[value] for value in body.results]


def _varying(*values: Value) -> list[Batch]:
    return [Batch(value, True) for value in values]


def _elementwise(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    return _varying(node.op(*(operand.aligned(node.out.ndim) for operand in inputs), **node.attrs))


def _next_axis(axis: int, size: int) -> int:
    return axis + (axis >= 0)


# Primitives share attribute names. This maps each to its value under a new leading axis.
_WITH_LEADING_AXIS: dict[str, Callable[[Any, int], Any]] = {
    "axis": _next_axis,
    "first": _next_axis,
    "axes": lambda axes, size: [axis + 1 for axis in axes],
    "shape": lambda shape, size: (size, *shape),
    "starts": lambda starts, size: (0, *starts),
    "steps": lambda steps, size: (1, *steps),
}


def _stacked(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    """The default rule: batches every operand, and shifts the attributes past the batch axis."""
    attrs = {
        name: _WITH_LEADING_AXIS[name](value, size) if name in _WITH_LEADING_AXIS else value
        for name, value in node.attrs.items()
    }
    operands = [operand.stacked(size) for operand in inputs]
    args, kwargs = node.op.signature.arrange(operands, node.roles, attrs)
    return _varying(*node.op.outputs(*args, **kwargs))


def _broadcast(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    return _varying(broadcast(inputs[0].aligned(node.out.ndim), (size, *node.out.shape)))


def _transpose(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    order = permutation(node.attrs["axes"], node.out.ndim)
    return _varying(transpose(inputs[0].value, [0, *(axis + 1 for axis in order)]))


def _contract(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    """If one matrix is shared, folds the batch into the other's rows to make a single matmul."""
    lhs, rhs = inputs
    if node.out.ndim > 2 or (lhs.varies and rhs.varies):
        return _stacked(node, inputs, size)

    def tall(stack: Value, matrix: Value) -> Value:
        _, rows, depth = stack.shape
        matmul = contract(reshape_to(stack, (size * rows, depth)), matrix)
        return reshape_to(matmul, (size, rows, matrix.shape[1]))

    if lhs.varies:
        return _varying(tall(lhs.value, rhs.value))
    return _varying(swapaxes(tall(swapaxes(rhs.value, 1, 2), transpose(lhs.value)), 1, 2))


def _milestone(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    return [Batch(milestone(*(operand.value for operand in inputs)), False)]


def _barrier(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    data, after = inputs
    return [Batch(barrier(data.value, after.value), data.varies)]


def _select(predicate: Batch, if_true: Batch, if_false: Batch, rank: int) -> Value:
    return where(*(operand.aligned(rank) for operand in (predicate, if_true, if_false)))


def _batched_body(
    body: Body, varying: Sequence[bool], size: int, shared: Container[int] = ()
) -> Body:
    """Batches a body. Every result gets a batch axis, except those at the indices in `shared`."""

    def build(*parameters: Value) -> list[Value]:
        results = enumerate(batch(body, list(map(Batch, parameters, varying)), size))
        return decompose([y.value if i in shared else y.stacked(size) for i, y in results])

    pairs = zip(body.parameters, varying, strict=True)
    return body_of([TensorType((size,) * varies + x.shape, x.dtype) for x, varies in pairs], build)


def _any_active(active: Value) -> Value:
    return reshape_to(reduce_max(active, 0), ())


def _mask_inactive(active: Value, operands: Sequence[Batch]) -> list[Batch]:
    """Gives inactive examples an active one's operands, so that they cannot fail or hang."""
    if active.size == 0:
        return list(operands)
    first = argmax(active)

    def substitute(x: Value) -> Value:
        stand_in = gather(x, reshape_to(first, [1] * x.ndim), 0)
        return where(Batch(active, True).aligned(x.ndim - 1), x, stand_in)

    return [
        Batch(substitute(operand.value), True) if operand.varies else operand
        for operand in operands
    ]


def _if_any_active(active: Value, body: Body, operands: Sequence[Batch], size: int) -> list[Batch]:
    """Runs `body` for the active examples, or skips it and returns zeros if there are none."""
    varying = [operand.varies for operand in operands]
    run = _batched_body(body, varying, size)
    skip = Body(run.parameters, (*decompose([full(y.shape, 0, y.dtype) for y in run.results]),))
    values = [operand.value for operand in _mask_inactive(active, operands)]
    return _varying(*branch.outputs(_any_active(active), *values, bodies=(run, skip)))


def _branch(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    """If the predicate differs between examples, runs both arms and selects per example."""
    predicate, *operands = inputs
    if predicate.varies:
        arms = zip((predicate.value, ~predicate.value), node.attrs["bodies"], strict=True)
        first, second = (_if_any_active(active, body, operands, size) for active, body in arms)
        triples = zip(first, second, node.outputs, strict=True)
        return _varying(*(_select(predicate, a, b, out.ndim) for a, b, out in triples))
    varying = [operand.varies for operand in operands]
    bodies = tuple(_batched_body(body, varying, size) for body in node.attrs["bodies"])
    return _varying(*branch.outputs(*(operand.value for operand in inputs), bodies=bodies))


def _varying_results(body: Body, varying: Sequence[bool]) -> list[bool]:
    tainted = {x for x, varies in zip(body.parameters, varying, strict=True) if varies}
    for node in toposort(body.results):
        if not tainted.isdisjoint(node.inputs):
            tainted.update(node.outputs)
    return [value in tainted for value in body.results]


def _loop(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    (body,), carries, scanned = (node.attrs[name] for name in ("bodies", "carries", "scanned"))
    varying = [operand.varies for operand in inputs]
    while True:  # fixed point: a carry varies if it does after any number of iterations
        results = _varying_results(body, varying)
        carried = [a or b for a, b in zip(varying[:carries], results, strict=False)]
        if carried == varying[:carries]:
            break
        varying[:carries] = carried
    has_stacks = node.attrs["length"] is not None
    if not has_stacks and (inputs[carries].active is not None if scanned else varying[0]):
        return _divergent_loop(node, inputs, size)

    kept = carried + results[carries:]
    operands = [x.stacked(size) if v else x.value for x, v in zip(inputs, varying, strict=True)]
    for index in range(carries, carries + scanned * has_stacks):
        operands[index] = swapaxes(operands[index], 0, 1) if varying[index] else operands[index]

    shared = [index for index, varies in enumerate(kept) if not varies]
    attrs = {**node.attrs, "bodies": (_batched_body(body, varying, size, shared),)}
    return [
        Batch(swapaxes(y, 0, 1) if varies and has_stacks and y.index >= carries else y, varies)
        for y, varies in zip(loop.outputs(*operands, **attrs), kept, strict=True)
    ]


def _divergent_loop(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    """Batches a while loop whose condition differs between examples, or a replay of its tapes.

    It runs until the last example is done. Those that are not active keep their carries unchanged.
    """
    (body,), carries, scanned = (node.attrs[name] for name in ("bodies", "carries", "scanned"))
    state = [operand.stacked(size) for operand in inputs[:carries]]
    others = [operand.value for operand in inputs[carries:]]
    varying = [True] * carries + [operand.varies for operand in inputs[carries:]]
    pairs = zip(body.parameters, varying, strict=True)
    parameters = [
        placeholder(TensorType((size,) * varies + x.shape, x.dtype)) for x, varies in pairs
    ]
    active = placeholder(TensorType((size,), DType.bool)) if scanned else parameters[0]
    before = [*map(Batch, parameters, varying)]
    after = batch(body, _mask_inactive(active, before), size)
    triples = zip(after[:carries], before, body.results, strict=False)
    kept = [_select(Batch(active, True), new, old, like.ndim) for new, old, like in triples]
    rows = [row.stacked(size) for row in after[carries:]]
    results = [*kept, *rows, active] if rows else kept
    if scanned:
        parameters.insert(carries, active)
        operands, first = [*state, inputs[carries].active, *others], 0
    else:
        parameters.insert(0, placeholder(TensorType((), DType.bool)))
        results.insert(0, _any_active(kept[0]))
        operands, first = [_any_active(state[0]), *state, *others], 1
    bodies = (Body((*parameters,), (*decompose(results),)),)
    counts = {"carries": first + carries, "scanned": scanned and scanned + 1}
    outputs = loop.outputs(*operands, bodies=bodies, **counts)[first:]
    tapes = (Batch(tape, True, active=outputs[-1]) for tape in outputs[carries:-1])
    return [*_varying(*outputs[:carries]), *tapes]


def _python_call(node: Node, inputs: list[Batch], size: int) -> list[Batch]:
    """One call if the function takes a batch, and else a loop over the examples."""
    if node.attrs["function"].is_vectorized:
        types = tuple(TensorType((size, *y.shape), y.dtype) for y in node.outputs)
        operands = (operand.stacked(size) for operand in inputs)
        return _varying(*python_call.outputs(*operands, **{**node.attrs, "types": types}))
    parameters = [placeholder(x.type) for x in node.inputs]
    order = sorted(range(len(inputs)), key=lambda at: not inputs[at].varies)
    body = Body(tuple(parameters[at] for at in order), node.clone(parameters).outputs)
    counts = {"carries": 0, "scanned": sum(operand.varies for operand in inputs), "length": size}
    return _varying(*loop.outputs(*(inputs[at].value for at in order), bodies=(body,), **counts))


_RULES: dict[Op, Callable[[Node, list[Batch], int], list[Batch]]] = {
    broadcast: _broadcast,
    transpose: _transpose,
    contract: _contract,
    milestone: _milestone,
    barrier: _barrier,
    branch: _branch,
    loop: _loop,
    python_call: _python_call,
}
