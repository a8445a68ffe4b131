"""The table's float cases, in float16 and bfloat16."""

import pytest

from tests.gpus import GPU
from tests.operators.cases import COMPILED_TARGETS, families
from tests.operators.trials import check

pytestmark = pytest.mark.usefixtures("assembled")

HALVES = ["float16", "bfloat16"]
_CASES_PER_COMPILE = 16


def takes_floats(case):
    return "float32" in case.dtypes and any(not each.dtype for each in case.inputs.values())


def batches(choose):
    for family, module in families().items():
        cases = choose(list(filter(takes_floats, module.CASES)))
        for start in range(0, len(cases), _CASES_PER_COMPILE):
            yield pytest.param(cases[start : start + _CASES_PER_COMPILE], id=f"{family}-{start}")


def first_of_each_operator(cases):
    return list({case.op: case for case in reversed(cases)}.values())


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("cases", list(batches(first_of_each_operator)))
@pytest.mark.sampled(3)
def test_every_operator_interpreted(cases, dtype):
    check([(case, dtype) for case in cases], "numpy", order=1)


@pytest.mark.parametrize("target", ["llvm", pytest.param(GPU, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("cases", list(batches(lambda cases: first_of_each_operator(cases)[:2])))
def test_a_few_of_each_family_compiled(cases, target):
    check([(case, HALVES[i % 2]) for i, case in enumerate(cases)], target)


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["numpy", *COMPILED_TARGETS])
@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("cases", list(batches(list)))
def test_everything(cases, dtype, target):
    check([(case, dtype) for case in cases], target, order=1)
