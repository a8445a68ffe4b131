"""Gradients taken inside a traced function, whose captured tensors may depend on each other.

To the graph each captured tensor is an independent argument. If `u = exp(w)` and both are captured,
the gradient for `w` must also take in that for `u`, through the nodes that recorded `u`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from symgrad.eager.backward_pass import BackwardPass, Paths, gradient_paths, is_open
from symgrad.eager.cells import Cell
from symgrad.eager.nodes import TensorNode
from symgrad.eager.tensor import Tensor
from symgrad.eager.tracing import captured
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value, toposort
from symgrad.ir.ops.conversion import cast, full_like
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.types import Ints
from symgrad.passes import forward, gradient


def gradients(
    ys: Sequence[Value],
    xs: Sequence[Value],
    seeds: Sequence[Value | None] | None = None,
    allow_unused: bool = False,
) -> list[Value]:
    """`gradient.gradients`, plus the chain rule through the tape between captured tensors."""
    seen = dict(captured())
    wanted, paths, linked = _links(ys, xs)
    if not linked:
        return gradient.gradients(ys, xs, seeds, allow_unused)

    backward_pass = _Inlined(wanted)
    direct = dict.fromkeys([*xs, *map(seen.__getitem__, linked)])
    found = dict(zip(direct, gradient.gradients(ys, [*direct], seeds, True), strict=True))
    for tensor in dict.fromkeys([*wanted, *linked]):
        backward_pass.contribute(tensor, _as_stored(found[seen[tensor]], tensor._cell))
    totals = backward_pass.run(paths) | backward_pass.settled
    for tensor, x in wanted.items():
        found[x] = cast(reshape_to(totals[tensor], x.shape), x.dtype)
    return [found[x] for x in xs]


def push_forward(
    ys: Sequence[Value], xs: Sequence[Value], tangents: Sequence[Value]
) -> list[Value]:
    """`forward.tangents`, likewise. A captured tensor's own tangent is its gradient, transposed."""
    if not (linked := [captured()[tensor] for tensor in _links(ys, xs)[2]]):
        return forward.tangents(ys, xs, tangents)
    seeds = [full_like(value, 0) for value in linked]
    moved = gradient.gradients(gradients(linked, xs, seeds, True), seeds, tangents, True)
    direct = [(x, tangent) for x, tangent in zip(xs, tangents, strict=True) if x not in set(linked)]
    return forward.tangents(
        ys, [*linked, *(x for x, _ in direct)], [*moved, *(t for _, t in direct)]
    )


def _links(
    ys: Sequence[Value], xs: Sequence[Value]
) -> tuple[dict[Tensor, Value], Paths, list[Tensor]]:
    """The captured tensors among `xs`, the tape's paths to them, and the used ones on those."""
    seen, asked = captured(), set(xs)
    wanted = {tensor: value for tensor, value in seen.items() if value in asked}
    used = {y for node in toposort(ys) for y in node.outputs} if wanted else set()
    paths = gradient_paths([t for t in seen if seen[t] in used], wanted.__contains__)
    return wanted, paths, [t for t in seen if seen[t] in used and t._parent in paths and is_open(t)]


def _as_stored(value: Value, cell: Cell) -> Value:
    return cast(reshape_to(value, cell.shape), cell.dtype)


class _Inlined(BackwardPass[Value]):
    """A backward pass that inlines each pullback into the traced graph, capturing what it reads."""

    def __init__(self, wanted: Mapping[Tensor, Value]) -> None:
        super().__init__()
        self._wanted = wanted
        self.settled: dict[Tensor, Value] = {}

    def add(self, first: Value, second: Value, like: Cell) -> Value:
        return first + second

    def cast(self, gradient: Value, like: Cell, dtype: DType) -> Value:
        return cast(gradient, dtype)

    def pull_back(
        self, node: TensorNode, seeds: Mapping[int, Value], wrt: Ints
    ) -> Mapping[int, Value]:
        pullback = node._pullback(tuple(seeds), wrt, is_final=False)
        read = node._read_by(pullback)
        node._check_unchanged(tensor._cell for tensor in read)
        operands = [*seeds.values(), *(_as_stored(x._as_value(), x._cell) for x in read)]
        results = pullback.operation.inline(operands)
        return dict(zip(pullback.gives, results, strict=True))

    def settle(self, output: Tensor, total: Value) -> None:
        if output in self._wanted:
            self.settled[output] = total
