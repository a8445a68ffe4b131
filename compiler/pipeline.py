"""The order of the passes. The IR can be printed after any of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from symgrad.compiler.cpu import backend, products
from symgrad.compiler.cpu.costs import CpuCosts
from symgrad.compiler.plan_printer import kernels_text, plan_text
from symgrad.ir.body import at_every_depth
from symgrad.ir.errors import CompilerError, GraphError
from symgrad.ir.step import Step
from symgrad.ir.verifier import verify
from symgrad.passes import simplify
from symgrad.passes.decompose import decompose
from symgrad.passes.fusion.fuse import fuse
from symgrad.passes.layout import choose_layouts
from symgrad.passes.prune import prune_control_flow
from symgrad.passes.rewrite import rewrite
from symgrad.runtime import native
from symgrad.runtime.native import Machine


def _decomposed(step: Step, machine: Machine) -> Step:
    return step.after(decompose)


def _simplified(step: Step, machine: Machine) -> Step:
    rules = [*simplify.RULES, *products.RULES]
    return step.after(at_every_depth(lambda results: rewrite(results, rules)))


def _oriented(step: Step, machine: Machine) -> Step:
    return step.after(at_every_depth(choose_layouts))


def _units_text(units: list[backend.Unit]) -> str:
    return "\n".join(unit.source for unit in units)


class Pass(NamedTuple):
    name: str
    """What the IR is called after this pass."""
    run: Callable[[Any, Machine], Any]


PASSES = (
    Pass("decomposed", _decomposed),
    Pass("simplified", _simplified),
    Pass("pruned", lambda step, machine: step.after(prune_control_flow)),
    Pass("optimized", _oriented),
    Pass("fused", lambda step, machine: fuse(step, CpuCosts(machine))),
    Pass("plan", backend.schedule),
    Pass("llvm", backend.emit),
)


def run_passes(step: Step, machine: Machine, verified: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields each pass's name and result. A pass runs only when its result is asked for."""
    ir: Any = step
    for name, run in PASSES:
        try:
            ir = run(ir, machine)
            if verified and isinstance(ir, Step):
                verify(ir.results, lowered=True)
        except (GraphError, MemoryError):
            raise
        except Exception as problem:  # the graph was typed and checked, so this is our fault
            raise CompilerError(f"the pass that gives {name!r} failed: {problem}") from problem
        yield name, ir


def _assembly_text(units: list[backend.Unit], machine: Machine) -> str:
    return "\n".join(native.assembly(unit.source, machine) for unit in units)


_VIEWS: dict[str, tuple[str, Callable[[Any, Machine], str]]] = {
    **{name: (name, lambda ir, _: str(ir)) for name, _ in PASSES[:-2]},
    "loops": ("plan", lambda plan, _: kernels_text(plan)),
    "plan": ("plan", lambda plan, _: plan_text(plan)),
    "llvm": ("llvm", lambda units, _: _units_text(units)),
    "asm": ("llvm", _assembly_text),
}
STAGES = tuple(_VIEWS)


def stage_text(step: Step, stage: str, machine: Machine) -> str:
    """The IR of a typed step at one of `STAGES`, verified on the way."""
    wanted, show = _VIEWS[stage]
    ir = next(ir for name, ir in run_passes(step, machine, verified=True) if name == wanted)
    return show(ir, machine)
