"""Random lives of two like models, against NumPy. No weight or state may be lost or swapped."""

import copy
import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import nn, optim, sym

DATA = np.random.default_rng(0).normal(size=(4, 2))
TARGETS = {"encoder": 1.0, "decoder": -2.0}
MOMENTUM = 0.5
x = sym.Variable("x", DATA.shape, "float64")


def scheduled(steps):
    return 0.1 / (1 + steps)


@dataclass
class Reference:
    """A linear model and its optimiser: SGD with momentum, at a rate or by the schedule."""

    weight: np.ndarray
    lr: float | None = None
    velocity: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))
    steps: int = 0

    def step(self, target):
        slope = 2 * (DATA @ self.weight.T - target).T @ DATA / DATA.size
        self.velocity = MOMENTUM * self.velocity + slope
        self.weight = self.weight - (self.lr or scheduled(self.steps)) * self.velocity
        self.steps += 1


class Model:
    """The same in symgrad: of layers or of operators, with or without a name."""

    def __init__(self, role, style):
        self.role, self.name = role, role if "named" in style else None
        self.has_layer = "layer" in style
        if self.has_layer:
            self.layer = nn.Dense(2, use_bias=False, dtype="float64", name=self.name)

    def build(self, lr):
        if self.has_layer:
            self.output = self.layer(x)
        else:
            self.output = sym.dense(x, units=2, use_bias=False, name=self.name)
        self.weight_name = self.output.list_input_names()[1]
        self.compile(lr, None)

    def compile(self, lr, params):
        held = {"params": self.layer} if self.has_layer else {}
        self.optimizer = optim.SGD(lr or scheduled, MOMENTUM, **held)
        self.recompile(params)

    def recompile(self, params):
        loss = self.loss(self.output)
        updates = self.optimizer.updates(loss)
        self.step = sg.compile(loss, [x], updates=updates, params=params, target="numpy")

    def loss(self, output):
        return sym.mean((output - TARGETS[self.role]) ** 2)

    @property
    def weight(self):
        return self.step.params[self.weight_name]


class Life:
    def __init__(self, seed, folder):
        self.rng, self.path, self.outcomes = random.Random(seed), folder / "file", Counter()
        self.style = self.rng.choice(["layer", "named layer", "operator", "named operator"])
        self.start_run([*TARGETS], [*TARGETS], dict.fromkeys(TARGETS, 0.1))
        self.references = {role: Reference(m.weight, 0.1) for role, m in self.models.items()}

    def start_run(self, made, called, rates):
        nn.clear_parameters()
        self.made, self.called = made, called
        self.models = {role: Model(role, self.style) for role in made}
        for role in called:
            self.models[role].build(rates[role])

    def check(self):
        for role, model in self.models.items():
            expected = self.references[role].weight
            assert_allclose(model.weight, expected, 1e-9, err_msg=role)
            predict = sg.compile(model.output, [x], params=model.step.params, target="numpy")
            assert_allclose(predict(DATA), DATA @ expected.T, 1e-9)
            if model.has_layer:
                assert_allclose(model.layer.params["weight"], expected, 1e-9)

    def train(self, model, reference):
        model.step(DATA)
        reference.step(TARGETS[model.role])

    def train_on_tensors(self, model, reference):
        if model.has_layer:
            model.optimizer.zero_grad()
            model.loss(model.layer(DATA)).backward()
            model.optimizer.step()
            reference.step(TARGETS[model.role])

    def set_rate(self, model, reference):
        if reference.lr:
            model.optimizer.lr = reference.lr = self.rng.uniform(0.01, 0.2)

    def share_with_a_new_step(self, model, reference):
        model.recompile(sg.compile(model.output, params=model.step.params, target="numpy").params)

    def change_optimiser(self, model, reference):
        lr = self.rng.choice([None, 0.05])
        model.compile(lr, model.step.params)
        self.references[model.role] = Reference(reference.weight, lr)

    def roll_back_to_a_snapshot(self, model, reference):
        snapshot = dict(model.step.params)
        model.step(DATA)
        model.compile(reference.lr, snapshot)

    def train_a_copy(self, model, reference):
        twin, ahead = copy.deepcopy(model.step), copy.deepcopy(reference)
        twin(DATA)
        ahead.step(TARGETS[model.role])
        assert_allclose(twin.params[model.weight_name], ahead.weight, 1e-9)

    def build_again_and_share(self, model, reference):
        if self.style == "operator":
            with pytest.raises(sg.InputError, match="would start afresh"):
                sg.compile(sym.dense(x, units=2, use_bias=False), params=model.step.params)

    def resume_in_a_new_run(self, *_):
        paths = {role: self.path.with_name(role) for role in TARGETS}
        for role, model in self.models.items():
            sg.save(paths[role], model.step)
        rates = {role: each.lr and 0.3 for role, each in self.references.items()}
        self.in_a_new_run(
            rates, lambda: [sg.load(paths[r], into=self.models[r].step) for r in paths]
        )

    def load_weights_in_a_new_run(self, model, reference):
        if not model.has_layer:
            return
        if self.rng.random() < 0.5:
            nn.save_parameters(self.path)
            holders = {self.path: None}
        else:
            holders = {self.path.with_name(role): role for role in TARGETS}
            for path, role in holders.items():
                nn.save_parameters(path, self.models[role].layer)

        def load():
            for path, role in holders.items():
                nn.load_parameters(path, role and self.models[role].layer)
            self.references = {r: Reference(x.weight, 0.1) for r, x in self.references.items()}

        self.in_a_new_run(dict.fromkeys(TARGETS, 0.1), load)

    def in_a_new_run(self, rates, load):
        """Calls the models in any order. If that is refused, the order of the last run must do."""
        made, called, models = self.made, self.called, self.models
        self.start_run(made, self.rng.sample(called, 2), rates)
        try:
            load()
            self.outcomes["loaded"] += 1
        except sg.InputError:
            self.outcomes["refused"] += 1
            if self.style == "operator":  # whose numbering never starts again in one process
                self.models = models
                return
            assert self.style == "layer" and self.called != called
            self.start_run(made, called, rates)
            load()


EVENTS = [
    *[Life.train] * 4,
    Life.train_on_tensors,
    Life.set_rate,
    Life.share_with_a_new_step,
    Life.change_optimiser,
    Life.roll_back_to_a_snapshot,
    Life.train_a_copy,
    Life.build_again_and_share,
    Life.resume_in_a_new_run,
    Life.load_weights_in_a_new_run,
]


@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.exhaustive)]
)
def test_no_weight_is_lost_or_swapped(seeds, tmp_path):
    outcomes = Counter()
    for seed in seeds:
        life = Life(seed, tmp_path)
        for event in life.rng.choices(EVENTS, k=14):
            role = life.rng.choice([*TARGETS])
            event(life, life.models[role], life.references[role])
            life.check()
        outcomes += life.outcomes
    nn.clear_parameters()
    assert outcomes["loaded"] > outcomes["refused"] > 0
