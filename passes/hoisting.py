"""Moves work out of loops: what no trip changes, and products and sums over all the trips.

One large product runs on every thread, and packs its weights once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.body import Body, nested_nodes, placeholder
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Control, Primitive, Source, View

_PINNED = variable, barrier, milestone
_GROWTH = 2  # new rows may take this many times the memory of those that a loop has anyway
_CACHED_BYTES = 256 << 10  # to carry more would cost more traffic than a trip's launches take


def hoist_from_loops(results: Sequence[Value], may_grow: bool = True) -> list[Value]:
    """Unless memory `may_grow`, no new value is stored for each trip."""

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        node = node.with_inputs(inputs)
        if node.op is not loop or node.attrs["length"] in (0, 1):
            return node.outputs
        with inheriting(node.name, node.origin):
            return _Loop(node, may_grow).improved()

    return transform(results, visit)


class _Loop:
    """A loop taken apart. Each mapping leads from a parameter of the body to its operand."""

    def __init__(self, node: Node, may_grow: bool) -> None:
        (body,), attrs = node.attrs["bodies"], node.attrs
        carries, first_fixed = attrs["carries"], attrs["carries"] + attrs["scanned"]
        pairs = [*zip(body.parameters, node.inputs, strict=True)]
        self._node, self._length = node, attrs["length"]
        self._carried, self._scanned = dict(pairs[:carries]), dict(pairs[carries:first_fixed])
        self._fixed = dict(pairs[first_fixed:])
        self._next = dict(zip(self._carried, body.results, strict=False))
        self._rows = [*body.results[carries:]]
        # A barrier shows that someone would rather compute a value again than store it.
        may_grow &= self._length is not None and all(
            n.op is not barrier for n in nested_nodes(node)
        )
        self._may_grow = may_grow
        self._room = may_grow * _GROWTH * sum(row.nbytes for row in (*self._scanned, *self._rows))

    def improved(self) -> list[Value]:
        self._hoist_invariants()
        self._hoist_products_of_rows()
        carried, row_count = [*self._carried], len(self._rows)
        sums = self._take_sums_of_products()
        postponed = self._postpone_reductions()
        parameters = {**self._carried, **self._scanned, **self._fixed}
        attrs = {
            **self._node.attrs,
            "bodies": (Body((*parameters,), (*self._next.values(), *self._rows)),),
            "carries": len(self._carried),
            "scanned": len(self._scanned),
        }
        outputs = loop.outputs(*parameters.values(), **attrs)
        finals, stacks = dict(zip(self._carried, outputs, strict=False)), outputs[len(self._next) :]
        stacked = dict(zip(self._rows, stacks, strict=True)) | self._scanned
        finals |= {total: each.of_stacks(stacked) for total, each in sums.items()}
        finals |= {
            total: each.of_terms(finals[terms]) for total, (terms, each) in postponed.items()
        }
        return [*(finals[each] for each in carried), *stacks[:row_count]]

    def _nodes(self) -> list[Node]:
        return toposort([*self._next.values(), *self._rows])

    def _replace(self, replacements: Mapping[Value, Value]) -> None:
        def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
            rebuilt = node.with_inputs(inputs).outputs
            return [
                replacements.get(old, new) for old, new in zip(node.outputs, rebuilt, strict=True)
            ]

        results = transform([*self._next.values(), *self._rows], visit)
        self._next = dict(zip(self._next, results, strict=False))
        self._rows = results[len(self._next) :]

    def _outside(self, nodes: Sequence[Node]) -> dict[Value, Value]:
        """For each value that is the same on every trip, its equal in the graph around the loop."""
        outside = dict(self._fixed)
        for node in nodes:
            op = node.op
            assert isinstance(op, Primitive)
            stays = op in _PINNED or op.failure or isinstance(op, Control | Collective)
            if not stays and all(value in outside for value in node.inputs):
                outside[node.out] = node.clone([outside[value] for value in node.inputs]).out
        return outside

    def _hoist_invariants(self) -> None:
        """Views stay, since they cost nothing. But a product reads its right factor by rows."""
        nodes = self._nodes()
        outside = self._outside(nodes)
        computed = [node.out for node in nodes if not isinstance(node.op, View | Source)]
        factors = [node.inputs[1] for node in nodes if node.op is contract]
        turned = [value for value in factors if value.node.op is transpose and value.ndim == 2]
        moved = {each: placeholder(each.type) for each in (*computed, *turned) if each in outside}
        self._fixed |= {parameter: outside[value] for value, parameter in moved.items()}
        self._replace(moved)

    def _has_room_for(self, *rows: Value) -> bool:
        needed = sum(row.nbytes for row in rows)
        if fits := 0 < needed <= self._room:
            self._room -= needed
        return fits

    def _hoist_products_of_rows(self) -> None:
        """`x @ w` for a scanned `x`, such as a gradient's recomputation from a stored state."""
        moved = {}
        for node in self._nodes():
            if node.op is contract and node.out.ndim == 2:
                row, weight = node.inputs
                if row in self._scanned and weight in self._fixed and self._has_room_for(node.out):
                    with inheriting(node.name, node.origin):
                        products = contract(_tall(self._scanned[row]), self._fixed[weight])
                    moved[node.out] = parameter = placeholder(node.out.type)
                    self._scanned[parameter] = reshape_to(products, (self._length, *node.out.shape))
        self._replace(moved)

    def _sums(self, op: Op) -> dict[Value, _Sum]:
        """The carried values that only add up results of `op`, which nothing else reads."""
        results = [*self._next.values(), *self._rows]
        uses = Counter([*results, *(value for node in self._nodes() for value in node.inputs)])
        sums = {}
        for total, following in self._next.items():
            if following.node.op is not add or not uses[total] == uses[following] == 1:
                continue
            first, term = following.node.inputs
            views = []
            while term.node.op in (transpose, reshape_to) and uses[term] == 1:
                views.append(term.node)
                term = term.node.inputs[0]
            if first is total and term.node.op is op and uses[term] == 1:
                sums[total] = _Sum(self._carried[total], term.node, views[::-1])
        return sums

    def _take_sums_of_products(self) -> dict[Value, _Sum]:
        """Drops each carried value that only adds up products, and stores their factors instead."""
        taken = {}
        for total, found in self._sums(contract).items():
            if found.term.out.ndim != 2 or not self._room:
                continue
            stored = {*self._scanned, *self._rows}
            factors = _factors(found.term)
            new = [each for each in dict.fromkeys(factors) if each not in stored]
            if not new or self._has_room_for(*new):
                taken[total] = found._replace(operands=factors)
                self._rows += new
                del self._carried[total], self._next[total]
        return taken

    def _postpone_reductions(self) -> dict[Value, tuple[Value, _Sum]]:
        """Carries the terms of a sum of sums, so that no trip mixes the rows of a batch.

        Returns, for each total that it drops, the carried value that takes its place.
        """
        postponed = {}
        for total, found in self._sums(reduce_sum).items() if self._may_grow else ():
            (term,) = found.term.inputs
            if 0 < term.nbytes <= _CACHED_BYTES:
                terms = placeholder(term.type)
                with inheriting(found.term.name, found.term.origin):
                    self._carried[terms] = broadcast(constant(0, term.dtype), term.shape)
                    self._next[terms] = add(terms, term)
                del self._carried[total], self._next[total]
                postponed[total] = terms, found
        return postponed


class _Sum(NamedTuple):
    """`initial` plus, for each trip, some views of `term`."""

    initial: Value
    term: Node
    views: Sequence[Node]
    operands: Sequence[Value] = ()
    """For a product, the `left` and `right` for which it is `left.T @ right`."""

    def of_stacks(self, stacks: Mapping[Value, Value]) -> Value:
        left, right = (_tall(stacks[factor]) for factor in self.operands)
        with inheriting(self.term.name, self.term.origin):
            return self._finished(contract(transpose(left, (1, 0)), right))

    def of_terms(self, terms: Value) -> Value:
        with inheriting(self.term.name, self.term.origin):
            return self._finished(self.term.clone([terms]).out)

    def _finished(self, total: Value) -> Value:
        for view in self.views:
            total = view.clone([total]).out
        return add(self.initial, total)


def _factors(product: Node) -> tuple[Value, Value]:
    left, right = product.inputs
    return left.node.inputs[0] if left.node.op is transpose else transpose(left, (1, 0)), right


def _tall(stack: Value) -> Value:
    trips, rows, columns = stack.shape
    return reshape_to(stack, (trips * rows, columns))
