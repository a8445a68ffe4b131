"""Object code and whole programs, kept so that they are compiled once."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import os
import pkgutil
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import astuple
from typing import Any

import llvmlite
import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.runtime import codegen, disk, native, workers
from symgrad.runtime.buffers import aligned
from symgrad.runtime.native import Machine
from symgrad.runtime.program import ArraySpec, Fault, Prepacked, Program
from symgrad.runtime.promise import Promise

_RECENT_OBJECTS = 4096  # of a few kilobytes each

# Least recently used first. It needs no lock: at worst, threads that race compile a source twice.
_recent: OrderedDict[str, Promise] = OrderedDict()
if hasattr(os, "register_at_fork"):  # the child has no threads to finish the pending jobs
    os.register_at_fork(after_in_child=_recent.clear)


def digest(*parts: str | bytes) -> str:
    """A hash of the parts, their types and the boundaries between them."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(f"{'s' if isinstance(part, str) else 'b'}{len(data)}:".encode())
        hasher.update(data)
    return hasher.hexdigest()


@functools.cache
def toolchain() -> str:
    """A hash of LLVM's version, our code generation settings, the ABI and the entry format."""
    files = ("codegen.py", "program.py", "cache.py")
    sources = (pkgutil.get_data("symgrad.runtime", name) or b"" for name in files)
    return digest(native.LLVM_VERSION, llvmlite.__version__, *sources)


def compiled_object(source: str, machine: Machine, persist: bool = False) -> bytes:
    """`native.object_code`, remembered by this process and, with `persist`, on disk."""
    return request_object(source, machine, persist)()


def request_object(source: str, machine: Machine, persist: bool = False) -> Callable[[], bytes]:
    """Starts `compiled_object` in the background. Returns a function that waits for it."""
    processor = astuple(machine)
    key = digest(toolchain(), *processor, source) + ".object"
    stored = disk.read(key) if persist else None
    job = _recent.pop(key, None)
    if stored is not None:
        job = Promise()
        job.settle(bytes(stored))
    elif job is None or job.has_failed:
        job = workers.submit(codegen.object_code, source, *processor)
    _recent[key] = job
    if len(_recent) > _RECENT_OBJECTS:
        _recent.popitem(last=False)

    def finished() -> bytes:
        if persist and stored is None:
            disk.write(key, [job.result()])
        return job.result()

    return finished


# A program's entry is the length of a JSON header, the header, the objects and the constants.
_LENGTH_BYTES = 8


def _program_key(key: str) -> str:
    return digest(toolchain(), key) + ".program"


def _encode_specs(specs: Iterable[ArraySpec]) -> list[Any]:
    return [(shape, dtype.name) for shape, dtype in specs]


def _decode_specs(specs: list[Any]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(tuple(shape), DType[name]) for shape, name in specs)


def _decode_array(blob: memoryview, spec: ArraySpec) -> Array:
    return aligned(np.frombuffer(blob, spec.dtype.numpy).reshape(spec.shape))


def store_program(key: str, program: Program) -> None:
    constants = [aligned(constant) for constant in program.constants]
    blobs = [memoryview(code) for code in program.objects]
    blobs += [constant.reshape(-1).view(np.uint8).data for constant in constants]
    fields = {
        "arguments": _encode_specs(program.arguments),
        "parameters": _encode_specs(program.parameters),
        "outputs": _encode_specs(program.outputs),
        "constants": _encode_specs(ArraySpec(c.shape, as_dtype(c.dtype)) for c in constants),
        "arena_bytes": program.arena_bytes,
        "scratch_bytes": program.scratch_bytes,
        "faults": program.faults,
        "prepacked": program.prepacked,
        "prepacked_from": program.prepacked_from,
        "table_length": program.table_length,
        "objects": len(program.objects),
        "blob_sizes": [len(blob) for blob in blobs],
    }
    header = json.dumps(fields, default=int).encode()
    disk.write(_program_key(key), [len(header).to_bytes(_LENGTH_BYTES), header, *blobs])


def load_program(key: str) -> Program | None:
    entry = disk.read(_program_key(key))
    if entry is None:
        return None
    header_end = _LENGTH_BYTES + int.from_bytes(entry[:_LENGTH_BYTES])
    fields = json.loads(bytes(entry[_LENGTH_BYTES:header_end]))
    bounds = itertools.accumulate(fields["blob_sizes"], initial=header_end)
    blobs = [entry[start:stop] for start, stop in itertools.pairwise(bounds)]
    objects, constants = blobs[: fields["objects"]], blobs[fields["objects"] :]
    return Program(
        objects=tuple(map(bytes, objects)),
        arguments=_decode_specs(fields["arguments"]),
        parameters=_decode_specs(fields["parameters"]),
        outputs=_decode_specs(fields["outputs"]),
        constants=tuple(map(_decode_array, constants, _decode_specs(fields["constants"]))),
        arena_bytes=fields["arena_bytes"],
        scratch_bytes=fields["scratch_bytes"],
        faults=tuple(Fault(*fault) for fault in fields["faults"]),
        prepacked=tuple(Prepacked(*entry) for entry in fields["prepacked"]),
        prepacked_from=tuple(fields["prepacked_from"]),
        table_length=fields["table_length"],
    )
