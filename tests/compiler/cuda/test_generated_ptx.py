"""The PTX itself, which is read back for the simulator. Other tests give that the IR before it."""

import functools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler.llvm.elementwise import LOWERINGS
from symgrad.ir.dtypes import DType, as_pairs
from symgrad.runtime.cuda.ptx import ARCHITECTURES
from symgrad.runtime.cuda.simulator import device
from tests.compiler.cuda import test_lengths, test_matmul, test_nests, test_programs
from tests.compiler.cuda.test_nests import run
from tests.gpus import GPU
from tests.operators import test_table
from tests.operators.trials import check
from tests.ptx_reader import read_back

exhaustive = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def architecture(request, monkeypatch):
    link, name = device.linked, getattr(request, "param", ARCHITECTURES[-1])
    monkeypatch.setattr(device, "linked", functools.cache(lambda k: link(read_back(k, name))))


def awkward_pairs(dtype):
    """Each of 24 values with each. The table's shapes are odd, and so give no vectors."""
    if dtype.is_float:
        special = [0, np.inf, np.nan, 1, 0.5, 2.5, 3, 1e-40, 6e-8, 127.5, 65504, 3e18]
        with np.errstate(over="ignore"):
            values = np.array([*special, *np.negative(special)]).astype(dtype.numpy)
    elif dtype is DType.bool:
        values = np.arange(24) % 3 == 0
    else:
        low, high = dtype.limits
        special = [low, low + 1, high, high - 1, high // 3, -100, -7, -2, -1, 0, 1, 2, 3, 7, 8]
        special += [15, 16, 31, 32, 63, 64, 255, 2**24 + 1, 2**32 + 1]
        values = np.array([each % 2**64 for each in special], "uint64").astype(dtype.numpy)
    return np.repeat(values, 24), np.tile(values, 24)


def elementwise_results(x, y):
    results = [sym.where(x < y, x, y), *(sym.cast(x, dtype) for dtype in DType)]
    for op in LOWERINGS:
        for operands in ([x], [x, y]) if hasattr(sym, op.name) and "cast" not in op.name else ():
            try:
                results.append(getattr(sym, op.name)(*operands))
                break
            except (TypeError, sg.GraphError):
                continue
    return results


def assert_same_numbers(got, expected):
    if not DType[got.dtype.name].is_float:
        np.testing.assert_array_equal(got, expected, strict=True)
        return
    if got.dtype.kind == "c":
        got, expected = as_pairs(got), as_pairs(expected)
    bits = [np.where(x != x, 1, x.view(f"u{x.itemsize}")) for x in (got, expected)]
    np.testing.assert_array_equal(*bits)


_USUAL = [(DType.float32, "sm_90"), (DType.int8, "sm_90"), (DType.int64, "sm_90")]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("dtype", "architecture"),
    [
        pytest.param(dtype, name, marks=() if (dtype, name) in _USUAL else exhaustive)
        for name in ("sm_90", "sm_75")
        for dtype in DType
        if not dtype.is_complex
    ],
    indirect=["architecture"],
    ids=str,
)
def test_vectors_give_the_cpus_bits(dtype):
    pairs = awkward_pairs(dtype)
    found, expected = (run(elementwise_results, *pairs, target=name) for name in (GPU, "llvm"))
    assert len(found) > len(DType) + 8
    for each in zip(found, expected, strict=True):
        assert_same_numbers(*each)


@pytest.mark.parametrize(("shape", "axes"), [((70, 100), 1), ((3, 1031), 1), ((300, 64), 0)])
def test_reductions(shape, axes):
    test_nests.test_reductions(shape, axes)


def test_a_product():
    test_matmul.check_product(36, 40, 44, flip_b=True)


@pytest.mark.parametrize(
    "dtype",
    ["float16", *(pytest.param(each, marks=exhaustive) for each in ("float32", "bfloat16"))],
)
def test_tensor_cores_with_most_threads_outside_the_result(dtype, monkeypatch):
    monkeypatch.setenv("SYMGRAD_TENSOR_CORES", "1")
    test_matmul.check_product(5, 40, 16, dtype=dtype)


@exhaustive
def test_open_lengths():
    sizes = {"m": test_lengths.SMALL, "k": test_lengths.MEDIUM, "n": test_lengths.MEDIUM}
    test_lengths.check(lambda a, b: sym.max(a @ b + 1, 1), [("m", "k"), ("k", "n")], sizes)


def test_an_update_in_place():
    w = sym.Variable("w", init=np.arange(8, dtype="float32"))
    step = sg.compile(sym.sum(w), updates={w: 2 * w}, target=GPU)
    assert [step(), step()] == [28, 56]


def test_a_wrong_index_is_reported():
    with pytest.raises(IndexError):
        run(lambda x, at: sym.take(x, at, 0), np.ones(9, "float32"), np.arange(64) // 7)


@exhaustive
@pytest.mark.parametrize(
    "pairs",
    [
        *test_table.batches(
            lambda cases: test_table.first_cases(cases, ["float32", "uint8"], True)
        ),
        *test_table.batches(test_table.one_case_per_composition),
    ],
)
def test_operators(pairs):
    check(pairs, GPU)


@exhaustive
@pytest.mark.parametrize(
    "spec",
    [
        "cnn:batch=3,side=12,colours=3,narrow=8,wide=12,classes=10",
        "transformer:batch=2,length=20,heads=2,head_width=12,hidden=40,vocabulary=30",
    ],
)
def test_training(spec):
    test_programs.test_training_follows_the_cpu(spec, None)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_a_shift_reads_all_of_its_count(dtype):
    x, counts = np.full(6, -5).astype(dtype), np.array([0, 1, 63, 64, 2**32, 2**32 + 1], dtype)
    left, right = run(lambda x, n: [sym.left_shift(x, n), sym.right_shift(x, n)], x, counts)
    np.testing.assert_array_equal(left, x << counts)
    np.testing.assert_array_equal(right, x >> counts)
