"""Saves the results of an inner loop, instead of running it again in the outer loop's gradient.

The gradient of a loop recomputes each iteration from its saved carries. That is cheap where the
processor can overlap it with the rest, but an inner loop would take its whole time again:

    xs = loop(x -> inner(x))                       xs, rows = loop(x -> inner(x), with its rows)
    loop(xs: x -> back(rows of inner(x)))    ->    loop(rows: row -> back(row))
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from symgrad.ir.body import Body, nested_nodes, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.barriers import barrier
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.control import loop
from symgrad.ir.origin import inheriting
from symgrad.ir.sizes import typical
from symgrad.passes.merging import merge_control_flow
from symgrad.passes.rewrite import rewrite

_MOST_BYTES = 16 << 20  # in one loop's stacks; more costs as much in cache misses as it gains


def save_inner_loops(results: Sequence[Value]) -> list[Value]:
    while better := next(_improvements(results), None):
        results = better
    return [*results]


def _improvements(results: Sequence[Value]) -> Iterator[list[Value]]:
    outer = dict.fromkeys(filter(_is_outer_loop, toposort(results)))
    for reader in outer:
        for source in dict.fromkeys(stack.node for stack in _scanned(reader).values()):
            keeps_step = source in outer and source.attrs["length"] == reader.attrs["length"]
            if keeps_step and (found := _savings(source, reader)):
                yield _rebuilt(results, source, reader, *found)


def _is_outer_loop(node: Node) -> bool:
    """A barrier marks recomputation that was asked for, and a collective must stay where it is."""
    if node.op is not loop or node.attrs["length"] is None:
        return False
    ops = [inner.op for inner in nested_nodes(node)]
    return ops.count(loop) > 1 and not any(x is barrier or isinstance(x, Collective) for x in ops)


def _scanned(node: Node) -> dict[Value, Value]:
    """From parameters of a loop's body to the stacks that they are rows of."""
    rows = slice(node.attrs["carries"], node.attrs["carries"] + node.attrs["scanned"])
    return dict(zip(node.attrs["bodies"][0].parameters[rows], node.inputs[rows], strict=True))


def _invariants(node: Node) -> dict[Value, Value]:
    first = node.attrs["carries"] + node.attrs["scanned"]
    return dict(zip(node.attrs["bodies"][0].parameters[first:], node.inputs[first:], strict=True))


def _counterparts(source: Node, reader: Node) -> dict[Value, Value]:
    """From parameters of the reader's body to the values of the source's body that they equal."""
    carries, (body,) = source.attrs["carries"], source.attrs["bodies"]
    rows = {stack: row for row, stack in _scanned(source).items()}
    rows.update(zip(source.outputs[carries:], body.results[carries:], strict=True))
    fixed = {operand: parameter for parameter, operand in _invariants(source).items()}
    pairs = (_scanned(reader), rows), (_invariants(reader), fixed)
    return {x: known[y] for given, known in pairs for x, y in given.items() if y in known}


def _repeatable(body: Body, known: Mapping[Value, Value]) -> Iterator[list[Value]]:
    """For each inner loop that depends on no other parameters, the outputs that are used."""
    nodes, unknown = toposort(body.results), set(body.parameters) - set(known)
    used = {*body.results, *(value for node in nodes for value in node.inputs)}
    for node in nodes:
        if not unknown.isdisjoint(node.inputs):
            unknown.update(node.outputs)
        elif node.op is loop:
            outputs = [value for value in node.outputs if value in used]
            if node.attrs["length"] is not None or outputs[-1].index < node.attrs["carries"]:
                yield outputs  # but no tape, which cannot be a row


def _savings(source: Node, reader: Node) -> tuple[Body, list[Value]] | None:
    """The source's body with more rows, and the values of the reader's body that those are."""
    (body,), (later,) = source.attrs["bodies"], reader.attrs["bodies"]
    known, saved = _counterparts(source, reader), list[Value]()
    grown, loops = body.results, _loop_count(body.results)
    for outputs in _repeatable(later, known):
        wanted = [*saved, *outputs]
        rows = *body.results[source.attrs["carries"] :], *wanted
        if typical(source.attrs["length"] * sum(row.nbytes for row in rows)) <= _MOST_BYTES:
            copies = Body((*known,), (*wanted,))(*known.values())
            merged = merge_control_flow(rewrite([*body.results, *copies], ()))
            if _loop_count(merged) <= loops:  # so the source ran it already
                grown, saved = (*merged,), wanted
    return (Body(body.parameters, grown), saved) if saved else None


def _loop_count(results: Sequence[Value]) -> int:
    return sum(inner.op is loop for node in toposort(results) for inner in nested_nodes(node))


def _rebuilt(
    results: Sequence[Value], source: Node, reader: Node, grown: Body, saved: Sequence[Value]
) -> list[Value]:
    (body,), carries = reader.attrs["bodies"], reader.attrs["carries"]
    rows = {value: placeholder(value.type) for value in saved}

    def read(node: Node, inputs: list[Value]) -> Sequence[Value]:
        pairs = zip(node.outputs, node.with_inputs(inputs).outputs, strict=True)
        return [rows.get(old, new) for old, new in pairs]

    parameters = *body.parameters[:carries], *rows.values(), *body.parameters[carries:]
    reading = Body(parameters, (*transform(body.results, read),))
    stacks: list[Value] = []

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node is source:
            changes = {"bodies": (grown,)}
        elif node is reader:
            changes = {"bodies": (reading,), "scanned": node.attrs["scanned"] + len(stacks)}
            inputs[carries:carries] = stacks
        else:
            return node.with_inputs(inputs).outputs
        with inheriting(node.name, node.origin):
            outputs = loop.outputs(*inputs, **{**node.attrs, **changes})
        stacks.extend(outputs[len(node.outputs) :])
        return outputs[: len(node.outputs)]

    return transform(results, visit)
