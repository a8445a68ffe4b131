"""Whole programs at the sizes at which they are timed, which the simulator is too slow for."""

import operator
import os

import ml_dtypes
import numpy as np
import pytest

from benchmarks.catalogue import Benchmark
from benchmarks.frameworks.with_symgrad import training_step
from benchmarks.gpu_check import problems
from benchmarks.gpu_check.on_symgrad import Contender
from tests.gpus import GPU

SMALL = os.environ.get("GPU_CHECK_SIZE") != "full"


@pytest.mark.parametrize("name", problems.WORKLOADS)
def test_training_matches_the_cpu_and_repeats_exactly(name):
    def losses(target):
        loss, problem = problems.workload(name, Contender.dialect, SMALL)
        step = training_step(loss, problem, target)
        return [step(*batch) for batch in 2 * problem.batches]

    found = losses(GPU)
    np.testing.assert_allclose(found, losses("llvm"), Benchmark.tolerance)
    assert losses(GPU) == found  # a race would seldom give the same bits twice


def test_the_copy_bound_kernel():
    x = problems.vector(SMALL)
    assert np.array_equal(Contender(GPU).compile(lambda x: x + 1, x)(x), x + 1)


def product_error(a, b):
    """As a share of the largest element, over rows from every part of the result."""
    rows = slice(None, None, 1 + len(a) // 100)
    found = Contender(GPU).compile(operator.matmul, a, b)(a, b)[rows].astype(np.float64)
    expected = a[rows].astype(np.float64) @ b.astype(np.float64)
    return np.abs(found - expected).max() / np.abs(expected).max()


def test_the_large_product():
    assert product_error(*problems.factors(SMALL)) < 1e-5


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 2**-9), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)]
)
def test_tensor_cores(dtype, tolerance, ragged, monkeypatch):
    monkeypatch.setenv("SYMGRAD_TENSOR_CORES", "1")
    a, b = (each.astype(dtype) for each in problems.factors(SMALL))
    assert product_error(*((a[3:, 5:], b[5:, 7:]) if ragged else (a, b))) < tolerance
