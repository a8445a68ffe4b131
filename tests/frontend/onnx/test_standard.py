"""The node tests of the ONNX standard, through its back-end interface."""

import dataclasses
import re
import unittest
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import symgrad as sg
from symgrad.onnx import backend
from symgrad.onnx.files import graphs_in
from symgrad.onnx.ops.registry import DTYPES
from tests.frontend.onnx.models import normal
from tests.gpus import GPU

# These spell out log(sum(exp(x))), but expect digits that it rounds away.
DISPUTED = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?")

# These expect NumPy's float32 rounding error, which exceeds their tolerance, where the answer is 0.
ROUNDED = {"test_dft_inverse", "test_dft_inverse_opset19"}

# These expect the numbers that NumPy's generator gave. test_randomness.py checks the distributions.
RANDOM = re.compile(r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?")

REFUSED = {
    *("DequantizePacked", "ImageDecoder", "TfIdfVectorizer", "Scan"),  # the last of opset 8
    *("ArrayFeatureExtractor", "Binarizer", "TreeEnsemble", "Adagrad", "Adam", "Momentum"),
}
SHARDS = 8


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def is_numeric(case):
    graph = case.model.graph
    return all(v.type.tensor_type.elem_type in DTYPES for v in (*graph.input, *graph.output))


def as_array(data):
    is_proto = isinstance(data, onnx.TensorProto)
    return onnx.numpy_helper.to_array(data) if is_proto else np.asarray(data)


def agrees(case, run):
    """By the tolerances of the standard's own runner."""
    for inputs, outputs in case.data_sets:
        found = run(list(map(as_array, inputs)))
        for actual, expected in zip(found, map(as_array, outputs), strict=True):
            if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
                return False
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
            if expected.dtype.kind in "biu":
                is_close = np.array_equal(actual, expected)
            else:
                pair = actual.astype(float), expected.astype(float)
                is_close = np.allclose(*pair, rtol, case.atol, equal_nan=True)
            if not is_close:
                return False
    return True


def outcomes(cases, target):
    """The cases' names by what came of them. Any other exception fails the test."""
    found = defaultdict(list)
    for case in cases:
        try:
            is_right = agrees(case, backend.prepare(case.model, target=target).run)
            found["right" if is_right else "wrong"].append(case.name)
        except (sg.InputError, sg.GraphError) as refusal:
            is_named = any(re.search(rf"\b{kind}\b", str(refusal)) for kind in REFUSED)
            found["refused" if is_named else "unexpected"].append(f"{case.name}: {refusal}")
    assert found["unexpected"] == []
    wrong = {name for name in found["wrong"] if not DISPUTED.fullmatch(name)}
    assert {name for name in wrong if not RANDOM.fullmatch(name)} <= ROUNDED
    return found


def test_a_quarter_of_the_numeric_cases_pass_or_are_refused_by_name(cases):
    assert len(outcomes([*filter(is_numeric, cases)][::4], "numpy")["right"]) >= 1946 // 4 - 10


@pytest.mark.exhaustive
def test_each_numeric_case_passes_or_is_refused_by_name(cases):
    assert len(outcomes(filter(is_numeric, cases), "numpy")["right"]) >= 1946


def test_the_other_cases_are_refused(cases):
    for case in cases:
        if not is_numeric(case):
            with pytest.raises(sg.InputError, match="values of type"):
                backend.prepare(case.model)


def test_the_reference_disagrees_with_the_disputed_cases(cases):
    disputed = [case for case in cases if DISPUTED.fullmatch(case.name)]
    assert len(disputed) == 18
    for case in disputed:
        reference = ReferenceEvaluator(case.model)
        assert not agrees(case, lambda inputs, run=reference.run: run(None, {"x": inputs[0]}))


@pytest.mark.parametrize("name", sorted(ROUNDED))
def test_the_rounded_cases_match_a_transform_in_float64(cases, name, target):
    (case,) = (case for case in cases if case.name == name)
    ((inputs, _),) = case.data_sets
    exact = np.fft.ifft(inputs[0] @ np.array([1, 1j]), axis=1)
    expected = np.stack([exact.real, exact.imag], -1).astype(np.float32)
    corrected = dataclasses.replace(case, data_sets=[(inputs, [expected])])
    assert agrees(corrected, backend.prepare(case.model, target=target).run)


def test_a_sample_passes_compiled(cases):
    """The first case of each operator that is hard to compile."""
    wanted = {"Conv", "Resize", "Loop", "Scan", "If", "LSTM", "ScatterND", "TopK", "Attention"}
    chosen = {}
    for case in filter(is_numeric, cases):
        for kind in wanted & {n.op_type for g in graphs_in(case.model.graph) for n in g.node}:
            if case.model.opset_import[0].version > 8:
                chosen.setdefault(kind, case)
    assert len(outcomes(chosen.values(), "llvm")["right"]) == len(wanted)


@pytest.mark.exhaustive
@pytest.mark.parametrize("shard", range(SHARDS))
def test_every_case_passes_compiled(cases, shard):
    assert outcomes(filter(is_numeric, cases[shard::SHARDS]), "llvm")["right"]


@pytest.mark.exhaustive
def test_a_share_passes_on_the_gpu(cases):
    assert outcomes(filter(is_numeric, cases[::20]), GPU)["right"]


def test_the_standard_runner_accepts_the_backend(cases):
    from onnx.backend.test import BackendTest

    node_tests = BackendTest(backend).test_cases["OnnxBackendNodeModelTest"]
    suite = unittest.TestSuite(map(node_tests, ["test_add_cpu", "test_reshape_zero_dim_cpu"]))
    result = suite.run(unittest.TestResult())
    assert result.testsRun == 2 and result.wasSuccessful() and not result.skipped


def test_a_lone_node_runs():
    x, node = normal(2, 3), onnx.helper.make_node("Transpose", ["x"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [x], target="numpy")["y"], x.T)
