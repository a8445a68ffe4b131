"""Cuts an ATen graph into segments that symgrad compiles, around the nodes that are left to torch.

Views and symbolic numbers belong to no segment. Whoever needs one derives it again from its base,
so a view that leaves a segment costs no copy, and aliases what torch expects it to.
"""

from __future__ import annotations

import logging
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from symgrad import sym
from symgrad._expressions.numbers import as_number
from symgrad.ir.ops.views import inverse_permutation
from symgrad.symbol import Symbol, value_of
from symgrad.torch.aten import Unsupported
from symgrad.torch.calls import Input, Output, compiled_call
from symgrad.torch.origins import origin_of
from symgrad.torch.tensors import DTYPES, is_dense, memory_order
from symgrad.torch.translation import (
    SYMBOLIC_NUMBERS,
    Translation,
    building_symbols,
    described,
    example_of,
    tensors_in,
)

STORED_AS = "symgrad_order"
"""In a node's `meta`, an order of axes in memory that overrides the one that torch inferred."""

aten = torch.ops.aten
_log = logging.getLogger("symgrad.torch")


def compile_graph(module: Any, keeps_random: bool) -> Any:
    """An equivalent `GraphModule` that calls symgrad. It `keeps_random` operators in torch."""
    with building_symbols():
        steps = _steps(module.graph, keeps_random)
        return torch.fx.GraphModule(module, _assembled(module.graph, steps))


def translates(node: Any) -> bool:
    """Whether the node's rule takes it, as a trial shows."""
    nodes = reversed(node.graph.nodes)
    sources = {symbol: each for each in nodes for symbol in _symbols_of(example_of(each))}
    try:
        with building_symbols():
            Segment(sources).add(node)
    except Unsupported:
        return False
    return True


def is_view(node: Any) -> bool:
    node = node.args[0] if node.target is operator.getitem else node
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return is_operator and (node.target.is_view or node.target is aten._unsafe_view.default)


def is_number(node: Any) -> bool:
    return isinstance(example_of(node), (*SYMBOLIC_NUMBERS, int, float))


def _is_derived(node: Any) -> bool:
    """Whether it is a view, or a number that is not taken from data as that of `item` is."""
    reads_data = "unbacked_bindings" in node.meta or node.target is aten._local_scalar_dense.default
    return node.op == "call_function" and (is_view(node) or (is_number(node) and not reads_data))


def _bases(nodes: Iterable[Any]) -> set[Any]:
    """The nodes, with the views and numbers among them traced back to what they derive from."""
    pending, seen = [*nodes], set()
    for node in pending:
        if node not in seen and _is_derived(node):
            pending += node.all_input_nodes
        seen.add(node)
    return {node for node in seen if not _is_derived(node)}


class Segment(Translation):
    """A run of nodes that becomes one compiled function."""

    def __init__(self, sources: Mapping[Any, Any]) -> None:
        """`sources` has a node for each of torch's symbols: the number, or a tensor so long."""
        super().__init__()
        self.members: dict[Any, None] = {}
        self.inputs: dict[Any, Input] = {}
        self._sources = sources

    def add(self, node: Any) -> None:
        with origin_of(node):
            self.translate(node)
        self.members[node] = None

    def reaches(self, node: Any) -> bool:
        return not _bases(node.all_input_nodes).isdisjoint(self.members)

    def value(self, node: Any) -> Any:
        if node not in self.values and not is_number(node):
            if is_view(node):
                self._derive(node)
            else:
                self._take_tensor(node)
        return super().value(node)

    def _derive(self, view: Any) -> None:
        try:
            self.translate(view)
        except Unsupported:
            if self.reaches(view):
                raise
            self._take_tensor(view)

    def number(self, symbol: Any) -> Any:
        if symbol not in self.numbers and (source := self._sources.get(symbol)) is not None:
            if isinstance(example_of(source), torch.Tensor):
                self.value(source)
            else:
                self._take_number(source, symbol)
        return super().number(symbol)

    def _take_tensor(self, node: Any) -> None:
        if not isinstance(example := example_of(node), torch.Tensor):
            raise Unsupported("of a result of torch's")
        order = _stored_as(node)
        dims = [n if isinstance(n, int) else _dim(n) for n in example.shape]
        variable = sym.Variable(node.name, [dims[axis] for axis in order], DTYPES[example.dtype])
        self.inputs[node] = Input.of_tensor(variable, order)
        self.values[node] = _transposed(variable, inverse_permutation(order))
        self.note_lengths(example, self.values[node])

    def _take_number(self, node: Any, symbol: Any) -> None:
        """One that may be a length comes in as the length of an empty array."""
        example = example_of(node)
        if isinstance(example, torch.SymInt) and statically_known_true(example >= 0):
            variable = sym.Variable(node.name, (str(symbol), 0), "bool")
            self.inputs[node], self.numbers[symbol] = Input.of_length(variable), variable.shape[0]
        else:
            dtype = "float64" if isinstance(example, torch.SymFloat) else "int64"
            variable = sym.Variable(node.name, (), dtype)
            self.inputs[node] = Input.of_number(variable)
            self.numbers[symbol] = as_number(value_of(variable))

    def compiled(self, results: Iterable[Any]) -> Callable[..., list[Any]]:
        outputs = []
        for node in results:
            order = _stored_as(node)
            outputs.append(
                Output(_transposed(self.values[node], order), inverse_permutation(order))
            )
        return compiled_call([*self.inputs.values()], outputs)


def _stored_as(node: Any) -> list[int]:
    return node.meta.get(STORED_AS) or memory_order(example_of(node))


def _dim(size: Any) -> int | str:
    """Equal expressions get one name."""
    number: int | None = size.node.maybe_as_int()
    return str(size.node.expr) if number is None else number


def _transposed(x: Symbol, order: Sequence[int]) -> Symbol:
    return x if [*order] == sorted(order) else sym.transpose(x, order)


def _steps(graph: Any, keeps_random: bool) -> list[Any]:
    """The segments and the nodes that are left to torch, in an order that they can run in."""
    steps: list[Any] = []
    sources: dict[Any, Any] = {}
    segment = Segment(sources)
    reads_storage = any("as_strided" in str(node.target) for node in graph.nodes)
    for node in graph.nodes:
        if _is_derived(node) or node.target is operator.getitem:
            continue
        together = [node, *(user for user in node.users if user.target is operator.getitem)]
        if node.op == "call_function":
            try:
                if keeps_random and torch.Tag.nondeterministic_seeded in getattr(
                    node.target, "tags", ()
                ):
                    raise Unsupported("for fallback_random")
                if reads_storage and not all(map(is_dense, tensors_in(example_of(node)))):
                    raise Unsupported("with gaps in its storage, which as_strided may read")
                for each in together:
                    segment.add(each)
            except Unsupported as problem:
                _log.info("left to torch: %s", described(node, problem))
                if segment.reaches(node) or _writes(node):
                    steps.append(segment)
                    segment = Segment(sources)
                steps += together
        for each in together:
            for symbol in _symbols_of(example_of(each)):
                sources.setdefault(symbol, each)
    return [*steps, segment]


def _writes(node: Any) -> bool:
    """To an input of the graph, which the segment may have yet to read."""
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _symbols_of(example: Any) -> list[Any]:
    sizes = example.shape if isinstance(example, torch.Tensor) else [example]
    return [n.node.expr for n in sizes if isinstance(n, SYMBOLIC_NUMBERS) and n.node.expr.is_Symbol]


def _assembled(graph: Any, steps: list[Any]) -> Any:
    assembled, copies = torch.fx.Graph(), dict[Any, Any]()

    def copy_of(node: Any) -> Any:
        if node not in copies:
            copies[node] = assembled.node_copy(node, copy_of)
        return copies[node]

    output = graph.output_node()
    reads = (x.inputs if isinstance(x, Segment) else x.all_input_nodes for x in [*steps, output])
    needed = _bases(node for nodes in reads for node in nodes)
    for node in graph.find_nodes(op="placeholder"):
        copy_of(node)
    for step in steps:
        if not isinstance(step, Segment):
            copy_of(step)
        elif results := [node for node in step.members if node in needed]:
            call = assembled.call_function(step.compiled(results), (*map(copy_of, step.inputs),))
            for at, node in enumerate(results):
                copies[node] = assembled.call_function(operator.getitem, (call, at))
    copy_of(output)
    return assembled
