"""External data, and what a write that fails leaves behind."""

import errno
import os
import shutil

import numpy as np
import onnxruntime
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.onnx.writing import files
from tests.frontend.onnx.models import normal

X = normal(2, 40)


def save(path, seed, **options):
    x, w = sym.Variable("x", ("n", 40), "float32"), sym.Variable("w", init=normal(40, 9, seed=seed))
    again = sym.Variable("again", init=np.asfortranarray(normal(40, 9, seed=seed)))
    sg.onnx.save(path, sym.reshape(x @ w + x @ again, (-1,)), **options)


def assert_holds(path, seed):
    expected = 2 * (X @ normal(40, 9, seed=seed)).ravel()
    ours = sg.compile(sg.onnx.load(path).outputs, target="numpy")(x=X)
    for (found,) in (ours, onnxruntime.InferenceSession(path).run(None, {"x": X})):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def test_external_data_moves_with_its_folder(tmp_path):
    (folder := tmp_path / "first").mkdir()
    save(folder / "a b.onnx", 1, external_data=True)
    assert (folder / "a b.onnx").stat().st_size < 1000 and len(os.listdir(folder)) == 2
    assert_holds(folder.rename(tmp_path / "second") / "a b.onnx", 1)


def test_a_model_too_large_for_one_file_gets_two(path, monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES", 2000)
    save(path, 1)
    assert len(os.listdir(path.parent)) == 2
    assert_holds(path, 1)


def test_only_the_data_of_the_replaced_model_is_removed(path):
    save(path, 1, external_data=True)
    others = {"model.onnx.data", "model.onnx.0123456789ab.data"}
    for name in others:
        path.with_name(name).write_text("somebody's")
    for seed, is_external in (1, True), (2, True), (3, False):
        save(path, seed, external_data=is_external)
        assert len(set(os.listdir(path.parent)) - others) == 1 + is_external
        assert_holds(path, seed)
    assert others < set(os.listdir(path.parent))


@pytest.mark.parametrize("name", ["best.onnx", "model.onnx.bak"])
def test_a_copy_of_the_replaced_model_keeps_its_data(path, name):
    save(path, 1, external_data=True)
    shutil.copy(path, path.with_name(name))
    save(path, 2, external_data=True)
    assert_holds(path, 2)
    assert_holds(path.with_name(name), 1)


@pytest.mark.parametrize("files_written", [0, 1])
def test_a_full_disk_leaves_the_old_model(path, monkeypatch, files_written):
    save(path, 1, external_data=True)
    allowed, replace = iter(range(files_written)), os.replace

    def failing(*paths):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(sg.InputError, match=r"cannot write .*No space left"):
        save(path, 2, external_data=True)
    assert_holds(path, 1)
    assert len(os.listdir(path.parent)) == 2


def test_a_link_keeps_pointing_at_the_model(tmp_path):
    (tmp_path / "store").mkdir()
    (link := tmp_path / "link.onnx").symlink_to(tmp_path / "store" / "real.onnx")
    save(link, 1, external_data=True)
    assert link.is_symlink()
    assert_holds(link.resolve(), 1)


def test_a_place_that_cannot_hold_a_file_is_named(tmp_path):
    with pytest.raises(sg.InputError, match="there is no folder"):
        save(tmp_path / "missing" / "model.onnx", 1)
    with pytest.raises(sg.InputError, match="it is a folder"):
        save(tmp_path, 1)
