"""What each rank runs for test_distributed.py: `python ranks.py NAME` calls the function NAME."""

import os
import signal
import sys
import tempfile
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import distributed, nn, optim, sym
from symgrad.compiler import profiling
from symgrad.distributed import all_reduce, average, rank, size

TARGETS = ("llvm", "numpy", "cuda-sim")


def everyones(array):
    """Each rank's array, by a way that owes nothing to symgrad."""
    from mpi4py import MPI

    return MPI.COMM_WORLD.allgather(array)


def classifier(x, labels, weights):
    first, bias, second = weights
    return sym.softmax_cross_entropy(sym.tanh(x @ first + bias) @ second, labels)


def drawn_weights(seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in [(6, 40), (40,), (40, 3)]]


def batches():
    rng = np.random.default_rng(9)
    return [(rng.normal(size=(24, 6)), rng.integers(3, size=24)) for _ in range(10)]


def training_step(seed, target="llvm", **settings):
    x, labels = sym.Variable("x", ("n", 6)), sym.Variable("labels", ("n",), "int64")
    weights = [sym.Variable(f"w{i}", init=each) for i, each in enumerate(drawn_weights(seed))]
    loss = classifier(x, labels, weights)
    updates = optim.Adam(0.05, clip_norm=1, **settings).updates(loss)
    return sg.compile(loss, [x, labels], updates=updates, target=target)


def profiles():
    """The ranks' budgets differ, as their clocks might, but they make the same calls."""
    profiling._BUDGET, profiling._LONGEST_CALL = 100.0 * rank(), 0.0
    x = sym.Variable("x", (), "float64")
    last, _ = sym.scan(lambda h, _: (sym.sin(h), None), x, length=9)
    assert sg.compile(all_reduce(last)).profile(x=1).is_complete


def sums():
    for target in TARGETS:
        rng = np.random.default_rng(rank())
        types = [((3, 37), "float32"), ((), "float64"), ((0, 2), "float32"), ((5,), "float32")]
        types += [((4,), "float16"), ((2,), "int8"), ((3,), "uint64"), ((70_000,), "float64")]
        arrays = [rng.integers(100, size=shape).astype(dtype) for shape, dtype in types]
        xs = [sym.Variable(f"x{i}", *each) for i, each in enumerate(types)]
        outputs = [*all_reduce(xs, bucket_bytes=500), *average(xs[:5]), all_reduce(xs[0].T)]
        found = sg.compile(outputs, xs, target=target)(*arrays)
        stacks = [np.stack(everyones(x)) for x in arrays]
        expected = [each.sum(0, dtype=each.dtype) for each in stacks]
        expected += [*(total / size() for total in expected[:5]), expected[0].T]
        for got, wanted in zip(found, expected, strict=True):
            assert_array_equal(got, wanted, strict=True)
    total = sum(range(size()))
    assert (all_reduce(rank()), average(rank()), all_reduce([])) == (total, total / size(), [])
    distributed.barrier()


def constants_are_not_folded():
    total = all_reduce(sym.constant(1.0)) + all_reduce(sym.constant(1.0))
    assert sg.compile(total)() == 2 * size()


def gradients():
    x, mine = sym.Variable("x", (3,), "float64"), np.arange(3.0) + rank()
    scale = rank() + 1
    slope = sg.grad(sym.sum(scale * average(x * x) ** 2), x)
    curvature = sg.grad(sym.sum(slope), x)
    xs, scales = np.stack(everyones(mine)), np.mean(everyones(scale))
    for target in TARGETS:
        first, second = sg.compile([slope, curvature], target=target)(x=mine)
        assert_allclose(first, 4 * scales * np.mean(xs**2, 0) * mine)
        assert_allclose(second, 4 * scales * (np.mean(xs**2, 0) + 2 * mine * xs.mean(0)))


def halves_train_as_the_whole():
    whole = training_step(seed=0, target="numpy")
    for batch in batches():
        whole(*batch)
    small_buckets = {"transform": lambda gs: all_reduce(gs, "mean", bucket_bytes=1500)}
    for target, settings in ("llvm", {"transform": average}), (TARGETS[rank() % 2], small_buckets):
        step = training_step(seed=rank(), target=target, **settings)
        distributed.synchronize(step)
        for batch in batches():
            step(*(each[rank() :: size()] for each in batch))
        for name, value in step.params.items():
            assert_allclose(value, whole.params[name], rtol=0, atol=1e-12)
        if settings is not small_buckets:
            assert len({each.tobytes() for each in everyones(step.params["w0"])}) == 1


def tensors_train_as_the_whole():
    whole = training_step(seed=0, target="numpy")
    weights = [sg.Tensor(each, need_grad=True) for each in drawn_weights(seed=rank())]
    distributed.synchronize(weights)
    adam = optim.Adam(0.05, clip_norm=1, params=weights, transform=average)
    for batch in batches():
        adam.zero_grad()
        loss = classifier(*(sg.Tensor(each[rank() :: size()]) for each in batch), weights)
        loss.backward()
        adam.step()
        assert_allclose(float(average(loss)), whole(*batch))
    for position, weight in enumerate(weights):
        assert_allclose(weight.data, whole.params[f"w{position}"], rtol=0, atol=1e-12)
    x = sg.Tensor(np.ones(2), need_grad=True)
    sym.sum(all_reduce(x) * (rank() + 1)).backward()
    assert_array_equal(x.grad, sum(range(size() + 1)))


def micro_batches_train_as_the_whole():
    """Halfway through each step, rank 0's state replaces the others', as on resuming."""
    whole = training_step(seed=0, target="numpy")
    step = training_step(seed=0, target="numpy", transform=average, accumulate=2)
    for batch in batches()[:3]:
        whole(*batch)
        for half in 0, 1:
            step(*(each[2 * rank() + half :: 2 * size()] for each in batch))
            distributed.synchronize(step)
    for name, value in whole.params.items():
        assert_allclose(step.params[name], value, rtol=0, atol=1e-12)
    w = sg.Tensor(0.0, need_grad=True)
    sgd = optim.SGD(1, params=w, transform=lambda g: [average(g)[0] ** 2], accumulate=2)
    for gradient in 0, 2:
        sgd.step([gradient + rank()])
    assert float(w) == -((1 + (size() - 1) / 2) ** 2)


def shapes_do_not_change_the_order():
    """Each rank has another input that is empty, and another that is large."""
    xs = [sym.Variable(name, (None, 40), "float64") for name in "abc"]
    totals = [all_reduce(sym.sum(sym.exp(x), axis=0) * i) for i, x in enumerate(xs, 1)]
    lengths = np.roll([0, 3, 5000], rank())
    found = sg.compile(totals, xs)(*(np.zeros((n, 40)) for n in lengths))
    assert_array_equal(np.array(found)[:, 0], sum(everyones(lengths)) * [1, 2, 3])


def streams():
    def start(**options):
        step = sg.compile(sym.randn(shape=(50,), name="noise"), **options)
        distributed.synchronize(step)
        return step

    step = start()
    draws = np.concatenate(everyones([step(), step()]), axis=None)
    assert len(set(draws)) > 0.98 * len(draws)
    resumed = start(params=dict(step.params) if rank() == 0 else {})
    assert_array_equal(resumed(), step())
    distributed.synchronize(step, distinct_draws=False)
    assert len({each.tobytes() for each in everyones(step())}) == 1


def layers_resume_from_rank_0s_file():
    def start():
        model = nn.Sequential(nn.Dense(20), nn.Dropout(0.5), nn.Dense(3), name="model")
        x, labels = sym.Variable("x", ("n", 6), "float32"), sym.Variable("labels", ("n",), "int64")
        loss = sym.softmax_cross_entropy(sg.checkpoint(model)(x), labels)
        distributed.synchronize(model)
        weights = model.parameters(trainable_only=False)
        assert len({each.tobytes() for each in everyones(weights[0].data)}) == 1
        updates = optim.Adam(optim.Warmup(0.05, 8), transform=average).updates(loss)
        return sg.compile(loss, [x, labels], updates=updates)

    def losses(step, batches):
        return [step(*(each[rank() :: size()] for each in batch)) for batch in batches]

    step = start()
    distributed.synchronize(step)
    losses(step, batches()[:4])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(everyones(folder)[0], "step.sg")
        if rank() == 0:
            sg.save(path, step)
        distributed.barrier()
        resumed = sg.load(path)
        distributed.synchronize(resumed)
    assert losses(resumed, batches()[4:]) == losses(step, batches()[4:])


def unlike_models_are_refused_by_all():
    w = sym.Variable("w", init=np.zeros(2 + (rank() == 1)))
    with pytest.raises(sg.InputError, match=r"only rank 0 has \['w: float64\[2\]'\].*rank 1 has"):
        distributed.synchronize(sg.compile(w, target="numpy"))


def a_forked_child_leaves_the_job_alone():
    distributed.barrier()
    if (child := os.fork()) == 0:
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    distributed.barrier()


def processors_are_shared():
    assert 1 <= int(os.environ["SYMGRAD_NUM_THREADS"]) <= max(os.cpu_count() // size(), 1)


def missing_gradients_count_as_zero():
    weights = [sg.Tensor(np.zeros(2), need_grad=True) for _ in range(size() + 1)]
    optimizer = optim.SGD(1.0, params=weights, transform=average, weight_decay=0.5)
    weights[-1].data = 8  # no rank reaches it, so it does not even decay
    sym.sum(weights[rank()] * (rank() + 1)).backward()
    optimizer.step()
    expected = [*(-(number + 1) / size() for number in range(size())), 8]
    assert_allclose([each.data[0] for each in weights], expected)


def a_synchronized_model_draws_distinct_masks():
    sg.seed(0)
    model, ones = nn.Sequential(nn.Dropout(), nn.Dense(4)), np.ones((8, 32), np.float32)
    x = sym.Variable("x", ones.shape, "float32")
    earlier = sg.compile(model(x), [x])
    distributed.synchronize(model)
    for drawn in model(ones).data, earlier(ones), sg.compile(model(x), [x])(ones):
        assert len({each.tobytes() for each in everyones(drawn)}) == size()
    distributed.synchronize(model, distinct_draws=False)
    assert len({each.tobytes() for each in everyones(model(ones).data)}) == 1


def all_is_well():
    for check in (
        sums,
        profiles,
        constants_are_not_folded,
        gradients,
        halves_train_as_the_whole,
        tensors_train_as_the_whole,
        micro_batches_train_as_the_whole,
        shapes_do_not_change_the_order,
        streams,
        layers_resume_from_rank_0s_file,
        unlike_models_are_refused_by_all,
        a_forked_child_leaves_the_job_alone,
        processors_are_shared,
        missing_gradients_count_as_zero,
        a_synchronized_model_draws_distinct_masks,
    ):
        check()
    print(f"rank {rank()} of {size()} is done")


def rank_1_fails(how):
    if how == "before_any_call" and os.environ["PMI_RANK"] == "1":
        raise KeyError("no data")
    step = training_step(seed=0, transform=average)
    for count, (x, labels) in enumerate(batches()):
        if count == 2 and rank() == 1:
            match how:
                case "exception" | "exception_while_others_sleep":
                    raise KeyError("no data")
                case "exit":
                    sys.exit(3)
                case "return":
                    return
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "fault":
                    labels = labels + 100
                case "mismatch":
                    average(np.zeros(7, np.float32))
        if count == 2 and how == "exception_while_others_sleep":
            time.sleep(3600)
        step(x, labels)
    print("finished")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
