"""`symgrad doctor` and `symgrad cache`: what symgrad finds on this machine."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Mapping
from importlib import metadata

from symgrad import __version__
from symgrad.ir.errors import InputError
from symgrad.runtime import disk, native
from symgrad.runtime.cuda import installation
from symgrad.runtime.processors import thread_count

_PACKAGES = ("numpy", "llvmlite", "ml_dtypes", "safetensors")
_EXTRAS = ("onnx", "pycuda", "mpi4py", "h5py")
_FEATURES = ("sse2", "sse4.1", "avx", "avx2", "fma", "f16c", "avx512f", "avx512bw", "neon")


def machine_report() -> str:
    """A line for each fact about this machine. A bad setting spoils only its own line."""
    machine = native.host()
    vectors = f"{machine.vector_registers} vector registers of {machine.vector_bits} bits"
    settings = sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith("SYMGRAD_"))
    rows = {
        "symgrad": __version__,
        "Python": f"{platform.python_version()} on {platform.platform()}",
        "LLVM": native.LLVM_VERSION,
        "packages": ", ".join(map(_version, _PACKAGES)),
        "extras": ", ".join(map(_version, _EXTRAS)),
        "CPU": f"{machine.cpu} ({machine.triple}), {vectors}",
        "features": " ".join(filter(machine.has, _FEATURES)),
        "threads": _or_why_not(lambda: f"{thread_count()}, of {os.cpu_count()} processors"),
        "cache": _or_why_not(lambda: ", ".join(f"{k} {v}" for k, v in _cache_rows().items())),
        "CUDA": _or_why_not(_first_gpu),
        "settings": " ".join(settings) or "none",
    }
    return _table(rows)


def cache_report() -> str:
    return _table(_cache_rows())


def clear_cache() -> str:
    gone, left = disk.clear(), disk.usage()
    done = f"deleted {_entries(gone)} from {disk.folder()}"
    if left.entries:
        raise InputError(f"{done}, but {_entries(left)} could not be deleted, or have come since")
    return done


def _cache_rows() -> dict[str, str]:
    usage, distrust = disk.usage(), disk.distrust()
    rows = {
        "folder": str(disk.folder()),
        "entries": str(usage.entries),
        "size": _size(usage.bytes),
        "limit": _size(disk.limit()),
    }
    return rows | ({"unused": f"because {distrust}"} if distrust else {})


def _first_gpu() -> str:
    """Describes the first GPU without opening it, so that a full or reserved one still shows."""
    card = installation.find_card(0)
    driver = ".".join(map(str, card.library.version()))
    return (
        f"{card.device.name()} as {card.architecture}, the first of {card.cuda.Device.count()}; "
        f"the driver has CUDA {driver}"
    )


def _or_why_not(describe: Callable[[], str]) -> str:
    try:
        return describe()
    except InputError as problem:
        return f"unusable: {problem}"


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"no {package}"


def _entries(usage: disk.Usage) -> str:
    return f"{usage.entries} {'entry' if usage.entries == 1 else 'entries'} ({_size(usage.bytes)})"


def _size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{nbytes} bytes"


def _table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in rows.items())
