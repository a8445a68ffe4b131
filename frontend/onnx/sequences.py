"""Rewrites sequences and optionals into plain tensors, by scalar replacement of aggregates.

A sequence is tracked as a tuple of parts: single tensors, and runs of chunks whose number follows
from a shape. An optional is its element, or is known to be absent. Only what reads one emits nodes.

    s = SequenceConstruct(a, b); y = SequenceAt(s, 1)    ->  y = Identity(b)
    s = Loop(n, SequenceEmpty()) { s = Insert(s, x) }    ->  stack = Loop(n) { yield x }

A short loop of a constant count is unrolled, so that its body may do anything to a sequence.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.onnx.files import graphs_in, with_inferred_types
from symgrad.onnx.ops.registry import DTYPES
from symgrad.onnx.scopes import tensor_type
from symgrad.onnx.tensors import Tensors

_MOST_UNROLLED_ITERATIONS = 64
_FOLDED: dict[str, Callable[..., Any]] = {"Add": np.add, "Sub": np.subtract, "Not": np.logical_not}


class Untracked(Exception):
    """Names a use of a sequence or an optional that has no rewriting."""


class _Chunks(NamedTuple):
    """The pieces of `size`, or else of 1, along an axis. By default, the rows of a stack."""

    data: str
    size: str = ""
    axis: int = 0
    keepdims: int = 0


@dataclass(eq=False)
class _Earlier:
    """What a sequence held before this iteration of a loop, which its body cannot read."""


_Parts: TypeAlias = tuple[str | _Chunks | _Earlier, ...]
_Handler: TypeAlias = Callable[..., None]
_HANDLERS: dict[str, _Handler] = {}


def _rewrites(kind: str) -> Callable[[_Handler], _Handler]:
    """Registers a method that takes a node's output names, its input names and its attributes."""
    return functools.partial(_HANDLERS.setdefault, kind)


def is_rewritten(kind: str) -> bool:
    return kind in _HANDLERS and ("Sequence" in kind or "Optional" in kind)


def without_sequences(model: onnx.ModelProto, tensors: Tensors) -> onnx.ModelProto:
    """Consumes a model with inferred types, of whose inputs none is a sequence or an optional."""
    graph = model.graph
    if not any(is_rewritten(node.op_type) for inner in graphs_in(graph) for node in inner.node):
        return model
    rewriter = _Rewriter(graph, tensors)
    rewriter.rewrite(graph.node)
    rewriter.finish([rewriter.tensor(y.name, "an output of the model") for y in graph.output])
    return with_inferred_types(model)


class _Rewriter:
    """Rewrites one graph, and sees what is known of the graphs around it."""

    def __init__(self, graph: onnx.GraphProto, tensors: Tensors, outer: _Rewriter | None = None):
        self._graph, self._tensors = graph, tensors
        self._nodes: list[onnx.NodeProto] = []
        self._serials: Iterator[int] = outer._serials if outer else itertools.count()
        self._held: ChainMap[str, _Parts | None] = outer._held.new_child() if outer else ChainMap()
        """The parts of each sequence, and `None` for each absent optional."""
        self._known: ChainMap[str, Array] = outer._known.new_child() if outer else ChainMap()
        """The integers and bools of one element that are constants."""
        self._types: ChainMap[str, onnx.TypeProto] = (
            outer._types.new_child() if outer else ChainMap()
        )
        self._note_types(graph)
        for tensor in graph.initializer:
            self._note_constant(tensor.name, tensor)

    def rewrite(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for node in nodes:
            handler = _HANDLERS.get(node.op_type) if node.domain in ("", "ai.onnx") else None
            if handler is None:
                self._keep(node)
                continue
            try:
                attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
                handler(self, [*node.output], *node.input, **attributes)
            except (TypeError, ValueError, IndexError) as problem:
                raise InputError(f"the model is damaged: {node.op_type}: {problem}") from None

    def finish(self, outputs: Sequence[str]) -> onnx.GraphProto:
        """Puts the new nodes and these outputs into the graph."""
        graph, own = self._graph, self._types.maps[0]
        defined = {name for node in self._nodes for name in node.output}
        described = [*map(self._described, sorted(defined & own.keys() - {*outputs}))]
        listed: Any = (
            [self._described(x.name) for x in graph.input],
            [*map(self._described, outputs)],
        )
        fields: Any = graph.node, graph.value_info, graph.input, graph.output
        for field, items in zip(fields, (self._nodes, described, *listed), strict=True):
            del field[:]
            field.extend(items)
        return graph

    def tensor(self, name: str, use: str) -> str:
        if name in self._held:
            kind = "optional" if self._held[name] is None else "sequence"
            raise Untracked(f"values of type {kind} as {use}")
        return name

    # What is known of values

    def _note_types(self, graph: onnx.GraphProto) -> None:
        for value in (*graph.input, *graph.value_info, *graph.output):
            if value.type.HasField("tensor_type"):
                self._types[value.name] = onnx.TypeProto(tensor_type=value.type.tensor_type)

    def _note_constant(self, name: str, tensor: onnx.TensorProto) -> None:
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        dtype = DTYPES.get(tensor.data_type)
        if dtype and not dtype.is_float and math.prod(tensor.dims) == 1:
            self._known[name] = self._tensors.read(tensor)

    def _described(self, name: str) -> onnx.ValueInfoProto:
        return onnx.ValueInfoProto(name=name, type=self._types.get(name))

    def _integer(self, name: str) -> int | None:
        return int(self._known[name].item()) if name in self._known else None

    def _shape(self, name: str) -> Any:
        return tensor_type(self._types[name]).shape if name in self._types else None

    def _parts(self, name: str) -> _Parts:
        if (parts := self._held.get(name)) is None:
            raise ValueError(f"{name!r} is not a sequence")
        return parts

    def _elements(self, name: str, use: str) -> list[str]:
        """The tensors of a sequence, for a `use` that needs their number."""
        if not _is_listed(parts := self._parts(name)):
            raise Untracked(f"{use} a sequence whose length is not a constant")
        return [*map(str, parts)]

    # Emission

    def _fresh(self) -> str:
        return f"sequence:{next(self._serials)}"

    def _emit(self, kind: str, *inputs: str, to: str = "", **attributes: Any) -> str:
        self._keep(helper.make_node(kind, inputs, [to := to or self._fresh()], **attributes))
        return to

    def _constant(self, number: int | list[int], to: str = "") -> str:
        return self._emit("Constant", to=to, value=numpy_helper.from_array(np.array(number)))

    def _keep(self, node: onnx.NodeProto) -> None:
        """Emits a node over tensors, and folds it if it may give a position or a condition."""
        for name in node.input:
            self.tensor(name, f"an input of {node.op_type}")
        kept = onnx.NodeProto()
        kept.CopyFrom(node)
        for graph in (a.g for a in kept.attribute if a.HasField("g")):
            inner = self._inside(graph)
            inner.finish(
                [inner.tensor(y.name, f"a result of {node.op_type}") for y in graph.output]
            )
        self._nodes.append(kept)
        known = [self._known[name] for name in node.input if name in self._known]
        if len(node.output) != 1 or len(known) < len(node.input):
            return
        match node.op_type, known, [(a.name, a) for a in node.attribute]:
            case "Constant", _, [("value", value)]:
                self._note_constant(node.output[0], value.t)
            case "Constant", _, [("value_int", value)]:
                self._known[node.output[0]] = np.array(value.i)
            case "Identity", [array], _:
                self._known[node.output[0]] = array
            case "Cast", [array], [("to", to)] if to.i == onnx.TensorProto.BOOL:
                self._known[node.output[0]] = array.astype(bool)
            case ("Add" | "Sub", [_, _], _) | ("Not", [_], _) if not node.domain:
                self._known[node.output[0]] = np.asarray(_FOLDED[node.op_type](*known))

    def _inside(self, graph: onnx.GraphProto, held: Mapping[str, _Parts] = {}) -> _Rewriter:
        inner = _Rewriter(graph, self._tensors, self)
        inner._held.update(held)
        inner.rewrite(graph.node)
        return inner

    def _inlined(self, graph: onnx.GraphProto, arguments: Sequence[str]) -> list[str]:
        graph = _renamed(graph, f":{next(self._serials)}")
        self._note_types(graph)
        for tensor in graph.initializer:
            self._emit("Constant", to=tensor.name, value=tensor)
        for sparse in graph.sparse_initializer:
            self._emit("Constant", to=sparse.values.name, sparse_value=sparse)
        self._bind([formal.name for formal in graph.input], arguments)
        self.rewrite(graph.node)
        return [y.name for y in graph.output]

    def _bind(self, names: Sequence[str], values: Sequence[str]) -> None:
        for name, value in zip(names, values, strict=True):
            if value in self._held:
                self._held[name] = self._held[value]
            elif name:
                self._emit("Identity", value, to=name)

    def _joined(self, stacks: Sequence[str], axis: int = 0) -> str:
        return stacks[0] if len(stacks) == 1 else self._emit("Concat", *stacks, axis=axis)

    def _stacked(self, parts: _Parts) -> str:
        if not parts:
            raise Untracked("an empty sequence where its elements' shape is needed")
        stacks = []
        for part in _readable(parts):
            if isinstance(part, str):
                stacks.append(self._emit("Unsqueeze", part, self._constant([0])))
            elif part == _Chunks(part.data):
                stacks.append(part.data)
            else:
                how: Any = {"axis": part.axis, "keepdims": part.keepdims}
                stacks.append(self._emit("Sequence.stack_chunks", part.data, part.size, **how))
        return self._joined(stacks)

    def _length(self, parts: _Parts) -> str:
        total = self._constant(sum(isinstance(part, str) for part in parts))
        for part in _readable(parts):
            if isinstance(part, _Chunks):
                count = self._emit("Sequence.count_chunks", part.data, part.size, axis=part.axis)
                total = self._emit("Add", total, count)
        return total

    # Optionals

    @_rewrites("Identity")
    @_rewrites("OptionalGetElement")
    def _identity(self, outputs: list[str], value: str) -> None:
        self._bind(outputs, [value])

    @_rewrites("Optional")
    def _optional(self, outputs: list[str], value: str = "", type: Any = None) -> None:
        if value:
            self._bind(outputs, [value])
        else:
            self._held[outputs[0]] = None

    @_rewrites("OptionalHasElement")
    def _has_element(self, outputs: list[str], value: str = "") -> None:
        self._constant(bool(value) and self._held.get(value, ()) is not None, outputs[0])

    # Sequences

    @_rewrites("SequenceEmpty")
    @_rewrites("SequenceConstruct")
    def _construct(self, outputs: list[str], *elements: str, dtype: int = 1) -> None:
        self._held[outputs[0]] = tuple(self.tensor(x, "an element") for x in elements)

    @_rewrites("SplitToSequence")
    def _split(
        self, outputs: list[str], data: str, split: str = "", axis: int = 0, keepdims: int = 1
    ) -> None:
        match self._shape(split) if split else ():
            # The standard ignores `keepdims` beside a size. onnxruntime heeds it beside a size of
            # 1, and PyTorch exports `unbind` so.
            case () if not split or self._integer(split) == 1:
                self._held[outputs[0]] = (_Chunks(data, "", axis, keepdims),)
            case ():
                self._held[outputs[0]] = (_Chunks(data, split, axis, 1),)
            case (int(count),):
                self._held[outputs[0]] = pieces = tuple(self._fresh() for _ in range(count))
                self._keep(helper.make_node("Split", [data, split], pieces, axis=axis))
            case _:
                raise Untracked("SplitToSequence with sizes whose number is not a constant")

    @_rewrites("SequenceLength")
    def _sequence_length(self, outputs: list[str], sequence: str) -> None:
        self._bind(outputs, [self._length(self._parts(sequence))])

    def _index(self, position: str, count: int, kind: str, ends: int = 0) -> int:
        if (at := self._integer(position)) is None:
            raise Untracked(f"{kind} with a position that is not a constant")
        if not -count <= at < count + ends:
            raise ValueError(f"position {at} is out of range for {count} tensors")
        return at + count if at < 0 else at

    @_rewrites("SequenceInsert")
    def _insert(self, outputs: list[str], sequence: str, new: str, position: str = "") -> None:
        parts, at = self._parts(sequence), 0
        if not position:
            at = len(parts)
        elif self._integer(position) != 0:
            count = len(self._elements(sequence, "SequenceInsert within"))
            at = self._index(position, count, "SequenceInsert", ends=1)
        self._held[outputs[0]] = (*parts[:at], self.tensor(new, "an element"), *parts[at:])

    @_rewrites("SequenceErase")
    def _erase(self, outputs: list[str], sequence: str, position: str = "") -> None:
        elements = self._elements(sequence, "SequenceErase from")
        del elements[self._index(position, len(elements), "SequenceErase") if position else -1]
        self._held[outputs[0]] = (*elements,)

    @_rewrites("SequenceAt")
    def _at(self, outputs: list[str], sequence: str, position: str) -> None:
        parts, at = self._parts(sequence), self._integer(position)
        passed = () if at is None else parts[: at + 1] if at >= 0 else parts[at:]
        match parts:
            case _ if at is not None and -len(parts) <= at < len(parts) and _is_listed(passed):
                self._bind(outputs, [str(parts[at])])
            case (_Chunks(data, size, axis),) if size:
                self._emit("Sequence.pick_chunk", position, data, size, to=outputs[0], axis=axis)
            case _ if _is_listed(parts) and not self._are_alike([*map(str, parts)]):
                self._emit("Sequence.pick", position, *map(str, parts), to=outputs[0])
            case _:
                self._emit("Gather", self._stacked(parts), position, to=outputs[0])

    def _are_alike(self, elements: Sequence[str]) -> bool:
        shapes = {*map(self._shape, elements)}
        return len(shapes) == 1 and all(shape is not None and None not in shape for shape in shapes)

    @_rewrites("ConcatFromSequence")
    def _concat(self, outputs: list[str], sequence: str, *, axis: int, new_axis: int = 0) -> None:
        pieces = []
        for part in _readable(self._parts(sequence)):
            if not new_axis and isinstance(part, str):
                pieces.append(part)
            elif not new_axis and isinstance(part, _Chunks) and part[2:] == (axis, 1):
                pieces.append(part.data)
            else:
                stack = self._stacked((part,))
                pieces.append(self._emit("Sequence.join", stack, axis=axis, new_axis=new_axis))
        self._bind(outputs, [self._joined(pieces, axis)])

    @_rewrites("SequenceMap")
    def _map(self, outputs: list[str], *inputs: str, body: onnx.GraphProto) -> None:
        sequences = {name: self._parts(name) for name in inputs if name in self._held}
        if all(map(_is_listed, sequences.values())):
            rows = [
                dict(zip(sequences, row, strict=True))
                for row in zip(*sequences.values(), strict=True)
            ]
            results = [self._inlined(body, [str(row.get(x, x)) for x in inputs]) for row in rows]
            self._held.update((y, (*(row[at] for row in results),)) for at, y in enumerate(outputs))
            return
        stacks = {name: self._stacked(parts) for name, parts in sequences.items()}
        formal = {name: self._fresh() for name in stacks}
        graph = onnx.GraphProto(input=[onnx.ValueInfoProto(name=x) for x in formal.values()])
        inner = _Rewriter(graph, self._tensors, self)
        inner.finish(inner._inlined(body, [formal.get(x, x) for x in inputs]))
        mapped = [self._fresh() for _ in outputs]
        scan = helper.make_node(
            "Scan", [*stacks.values()], mapped, body=graph, num_scan_inputs=len(stacks)
        )
        self._nodes.append(scan)
        self._held.update((y, (_Chunks(x),)) for y, x in zip(outputs, mapped, strict=True))

    # Control flow

    @_rewrites("If")
    def _if(
        self,
        outputs: list[str],
        test: str,
        *,
        then_branch: onnx.GraphProto,
        else_branch: onnx.GraphProto,
    ) -> None:
        if (taken := self._integer(test)) is not None:
            self._bind(outputs, self._inlined(then_branch if taken else else_branch, []))
            return
        branches = [self._inside(_renamed(graph, "")) for graph in (then_branch, else_branch)]
        columns: list[Sequence[str]] = []  # an output's name, and then each branch's for it
        for y, *given in zip(outputs, then_branch.output, else_branch.output, strict=True):
            pairs = [(b, value.name) for b, value in zip(branches, given, strict=True)]
            held = [b._held.get(name, ()) for b, name in pairs if name in b._held]
            if not held:
                columns.append([y, *(name for _, name in pairs)])
            elif held == [None, None]:
                self._held[y] = None
            elif len(held) == 1 or held[0] is None or held[1] is None:
                raise Untracked("values of type optional that only one branch of an If fills")
            elif _is_listed(held[0] + held[1]) and len(held[0]) == len(held[1]):
                self._held[y] = elements = tuple(self._fresh() for _ in held[0])
                columns += zip(elements, map(str, held[0]), map(str, held[1]), strict=True)
            else:
                self._held[y] = (chunks := _Chunks(self._fresh()),)
                columns.append([chunks.data, *(b._stacked(b._parts(name)) for b, name in pairs)])
        if columns:
            names, first, second = zip(*columns, strict=True)
            graphs = [b.finish(ys) for b, ys in zip(branches, (first, second), strict=True)]
            self._nodes.append(
                helper.make_node("If", [test], names, then_branch=graphs[0], else_branch=graphs[1])
            )

    @_rewrites("Loop")
    def _loop(
        self,
        outputs: list[str],
        count: str = "",
        test: str = "",
        *start: str,
        body: onnx.GraphProto,
    ) -> None:
        if not any(name in self._held for name in start):
            self._keep(helper.make_node("Loop", [count, test, *start], outputs, body=body))
        elif not self._unrolled(outputs, count, test, start, body):
            self._appending(outputs, [count, test], start, _renamed(body, ""))

    def _unrolled(
        self, outputs: list[str], count: str, test: str, start: Sequence[str], body: onnx.GraphProto
    ) -> bool:
        """Gives up, and emits nothing, unless constants decide whether each iteration runs."""
        iterations, emitted = self._integer(count), len(self._nodes)
        if iterations is None or not 0 < iterations <= _MOST_UNROLLED_ITERATIONS:
            return False
        going, carried, rows = test or self._constant(True), list(start), []
        for at in range(iterations):
            if test and not self._integer(going):
                del self._nodes[emitted:]
                return False
            going, *results = self._inlined(body, [self._constant(at), going, *carried])
            carried = results[: len(start)]
            rows.append(results[len(start) :])
        stacks = [self._stacked(column) for column in zip(*rows, strict=True)]
        self._bind(outputs, [*carried, *stacks][: len(outputs)])
        return True

    def _appending(
        self, outputs: list[str], controls: list[str], start: Sequence[str], body: onnx.GraphProto
    ) -> None:
        """What each iteration appends to a carried sequence becomes a stacked output."""
        formal, results = [x.name for x in body.input], [y.name for y in body.output]
        earlier = {at: (_Earlier(),) for at, name in enumerate(start) if name in self._held}
        inner = self._inside(body, {formal[2 + at]: parts for at, parts in earlier.items()})
        kept = [at for at in range(len(outputs)) if at not in earlier]
        names = [outputs[at] for at in kept]
        yielded = [results[0], *(inner.tensor(results[1 + at], "a result of Loop") for at in kept)]
        joins = []
        for at, mark in earlier.items():
            before, after = self._held[start[at]], inner._held.get(results[1 + at])
            if before is None or after is None or after[:1] != mark:
                raise Untracked("a Loop that changes a sequence other than by appending to it")
            self._held[outputs[at]] = before
            if added := after[1:]:
                is_single = len(added) == 1 and _is_listed(added)
                yielded.append(str(added[0]) if is_single else inner._stacked(added))
                names.append(self._fresh())
                joins.append((outputs[at], before, names[-1], is_single))
        for at in sorted(earlier, reverse=True):
            del body.input[2 + at]
        inputs = [*controls, *(name for name in start if name not in self._held)]
        if names:
            self._nodes.append(helper.make_node("Loop", inputs, names, body=inner.finish(yielded)))
        for name, before, stack, is_single in joins:
            rows = stack if is_single else self._emit("Sequence.join", stack, axis=0, new_axis=0)
            self._held[name] = (*before, _Chunks(rows))


def _is_listed(parts: _Parts) -> bool:
    return all(isinstance(part, str) for part in parts)


def _readable(parts: _Parts) -> Iterator[str | _Chunks]:
    for part in parts:
        if isinstance(part, _Earlier):
            raise Untracked("a Loop that reads a sequence which it carries")
        yield part


def _renamed(graph: onnx.GraphProto, suffix: str) -> onnx.GraphProto:
    """A copy in which each name that the graph or a subgraph defines ends in `suffix`."""
    copy = onnx.GraphProto()
    copy.CopyFrom(graph)
    graphs = [*graphs_in(copy)]
    nodes = [node for inner in graphs for node in inner.node]
    sources: list[Any] = [x for inner in graphs for x in (*inner.input, *inner.initializer)]
    sources += (sparse.values for inner in graphs for sparse in inner.sparse_initializer)
    own = {x.name for x in sources} | {name for node in nodes for name in node.output if name}
    for value in (*sources, *(x for inner in graphs for x in (*inner.output, *inner.value_info))):
        value.name += suffix * (value.name in own)
    for names in (listed for node in nodes for listed in (node.input, node.output)):
        names[:] = [name + suffix * (name in own) for name in names]
    return copy
