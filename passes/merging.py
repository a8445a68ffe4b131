"""Merges loops, and branches, that repeat one another's work.

A derivative runs its loop again, to record a tape or with tangents among the carries. Where every
carry of one loop is congruent to a carry of another, a single loop gives the outputs of both:

    y = loop(x -> f(x));  y, t = loop(x, t -> f(x), f'(x) t)   ->   the second alone

Congruence is found by optimistic value numbering (Alpern, Wegman and Zadeck): carries with the same
first value count as equal until their next values tell them apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

from symgrad.ir.attributes import exact_key
from symgrad.ir.body import Body, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.control import branch, loop, scans_tapes
from symgrad.ir.primitives import Control
from symgrad.passes.rewrite import rewrite

_Replacements = dict[Value, Value]


def merge_control_flow(results: Sequence[Value]) -> list[Value]:
    """Works from the outside in: two outer loops match only while their inner ones still do."""
    while merged := next(_merges(toposort(results)), None):
        results = _replaced(results, merged)

    def enter(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not isinstance(node.op, Control):
            return node.with_inputs(inputs).outputs
        bodies = tuple(body.after(merge_control_flow) for body in node.attrs["bodies"])
        return node.clone(inputs, attrs={**node.attrs, "bodies": bodies}).outputs

    return transform(results, enter)


def _replaced(results: Sequence[Value], replacements: _Replacements) -> list[Value]:
    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.out in replacements:
            return [replacements[value] for value in node.outputs]
        return node.with_inputs(inputs).outputs

    return transform(results, visit)


def _merges(nodes: Sequence[Node]) -> Iterator[_Replacements]:
    families: dict[Hashable, list[Node]] = {}
    for node in nodes:
        if node.op is branch:
            families.setdefault(node.inputs[0], []).append(node)
        elif node.op is loop and not scans_tapes(node):
            families.setdefault((repr(node.attrs["length"]), node.attrs["reverse"]), []).append(
                node
            )
    for family in families.values():
        for first, second in itertools.combinations(family, 2):
            if _nested(first, second) and first not in toposort(second.inputs):
                merge = _merged_loops if first.op is loop else _merged_branches
                if merged := merge(first, second):
                    yield merged


def _nested(first: Node, second: Node) -> bool:
    """Whether one starts from some of the values that the other does, and from no others."""
    a, b = (set(node.inputs[: node.attrs.get("carries")]) for node in (first, second))
    return bool(a and b) and (a <= b or b <= a)


def _joined(bodies: Sequence[Body], arguments: Sequence[Sequence[Value]]) -> list[list[Value]]:
    """The results of each body on its arguments, with what they have in common computed once."""
    results = [body(*given) for body, given in zip(bodies, arguments, strict=True)]
    shared = iter(rewrite([*itertools.chain(*results)], ()))
    return [[next(shared) for _ in own] for own in results]


def _merged_branches(first: Node, second: Node) -> _Replacements:
    operands = [*dict.fromkeys([*first.inputs[1:], *second.inputs[1:]])]
    bodies = []
    for pair in zip(first.attrs["bodies"], second.attrs["bodies"], strict=True):
        inner = {value: placeholder(value.type) for value in operands}
        own, others = _joined(pair, [[inner[x] for x in n.inputs[1:]] for n in (first, second)])
        bodies.append(Body((*inner.values(),), (*own, *others)))
    outputs = _like(first, [first.inputs[0], *operands], bodies=(*bodies,))
    return dict(zip([*first.outputs, *second.outputs], outputs, strict=True))


def _merged_loops(first: Node, second: Node) -> _Replacements:
    loops = first, second
    classes = _congruent_carries(loops)
    a, b = ({classes[node][i] for i in range(node.attrs["carries"])} for node in loops)
    tests_agree = first.attrs["length"] is not None or classes[first][0] == classes[second][0]
    if not tests_agree or not (a <= b or b <= a):
        return {}
    keys = {node: _parameter_keys(node, classes[node]) for node in loops}
    operands = {k: x for node in loops for k, x in zip(keys[node], node.inputs, strict=True)}
    inner = {
        key: placeholder(parameter.type)
        for node in loops
        for key, parameter in zip(keys[node], node.attrs["bodies"][0].parameters, strict=True)
    }
    bodies = [node.attrs["bodies"][0] for node in loops]
    results = _joined(bodies, [[inner[key] for key in keys[node]] for node in loops])
    following: dict[Hashable, Value] = {}
    stands_for: dict[Value, Hashable] = {}
    for node, own in zip(loops, results, strict=True):
        for output, result in zip(node.outputs, own, strict=True):
            is_carry = output.index < node.attrs["carries"]
            stands_for[output] = key = keys[node][output.index] if is_carry else result
            following.setdefault(key, result)
    carries, stacks, fixed = ([key for key in inner if key[0] == kind] for kind in _KINDS)
    given = [*carries, *stacks, *fixed]
    order = [*carries, *(key for key in following if key not in inner)]
    body = Body(tuple(inner[key] for key in given), tuple(following[key] for key in order))
    counts = {"carries": len(carries), "scanned": len(stacks)}
    outputs = _like(first, [operands[key] for key in given], bodies=(body,), **counts)
    by_key = dict(zip(order, outputs, strict=True))
    return {output: by_key[key] for output, key in stands_for.items()}


_KINDS = "carry", "stack", "invariant"


def _parameter_keys(node: Node, classes: Sequence[int]) -> list[tuple[str, Hashable]]:
    """Parameters with equal keys have equal values, in whichever loop."""
    others, scanned = node.inputs[len(classes) :], node.attrs["scanned"]
    parts = zip(_KINDS, (classes, others[:scanned], others[scanned:]), strict=True)
    return [(kind, identity) for kind, identities in parts for identity in identities]


def _congruent_carries(loops: Sequence[Node]) -> Mapping[Node, list[int]]:
    """A number for each carry of each loop. Those with one number are equal on every iteration."""
    numbers: dict[Hashable, int] = {}

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    def refined(node: Node, classes: list[int]) -> list[int]:
        (body,) = node.attrs["bodies"]
        known = dict(zip(body.parameters, map(number, _parameter_keys(node, classes)), strict=True))
        for inner, attrs in nodes[node]:
            key = inner.op, attrs, *(known[value] for value in inner.inputs)
            known |= {value: number((key, value.index)) for value in inner.outputs}
        return [number((old, known[new])) for old, new in zip(classes, body.results, strict=False)]

    nodes = {
        node: [(n, exact_key(n.attrs)) for n in toposort(body.results[:count], {*body.parameters})]
        for node in loops
        for (body,), count in [(node.attrs["bodies"], node.attrs["carries"])]
    }
    classes = {node: [*map(number, node.inputs[: node.attrs["carries"]])] for node in loops}
    while True:
        before, classes = classes, {node: refined(node, classes[node]) for node in loops}
        if len({*itertools.chain(*before.values())}) == len({*itertools.chain(*classes.values())}):
            return classes


def _like(node: Node, operands: Sequence[Value], **attrs: object) -> Sequence[Value]:
    roles = node.roles[:1] * len(operands)
    return node.op.node(
        (*operands,), roles, {**node.attrs, **attrs}, node.name, node.origin
    ).outputs
