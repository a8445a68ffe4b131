"""Loop-invariant code motion, and batching of matmuls and sums across iterations.

One large matmul outside the loop uses every thread and packs its weights once:

    for t: y = x[t] @ w          ->  ys = x @ w, before the loop
    for t: s += a[t].T @ b[t]    ->  s += a.T @ b, after the loop, over the rows of all iterations
    for t: s += sum(v[t])        ->  for t: terms += v[t], and then s += sum(terms)

Scalar work that needs no carry is vectorised over the iterations:

    for t: h = g(h, exp(x[t]))   ->  es = exp(x), before the loop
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
from symgrad.ir.ops.conversion import checked_index
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import Control, Elementwise, Gather, Primitive, Source, View
from symgrad.ir.sizes import surely_at_most, typical
from symgrad.passes.batching import Batch, batch
from symgrad.passes.decompose import decompose

_PINNED = variable, barrier, milestone
_GROWTH = 2  # new stacks may take this many times the memory of the loop's existing ones
_MANY_ITERATIONS = 64  # enough to repay a launch before the loop
_STACKING_WORK = 3  # to store a scalar, load it again and step its pointer
_CACHED_BYTES = 256 << 10  # a larger carry costs more in memory traffic than it saves in launches


def hoist_from_loops(results: Sequence[Value], may_grow: bool = True) -> list[Value]:
    """Optimises each loop. Unless `may_grow`, no new value is stored per iteration."""

    def visit(node: Node, inputs: list[Value]) -> Sequence[Value]:
        node = node.with_inputs(inputs)
        if node.op is not loop or node.attrs["length"] in (0, 1):
            return node.outputs
        with inheriting(node.name, node.origin):
            return _Loop(node, may_grow).improved()

    return transform(results, visit)


def _scalar_work(op: Primitive) -> int:
    """In additions. An index check or a lookup takes a few."""
    if isinstance(op, Elementwise) and not op.failure:
        return op.cost
    return 0 if isinstance(op, View) else 4


class _Loop:
    """A loop being rewritten.

    `_carried`, `_scanned` and `_invariant` map parameters of the body to the loop's operands.
    `_next` maps each carry to its next value, and `_rows` lists the results that are stacked.
    """

    def __init__(self, node: Node, may_grow: bool) -> None:
        (body,), attrs = node.attrs["bodies"], node.attrs
        carries, first_invariant = attrs["carries"], attrs["carries"] + attrs["scanned"]
        pairs = [*zip(body.parameters, node.inputs, strict=True)]
        self._node, self._length = node, attrs["length"]
        self._carried, self._scanned = dict(pairs[:carries]), dict(pairs[carries:first_invariant])
        self._invariant = dict(pairs[first_invariant:])
        self._next = dict(zip(self._carried, body.results, strict=False))
        self._rows = [*body.results[carries:]]
        # A barrier marks recomputation: saving memory was asked for, so store nothing new.
        may_grow &= self._length is not None and all(
            n.op is not barrier for n in nested_nodes(node)
        )
        self._may_grow = may_grow
        row_bytes = sum(typical(row.nbytes) for row in (*self._scanned, *self._rows))
        self._spare_bytes = may_grow * _GROWTH * row_bytes

    def improved(self) -> list[Value]:
        self._hoist_invariants()
        self._hoist_scanned_matmuls()
        carried, row_count = [*self._carried], len(self._rows)
        sums = self._sink_matmul_sums()
        postponed = self._sink_reductions()
        self._hoist_scalar_maps()
        parameters = {**self._carried, **self._scanned, **self._invariant}
        attrs = {
            **self._node.attrs,
            "bodies": (Body((*parameters,), (*self._next.values(), *self._rows)),),
            "carries": len(self._carried),
            "scanned": len(self._scanned),
        }
        outputs = loop.outputs(*parameters.values(), **attrs)
        finals, stacks = dict(zip(self._carried, outputs, strict=False)), outputs[len(self._next) :]
        stacked = dict(zip(self._rows, stacks, strict=True)) | self._scanned
        finals |= {total: accumulator.of_stacks(stacked) for total, accumulator in sums.items()}
        finals |= {
            total: accumulator.of_terms(finals[terms])
            for total, (terms, accumulator) in postponed.items()
        }
        return [*(finals[parameter] for parameter in carried), *stacks[:row_count]]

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
        """Maps each loop-invariant value to an equivalent built outside the loop."""
        outside = dict(self._invariant)
        for node in nodes:
            op = node.op
            assert isinstance(op, Primitive)
            stays = op in _PINNED or isinstance(op, Control | Collective)
            if not stays and all(value in outside for value in node.inputs):
                operands = [outside[value] for value in node.inputs]
                if not op.failure or surely_at_most(1, 0 if self._length is None else self._length):
                    outside[node.out] = node.clone(operands).out
                elif (
                    op is checked_index
                    and (index := self._unless_idle(node, *operands)) is not None
                ):
                    outside[node.out] = node.clone([index]).out
        return outside

    def _unless_idle(self, check: Node, index: Value) -> Value | None:
        """An index, or a valid one in its place if a while loop makes no iteration."""
        is_while = self._length is None and not self._scanned
        if not is_while or not surely_at_most(1, check.attrs["length"]):
            return None
        with inheriting(check.name, check.origin):
            return where(reshape_to(self._node.inputs[0], ()), index, constant(0, index.dtype))

    def _hoist_invariants(self) -> None:
        """Hoists invariant computations.

        Views are free, so they stay. But a matmul reads its right operand by rows, so a transpose
        of that operand is hoisted.
        """
        nodes = self._nodes()
        outside = self._outside(nodes)
        computed = [node.out for node in nodes if not isinstance(node.op, View | Source)]
        right_operands = [node.inputs[1] for node in nodes if node.op is contract]
        transposed = [
            value for value in right_operands if value.node.op is transpose and value.ndim == 2
        ]
        moved = {
            value: placeholder(value.type) for value in (*computed, *transposed) if value in outside
        }
        self._invariant |= {parameter: outside[value] for value, parameter in moved.items()}
        self._replace(moved)

    def _reserve(self, *rows: Value) -> bool:
        """Takes memory for stacking `rows` from the budget. Returns whether they fit."""
        needed = sum(typical(row.nbytes) for row in rows)
        if fits := 0 < needed <= self._spare_bytes:
            self._spare_bytes -= needed
        return fits

    def _hoist_scalar_maps(self) -> None:
        """Hoists the scalars, and their checks, that depend on no carry."""
        if not self._may_grow or typical(self._length) < _MANY_ITERATIONS:
            return
        nodes = self._nodes()
        known = {*self._invariant, *(node.out for node in nodes if node.op is constant)}
        mapped, computed, work = set(self._scanned), set[Value](), 0
        for node in nodes:
            op, inputs = node.op, node.inputs
            if not isinstance(op, Elementwise | View | Gather) or op in _PINNED:
                continue
            if isinstance(op, View) and known.issuperset(inputs):
                known.add(node.out)
            elif node.out.size == 1 and all(x in known or x in mapped for x in inputs):
                mapped.add(node.out)
                if not isinstance(op, View) or inputs[0] in computed:
                    computed.add(node.out)
                    work += _scalar_work(op)
        used = (x for node in nodes if node.out not in computed for x in node.inputs)
        wanted = [
            x for x in dict.fromkeys([*used, *self._next.values(), *self._rows]) if x in computed
        ]
        if work <= _STACKING_WORK * len(wanted) or not self._reserve(*wanted):
            return
        operands = [Batch(x, True) for x in self._scanned.values()]
        operands += [Batch(x, False) for x in self._invariant.values()]
        maps = Body((*self._scanned, *self._invariant), (*wanted,))
        stacks = [result.stacked(self._length) for result in batch(maps, operands, self._length)]
        moved = {value: placeholder(value.type) for value in wanted}
        self._scanned |= zip(moved.values(), decompose(stacks, set(self._node.inputs)), strict=True)
        self._replace(moved)

    def _hoist_scanned_matmuls(self) -> None:
        """Hoists `x @ w` for a scanned `x`, as when a gradient recomputes from a saved carry."""
        moved = {}
        for node in self._nodes():
            if node.op is contract and node.out.ndim == 2:
                row, weight = node.inputs
                if row in self._scanned and weight in self._invariant and self._reserve(node.out):
                    with inheriting(node.name, node.origin):
                        matmul = contract(
                            _merge_leading_axes(self._scanned[row]), self._invariant[weight]
                        )
                    moved[node.out] = parameter = placeholder(node.out.type)
                    self._scanned[parameter] = reshape_to(matmul, (self._length, *node.out.shape))
        self._replace(moved)

    def _accumulators(self, op: Op) -> dict[Value, _Accumulator]:
        """Finds the carries of the form `total += op(...)` where nothing else reads either side."""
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
                sums[total] = _Accumulator(self._carried[total], term.node, views[::-1])
        return sums

    def _sink_matmul_sums(self) -> dict[Value, _Accumulator]:
        """Removes each carry that only accumulates matmuls, and stacks their operands instead."""
        taken = {}
        for total, found in self._accumulators(contract).items():
            if found.term.out.ndim != 2 or not self._spare_bytes:
                continue
            stored = {*self._scanned, *self._rows}
            operands = _matmul_operands(found.term)
            new = [operand for operand in dict.fromkeys(operands) if operand not in stored]
            if not new or self._reserve(*new):
                taken[total] = found._replace(operands=operands)
                self._rows += new
                del self._carried[total], self._next[total]
        return taken

    def _sink_reductions(self) -> dict[Value, tuple[Value, _Accumulator]]:
        """Accumulates `total += sum(x)` elementwise, so that no iteration reduces over the batch.

        Returns, for each removed carry, the carry that replaces it and how to finish the sum.
        """
        postponed = {}
        for total, found in self._accumulators(reduce_sum).items() if self._may_grow else ():
            (term,) = found.term.inputs
            if 0 < typical(term.nbytes) <= _CACHED_BYTES:
                terms = placeholder(term.type)
                with inheriting(found.term.name, found.term.origin):
                    self._carried[terms] = broadcast(constant(0, term.dtype), term.shape)
                    self._next[terms] = add(terms, term)
                del self._carried[total], self._next[total]
                postponed[total] = terms, found
        return postponed


class _Accumulator(NamedTuple):
    """A carry that starts at `initial` and adds `term`, seen through `views`, every iteration."""

    initial: Value
    term: Node
    views: Sequence[Node]
    operands: Sequence[Value] = ()
    """For a matmul, `(left, right)` such that the term is `left.T @ right`."""

    def of_stacks(self, stacks: Mapping[Value, Value]) -> Value:
        left, right = (_merge_leading_axes(stacks[operand]) for operand in self.operands)
        with inheriting(self.term.name, self.term.origin):
            return self._finished(contract(transpose(left, (1, 0)), right))

    def of_terms(self, terms: Value) -> Value:
        with inheriting(self.term.name, self.term.origin):
            return self._finished(self.term.clone([terms]).out)

    def _finished(self, total: Value) -> Value:
        for view in self.views:
            total = view.clone([total]).out
        return add(self.initial, total)


def _matmul_operands(matmul: Node) -> tuple[Value, Value]:
    left, right = matmul.inputs
    return left.node.inputs[0] if left.node.op is transpose else transpose(left, (1, 0)), right


def _merge_leading_axes(stack: Value) -> Value:
    iterations, rows, columns = stack.shape
    return reshape_to(stack, (iterations * rows, columns))
