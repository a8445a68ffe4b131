"""Which GPU target the tests run on: the simulator, unless SYMGRAD_TEST_TARGETS names a device."""

import os

from symgrad.compiler.cuda.gpu import Gpu
from tests.plans import stages_of

_LISTED = os.environ.get("SYMGRAD_TEST_TARGETS", "").replace(",", " ").split()
GPU = next((name for name in _LISTED if name.startswith("cuda")), "cuda-sim")


def gpu_stages(outputs, updates=None, **options):
    """The IR after each pass, for a graph whose shapes are declared."""
    return stages_of(outputs, updates, Gpu(**options))


def gpu_kernels(outputs, updates=None, **options):
    return gpu_stages(outputs, updates, **options).code
