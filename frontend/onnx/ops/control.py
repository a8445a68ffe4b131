"""`If`, `Loop` and `Scan`. Inference has made constants of the operands that decide shapes."""

from collections.abc import Sequence

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.reshaping import reshape, stack
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.ops.registry import converts, integer
from symgrad.passes.control.cond import cond
from symgrad.passes.control.scan import scan
from symgrad.passes.control.while_loop import bounded_while_loop, while_loop
from symgrad.passes.decompose import decompose
from symgrad.passes.inference import Inference
from symgrad.passes.size_arrays import evaluate
from symgrad.passes.static_values import elements_of, static_values

_MOST_UNROLLED_ITERATIONS = 1000
_ENDLESS = 2**31 - 1  # exporters give a while loop at least this iteration limit


def _inlined(body: Body, arguments: Sequence[Value]) -> list[Value]:
    given = dict(zip(body.parameters, arguments, strict=True))

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.out in given:
            return [given[node.out]]
        return node.op.node(tuple(inputs), node.roles, node.attrs, node.name, node.origin).outputs

    return transform(body.results, rebuild)


class _Captures:
    """The outer values that bodies capture. Constants are inlined, and the rest become operands."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values
        self.passed = [value for value in values if elements_of(value) is None]

    def given(self, parameters: Sequence[Value]) -> list[Value]:
        passed = iter(parameters)
        return [next(passed) if elements_of(value) is None else value for value in self._values]


def _untyped(count: int) -> list[TensorType]:
    return [TensorType()] * count


def _scalar(value: Value) -> Value:
    return reshape(value, ())


@converts("If")
def _if(condition: Value, *captured: Value, bodies: Sequence[Body]) -> Sequence[Value]:
    if condition.constant_value is not None:  # then the branches need not agree on shapes
        return _branch(bodies, 0 if condition.constant_value.item() else 1, captured)
    outer, test = _Captures(captured), _scalar(condition)

    def closed(body: Body) -> Body:
        return body_of(_untyped(len(outer.passed)), lambda *xs: _inlined(body, outer.given(xs)))

    misfits = {}
    for taken in range(2):
        try:
            _branch(bodies, taken, captured)
        except TypeMismatch as problem:
            misfits[taken] = problem
    if not misfits:
        return cond.outputs(test, *outer.passed, bodies=tuple(map(closed, bodies)))
    taken, reason = misfits.popitem()
    if misfits:
        raise TypeMismatch(f"{misfits[0]}\nor {reason}")
    # One branch does not type-check, which is an error only in a call that takes it. The check
    # is on the condition, because a gradient may use none of the results.
    allowed, fitting = test if taken else ~test, closed(bodies[1 - taken])
    unreached = fitting.after(lambda results: [*map(zeros_like, results)])
    guarded = checked(allowed, allowed, f"If: {reason}")
    return cond.outputs(guarded, *outer.passed, bodies=(fitting, unreached))


def _branch(bodies: Sequence[Body], taken: int, captured: Sequence[Value]) -> list[Value]:
    try:
        results = _inlined(bodies[taken], captured)
        if not all(value.type.is_complete for value in results):
            Inference(results, boundary=set(captured))
    except GraphError as problem:
        name = "else_branch" if taken else "then_branch"
        raise TypeMismatch(
            f"it takes its {name}, which does not fit these shapes: {problem}"
        ) from None
    return results


def condition_sources(body: Body, captures: int) -> list[int] | None:
    """The indices of the captures that a `Loop`'s condition reads, if it is loop-invariant."""
    own, used = len(body.parameters) - captures, {n.out for n in toposort(body.results[:1])}
    read = [at for at, parameter in enumerate(body.parameters) if parameter in used and at != 1]
    return None if min(read, default=own) < own else [at - own for at in read]


def _constant_condition(body: Body, captured: Sequence[Value]) -> bool | None:
    """The condition that the body returns, if it is a compile-time constant."""
    sources = condition_sources(body, len(captured))
    if sources is None or any(elements_of(captured[at]) is None for at in sources):
        return None
    own = [constant(True, DType.bool)] * (len(body.parameters) - len(captured))
    inference = Inference(_inlined(Body(body.parameters, body.results[:1]), [*own, *captured]))
    (keep_going,) = evaluate(decompose(inference.typed_outputs()))
    return bool(keep_going.item())


@converts("Loop")
def _loop(
    iterations: Value | None = None,
    condition: Value | None = None,
    *operands: Value,
    outputs: int,
    bodies: Sequence[Body],
    captures: int,
) -> Sequence[Value]:
    carries = len(operands) - captures
    (body,), start, captured = bodies, operands[:carries], operands[carries:]
    stated = None if iterations is None else elements_of(iterations)
    limit = None if stated is None else max(integer(stated), 0)
    if limit is not None and condition is not None and condition.constant_value is not None:
        limit *= bool(condition.constant_value.item())
    if limit is not None and condition is None:
        return _for_loop(body, limit, start, captured)
    is_started = condition is not None and condition.constant_value is not None
    if (
        limit is not None
        and is_started
        and (goes_on := _constant_condition(body, captured)) is not None
    ):
        return _for_loop(body, limit if goes_on else min(limit, 1), start, captured)
    if outputs > carries:
        raise TypeMismatch("a loop whose length depends on data cannot stack its results")
    return _while_loop(body, iterations, condition, start, captured)


def _for_loop(
    body: Body, iterations: int, start: Sequence[Value], captured: Sequence[Value]
) -> Sequence[Value]:
    carries, true, outer = len(start), constant(True), _Captures(captured)
    if body.parameters[0] in static_values(toposort(body.results)):
        return _unrolled(body, iterations, start, captured)

    def iteration(*values: Value) -> list[Value]:
        carried, count, passed = values[:carries], values[carries], values[carries + 1 :]
        return _inlined(body, [count, true, *carried, *outer.given(passed)])[1:]

    operands = [*start, iota(iterations), *outer.passed]
    bodies = (body_of(_untyped(len(operands)), iteration),)
    return scan.outputs(*operands, bodies=bodies, carries=carries, scanned=1)


def _unrolled(
    body: Body, iterations: int, start: Sequence[Value], captured: Sequence[Value]
) -> list[Value]:
    if not 0 < iterations <= _MOST_UNROLLED_ITERATIONS:
        problem = f"may have from 1 to {_MOST_UNROLLED_ITERATIONS} iterations, not {iterations}"
        raise TypeMismatch(f"a loop whose count decides shapes {problem}")
    carried, rows = list(start), []
    for count in range(iterations):
        given = [constant(count, DType.int64), constant(True), *carried, *captured]
        results = _inlined(body, given)[1:]
        carried = results[: len(start)]
        rows.append(results[len(start) :])
    return carried + [stack(*column, axis=0) for column in zip(*rows, strict=True)]


def _while_loop(
    body: Body,
    iterations: Value | None,
    condition: Value | None,
    start: Sequence[Value],
    captured: Sequence[Value],
) -> Sequence[Value]:
    """A `Loop` as a while loop. Its carries are a counter, the condition and the loop's own."""
    carries, outer = 2 + len(start), _Captures(captured)
    limit = constant(2**63 - 1, DType.int64) if iterations is None else iterations
    keep_going = constant(True) if condition is None else _scalar(condition)
    operands = [constant(0, DType.int64), keep_going, *start, _scalar(limit), *outer.passed]

    def test(count: Value, keep_going: Value, *rest: Value) -> list[Value]:
        return [(count < rest[len(start)]) & keep_going]

    def iteration(*values: Value) -> list[Value]:
        new, *carried = _inlined(body, [*values[:carries], *outer.given(values[carries + 1 :])])
        return [values[0] + 1, values[1] if condition is None else _scalar(new), *carried]

    bodies = tuple(body_of(_untyped(len(operands)), build) for build in (test, iteration))
    if (stated := elements_of(limit)) is None or (most := integer(stated)) >= _ENDLESS:
        return while_loop.outputs(*operands, bodies=bodies, carries=carries)[2:]
    bound = {"carries": carries, "max_iterations": max(most, 0)}
    return bounded_while_loop.outputs(*operands, bodies=bodies, **bound)[2:]


@converts("Scan")
def _scan(
    *operands: Value,
    bodies: Sequence[Body],
    captures: int,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    (body,), own = bodies, len(operands) - captures
    carries = own - num_scan_inputs
    outer, stacks = _Captures(operands[own:]), list(operands[carries:own])
    for at, axis in enumerate(scan_input_axes):
        stacks[at] = moveaxis(stacks[at], axis, 0)
    for at, is_backward in enumerate(scan_input_directions):
        stacks[at] = flip(stacks[at], 0) if is_backward else stacks[at]

    def iteration(*values: Value) -> list[Value]:
        return _inlined(body, [*values[:own], *outer.given(values[own:])])

    given = [*operands[:carries], *stacks, *outer.passed]
    closed = (body_of(_untyped(len(given)), iteration),)
    results = list(scan.outputs(*given, bodies=closed, carries=carries, scanned=num_scan_inputs))
    for at, is_backward in enumerate(scan_output_directions, carries):
        results[at] = flip(results[at], 0) if is_backward else results[at]
    for at, axis in enumerate(scan_output_axes, carries):
        results[at] = moveaxis(results[at], 0, axis)
    return results
