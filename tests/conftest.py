import os
import tempfile

import numpy as np
import pytest

# Set before symgrad is imported, and inherited by the processes that tests start.
_cache_folder = tempfile.TemporaryDirectory(prefix="symgrad-tests-")
os.environ["SYMGRAD_CACHE_DIR"] = _cache_folder.name


def pytest_unconfigure():
    _cache_folder.cleanup()


@pytest.fixture(autouse=True)
def _seed_global_generator():
    np.random.seed(0)


@pytest.fixture(params=["llvm", "numpy"])
def target(request):
    return request.param
