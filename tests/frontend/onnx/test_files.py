"""Files, whole and otherwise."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import symgrad as sg
from tests.frontend.onnx.models import normal, parsed

WEIGHT = normal(40, 30)


def product():
    return parsed("g (float[n, 40] x) => (y) { z = MatMul(x, w)  y = Relu(z) }", w=WEIGHT)


@pytest.fixture
def path(tmp_path):
    """Of a model whose weight is in the file `weights` beside it."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "product.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="weights")
    return path


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def weight_of(source):
    return sg.compile(sg.onnx.load(source).outputs, target="numpy").params["w"]


def test_a_model_loads_from_a_path_bytes_or_a_message(path):
    for source in path, str(path), product().SerializeToString(), product():
        np.testing.assert_array_equal(weight_of(source), WEIGHT)
    with pytest.raises(TypeError, match="not int"):
        sg.onnx.load(3)
    with pytest.raises(sg.InputError, match="load the model by its path"):
        sg.onnx.load(path.read_bytes())


def test_links_may_lead_to_where_the_model_itself_is(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for each in path, path.with_name("weights"):
        (tmp_path / "snapshot" / each.name).symlink_to(each)
    np.testing.assert_array_equal(weight_of(tmp_path / "snapshot" / path.name), WEIGHT)


def cached(file, cache, store):
    """Moves a file into Hugging Face's cache. One in a shared `store` is two links away."""
    blob = cache / "models--a--b" / "blobs" / f"etag of {file.name}"
    link = cache / "models--a--b" / "snapshots" / "commit" / "onnx" / file.name
    real = cache / "blobs" / store / "hash" if store else blob
    for each in real, blob, link:
        each.parent.mkdir(parents=True, exist_ok=True)
    file.rename(real)
    if store:
        blob.symlink_to(os.path.relpath(real, blob.parent))
    link.symlink_to(os.path.relpath(blob, link.parent))
    return link


@pytest.mark.parametrize("model_store", [None, "0a"])
@pytest.mark.parametrize("data_store", [None, "1b"])
def test_a_model_loads_from_hugging_faces_cache(path, tmp_path, model_store, data_store):
    cached(path.with_name("weights"), tmp_path / "hub", data_store)
    np.testing.assert_array_equal(weight_of(cached(path, tmp_path / "hub", model_store)), WEIGHT)


@pytest.mark.parametrize("store", [None, "0a"])
@pytest.mark.parametrize("location", ["../../../blobs/etag of weights", "link"])
def test_a_cached_model_cannot_leave_its_folder_either(path, tmp_path, location, store):
    (tmp_path / "outside").write_bytes(WEIGHT.tobytes())
    point_at(path, location=location)
    cached(path.with_name("weights"), tmp_path / "hub", None).with_name("link").symlink_to(
        tmp_path / "outside"
    )
    with pytest.raises(sg.InputError, match="outside the model's folder"):
        sg.onnx.load(cached(path, tmp_path / "hub", store))


def test_a_link_cannot_pass_for_the_caches_store(path, tmp_path):
    (tmp_path / "private").mkdir()
    secret = path.with_name("weights").rename(tmp_path / "private" / "weights")
    link = cached(path, tmp_path / "hub", None)
    (tmp_path / "hub" / "blobs").symlink_to(secret.parent)
    link.with_name("weights").symlink_to(secret)
    with pytest.raises(sg.InputError, match="outside the model's folder"):
        sg.onnx.load(link)


@pytest.mark.parametrize("location", ["../outside", "a/../../outside", "..\\outside", "link", None])
def test_external_data_cannot_leave_the_folder(path, tmp_path, location):
    path.with_name("weights").rename(tmp_path / "outside")
    path.with_name("link").symlink_to(tmp_path / "outside")
    point_at(path, location=location or str(tmp_path / "outside"))
    with pytest.raises(sg.InputError, match=r"the data of 'w' is in .* outside the model's folder"):
        sg.onnx.load(path)


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({"location": "absent"}, "'absent', which is missing"),
        ({"location": ""}, "not a file"),
        ({"location": "a\0b"}, "'w' is damaged"),
        ({"offset": "8"}, "cut short: 4800 of 4808 bytes"),
        ({"offset": "-8"}, "'w' is damaged"),
        ({"offset": "many"}, "'w' is damaged"),
        ({"length": "8"}, "does not fit its shape"),
    ],
)
def test_bad_external_data_is_named(path, entries, said):
    point_at(path, **entries)
    with pytest.raises(sg.InputError, match=said):
        sg.onnx.load(path)


def test_a_file_cut_anywhere_is_refused():
    data = parsed("g (float[n] x) => (y) { y = Mul(x, w) }", w=normal(3))
    del data.opset_import[1]
    data = data.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(sg.InputError, match=r"truncated|empty"):
            sg.onnx.load(data[:length])


def test_a_damaged_file_runs_or_is_refused():
    model = parsed(
        """g (float[n, 4] x) => (y) {
            s = Shape(x)  t = Gather <axis = 0> (s, order)  r = Reshape(x, t)
            z = Gemm <transA = 1, alpha = 2.0> (r, w)  y = Softmax <axis = 1> (z)
        }""",
        w=normal(4, 2),
        order=[1, 0],
    )
    data, rng = model.SerializeToString(), np.random.default_rng(0)
    refused = 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(rng.choice([20, 256]))
        try:
            sg.compile(sg.onnx.load(bytes(damaged)).outputs, target="numpy")(x=normal(3, 4))
        except (sg.InputError, sg.GraphError):
            refused += 1
    assert 500 < refused < 1500


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read .*No such file"),
        (b"<html>", "not an ONNX file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_what_is_no_model_is_named(tmp_path, content, said):
    if content:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(sg.InputError, match=said):
        sg.onnx.load(tmp_path / "m.onnx")


def test_all_that_is_unsupported_is_listed_at_once():
    text = """g (float[4] x, bool c) => (y) {
        a = MaxRoiPool(x, x)  b = MaxRoiPool(a, a)
        d = local.Secret(b)  e = Cast <to = 8> (x)
        f = ScatterElements <reduction = "xor"> (x, x, x)  h = Relu <leak = 1> (x)
        y = If(c) <then_branch = t () => (u) { u = ImageDecoder(x) },
                   else_branch = o () => (v) { v = Identity(x) }>
    }"""
    with pytest.raises(sg.InputError) as refusal:
        sg.onnx.load(parsed(text))
    assert str(refusal.value).split("\n  ")[1:] == [
        "ImageDecoder",
        "MaxRoiPool (2 times)",
        "Relu with the attribute 'leak'",
        "ScatterElements with reduction='xor'",
        "local.Secret",
        "values of type string",
    ]


@pytest.mark.parametrize("opset", [5, 1000])
def test_an_opset_that_may_mean_something_else_is_refused(opset):
    with pytest.raises(sg.InputError, match=f"Add of opset {opset}"):
        sg.onnx.load(parsed("g (float[4] x) => (y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("y = Add(x, z)", "uses 'z' before it defines it"),
        ("y = Add(x)", "Add lacks its input 1"),
        ("y = Concat(x, x)", "Concat lacks its attribute 'axis'"),
        ("y = Neg(x)  y = Abs(x)", "defines 'y' twice"),
        ("y = MatMul(x, w)", "MatMul"),
    ],
)
def test_a_wrong_graph_is_named(body, said):
    with pytest.raises(sg.InputError, match=said):
        sg.onnx.load(parsed(f"g (float[4] x) => (y) {{ {body} }}", w=normal(3, 3)))


def test_only_those_who_use_onnx_need_it():
    code = "import sys; sys.modules['onnx'] = None; import symgrad as sg; print('in'); sg.onnx.load"
    job = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert job.stdout == "in\n" and "with its extra, [onnx]" in job.stderr
