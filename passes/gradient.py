"""Reverse-mode differentiation, from graph to graph.

The pass reads no shape and no dtype, so its result serves for any that the graph is later given.
It owns what all rules would otherwise repeat: accumulation, unbroadcasting, and structural zeros.

A complex number counts as its two parts, so its gradient is `dL/dx + 1j * dL/dy`. The rules need
not know: `chain` conjugates the slope, and `collapse_sum` gives a real operand the real part.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.conversion import ensure_like, ones_like, zeros_like
from symgrad.ir.ops.deferred import Application, vjp
from symgrad.ir.ops.kinks import power_of_norm
from symgrad.ir.ops.reductions import collapse_sum
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.origin import Phase, inheriting, suffixed
from symgrad.passes.extents import Extents


class NoGradientError(GraphError):
    """The gradient would have to pass through an operator that has none."""


def gradients(
    ys: Sequence[Value],
    xs: Sequence[Value],
    seeds: Sequence[Value | None] | None = None,
    allow_unused: bool = False,
) -> list[Value]:
    """The gradient of `sum(seed * y)`, over all of `ys`, for each of `xs`. No seed means ones."""
    if seeds is not None and len(seeds) != len(ys):
        raise GraphError(f"{len(seeds)} gradients were given for {len(ys)} outputs")
    nodes = toposort(ys)
    if not allow_unused:
        used = set(ys).union(*(node.inputs for node in nodes))
        for x in xs:
            if x not in used:
                problem = f"the outputs do not depend on {x.node.name!r}; allow_unused=True gives 0"
                raise graph_error(problem, x.node.origin)
    cotangents = []
    for y, seed in zip(ys, seeds or [None] * len(ys), strict=True):
        with building_derivative(suffixed(y.node.name, "_head"), y.node):
            cotangents.append(ones_like(y) if seed is None else ensure_like(seed, y))
    return Backpropagation(nodes, ys, cotangents).gradients(xs)


def building_derivative(name: str, forward: Node) -> inheriting:
    """A block whose new nodes have this name, and the origin of `forward` in the backward phase."""
    return inheriting(name, forward.origin.in_phase(Phase.backward))


class Backpropagation:
    """Backpropagation: visits nodes in reverse topological order, summing cotangents."""

    def __init__(self, nodes: list[Node], ys: Sequence[Value], cotangents: Sequence[Value]) -> None:
        self._nodes, self._ys = nodes, set(ys)
        self._contributions: defaultdict[Value, list[Value]] = defaultdict(list)
        self._zero_sums: set[Value] = set()
        self._extents = Extents(nodes)
        for y, cotangent in zip(ys, cotangents, strict=True):
            self._contributions[y].append(cotangent)

    def gradients(self, xs: Sequence[Value]) -> list[Value]:
        wanted, active = set(xs), set(xs)
        for node in self._nodes:
            if inputs_taking_gradient(node, active):
                active.update(node.outputs)
        for node in reversed(self._nodes):
            self._pull_back(node, active, wanted)
        return [self._total_or_zero(x) for x in xs]

    def _is_zero(self, g: Value) -> bool:
        return g.node.op is zeros_like or g in self._zero_sums

    def _total(self, value: Value) -> Value | None:
        parts = self._contributions[value]
        if len(parts) > 1:
            with building_derivative("grad_sum", value.node):
                total = elemwise_sum(parts)
            if all(map(self._is_zero, parts)):
                self._zero_sums.add(total)
            parts[:] = [total]
        return parts[0] if parts else None

    def _total_or_zero(self, x: Value) -> Value:
        total = self._total(x)
        with building_derivative(suffixed(x.node.name, "_grad"), x.node):
            return zeros_like(x) if total is None else total

    def _pull_back(self, node: Node, active: Container[Value], wanted: set[Value]) -> None:
        if not (wrt := inputs_taking_gradient(node, active)):
            return
        incoming = {y.index: g for y in node.outputs if (g := self._total(y)) is not None}
        if not incoming:
            return
        name = suffixed(node.name, "_grad")
        with building_derivative(name, node):
            if wanted.isdisjoint(node.inputs) and self._pull_back_past_kink(node, incoming):
                return
            found = self._input_gradients(node, incoming, wrt)
        for index, g in found.items():
            if g.node.name is name and len(g.node.outputs) == 1:
                g = g.node.clone(name=suffixed(name, f"_{index}")).out
            self._contributions[node.inputs[index]].append(g)

    def _pull_back_past_kink(self, node: Node, incoming: dict[int, Value]) -> bool:
        """Differentiates `norm(x) ** p` as `squared_norm(x) ** (p / 2)`, which is smooth at 0.

        Returns whether the node matched that pattern.
        """
        if (power := power_of_norm(node)) is None or self._is_zero(g := incoming[0]):
            return False
        data, square, g = power.data, power.square, power.times_slope(g)
        backward_pass = Backpropagation(toposort([square], boundary={data}), [square], [g])
        self._contributions[data] += backward_pass.gradients([data])
        return True

    def _input_gradients(
        self, node: Node, incoming: dict[int, Value], wrt: list[int]
    ) -> dict[int, Value]:
        if all(map(self._is_zero, incoming.values())):
            return {index: zeros_like(node.inputs[index]) for index in wrt}
        if not node.op.differentiable:
            require_locally_constant(
                node, incoming, is_result=not self._ys.isdisjoint(node.outputs)
            )
            return {}
        rules = node.op.gradients
        if rules is not None and not any(rules[node.roles[index]].typed for index in wrt):
            return apply_rules(node, incoming, wrt, self._extents.are_alike)
        arguments = {
            "operands": [*incoming.values(), *node.inputs],
            "of": Application(node.op, node.roles, node.attrs),
            "wrt": wrt,
            "seeded": incoming,
        }
        return dict(zip(wrt, vjp.build(arguments).outputs, strict=True))


def require_locally_constant(node: Node, outputs: Iterable[int], is_result: bool = False) -> None:
    """Refuses an operator with no derivative, unless it gives a mask or an index to another."""
    dtypes = (node.outputs[index].type.dtype for index in outputs)
    if is_result or not all(dtype and not dtype.is_float for dtype in dtypes):
        problem = f"{node.op.name} has no gradient{node.op.gradient_advice}"
        raise NoGradientError(*graph_error(problem, node.origin).args)


def inputs_taking_gradient(node: Node, active: Container[Value]) -> list[int]:
    rules = node.op.gradients
    return [
        index
        for index, (value, role) in enumerate(zip(node.inputs, node.roles, strict=True))
        if value in active
        and (node.op.takes_gradient(node.attrs, index) if rules is None else role in rules)
    ]


def apply_rules(
    node: Node,
    cotangents: Mapping[int, Value],
    wrt: Sequence[int],
    are_alike: Callable[[Value, Value], bool] = lambda x, y: False,
) -> dict[int, Value]:
    """Runs an operator's per-input gradient rules, and undoes broadcasting and promotion.

    Such an operator has one differentiable output, its first. Returns cotangents by input position.
    """
    assert node.op.gradients is not None
    g = cotangents[0]
    signature = node.op.signature
    args, kwargs = signature.arrange(node.inputs, node.roles, node.attrs)
    # An input whose fellow operands are all real scalar literals was not broadcast or promoted.
    tensors = sum(
        x.literal is None or x.literal.ndim > 0 or x.dtype.is_complex for x in node.inputs
    )
    found = {}
    for index in wrt:
        which = {"index": index} if signature.variadic else {}
        result = node.op.gradients[node.roles[index]].rule(g, node.out, *args, **kwargs, **which)
        if result is not None:
            x = node.inputs[index]
            stretched = node.op.broadcasts and tensors > (x.literal is None)
            stretched = stretched and not are_alike(x, node.out)
            found[index] = collapse_sum(result, x) if stretched else result
    return found
