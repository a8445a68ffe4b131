"""Joins modules of LLVM IR into one object, which shows nothing but the C interface."""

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
        public = [each for each in defined if each.name.startswith(_PUBLIC)]
        for each in defined:  # renamed first, as a public name may be one of theirs
            if not each.name.startswith(_PUBLIC):
                each.linkage, each.name = "internal", f"{prefix}.{each.name}"
        for each in public:
            each.name = f"{prefix}_{each.name.removeprefix(_PUBLIC)}"
        return str(whole)
