"""Saves a loop's intermediate results for the backward pass, instead of recomputing them.

Hoisting leaves such recomputation between a recurrent layer's loop and its gradient's loop. A *row*
is the value of one iteration, and a *stack* holds the rows of all iterations.

    hs = loop(... h @ w ...); ys = hs @ w  ->  hs, ys = loop(... h @ w ...)
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from symgrad.ir.body import Body, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.origin import inheriting

_Row = tuple[Node, Value]
"""A loop, and a value of its body."""


def save_matmuls(results: Sequence[Value]) -> list[Value]:
    """Replaces `stack @ weight` by a new output of a loop that already computes `row @ weight`."""
    kept = {node: row for node in toposort(results) if (row := _computed_in_loop(node))}
    stacks = _Stacks(kept)

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        is_reshaped = node.op is reshape_to and node.inputs[0].node in kept
        if row := kept.get(node.inputs[0].node if is_reshaped else node):
            stack, shape = stacks.of(row), node.out.shape
            with inheriting(node.name, node.origin):
                return [stack if stack.shape == shape else reshape_to(stack, shape)]
        return stacks.rebuilt(node, inputs)

    return transform(results, visit) if kept else [*results]


def save_sums(results: Sequence[Value]) -> list[Value]:
    """Has a loop save `a + b` instead of `a`, so that a later loop reads one stack and not two."""
    nodes = toposort(results)
    uses = _uses(nodes, results)
    sums = {node: dict(_recomputed_sums(node, uses)) for node in nodes if node.op is loop}
    kept = {inner: row for found in sums.values() for inner, row in found.items()}
    stacks = _Stacks(kept)

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        given = {inner: stacks.of(row) for inner, row in sums.get(node, {}).items()}
        return stacks.rebuilt(node, inputs, given)

    return transform(results, visit) if kept else [*results]


class _Stacks:
    """Rebuilds loops with extra stacked outputs, and looks those outputs up."""

    def __init__(self, kept: Mapping[Node, _Row]) -> None:
        self._rows: defaultdict[Node, list[Value]] = defaultdict(list)
        for source, value in dict.fromkeys(kept.values()):
            self._rows[source].append(value)
        self._stacks: dict[_Row, Value] = {}

    def of(self, row: _Row) -> Value:
        return self._stacks[row]

    def rebuilt(
        self, node: Node, inputs: list[Value], given: Mapping[Node, Value] = {}
    ) -> Sequence[Value]:
        """Rebuilds `node` over `inputs`, and returns the replacements for its outputs.

        `given` maps nodes of a loop's body to stacks, which the loop scans instead of computing
        them.
        """
        if node not in self._rows and not given:
            return node.with_inputs(inputs).outputs
        (body,), carries, rows = node.attrs["bodies"], node.attrs["carries"], self._rows[node]
        scanned = {inner: placeholder(inner.out.type) for inner in given}

        def visit(inner: Node, operands: list[Value]) -> Sequence[Value]:
            return [scanned[inner]] if inner in scanned else inner.with_inputs(operands).outputs

        parameters = (*body.parameters[:carries], *scanned.values(), *body.parameters[carries:])
        attrs = {
            **node.attrs,
            "bodies": (Body(parameters, (*transform([*body.results, *rows], visit),)),),
            "scanned": node.attrs["scanned"] + len(scanned),
        }
        with inheriting(node.name, node.origin):
            outputs = loop.outputs(*inputs[:carries], *given.values(), *inputs[carries:], **attrs)
        count = len(node.outputs)
        self._stacks.update(zip(((node, row) for row in rows), outputs[count:], strict=True))
        return outputs[:count]


def _uses(nodes: Sequence[Node], results: Sequence[Value]) -> Counter[Value]:
    return Counter([*results, *(value for node in nodes for value in node.inputs)])


def _is_stack(value: Value) -> bool:
    return value.node.op is loop and value.index >= value.node.attrs["carries"]


def _scanned(node: Node) -> dict[Value, Value]:
    """Maps each scanned parameter of a loop's body to the stack that it is a row of."""
    rows = slice(node.attrs["carries"], node.attrs["carries"] + node.attrs["scanned"])
    return dict(zip(node.attrs["bodies"][0].parameters[rows], node.inputs[rows], strict=True))


def _computed_in_loop(matmul: Node) -> _Row | None:
    """For `stack @ weight`, the matching `row @ weight` in the loop that made the stack, if any."""
    if matmul.op is not contract or matmul.inputs[0].node.op is not reshape_to:
        return None
    stack, weight = matmul.inputs[0].node.inputs[0], matmul.inputs[1]
    if not _is_stack(stack) or weight.ndim != 2:
        return None
    source, attrs = stack.node, stack.node.attrs
    (body,), first_invariant = attrs["bodies"], attrs["carries"] + attrs["scanned"]
    invariants = dict(
        zip(body.parameters[first_invariant:], source.inputs[first_invariant:], strict=True)
    )
    for node in toposort(body.results):
        is_of_row = node.op is contract and node.inputs[0] is body.results[stack.index]
        if is_of_row and invariants.get(node.inputs[1]) is weight:
            return source, node.out
    return None


def _recomputed_sums(reader: Node, uses: Counter[Value]) -> Iterator[tuple[Node, _Row]]:
    """Yields each sum of two scanned rows in `reader` that an earlier loop also computed.

    One of its terms must have no other use, so that saving the sum instead takes no more memory.
    """
    results, stacks = reader.attrs["bodies"][0].results, _scanned(reader)
    nodes = toposort(results)
    inner_uses = _uses(nodes, results)
    for node in nodes:
        if node.op is not add or not all(term in stacks for term in node.inputs):
            continue
        terms = [stacks[term] for term in node.inputs]
        for term, stack in zip(node.inputs, terms, strict=True):
            is_freed = uses[stack] == inner_uses[term] == 1 and term.shape == node.out.shape
            if is_freed and _is_stack(stack) and (row := _sum_of_rows(stack.node, terms)):
                yield node, row
                break


def _sum_of_rows(source: Node, stacks: Sequence[Value]) -> _Row | None:
    """Finds the `add` in a loop's body whose terms are rows of `stacks`, its inputs or outputs."""
    results, carries = source.attrs["bodies"][0].results, source.attrs["carries"]
    rows = {stack: row for row, stack in _scanned(source).items()}
    rows.update(zip(source.outputs[carries:], results[carries:], strict=True))
    terms = tuple(rows.get(stack) for stack in stacks)
    sums = (node for node in toposort(results) if node.op is add and node.inputs == terms)
    return next(((source, node.out) for node in sums), None)
