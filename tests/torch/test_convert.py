"""`symgrad.torch.convert` against eager torch."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_model
from torch import nn
from torch.nn import functional as F

import symgrad as sg
from symgrad import optim, sym
from symgrad.torch import convert
from tests.torch.test_backend import Reversed, cube

slow = pytest.mark.exhaustive


def assert_close(ours, theirs):
    ours = ours.data if isinstance(ours, sg.Tensor) else ours
    np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=1e-4, atol=1e-5)


class Lambda(nn.Module):
    def __init__(self, function, size=4):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(size))

    def forward(self, *args):
        return self.function(self.weight, *args)


def small_cnn():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3))


def step_of(style, model, x, y):
    optimizer = optim.SGD(0.1, momentum=0.9, params=model)
    if style == "symbols":
        inputs = [sym.Variable("x", ("batch", *x.shape[1:])), sym.Variable("y", ("batch",))]
        loss = sym.softmax_cross_entropy(model(inputs[0]), inputs[1])
        return sg.compile(loss, inputs, updates=optimizer.updates(loss))

    def step(x, y):
        optimizer.zero_grad()
        (loss := sym.softmax_cross_entropy(model(x), y)).backward()
        optimizer.step()
        return loss

    return sg.jit(step) if style == "jit" else step


@pytest.mark.parametrize("style", ["jit", "symbols", "eager"])
def test_training_matches_torch_and_goes_back(style):
    module, x, y = small_cnn(), torch.randn(6, 2, 7, 7), torch.randint(3, (6,))
    twin, model = copy.deepcopy(module), convert(module, x)
    step, optimizer = step_of(style, model, x, y), torch.optim.SGD(twin.parameters(), 0.1, 0.9)
    for rows in 6, 6, 5:
        optimizer.zero_grad()
        (loss := F.cross_entropy(twin(x[:rows]), y[:rows])).backward()
        optimizer.step()
        assert_close(step(x[:rows].numpy(), y[:rows].numpy()), loss)
    assert_close(model.eval()(x), twin.eval()(x))
    assert module[1].num_batches_tracked == 0 and module.training
    assert model.to_torch() is module
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_two_calls_in_a_jitted_step_both_move_the_statistics():
    module, (a, b) = nn.BatchNorm1d(3), torch.randn(2, 5, 3)
    model = convert(module, a)
    assert_close(
        sg.jit(lambda a, b: model(a) - model(b))(a.numpy(), b.numpy()), module(a) - module(b)
    )
    for name, buffer in module.named_buffers():
        assert_close(model.params[name], buffer)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(7, 4, padding_idx=0), nn.Linear(4, 7)
        self.head.weight, self.head.bias.requires_grad = self.table.weight, False
        self.register_buffer("scale", torch.tensor(2.0), persistent=False)

    def forward(self, tokens, *, temperature=1.0):
        return {"logits": self.head(self.table(tokens) * self.scale) / temperature, "kind": "tied"}


def test_names_ties_and_frozen_weights_carry_over(tmp_path):
    module, tokens = Tied(), torch.tensor([[0, 3, 6]])
    model = convert(module, tokens)
    assert [*model.named_parameters()] == ["table.weight"]
    assert [*model.named_parameters(trainable_only=False)] == ["table.weight", "head.bias"]
    ours, theirs = (
        model(tokens.numpy().astype("int32"), temperature=3.0),
        module(tokens, temperature=3.0),
    )
    sym.sum(ours["logits"] ** 2).backward()
    (theirs["logits"] ** 2).sum().backward()
    assert ours["kind"] == "tied"
    assert_close(model.params["table.weight"].grad, module.table.weight.grad)

    save_model(other := Tied(), tmp_path / "model.safetensors")
    sg.nn.load_parameters(tmp_path / "model.safetensors", model)
    assert_close(model(tokens)["logits"], other(tokens)["logits"])


def test_dropout_follows_the_mode():
    model = convert(nn.Dropout(0.25).eval(), x := torch.ones(4000))
    assert_close(model(x), x)
    first, second = (model.train()(x).data for _ in range(2))
    assert abs((first == 0).mean() - 0.25) < 0.03 and (first != second).any()
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])


def test_the_eager_gradient_uses_the_same_dropout():
    model = convert(Lambda(lambda w: F.dropout(w, 0.5), size=200))
    sym.sum(y := model()).backward()
    np.testing.assert_array_equal(model.params["weight"].grad, 2 * (y.data != 0))


def test_a_part_in_evaluation_stays_so():
    module = nn.Sequential(nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3))
    assert_close(convert(module, x := torch.randn(5, 3))(x), module(x))


def test_what_has_no_gradient_in_torch_has_none_here():
    def function(w, x):
        with torch.no_grad():
            scale = (w * x).abs().max()
            with torch.enable_grad():
                inner = w.sin()
        return w / scale + w * w.detach() + w * w.data + inner

    model = convert(module := Lambda(function), x := torch.randn(4))
    module(x).sum().backward()
    sym.sum(model(x)).backward()
    assert_close(model.params["weight"].grad, module.weight.grad)


def test_everything_that_we_lack_is_in_one_error():
    def function(w):
        y = Reversed.apply(cube(w)) * torch.special.bessel_j0(w.detach())
        with torch.no_grad():
            y.round_()
        return y

    with pytest.raises(sg.GraphError) as caught:
        convert(Lambda(function))
    for part in "tests.cube", "aten.special_bessel_j0", "the backward of Reversed", "round_ writes":
        assert part in str(caught.value)


def test_open_lengths_keep_to_the_branch_that_was_traced():
    def function(w, x):
        return x.sum(0) * w if x.shape[0] > 2 else x[0] * 100

    model = convert(module := Lambda(function), torch.randn(5, 4))
    f = sg.compile(model(x := sym.Variable("x", ("rows", 4))), [x])
    assert_close(f(many := torch.randn(9, 4).numpy()), module(torch.from_numpy(many)))
    with pytest.raises(ValueError, match="holds only where rows > 2"):
        f(many[:2])
    assert_close(model(many[:2]), module(torch.from_numpy(many[:2])))


def test_a_length_of_1_is_not_taken_for_any_other():
    module = Lambda(lambda w, x: (x.T @ x, x * 0 if x.shape[0] == 1 else x * w)[1])
    f = sg.compile(convert(module, torch.ones(3, 4))(x := sym.Variable("x", ("n", 4))), [x])
    with pytest.raises(ValueError, match="holds only where"):
        f(np.ones((1, 4)))


@pytest.mark.parametrize(
    "squeeze", [torch.squeeze, pytest.param(lambda x: x.squeeze(dim=0), marks=slow)]
)
def test_a_length_that_squeeze_has_kept_cannot_be_1(squeeze):
    model = convert(Lambda(lambda w, x: squeeze(x * w).sum(0)), torch.ones(3, 4))
    f = sg.compile(model(x := sym.Variable("x", ("n", 4))), [x])
    assert f(np.ones((2, 4))).shape == (4,)
    with pytest.raises(ValueError, match="holds only where"):
        f(np.ones((1, 4)))


@slow
def test_nor_can_one_that_depends_on_data():
    model = convert(Lambda(lambda w, x: x[x > 0].squeeze().sum() * w), torch.ones(3))
    with sg.no_grad():
        assert model(np.array([1.0, 1, 0])).shape == (4,)
        with pytest.raises(ValueError, match="assertion failed"):
            model(np.array([1.0, 0, 0]))


@slow
def test_torch_s_inference_mode_does_not_matter():
    module, x = nn.Linear(4, 2), torch.ones(4)
    with torch.inference_mode():
        y = convert(module, x)(x)
    assert_close(y, module(x))


def test_a_batch_of_1_is_served_where_only_operators_ask():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    model = convert(layer, torch.ones(3, 5, 8))
    f = sg.compile(model(x := sym.Variable("x", ("batch", "time", 8))), [x])
    assert_close(f((one := torch.randn(1, 7, 8)).numpy()), layer(one))


def test_a_length_that_the_trace_fixes_cannot_be_open():
    model = convert(Lambda(lambda w, x: sum(row * w for row in x)), torch.ones(3, 4))
    with pytest.raises(sg.GraphError, match="fixes the length 'n' at 3"):
        model(sym.Variable("x", ("n", 4)))


def test_a_custom_backward_of_an_input_is_not_lost():
    with pytest.raises(sg.GraphError, match="the backward of Reversed"):
        convert(Lambda(lambda w, x: Reversed.apply(x) * w), torch.ones(4))


def test_a_saved_model_serves_any_batch(tmp_path):
    model = convert(module := small_cnn().eval(), torch.randn(3, 2, 7, 7))
    x = sym.Variable("x", ("batch", 2, 7, 7))
    sg.save(tmp_path / "cnn.sg", sg.compile(model(x), [x]))
    for rows in 1, 5:
        images = torch.randn(rows, 2, 7, 7)
        assert_close(sg.load(tmp_path / "cnn.sg")(images.numpy()), module(images))


def test_lengths_and_numbers_that_depend_on_data():
    def function(w, x):
        return (x[x > 0] * w[0]).mean() * x.argmax().item()

    model = convert(module := Lambda(function), x := torch.randn(9))
    with sg.no_grad():
        assert_close(model(x), module(x))
    with pytest.raises(sg.GraphError, match="inside a jitted step"):
        model(x)
    module(x).backward()
    sg.jit(lambda x: model(x).backward())(x.numpy())
    assert_close(model.params["weight"].grad, module.weight.grad)


def test_two_models_and_a_copy_have_weights_of_their_own():
    first, second = (convert(nn.Linear(2, 2), x) for x in (torch.ones(1, 2), np.ones((1, 2))))
    third, x = copy.deepcopy(first), sym.Variable("x", (1, 2))
    assert len(sg.compile(first(x) + second(x) + third(x), [x]).params) == 6
    third.params["bias"].data += 1
    np.testing.assert_allclose(third(np.ones((1, 2))).data, first(np.ones((1, 2))).data + 1, 1e-6)


def test_an_error_names_the_model_s_line():
    model = convert(Tied(), torch.tensor([1]))
    with pytest.raises(IndexError, match=r"test_convert.py:\d+: return .*self.table"):
        model(np.array([7]))


def test_only_modules_are_converted():
    with pytest.raises(TypeError, match=r"torch\.nn\.Module, not function"):
        convert(lambda x: x, torch.ones(2))
