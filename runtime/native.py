"""The bridge to LLVM: IR text to object code, and object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any, TypeVar

import llvmlite.binding as llvm

from symgrad.runtime import codegen

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))

_LIBRARIES_PER_JIT = 32
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20

_T = TypeVar("_T")

# The reentrant lock that llvmlite takes around each call. A child forked in the middle of another
# thread's call would inherit it held, and LLVM half updated.
_llvm_lock = llvm.ffi.lib._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm_lock.__enter__,
        after_in_parent=_llvm_lock.__exit__,
        after_in_child=_llvm_lock.__exit__,
    )


def once(make: Callable[[], _T]) -> Callable[[], _T]:
    """Like `functools.cache`, but threads that race to the first call share one result."""
    made: list[_T] = []

    @functools.wraps(make)
    def get() -> _T:
        if not made:
            with _llvm_lock:
                if not made:
                    made.append(make())
        return made[0]

    return get


def keep_forever(owner: object) -> None:
    """Leaks a reference, for what native threads may still use while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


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

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("neon")

    @functools.cached_property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512bw") else 256 if self.has("avx2") else 128

    @functools.cached_property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bits < 512 else 32


@functools.cache
def host() -> Machine:
    """The processor that this process runs on."""
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if triple.startswith(("aarch64", "arm64")) and _has_dot_products(triple):
        features["dotprod"] = True
    return Machine(triple, llvm.get_host_cpu_name(), features.flatten())


def _has_dot_products(triple: str) -> bool:
    """Whether this AArch64 processor has `sdot`, which LLVM's list of its features leaves out."""
    if "linux" in triple:
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return "apple" in triple


def object_code(source: str, machine: Machine) -> bytes:
    """Compiles a module of LLVM IR into a relocatable object, in this process."""
    return codegen.object_code(source, *astuple(machine))


def assembly(source: str, machine: Machine) -> str:
    """The code of `object_code`, as text."""
    return codegen.assembly(source, *astuple(machine)).decode()


@functools.lru_cache(1)
def _jit(generation: int) -> Any:
    """The current JIT. It leaks 9 KB per unloaded library, so each `generation` gets a new one.

    LLVM frees an old one with the last of its libraries.
    """
    triple = host().triple
    codegen.enable_target(triple)
    return llvm.create_lljit_compiler(
        use_jit_link=codegen.uses_jit_link(triple), suppress_errors=True
    )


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
        number = next(_library_numbers)
        self._tracker = builder.link(_jit(number // _LIBRARIES_PER_JIT), f"symgrad{number}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])
