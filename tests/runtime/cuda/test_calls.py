"""What a call means on a device. With SYMGRAD_TEST_TARGETS=cuda, this runs on the real thing."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import sym
from symgrad.compiler.cuda import target as cuda_target
from symgrad.cuda import DeviceArray
from symgrad.function import definition_of
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.device import find_device, view_of
from symgrad.runtime.cuda.interpreter import Interpreter
from symgrad.runtime.storage import Storage
from tests.gpus import GPU
from tests.runtime.cuda.fake_pycuda import Machine

FIVE = np.arange(5, dtype=np.float32)


@pytest.fixture(params=[GPU, "fake"] if GPU == "cuda-sim" else [GPU])
def device(request, monkeypatch):
    if request.param != "fake":
        yield request.param
        return
    machine = Machine().install(monkeypatch)
    yield "cuda"
    assert machine.stack == []


@pytest.fixture
def other_device(device):
    name = f"{device.partition(':')[0]}:1"
    try:
        return find_device(name).name
    except sg.InputError:
        pytest.skip("there is only one GPU")


def counter(device, **options):
    """Gives the old `w` times `x`, and adds `x` to `w`."""
    x, w = sym.Variable("x", (5,), "float32"), sym.Variable("w", init=np.ones(5, np.float32))
    return sg.compile(w * x, [x], updates={w: w + x}, target=device, **options)


def test_numpy_in_gives_numpy_out(device):
    f = counter(device)
    assert_array_equal(f(FIVE), FIVE, strict=True)
    assert_array_equal(f(x=[0, 1, 2, 3, 4]), (1 + FIVE) * FIVE, strict=True)
    assert_array_equal(f(FIVE[::-1]), (1 + 2 * FIVE) * FIVE[::-1], strict=True)


def test_device_arrays_in_give_device_arrays_out_which_later_calls_leave_alone(device):
    f, x = counter(device), sg.cuda.array(FIVE, device)
    first, second = f(x), f(x=x)
    assert type(first) is DeviceArray and first.device is find_device(device)
    assert_array_equal([first, second, x], [FIVE, (1 + FIVE) * FIVE, FIVE])


def test_device_arrays_are_specialised_on_cast_and_checked_as_others_are(device):
    x, i = sym.Variable("x"), sym.Variable("i", dtype="int32")
    f = sg.compile([x + x, i + 1], target=device)
    doubled, following = f(x=sg.cuda.array(np.ones((2, 3)), device), i=sg.cuda.array(7.0, device))
    assert_array_equal(doubled.numpy(), np.full((2, 3), 2.0), strict=True)
    assert (following.dtype, int(following)) == (np.int32, 8)
    with pytest.raises(sg.InputError, match="'i' must be int32, but holds numbers that are not"):
        f(x=np.ones((2, 3)), i=sg.cuda.array(7.5, device))
    with pytest.raises(sg.InputError, match=r"'x' has shape \(4,\)"):
        counter(device)(sg.cuda.array(FIVE[:4], device))


def test_empty_arrays_pass_through(device):
    x = sym.Variable("x", (0, 3), "float32")
    doubled, total = sg.compile([2 * x, sym.sum(x, 0)], [x], target=device)(np.zeros((0, 3)))
    assert doubled.shape == (0, 3) and total.tolist() == [0, 0, 0]


def test_host_and_device_functions_share_parameters(device):
    on_device = counter(device)
    on_host = counter("llvm", params=on_device.params)
    for f in (on_device, on_host, on_host, on_device, on_device):
        f(FIVE)
    assert_array_equal(on_host.params["w"], 1 + 5 * FIVE)
    on_host.params["w"] = -FIVE
    assert_array_equal(on_device(FIVE), -FIVE * FIVE)


def test_parameters_that_swap_all_change_at_once(device):
    a, b = sym.Variable("a", init=FIVE), sym.Variable("b", init=-FIVE)
    f = sg.compile([], updates={a: b, b: a}, target=device)
    assert f() == []
    assert_array_equal([f.params["a"], f.params["b"]], [-FIVE, FIVE])


def looped_update(w, picked):
    return sym.scan(lambda carry, _: (carry + 1, None), picked, length=3)[0]


@pytest.mark.parametrize(
    "update", [lambda w, picked: w + picked, lambda w, picked: w[::-1] + picked, looped_update]
)
def test_an_index_out_of_range_raises_as_on_the_cpu_and_commits_nothing(device, update):
    w, i = sym.Variable("w", init=FIVE), sym.Variable("i", (5,), "int64")
    count = sym.Variable("count", init=np.int32(0))
    updates = {count: count + 1, w: update(w, sym.take(FIVE, i))}
    on_cpu, f = (sg.compile(count, [i], updates=updates, target=t) for t in ("llvm", device))
    messages = set()
    for function in (on_cpu, f):
        with pytest.raises(IndexError) as raised:
            function([0, 1, 5, 3, 4])
        messages.add(str(raised.value))
    assert len(messages) == 1
    assert f.params["count"] == 0
    assert_array_equal(f.params["w"], FIVE)
    assert f([4, 4, 2, 1, 0]) == on_cpu([4, 4, 2, 1, 0]) == 0
    assert f.params["count"] == 1
    assert_array_equal(f.params["w"], on_cpu.params["w"])


@pytest.mark.parametrize(
    ("rows", "culprit"), [([[0, 9], [9, 0]], "second"), ([[0, 0], [9, 0], [0, 9]], "first")]
)
def test_the_fault_that_happens_first_is_raised_though_a_loop_goes_on(device, rows, culprit):
    def step(total, row):
        first = sym.take(FIVE, row[0], name="first")
        return total + first + sym.take(FIVE, row[1], name="second"), None

    xs = sym.Variable("xs", np.shape(rows), "int64")
    with pytest.raises(IndexError, match=culprit):
        sg.compile(sym.scan(step, 0.0, xs)[0], [xs], target=device)(rows)


def test_a_fault_ends_a_while_loop(device):
    i = sym.Variable("i", (), "int64")
    endless = sym.while_loop(lambda n: sym.take(FIVE, n) >= 0, lambda n: n + 1, i)
    with pytest.raises(IndexError):
        sg.compile(endless, [i], target=device)(2)


@pytest.mark.parametrize(("trips", "reverse"), [(0, False), (1, False), (2, True), (5, False)])
@pytest.mark.parametrize("width", [3, 4])  # rows that are whole vectors, and rows that are not
def test_scan(device, trips, reverse, width):
    xs, h = sym.Variable("xs", (trips, width), "float32"), sym.Variable("h", (width,), "float32")
    results = [*sym.scan(lambda c, x: (2 * c + x * h, c - x), h, xs, reverse=reverse)]
    arguments = np.random.randint(9, size=(trips, width)), np.random.randint(9, size=width)
    found, expected = (
        sg.compile(results, [xs, h], target=t)(*arguments) for t in (device, "numpy")
    )
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair, strict=True)


def test_branches_inside_loops_inside_a_scan(device):
    def collatz(pair):
        n, steps = pair
        return sym.cond(n % 2 < 1, lambda: n // 2, lambda: 3 * n + 1), steps + 1

    def length(_, start):
        return None, sym.while_loop(lambda pair: pair[0] > 1, collatz, (start, 0))[1]

    starts = sym.Variable("starts", (4,), "int64")
    f = sg.compile(sym.scan(length, None, starts)[1], [starts], target=device)
    assert f([1, 2, 3, 6]).tolist() == [0, 1, 7, 8]


@pytest.mark.parametrize("presses", [1, 3])
def test_an_interrupt_cannot_leave_half_of_an_update(device, monkeypatch, presses):
    a, b = sym.Variable("a", init=FIVE), sym.Variable("b", init=-FIVE)
    f = sg.compile([], updates={a: b, b: a}, target=device)
    run = Interpreter.run

    def interrupted(walk, actions):
        for number, action in enumerate(actions):
            run(walk, [action])
            if number == 0 and actions is program.overwriting:
                for _ in range(presses):
                    signal.raise_signal(signal.SIGINT)

    (built,) = f._specialiser._built.values()
    program, handler = built.call._executable.program, signal.getsignal(signal.SIGINT)
    assert len(program.overwriting) > 1
    monkeypatch.setattr(Interpreter, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        f()
    assert_array_equal([f.params["a"], f.params["b"]], [-FIVE, FIVE])
    assert signal.getsignal(signal.SIGINT) is handler


def test_threads_may_share_a_function(device):
    f = counter(device)
    threads = [threading.Thread(target=lambda: [f(FIVE) for _ in range(5)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal(f.params["w"], 1 + 15 * FIVE)


def test_a_cached_program_runs_no_pass(device, monkeypatch):
    def build():
        i = sym.Variable("i", (), "int64")
        return sg.compile(sym.take(7 * FIVE, i), [i], target=device)

    build()
    monkeypatch.setattr(cuda_target, "Compilation", None)
    assert build()(3) == 21
    with pytest.raises(IndexError, match="test_calls"):
        build()(5)


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_dtype_goes_there_and_back(device, dtype):
    array = np.arange(6).astype(dtype.numpy).reshape(2, 3).T
    assert_array_equal(sg.cuda.array(array, device).numpy(), array, strict=True)


def test_b85_copies_within_and_between_devices(device, other_device):
    source = sg.cuda.array(FIVE, device)
    for place in (device, other_device):
        target = sg.cuda.array(0 * FIVE, place)
        target.copy_from(source)
        target.copy_from(target)
        assert_array_equal(target, FIVE)
        for wrong in (FIVE[:4], FIVE.astype(np.int32)):
            with pytest.raises(sg.InputError, match="cannot copy"):
                target.copy_from(sg.cuda.array(wrong, device))


def test_b84_parameters_and_arguments_follow_the_function(device, other_device):
    here = counter(device)
    there = counter(other_device, params=here.params)
    result = there(here(sg.cuda.array(FIVE, device)))
    assert result.device is find_device(other_device)
    assert_array_equal(result, (1 + FIVE) * FIVE)
    assert_array_equal(counter("llvm", params=here.params)(result), (1 + 2 * FIVE) * result.numpy())


def test_a_step_runs_on_any_storages(device):
    x, w = sym.Variable("x", (5,), "float32"), sym.Variable("w", init=0 * FIVE)
    function = sg.compile(w * x, updates={w: w + x[::-1]}, target="numpy")
    run = cuda_target.device_runner(definition_of(function).declared_step(), device)
    weights = Storage(FIVE.copy())
    (product,) = run([weights], [weights])  # `x` is still read while `w` is written
    assert_allclose([product.host(), weights.host()], [FIVE * FIVE, np.full(5, 4)])
    with pytest.raises(ValueError, match="shapes and dtypes"):
        run([Storage(FIVE[:4])], [weights])


def test_an_argument_may_be_a_part_of_an_updated_parameter(device):
    """As another library's slice of a shared parameter is."""
    values = np.arange(1024, dtype=np.float32).reshape(2, 512)
    x, w = sym.Variable("x", (512,), "float32"), sym.Variable("w", init=values)
    function = sg.compile([], updates={w: w + x[::-1]}, target="numpy")
    run = cuda_target.device_runner(definition_of(function).declared_step(), device)
    whole = sg.cuda.array(values, device)
    half = view_of(whole, address=whole.address + 2048, shape=(512,))
    run([Storage(half)], [Storage(whole)])
    assert_array_equal(whole, values + values[1, ::-1])


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:x", "cuda-sim:1.0", "cuda:0:0"])
def test_a_malformed_device_is_refused(name):
    with pytest.raises(sg.InputError, match="a GPU is 'cuda' or"):
        counter(name)
