"""Loops that record and replay tapes, built from the primitive and checked on the interpreter."""

import gc

import numpy as np
import pytest

from symgrad.compiler.bisection.statements import interpret_statements
from symgrad.compiler.bisection.trials import run_on
from symgrad.compiler.plan.printer import plan_text
from symgrad.compiler.targets import find_target
from symgrad.ir.body import body_of, placeholder
from symgrad.ir.dtypes import DType
from symgrad.ir.ops.control import loop
from symgrad.ir.ops.logic import less
from symgrad.ir.ops.sources import constant
from symgrad.ir.step import Step
from symgrad.ir.types import TensorType
from symgrad.ir.variants import variants
from symgrad.runtime import capacity
from symgrad.runtime.storage import Storage
from symgrad.runtime.workspace import Workspace
from tests.plans import compilation_of

MB = 1 << 20
TARGETS = ["llvm", "cuda-sim"]


def inputs(*shape):
    return placeholder(TensorType((), DType.int64)), placeholder(TensorType(shape, DType.float64))


def number(value):
    return constant(value, DType.int64 if isinstance(value, int) else DType.float64)


def record(count, x, rows):
    """Runs `x = 0.75 x + 1` so many times. Gives the last `x`, and tapes of `rows(i, x)`."""

    def step(_, i, x, count):
        return (
            less(i + number(1), count),
            i + number(1),
            x * number(0.75) + number(1.0),
            *rows(i, x),
        )

    zero = number(0)
    operands = less(zero, count), zero, x, count
    body = body_of([value.type for value in operands], step)
    _, _, last, *tapes = loop.outputs(*operands, bodies=(body,), carries=3)
    return last, [*zip(tapes, body.results[3:], strict=True)]


def replay(step, carries, tapes):
    types = [value.type for value in (*carries, *(row for _, row in tapes))]
    body, handles = body_of(types, step), [handle for handle, _ in tapes]
    attrs = {"bodies": (body,), "carries": len(carries), "scanned": len(tapes)}
    return loop.outputs(*carries, *handles, **attrs)


def there_and_back(count, x):
    last, tapes = record(count, x, lambda i, x: (x, i, x * x))

    def step(total, order, x, i, square):
        return total * number(0.5) + x - square, order * number(3) + i

    return [last, *replay(step, [last, count], tapes)]


def replayed_twice_and_recorded_again(count, x):
    _, (tape,) = record(count, x, lambda i, x: (x,))
    (doubles,) = replay(lambda row: [row + row], [], [tape])
    (total,) = replay(lambda total, a, b: [total * number(0.5) + a * b], [x], [tape, (doubles, x)])
    return [total]


def inside_a_loop(count, x):
    def step(count, x):
        _, total, _ = there_and_back(count, x)
        return count * number(7) % number(17), total * number(0.001), total

    return loop.outputs(
        count, x, bodies=(body_of([count.type, x.type], step),), carries=2, length=4
    )


def step_of(build, *shape):
    arguments = inputs(*shape)
    return Step(arguments, (), build(*arguments))


def assert_agrees(target, step, *arrays):
    found, expected = (run_on(name, step, arrays) for name in (target, "numpy"))
    for actual, right in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, right, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (there_and_back, ()),
        (there_and_back, (0, 3)),
        (there_and_back, (700,)),
        (replayed_twice_and_recorded_again, (3,)),
        (inside_a_loop, (5,)),
    ],
)
def test_tapes_give_back_their_rows_from_last_to_first(target, build, shape):
    step = step_of(build, *shape)
    for count in 0, 1, 2, 513 if target == "llvm" else 9:  # 512 scalars fill a new tape
        assert_agrees(target, step, np.array(count), np.random.normal(size=shape))


@pytest.mark.parametrize("target", TARGETS)
def test_rows_of_symbolic_length(target):
    def build(lengths, env):
        step = step_of(there_and_back, lengths["n"])
        return step, find_target(target)(step, ["count", "x"], [], False, Workspace()).call

    (variant,) = variants({"n": (16, 255)}, build, 1, {"n": (1, 0)})
    _, call = variant.result
    for count, n in (20, 16), (9, 255), (40, 77):
        arrays = np.array(count), np.random.normal(size=n)
        expected = run_on("numpy", step_of(there_and_back, n), arrays)
        for actual, right in zip(call(arrays, {}), expected, strict=True):
            np.testing.assert_array_equal(actual, right)


def test_the_plan_names_tapes_and_bisection_interprets_them():
    step, arrays = step_of(replayed_twice_and_recorded_again, 3), [np.array(5), np.arange(3.0)]
    compilation = compilation_of(step)
    text = plan_text(compilation.plan)
    assert (text.count(", recording "), text.count(", replaying ")) == (2, 2)
    found = interpret_statements(compilation.fused, step, arrays)
    np.testing.assert_array_equal(found, run_on("numpy", step, arrays))


def updating(target, workspace):
    count, weight = inputs(1 << 14)
    _, total, _ = there_and_back(count, weight)
    step, storage = Step([count], [weight], [total], (0,)), Storage(np.ones(weight.shape))
    call = find_target(target)(step, ["count"], [storage], False, workspace).call
    return lambda count: call((np.array(count),), {}), storage


@pytest.mark.parametrize("target", ["llvm", pytest.param("cuda-sim", marks=pytest.mark.exhaustive)])
def test_a_tape_that_outgrows_memory_changes_nothing(target, monkeypatch):
    call, weight = updating(target, Workspace())
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="this machine has"):
        patch.setattr(capacity, "held_bytes", lambda: capacity.total_bytes() - 4 * MB)
        call(2**62)
    assert (weight.host() == 1).all()
    call(1)
    assert (weight.host() == 0.875).all()


def test_modest_tapes_are_kept_for_as_long_as_their_function():
    workspace = Workspace()
    (call, _), pool = updating("llvm", workspace), workspace.pool
    call(8)
    assert 2 * MB <= (kept := pool.tape_bytes) < 5 * MB
    call(7)
    assert pool.tape_bytes == kept
    call(260)
    assert pool.tape_bytes == 0
    call(8)
    del call, workspace
    gc.collect()
    assert pool.tape_bytes == 0 and not pool.first_tape
