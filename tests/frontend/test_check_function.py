import inspect
import logging
import sys

import numpy as np
import pytest

from symgrad import GraphError, InputError, sym
from symgrad.compiler import targets
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Gradient, find_operator
from symgrad.passes.inference import Inference
from symgrad.testing import case, check_function, harness

x = sym.Variable("x", (1, 2), "float32")
y = sym.Variable("y", (1, 2), "float32")
v = sym.Variable("v")
line = x + 2 * y


@pytest.fixture(autouse=True)
def _interpret(monkeypatch):
    """Most of what is tested here is the same on every target, so it need not wait to compile."""
    monkeypatch.setenv("SYMGRAD_TEST_TARGETS", "numpy")


@pytest.fixture(params=["numpy", "llvm"])
def each_target(request, monkeypatch, _interpret):
    monkeypatch.setenv("SYMGRAD_TEST_TARGETS", request.param)


class Seen(Exception):
    pass


def arguments_of(role, symbol, **options):
    """What the reference function `role` is called with."""

    def spy(**arguments):
        raise Seen(arguments)

    with pytest.raises(Seen) as seen:
        check_function(symbol, **{role: spy}, **options)
    return seen.value.args[0]


def types_of(symbol, **options):
    inputs = arguments_of("forward", symbol, **options)
    return {name: (array.shape, array.dtype.name) for name, array in inputs.items()}


def break_gradient(monkeypatch, operator, rule):
    monkeypatch.setitem(find_operator(operator).gradients, "data", Gradient(rule, False))


class TestOptions:
    def test_the_signature(self):
        parameters = inspect.signature(check_function).parameters
        assert " ".join(parameters) == (
            "symbol forward backward grad_input_vars shape dtype in_range values exclude_targets "
            "only_targets additional_params numerical_grads numerical_grads_params atol rtol quiet "
            "order"
        )
        assert [each.default for each in parameters.values()][-4:] == [1e-5, 1e-5, False, 1]

    @pytest.mark.usefixtures("each_target")
    def test_the_gradient_graph_need_not_read_the_heads(self):
        blocked = sym.block_grad(x)
        assert check_function(blocked, None, lambda **_: 0.0, numerical_grads=False) is None

    @pytest.mark.parametrize("numerical_grads", [None, False])
    def test_something_must_be_asked_for(self, numerical_grads):
        with pytest.raises(ValueError, match="nothing to check"):
            check_function(line, numerical_grads=numerical_grads)

    @pytest.mark.parametrize("numerical_grads", ["yes", 1, 0])
    def test_numerical_grads_has_four_values(self, numerical_grads):
        with pytest.raises(ValueError, match="numerical_grads"):
            check_function(x, lambda x: x, numerical_grads=numerical_grads)

    def test_keys_are_names_or_symbols_and_strays_are_ignored(self):
        inputs = arguments_of(
            "forward",
            line,
            shape={"x": (3,), y: (1,), "z": "nonsense"},
            dtype={x: "float64", "y": 1, v: "int8"},
            in_range={x: (4, 4), "z": ()},
            values={y: [7], "z": 0},
        )
        assert {name: (a.tolist(), a.dtype.name) for name, a in inputs.items()} == {
            "x": ([4, 4, 4], "float64"),
            "y": ([7], "float64"),
        }

    def test_one_value_serves_all_inputs_and_implicit_parameters(self):
        layer = sym.dense(v, units=3, use_bias=False, name="fc")
        inputs = arguments_of("forward", layer, shape=(3, 3), dtype="float64", in_range=(2, 2))
        assert inputs.keys() == {"v", "fc_weight"}
        for array in inputs.values():
            np.testing.assert_array_equal(array, np.full((3, 3), 2.0), strict=True)


class TestTypes:
    @pytest.mark.parametrize("shape", [(1, 1), (100,), ()])
    def test_what_is_given_beats_the_declaration(self, shape):
        assert types_of(-x, shape=shape, dtype="float64") == {"x": (shape, "float64")}
        assert types_of(-x) == {"x": ((1, 2), "float32")}

    def test_the_rest_is_inferred_forwards_and_backwards(self):
        layer = sym.dense(v, units=4, name="fc")
        assert types_of(layer, shape={v: (2, 3)}, dtype={"fc_weight": "float64"}) == {
            "v": ((2, 3), "float64"),
            "fc_weight": ((4, 3), "float64"),
            "fc_bias": ((4,), "float64"),
        }

    def test_an_unknown_dtype_is_float32(self):
        assert types_of(-v, shape=(2,)) == {"v": ((2,), "float32")}

    def test_a_named_dimension_passes_between_inputs(self):
        a, b = sym.Variable("a", ("n", 2)), sym.Variable("b", ("n",))
        assert types_of([a, b], shape={a: (5, 2)})["b"] == ((5,), "float32")

    def test_a_variable_with_an_init_is_an_ordinary_input(self):
        w, gain = sym.Variable("w", init=np.full(2, 9, "float32")), sym.Variable("gain", init=9.0)
        inputs = arguments_of("forward", x * w * gain)
        assert (inputs["w"].shape, inputs["gain"].shape) == ((2,), ())
        assert max(abs(array).max() for array in inputs.values()) <= 1
        assert types_of(-w, shape=(3,), dtype="float64") == {"w": ((3,), "float64")}

    def test_an_unknown_shape_is_a_value_error(self):
        with pytest.raises(ValueError, match="shape of 'v'"):
            check_function(-v, lambda v: -v)
        with pytest.raises(ValueError, match="shape of 'filled'"):
            check_function([x, sym.full(fill_value=1, name="filled")], lambda x: [x, 1])

    def test_clashes_are_graph_errors(self):
        layer = sym.dense(v, units=4, name="fc")
        dtype = {"fc_weight": "float64", "fc_bias": "float32"}
        with pytest.raises(GraphError, match="float64"):
            check_function(layer, shape={v: (1, 2)}, dtype=dtype, numerical_grads=True)
        with pytest.raises(GraphError, match="broadcast"):
            check_function(line, shape={x: (3,)}, numerical_grads=True)

    def test_inference_may_not_alter_what_was_given(self, monkeypatch):
        def heedless(outputs, shapes, dtypes):
            return Inference(outputs, shapes, {"x": DType.float32})

        monkeypatch.setattr(case, "Inference", heedless)
        with pytest.raises(RuntimeError, match="'x'"):
            check_function(x, lambda x: x, dtype="float64")


class TestInputs:
    def test_they_are_uniform_draws_from_the_global_generator(self):
        drawn = arguments_of("forward", v, shape=(50,))["v"]
        np.random.seed(0)
        np.testing.assert_array_equal(drawn, np.random.uniform(-1, 1, 50).astype("float32"))

    def test_they_are_drawn_from_their_range_and_then_cast(self):
        drawn = arguments_of("forward", v, shape=(200,), dtype="int8", in_range=(2, 5))["v"]
        assert drawn.dtype == np.int8 and set(drawn) == {2, 3, 4}

    def test_values_win_over_ranges_and_are_cast(self):
        given = arguments_of("forward", x, in_range=(5, 6), values={x: [[0.1, 2]]})["x"]
        np.testing.assert_array_equal(given, np.float32([[0.1, 2]]), strict=True)

    def test_values_supply_no_shape(self):
        with pytest.raises(ValueError, match="shape of 'v'"):
            check_function(v, lambda v: v, values={v: np.ones(3)})
        with pytest.raises(ValueError, match=r"'x' has shape \(3,\)"):
            check_function(x, lambda x: x, values={x: np.ones(3)})

    @pytest.mark.parametrize("in_range", [(1, 0), (0, np.inf), 3, (1, 2, 3)])
    def test_a_bad_range_is_named(self, in_range):
        with pytest.raises(ValueError, match="range of 'x'"):
            check_function(x, lambda x: x, in_range=in_range)

    def test_heads_have_either_sign_and_are_never_small(self):
        head = arguments_of("backward", v, shape=(500,))["head_grads"]
        assert 0.5 <= abs(head).min() < 0.55 and 0.95 < abs(head).max() <= 1
        assert 200 < (head < 0).sum() < 300

    def test_an_integer_head_is_not_rounded_to_zero(self):
        seen = arguments_of("backward", v, shape=(50,), dtype="int32", grad_input_vars=[v])
        assert set(seen["head_grads"]) == {-1, 1}

    def test_each_head_is_an_input_like_its_output(self):
        outputs = [x, sym.cast(sym.sum(x), "float64"), -x]
        options = {"in_range": {"head_grads_1": (3, 3)}, "values": {"head_grads_2": [[4, 5]]}}
        first, second, third = arguments_of("backward", outputs, **options)["head_grads"]
        assert (first.shape, first.dtype) == ((1, 2), np.float32)
        np.testing.assert_array_equal(second, np.float64(3), strict=True)
        np.testing.assert_array_equal(third, np.float32([[4, 5]]), strict=True)

    def test_a_single_range_covers_the_heads(self):
        assert arguments_of("backward", x, in_range=(7, 7))["head_grads"].tolist() == [[7, 7]]


class TestReferences:
    def test_they_get_the_inputs_and_additional_params_by_keyword(self):
        options = {"additional_params": {"p": "kept"}}
        assert arguments_of("forward", line, **options).keys() == {"x", "y", "p"}
        seen = arguments_of("backward", line, **options)
        assert seen.keys() == {"x", "y", "p", "head_grads"}
        assert seen["p"] == "kept" and isinstance(seen["head_grads"], np.ndarray)

    def test_they_may_write_to_their_arguments(self):
        def forward(x):
            x *= x
            return x

        assert check_function(x * x, forward, lambda x, head_grads: 2 * x * head_grads) is None

    @pytest.mark.parametrize("wrap", [lambda a: a, lambda a: [a], lambda a: (a,)])
    def test_forward_gives_an_array_a_list_or_a_tuple(self, wrap):
        check_function(line, lambda x, y: wrap(x + 2 * y))
        with pytest.raises(AssertionError, match="output 0 differs"):
            check_function(line, lambda x, y: wrap(x + y))

    @pytest.mark.parametrize("count", [0, 2])
    def test_forward_gives_one_result_for_each_output(self, count):
        with pytest.raises(ValueError, match=f"{count} results for 1 outputs"):
            check_function(x, lambda x: [x] * count)

    @pytest.mark.parametrize(
        ("form", "grad_input_vars"),
        [
            (lambda gx, gy: [gx, gy], None),
            (lambda gx, gy: (gx, gy, "surplus"), None),
            (lambda gx, gy: {"x": gx, "y": gy}, None),
            (lambda gx, gy: {"y": gy}, None),
            (lambda gx, gy: [gy, gx], ["y", x]),
            (lambda gx, gy: gy, [y]),
        ],
    )
    def test_backward_has_several_forms(self, form, grad_input_vars):
        def check(slope):
            def backward(x, y, head_grads):
                return form(head_grads, slope * head_grads)

            check_function(line, None, backward, grad_input_vars)

        check(2)
        with pytest.raises(AssertionError, match="gradient of 'y' differs"):
            check(3)

    def test_backward_may_not_leave_out_or_invent_a_gradient(self):
        with pytest.raises(ValueError, match="1 gradients for"):
            check_function(line, backward=lambda x, y, head_grads: [head_grads])
        with pytest.raises(ValueError, match="'z'"):
            check_function(line, backward=lambda x, y, head_grads: {"z": head_grads})
        with pytest.raises(ValueError, match="'z'"):
            check_function(line, grad_input_vars=["z"], numerical_grads=True)

    def test_gradients_default_to_the_float_inputs_sorted_by_name(self):
        count = sym.Variable("count", (), "int32")

        def backward(x, fc_weight, fc_bias, count, head_grads):
            return [head_grads.sum(0), head_grads.T @ x, head_grads @ fc_weight]

        assert check_function(sym.dense(x, units=3, name="fc") + count, None, backward) is None

    def test_the_tolerance_is_absolute_plus_relative_to_the_reference(self):
        options = {"in_range": (1, 1), "atol": 0.5, "rtol": 0.25}
        check_function(x, lambda x: 2.0, **options)
        with pytest.raises(AssertionError, match=r"\[0, 1\]: got 1.0, expected 2.01"):
            check_function(x, lambda x: 2.01, **options)

    def test_a_scalar_stands_for_an_array_but_no_other_shape_does(self):
        check_function(line, None, lambda **_: [1.0, 2.0], in_range={"head_grads_0": (1, 1)})
        with pytest.raises(AssertionError, match="shape"):
            check_function(x, lambda x: x[0])

    @pytest.mark.parametrize("got", [np.nan, np.inf, -np.inf, 1.0])
    @pytest.mark.parametrize("expected", [np.nan, np.inf])
    def test_nan_and_infinity_match_only_themselves(self, got, expected):
        def check():
            check_function(x, lambda x: expected, values={x: got}, numerical_grads=False)

        if str(got) == str(expected):
            check()
        else:
            with pytest.raises(AssertionError):
                check()

    def test_large_integers_are_compared_exactly(self):
        options = {"shape": (), "dtype": "int64", "values": {v: 2**62}, "atol": 0, "rtol": 0}
        check_function(v + 1, lambda v: v + 1, **options)
        with pytest.raises(AssertionError):
            check_function(v + 1, lambda v: v, **options)

    @pytest.mark.usefixtures("each_target")
    def test_outputs_may_be_inputs_and_of_mixed_shapes(self):
        group = sym.Group([line, x, y, sym.sum(x)])
        check_function(group, lambda x, y: [x + 2 * y, x, y, x.sum()])
        with pytest.raises(AssertionError, match="output 3"):
            check_function(group, lambda x, y: [x + 2 * y, x, y, y.sum()])


@pytest.mark.usefixtures("each_target")
class TestNumericalGradients:
    def test_they_are_checked_by_default(self):
        check_function(sym.block_grad(x), lambda x: x, numerical_grads=False)
        with pytest.raises(AssertionError, match="numerical"):
            check_function(sym.block_grad(x), lambda x: x)

    def test_one_blocked_output_among_several_fails(self):
        with pytest.raises(AssertionError):
            check_function([2 * x + y, sym.block_grad(line)], numerical_grads=True)

    def test_they_have_their_own_tolerances(self):
        check_function(x * x, numerical_grads=True, atol=0, rtol=0)
        exact = {"atol": 0.0, "rtol": 0.0}
        with pytest.raises(AssertionError):
            check_function(x * x, numerical_grads=True, numerical_grads_params=exact, atol=9)

    def test_they_are_taken_in_the_graphs_dtype(self):
        tight = {"numerical_grads": True, "numerical_grads_params": {"atol": 1e-9, "rtol": 1e-9}}
        check_function(sym.exp(x), dtype="float64", **tight)
        with pytest.raises(AssertionError):
            check_function(sym.exp(x), **tight)

    @pytest.mark.parametrize("numerical_grads", [True, "if_possible"])
    def test_nan_is_a_value_error_and_no_kink(self, numerical_grads):
        with pytest.raises(ValueError, match=r"(?s)NaN or infinite.*first NaN comes from log"):
            check_function(sym.log(-x * x), numerical_grads=numerical_grads)

    def test_a_second_order_check_finds_what_the_first_cannot(self, monkeypatch):
        check_function(sym.exp(x), numerical_grads=True, order=3)
        break_gradient(
            monkeypatch, "exp", lambda g, out, data: g * find_operator("block_grad")(out)
        )
        check_function(sym.exp(x), numerical_grads=True)
        with pytest.raises(AssertionError, match="on its own is exp"):
            check_function(sym.exp(x), numerical_grads=True, order=2)


class TestWhatIsChecked:
    def test_the_second_order_covers_the_heads(self, monkeypatch):
        break_gradient(
            monkeypatch, "exp", lambda g, out, data: find_operator("block_grad")(g) * out
        )
        with pytest.raises(AssertionError, match="'head_grads_0'"):
            check_function(sym.exp(x), numerical_grads=True, order=2)

    @pytest.mark.parametrize(("order", "numerical_grads"), [(0, None), (1.5, None), (2, False)])
    def test_a_meaningless_order_is_refused(self, order, numerical_grads):
        with pytest.raises(ValueError, match="order"):
            check_function(x, lambda x: x, numerical_grads=numerical_grads, order=order)

    @pytest.mark.parametrize("numerical_grads", [None, "if_possible"])
    def test_with_no_gradient_the_forward_pass_is_checked_alone(self, numerical_grads, caplog):
        check_function(x < y, lambda x, y: x < y, numerical_grads=numerical_grads)
        assert "less has no gradient" in caplog.text
        with pytest.raises(AssertionError):
            check_function(x < y, lambda x, y: x > y, numerical_grads=numerical_grads)

    @pytest.mark.parametrize(
        "demand", [{"numerical_grads": True}, {"backward": lambda **_: [0, 0]}]
    )
    def test_a_gradient_that_was_asked_for_must_exist(self, demand):
        with pytest.raises(GraphError, match="less has no gradient"):
            check_function(x < y, lambda x, y: x < y, **demand)

    def test_any_other_error_of_the_gradient_pass_propagates(self, monkeypatch):
        def rule(g, out, data):
            raise GraphError("a faulty rule")

        break_gradient(monkeypatch, "exp", rule)
        with pytest.raises(GraphError, match="a faulty rule"):
            check_function(sym.exp(x), lambda x: np.exp(x))

    def test_integer_variables_are_skipped_unless_gradients_are_demanded(self):
        options = {"dtype": {y: "int32"}, "in_range": (1, 5), "grad_input_vars": [x, y]}
        check_function(x * y, numerical_grads="if_possible", **options)
        with pytest.raises(ValueError, match="float inputs"):
            check_function(x * y, numerical_grads=True, **options)

    @pytest.mark.parametrize(
        ("symbol", "options"),
        [
            (x < y, {"numerical_grads": "if_possible"}),
            (x, {"numerical_grads": "if_possible", "dtype": "int32"}),
            (x, {"numerical_grads": True, "shape": (0,)}),
            (x, {"numerical_grads": False, "backward": lambda **_: {}}),
            (x, {"backward": lambda **_: [], "grad_input_vars": []}),
            ([], {"forward": list}),
        ],
    )
    def test_it_never_passes_having_checked_nothing(self, symbol, options):
        with pytest.raises(ValueError, match="nothing"):
            check_function(symbol, **options)

    def test_a_large_input_can_be_sampled(self, caplog):
        options = {"shape": (30, 40), "numerical_grads_params": {"max_elements": 5}}
        with caplog.at_level(logging.INFO):
            check_function(sym.tanh(v), numerical_grads=True, **options)
        assert "v: 5 of 1200 elements checked" in caplog.text
        with pytest.raises(AssertionError, match="5 of 5"):
            check_function(sym.block_grad(v), numerical_grads=True, **options)

    def test_a_long_wait_is_announced(self, monkeypatch, caplog):
        monkeypatch.setattr(harness, "_PATIENCE_SECONDS", 0)
        check_function(x, numerical_grads=True)
        assert "this will take" in caplog.text


KINKED = {
    "relu": sym.relu(v),
    "abs": sym.abs(v),
    "floor": sym.floor(v),
    "max": sym.max(v),
    "whole part": sym.cast(sym.cast(v + 1, "int32"), "float32") + v,
    "faint": v + 0.05 * sym.relu(v),
}
TIGHT = {"atol": 1e-3, "rtol": 1e-3}


class TestKinks:
    @pytest.mark.parametrize("numerical_grads", [True, "if_possible"])
    @pytest.mark.parametrize("name", KINKED)
    def test_elements_are_moved_off_them(self, name, numerical_grads, caplog):
        with caplog.at_level(logging.INFO):
            check_function(
                KINKED[name],
                shape=(40,),
                in_range={v: (-0.004, 0.004)},
                numerical_grads=numerical_grads,
                numerical_grads_params=TIGHT,
            )
        assert "40 of 40 elements checked" in caplog.text

    def test_a_wrong_gradient_beside_one_is_still_found(self, monkeypatch):
        break_gradient(monkeypatch, "relu", lambda g, out, data: g)
        near = {v: (-0.004, 0.004)}
        with pytest.raises(AssertionError, match="relu"):
            check_function(sym.relu(v), lambda v: v.clip(0), shape=(40,), in_range=near)

    def test_block_grad_is_never_taken_for_one(self):
        with pytest.raises(AssertionError, match="block_grad"):
            check_function(sym.floor(x) + sym.block_grad(x), numerical_grads="if_possible")

    def test_given_values_on_one_are_skipped_unless_gradients_are_demanded(self, caplog):
        options = {"values": {x: [[1, 1.5]]}}
        with caplog.at_level(logging.INFO):
            check_function(sym.floor(x), numerical_grads="if_possible", **options)
        assert "1 of 2 elements checked; 1 on a step or kink" in caplog.text
        options = {"values": {x: [[0.9999, 1.5]]}}
        with pytest.raises(AssertionError):
            check_function(sym.floor(x), numerical_grads=True, **options)

    @pytest.mark.parametrize("pinned", [{"values": {x: 0}}, {"in_range": {x: (-1e-4, 1e-4)}}])
    def test_an_input_that_cannot_leave_one_draws_a_warning(self, pinned):
        with pytest.warns(UserWarning, match="'x' is unchecked") as caught:
            check_function(sym.relu(x), lambda x: x.clip(0), **pinned)
        assert caught[0].filename == __file__
        with pytest.warns(UserWarning), pytest.raises(ValueError, match="nothing was checked"):
            check_function(sym.relu(x), numerical_grads="if_possible", **pinned)

    @pytest.mark.parametrize("params", [{}, {"atol": 1e9}])
    def test_neither_the_claim_nor_the_tolerance_hides_one(self, params):
        # At a tie the claim is a half, and so is the central difference.
        with pytest.warns(UserWarning, match="unchecked"):
            check_function(
                sym.maximum(x, 0), lambda x: x, values={x: 0}, numerical_grads_params=params
            )

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    @pytest.mark.parametrize("smooth", [v**3, v**4, sym.exp(50 * v), sym.tanh(30 * v), v + 100])
    def test_curvature_and_rounding_are_not_kinks(self, smooth, dtype, caplog):
        options = {"shape": (21,), "dtype": dtype, "values": {v: np.linspace(-1, 1, 21)}}
        with caplog.at_level(logging.INFO):
            check_function(smooth, numerical_grads="if_possible", **options)
        assert "21 of 21 elements checked" in caplog.text

    def test_steps_closer_together_than_delta_are_not_taken_for_a_slope(self):
        with pytest.warns(UserWarning, match="unchecked"):
            check_function(sym.floor(x * 4000), lambda x: np.floor(x * 4000))

    def test_a_probe_beyond_the_range_is_not_the_graphs_nan(self):
        check_function(sym.sqrt(v), shape=(60,), in_range={v: (0, 0.02)}, numerical_grads=True)
        with pytest.raises(ValueError, match="NaN"):
            check_function(sym.sqrt(x), in_range={x: (-1e-4, 0)}, numerical_grads=True)


class TestTargets:
    @pytest.fixture
    def used(self, monkeypatch):
        compiled = []
        interpret = targets.find_target("numpy")
        for name in ("llvm", "numpy"):

            def record(*arguments, name=name):
                compiled.append(name)
                return interpret(*arguments)

            monkeypatch.setitem(targets._TARGETS, name, record)
        return compiled

    @pytest.mark.parametrize(
        ("listed", "filters", "expected"),
        [
            ("", {}, ["llvm"]),
            ("numpy, llvm", {}, ["numpy", "llvm"]),
            ("numpy,llvm", {"exclude_targets": {"llvm", "cuda"}}, ["numpy"]),
            ("numpy,llvm", {"only_targets": ["llvm", "cuda"]}, ["llvm"]),
            ("numpy", {"only_targets": ["llvm", "numpy"]}, ["numpy"]),
            ("numpy", {"exclude_targets": "numpy"}, ["llvm"]),
            ("", {"only_targets": ["numpy"]}, ["numpy"]),
            ("", {"only_targets": ["llvm", "numpy"]}, ["llvm", "numpy"]),
            ("llvm", {"only_targets": ["numpy"]}, ["numpy"]),
        ],
    )
    def test_the_environment_and_filters_choose(self, listed, filters, expected, used, monkeypatch):
        monkeypatch.setenv("SYMGRAD_TEST_TARGETS", listed)
        check_function(x, lambda x: x, numerical_grads=False, **filters)
        assert used == expected

    @pytest.mark.parametrize(
        "filters",
        [{"exclude_targets": ["numpy", "llvm"]}, {"only_targets": ["tpu"]}, {"only_targets": []}],
    )
    def test_filtering_out_every_target_is_an_error(self, filters):
        with pytest.raises(ValueError, match="no target is left"):
            check_function(x, lambda x: x, **filters)

    def test_a_missing_target_is_an_error(self, monkeypatch):
        monkeypatch.setenv("SYMGRAD_TEST_TARGETS", "llvm,tpu")
        with pytest.raises(InputError, match=r"SYMGRAD_TEST_TARGETS.*'tpu'"):
            check_function(x, lambda x: x)


class TestReports:
    @pytest.mark.parametrize(
        ("forward", "backward", "stage"),
        [
            (lambda x: -x, lambda **_: 1, "the forward pass"),
            (lambda x: x, lambda **_: 1, "the reference gradients"),
            (lambda x: x, lambda **_: 0, "the numerical gradients"),
        ],
    )
    def test_the_first_stage_to_fail_is_printed(self, forward, backward, stage, capsys):
        with pytest.raises(AssertionError):
            check_function(sym.block_grad(x), forward, backward, values={x: [[0.25, 0.75]]})
        printed = capsys.readouterr().out
        assert f"failed in {stage}" in printed
        assert "float32[1, 2] = block_grad(%x)" in printed
        assert "[[0.25, 0.75]]" in printed and "head_grads_0 = " in printed

    @pytest.mark.parametrize("quiet", [False, True])
    def test_the_same_exception_is_raised_again(self, quiet, capsys):
        problem = KeyError("mine")

        def forward(x):
            raise problem

        with pytest.raises(KeyError) as caught:
            check_function(x, forward, quiet=quiet)
        assert caught.value is problem
        assert (capsys.readouterr() == ("", "")) == quiet

    def test_the_operator_at_fault_is_named_with_its_line(self, monkeypatch):
        break_gradient(monkeypatch, "tanh", lambda g, out, data: g * out)
        hidden = sym.relu(sym.dense(x, units=8))
        culprit, number = sym.tanh(hidden, name="squash"), sys._getframe().f_lineno
        with pytest.raises(AssertionError) as failure:
            check_function(sym.exp(culprit) * 2, numerical_grads=True)
        assert f"tanh 'squash' at {__file__}:{number}: culprit, number =" in str(failure.value)

    def test_no_operator_is_blamed_for_rounding_between_them(self):
        with pytest.raises(AssertionError, match="each operator passes on its own"):
            check_function(
                sym.tanh(x * 100),
                values={x: 0.005},
                numerical_grads=True,
                numerical_grads_params={"delta": 0.05},
            )
