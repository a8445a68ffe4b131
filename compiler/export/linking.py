"""Links modules of LLVM IR into one object, which exports only the C interface."""

from __future__ import annotations

from collections.abc import Sequence

import llvmlite.binding as llvm

from symgrad.ir.errors import CompilerError
from symgrad.runtime import cache
from symgrad.runtime.native import Machine

_PUBLIC = "api."


def linked_object(sources: Sequence[str], prefix: str, machine: Machine) -> bytes:
    try:
        return cache.compiled_object(_joined(sources, prefix), machine)
    except RuntimeError as problem:
        raise CompilerError(f"LLVM rejected the exported program: {problem}") from problem


def _joined(sources: Sequence[str], prefix: str) -> str:
    with llvm.create_context() as context, llvm.parse_assembly("", context) as whole:
        for source in sources:
            whole.link_in(llvm.parse_assembly(source, context))
        defined = [x for x in (*whole.functions, *whole.global_variables) if not x.is_declaration]
        public = [symbol for symbol in defined if symbol.name.startswith(_PUBLIC)]
        for symbol in defined:  # renamed first, as a public name may collide with one of these
            if not symbol.name.startswith(_PUBLIC):
                symbol.linkage, symbol.name = "internal", f"{prefix}.{symbol.name}"
        for symbol in public:
            symbol.name = f"{prefix}_{symbol.name.removeprefix(_PUBLIC)}"
        return str(whole)
