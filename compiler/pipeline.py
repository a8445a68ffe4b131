"""The order of the passes: Step -> ... -> Step -> Bufferized -> Fused -> Plan -> LLVM IR."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from symgrad.compiler.backend import Backend, Code
from symgrad.compiler.cpu.backend import cpu_backend
from symgrad.compiler.cuda.backend import cuda_backend
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.plan.printer import kernels_text, plan_text
from symgrad.compiler.schedule.bufferize import Bufferized, bufferize
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.printer import bufferized_text, fused_text
from symgrad.ir.body import GraphPass, at_every_depth
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.ops import unfolding
from symgrad.ir.ops.collectives import Collective
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.indirect import gather, scatter_sum
from symgrad.ir.ops.views import place, slice_
from symgrad.ir.primitives import Assembly, Control, Scatter, offering
from symgrad.ir.sizes import optimising
from symgrad.ir.step import Step
from symgrad.ir.verifier import verify
from symgrad.passes.collectives import order_collectives
from symgrad.passes.compression import compress_scatters
from symgrad.passes.decompose import decompose
from symgrad.passes.histories import save_matmuls, save_sums
from symgrad.passes.hoisting import hoist_from_loops
from symgrad.passes.inner_loops import save_inner_loops
from symgrad.passes.last_values import sink_last_values
from symgrad.passes.layout import choose_layouts
from symgrad.passes.merging import merge_control_flow
from symgrad.passes.prune import prune_control_flow
from symgrad.passes.recomputation.search import fit_in_memory
from symgrad.passes.rewrite import rewrite
from symgrad.passes.sparsify import sparsify
from symgrad.passes.split_complex import has_complex, split_complex
from symgrad.passes.stencils import inline_shifts
from symgrad.runtime.native import Machine

Processor: TypeAlias = Machine | Gpu
Before = TypeVar("Before")
After = TypeVar("After")


def backend_for(processor: Processor) -> Backend[Any]:
    return cuda_backend(processor) if isinstance(processor, Gpu) else cpu_backend(processor)


@dataclass(frozen=True)
class Pass(Generic[Before, After]):
    name: str
    """What the IR is called after this pass."""
    run: Callable[[Before, Backend[Any]], After]
    applies: Callable[[Before], bool] = lambda ir: True
    """Lets a graph pass skip the graphs that it has no business with."""

    def __call__(self, ir: Before, backend: Backend[Any]) -> After:
        with _blaming(self.name):
            return self.run(ir, backend)


def _on_graph(graph_pass: GraphPass) -> Callable[[Step, Backend[Any]], Step]:
    return lambda step, backend: step.after(graph_pass)


def _simplify(step: Step, backend: Backend[Any], is_hoisted: bool = False) -> Step:
    is_last = is_hoisted or not _has_loop(step)
    rules = [rule for rule in backend.rules if is_last or not rule.is_late]
    return step.after(at_every_depth(lambda results: rewrite(results, rules)))


def _hoist(step: Step, backend: Backend[Any]) -> Step:
    may_grow = step.memory_limit is None
    return step.after(at_every_depth(lambda results: hoist_from_loops(results, may_grow)))


def _compress(step: Step, backend: Backend[Any]) -> Step:
    return step.after(lambda results: compress_scatters(results, step.memory_limit is None))


def _optimize(step: Step, backend: Backend[Any]) -> Step:
    few_rows = backend.streams_few_rows
    return step.after(at_every_depth(lambda results: choose_layouts(results, few_rows)))


def _recompute(step: Step, backend: Backend[Any]) -> Step:
    return fit_in_memory(step, lambda trial: backend.peak_memory(_plan_graph(trial, backend)))


def _bufferize(step: Step, backend: Backend[Any]) -> Bufferized:
    """Under a memory limit nothing is kept between calls."""
    return bufferize(step, backend.prepacks and step.memory_limit is None, backend.reads_halves)


def _has_collectives(step: Step) -> bool:
    return any(isinstance(op, Collective) for op in step.operators)


def _has_partial_writes(step: Step) -> bool:
    return any(op is place or isinstance(op, Scatter) for op in step.operators)


def _scatters_gathers(step: Step) -> bool:
    return gather in step.operators and scatter_sum in step.operators


def _has_shifts(step: Step) -> bool:
    return any(op is slice_ or isinstance(op, Assembly) for op in step.operators)


def _has_control_flow(step: Step) -> bool:
    return any(isinstance(op, Control) for op in step.operators)


def _has_loop(step: Step) -> bool:
    return loop in step.operators


def _may_store_more(step: Step) -> bool:
    return step.memory_limit is None and _has_loop(step)


GRAPH_PASSES: Sequence[Pass[Step, Step]] = (
    Pass("decomposed", _on_graph(decompose)),
    Pass("ordered", _on_graph(order_collectives), _has_collectives),
    Pass("split", lambda step, backend: split_complex(step), has_complex),
    Pass("sparsified", _on_graph(at_every_depth(sparsify)), _has_partial_writes),
    Pass("simplified", _simplify),
    Pass("merged", _on_graph(merge_control_flow), _has_control_flow),
    Pass("sunk", _on_graph(at_every_depth(sink_last_values)), _has_loop),
    Pass("pruned", _on_graph(prune_control_flow), _has_control_flow),
    Pass("loops-saved", _on_graph(at_every_depth(save_inner_loops)), _may_store_more),
    Pass("hoisted", _hoist, _has_loop),
    Pass("compressed", _compress, _scatters_gathers),
    Pass("resimplified", functools.partial(_simplify, is_hoisted=True), _has_loop),
    Pass("matmuls-saved", _on_graph(at_every_depth(save_matmuls)), _may_store_more),
    Pass("sums-saved", _on_graph(at_every_depth(save_sums)), _may_store_more),
    Pass("repruned", _on_graph(prune_control_flow), _has_loop),
    Pass("optimized", _optimize),
    Pass("inlined", _on_graph(at_every_depth(inline_shifts)), _has_shifts),
    Pass("recomputed", _recompute),
)
BUFFERIZE: Pass[Step, Bufferized] = Pass("bufferized", _bufferize)
FUSE: Pass[Bufferized, Fused] = Pass("fused", lambda ir, backend: backend.fuse(ir))
PLAN: Pass[Fused, Plan] = Pass("plan", lambda ir, backend: backend.schedule(ir))


def emit(plan: Plan, backend: Backend[Code]) -> Sequence[Code]:
    with _blaming("llvm"):
        return backend.emit(plan)


def _plan_graph(graph: Step, backend: Backend[Any]) -> Plan:
    return PLAN(FUSE(BUFFERIZE(graph, backend), backend), backend)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (GraphError, InputError, MemoryError):
        raise
    except Exception as problem:  # the graph was typed and checked, so this is our fault
        raise CompilerError(f"the pass that gives {name!r} failed: {problem}") from problem


def verify_graph(name: str, graph: Step) -> None:
    with _blaming(name):
        verify(graph.results, lowered=True)


class Compilation(Generic[Code]):
    """A typed step at each stage. A pass runs once, when its result is first asked for."""

    def __init__(
        self,
        step: Step,
        backend: Backend[Code],
        verified: bool = False,
        more_passes: Sequence[Pass[Step, Step]] = (),
    ) -> None:
        self._backend, self._verified = backend, verified
        self._passes = [*GRAPH_PASSES, *more_passes]
        self._latest, self._pending = step, iter(self._passes)
        self._graphs: dict[str, Step] = {}
        self._env, self._output_shapes = step.env, [y.shape for y in step.outputs]

    def graph(self, stage: str | None = None) -> Step:
        """After one of the graph passes, by default the last."""
        stage = stage or self._passes[-1].name
        while stage not in self._graphs:
            graph_pass = next(self._pending)
            if graph_pass.applies(self._latest):
                is_exact = graph_pass is self._passes[0]  # decomposition decides what a graph means
                with (
                    optimising(None if is_exact else self._env),
                    offering(self._backend.routines),
                    unfolding.allowed(
                        self._latest.changing if self._backend.stores_patches else None
                    ),
                ):
                    self._latest = graph_pass(self._latest, self._backend)
                    if self._verified:
                        verify_graph(graph_pass.name, self._latest)
            self._graphs[graph_pass.name] = self._latest
        return self._graphs[stage]

    @functools.cached_property
    def bufferized(self) -> Bufferized:
        graph = self.graph()
        if self._env:
            self._env.narrow()
        return self._run(BUFFERIZE, graph)

    @functools.cached_property
    def fused(self) -> Fused:
        return self._run(FUSE, self.bufferized)

    @functools.cached_property
    def plan(self) -> Plan:
        # As the caller knows them, which for complex results is without the axis of their parts.
        return replace(self._run(PLAN, self.fused), output_shapes=self._output_shapes)

    @functools.cached_property
    def code(self) -> Sequence[Code]:
        return self._run(emit, self.plan)

    def _run(self, stage: Callable[[Before, Backend[Code]], After], ir: Before) -> After:
        with optimising(self._env):
            return stage(ir, self._backend)


GRAPH_STAGES = tuple(graph_pass.name for graph_pass in GRAPH_PASSES)
STAGES = (*GRAPH_STAGES, "bufferized", "fused", "loops", "plan", "llvm", "asm", "ptx")


class Stage(NamedTuple):
    name: str
    seconds: float | None
    """What its pass took. A second view of one pass's result has none."""
    ir: object
    text: Callable[[], str]


def timed_stages(step: Step, processor: Processor) -> Iterator[Stage]:
    """Those of `STAGES` that the processor has. Each graph is verified, outside its time."""
    backend = backend_for(processor)
    compilation = Compilation(step, backend)

    def timed(name: str, run: Callable[[], After], show: Callable[[After], str]) -> Stage:
        began, ir = time.perf_counter(), run()
        return Stage(name, time.perf_counter() - began, ir, lambda: show(ir))

    def sources(code: Sequence[Any]) -> str:
        return "\n".join(dict.fromkeys(module.source for module in code))

    for name in GRAPH_STAGES:
        stage = timed(name, functools.partial(compilation.graph, name), str)
        verify_graph(name, compilation.graph(name))
        yield stage
    yield timed("bufferized", lambda: compilation.bufferized, bufferized_text)
    yield timed("fused", lambda: compilation.fused, fused_text)
    yield timed("loops", lambda: compilation.plan, kernels_text)
    yield Stage("plan", None, compilation.plan, lambda: plan_text(compilation.plan))
    yield timed("llvm", lambda: compilation.code, sources)
    yield timed(backend.assembly_stage, lambda: backend.assembly(compilation.code), str)
