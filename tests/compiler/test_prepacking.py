"""What depends only on parameters that no call updates is computed ahead, and is never stale."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import nn, optim, sym
from symgrad.compiler import targets
from symgrad.compiler.kernel.loops import Pack
from symgrad.eager.tensor import value_storage
from tests.plans import plan_of

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


X, FIRST, SECOND = normal(8, 48), normal(40, 48), normal(40, 48)


def model(weight, rows=8):
    """Its weight is both computed on and packed ahead."""
    return sym.dense(sym.Variable("x", (rows, 48), "float32"), sym.tanh(weight), use_bias=False)


def check(predict, weight, x=X):
    for _ in range(2):  # one call that prepacks, and one that need not
        assert_allclose(predict(x=x), x @ np.tanh(weight).T, rtol=1e-4, atol=1e-4)


def operators(launches):
    return {each.op.name for launch in launches for each in launch.statements if each.op}


def packs(plan):
    stages = [stage for launch in plan.launches for stage in launch.kernel.stages]
    return sum(isinstance(stage, Pack) + len(getattr(stage, "packs", ())) for stage in stages)


@pytest.fixture
def w():
    return sym.Variable("w", init=FIRST)


@pytest.fixture
def predict(w):
    function = sg.compile(model(w))
    check(function, FIRST)
    return function


@pytest.fixture
def weight():
    return nn.Weight("w", FIRST)


@pytest.fixture
def live(weight):
    function = sg.compile(model(weight.variable))
    check(function, FIRST)
    return function


class TestWhatIsPrepared:
    def test_a_call_is_left_with_the_product_alone(self, w):
        plan = plan_of(model(w))
        assert operators(plan.launches) == {"contract"} and packs(plan) == 0
        assert operators(plan.prepacking.launches) == {"tanh"}
        assert len(plan.prepacked) == packs(plan.prepacking) == 1

    def test_a_large_models_matrices_are_not_kept_twice(self):
        def plan(layers):
            h = sym.Variable("x", (32, 2048), "float32")
            for layer in range(layers):
                h = h @ sym.Variable(f"w{layer}", (2048, 2048), "float32", init=0.0)
            return plan_of([h], {})

        assert (len(plan(8).prepacked), len(plan(9).prepacked)) == (8, 0)

    def test_nothing_is_prepared_from_an_updated_parameter(self, w):
        assert plan_of(model(w), {w: w * 0.5}).prepacking is None

    def test_batch_norm_is_reduced_to_a_scale(self):
        x = sym.Variable("x", (2, 64, 5, 5), "float32")
        plan = plan_of(sym.batch_norm(x))
        assert operators(plan.launches) <= {"add", "subtract", "multiply"}

    def test_a_cheap_map_that_fuses_is_not_kept(self, w):
        assert plan_of(sym.Variable("x", (40, 48), "float32") + 2 * w).prepacking is None

    def test_what_dwarfs_its_sources_is_not_kept(self):
        u, v = (sym.Variable(name, init=normal(*s)) for name, s in [("u", (512, 1)), ("v", (512,))])
        x = sym.Variable("x", (512, 512), "float32")
        plan = plan_of(x * sym.tanh(sym.exp(u) * v))
        assert [each.shape for each in plan.prepacked] == [(512, 1)]

    def test_a_factor_that_packing_would_pad_greatly_is_not_kept(self):
        x, w = sym.Variable("x", (8, 8192), "float32"), sym.Variable("w", init=normal(2, 8192))
        assert plan_of(sym.dense(x, w, use_bias=False)).prepacking is None

    def test_two_kernels_share_one_packed_copy(self, w):
        x, y = (sym.Variable(name, (n, 48), "float32") for name, n in [("x", 512), ("y", 300)])
        plan = plan_of([sym.dense(each, w, use_bias=False) for each in (x, y)])
        assert len(plan.launches) == 2 and len(plan.prepacked) == 1

    def test_specialisations_share_it(self):
        w = sym.Variable("w", init=normal(2048, 512))
        predict = sg.compile(sym.dense(sym.Variable("x", ("rows", 512)), w, use_bias=False))
        predict(x=normal(8, 512))
        tracemalloc.start()
        try:
            for rows in (9, 10, 11):
                predict(x=normal(rows, 512))
            assert tracemalloc.get_traced_memory()[0] < 2048 * 512 * 4
        finally:
            tracemalloc.stop()

    def test_a_parameter_that_takes_the_position_of_another_has_its_own(self):
        u, v = sym.Variable("u", init=FIRST), sym.Variable("v", init=SECOND)
        both = sg.compile(
            [model(u), sym.dense(sym.Variable("y", X.shape), sym.tanh(v), use_bias=False)]
        )
        for given in [{"u": FIRST}, {"v": SECOND}] * 2:
            for got, weight in zip(both(x=X, y=X, **given), (FIRST, SECOND), strict=True):
                assert_allclose(got, X @ np.tanh(weight).T, rtol=1e-4, atol=1e-4)

    def test_peak_memory_counts_it_and_a_limit_gives_it_up(self):
        x, w = sym.Variable("x", (12, 512), "float32"), sym.Variable("w", init=normal(512, 512))
        y, batch = sym.dense(x, w, use_bias=False), normal(12, 512)
        free, held = sg.compile(y), sg.compile(y, memory_limit=1 << 19)
        assert free.peak_memory() > 1 << 20 > held.peak_memory()
        assert_array_equal(free(x=batch), held(x=batch))

    def test_a_profile_times_the_call_alone(self, predict):
        (kernel,) = predict.profile(x=X).kernels
        assert kernel.runs == 1 and kernel.operations == 2 * 8 * 48 * 40


class TestAnswers:
    def agrees(self, outputs, **arguments):
        assert plan_of(outputs).prepacked
        compiled, reference = (sg.compile(outputs, target=each) for each in ("llvm", "numpy"))
        for _ in range(2):
            for got, want in zip(compiled(**arguments), reference(**arguments), strict=True):
                assert_allclose(got, want, rtol=2e-4, atol=2e-4)

    def test_a_value_that_is_wanted_both_ahead_and_in_the_call(self, w):
        x, twice = sym.Variable("x", (40, 48), "float32"), w + w
        self.agrees([x * twice, x @ sym.tanh(twice).T], x=SECOND)

    def test_an_output_that_reads_no_argument_is_still_written(self, w):
        self.agrees([model(w), sym.exp(sym.tanh(w * 0.5))], x=X)

    def test_a_join_of_fixed_and_varying_pieces(self, w):
        x = sym.Variable("x", (8, 48), "float32")
        self.agrees([sym.concatenate([sym.tanh(w), x, w], axis=0) @ w.T], x=X)

    def test_a_large_constant(self):
        self.agrees([sym.Variable("x", (8, 48), "float32") @ sym.constant(normal(200, 48)).T], x=X)

    def test_a_loop_reads_a_prepared_factor(self):
        w, rows = sym.Variable("w", init=normal(48, 48)), sym.Variable("x", (3, 8, 48), "float32")
        scaled = sym.tanh(w) / 8
        last, _ = sym.scan(lambda h, row: (sym.tanh(h @ scaled.T + row), None), X, rows)
        self.agrees([last], x=normal(3, 8, 48))

    @pytest.mark.parametrize(
        ("left", "right"),
        [
            ((700, 96), (200, 96)),  # cut by rows
            ((12, 256), (1000, 256)),  # by columns
            ((24, 16, 64), (24, 70, 64)),  # by matrices
            ((2, 3, 6, 40), (3, 130, 40)),  # with a stack that repeats
        ],
    )
    def test_a_packed_factor_under_each_cut(self, left, right):
        x, w = sym.Variable("x", left, "float32"), sym.Variable("w", init=normal(*right))
        self.agrees([sym.matmul(x, w, transpose_b=True)], x=normal(*left))

    @pytest.mark.parametrize("groups", [1, 2])
    def test_a_convolution(self, groups):
        x = sym.Variable("x", (1, 32, 9, 9), "float32")
        w = sym.Variable("w", init=normal(160, 32 // groups, 3, 3) / 8)
        y = sym.conv2d(x, w, padding=1, groups=groups, use_bias=False)
        self.agrees([y], x=normal(1, 32, 9, 9))

    def test_a_fault_in_fixed_values_is_raised_by_every_call(self, w):
        rows = sym.Variable("rows", init=np.arange(40) + 1)
        predict = sg.compile(model(sym.embedding(rows, w)))
        for _ in range(2):
            with pytest.raises(IndexError):
                predict(x=X)
        predict.params["rows"] = np.arange(40)
        check(predict, FIRST)


class TestStaleness:
    def test_it_is_not_prepared_again_without_cause(self, weight, live):
        value_storage(weight).host()[...] = SECOND  # behind its back, as nothing else may
        live.params["w"], float(weight[0, 0]), repr(weight)
        check(live, FIRST)

    def test_assignment(self, predict):
        predict.params["w"] = SECOND
        check(predict, SECOND)

    @pytest.mark.parametrize("target", ["llvm", "numpy", "cuda-sim"])
    def test_another_function_updates_it(self, w, predict, target):
        halve = sg.compile([], params=predict.params, updates={w: w / 2}, target=target)
        for power in (1, 2):
            halve()
            check(predict, FIRST / 2**power)

    def test_an_update_that_fails_changes_nothing(self, w, predict):
        rows = sym.Variable("rows", (40,), "int64")
        shuffle = sg.compile([], params=predict.params, updates={w: sym.embedding(rows, w)})
        with pytest.raises(IndexError):
            shuffle(rows=np.arange(40) + 1)
        check(predict, FIRST)
        shuffle(rows=np.arange(40)[::-1])
        check(predict, FIRST[::-1])

    def test_a_stand_in_is_for_one_call(self, predict):
        assert_allclose(predict(x=X, w=SECOND), X @ np.tanh(SECOND).T, rtol=1e-4, atol=1e-4)
        check(predict, FIRST)

    def test_every_specialisation_hears_of_it(self, w):
        predict = sg.compile(model(w, "rows"))
        for value in (FIRST, SECOND, FIRST):
            predict.params["w"] = value
            check(predict, value)
            check(predict, value, X[:5])

    def test_an_eager_step(self, weight, live):
        sym.sum(weight * weight).backward()
        optim.SGD(0.25, params=[weight]).step()
        check(live, FIRST / 2)

    @pytest.mark.parametrize(
        "write",
        [
            lambda weight: setattr(weight, "data", SECOND),
            lambda weight: np.copyto(weight.data, SECOND),
            lambda weight: weight.copy_from(sg.Tensor(SECOND)),
            lambda weight: np.copyto(weight.unlinked().data, SECOND),
            lambda weight: weight.to("cuda-sim").copy_from(sg.Tensor(SECOND)),
        ],
    )
    def test_a_write_to_the_tensor(self, weight, live, write):
        write(weight)
        check(live, SECOND)

    @pytest.mark.parametrize(
        "view_of",
        [
            lambda weight: weight.data,
            lambda weight: weight.data.T[::-1][::-1].T,
            lambda weight: weight.reshape(-1).data.reshape(40, 48),
            lambda weight: np.asarray(memoryview(weight.data)),
            np.asarray,
            np.from_dlpack,
        ],
    )
    def test_a_view_that_is_held_across_calls(self, weight, view_of):
        view = view_of(weight)
        live = sg.compile(model(weight.variable))
        for value in (FIRST, SECOND):
            view[...] = value
            check(live, value)
        view[...] = FIRST
        del view
        check(live, FIRST)
        assert value_storage(weight).changes.loans == 0

    def test_a_rate_that_is_set(self):
        w, optimizer = sym.Variable("w", init=FIRST), optim.SGD(1.0)
        slope = sym.Variable("slope", init=SECOND, trainable=False)
        step = sg.compile([], updates=optimizer.updates(sym.sum(w * sym.tanh(slope))))
        step()
        optimizer.lr = 2.0
        step()
        assert_allclose(step.params["w"], FIRST - 3 * np.tanh(SECOND), rtol=1e-5, atol=1e-5)

    def test_loading(self, predict, tmp_path):
        predict.params["w"] = SECOND
        sg.save(tmp_path / "model.sg", predict)
        predict.params["w"] = FIRST
        check(predict, FIRST)
        check(sg.load(tmp_path / "model.sg"), SECOND)

    def test_a_cached_program_holds_no_value(self, predict, monkeypatch):
        monkeypatch.setattr(targets, "build_program", None)
        other = sg.compile(model(sym.Variable("w", init=SECOND)))
        check(other, SECOND)
        other.params["w"] = FIRST
        check(other, FIRST)
