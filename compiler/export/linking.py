"""Links modules of LLVM IR into one object, which exports only the C interface."""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.binding as llvm

from symgrad.ir.errors import CompilerError
from symgrad.runtime import cache
from symgrad.runtime.native import Machine
from symgrad.runtime.program import BIND_POINT, ENTRY_POINT, PREPACK_POINT

_PUBLIC = "api."


def entry_name(entry_point: str, variant: int) -> str:
    return f"{entry_point}.{variant}"


def linked_object(
    runtime: Sequence[str], variants: Sequence[Sequence[str]], prefix: str, machine: Machine
) -> bytes:
    """Each variant is a list of modules, of which the first has its entry points."""
    try:
        return cache.compiled_object(_joined(runtime, variants, prefix), machine)
    except RuntimeError as problem:
        raise CompilerError(f"LLVM rejected the exported program: {problem}") from problem


def _variant_module(source: str, variant: int, context: llvm.ContextRef) -> llvm.ModuleRef:
    """Kernels and libraries are named by their code, so variants share those of one name."""
    module = llvm.parse_assembly(source, context)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name in (ENTRY_POINT, PREPACK_POINT, BIND_POINT):
            symbol.name = entry_name(symbol.name, variant)
        elif not symbol.is_declaration and symbol.linkage == llvm.Linkage.external:
            symbol.linkage = "weak_odr"
    return module


def _joined(runtime: Sequence[str], variants: Sequence[Sequence[str]], prefix: str) -> str:
    with llvm.create_context() as context, llvm.parse_assembly("", context) as whole:
        for source in runtime:
            whole.link_in(llvm.parse_assembly(source, context))
        numbers = {
            source: number for number, sources in enumerate(variants) for source in sources[1:]
        }
        entries = [(sources[0], number) for number, sources in enumerate(variants)]
        for source, number in (*entries, *numbers.items()):
            whole.link_in(_variant_module(source, number, context))
        defined = [x for x in (*whole.functions, *whole.global_variables) if not x.is_declaration]
        public = [symbol for symbol in defined if symbol.name.startswith(_PUBLIC)]
        for symbol in defined:  # renamed first, as a public name may collide with one of these
            if not symbol.name.startswith(_PUBLIC):
                symbol.linkage, symbol.name = "internal", f"{prefix}.{symbol.name}"
        for symbol in public:
            symbol.name = f"{prefix}_{symbol.name.removeprefix(_PUBLIC)}"
        return str(whole)
