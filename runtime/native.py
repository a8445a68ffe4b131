"""The bridge to LLVM: IR text to object code, and object code into this process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))


@dataclass(frozen=True)
class Machine:
    """A processor to generate code for."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @functools.cached_property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512bw") else 256 if self.has("avx2") else 128

    @functools.cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bits < 512 else 32


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    features = llvm.get_host_cpu_features().flatten()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small"
    )


def _prepare(source: str, machine: Machine) -> tuple[Any, Any]:
    target = _target_machine(machine)
    # A context of its own, so that the module's types and constants are freed with it.
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple = machine.triple
    module.data_layout = str(target.target_data)
    module.verify()
    # Our IR is vectorised already. O3 would triple the compile time for a few percent.
    with (
        llvm.create_pipeline_tuning_options(speed_level=1) as tuning,
        llvm.create_pass_builder(target, tuning) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, builder)
    return target, module


def object_code(source: str, machine: Machine) -> bytes:
    """Compiles a module of LLVM IR into a relocatable object."""
    target, module = _prepare(source, machine)
    with module:
        return bytes(target.emit_object(module))


def assembly(source: str, machine: Machine) -> str:
    """The code of `object_code`, as text."""
    target, module = _prepare(source, machine)
    with module:
        return str(target.emit_assembly(module))


@functools.cache
def _jit() -> Any:
    _target_machine(host())
    return llvm.create_lljit_compiler(suppress_errors=True)


_library_numbers = itertools.count()  # ORC never lets a library's name be used again


class Library:
    """Objects linked into this process. Their code lives as long as this object does."""

    def __init__(
        self, objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int] = {}
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(_jit(), f"symgrad{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
