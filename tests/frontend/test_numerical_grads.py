import numpy as np
import pytest

from symgrad.testing import check_numerical_grads

X = np.array([[0.3, -0.7, 1.1], [2.0, 0.5, -1.5]])


def test_dictionaries_call_by_keyword():
    def function(*, x, y):
        return np.sum(x * np.sin(y))

    inputs = {"y": 2 * X, "x": X}
    check_numerical_grads(function, inputs, {"x": np.sin(2 * X), "y": X * np.cos(2 * X)})
    with pytest.raises(AssertionError, match="'y'"):
        check_numerical_grads(function, inputs, {"x": np.sin(2 * X), "y": X})


def test_lists_call_by_position():
    def function(a, b, /):
        return np.sum(a - 3 * b)

    ones = np.ones_like(X)
    check_numerical_grads(function, [X, X], [ones, -3 * ones])
    with pytest.raises(AssertionError, match="gradient of 1 "):
        check_numerical_grads(function, [X, X], [ones, ones])


def test_only_inputs_with_a_claim_are_touched():
    def function(x, mode):
        assert mode == "square"
        return np.sum(x * x)

    inputs = {"x": X.copy(), "mode": "square"}
    check_numerical_grads(function, inputs, {"x": 2 * X})
    np.testing.assert_array_equal(inputs["x"], X)


def test_a_gradient_of_the_wrong_shape_fails():
    with pytest.raises(AssertionError, match=r"\(2, 3\).*\(3, 2\)"):
        check_numerical_grads(np.sum, [X], [np.ones((3, 2))])


@pytest.mark.parametrize(
    ("atol", "probes"),
    [(1, [1.1]), (0.1, [1.1, 0.9]), (1e-9, [1.1, 0.9, 1.05, 0.95])],
    ids=["forward", "central", "extrapolated"],
)
def test_estimates_improve_only_while_they_disagree(atol, probes):
    seen = []

    def cube(x):
        seen.append(float(x))
        return x**3

    check_numerical_grads(cube, [1.0], [3.0], function_value=1.0, delta=0.1, atol=atol, rtol=0)
    assert seen == pytest.approx(probes)


def test_the_verdict_is_on_the_norm_of_a_whole_input():
    x, claim = np.zeros(100), np.ones(100)
    claim[7] += 1.09  # against 0.01 * sqrt(100) + 0.1 * 10
    check_numerical_grads(np.sum, [x], [claim])
    claim[7] += 0.02
    with pytest.raises(AssertionError, match=r"1 of 100 elements \(1%\):\n  \[7\]: claimed 2.11"):
        check_numerical_grads(np.sum, [x], [claim])


def test_a_failure_lists_the_first_ten_bad_elements():
    with pytest.raises(AssertionError, match=r"'x'.*15 of 20 elements \(75%\)") as failure:
        check_numerical_grads(lambda x: x.sum(), {"x": np.zeros(20)}, {"x": np.arange(20) < 5})
    rows = str(failure.value).splitlines()[1:]
    assert [row.split(":")[0].strip() for row in rows] == [f"[{i}]" for i in range(5, 15)]


def test_zero_tolerances_fail_a_right_gradient():
    x = X.astype("float32")
    with pytest.raises(AssertionError):
        check_numerical_grads(lambda x: np.sum(x * x), [x], [2 * x], atol=0, rtol=0)


@pytest.mark.parametrize("claim", [np.nan, np.inf])
def test_a_claim_that_is_not_finite_is_a_value_error(claim):
    with pytest.raises(ValueError, match="NaN or infinite"):
        check_numerical_grads(np.sum, [X], [np.full_like(X, claim)])


def test_a_function_that_gives_nan_is_a_value_error():
    with np.errstate(invalid="ignore"), pytest.raises(ValueError, match="NaN or infinite"):
        check_numerical_grads(lambda x: np.log(x).sum(), [X], [1 / X])


def test_whole_numbers_are_stepped_as_floats():
    check_numerical_grads(lambda x: np.sum(x * x), [np.array([1, 2])], [[2, 4]])
    with pytest.raises(AssertionError):
        check_numerical_grads(lambda x: np.sum(x * x), [np.array([1, 2])], [[0, 0]])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.sum, [X], []), ValueError, "nothing was checked"),
        ((np.sum, [X[:0]], [X[:0]]), ValueError, "nothing was checked"),
        ((np.sum, {"a": X}, {"b": X}), ValueError, "'b'"),
        ((np.sum, {"a": X}, [X]), TypeError, "both"),
        ((np.sin, [X], [X]), ValueError, "one number"),
        ((np.sum, [X], [X], None, 0.0), ValueError, "delta must be positive"),
        ((np.sum, [np.float32(1e6)], [0.0]), ValueError, "delta is lost in rounding"),
    ],
)
def test_a_meaningless_check_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        check_numerical_grads(*arguments)
