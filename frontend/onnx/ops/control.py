"""`If`, `Loop` and `Scan`. An operand that decides shapes inside a body is a constant by now."""

from collections.abc import Sequence

from symgrad.ir.body import Body, body_of
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.evaluate import Evaluator
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.axes import moveaxis
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import zeros_like
from symgrad.ir.ops.reshaping import reshape, stack
from symgrad.ir.ops.slicing import flip
from symgrad.ir.ops.sources import constant, iota
from symgrad.ir.types import Ints, TensorType
from symgrad.onnx.ops.registry import converts
from symgrad.passes.control.cond import cond
from symgrad.passes.control.scan import scan
from symgrad.passes.control.while_loop import bounded_while_loop, while_loop
from symgrad.passes.decompose import decompose
from symgrad.passes.inference import Inference
from symgrad.passes.static_values import static_values

_MOST_UNROLLED_TRIPS = 1000
_ENDLESS = 2**31 - 1  # exporters write at least this for a loop that only its test ends


def _inlined(body: Body, arguments: Sequence[Value]) -> list[Value]:
    given = dict(zip(body.parameters, arguments, strict=True))

    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.out in given:
            return [given[node.out]]
        return node.op.node(tuple(inputs), node.roles, node.attrs, node.name, node.origin).outputs

    return transform(body.results, rebuild)


class _Captures:
    """The values that bodies use from around them. Constants go inside, and the rest are passed."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values
        self.passed = [value for value in values if value.constant_value is None]

    def given(self, parameters: Sequence[Value]) -> list[Value]:
        passed = iter(parameters)
        return [next(passed) if value.constant_value is None else value for value in self._values]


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
    # Only a call that takes it fails. The test itself does, as a gradient may need no result.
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


def verdict_sources(body: Body, captures: int) -> list[int] | None:
    """The captured values behind a `Loop`'s verdict, unless that can change from trip to trip."""
    own, used = len(body.parameters) - captures, {n.out for n in toposort(body.results[:1])}
    read = [at for at, each in enumerate(body.parameters) if each in used and at != 1]
    return None if min(read, default=own) < own else [at - own for at in read]


def _verdict(body: Body, captured: Sequence[Value]) -> bool | None:
    """What the body says after every trip, if constants decide that."""
    sources = verdict_sources(body, len(captured))
    if sources is None or any(captured[at].constant_value is None for at in sources):
        return None
    own = [constant(True, DType.bool)] * (len(body.parameters) - len(captured))
    inference = Inference(_inlined(Body(body.parameters, body.results[:1]), [*own, *captured]))
    (verdict,) = Evaluator([], decompose(inference.typed_outputs()))()
    return bool(verdict.item())


@converts("Loop")
def _loop(
    trips: Value | None = None,
    condition: Value | None = None,
    *operands: Value,
    outputs: int,
    bodies: Sequence[Body],
    captures: int,
) -> Sequence[Value]:
    carries = len(operands) - captures
    (body,), start, captured = bodies, operands[:carries], operands[carries:]
    limit = (
        None
        if trips is None or trips.constant_value is None
        else max(int(trips.constant_value.item()), 0)
    )
    if limit is not None and condition is not None and condition.constant_value is not None:
        limit *= bool(condition.constant_value.item())
    if limit is not None and condition is None:
        return _counted(body, limit, start, captured)
    is_started = condition is not None and condition.constant_value is not None
    if limit is not None and is_started and (goes_on := _verdict(body, captured)) is not None:
        return _counted(body, limit if goes_on else min(limit, 1), start, captured)
    if outputs > carries:
        raise TypeMismatch("a loop whose length depends on data cannot stack its results")
    return _tested(body, trips, condition, start, captured)


def _counted(
    body: Body, trips: int, start: Sequence[Value], captured: Sequence[Value]
) -> Sequence[Value]:
    carries, true, outer = len(start), constant(True), _Captures(captured)
    if body.parameters[0] in static_values(toposort(body.results)):
        return _unrolled(body, trips, start, captured)

    def trip(*values: Value) -> list[Value]:
        carried, count, passed = values[:carries], values[carries], values[carries + 1 :]
        return _inlined(body, [count, true, *carried, *outer.given(passed)])[1:]

    operands = [*start, iota(trips), *outer.passed]
    bodies = (body_of(_untyped(len(operands)), trip),)
    return scan.outputs(*operands, bodies=bodies, carries=carries, scanned=1)


def _unrolled(
    body: Body, trips: int, start: Sequence[Value], captured: Sequence[Value]
) -> list[Value]:
    if not 0 < trips <= _MOST_UNROLLED_TRIPS:
        problem = f"may have from 1 to {_MOST_UNROLLED_TRIPS} trips, not {trips}"
        raise TypeMismatch(f"a loop whose count decides shapes {problem}")
    carried, rows = list(start), []
    for count in range(trips):
        given = [constant(count, DType.int64), constant(True), *carried, *captured]
        results = _inlined(body, given)[1:]
        carried = results[: len(start)]
        rows.append(results[len(start) :])
    return carried + [stack(*each, axis=0) for each in zip(*rows, strict=True)]


def _tested(
    body: Body,
    trips: Value | None,
    condition: Value | None,
    start: Sequence[Value],
    captured: Sequence[Value],
) -> Sequence[Value]:
    """It carries a count, the verdict and the file's own values, and is passed the limit."""
    carries, outer = 2 + len(start), _Captures(captured)
    limit = constant(2**63 - 1, DType.int64) if trips is None else trips
    verdict = constant(True) if condition is None else _scalar(condition)
    operands = [constant(0, DType.int64), verdict, *start, _scalar(limit), *outer.passed]

    def test(count: Value, verdict: Value, *rest: Value) -> list[Value]:
        return [(count < rest[len(start)]) & verdict]

    def trip(*values: Value) -> list[Value]:
        new, *carried = _inlined(body, [*values[:carries], *outer.given(values[carries + 1 :])])
        return [values[0] + 1, values[1] if condition is None else _scalar(new), *carried]

    bodies = tuple(body_of(_untyped(len(operands)), each) for each in (test, trip))
    if limit.constant_value is None or (most := int(limit.constant_value.item())) >= _ENDLESS:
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

    def trip(*values: Value) -> list[Value]:
        return _inlined(body, [*values[:own], *outer.given(values[own:])])

    given = [*operands[:carries], *stacks, *outer.passed]
    closed = (body_of(_untyped(len(given)), trip),)
    results = list(scan.outputs(*given, bodies=closed, carries=carries, scanned=num_scan_inputs))
    for at, is_backward in enumerate(scan_output_directions, carries):
        results[at] = flip(results[at], 0) if is_backward else results[at]
    for at, axis in enumerate(scan_output_axes, carries):
        results[at] = moveaxis(results[at], 0, axis)
    return results
