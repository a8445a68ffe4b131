"""Generic code, which reads its sizes from the program's table even where they are numbers.

A loop nest is then compiled once for its form, whichever program it is in. What is left of a
program only loops over tiles and makes calls, so it is not optimised.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from dataclasses import replace

from symgrad.compiler.backend import Backend
from symgrad.compiler.cpu.backend import Unit, cpu_backend, library_units
from symgrad.compiler.cpu.binding import SizeTable
from symgrad.compiler.cpu.entry import entry_code
from symgrad.compiler.cpu.kernels import KernelEmitter
from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.outlining import named_by_content
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.forms import Form, form_of
from symgrad.compiler.kernel.loops import Apply, Call, Element, Nest
from symgrad.compiler.kernel.scaling import deferred_schedule
from symgrad.compiler.llvm.builder import UNOPTIMISED, Builder, Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import SIZE_MARK, Index, Term
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import ShapeEnv
from symgrad.runtime.native import Machine


def generic_backend(machine: Machine, env: ShapeEnv) -> Backend[Unit]:
    """Its programs have no `symgrad_bind`: the caller fills the table from `env.values_at`."""
    backend = cpu_backend(machine, functools.partial(deferred_schedule, env))
    return replace(backend, prepacks=False, emit=lambda plan: _emit(plan, machine))


def _emit(plan: Plan, machine: Machine) -> list[Unit]:
    table = _Table(plan)
    entry, kernels, callees = entry_code(plan, lambda x: _Kernel(x, machine).emit(), table, machine)
    for code in kernels:
        entry.include(code.modules.pop(code.symbol))
        callees |= code.modules
    units = [Unit(str(module), is_library=True) for module in callees.values()]
    return [Unit(str(entry), True, table.entries), *units, *library_units(plan, machine)]


class _Table(SizeTable):
    """Each use of a size has a place of its own, so that code shows no coincidence among them."""

    @property
    def is_used(self) -> bool:
        return True

    def place(self, size: Index | int | str) -> int:
        self._entries.append(Index.of(size))
        return len(self._entries) - 1


class _Kernel(KernelEmitter):
    def start(self, module: Module) -> Builder:
        if any(isinstance(stage, Call) for stage in self.kernel.stages):  # whose code may be inline
            return super().start(module)
        return module.define("kernel", None, "", UNOPTIMISED)

    def run_nest(self, nest: Nest) -> None:
        form, given = form_of(nest)
        symbol, self.nests[symbol] = _nest_function(form, self.machine)
        arguments = [self.address(x) if isinstance(x, Element) else self.value(x) for x in given]
        if _can_fail(nest):
            arguments += self.status, self.first_fault
        if nest.reductions:
            assert self.follows_a_tile is not None
            adds_up = any(reduction.across_tiles for reduction in nest.reductions)
            arguments.append(self.follows_a_tile.to(DType.int64) if adds_up else 0)
        self.builder.call(symbol, *arguments)

    def value(self, index: Index | int) -> Reg | int:
        """Reads the coefficient of each variable, which the table's owner has worked out."""
        coefficients: defaultdict[tuple[str, ...], list[Term]] = defaultdict(list)
        for names, factor in Index.of(index).terms:
            sizes = tuple([name for name in names if name.startswith(SIZE_MARK)])
            coefficients[tuple([n for n in names if n not in sizes])].append((sizes, factor))
        terms: list[Reg | int] = []
        for names, parts in sorted(coefficients.items()):
            factors = [self.variables[name] for name in names]
            if parts != [((), 1)]:
                factors.append(self.read(Index(tuple(sorted(parts)))))
            terms.append(functools.reduce(operator.mul, factors) if factors else 1)
        return functools.reduce(operator.add, terms) if terms else 0


def _can_fail(nest: Nest) -> bool:
    return any(isinstance(value, Apply) and value.fault is not None for value in nest.body)


@functools.lru_cache(1 << 12)
def _nest_function(form: Form, machine: Machine) -> tuple[str, Module]:
    """It takes the form's parameters, and then what `run_nest` adds for faults and reductions."""
    builder = Module(machine.converts_float16).function("nest")
    pointers, variables = dict[Buffer, Pointer](), dict[str, Reg]()
    for at, parameter in enumerate(form.parameters):
        if isinstance(parameter, str):
            variables[parameter] = builder.parameter(f"a{at}")
        else:
            pointers[parameter] = builder.pointer_parameter(f"a{at}", parameter.dtype)
    status, first_fault = Pointer(builder, DType.int32, "null"), builder.constant(0, DType.int32)
    if _can_fail(form.nest):
        status = builder.pointer_parameter("status", DType.int32)
        first_fault = builder.parameter("first_fault", DType.int32)
    follows = builder.parameter("follows").ne(0) if form.nest.reductions else None
    emit_nest(form.nest, Scope(builder, machine, pointers, status, first_fault, variables, follows))
    return named_by_content(builder.module, "nest"), builder.module
