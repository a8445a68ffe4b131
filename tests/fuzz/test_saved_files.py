"""A damaged file is refused with an `InputError`, or else gives something that is safe to call.

`SYMGRAD_FUZZ_EXAMPLES` sets how many cases each test tries.
"""

import copy
import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import symgrad as sg
from symgrad import nn
from symgrad.ir.verifier import verify
from symgrad.nn import formats
from symgrad.passes.prune import prune_control_flow
from tests.fuzz.saved_files import (
    ARGUMENTS,
    MODELS,
    damaged,
    edited,
    imported,
    loops,
    original,
    with_edited_header,
)


def fuzzed(examples):
    """The test gets a seeded `rng`. A case has at most two edits, so there is nothing to shrink."""
    chosen = settings(
        max_examples=int(os.environ.get("SYMGRAD_FUZZ_EXAMPLES") or examples),
        derandomize=True,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(rng=st.randoms(use_true_random=True))(test))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    return tmp_path / "damaged.sg"


@pytest.fixture(autouse=True)
def _verified_passes(monkeypatch):
    def verified(results):
        verify(pruned := prune_control_flow(results), lowered=True)
        return pruned

    monkeypatch.setattr("symgrad.compiler.interpreter.prune_control_flow", verified)


def load_and_call(path, target=None):
    try:
        loaded = sg.load(path)
    except sg.InputError as refusal:
        assert path.name in str(refusal)
        return
    except MemoryError:
        return
    try:
        if not isinstance(loaded, sg.Function):
            loaded = sg.compile(loaded, target=target or "numpy")
        elif target:
            loaded = sg.load(path, target=target)
        loaded(**ARGUMENTS)
    except (sg.InputError, sg.GraphError, MemoryError):
        pass
    except (IndexError, ValueError) as failure:
        if "\n  in " not in str(failure):  # an operator's own failure names the operator
            raise


@pytest.mark.parametrize("model", MODELS)
def test_the_originals_run(model, path):
    original(model).write(path)
    loaded = sg.load(path)
    if isinstance(loaded, sg.Function):
        assert np.isfinite(loaded(**ARGUMENTS))
    else:
        assert np.isfinite(sg.compile(loaded, target="numpy")(**ARGUMENTS)[0]).all()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"declared": [[[], []]]}, "bad declared"),
        ({"kind": "Trilu"}, "onnx_node: Trilu"),
        ({"kind": "Equal"}, r"gives bool\[2\], but int64\[\] is expected"),
    ],
)
def test_an_onnx_node_whose_declared_type_is_forged(edit, message, path):
    saved = copy.deepcopy(original(imported))
    (node,) = (each for each in saved.document["nodes"] if each["name"] == "count")
    node["attrs"] |= edit
    saved.write(path)
    with pytest.raises(sg.InputError, match=message):
        sg.load(path)(**ARGUMENTS)


def test_a_gradient_of_what_decides_a_shape(path):
    saved = copy.deepcopy(original(imported))
    (node,) = (each for each in saved.document["nodes"] if each["name"] == "whole_grad_0")
    node["attrs"]["wrt"] = [1]
    saved.write(path)
    with pytest.raises(sg.InputError, match="onnx_node has no such gradient"):
        sg.load(path)


@pytest.mark.parametrize("model", MODELS)
@fuzzed(20)
def test_edited_documents(model, path, rng):
    edited(rng, model).write(path)
    load_and_call(path)


@pytest.mark.exhaustive
@fuzzed(60)
def test_edited_documents_in_native_code(path, rng):
    edited(rng, rng.choice(MODELS)).write(path)
    load_and_call(path, "llvm")


@fuzzed(60)
def test_damaged_bytes(path, rng):
    original(loops).write(path)
    path.write_bytes(rng.choice([damaged, with_edited_header])(rng, path.read_bytes()))
    load_and_call(path)


@fuzzed(40)
def test_damaged_text_with_the_right_checksum(path, rng):
    saved = original(rng.choice(MODELS))
    saved.write(path, damaged(rng, saved.text()))
    load_and_call(path)


def dense():
    nn.clear_parameters()
    layer = nn.Dense(2, name="layer")
    layer(sg.sym.Variable("x", (4, 3), "float32"))
    return layer


@functools.cache
def weight_file(kind):
    with tempfile.TemporaryDirectory() as folder:
        nn.save_parameters(path := Path(folder, "weights.npz"), dense())
        if kind != "safetensors":
            getattr(np, kind)(path, **{k: each.array for k, each in formats.read(path).items()})
        return path.read_bytes()


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("safetensors", damaged),
        ("safetensors", with_edited_header),
        ("savez", damaged),
        ("savez_compressed", damaged),
    ],
)
@fuzzed(40)
def test_damaged_weights_load_whole_or_not_at_all(kind, damage, path, rng):
    path.write_bytes(damage(rng, weight_file(kind)))
    layer = dense()
    before = {name: np.array(each) for name, each in layer.named_parameters().items()}
    try:
        nn.load_parameters(path, layer)
    except sg.InputError as refusal:
        assert path.name in str(refusal)
        for name, weight in layer.named_parameters().items():
            np.testing.assert_array_equal(weight, before[name])
    finally:
        nn.clear_parameters()
