"""Several functions, models, optimisers and values in one file."""

import collections
import os

import numpy as np
import optree.dataclasses
import pytest

import symgrad as sg
from symgrad import nn, optim, saving, sym
from symgrad.ir import tensor_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.sg"


def gan(way, seed):
    """The things of a run, and a function that takes one round and gives its losses."""
    nn.clear_parameters()
    sg.seed(seed)
    maker = nn.Sequential(nn.Dense(2, input_size=3))
    critic = nn.Sequential(nn.Dropout(0.25), nn.Dense(1, input_size=2))
    groups = [{"params": [w]} for w in critic.parameters()]
    groups[0]["lr"] = optim.CosineDecay(0.1, 9)
    optimizers = optim.Adam(0.1, params=maker), optim.Adam(0.1, params=groups, accumulate=2)

    def loss(who, real):
        fake = critic(maker(sym.randn(shape=(4, 3))))
        return sym.mean(fake * fake) if who == 0 else sym.mean(critic(real) - fake)

    def eager(who, real):
        with sg.auto_forward():
            value = loss(who, sg.Tensor(real))
        optimizers[who].zero_grad()
        value.backward()
        optimizers[who].step()
        return value

    run = {"maker": maker, "critic": critic, "opt0": optimizers[0], "opt1": optimizers[1]}
    if way == "compiled":
        x = sym.Variable("x", (4, 2), "float32")
        for who, optimizer in enumerate(optimizers):
            updates = optimizer.updates(value := loss(who, x))
            run[f"step{who}"] = sg.compile(value, [x], updates=updates, target="numpy")

    def one_round():
        real = np.random.randn(4, 2).astype("float32")
        optimizers[1].lr *= 0.9
        if way == "eager":
            return [float(eager(who, real)) for who in (0, 1)]
        return [float(run[f"step{who}"](real)) for who in (0, 1)]

    return run, one_round


@pytest.mark.parametrize(
    ("way", "names"),
    [
        ("eager", None),
        ("compiled", None),
        pytest.param("compiled", ["step0", "step1"], marks=pytest.mark.exhaustive),
    ],
)
def test_a_gan_resumes_bit_for_bit_in_the_middle_of_an_accumulation(path, way, names):
    run, one_round = gan(way, seed=0)
    for _ in range(3):
        one_round()
    sg.save(path, {name: run[name] for name in names or run})
    expected = [one_round() for _ in range(4)]
    run, one_round = gan(way, seed=1)
    into = {name: run[name] for name in names or run}
    assert sg.load(path, into=into) is into
    assert [one_round() for _ in range(4)] == expected


def test_loaded_functions_share_what_they_shared(path):
    run, one_round = gan("compiled", seed=0)
    one_round()
    sg.save(path, run)
    loaded, real = sg.load(path), np.ones((4, 2))
    np.testing.assert_array_equal(loaded["maker"]["0/weight"], run["maker"].parameters()[0].data)
    run["opt1"].load_state(loaded["opt1"])
    names = ["step0", "step1"] * 4
    assert [loaded[name](real) for name in names] == [run[name](real) for name in names]
    assert saving.read(path, "step1").updates
    with pytest.raises(sg.InputError, match=r"name one of its functions, \['step0', 'step1'\]"):
        saving.read(path)


def test_a_shared_weight_is_stored_once_under_its_name(path):
    layer = nn.Dense(100, input_size=250, name="fc")
    y = layer(sym.Variable("x", (1, 250), "float32"))
    f, g = (sg.compile(out, target="numpy") for out in (y, -y))
    sg.save(path, {"f": f, "layer": layer, "g": g, "again": layer.parameters(), "p": f.params})
    assert os.path.getsize(path) < 120_000
    assert tensor_file.read(path).arrays["fc/weight"].shape == (100, 250)


def test_an_optimiser_without_params_goes_by_the_models(path):
    def build():
        layer, adam = nn.Dense(1, input_size=2), optim.Adam(0.1)
        loss = sym.sum(layer(sym.Variable("x", (1, 2), "float32")) ** 2)
        step = sg.compile(loss, ["x"], updates=adam.updates(loss), target="numpy")
        return {"layer": layer, "adam": adam}, lambda: [step([[1, 2]]) for _ in range(3)]

    run, train = build()
    train()
    with pytest.raises(sg.InputError, match="add its compiled step or its model"):
        sg.save(path, {"adam": run["adam"]})
    sg.save(path, run)
    again, resume = build()
    sg.load(path, into=again)
    assert resume() == train()


def test_plain_values_tensors_and_generators_come_back(path):
    plain = {"best": (np.inf, np.float32(0.5)), 3: [None, "text", True, 2**70], "empty": []}
    rng, w = np.random.default_rng(0), sg.Tensor([1.0, 2.0], need_grad=True)
    sg.save(path, {"plain": plain, "log": np.arange(99), "rng": rng, "w": w})
    into = {"plain": None, "log": 0, "rng": np.random.default_rng(1), "w": w}
    w.data = 0
    stale = sym.sum(w * w)
    np.random.rand()
    before = np.random.get_state()[2]
    sg.load(path, into=into)
    assert repr(into["plain"]) == repr(plain) and into["log"].tolist() == list(range(99))
    assert into["rng"].random() == rng.random() and w.data.tolist() == [1, 2]
    assert np.random.get_state()[2] == before  # nothing here trains
    with pytest.raises(sg.GraphError):
        stale.backward()


def test_one_misfit_keeps_everything_from_loading(path):
    def layer(units=2):
        return nn.Dense(units, input_size=2)

    things = {name: layer() for name in ("fits", "wide", "lazy", "one", "other", "kind")}
    things |= {"sgd": optim.SGD(1, params=things["fits"]), "rng": np.random.default_rng(), "n": 1}
    sg.save(path, things)
    fits, tied = layer(), layer()
    into = {"fits": fits, "wide": layer(3), "lazy": nn.Dense(2), "one": tied, "other": tied}
    into |= {"kind": 0, "absent": 0, "n": 0, "rng": np.random.RandomState()}
    into["sgd"] = optim.SGD(2, params=fits, momentum=0.5)
    before, position = fits.params["weight"].data.copy(), np.random.get_state()[2]
    with pytest.raises(sg.InputError, match="nothing was loaded") as raised:
        sg.load(path, into=into)
    for problem in (
        "'wide: weight' has shape (2, 2), but must have shape (3, 2)",
        "'lazy' has no place for 'weight' and 1 more",
        "'one: weight' and 'other: weight' are one here",
        "'kind' is of the kind 'value', but was saved as 'model'",
        "'absent' is missing",
        "'rng' was saved from another kind",
        "'sgd: bias.sgd_velocity' is missing",
    ):
        assert problem in str(raised.value)
    np.testing.assert_array_equal(fits.params["weight"].data, before)
    assert (into["n"], into["sgd"].lr, np.random.get_state()[2]) == (0, 2, position)


def test_misuse_is_explained_and_leaves_the_old_file(path):
    f = sg.compile(sym.Variable("w", init=1.0), target="numpy")
    sg.save(path, {"f": f})
    for things, error, message in [
        ({"y": sym.Variable("y")}, TypeError, "'y' holds the type Symbol"),
        ({"all": [optim.SGD()]}, TypeError, "'all' holds the type SGD"),
        ({"words": np.array(["a"])}, TypeError, "'words' holds the type ndarray"),
        ({0: f}, TypeError, "named by strings"),
        ({"lazy": nn.Dense(2)}, sg.InputError, "no weights to save"),
    ]:
        with pytest.raises(error, match=message):
            sg.save(path, things)
    with pytest.raises(sg.InputError, match=r"holds \['f'\]: name them in a dict"):
        sg.load(path, into=f)
    sg.save(path, f)
    with pytest.raises(sg.InputError, match="holds one function"):
        sg.load(path, into={"f": f})


def test_a_jitted_step_resumes_though_its_layers_have_other_names(tmp_path):
    x = np.ones((8, 3), "float32")

    def new_run():
        model = nn.Sequential(nn.Dropout(), nn.Dense(1))
        adam = optim.Adam(0.1, params=model)

        @sg.jit(target="numpy")
        def step(x):
            adam.zero_grad()
            (loss := sym.mean(model(x) ** 2)).backward()
            adam.step()
            return loss

        step(x)
        return {"step": step, "model": model, "adam": adam}

    first, second = new_run(), new_run()
    sg.save(tmp_path / "run.sg", first)
    sg.load(tmp_path / "run.sg", into=second)
    assert [first["step"](x) for _ in range(2)] == [second["step"](x) for _ in range(2)]


State = collections.namedtuple("State", "moments count")


@optree.dataclasses.dataclass(namespace="symgrad")
class Moments:
    mean: object
    square: object


def test_a_state_is_loaded_into_the_classes_that_it_had(tmp_path):
    sg.save(tmp_path / "run.sg", {"states": {"w": [State(Moments(1.0, 2.0), 3)]}})
    run = sg.load(tmp_path / "run.sg", into={"states": {"w": [State(Moments(0.0, 0.0), 0)]}})
    (state,) = run["states"]["w"]
    assert (state.moments, state.count) == (Moments(1.0, 2.0), 3)
    assert sg.load(tmp_path / "run.sg")["states"] == {"w": [((1.0, 2.0), 3)]}
