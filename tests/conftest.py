import gc
import os
import signal
import tempfile
from collections import Counter

import numpy as np
import pytest

# Set before symgrad is imported, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory(prefix="symgrad-tests-")
os.environ["SYMGRAD_CACHE_DIR"] = _cache_folder.name

collect_ignore = ["browser", "torch"]  # `make test-browser` and `make test-torch` run these


def pytest_configure():
    # A shell's background jobs start with SIGINT ignored, and Python leaves it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if (mark := item.get_closest_marker("sampled")) and not item.get_closest_marker(
            "exhaustive"
        ):
            if seen[item.function] % mark.args[0]:
                item.add_marker("exhaustive")
            seen[item.function] += 1


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through every test's parameters


def pytest_unconfigure():
    _cache_folder.cleanup()


@pytest.fixture(autouse=True)
def _seed_global_generator():
    np.random.seed(0)


@pytest.fixture(params=["llvm", "numpy"])
def target(request):
    return request.param


_assembled = set()


@pytest.fixture
def assembled(monkeypatch):
    """Has ptxas assemble a test's GPU kernels: all for sm_90, and one in eight for the others."""
    from symgrad.compiler.cuda import backend
    from tests import ptxas

    make, kernels = backend.gpu_kernel, []
    monkeypatch.setattr(backend, "gpu_kernel", lambda *a: kernels.append(make(*a)) or kernels[-1])
    yield
    new = [kernel for kernel in dict.fromkeys(kernels) if kernel.name not in _assembled]
    if new and ptxas.program():
        _assembled.update(kernel.name for kernel in new)
        ptxas.assemble(new, "sm_90")
        portable = [kernel for kernel in new if "nvvm.mma" not in kernel.source]
        for architecture in ("sm_80", "sm_75") if portable else ():
            ptxas.assemble(portable[::8], architecture)
