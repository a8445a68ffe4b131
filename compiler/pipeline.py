"""The order of the passes. The IR can be printed after any of them."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from symgrad.compiler.cpu import backend as cpu
from symgrad.compiler.cuda import backend as cuda
from symgrad.compiler.cuda import scans
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.plan.printer import kernels_text, plan_text
from symgrad.compiler.schedule.fuse import Fused
from symgrad.ir.body import at_every_depth, nested_nodes
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.graph import toposort
from symgrad.ir.ops.control import loop
from symgrad.ir.step import Step
from symgrad.ir.verifier import verify
from symgrad.passes import simplify, thin_products
from symgrad.passes.collectives import order_collectives
from symgrad.passes.decompose import decompose
from symgrad.passes.histories import keep_products, keep_sums
from symgrad.passes.hoisting import hoist_from_loops
from symgrad.passes.layout import choose_layouts
from symgrad.passes.prune import prune_control_flow
from symgrad.passes.recomputation.search import fit_in_memory
from symgrad.passes.rewrite import Rewrite, rewrite
from symgrad.runtime.native import Machine

Processor: TypeAlias = Machine | Gpu


class BackEnd(NamedTuple):
    """What differs between processors. Each function takes the processor last."""

    rules: Sequence[Rewrite]
    fuse: Callable[[Step, Any], Fused]
    schedule: Callable[[Fused, Any], Plan]
    emit: Callable[[Plan, Any], Sequence[Any]]
    """Gives modules of LLVM IR, each with its `source`."""
    assembly: Callable[[Any, Any], str]
    assembly_stage: str


_CPU = BackEnd(
    [*simplify.RULES, *thin_products.RULES],
    cpu.fuse,
    cpu.schedule,
    cpu.emit,
    cpu.assembly,
    "asm",
)
_CUDA = BackEnd(
    [*_CPU.rules, *scans.RULES], cuda.fuse, cuda.schedule, cuda.emit, cuda.assembly, "ptx"
)


def back_end(processor: Processor) -> BackEnd:
    return _CUDA if isinstance(processor, Gpu) else _CPU


def _simplified(step: Step, chosen: BackEnd, processor: Processor) -> Step:
    return step.after(at_every_depth(lambda results: rewrite(results, chosen.rules)))


def _peak_memory(plan: Plan, processor: Processor) -> int:
    """A GPU's tiles are not in its main memory."""
    scratch = 0 if isinstance(processor, Gpu) else plan.scratch_bytes
    return plan.arena.nbytes + scratch + sum(each.nbytes for each in plan.outputs + plan.prepacked)


def _hoisted(step: Step, chosen: BackEnd, processor: Processor) -> Step:
    if not any(node.op is loop for each in toposort(step.results) for node in nested_nodes(each)):
        return step
    may_grow = step.memory_limit is None
    step = step.after(at_every_depth(lambda results: hoist_from_loops(results, may_grow)))
    step = _simplified(step, chosen, processor)
    if may_grow:
        step = step.after(at_every_depth(lambda results: keep_sums(keep_products(results))))
    return step.after(prune_control_flow)


def _recomputed(step: Step, chosen: BackEnd, processor: Processor) -> Step:
    def peak_memory(candidate: Step) -> int:
        return _peak_memory(
            chosen.schedule(chosen.fuse(candidate, processor), processor), processor
        )

    return fit_in_memory(step, peak_memory)


class Pass(NamedTuple):
    name: str
    """What the IR is called after this pass."""
    run: Callable[[Any, BackEnd, Processor], Any]


PASSES = (
    Pass("decomposed", lambda step, *_: step.after(decompose).after(order_collectives)),
    Pass("simplified", _simplified),
    Pass("pruned", lambda step, *_: step.after(prune_control_flow)),
    Pass("hoisted", _hoisted),
    Pass("optimized", lambda step, *_: step.after(at_every_depth(choose_layouts))),
    Pass("recomputed", _recomputed),
    Pass("fused", lambda step, chosen, processor: chosen.fuse(step, processor)),
    Pass("plan", lambda fused, chosen, processor: chosen.schedule(fused, processor)),
    Pass("llvm", lambda plan, chosen, processor: chosen.emit(plan, processor)),
)


def run_passes(
    ir: Any,
    processor: Processor,
    verified: bool = False,
    using: BackEnd | None = None,
    after: str | None = None,
) -> Iterator[tuple[str, Any]]:
    """Yields each pass's name and result. A pass runs only when its result is asked for.

    `ir` is a typed step, or else what the pass called `after` gave.
    """
    start = [name for name, _ in PASSES].index(after) + 1 if after else 0
    for name, run in PASSES[start:]:
        with _blaming(name):
            ir = run(ir, using or back_end(processor), processor)
        if verified:
            _verify(name, ir)
        yield name, ir


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (GraphError, InputError, MemoryError):
        raise
    except Exception as problem:  # the graph was typed and checked, so this is our fault
        raise CompilerError(f"the pass that gives {name!r} failed: {problem}") from problem


def _verify(name: str, ir: Any) -> None:
    if isinstance(ir, Step):
        with _blaming(name):
            verify(ir.results, lowered=True)


def planned_memory(step: Step, processor: Processor) -> int:
    """The bytes that a call of a typed step takes beside its inputs. No code is generated."""
    plan = next(ir for name, ir in run_passes(step, processor) if name == "plan")
    return _peak_memory(plan, processor)


_LISTINGS: dict[str, dict[str, Callable[[Any], str]]] = {
    **{name: {name: str} for name, _ in PASSES},
    "plan": {"loops": kernels_text, "plan": plan_text},
    "llvm": {"llvm": lambda modules: "\n".join(dict.fromkeys(each.source for each in modules))},
}
"""The stages that show each pass's result."""
STAGES = (*(stage for each in _LISTINGS.values() for stage in each), "asm", "ptx")


class Stage(NamedTuple):
    name: str
    seconds: float | None
    """What its pass took. A second stage of one pass has none."""
    ir: Any
    text: Callable[[], str]


def timed_stages(step: Step, processor: Processor) -> Iterator[Stage]:
    """Those of `STAGES` that the processor has. Each is verified, outside its time."""
    chosen, began = back_end(processor), time.perf_counter()
    for name, ir in run_passes(step, processor):
        seconds: float | None = time.perf_counter() - began
        _verify(name, ir)
        for stage, show in _LISTINGS[name].items():
            yield Stage(stage, seconds, ir, functools.partial(show, ir))
            seconds = None
        began = time.perf_counter()
    assembly = chosen.assembly(ir, processor)
    yield Stage(chosen.assembly_stage, time.perf_counter() - began, assembly, lambda: assembly)
