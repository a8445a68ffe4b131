"""A fault planted in each part of the compiler is traced back to that part."""

from dataclasses import replace

import numpy as np
import pytest

import symgrad as sg
from symgrad import optim, sym
from symgrad.compiler import pipeline
from symgrad.compiler.bisection import find_culprit, find_mismatch, undoing
from symgrad.compiler.bisection.oracle import Oracle
from symgrad.compiler.bisection.statements import interpret_statements
from symgrad.compiler.bisection.trials import run_on, run_plan
from symgrad.compiler.cpu import backend as cpu
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.llvm import elementwise
from symgrad.compiler.plan import actions as plan
from symgrad.compiler.schedule.memory import Arena
from symgrad.compiler.targets import processor_of
from symgrad.ir.dtypes import as_pairs
from symgrad.ir.graph import transform
from symgrad.ir.ops.arithmetic import add, subtract
from symgrad.ir.ops.sources import converted
from symgrad.passes.rewrite import Rewrite
from symgrad.passes.split_complex import has_complex
from symgrad.runtime import cache, native
from symgrad.runtime.cuda import cache as device_cache
from tests.compiler.random_graphs import RandomProgram
from tests.operators.cases import families
from tests.plans import compilation_of

TARGETS = ["llvm", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)]
FAMILIES = {name: each for name, each in families().items() if name != "collectives"}  # needs MPI


@pytest.fixture(autouse=True)
def _cache_of_its_own(monkeypatch):
    """A planted fault must neither be kept for other tests, nor hidden by what they kept."""
    for each in (cache, device_cache):
        monkeypatch.setattr(each, "load_program", lambda key: None)
        monkeypatch.setattr(each, "store_program", lambda key, program: None)


def case(outputs, **options):
    step = sg.compile(outputs, target="numpy", **options)._definition.declared_step()
    values = [*step.arguments, *step.parameters]
    return step, [converted(np.random.normal(size=x.shape), x.dtype) for x in values]


def layers(dtype="float32"):
    x = sym.Variable("x", (5, 7), dtype)
    hidden = sym.tanh(x * x + x, name="first")
    centred = sym.subtract(hidden, sym.max(hidden, axis=0), name="centring")
    return case(sym.exp(centred, name="last") + sym.sum(centred))


def training():
    x = sym.Variable("x", (4, 8, 16), "float32")
    w = sym.Variable("w", init=np.random.normal(size=(16, 16)).astype("float32") / 4)
    frozen = sym.Variable("frozen", init=np.ones((16, 16), "float32"), trainable=False)
    last, _ = sym.scan(lambda h, row: (sym.tanh(h @ w + row), ()), x[0], x)
    loss = sym.mean(sym.tanh(last @ sym.sin(frozen)))
    return case(loss, updates=optim.SGD(lr=0.1).updates(loss))


def plant(monkeypatch, stage, spoil):
    def spoiled(sound):
        return pipeline.Pass(stage, lambda *arguments: spoil(sound.run(*arguments)))

    passes = [spoiled(p) if p.name == stage else p for p in pipeline.GRAPH_PASSES]
    monkeypatch.setattr(pipeline, "GRAPH_PASSES", passes)
    if stage == "fused":
        monkeypatch.setattr(pipeline, "FUSE", spoiled(pipeline.FUSE))


def adding_instead(step):
    def rebuild(node, inputs):
        return [add(*inputs)] if node.op is subtract else node.with_inputs(inputs).outputs

    return step.after(lambda results: transform(results, rebuild))


def blamed(step, inputs, target="llvm"):
    culprit = find_mismatch(step, inputs, target).culprit
    return culprit.stage, [origin.name for origin in culprit.origins], culprit.evidence


@pytest.mark.parametrize("target", TARGETS)
def test_each_experiment_is_right_where_the_compiler_is(target):
    step, inputs = training()
    before = [array.copy() for array in inputs]
    assert find_mismatch(step, inputs, target) is None
    stages, oracle = compilation_of(step, processor_of(target)), Oracle(step, inputs)
    assert stages.plan.in_place
    backend = pipeline.backend_for(processor_of(target))
    unfused = [backend.schedule(undoing.taken_apart(stages.fused, kept)) for kept in (2, 0)]
    for experiment in [undoing.unshared(stages.plan), *unfused]:
        assert oracle.difference(run_plan(experiment, target, step, inputs)) is None
    assert oracle.difference(interpret_statements(stages.fused, step, inputs)) is None
    assert all(map(np.array_equal, before, inputs))


@pytest.mark.parametrize("stage", pipeline.GRAPH_STAGES)
def test_a_wrong_graph_pass(stage, monkeypatch):
    plant(monkeypatch, stage, adding_instead)
    assert blamed(*layers())[:2] == (stage, [])


def test_a_wrong_rule_is_named_with_its_operator(monkeypatch):
    def swap_operands(node):
        lhs, rhs = node.inputs
        return rhs + -lhs

    rules = [*cpu.RULES, Rewrite(swap_operands, (subtract,))]
    monkeypatch.setattr(cpu, "RULES", rules)
    stage, names, evidence = blamed(*layers())
    assert (stage, names) == ("simplified", ["centring"]) and "swap_operands" in evidence


@pytest.mark.parametrize("target", TARGETS)
def test_fusion_that_mixes_up_buffers(target, monkeypatch):
    plant(monkeypatch, "fused", lambda fused: replace(fused, outputs=fused.outputs[::-1]))
    x = sym.Variable("x", (5,), "float32")
    assert blamed(*case([x + 1, x * 3]), target)[0] == "fused"


@pytest.mark.parametrize("target", TARGETS)
def test_wrong_tiles_are_traced_to_their_region(target, monkeypatch):
    def half_the_tiles(fused):
        def spoil(region):
            is_chosen = any(each.node.name == "chosen" for each in region.statements)
            tiling = region.tiling._replace(extent=region.tiling.extent // 2)
            return replace(region, tiling=tiling) if is_chosen else region

        return replace(fused, parts=[*map(spoil, fused.parts)])

    plant(monkeypatch, "fused", half_the_tiles)
    x, y, z = (sym.Variable(f"x{n}", (n,), "float32") for n in (1 << 16, 1 << 17, 1 << 18))
    outputs = [sym.abs(x), sym.sum(sym.exp(y, name="chosen"), name="total"), -z]
    assert blamed(*case(outputs), target)[:2] == ("fused", ["chosen", "total"])


@pytest.mark.parametrize("target", TARGETS)
def test_a_wrong_memory_plan(target, monkeypatch):
    def overlapping(moments):
        offsets, nbytes = plan_arena(moments)
        return Arena(dict.fromkeys(offsets, 0), nbytes)

    plan_arena = plan.plan_arena
    monkeypatch.setattr(plan, "plan_arena", overlapping)
    assert blamed(*training(), target)[0] == "plan"


@pytest.mark.parametrize("target", TARGETS)
def test_wrong_code_is_traced_to_its_operator(target, monkeypatch):
    monkeypatch.setitem(elementwise.LOWERINGS, subtract, elementwise.LOWERINGS[add])
    stage, names, evidence = blamed(*layers(), target)
    assert (stage, names) == ("llvm", ["centring"]) and "one subtract" in evidence


def test_a_wrong_program_in_the_cache_convicts_no_pass(monkeypatch):
    step, inputs = layers()
    with monkeypatch.context() as patch:
        plant(patch, "pruned", adding_instead)
        stored = []
        patch.setattr(cache, "store_program", lambda key, program: stored.append(program))
        run_on("llvm", step, inputs)
    monkeypatch.setattr(cache, "load_program", lambda key: stored[0])
    stage, _, evidence = blamed(step, inputs)
    assert stage is None and "cached program" in evidence


def test_a_search_that_fails_says_so(monkeypatch):
    plant(monkeypatch, "hoisted", lambda step: 1 / 0)
    culprit = find_culprit(*layers(), "llvm", lambda outcome: True)
    assert culprit.stage is None and "'hoisted' failed" in str(culprit)


def test_failures_must_match_too(monkeypatch):
    i, j = (sym.Variable(name, (2,), "int64") for name in "ij")
    step, _ = case(sym.take(sym.constant([1, 2, 3]), i - j, mode="raise"))
    with pytest.raises(IndexError):
        find_mismatch(step, [np.array([9, 9]), np.array([0, 0])], "llvm")
    plant(monkeypatch, "optimized", adding_instead)
    difference, culprit = find_mismatch(step, [np.array([9, 9])] * 2, "llvm")
    assert difference.description.startswith("it raises IndexError")
    assert culprit.stage == "optimized"


@pytest.mark.parametrize(
    ("dtype", "error"), [("float64", 1e-11), ("float32", 1e-3), ("float16", 0.2)]
)
def test_a_small_error_in_one_element_is_seen(dtype, error):
    step, inputs = layers(dtype)
    (right,) = run_on("numpy", step, inputs)
    wrong = right.copy()
    wrong[2, 3] *= 1 + error
    position, description = Oracle(step, inputs).difference([wrong])
    assert position == 0 and description.startswith("1 of 35 elements are wrong; at [2, 3]")


def test_special_values_and_integers_must_be_the_same():
    x, n = sym.Variable("x", (3,), "float32"), sym.Variable("n", (), "int64")
    step, _ = case([1 / x, n + 1])
    oracle = Oracle(step, [np.array([0, np.nan, 1], "float32"), np.array(2**60)])
    floats, integer = np.array([np.inf, np.nan, 1], "float32"), np.array(2**60 + 1)
    assert oracle.difference([floats, integer]) is None
    assert oracle.difference([floats, integer + 1]).result == 1
    assert "should be int64[]" in oracle.difference([floats, integer[None]]).description
    for wrong in ([-np.inf, np.nan, 1], [np.inf, 0, 1], [np.inf, np.nan, np.nan]):
        assert oracle.difference([np.array(wrong, "float32"), integer]).result == 0


def test_cancellation_and_kinks_are_not_mismatches():
    x = sym.Variable("x", (300, 40), "float32")
    residue = sym.sum(x - sym.mean(x, axis=0), axis=0)
    step, inputs = case([residue, residue > 0, sym.sign(residue)])
    compiled, interpreted = (run_on(each, step, inputs) for each in ("llvm", "numpy"))
    assert not any(map(np.allclose, compiled, interpreted))
    assert find_mismatch(step, inputs, "llvm") is None


def assert_statements_are_right(step, inputs, processor):
    compilation = compilation_of(step, processor)
    if has_complex(compilation.graph("decomposed")):  # as in the search
        step, inputs = compilation.graph("split"), [*map(as_pairs, inputs)]
    fused = compilation.fused
    assert Oracle(step, inputs).difference(interpret_statements(fused, step, inputs)) is None


@pytest.mark.parametrize("processor", [native.host(), Gpu()], ids=["cpu", "gpu"])
def test_the_statements_of_random_programs_are_interpreted(processor):
    for program in map(RandomProgram, range(15)):
        function = sg.compile(program.outputs, updates=program.updates, target="numpy")
        step = function._definition.declared_step()
        arrays = [program.arguments[x.node.name][1] for x in step.arguments]
        arrays += [function.params[x.node.name] for x in step.parameters]
        assert_statements_are_right(step, arrays, processor)


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_the_statements_of_every_operator_are_interpreted(family):
    rng = np.random.default_rng(0)
    for each in {each.op: each for each in family.CASES[::-1]}.values():
        drawn = (x.draw(each.dtypes[0], rng) for x in each.inputs.values())
        arrays = {f"x{position}": array for position, array in enumerate(drawn)}
        symbols = [sym.Variable(name, x.shape, x.dtype) for name, x in arrays.items()]
        function = sg.compile(each.build(symbols), target="numpy")
        step = function._definition.declared_step()
        given = [arrays[x.node.name] for x in step.arguments]
        given += [function.params[x.node.name] for x in step.parameters]
        assert_statements_are_right(step, given, native.host())
