"""Attention in blocks: the same answers as in one piece, in memory that is linear in the length."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops import composed_attention as definition
from symgrad.ir.primitives import FusedRoutine
from symgrad.testing import check_function
from tests.operators.tables.attention import attention as reference
from tests.plans import plan_of

MASKS = {
    "none": lambda queries, keys: None,
    "keys": lambda queries, keys: np.random.rand(keys) < 0.7,
    "padding": lambda queries, keys: np.random.rand(2, 1, 1, keys) < 0.7,
    "queries": lambda queries, keys: np.random.rand(queries, 1) < 0.7,
    "added": lambda queries, keys: np.random.randn(3, queries, keys),
}


@pytest.fixture(params=[0, 1000], ids=["loops", "bands"])
def small_blocks(request, monkeypatch, tmp_path):
    monkeypatch.setenv("SYMGRAD_CACHE_DIR", str(tmp_path))  # its key cannot know of these
    sizes = {"_BLOCK": 2, "_ALIGNED": 2, "_SHORTEST_BAND": 4, "_SHORTEST_LOOP": 4}
    for name, size in {"MOST_SCORES": request.param, **sizes}.items():
        monkeypatch.setattr(definition, name, size)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(11, 11), (12, 5), (5, 13)])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_blocks_match_the_reference(small_blocks, mask, queries, keys, causal):
    arrays = [np.random.randn(*s) for s in [(2, 3, queries, 4), (2, 1, keys, 4), (keys, 5)]]
    inputs = [sym.Variable(name, x.shape, "float64") for name, x in zip("qkv", arrays, strict=True)]
    mask = mask(queries, keys)
    got = sg.compile(sym.attention(*inputs, mask, causal), inputs, target="numpy")(*arrays)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(got, reference(*arrays, mask, causal), atol=1e-13)


def test_blocks_have_first_and_second_derivatives(small_blocks):
    shapes = {"q": (9, 2), "k": (9, 2), "v": (2, 9, 1), "bias": (9,)}
    out = sym.attention(*map(sym.Variable, shapes), causal=True)
    check_function(
        out, shape=shapes, dtype="float64", numerical_grads=True, order=2, only_targets=["numpy"]
    )


def long_attention(length):
    inputs = [sym.Variable(name, (3, length, 16), "float32") for name in "qkv"]
    out = sym.attention(*inputs, causal=True)
    return inputs, [out, *sg.grad(sym.sum(out * out), inputs)]


def test_a_long_sequence_compiled(monkeypatch):
    inputs, outputs = long_attention(1100)
    arrays = [np.random.randn(*x.shape) for x in inputs]
    got = sg.compile(outputs, inputs)(*arrays)
    for name in "MOST_SCORES", "_SHORTEST_BAND":
        monkeypatch.setattr(definition, name, 1 << 30)
    for pair in zip(got, sg.compile(outputs, inputs, target="numpy")(*arrays), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("has_routine", [False, True])
def test_memory_is_linear_in_the_length(has_routine, monkeypatch):
    monkeypatch.setattr(FusedRoutine, "is_offered", has_routine)

    def memory(length):
        plan = plan_of(long_attention(length)[1])
        return plan.arena.nbytes + plan.scratch_bytes

    assert memory(16384) < 4.5 * memory(4096)
