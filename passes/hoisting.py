"""Loop-invariant code motion, and batching of matmuls and sums across iterations.

One large matmul outside the loop uses every thread and packs its weights once:

    for t: y = x[t] @ w          ->  ys = x @ w, before the loop
    for t: s += a[t].T @ b[t]    ->  s += a.T @ b, after the loop, over the rows of all iterations
    for t: s += sum(v[t])        ->  for t: terms += v[t], and then s += sum(terms)

Products with a vector are batched likewise, which reads the matrix once and not every iteration:

    for t: y = w @ f(x[t])       ->  ys = f(x) @ w.T, before the loop
    for t: s += outer(a, b)      ->  s += a.T @ b, after the loop

Scalar work that needs no carry is vectorised over the iterations:

    for t: h = g(h, exp(x[t]))   ->  es = exp(x), before the loop
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from symgrad.ir.body import Body, nested_nodes, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.arithmetic import add
from symgrad.ir.ops.barriers import barrier, milestone
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.conversion import cast, checked_index
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.products import contract
from symgrad.ir.ops.reductions import reduce_sum
from symgrad.ir.ops.sources import constant, variable
from symgrad.ir.ops.views import broadcast, reshape_to, transpose
from symgrad.ir.origin import inheriting
from symgrad.ir.primitives import (
    Control,
    Elementwise,
    Gather,
    Primitive,
    Reduction,
    Scatter,
    Source,
    View,
)
from symgrad.ir.sizes import is_symbolic, surely_at_most, typical
from symgrad.passes.batching import Batch, batch
from symgrad.passes.decompose import decompose
from symgrad.passes.thin_matmuls import is_matvec

_PINNED = variable, barrier, milestone
_GROWTH = 2  # new stacks may take this many times the memory of the loop's existing ones
_VECTOR_BYTES = 8 << 20  # and this much more, in a loop whose matvecs they would batch
_FEWEST_VECTORS = 8  # that fill a matmul's tiles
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


def _before_views(value: Value) -> Value:
    while isinstance(value.node.op, View):
        value = value.node.inputs[0]
    return value


def _position_dtypes(nodes: Sequence[Node]) -> dict[Value, DType]:
    """A narrower dtype for each scalar position. Its stack then evicts less of the table."""
    found = {}
    for node in nodes:
        if isinstance(node.op, Gather | Scatter) and surely_at_most(1, node.inputs[-1].size):
            table, position = node.inputs[0], _before_views(node.inputs[1])
            length = table.shape[node.attrs["axis"]]
            fitting = (d for d in (DType.uint16, DType.uint32) if surely_at_most(length, 2**d.bits))
            if (
                position.size == 1
                and surely_at_most(1, node.out.size)
                and (dtype := next(fitting, None))
            ):
                found[position] = dtype
    return found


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
        if may_grow and not is_symbolic(self._length) and any(map(is_matvec, self._nodes())):
            self._spare_bytes += _VECTOR_BYTES // self._length

    def improved(self) -> list[Value]:
        self._hoist_invariants()
        self._hoist_scanned_matmuls()
        initial, row_count = dict(self._carried), len(self._rows)
        sums = self._sink_matmul_sums()
        rows = [*self._rows]  # as the sums know them, before they are rewritten
        self._hoist_matvecs()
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
        stacked = dict(zip(rows, stacks, strict=True)) | self._scanned
        for total, terms in sums.items():
            finals[total] = initial[total]
            for term in terms:
                finals[total] = term.add_stacked(finals[total], stacked)
        for total, (partial, term) in postponed.items():
            finals[total] = term.add_reduced(initial[total], finals[partial])
        return [*(finals[parameter] for parameter in initial), *stacks[:row_count]]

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
                    outside.update(zip(node.outputs, node.clone(operands).outputs, strict=True))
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
        computed = [y for x in nodes if not isinstance(x.op, View | Source) for y in x.outputs]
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
        needed = (x for x in (*used, *self._next.values(), *self._rows) if x in computed)
        wanted = [*dict.fromkeys(map(_before_views, needed))]
        if work > _STACKING_WORK * len(wanted) and self._reserve(*wanted):
            self._hoist_maps(wanted)

    def _hoist_matvecs(self) -> None:
        """Hoists the products of an invariant matrix with a vector that depends on no carry."""
        if not self._may_grow or typical(self._length) < _FEWEST_VECTORS:
            return
        nodes = self._nodes()
        outside = self._outside(nodes)
        mapped, needed = {*self._scanned, *outside}, set[Node]()
        for node in nodes:
            op, inputs = node.op, node.inputs
            is_batched = is_matvec(node) and not outside.keys().isdisjoint(inputs)
            is_plain = isinstance(op, Elementwise | View | Reduction) and op not in _PINNED
            if not (is_batched or is_plain) or not mapped.issuperset(inputs):
                continue
            mapped.add(node.out)
            if is_batched:
                # Whatever leads to it is stacked too, if only for a moment.
                sources = toposort([node.out], boundary={*self._scanned, *outside})
                new = {n for n in sources if not isinstance(n.op, View)} - needed
                if self._reserve(*(n.out for n in new)):
                    needed |= new
        if wanted := [node.out for node in nodes if node in needed and is_matvec(node)]:
            self._hoist_maps(wanted)

    def _hoist_maps(self, wanted: Sequence[Value]) -> None:
        """Computes values that depend on no carry for all iterations at once, and scans them."""
        operands = [Batch(x, True) for x in self._scanned.values()]
        operands += [Batch(x, False) for x in self._invariant.values()]
        narrow = _position_dtypes(self._nodes())
        stored = [cast(value, narrow[value]) if value in narrow else value for value in wanted]
        maps = Body((*self._scanned, *self._invariant), (*stored,))
        stacks = [result.stacked(self._length) for result in batch(maps, operands, self._length)]
        rows = [placeholder(value.type) for value in stored]
        self._scanned |= zip(rows, decompose(stacks, set(self._node.inputs)), strict=True)
        pairs = zip(wanted, rows, strict=True)
        self._replace({x: cast(row, x.dtype) if x in narrow else row for x, row in pairs})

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

    def _accumulators(self, op: Op) -> dict[Value, list[_Term]]:
        """Finds the carries `total += op(...) + op(...) ...` where nothing else reads any part."""
        results = [*self._next.values(), *self._rows]
        uses = Counter([*results, *(value for node in self._nodes() for value in node.inputs)])

        def terms_of(total: Value) -> Iterator[_Term]:
            pending = [_Term(total.node, [])]
            while pending:
                node, views, _ = term = pending.pop()
                is_private = uses[node.outputs[0]] == 1
                if is_private and node.op in (transpose, reshape_to):
                    pending.append(_Term(node.inputs[0].node, [node, *views]))
                elif is_private and node.op is add and len({x.shape for x in node.inputs}) == 1:
                    pending += (_Term(x.node, views) for x in reversed(node.inputs))
                else:
                    yield term

        sums = {}
        for total, following in self._next.items():
            if following.node.op is not add or not uses[total] == uses[following] == 1:
                continue
            first, rest = following.node.inputs
            terms = [*terms_of(rest)] if first is total else []
            if terms and all(term.node.op is op and uses[term.node.out] == 1 for term in terms):
                sums[total] = terms
        return sums

    def _sink_matmul_sums(self) -> dict[Value, list[_Term]]:
        """Removes each carry that only accumulates matmuls, and stacks their operands instead."""
        taken = {}
        for total, terms in self._accumulators(contract).items():
            if any(term.node.out.ndim != 2 for term in terms) or not self._spare_bytes:
                continue
            terms = [term._replace(operands=_matmul_operands(term.node)) for term in terms]
            stored = {*self._scanned, *self._rows}
            operands = dict.fromkeys(operand for term in terms for operand in term.operands)
            new = [operand for operand in operands if operand not in stored]
            if not new or self._reserve(*new):
                taken[total] = terms
                self._rows += new
                del self._carried[total], self._next[total]
        return taken

    def _sink_reductions(self) -> dict[Value, tuple[Value, _Term]]:
        """Accumulates `total += sum(x)` elementwise, so that no iteration reduces over the batch.

        Returns, for each removed carry, the carry that replaces it and how to finish the sum.
        """
        postponed = {}
        for total, terms in self._accumulators(reduce_sum).items() if self._may_grow else ():
            reduction = terms[0].node
            (operand,) = reduction.inputs
            if len(terms) == 1 and 0 < typical(operand.nbytes) <= _CACHED_BYTES:
                partial = placeholder(operand.type)
                with inheriting(reduction.name, reduction.origin):
                    self._carried[partial] = broadcast(constant(0, operand.dtype), operand.shape)
                    self._next[partial] = add(partial, operand)
                del self._carried[total], self._next[total]
                postponed[total] = partial, terms[0]
        return postponed


class _Term(NamedTuple):
    """What every iteration adds to a carry: the result of `node`, seen through `views`."""

    node: Node
    views: Sequence[Node]
    operands: Sequence[Value] = ()
    """For a matmul, `(left, right)` such that the term is `left.T @ right`."""

    def add_stacked(self, total: Value, stacks: Mapping[Value, Value]) -> Value:
        left, right = (_merge_leading_axes(stacks[operand]) for operand in self.operands)
        with inheriting(self.node.name, self.node.origin):
            return self._add(total, contract(transpose(left, (1, 0)), right))

    def add_reduced(self, total: Value, partial: Value) -> Value:
        with inheriting(self.node.name, self.node.origin):
            return self._add(total, self.node.clone([partial]).out)

    def _add(self, total: Value, summed: Value) -> Value:
        for view in self.views:
            summed = view.clone([summed]).out
        return add(total, summed)


def _matmul_operands(matmul: Node) -> tuple[Value, Value]:
    left, right = matmul.inputs
    return left.node.inputs[0] if left.node.op is transpose else transpose(left, (1, 0)), right


def _merge_leading_axes(stack: Value) -> Value:
    iterations, rows, columns = stack.shape
    return reshape_to(stack, (iterations * rows, columns))
