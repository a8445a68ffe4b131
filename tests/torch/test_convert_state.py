"""State that `torch.export` alone would freeze or lose: it is followed, or else refused."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import symgrad as sg
from symgrad import sym
from symgrad.torch import convert
from tests.torch.test_convert import assert_close, slow


class Model(nn.Module):
    """A linear layer times `factor(self, x)`."""

    def __init__(self, factor, buffers=(), **attributes):
        super().__init__()
        self.factor, self.linear = factor, nn.Linear(4, 4)
        vars(self).update(attributes)
        for name, value in dict(buffers).items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.factor(self, x) * self.linear(x)

    def keep(self, value, name="kept"):
        setattr(self, name, value)
        return value


def average(model, x):
    with torch.no_grad():
        return model.keep(0.5 * model.kept + model.linear(x).mean(0))


def through_data(model, x):
    before = model.kept.data
    model.kept.data = before + x.mean(0)
    return before + 2 * model.kept


def swap(model, x):
    model.a, model.b = model.b, model.a
    return model.a


def cached(model, x):
    return model.keep(x.new_ones(4).cumsum(0).to(x)) if model.kept is None else model.kept


def changed(model, change):
    change(model)
    return model


def with_weight(take):
    return changed(Model(lambda m, x: m.kept[0][0]), lambda m: m.keep([take(m.linear.weight)]))


def ones():
    return {"kept": torch.ones(4)}


def layers():
    return nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh()


FOLLOWED = {
    "assigned": lambda: nn.Sequential(Model(average, ones()), Model(average, ones())),
    "data": lambda: Model(through_data, ones()),
    "swapped": lambda: Model(swap, {"a": torch.ones(4), "b": torch.randn(4)}),
    "cache": lambda: Model(cached, kept=None),
    "only written": lambda: Model(lambda m, x: m.keep(x.sin())),
    "shared part": lambda: nn.Sequential(*layers() * 2),
    "weight in a list": lambda: with_weight(lambda w: w),
    "spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
    "part in training": lambda: changed(nn.Sequential(*layers()).eval(), lambda m: m[1].train()),
    "layerdrop of 0": lambda: Model(lambda m, x: 0 if torch.rand([]) < 0.0 else x),
    "renamed in state_dict": lambda: changed(
        nn.Linear(4, 4), lambda m: m.register_state_dict_post_hook(lambda m, d, *_: d.clear())
    ),
}

REFUSED = {
    "hidden state": (lambda: Model(average, **ones()), "self.kept, which one call changes"),
    "in place": (lambda: Model(lambda m, x: m.kept.add_(1), **ones()), "self.kept"),
    "data": (lambda: Model(through_data, **ones()), "self.kept"),
    "counter": (lambda: Model(lambda m, x: m.keep(m.kept + 1), kept=0), "self.kept"),
    "flag": (lambda: Model(lambda m, x: x if m.kept else m.keep(True), kept=False), "self.kept"),
    "first batch": (
        lambda: Model(lambda m, x: m.keep(x.mean()) if m.kept is None else m.kept, {"kept": None}),
        "self.kept",
    ),
    "growing": (lambda: Model(lambda m, x: m.keep(m.kept.repeat(2)).sum(), ones()), "self.kept"),
    "random": (lambda: Model(lambda m, x: random.random()), "`random`"),
    "numpy": (lambda: Model(lambda m, x: np.random.rand()), "`numpy.random`"),
    "generator": (lambda: Model(lambda m, x: m.rng.random(), rng=np.random.default_rng()), "rng"),
    "view": (lambda: with_weight(lambda w: w.data.T), "a view of a weight"),
    "hook": (
        lambda: changed(nn.Linear(4, 4), lambda m: m.bias.register_hook(torch.neg)),
        "a hook on the gradient of bias",
    ),
    "elements": (lambda: nn.BatchNorm1d(4, momentum=None), r"elements of a tensor at .*batchnorm"),
}


def cases(table):
    return [
        pytest.param(x, id=k, marks=[slow] * bool(at)) for at, (k, x) in enumerate(table.items())
    ]


def contents(module):
    held = [
        item
        for part in module.modules()
        for item in (vars(part) | part._parameters | part._buffers).items()
    ]
    return [(name, id(x), x.tolist() if torch.is_tensor(x) else None) for name, x in held]


@pytest.mark.parametrize("make", cases(FOLLOWED))
def test_what_is_followed(make):
    before = contents(module := make())
    model = convert(module, torch.randn(5, 4))
    assert contents(module) == before
    for x in torch.randn(3, 5, 4):
        assert_close(ours := model(x), theirs := module(x))
        sym.mean(sym.sin(ours)).backward()
        theirs.sin().mean().backward()
    for name, weight in module.named_parameters():
        assert_close(model.params[name].grad, weight.grad)
    for name, buffer in module.named_buffers():
        assert_close(model.params[name], buffer)


@pytest.mark.parametrize("case", cases(REFUSED))
def test_what_is_refused(case):
    make, message = case
    before = contents(module := make())
    with pytest.raises(sg.GraphError, match=message):
        convert(module, torch.randn(5, 4))
    assert contents(module) == before


@slow
def test_a_mode_that_rewrites_weights_is_refused():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if not mode:
                self.weight.data += 1
            return super().train(mode)

    model, before = convert(module := Merging(4, 4), x := torch.ones(4)), contents(module)
    with pytest.raises(sg.GraphError, match="behind autograd's back"):
        model.eval()(x)
    assert contents(module) == before


def test_parameters_cannot_overlap():
    module = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    module[1].weight = nn.Parameter(module[0].weight.T)
    with pytest.raises(sg.InputError, match=r"0\.weight and 1\.weight share their memory"):
        convert(module, torch.ones(4))


def test_an_argument_cannot_hide_tensors():
    with pytest.raises(sg.InputError, match="inside the SimpleNamespace given as input"):
        convert(nn.Identity(), SimpleNamespace(x=torch.ones(4)))
