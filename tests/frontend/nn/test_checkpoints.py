"""Loading the checkpoints of PyTorch and Hugging Face."""

import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file
from scipy.special import expit, softmax

import symgrad as sg
from symgrad import nn, sym

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 4)).astype("float32")
STEPS = RNG.normal(size=(2, 3, 4)).astype("float32")


def drawn(shapes):
    return {key: RNG.uniform(0.2, 1, shape).astype("float32") for key, shape in shapes.items()}


def predict(call, x=X):
    return sg.compile(call(sym.Variable("x", x.shape, x.dtype)), target="numpy")(x=x)


def values(model):
    return {key: weight.data.copy() for key, weight in model.named_parameters(False).items()}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


class Net(nn.Module):
    def __init__(self):
        self.body = nn.Sequential(nn.Dense(4), sym.relu, nn.BatchNorm(name="bn"))

    def build(self, input_shape):
        self.norms = [nn.LayerNorm(), nn.RMSNorm()]

    def forward(self, x):
        return self.norms[1](self.norms[0](self.body(x)))


NET = drawn(
    {
        "body.0.weight": (4, 4),
        "body.0.bias": 4,
        "norms.0.weight": 4,
        "norms.0.bias": 4,
        "norms.1.weight": 4,
    }
    | {f"body.2.{name}": 4 for name in ("weight", "bias", "running_mean", "running_var")}
) | {"body.2.num_batches_tracked": np.array(7)}


def net_reference(w):
    h = np.maximum(X @ w["body.0.weight"].T + w["body.0.bias"], 0)
    h = (h - w["body.2.running_mean"]) / np.sqrt(w["body.2.running_var"] + 1e-5)
    h = h * w["body.2.weight"] + w["body.2.bias"]
    h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    h = h * w["norms.0.weight"] + w["norms.0.bias"]
    return h / np.sqrt((h**2).mean(1, keepdims=True) + 1e-6) * w["norms.1.weight"]


def built(model):
    model(sym.Variable("x", X.shape, X.dtype))
    return model


@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_model_of_the_same_structure_takes_a_checkpoint(path, is_built, dtype):
    state = {key: x.astype(dtype) if x.ndim else x for key, x in NET.items()}
    save_file(state, path, {"format": "pt"})
    model = built(Net()) if is_built else Net()
    nn.load_parameters(path, model)
    wanted = net_reference({key: x.astype(float) for key, x in state.items()})
    assert_allclose(predict(model.eval()), wanted, atol=1e-5)
    assert {weight.dtype for weight in model.parameters(False)} == {"float32"}


def test_named_layers_find_their_entries_without_a_model(path):
    save_file(state := drawn({"a.norm.weight": 4, "a.norm.bias": 4}), path)
    nn.load_parameters(path)
    with nn.parameter_scope("a"):
        layer = built(nn.GroupNorm(2, name="norm"))
    assert_array_equal(layer.params["gamma"].data, state["a.norm.weight"])
    assert list(nn.get_parameters()) == ["a/norm/gamma", "a/norm/beta"]


def test_attention_splits_its_projections(path):
    shapes = {"in_proj_weight": (12, 4), "in_proj_bias": 12}
    save_file(w := drawn(shapes | {"out_proj.weight": (4, 4), "out_proj.bias": 4}), path)
    nn.load_parameters(path, layer := nn.MultiHeadAttention(1))
    q, k, v = np.split(STEPS @ w["in_proj_weight"].T + w["in_proj_bias"], 3, -1)
    wanted = softmax(q @ k.mT / 2, -1) @ v @ w["out_proj.weight"].T + w["out_proj.bias"]
    assert_allclose(predict(layer, STEPS), wanted, rtol=1e-5)


def recurrent_state(gates, suffix="_l0"):
    shapes = {"weight_ih": (2 * gates, 4), "weight_hh": (2 * gates, 2)}
    shapes |= {"bias_ih": 2 * gates, "bias_hh": 2 * gates}
    return drawn({name + suffix: shape for name, shape in shapes.items()})


def test_an_lstm_reorders_its_gates(path):
    save_file(state := recurrent_state(4), path)
    nn.load_parameters(path, layer := nn.LSTM(2))
    w, wr, b, br = state.values()
    h = c = np.zeros((2, 2))
    for x in STEPS.swapaxes(0, 1):
        i, f, g, o = np.split(x @ w.T + b + h @ wr.T + br, 4, 1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
    assert_allclose(predict(lambda x: layer(x)[0][:, -1], STEPS), h, atol=1e-6)


def test_a_gru_loads_unless_it_has_a_bias_inside_its_reset_gate(path):
    save_file(state := recurrent_state(3), path)
    with pytest.raises(sg.InputError, match="adds 'bias_hh_l0' before its reset gate"):
        nn.load_parameters(path, layer := nn.RNN(2, "gru"))
    w, wr, b, br = state.values()
    br[4:] = 0
    save_file(state, path)
    nn.load_parameters(path, layer)
    h = np.zeros((2, 2))
    for x in STEPS.swapaxes(0, 1):
        (xr, xz, xn), (hr, hz, hn) = np.split(x @ w.T + b, 3, 1), np.split(h @ wr.T + br, 3, 1)
        h += expit(-xz - hz) * (np.tanh(xn + expit(xr + hr) * hn) - h)
    assert_allclose(predict(lambda x: layer(None, x)[0][0], STEPS), h, atol=1e-6)


class Flat(nn.Module):
    """As a model that is converted from PyTorch."""

    def __init__(self):
        self.param("wte.weight", (3, 2))
        self.param("bn.num_batches_tracked", (), 0, trainable=False, dtype="int64")
        self._aliases = {"head.weight": "wte.weight"}


TABLE = np.arange(6, dtype="float32").reshape(3, 2)


@pytest.mark.parametrize("names", [["wte"], ["head"], ["head", "wte"]])
def test_dotted_names_and_their_aliases(path, names):
    count = {"bn.num_batches_tracked": np.array(2**40 + 1)}
    save_file(count | {f"{name}.weight": TABLE for name in names}, path)
    nn.load_parameters(path, model := Flat())
    wanted = {"wte.weight": TABLE, **count}
    np.testing.assert_equal(values(model), wanted)
    nn.save_parameters(path, model)
    nn.load_parameters(path, twin := Flat())
    np.testing.assert_equal(values(twin), wanted)


def test_the_copies_of_a_tied_weight_must_agree(path):
    model = nn.Module()
    model.first = model.second = nn.Dense(3, input_size=2, use_bias=False)
    save_file({"second.weight": TABLE}, path)
    nn.load_parameters(path, model)
    save_file({"first.weight": -TABLE, "second.weight": 2 * TABLE}, path)
    with pytest.raises(sg.InputError, match=r"'first.weight' and 'second.weight' differ"):
        nn.load_parameters(path, model)
    np.testing.assert_equal(values(model), {"first/weight": TABLE})


@pytest.mark.parametrize("names", [["wte"], ["head"], ["wte", "head"]])
def test_a_file_that_notes_its_ties_fills_each_layer_that_there_is(path, names):
    save_file({"head.weight": TABLE}, path, {"wte.weight": "head.weight"})
    model = nn.Module()
    for name in names:
        setattr(model, name, nn.Dense(3, input_size=2, use_bias=False))
    nn.load_parameters(path, model)
    np.testing.assert_equal(values(model), {f"{name}/weight": TABLE for name in names})


@pytest.mark.parametrize(
    "rename",
    [
        {"m.fc": ["0", "1"], "m.fc.bias": None, "m": None, "unused": None},
        {"m.fc.weight": ("0/weight", "1.weight"), "": None},
        lambda key: ["0.weight", "1.weight"] if key == "m.fc.weight" else None,
    ],
)
def test_rename(path, rename):
    save_file({"m.fc.weight": TABLE, "m.fc.bias": TABLE[0], "m.fc2.weight": -TABLE}, path)
    model = nn.Sequential(*(nn.Dense(3, input_size=2, use_bias=False) for _ in range(2)))
    nn.load_parameters(path, model, rename=rename)
    np.testing.assert_equal(values(model), {"0/weight": TABLE, "1/weight": TABLE})


@pytest.mark.parametrize(
    ("rename", "error", "message"),
    [
        ({"bod": "x"}, sg.InputError, "rename has 'bod', which fits no entry"),
        ({"body.0.bias": ""}, sg.InputError, "turns 'body.0.bias' into ''"),
        ({"body.2.bias": "body.0.bias"}, sg.InputError, "differ, but both are 'body.0.bias'"),
        ({"body.0": "norms.0"}, sg.InputError, r"'body.0.weight', as 'norms/0/gain', has shape"),
        (lambda key: 3, TypeError, "rename gives 3"),
        ("body", TypeError, "a mapping or a function"),
    ],
)
def test_a_bad_rename_changes_nothing(path, rename, error, message):
    save_file(NET, path)
    before = values(model := built(Net()))
    with pytest.raises(error, match=message):
        nn.load_parameters(path, model, rename=rename)
    np.testing.assert_equal(values(model), before)


@pytest.mark.parametrize("is_built", [True, False])
def test_unmatched_keys_are_listed_with_a_rename_that_mends_them(path, is_built):
    save_file({f"module.{key}": x for key, x in NET.items()}, path)
    model = built(Net()) if is_built else Net()
    with pytest.raises(sg.InputError) as caught:
        nn.load_parameters(path, model)
    lines = [line.strip() for line in str(caught.value).splitlines()]
    assert {f"'module.{key}' belongs to no layer" for key in NET} < set(lines)
    assert lines[1] == ("'body/0/weight' is missing" if is_built else "'body/0' is missing")
    assert lines[-1] == "try rename={'module': ''}"
    nn.load_parameters(path, model, rename={"module": ""})
    assert_allclose(predict(model.eval()), net_reference(NET), atol=1e-5)


@pytest.fixture
def index(tmp_path):
    """As in Hugging Face's cache, the shards are links to files outside the folder."""
    (folder := tmp_path / "snapshot").mkdir()
    places = {key: f"model-{at % 2}.safetensors" for at, key in enumerate(NET)}
    for shard in set(places.values()):
        save_file({key: x for key, x in NET.items() if places[key] == shard}, tmp_path / shard)
        try:
            (folder / shard).symlink_to(tmp_path / shard)
        except OSError:  # Windows may not allow links
            (tmp_path / shard).rename(folder / shard)
    (index := folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": places})
    )
    return index


def test_shards_and_folders(index, path):
    for source in index, index.parent:
        nn.load_parameters(source, model := Net())
        assert_allclose(predict(model.eval()), net_reference(NET), atol=1e-5)
    save_file({"weight": TABLE}, path)
    nn.load_parameters(path.parent, layer := nn.Dense(3, input_size=2, use_bias=False))
    assert_array_equal(layer.params["weight"].data, TABLE)


def test_weights_whose_name_ends_in_json_are_no_index(path):
    save_file({"weight": TABLE}, path := path.with_suffix(".json"))
    nn.load_parameters(path, layer := nn.Dense(3, input_size=2, use_bias=False))
    assert_array_equal(layer.params["weight"].data, TABLE)


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def listing(name):
    return lambda index, shard: index.write_text(json.dumps({"weight_map": {"w": name}}))


def write_torch_zip(index, shard):
    with zipfile.ZipFile(shard, "w") as archive:
        archive.writestr("archive/data.pkl", b"")


def only_a_pickle(index, shard):
    for file in index.parent.iterdir():
        file.unlink()
    index.with_name("pytorch_model.bin").write_bytes(pickle.dumps({}, 2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda index, shard: shard.unlink(), "shards that are missing: 'model-1.safetensors'"),
        (lambda index, shard: shard.write_text(POINTER), "model-1.safetensors.* Git LFS pointer"),
        (lambda index, shard: index.write_text(POINTER), "index.json.* Git LFS pointer"),
        (lambda index, shard: index.write_text("{"), "cannot be read as a JSON index"),
        (lambda index, shard: index.write_text("[]"), "no 'weight_map'"),
        (lambda index, shard: index.unlink(), "name one of them, or an index"),
        (listing("model-1.safetensors"), r"lacks \['w'\]"),
        (listing("../model-1.safetensors"), "outside its folder"),
        (listing("..\\model-1.safetensors"), "outside its folder"),
        (lambda index, shard: listing(str(shard))(index, shard), "outside its folder"),
        (write_torch_zip, "a pickle, which could run code"),
        (only_a_pickle, "a pickle, which could run code"),
    ],
)
def test_a_broken_checkpoint_names_the_cause(index, damage, message):
    damage(index, index.with_name("model-1.safetensors"))
    before = values(model := built(Net()))
    with pytest.raises(sg.InputError, match=message):
        nn.load_parameters(index.parent, model)
    np.testing.assert_equal(values(model), before)
