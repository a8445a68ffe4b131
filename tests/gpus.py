"""Which GPU target the tests run on: the simulator, unless SYMGRAD_TEST_TARGETS names a device."""

import os

import symgrad as sg
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.pipeline import run_passes

_LISTED = os.environ.get("SYMGRAD_TEST_TARGETS", "").replace(",", " ").split()
GPU = next((name for name in _LISTED if name.startswith("cuda")), "cuda-sim")


def gpu_stages(outputs, updates=None, **options):
    """The IR after each pass, for a graph whose shapes are declared."""
    step = sg.compile(outputs, updates=updates, target="numpy")._definition.declared_step()
    return dict(run_passes(step, Gpu(**options), verified=True))


def gpu_kernels(outputs, updates=None, **options):
    return gpu_stages(outputs, updates, **options)["llvm"]
