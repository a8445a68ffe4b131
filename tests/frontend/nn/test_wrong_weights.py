"""Loading, listing and compiling never use other weights or another mode than the user meant."""

import functools
import gc
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import nn, optim, sym

DATA = np.float32([[0, 1], [2, 0], [3, 4]])
x = sym.Variable("x", ("batch", 2), "float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def network(**options):
    return nn.Sequential(nn.Dense(2), sym.tanh, nn.Dense(2), **options)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("name", [None, "net"])
@pytest.mark.parametrize("saved_with_model", [True, False])
@pytest.mark.parametrize("called_first", [True, False])
def test_a_file_of_which_nothing_matches_is_refused(
    path, strict, name, saved_with_model, called_first
):
    model = network(name=name)
    model(DATA)
    nn.save_parameters(path, model if saved_with_model else None)
    nn.clear_parameters()
    model = network(name=name)
    if called_first:
        model(DATA)
    with pytest.raises(sg.InputError, match=r"weights.safetensors"):
        nn.load_parameters(path, None if saved_with_model else model, strict)
        model(DATA)


def test_an_unnamed_model_refuses_a_file_for_another(path):
    np.savez(path.with_suffix(".npz"), **{"other/weight": np.ones(2)})
    nn.load_parameters(path.with_suffix(".npz"))
    with pytest.raises(sg.InputError, match=r"nothing in .* matches"):
        network()(DATA)


@pytest.mark.parametrize(
    ("saver", "called_first"),
    [*itertools.product(["parameters", "checkpoint"], [True, False]), ("plain arrays", True)],
)
def test_a_decoder_never_gets_the_encoders_weights(tmp_path, saver, called_first):
    path = tmp_path / "saved.npz"
    encoder, decoder = network(), network()
    expected = decoder(encoder(DATA)).data
    if saver == "parameters":
        nn.save_parameters(path)
    elif saver == "checkpoint":
        sg.save(path, sg.compile(decoder(encoder(x))))
    else:
        np.savez(path, **{name: each.data for name, each in nn.get_parameters().items()})

    nn.clear_parameters()
    encoder, decoder = network(), network()
    if called_first:
        decoder(DATA)
    with pytest.raises(sg.InputError, match="may have been saved as 'sequential_1/0/weight'"):
        nn.load_parameters(path)
        decoder(DATA)

    nn.clear_parameters()
    encoder, decoder = network(), network()
    nn.load_parameters(path)
    assert_array_equal(decoder(encoder(DATA)), expected)


@pytest.mark.parametrize("has_marks", [True, False])
def test_models_may_be_called_in_another_order_than_they_were_made_in(path, has_marks):
    decoder, encoder = network(), network()
    expected = decoder(encoder(DATA)).data
    nn.save_parameters(path)
    if not has_marks:
        path = path.with_suffix(".npz")
        np.savez(path, **{name: each.data for name, each in nn.get_parameters().items()})
    nn.clear_parameters()
    decoder, encoder = network(), network()
    nn.load_parameters(path)
    assert_array_equal(decoder(encoder(DATA)), expected)


def test_resuming_refuses_another_models_weights(path):
    encoder, decoder = network(), network()
    sg.save(path, sg.compile(decoder(encoder(x))))
    nn.clear_parameters()
    encoder, decoder = network(), network()
    with pytest.raises(sg.InputError, match="may have been saved as"):
        sg.load(path, into=sg.compile(decoder(x)))


def test_a_new_model_refuses_to_start_afresh_when_its_predecessor_took_the_file(path):
    old = network()
    old(DATA)
    nn.save_parameters(path)
    new = network()
    nn.load_parameters(path)
    with pytest.raises(sg.InputError, match="to an older model"):
        new(DATA)


def test_layers_that_a_model_finds_by_calling_are_never_swapped(path):
    class Net(nn.Module):
        def __init__(self):
            self.heads = SimpleNamespace(a=nn.Dense(2), b=nn.Dense(2))

        def forward(self, h, head):
            return getattr(self.heads, head)(h)

    model, same, swapped = Net(), Net(), Net()
    expected = [model(DATA, head).data for head in "ab"]
    nn.save_parameters(path, model)
    for head in "ab":
        same(DATA, head)
    nn.load_parameters(path, same)
    assert_array_equal([same(DATA, head).data for head in "ab"], expected)
    with pytest.raises(sg.InputError, match="may have been saved as"):
        nn.load_parameters(path, swapped)
        swapped(DATA, "b")


def test_a_closure_brings_its_weights_and_named_layers_but_not_its_settings(path):
    def make():
        scale, inner = nn.Weight("scale", np.float32(2)), nn.Dense(2, name="inner")
        settings = {"temperature": 2.0, "teacher": nn.Dense(2, input_size=2)}
        settings["self"] = settings
        return nn.Sequential(lambda h: inner(h) * scale / settings["temperature"])

    model, twin = make(), make()
    expected = model(DATA).data
    assert list(model.named_parameters()) == ["layers/0/scale", "inner/weight", "inner/bias"]
    nn.save_parameters(path, model)
    nn.load_parameters(path, twin)
    assert_array_equal(twin(DATA), expected)


def residual(h, inner):
    return h + inner(h)


class Residual:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, h):
        return h + self.inner(h)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: lambda h: h + inner(h),
        lambda inner: lambda h, held=inner: h + held(h),
        lambda inner: sg.checkpoint(lambda h: residual(h, inner)),
        lambda inner: functools.partial(residual, inner=inner),
        Residual,
    ],
)
def test_a_module_that_a_function_calls_is_a_part(wrap, path):
    def make():
        return nn.Sequential(nn.Dense(2), wrap(nn.Sequential(nn.Dense(2), nn.Dropout())))

    model = make().eval()
    expected = model(DATA).data
    assert_array_equal(model(DATA), expected)
    assert len(model.parameters()) == 4
    assert not np.array_equal(model.train()(DATA), expected)
    nn.save_parameters(path, model)
    twin = make()
    nn.load_parameters(path, twin)
    assert_array_equal(twin.eval()(DATA), expected)


def test_a_closure_does_not_make_a_part_of_its_owner_or_of_an_argument():
    class Net(nn.Module):
        def __init__(self):
            self.block = nn.Sequential(nn.Dense(2), lambda h: self.head(h))
            self.head = nn.Dense(2)

        def forward(self, h, teacher):
            return self.block(h) - teacher(h)

    model = Net()
    model(DATA, nn.Dense(2))
    keys = ["block/0/weight", "block/0/bias", "head/weight", "head/bias"]
    assert list(model.named_parameters()) == keys


def half_built():
    return nn.Sequential(nn.Dense(2, input_size=2), nn.Dense(2))


def train(model, optimizer, is_compiled):
    if is_compiled:
        loss = sym.sum(model(x))
        sg.compile(loss, updates=optimizer.updates(loss), target="numpy")(x=DATA)
    else:
        sym.sum(model(DATA)).backward()
        optimizer.step()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_parameters_listed_before_the_first_call_all_train(is_compiled):
    first, second = half_built(), nn.Dense(2)
    optimizer = optim.SGD(params=first.parameters() + second.parameters())
    train(nn.Sequential(first, second), optimizer, is_compiled)
    assert all(layer.params["bias"].data.all() for layer in (*first, second))


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("copy", [lambda m: [*m.parameters()], lambda m: m.named_parameters()])
def test_a_copy_of_an_early_list_is_refused(is_compiled, copy):
    model = half_built()
    with pytest.raises(sg.InputError, match="listed before 'sequential/1/weight' existed"):
        train(model, optim.SGD(params=copy(model)), is_compiled)


def test_a_copy_is_refused_whenever_its_optimiser_is_made():
    model = half_built()
    early = [*model.parameters()]
    optim.SGD(params=[])
    model(DATA)
    with pytest.raises(sg.InputError, match="listed before"):
        train(model, optim.SGD(params=early), is_compiled=False)


def test_listing_early_does_not_stop_part_of_a_model_from_training():
    first, second = nn.Dense(2), nn.Dense(2)
    lists = first.parameters(), second.parameters()
    train(nn.Sequential(first, second), optim.SGD(params=lists[0]), is_compiled=False)
    assert first.params["bias"].data.all() and not second.params["bias"].data.any()


def test_counting_results_is_no_training():
    model, total = nn.Sequential(nn.Dense(2), nn.Dropout()), sym.Variable("total", init=0.0)
    stale, fresh = model(x), model.eval()(x)
    snapshot = {"sequential/0/bias": [5, 5]}
    sg.compile([], updates={total: total + sym.sum(fresh)}, params=snapshot, target="numpy")
    assert not model[0].params["bias"].data.any()
    del model
    gc.collect()
    with pytest.raises(sg.GraphError, match="built before eval"):
        sg.compile([], updates={total: total + sym.sum(stale)})


class Noisy(nn.Module):
    def forward(self, h):
        return h + sym.randn(shape=(2,)) if self.training else h * 1


class Transient(nn.Module):
    def forward(self, h):
        return nn.Dropout()(h) * 1


@pytest.mark.parametrize("layer", [nn.Dropout, nn.BatchNorm, Noisy, Transient])
@pytest.mark.parametrize("wrap", [lambda model: model, sg.checkpoint])
def test_a_graph_that_eval_came_too_late_for_is_refused(layer, wrap):
    model = nn.Sequential(nn.Dense(2), layer())
    y = wrap(model)(x)
    sg.compile(y, target="numpy")
    model.eval()
    with pytest.raises(sg.GraphError, match=r"built before eval\(\).*call the model again"):
        sg.compile(y)
    sg.compile(y, updates=optim.SGD().updates(sym.sum(y)), target="numpy")

    y = wrap(model)(x)
    model.train()
    sg.compile(y, target="numpy")
    with pytest.raises(sg.GraphError, match=r"built before train\(\)"):
        sg.compile(y, updates=optim.SGD().updates(sym.sum(y)))


def test_the_mode_of_a_model_that_ignores_it_is_no_matter():
    model = network()
    y = model(x)
    assert_allclose(sg.compile(y)(x=DATA), model.eval()(DATA), 1e-6)
    assert_allclose(sg.compile(y)(x=DATA), model(DATA), 1e-6)


@pytest.mark.parametrize("make", [nn.GRUCell, nn.LSTMCell])
def test_a_cell_in_a_loop_needs_its_state_carried(make):
    cell, rows = make(3), sg.Tensor(np.float32(np.random.normal(size=(4, 1, 2))))
    expected = [cell(row).data for row in rows]
    cell.reset()
    for loop in (
        lambda: sym.scan(lambda _, row: (None, cell(row)), None, rows),
        lambda: sym.while_loop(lambda h: sym.sum(h) < 0, lambda _: cell(rows[0]), rows[0]),
    ):
        with pytest.raises(sg.GraphError, match=r"cannot keep its state.*cell.reset\(state\)"):
            loop()

    def step(state, row):
        cell.reset(state)
        h = cell(row)
        return cell.state, h

    zeros = np.zeros((1, 3), np.float32)
    _, found = sym.scan(step, zeros if make is nn.GRUCell else (zeros, zeros), rows)
    assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("call", "spellings"),
    [
        (lambda: nn.Conv2d(3, 16, 3), ["Conv2d(16, 3)", "Conv2d(3, 16, strides=3)"]),
        (lambda: nn.Conv2d(3, 16, kernel_size=5), ["Conv2d(16, 5)"]),
        (lambda: nn.ConvTransposeNd(3, 8, 4, 2), ["ConvTransposeNd(8, 4, strides=2)"]),
        (lambda: nn.BatchNorm(16), ["BatchNorm()", "BatchNorm(axis=16)"]),
        (lambda: nn.LayerNorm(2), ["LayerNorm()", "LayerNorm(base_axis=2)"]),
        (lambda: nn.RMSNorm(64), ["RMSNorm()", "RMSNorm(epsilon=64)"]),
        (lambda: nn.Dense(4, 1), ["Dense(1)", "Dense(4, base_axis=1)"]),
        (lambda: nn.MaxPool2d(2), ["MaxPool2d(2, strides=2)", "MaxPool2d(2, strides=1)"]),
        (lambda: nn.Dense(4)(np.ones((2, 5, 3))), ["base_axis=-1", "base_axis=1"]),
        (lambda: nn.Dense(4, input_size=3)(np.ones((2, 1, 3))), ["base_axis=-1"]),
        (lambda: nn.Maxout(4, 2)(np.ones((2, 5, 3))), ["base_axis=-1"]),
        (lambda: nn.LSTMCell(10, 20), ["width of their input"]),
        (lambda: nn.MultiHeadAttention(512, 8), ["width of their input"]),
    ],
)
def test_a_call_that_means_something_else_in_pytorch_is_refused(call, spellings):
    with pytest.raises((TypeError, sg.GraphError)) as refusal:
        call()
    assert all(each in str(refusal.value) for each in spellings)


def test_maxout_takes_sequences():
    layer, steps = nn.Maxout(4, 2, base_axis=-1), np.random.normal(size=(2, 5, 3))
    assert_allclose(layer(steps).data[:, 1], layer(steps[:, 1]), 1e-5)
