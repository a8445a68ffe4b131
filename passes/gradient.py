"""Reverse-mode differentiation, from graph to graph.

The pass reads no shape and no dtype, so its result serves for any that the graph is later given.
It owns what all rules would otherwise repeat: accumulation, unbroadcasting, and structural zeros.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.op import graph_error
from symgrad.ir.ops.arithmetic import chain, copy
from symgrad.ir.ops.conversion import cast, ensure_like, ones_like, zeros_like
from symgrad.ir.ops.deferred import Application, vjp
from symgrad.ir.ops.kinks import exponent_of
from symgrad.ir.ops.logic import isinf, where
from symgrad.ir.ops.reductions import collapse_sum
from symgrad.ir.ops.strict import elemwise_sum
from symgrad.ir.origin import Phase, inheriting, suffixed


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
        with _building_gradient(suffixed(y.node.name, "_head"), y.node):
            cotangents.append(ones_like(y) if seed is None else ensure_like(seed, y))
    return _Backpropagation(nodes, ys, cotangents).gradients(xs)


def _building_gradient(name: str, forward: Node) -> inheriting:
    """A block whose new nodes have this name, and the origin of `forward` in the backward phase."""
    return inheriting(name, forward.origin.in_phase(Phase.backward))


class _Backpropagation:
    """Backpropagation: visits nodes in reverse topological order, summing cotangents."""

    def __init__(self, nodes: list[Node], ys: Sequence[Value], cotangents: Sequence[Value]) -> None:
        self._nodes, self._ys = nodes, set(ys)
        self._contributions: defaultdict[Value, list[Value]] = defaultdict(list)
        self._zero_sums: set[Value] = set()
        for y, cotangent in zip(ys, cotangents, strict=True):
            self._contributions[y].append(cotangent)

    def gradients(self, xs: Sequence[Value]) -> list[Value]:
        wanted, active = set(xs), set(xs)
        for node in self._nodes:
            if _inputs_taking_gradient(node, active):
                active.update(node.outputs)
        for node in reversed(self._nodes):
            self._pull_back(node, active, wanted)
        return [self._total_or_zero(x) for x in xs]

    def _is_zero(self, g: Value) -> bool:
        return g.node.op is zeros_like or g in self._zero_sums

    def _total(self, value: Value) -> Value | None:
        parts = self._contributions[value]
        if len(parts) > 1:
            with _building_gradient("grad_sum", value.node):
                total = elemwise_sum(parts)
            if all(map(self._is_zero, parts)):
                self._zero_sums.add(total)
            parts[:] = [total]
        return parts[0] if parts else None

    def _total_or_zero(self, x: Value) -> Value:
        total = self._total(x)
        with _building_gradient(suffixed(x.node.name, "_grad"), x.node):
            return zeros_like(x) if total is None else total

    def _pull_back(self, node: Node, active: Container[Value], wanted: set[Value]) -> None:
        if not (wrt := _inputs_taking_gradient(node, active)):
            return
        incoming = {y.index: g for y in node.outputs if (g := self._total(y)) is not None}
        if not incoming:
            return
        name = suffixed(node.name, "_grad")
        with _building_gradient(name, node):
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
        norm = node.inputs[0]
        op, attrs = norm.node.op, norm.node.attrs
        if op.squared is None or (exponent := exponent_of(node)) is None:
            return False
        (data,), g = norm.node.inputs, incoming[0]
        if self._is_zero(g) or (data.type.dtype and not data.dtype.is_float):
            return False
        if (square := op.squared(data, **attrs)) is None:
            return False
        if exponent > 2:
            g = where(isinf(g), g, chain(g, exponent / 2 * norm ** (exponent - 2)))
        backward_pass = _Backpropagation(toposort([square], boundary={data}), [square], [g])
        self._contributions[data] += backward_pass.gradients([data])
        return True

    def _input_gradients(
        self, node: Node, incoming: dict[int, Value], wrt: list[int]
    ) -> dict[int, Value]:
        if all(map(self._is_zero, incoming.values())):
            return {index: zeros_like(node.inputs[index]) for index in wrt}
        if not node.op.differentiable:
            dtypes = [node.outputs[index].type.dtype for index in incoming]
            if all(d and not d.is_float for d in dtypes) and self._ys.isdisjoint(node.outputs):
                return {}  # a mask or an index inside a larger expression is locally constant
            problem = f"{node.op.name} has no gradient{node.op.gradient_advice}"
            raise NoGradientError(*graph_error(problem, node.origin).args)
        rules = node.op.gradients
        if rules is not None and not any(rules[node.roles[index]].typed for index in wrt):
            return _apply_rules(node, incoming, wrt)
        arguments = {
            "operands": [*incoming.values(), *node.inputs],
            "of": Application(node.op, node.roles, node.attrs),
            "wrt": wrt,
            "seeded": incoming,
        }
        return dict(zip(wrt, vjp.build(arguments).outputs, strict=True))


def _inputs_taking_gradient(node: Node, active: Container[Value]) -> list[int]:
    rules = node.op.gradients
    return [
        index
        for index, (value, role) in enumerate(zip(node.inputs, node.roles, strict=True))
        if value in active
        and (node.op.takes_gradient(node.attrs, index) if rules is None else role in rules)
    ]


def _apply_rules(
    node: Node, cotangents: Mapping[int, Value], wrt: Sequence[int]
) -> dict[int, Value]:
    """Runs an operator's per-input gradient rules, and sums away broadcasting.

    Such an operator has one differentiable output, its first. Returns cotangents by input position.
    """
    assert node.op.gradients is not None
    g = cotangents[0]
    signature = node.op.signature
    args, kwargs = signature.arrange(node.inputs, node.roles, node.attrs)
    # An input whose fellow operands are all scalar literals was not broadcast.
    tensors = sum(value.literal is None or value.literal.ndim > 0 for value in node.inputs)
    found = {}
    for index in wrt:
        which = {"index": index} if signature.variadic else {}
        result = node.op.gradients[node.roles[index]].rule(g, node.out, *args, **kwargs, **which)
        if result is not None:
            x = node.inputs[index]
            stretched = node.op.broadcasts and tensors > (x.literal is None)
            found[index] = collapse_sum(result, x) if stretched else result
    return found


def expand_vjp(deferred: Node, zeros: Container[Value] = ()) -> list[Value]:
    """Expands a deferred `vjp` node into its operator's gradient, now that types are known.

    Returns a cotangent for each input in `wrt`. Seeds in `zeros` are structural zeros, and are
    skipped.
    """
    op, roles, attrs = deferred.attrs["of"]
    wrt, seeded = deferred.attrs["wrt"], deferred.attrs["seeded"]
    operands = deferred.inputs[len(seeded) :]
    # Copies tell apart inputs that are the same value, or that depend on one another.
    inputs = tuple(copy(x) if index in wrt else x for index, x in enumerate(operands))
    node = op.node(inputs, roles, attrs, deferred.name, deferred.origin)
    cotangents = {}
    for index, g in zip(seeded, deferred.inputs, strict=False):
        dtype = node.outputs[index].dtype
        passes = dtype.is_float or not g.dtype.is_float  # none does from a float into an integer
        if passes and g not in zeros:
            cotangents[index] = _in_dtype(g, dtype)
    xs = [inputs[index] for index in wrt]
    if op.pullback or op.gradients is not None:
        found = (op.pullback or _apply_rules)(node, cotangents, wrt) if cotangents else {}
        results = [found[i] if i in found else zeros_like(inputs[i]) for i in wrt]
    else:
        outputs = expand(node)
        ys = [copy(outputs[index]) for index in cotangents]
        nodes = toposort(ys, boundary={*deferred.inputs, *inputs})
        results = _Backpropagation(nodes, ys, list(cotangents.values())).gradients(xs)
    if op is vjp and all(g in zeros for g in operands[: len(attrs["seeded"])]):
        # A vjp is linear in its seeds. If those are zero, so is its gradient for other operands.
        moved = [index < len(attrs["seeded"]) for index in wrt]
        results = [g if m else zeros_like(x) for g, x, m in zip(results, xs, moved, strict=True)]
    return [_in_dtype(g, y.dtype) for g, y in zip(results, deferred.outputs, strict=True)]


def _in_dtype(g: Value, dtype: DType) -> Value:
    return g if g.type.dtype is dtype and g.literal is None else cast(g, dtype)


def expand(node: Node, zeros: Container[Value] = ()) -> Sequence[Value]:
    """Expands a typed composite node by one level. `zeros` holds known structural zeros."""
    try:
        return expand_vjp(node, zeros) if node.op is vjp else node.op.invoke(node, node.inputs)
    except TypeMismatch as mismatch:
        raise node.op.error_for(mismatch, node.origin, node.roles, node.inputs) from None
