"""What recomputation does to plans. Memory and work are read off them, and nothing is timed."""

import functools
import math
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import symgrad as sg
from benchmarks import recomputation as benchmark
from symgrad import optim, sym
from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.ir.graph import toposort
from symgrad.passes import duplication
from symgrad.passes.recomputation import choice, tasks
from symgrad.passes.recomputation.footprint import Footprint
from symgrad.passes.recomputation.phases import frugal_phases
from symgrad.passes.recomputation.rebuild import rebuild
from symgrad.runtime import cache, native
from tests.compiler.random_graphs import RandomProgram
from tests.networks import residual_mlp, resnet, transformer
from tests.plans import compilation_of

exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)


def step_of(outputs, updates=None, inputs=None):
    return sg.compile(outputs, inputs, updates=updates, target="numpy")._definition.declared_step()


def training(loss, optimiser=None):
    return step_of(loss, (optimiser or optim.SGD()).updates(loss))


class Planned:
    def __init__(self, step, limit=None, processor=None):
        processor = processor or native.host()
        stages = compilation_of(replace(step, memory_limit=limit), processor)
        self.plan = stages.plan
        self.memory = pipeline.backend_for(processor).peak_memory(self.plan)
        statements = (s for part in stages.fused.parts for stage in part.stages for s in stage)
        self.statements = list(statements)
        self.products = [each for each in self.statements if each.is_matmul]
        self.multiplications = sum(math.prod(each.shape) for each in self.products)


def lowered(step):
    return compilation_of(step).graph("optimized")


def tasks_of(step):
    nodes = toposort(step.results)
    footprint = Footprint(nodes, step.results)
    return tasks.list_tasks(frugal_phases(step, nodes, footprint), footprint), footprint


def test_the_benchmark_fits_in_a_third_of_its_memory_with_no_more_than_one_extra_forward_pass():
    step = step_of(**benchmark.training_graph(*benchmark.problem(np.random.default_rng(0))))
    free = Planned(step)
    assert [x.shape for x in step.arguments] == [(4096, 256)] * 2 and len(free.products) == 95
    limited = Planned(step, free.memory // 3)
    assert limited.memory <= free.memory / 3
    assert len(limited.products) <= 95 + 32
    assert not limited.plan.commits  # every weight is still updated in place


@pytest.mark.exhaustive
@pytest.mark.parametrize("processor", [native.host(), Gpu()], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    ("model", "by_hand_bytes"),
    [
        (functools.partial(resnet, 6, 32, 32, 32), None),
        (functools.partial(transformer, 4, 16, 128, 128), None),
        # Its blocks' inputs alone are 384 MiB, so it has fixed bounds, for the CPU and the GPU.
        (functools.partial(residual_mlp, 24, 4096, 1024, dropout=0.1), (486 << 20, 455 << 20)),
    ],
    ids=["resnet", "transformer", "dropout"],
)
def test_other_models_fit_in_two_fifths_by_limit_and_in_half_by_hand(
    model, by_hand_bytes, processor
):
    step = training(model())
    free = Planned(step, None, processor)
    limited = Planned(step, int(0.4 * free.memory), processor)
    by_hand = Planned(training(model(wrap=sg.checkpoint)), None, processor)
    assert limited.memory <= 0.4 * free.memory
    bound = by_hand_bytes[isinstance(processor, Gpu)] if by_hand_bytes else 0.5 * free.memory
    assert by_hand.memory <= bound
    for each in limited, by_hand:
        assert each.multiplications <= 1.34 * free.multiplications


def test_a_limit_that_is_met_anyway_changes_nothing():
    step = lowered(training(residual_mlp(2, 64, 16)))
    limited = replace(step, memory_limit=1 << 30)
    assert pipeline.fit_in_memory(limited, lambda step: 1 << 30) is limited


def test_maps_are_repeated_before_any_product_is(monkeypatch):
    monkeypatch.setattr(duplication, "_LARGE_BYTES", math.inf)  # or they are repeated already
    listed, _ = tasks_of(lowered(training(resnet(3, 32, 32, 32))))
    budget = 0.85 * max(tasks.profile(listed))
    lean = choice.lean_tasks(listed, budget)
    assert max(tasks.profile(lean)) <= budget
    assert all(task.is_cheap for task in lean if task.is_repeat)


def test_no_sum_or_check_is_repeated_and_no_product_twice():
    listed, _ = tasks_of(lowered(training(transformer(3, 16, 64, 64))))
    runs = Counter(task.node for task in choice.lean_tasks(listed, 0))
    most = {node.op.name: count for node, count in reversed(runs.most_common())}
    assert (most["contract"], most["reduce_sum"], most["checked_index"]) == (2, 1, 1)


def test_each_of_two_backward_passes_in_a_row_is_made_lean():
    weights = [sym.Variable(f"w{i}", (64, 64), "float32", init=0.0) for i in range(16)]
    x, current = sym.Variable("x", (4096, 64), "float32"), weights
    for _ in range(2):
        loss = sym.sum(functools.reduce(lambda h, w: sym.tanh(h @ w), current, x))
        current = [w - g for w, g in zip(current, sg.grad(loss, current), strict=True)]
    listed, _ = tasks_of(lowered(step_of([], dict(zip(weights, current, strict=True)))))
    lean = choice.lean_tasks(listed, 0)
    assert max(tasks.profile(lean)) <= 0.55 * max(tasks.profile(listed))
    assert len(lean) <= 1.34 * len(listed)


@pytest.mark.parametrize(
    "optimiser", [optim.Adam(), optim.SGD(momentum=0.9, clip_norm=1.0)], ids=["adam", "clipped"]
)
def test_an_optimiser_holds_no_activations_and_works_in_place(optimiser):
    loss = residual_mlp(12, 4096, 64, wrap=sg.checkpoint)
    planned = Planned(training(loss, optimiser))
    assert planned.memory <= (12 + 5) * 4096 * 64 * 4
    assert sum(buffer.nbytes for buffer in planned.plan.commits) < 64 * 64 * 4


def test_checkpoints_side_by_side_come_back_one_at_a_time():
    def memory(chunks):
        x = sym.Variable("x", (chunks, 512, 8), "float32")
        w = sym.Variable("w", (8, 8), "float32", init=0.0)
        term = sg.checkpoint(lambda q: sym.sum(sym.attention(q @ w, q, q)))
        return Planned(training(sum(map(term, sym.unstack(x))))).memory

    assert memory(8) <= 1.25 * memory(2)


WIDTH = 2048  # a narrow model would be fused whole, and keep its activations inside a tile
ACTIVATION = (1 << 16) * WIDTH * 4


def weight(name="w"):
    return sym.Variable(name, (WIDTH, WIDTH), "float32", init=0.0)


def chain_of(depth, wrap):
    """A function of 2 ** depth layers, each half of which is wrapped."""
    if depth == 0:
        return lambda h, w: sym.tanh(h @ w)
    half = wrap(chain_of(depth - 1, wrap)) if depth > 1 else chain_of(0, wrap)
    return lambda h, w: half(half(h, w), w)


def chain_loss(depth, wrap):
    return sym.sum(chain_of(depth, wrap)(sym.Variable("x", (1 << 16, WIDTH), "float32"), weight()))


def test_nested_checkpoints_hold_one_value_for_each_level():
    assert Planned(training(chain_loss(5, lambda f: f))).memory > 20 * ACTIVATION
    assert Planned(training(chain_loss(5, sg.checkpoint))).memory <= 10 * ACTIVATION


@pytest.mark.exhaustive
def test_a_checkpoint_saves_memory_in_a_second_derivative_too():
    def memory(wrap):
        h = x = sym.Variable("x", (1 << 16, WIDTH), "float32")
        for i in range(4):
            h = wrap(chain_of(2, lambda f: f))(h, weight(f"w{i}"))
        return Planned(training(sym.sum(sg.grad(sym.sum(h), x) ** 2))).memory

    assert memory(sg.checkpoint) <= 16 * ACTIVATION < memory(lambda f: f)


@pytest.mark.parametrize("inside", ["scan", "vmap"])
def test_a_checkpoint_saves_memory_inside(inside):
    def memory(wrap):
        xs, w = sym.Variable("x", (2, 1 << 16, WIDTH), "float32"), weight()

        def deep(h):
            for _ in range(4):
                h = wrap(chain_of(2, lambda f: f))(h, w)
            return sym.sum(h)

        if inside == "vmap":
            return Planned(training(sym.sum(sg.vmap(deep)(xs)))).memory
        return Planned(training(sym.scan(lambda sum, x: (sum + deep(x), None), 0.0, xs)[0])).memory

    assert memory(sg.checkpoint) <= 0.6 * memory(lambda f: f)


def test_a_repeated_product_is_never_summed_in_parts():
    """Tiled along its depth, it would be rounded by what it happened to be fused with."""

    def depth_cuts(wrap):
        x, w = (sym.Variable(name, (8, 1 << 16), "float32") for name in "xw")
        y = wrap(lambda: sym.max(sym.tanh(x) @ w.T, 1))()
        stages = compilation_of(step_of([y, sg.grad(y, x)]))
        cuts = [pair for part in stages.fused.parts for pair in part.tiling.tiled_axes.items()]
        return [cut.crosses(s) for s, cut in cuts if s.is_matmul and s.shape[-1] == 1 << 16]

    assert depth_cuts(lambda f: f) == [True]
    assert depth_cuts(sg.checkpoint) == [False, False]


def test_the_work_of_choosing_is_near_linear():
    def calls(layers):
        step, count = lowered(training(residual_mlp(layers, 4096, 64))), Counter()
        sys.setprofile(lambda frame, event, argument: count.update([event]))
        try:
            listed, footprint = tasks_of(step)
            rebuild(step, choice.lean_tasks(listed, 0), footprint)
        finally:
            sys.setprofile(None)
        return count["call"] + count["c_call"]

    assert calls(32) <= 5 * calls(8)


@pytest.mark.parametrize("seed", [*range(15), *map(exhaustive, range(15, 400))])
def test_any_choice_of_repeats_and_phases_gives_the_same_bits(seed, monkeypatch):
    def scramble(step, peak_memory):
        listed, footprint = tasks_of(step)
        chance = np.random.default_rng(seed)
        for _ in range(2 if listed else 0):
            turn = chance.integers(len(listed))
            dropped = [i for i in range(turn) if listed[i].is_repeatable and chance.random() < 0.8]
            listed = tasks.replay(listed, {turn: dropped})
        return rebuild(step, choice.lean_tasks(listed, 0), footprint)

    monkeypatch.setattr(pipeline, "fit_in_memory", scramble)
    monkeypatch.setattr(cache, "load_program", lambda key: None)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    program = RandomProgram(seed)
    for got, expected in zip(program.run("llvm"), program.run("numpy"), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
