"""Saving and loading weights."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy

import symgrad as sg
from symgrad import nn, optim, sym

X = sym.Variable("x", ("batch", 3), "float32")
DATA = np.arange(12.0).reshape(4, 3) ** 0.5


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Dense(4, input_size=3, weight_decay=0.1), nn.BatchNorm())

    def build(self, input_shape):
        self.head = nn.Dense(2)

    def forward(self, x):
        return nn.LayerNorm(name="norm")(self.head(self.stem(x)))


class Lazy(nn.Module):
    def build(self, input_shape):
        self.inner = nn.Dense(2)

    def forward(self, x):
        return self.inner(x)


def scrambled(model):
    model(X)
    for weight in model.parameters(trainable_only=False):
        weight.data = np.random.uniform(1, 2, weight.shape)
    return model


def predict(model):
    return sg.compile(model.eval()(X), target="numpy")(x=DATA)


def snapshot():
    return {name: weight.data.copy() for name, weight in nn.get_parameters(False).items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


def write_npz(path, **arrays):
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def write_nnabla(path, arrays):
    with h5py.File(path, "w") as file:
        for index, (name, array) in enumerate(arrays.items()):
            file[name] = array
            file[name].attrs.update(index=index, need_grad=not name.endswith(("/mean", "/var")))


def test_b73_loading_fills_the_registry_and_later_layers_pick_the_values_up(path):
    trained = scrambled(Net())
    wanted = predict(trained)
    saved, trainable = snapshot(), list(nn.get_parameters())
    nn.save_parameters(path)
    np.testing.assert_equal(safetensors.numpy.load_file(path), saved)

    nn.clear_parameters()
    nn.load_parameters(path)
    loaded = nn.get_parameters()
    assert (list(loaded), list(snapshot())) == (trainable, list(saved))
    model = Net()
    np.testing.assert_array_equal(predict(model), wanted)
    assert model.stem[0].params["weight"] is loaded["dense/weight"]
    assert loaded["dense/weight"].weight_decay == 0.1


def test_b73_a_file_loads_in_another_run_of_the_program(path):
    program = """
from symgrad import nn, sym
models = nn.Sequential(nn.Dense(2), nn.Dense(2)), nn.Dense(1), nn.Dense(1)
for model in models:
    model(sym.Variable("x", (1, 3)))
"""
    saving = f"{program}nn.save_parameters({str(path)!r})"
    subprocess.run([sys.executable, "-c", saving], check=True)
    nn.load_parameters(path)
    exec(program, _variables := {})
    assert len(snapshot()) == 8
    np.testing.assert_equal(snapshot(), safetensors.numpy.load_file(path))


def test_b73_files_are_relative_to_the_scope(path):
    with nn.parameter_scope("teacher"):
        wanted = predict(scrambled(nn.Dense(2)))
        nn.save_parameters(path)
    with nn.parameter_scope("student"):
        nn.load_parameters(path)
        np.testing.assert_array_equal(predict(nn.Dense(2)), wanted)


@pytest.mark.parametrize("is_built", [True, False])
def test_a_models_file_loads_into_another_of_its_kind(path, is_built):
    source, other = scrambled(Net()), scrambled(Net()) if is_built else Net()
    nn.save_parameters(path, source)
    assert "stem/1/moving_var" in safetensors.numpy.load_file(path)
    nn.load_parameters(path, other)
    np.testing.assert_array_equal(predict(other), predict(source))


def test_loading_reaches_a_function_that_is_compiled_already(path):
    layer = nn.Dense(1)
    f = sg.compile(layer(X))
    f(x=DATA)
    write_npz(path, weight=[[1, 0, 0]], bias=np.array([2], ">f8"))
    nn.load_parameters(path, layer)
    np.testing.assert_allclose(f(x=DATA), DATA[:, :1] + 2)


def test_the_weights_of_a_saved_step_load_too(path):
    loss = sym.sum(scrambled(Net())(X) ** 3)
    sg.save(path, sg.compile(loss, updates=optim.Adam().updates(loss), target="numpy"))
    saved = snapshot()
    nn.clear_parameters()
    nn.load_parameters(path)
    model = Net()
    model(X)
    np.testing.assert_equal(snapshot(), saved)


def test_b73_an_npz_takes_the_dtype_of_the_layer(path):
    write_npz(path, **{"fc/weight": np.asfortranarray(np.eye(2, 3)), "fc/bias": [1, 2]})
    nn.load_parameters(path)
    layer = nn.Dense(2, name="fc")
    np.testing.assert_allclose(predict(layer), DATA[:, :2] + [1, 2], rtol=1e-6)
    assert [weight.dtype for weight in layer.parameters()] == ["float32"] * 2


def test_b73_nnablas_names_and_layouts_become_ours(path):
    shapes = {"z/conv/W": (2, 3, 1, 1), "z/conv/b": 2}
    shapes |= {f"z/bn/{name}": (1, 2, 1, 1) for name in ("beta", "gamma", "mean", "var")}
    shapes |= {"a/affine/W": (2, 5), "a/affine/b": 5, "own/W": (2, 3)}
    arrays = {name: np.random.uniform(1, 2, shape).astype("f") for name, shape in shapes.items()}
    write_nnabla(path, arrays)
    nn.load_parameters(path)
    kept = "z/conv/weight z/conv/bias z/bn/beta z/bn/gamma a/affine/weight a/affine/bias own/W"
    assert list(nn.get_parameters()) == kept.split()

    with nn.parameter_scope("z"):
        y = nn.BatchNorm(name="bn").eval()(nn.Conv2d(2, 1, name="conv")(X[..., None, None]))
    found = sg.compile(nn.Dense(5, name="a/affine")(y), target="numpy")(x=DATA)
    kernel, bias, beta, gamma, mean, variance, weight, last, _ = map(np.squeeze, arrays.values())
    normal = (DATA @ kernel.T + bias - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    np.testing.assert_allclose(found, normal @ weight + last, rtol=1e-5)


@pytest.mark.parametrize("into_model", [True, False])
def test_every_entry_that_does_not_fit_is_listed_and_nothing_changes(path, into_model):
    model = scrambled(nn.Sequential(nn.Dense(2), nn.Dense(2), nn.Dense(2)))
    prefix, before = "" if into_model else "sequential/", snapshot()
    arrays = {"0/weight": np.ones((2, 3)), "0/bias": 1.0, "1/weight": np.ones((3, 2))}
    arrays |= {"2/bias": np.ones(2), "3/weight": np.ones(1)}
    write_npz(path, **{prefix + key: array for key, array in arrays.items()})
    with pytest.raises(sg.InputError) as caught:
        nn.load_parameters(path, model if into_model else None)
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        f"'{prefix}0/bias' has shape (), but must have (2,)",
        f"'{prefix}1/weight' has shape (3, 2), but must have (2, 2)",
        f"'{prefix}1/bias' is missing",
        f"'{prefix}2/weight' is missing",
        *["'3/weight' belongs to no layer"] * into_model,
    ]
    np.testing.assert_equal(snapshot(), before)


def test_without_strict_a_file_may_cover_part_of_a_model(path):
    write_npz(path, bias=[5, 6], other=[1.0])
    for layer in scrambled(nn.Dense(2)), nn.Dense(2):
        nn.load_parameters(path, layer, strict=False)
        layer(X)
        assert layer.params["bias"].data.tolist() == [5, 6]
    with pytest.raises(sg.InputError, match="has shape"):
        nn.load_parameters(path, scrambled(nn.Dense(3)), strict=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [nn.Dense(3)], r"gave 'net/0/weight' the shape \(2, 3\), but it needs \(3, 3\)"),
        (lambda: [nn.Dense(2), nn.RMSNorm()], "gave no value for 'net/1/gain'"),
        (lambda: [nn.Dense(2, use_bias=False)], r"gave \['net/0/bias'\], which no layer has"),
        (list, r"gave \['net/0/weight', 'net/0/bias'\], which no layer has"),
        (lambda: [nn.Dense(2), Lazy()], "gave no value for 'net/1/inner/weight'"),
    ],
)
def test_a_model_that_is_built_after_loading_is_held_to_the_file(path, make, message):
    nn.save_parameters(path, scrambled(nn.Sequential(nn.Dense(2))))
    model = nn.Sequential(*make(), name="net")
    nn.load_parameters(path, model)
    with pytest.raises(sg.InputError, match=message):
        model(X)


def test_saving_nothing_keeps_the_old_file(path):
    path.write_text("old")
    with pytest.raises(sg.InputError, match="no weights to save"):
        nn.save_parameters(path, nn.Dense(2))
    with pytest.raises(TypeError, match="the path comes first"):
        nn.save_parameters(nn.Dense(2), path)
    assert path.read_text() == "old"


def write_safetensors(path, arrays):
    layer = nn.Dense(2, input_size=3)
    for name, weight in layer.params.items():
        weight.data = arrays[name]
    nn.save_parameters(path, layer)


@pytest.mark.parametrize(
    "write", [write_safetensors, write_nnabla, lambda path, arrays: write_npz(path, **arrays)]
)
def test_a_truncated_or_corrupt_file_is_refused(path, write):
    arrays = {"weight": np.full((2, 3), 1.25, "f"), "bias": np.ones(2, "f")}
    write(path, arrays)
    whole, layer = path.read_bytes(), scrambled(nn.Dense(2))
    damaged = [whole[:length] for length in range(9, len(whole), len(whole) // 20)]
    if write is not write_nnabla:  # whose files have no checksum
        damaged.append(whole.replace(np.float32(1.25).tobytes(), bytes(4), 1))
    before = snapshot()
    for contents in damaged:
        path.write_bytes(contents)
        with pytest.raises(sg.InputError, match=r"weights' is (truncated|corrupt)"):
            nn.load_parameters(path, layer)
    np.testing.assert_equal(snapshot(), before)


def write_hdf5_name(path, name):
    with h5py.File(path, "w") as file:
        file[name] = [1.0]


def zipped(name, contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, contents)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.mkdir(), "is not a file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_bytes(pickle.dumps({"w": [1.0]})), "not a safetensors file"),
        (lambda path: path.write_text(json.dumps({"w": [1.0]})), "not a safetensors file"),
        (lambda path: path.write_bytes(zipped("m/data.pkl", b"")), "zip file with 'm/data.pkl'"),
        (lambda path: write_npz(path), "holds no weights"),
        (lambda path: write_npz(path, w=np.array([{}])), "'w' holds pickled objects"),
        (lambda path: write_npz(path, w=["text"]), "'w' holds <U4, not real numbers"),
        (lambda path: write_hdf5_name(path, b"\xff"), "corrupt: the name .* is not UTF-8"),
        (lambda path: write_nnabla(path, {"w": "text"}), "'w' holds .* not real numbers"),
    ],
)
def test_a_file_that_is_not_weights_says_what_it_is(path, write, message):
    write(path)
    with pytest.raises(sg.InputError, match=message):
        nn.load_parameters(path)
    assert snapshot() == {}


def test_an_hdf5_file_cannot_make_us_read_another(path):
    (other := path.with_name("other")).write_bytes(bytes(8))
    with h5py.File(path, "w") as file:
        file.create_dataset("w", (2,), "f", external=[(other, 0, 8)])
    with pytest.raises(sg.InputError, match="'w' refers to data in another file"):
        nn.load_parameters(path)


def test_hdf5_names_the_extra_that_it_needs(path, monkeypatch):
    write_nnabla(path, {"w": [1.0]})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"symgrad\[hdf5\]"):
        nn.load_parameters(path)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_weights_come_back(path, dtype):
    model = nn.Module()
    model.w = nn.Weight("w", np.array([1 + 2j, -3j], dtype))
    nn.save_parameters(path, model)
    model.w.data = 0
    nn.load_parameters(path, model)
    assert model.w.tolist() == [1 + 2j, -3j]
