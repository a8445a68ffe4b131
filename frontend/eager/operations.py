"""The small typed graphs that eager calls run, each shared by all calls with the same types."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from symgrad.compiler.runners import StepRunner, family_runner, step_runner
from symgrad.eager.modes import Place, target_for
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node, Value, toposort, transform
from symgrad.ir.ops.arithmetic import copy
from symgrad.ir.ops.conversion import cast, zeros_like
from symgrad.ir.ops.sources import variable, variables
from symgrad.ir.ops.sparse import as_sparse_sum
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.origin import Origin, Phase, inheriting
from symgrad.ir.primitives import offering
from symgrad.ir.registry import OPERATORS
from symgrad.ir.state import trained_state
from symgrad.ir.step import Step
from symgrad.ir.types import Ints, TensorType
from symgrad.passes.decompose import decompose
from symgrad.passes.gradient import gradients
from symgrad.passes.inference import Inference
from symgrad.passes.open_lengths import Outline
from symgrad.runtime.locks import ForkSafeLock
from symgrad.runtime.storage import Storage

_Entry = TypeVar("_Entry")


class RecentlyUsed(Generic[_Entry]):
    """A thread-safe LRU cache. It is bounded, since shapes may never repeat."""

    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._capacity, self._lock = capacity, ForkSafeLock()

    def get(self, key: Hashable) -> _Entry | None:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            return None

    def add(self, key: Hashable, entry: _Entry) -> _Entry:
        with self._lock:
            self._entries[key] = entry
            if len(self._entries) > self._capacity:
                self._entries.popitem(last=False)
        return entry


def argument(known: TensorType) -> Value:
    return variable(*known)


def conformed(value: Value, known: TensorType) -> Value:
    """The same elements, in another shape or dtype."""
    value = value if value.shape == known.shape else reshape_to(value, known.shape)
    return value if value.dtype is known.dtype else cast(value, known.dtype)


def replacing(outputs: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    def rebuild(node: Node, inputs: list[Value]) -> Sequence[Value]:
        rebuilt = zip(node.outputs, node.with_inputs(inputs).outputs, strict=True)
        return [replacements.get(old, new) for old, new in rebuilt]

    return transform(outputs, rebuild)


class Runnable(Protocol):
    def run(self, arguments: Sequence[Storage], place: Place) -> list[Storage]: ...


class _Compiled(NamedTuple):
    runner: StepRunner

    def run(self, arguments: Sequence[Storage], place: Place) -> list[Storage]:
        return self.runner(arguments, ())


_Runs = TypeVar("_Runs", bound=Runnable, covariant=True)


class Pullback(NamedTuple, Generic[_Runs]):
    """A compiled vector-Jacobian product, from some outputs' gradients to some inputs'."""

    operation: _Runs
    reads: Ints
    """Its arguments after those gradients, as positions among the inputs and then the outputs."""
    gives: Ints
    """The inputs whose gradients it gives. Any other that was asked for is a structural zero."""


_Request: TypeAlias = tuple[Ints, Ints, bool] | None
"""The arguments of `Operation.pullback`, or `None` for `row_pullback`."""


class Lineage(NamedTuple):
    """An operation as a function of lengths: a call, and then the pullbacks that lead from it.

    A pullback's own graph has numbers worked into it, so it is derived again at symbolic lengths.
    """

    root: Outline
    origin: Origin
    visible: int
    mutated: Ints
    gathered: int | None
    pullbacks: tuple[tuple[_Request, tuple[Ints, int] | None], ...] = ()
    """Each with the `reads` and the number of results that it must have, if those are settled."""

    def then(self, request: _Request, settled: tuple[Ints, int] | None = None) -> Lineage:
        return self._replace(pullbacks=(*self.pullbacks, (request, settled)))

    @property
    def key(self) -> Hashable:
        return self.root.key, *self[2:]

    @property
    def lengths(self) -> Sequence[int]:
        return self.root.lengths

    @property
    def shapes(self) -> Sequence[Ints]:
        return self.root.shapes

    def origins(self) -> list[Origin]:
        return [self.origin, *self.root.origins()]

    def member(self, lengths: Sequence[int]) -> tuple[Step, tuple[Ints, Ints] | None]:
        """Its note is what the last pullback `reads` and `gives`."""
        step, origin = self.root.step_at(lengths), self.origin
        following = step.results[self.visible + len(self.mutated) :]
        next_state = dict(zip(self.mutated, following, strict=True))
        outputs = step.results[: self.visible]
        operation = Operation(
            origin.operator, origin, step.arguments, outputs, next_state, {}, self.gathered, self
        )
        note = None
        for request, settled in self.pullbacks:
            found = operation.pullback(*request) if request else operation.row_pullback
            if found is None or settled not in (None, (found.reads, found.operation.visible)):
                raise CompilerError("a gradient has other operands at symbolic lengths")
            operation, note = found.operation, (found.reads, found.gives)
        return operation._step, note


class Operation:
    """A typed graph that runs as a pure function.

    Its results are the outputs that users see, then the state that it began with, and last the next
    state. Gradients and replays read the initial state, so that they make the same random draws.
    """

    def __init__(
        self,
        name: str,
        origin: Origin,
        arguments: Sequence[Value],
        outputs: Sequence[Value],
        next_state: Mapping[int, Value] = {},
        attrs: Mapping[str, Any] = {},
        gathered: int | None = None,
        lineage: Lineage | None = None,
    ) -> None:
        """`next_state` maps the positions of mutated arguments to their next values.

        For a gather, `gathered` is the position of the argument that it reads from.
        """
        self.gathered, self._lineage = gathered, lineage
        self.name, self.origin, self.attrs, self.arguments = name, origin, attrs, arguments
        self.mutated = tuple(next_state)
        self.visible = len(outputs)
        with inheriting(name, origin):
            self.outputs = [*outputs, *(copy(arguments[at]) for at in self.mutated)]
        self.output_types = [(y.shape, y.dtype) for y in self.outputs]
        self._step = Step(arguments, (), [*self.outputs, *next_state.values()])
        trained = trained_state(toposort(outputs)) if next_state else ()
        self.differentiable = tuple(
            at
            for at, x in enumerate(arguments)
            if x.dtype.is_float and (at not in next_state or x in trained)
        )
        self._runners: dict[Place, StepRunner] = {}
        self._pullbacks: dict[tuple[Ints, Ints, bool], Pullback[Operation]] = {}
        self._finals: dict[tuple[Ints, Ints, Place], Pullback[Runnable]] = {}

    def run(self, arguments: Sequence[Storage], place: Place) -> list[Storage]:
        runner = self._runners.get(place)
        if runner is None:
            runner = self._runners[place] = step_runner(self._step, target_for(place), self.lineage)
        return runner(arguments, ())

    @property
    def lineage(self) -> Lineage:
        if self._lineage is None:
            root = Outline(self._step)
            self._lineage = Lineage(root, self.origin, self.visible, self.mutated, self.gathered)
        return self._lineage

    def inline(self, operands: Sequence[Value]) -> list[Value]:
        """The outputs, as a graph over other values of the arguments' types."""
        return replacing(self.outputs, dict(zip(self.arguments, operands, strict=True)))

    @functools.cached_property
    def on_float64(self) -> Operation:
        """The same gather over a float64 source, to be run on the elements' own positions."""
        assert self.gathered is not None
        arguments = list(self.arguments)
        arguments[self.gathered] = argument(
            TensorType(arguments[self.gathered].shape, DType.float64)
        )
        with inheriting(self.name, self.origin):
            inference = Inference([*arguments, *self.inline(arguments)])
        inference.settle_dtypes()
        *typed, output = inference.typed_outputs()
        return Operation(self.name, self.origin, typed, [output])

    def pullback(self, seeded: Ints, wrt: Ints, is_final: bool) -> Pullback[Operation]:
        """The cached pullback from the outputs `seeded` to the arguments `wrt`.

        A final one is never differentiated, so it drops the operands that it needs only for their
        types.
        """
        key = seeded, wrt, is_final
        if (pullback := self._pullbacks.get(key)) is None:
            with inheriting(self.name, self.origin):
                pullback = self._pullbacks[key] = self._derive(*key)
        return pullback

    def final_pullback(self, seeded: Ints, wrt: Ints, place: Place) -> Pullback[Runnable]:
        """One that is only to run. On "llvm" it is derived once, for all shapes."""
        if (pullback := self._finals.get(key := (seeded, wrt, place))) is None:
            if target_for(place) == "llvm":
                runner, note = family_runner(self.lineage.then((seeded, wrt, True)))
                pullback = Pullback(_Compiled(runner), *note)
            else:
                pullback = self.pullback(seeded, wrt, is_final=True)
            self._finals[key] = pullback
        return pullback

    @functools.cached_property
    def row_pullback(self) -> Pullback[Operation] | None:
        """For a gather at run-time indices, the gradient of its source as a list of rows.

        The results are, for each term of the sparse sum, the rows' numbers and then their values.
        """
        if self.gathered is None or (dtype := self.arguments[self.gathered].dtype).is_half:
            return None
        dense = self.pullback((0,), (self.gathered,), is_final=True)
        total = as_sparse_sum(dense.operation.outputs[0]) if dense.gives else None
        if total is None or not total.is_indexed:
            return None
        name, origin = dense.operation.name, dense.operation.origin
        with inheriting(name, origin):
            parts = [part for term in total.rows(dtype) for part in term]
        lineage = self.lineage.then(None, (dense.reads, len(parts)))
        rows = Operation(name, origin, dense.operation.arguments, parts, lineage=lineage)
        return dense._replace(operation=rows)

    def _derive(self, seeded: Ints, wrt: Ints, is_final: bool) -> Pullback[Operation]:
        ys, xs = [self.outputs[at] for at in seeded], [self.arguments[at] for at in wrt]
        seeds = [argument(y.type) for y in ys]
        found = dict(zip(wrt, gradients(ys, xs, seeds, allow_unused=True), strict=True))
        found = {
            at: cast(g, self.arguments[at].dtype)
            for at, g in found.items()
            if g.node.op is not zeros_like
        }

        # The gradient reads the outputs that the call left, rather than compute them again.
        kept = [argument(y.type) for y in self.outputs]
        cut = dict(zip(self.outputs[: self.visible], kept, strict=False))
        cut = {y: saved for y, saved in cut.items() if y.node.op is not variable}
        cut |= zip((self.arguments[at] for at in self.mutated), kept[self.visible :], strict=True)
        results = _typed(replacing([*found.values()], cut))
        if is_final:
            with offering(OPERATORS.values()):  # a back end that lacks one expands it later
                results = decompose(results)  # which drops what was wanted only for its type

        available = [*self.arguments, *kept]
        used = {node.out for node in variables(results)}
        reads = tuple(at for at, value in enumerate(available) if value in used)
        arguments = [*seeds, *(available[at] for at in reads)]
        origin = self.origin.in_phase(Phase.backward)
        lineage = self.lineage.then((seeded, wrt, is_final), (reads, len(results)))
        operation = Operation(f"{self.name}_grad", origin, arguments, results, lineage=lineage)
        return Pullback(operation, reads, tuple(found))


def _typed(results: Sequence[Value]) -> list[Value]:
    """Infers the dtypes that gradient rules left open on their constants."""
    inference = Inference(results, boundary={node.out for node in variables(results)})
    inference.settle_dtypes()
    return inference.typed_outputs()


def remembered(cache: RecentlyUsed[_Entry], key: Hashable, make: Callable[[], _Entry]) -> _Entry:
    return cache.get(key) or cache.add(key, make())
