"""llama.cpp through its C interface, so that it is timed and measured as the others are."""

import ctypes
import os
import shutil
from ctypes import POINTER, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path

import numpy as np

from benchmarks.contenders import ROOT
from benchmarks.protocol import NoResult

CONTEXT = 512  # its default


class _Opaque(ctypes.Structure):
    """Stands for any smaller struct that is returned, or passed last, by value."""

    _fields_ = (("bytes", ctypes.c_uint64 * 128),)


_SIGNATURES = {
    "log_set": (None, c_void_p, c_void_p),
    "backend_init": (None,),
    "model_default_params": (_Opaque,),
    "context_default_params": (_Opaque,),
    "model_load_from_file": (c_void_p, c_char_p, _Opaque),
    "init_from_model": (c_void_p, c_void_p, _Opaque),
    "set_n_threads": (None, c_void_p, c_int32, c_int32),
    "model_get_vocab": (c_void_p, c_void_p),
    "vocab_n_tokens": (c_int32, c_void_p),
    "batch_get_one": (_Opaque, POINTER(c_int32), c_int32),
    "decode": (c_int32, c_void_p, _Opaque),
    "get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
    "get_memory": (c_void_p, c_void_p),
    "memory_seq_rm": (ctypes.c_bool, c_void_p, c_int32, c_int32, c_int32),
}
_SILENCE = ctypes.CFUNCTYPE(None, ctypes.c_int, c_char_p, c_void_p)(lambda *_: None)


def library_path():
    """That of the `llama-bench` on the PATH, or else of the one that `make bench` installs."""
    program = Path(shutil.which("llama-bench") or ROOT / ".venv-llama/bin/llama-bench").resolve()
    paths = program.with_name("libllama.so"), program.parent.with_name("lib") / "libllama.so"
    return next(filter(Path.exists, paths), None)


def library():
    if (path := library_path()) is None:
        raise NoResult("missing: llama.cpp is neither on the PATH nor in .venv-llama")
    llama = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(llama, f"llama_{name}")
        function.restype, function.argtypes = result, arguments
    llama.llama_log_set(_SILENCE, None)
    llama.llama_backend_init()
    return llama


class Decoder:
    def __init__(self, llama, path):
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        if not model:
            raise NoResult(f"refuses: it cannot load {path}")
        self._llama, threads = llama, int(os.environ["OMP_NUM_THREADS"])
        self._context = llama.llama_init_from_model(model, llama.llama_context_default_params())
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        llama.llama_set_n_threads(self._context, threads, threads)

    def rewind(self, length):
        self._llama.llama_memory_seq_rm(self._llama.llama_get_memory(self._context), 0, length, -1)

    def feed(self, tokens):
        llama, array = self._llama, (c_int32 * len(tokens))(*tokens)
        if status := llama.llama_decode(
            self._context, llama.llama_batch_get_one(array, len(array))
        ):
            raise NoResult(f"refuses: llama_decode returned {status}")
        logits = llama.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,)).copy()
