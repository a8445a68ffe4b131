"""Who takes part, and the environment that each one runs in."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

THREAD_SETTINGS = (
    "SYMGRAD_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
CACHE_SETTINGS = (
    "SYMGRAD_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TMPDIR",  # Inductor keeps its precompiled headers here, wherever its cache is
    "JAX_COMPILATION_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")  # these override OpenBLAS's own tuning


@dataclass(frozen=True)
class Contender:
    packages: tuple[str, ...]  # these must be installed, and their versions are reported
    venv: str | None = None  # by default, the one that the harness runs in
    framework: str | None = None  # the module in `frameworks` that trains a model
    dialects: tuple[str, ...] = ()  # it is given the first of these modules that a workload has
    runner: str | None = None  # the module in `models` that runs a pretrained one

    @property
    def python(self):
        return ROOT / self.venv / "bin/python" if self.venv else Path(sys.executable)


CONTENDERS = {
    "symgrad": Contender(
        ("symgrad", "llvmlite"), None, "with_symgrad", ("in_symgrad",), "with_symgrad"
    ),
    "symgrad.named": Contender(
        ("symgrad", "llvmlite"), None, "with_symgrad_named", ("in_symgrad",)
    ),
    "symgrad.jit": Contender(("symgrad", "llvmlite"), None, "with_symgrad_jit", ("in_symgrad",)),
    "symgrad.eager": Contender(
        ("symgrad", "llvmlite"), None, "with_symgrad_eager", ("in_symgrad",)
    ),
    "torch": Contender(("torch",), ".venv-peers", "with_torch", ("in_torch",), "with_torch"),
    "torch.compile": Contender(
        ("torch",),
        ".venv-peers",
        "with_torch_compile",
        ("in_torch_compile", "in_torch"),
        "with_torch_compile",
    ),
    "jax": Contender(("jax",), ".venv-peers", "with_jax", ("in_jax",)),
    # Numba needs an older llvmlite than symgrad does.
    "pytensor": Contender(
        ("pytensor", "numba"), ".venv-pytensor", "with_pytensor", ("in_pytensor",)
    ),
    "onnxruntime": Contender(("onnxruntime",), ".venv-peers", runner="with_onnxruntime"),
    "openvino": Contender(("openvino",), ".venv-peers", runner="with_openvino"),
    "llama.cpp": Contender((), ".venv-peers"),  # a shared library, which says if it is missing
    "numpy": Contender(("numpy",)),
}


def environment(threads, cache):
    """The same for every contender, with all of its caches in the folder `cache`."""
    return {
        **{name: value for name, value in os.environ.items() if name not in HANDICAPS},
        **dict.fromkeys(THREAD_SETTINGS, str(threads)),
        **dict.fromkeys(CACHE_SETTINGS, str(cache)),
        "JAX_PLATFORMS": "cpu",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTENSOR_FLAGS": f"base_compiledir={cache},floatX=float32",
    }
