"""The fuzzer catches writes in place that go wrong, and lets sparse gradients pass."""

import itertools

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.compiler import targets
from symgrad.compiler.programs import Runner
from symgrad.compiler.schedule import in_place
from symgrad.runtime import cache
from tests.fuzz import plain
from tests.fuzz.checks import check, check_program, script
from tests.fuzz.inputs import Inputs
from tests.fuzz.moves import is_for_writes, write_program
from tests.fuzz.oracle import EAGER, Mismatch, Oracle, Subject
from tests.gpus import GPU

exhaustive = pytest.mark.exhaustive


def writing_programs(count, first=0):
    seeds = itertools.islice(filter(is_for_writes, itertools.count(first)), count)
    return map(write_program, seeds)


def first_caught(programs, target_names):
    for program in programs:
        try:
            check_program(program, target_names)
        except Mismatch as problem:
            return program, problem
    pytest.fail("the fault was not caught")


@pytest.fixture
def plant_target(monkeypatch):
    """Makes "faulty": the "numpy" target, with each call made by `call(run, arguments, state)`."""

    def plant(call):
        def faulty(step, names, parameters, *rest):
            runner = targets._numpy(step, names, parameters, *rest)
            state = [each.host() for each in parameters]
            return Runner(lambda args, kwargs: call(lambda: runner.call(args, kwargs), args, state))

        monkeypatch.setitem(targets._TARGETS, "faulty", faulty)

    return plant


@pytest.mark.parametrize(("first", "count"), [(1000, 8), pytest.param(2000, 60, marks=exhaustive)])
def test_writes_on_every_target(first, count):
    for program in writing_programs(count, first):
        check_program(program, ["llvm", GPU, EAGER])


@exhaustive
def test_a_third_of_the_programs_write():
    assert sum(write_program(seed).writes for seed in range(600)) >= 200


def writes_to_an_argument(run, arguments, state):
    outputs = run()
    arguments[0][0] += 1
    return outputs


def returns_an_argument(run, arguments, state):
    return [arguments[0], *run()[1:]]


def returns_one_array_twice(run, arguments, state):
    first, _, last = run()
    return [first, first, last]


def returns_a_parameter(run, arguments, state):
    return [*run()[:2], state[0]]


def commits_half_of_a_failed_call(run, arguments, state):
    try:
        return run()
    except IndexError:
        state[0][0] = 7
        raise


def checks_no_index(run, arguments, state):
    try:
        return run()
    except IndexError:
        return [np.zeros(5) for _ in range(3)]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (writes_to_an_argument, "an argument was written to"),
        (returns_an_argument, "a result shares memory with an argument"),
        (returns_one_array_twice, "two results share memory"),
        (returns_a_parameter, "a result shares memory with a parameter"),
        (commits_half_of_a_failed_call, "a failed call changed a parameter"),
        (checks_no_index, "the failure of the call with a fault has False"),
    ],
)
def test_a_broken_promise_of_a_call_is_caught(fault, complaint, plant_target):
    given = Inputs()
    x, w = given.argument("x", (5,), "float64"), given.parameter("w", (5,), "float64")
    new = sym.set_item(w, given.fault("at"), x[0])
    assert check(given, [x, x, new], {w: new}, ["numpy"])["failed calls"] == 1
    plant_target(fault)
    with pytest.raises(Mismatch, match=complaint):
        check(given, [x, x, new], {w: new}, ["faulty"])


def ignores_later_reads(scheduler):
    scheduler._pending_readers.clear()


def ignores_later_failures(scheduler):
    scheduler._pending_failures.clear()


@exhaustive
@pytest.mark.parametrize("fault", [ignores_later_reads, ignores_later_failures])
def test_a_copy_that_is_wrongly_elided_is_caught(fault, monkeypatch):
    schedule = in_place._Scheduler.schedule

    def faulty(scheduler, phase):
        fault(scheduler)
        schedule(scheduler, phase)

    monkeypatch.setattr(in_place._Scheduler, "schedule", faulty)
    monkeypatch.setattr(cache, "load_program", lambda key: None)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)
    first_caught(writing_programs(100), ["llvm"])


def test_an_operator_that_differs_from_numpy_on_every_target_is_caught(monkeypatch):
    def adds_nothing(data, indices, updates, axis):
        return plain._scatter_add(data, indices, np.zeros_like(updates), axis)

    monkeypatch.setattr(plain._SYM, "scatter_add", adds_nothing)
    program, problem = first_caught(writing_programs(100), [])
    with pytest.raises(Mismatch, match="is not what NumPy gives"):
        exec(script(program, [], problem), {})


def in_a_loop(x, at, weights):
    return sym.scan(lambda total, row: (total + x[row[0]] * row[1], None), 0.0, (at, weights))[0]


def in_a_branch(x, at, weights):
    return sym.cond(at[0] >= 0, lambda: sym.sum(x[at] * weights), lambda: weights[0])


@pytest.mark.parametrize(
    "loss", [lambda x, at, weights: sym.sum(x[at] * weights), in_a_loop, in_a_branch]
)
def test_a_sparse_update_may_round_otherwise_but_not_touch_other_rows(loss):
    given = Inputs()
    x = given.argument("x", (400,), "float32")
    at = given.argument("at", (60,), "int64", (0, 19))
    weights = given.argument("weights", (60,), "float32")
    arrays = given.arguments
    arrays["x"] += 100  # so that its rounding outweighs that of the updates' own sums
    arrays["x"][100] = -0.0
    total = x + sg.grad(loss(x, at, weights), x)
    oracle = Oracle(given, [total], {})
    ((name, dense),) = Subject(given, [total], {}, "numpy")().items()
    sparse = arrays["x"].copy()
    np.add.at(sparse, arrays["at"], arrays["weights"])
    assert (sparse != dense).any()
    assert not oracle.judge({name: sparse}, "llvm")["elements skipped"]
    sparse[200] = np.nextafter(sparse[200], np.inf)
    with pytest.raises(Mismatch, match=r"at \[200\]"):
        oracle.judge({name: sparse}, "llvm")
