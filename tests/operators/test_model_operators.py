"""Attention, contractions, norms, losses and cells, at the points that random inputs never hit."""

import itertools
import math

import numpy as np
import pytest

import symgrad as sg
from symgrad import graph_util, sym
from symgrad.ir.subscripts import Equation, contraction_order

on_each_target = pytest.mark.parametrize("target", ["numpy", "llvm"])


def value_and_gradient(function, point, target):
    point = np.float32(point)
    x = sym.Variable("x", point.shape, "float32")
    y = function(x)
    return sg.compile([y, sg.grad(y, x)], target=target)(x=point)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, equal_nan=False)


@on_each_target
def test_an_undeclared_mask_means_what_its_argument_holds(target):
    q, mask = sym.Variable("q", (2, 1), "float32"), sym.Variable("mask")
    attend = sg.compile(sym.attention(q * 0, q, q, mask), target=target)
    values = np.float32([[1], [3]])
    assert_close(attend(q=values, mask=np.array([True, False])), [[1], [1]])
    assert_close(attend(q=values, mask=np.log(np.float32([1, 3]))), [[2.5], [2.5]])


@on_each_target
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_norms_neither_overflow_nor_underflow(size, target):
    def measures(x):
        return sym.stack(sym.norm(x), sym.norm(x, 7))

    value, gradient = value_and_gradient(measures, [3 * size, 4 * size], target)
    seventh = np.linalg.norm([3, 4], 7)
    assert_close(value, [5 * size, seventh * size])
    assert_close(gradient, np.divide([3, 4], 5) + np.divide([3, 4], seventh) ** 6)


@on_each_target
def test_clipping_a_huge_or_zero_or_nan_vector(target):
    rows = [[3e30, 4e30], [0, 0], [1, np.nan]]
    value, gradient = value_and_gradient(lambda x: sym.clip_by_norm(x, 5, 1), rows, target)
    assert_close(value[:2], [[3, 4], [0, 0]])
    assert_close(gradient[1], [1, 1])
    assert np.isnan(value[2]).all()


@pytest.mark.parametrize("limit", [0, -1.5, np.float32(0), math.nan])
def test_a_limit_that_is_not_positive(limit):
    with pytest.raises(ValueError, match="clip_norm must be positive"):
        sym.clip_by_norm(sym.Variable("x"), limit)


@on_each_target
def test_roots_have_no_slope_at_zero(target):
    def roots(x):
        apart = sym.contrastive_loss(x, np.zeros((2, 3)), np.array([0, 1]), 2, "sum")
        return sym.stack(sym.norm(x), sym.norm(x[0], 3), sym.std(x), apart)

    value, gradient = value_and_gradient(roots, np.zeros((2, 3)), target)
    assert value.tolist() == [0, 0, 0, 2]
    assert not gradient.any()


@on_each_target
def test_variance_does_not_cancel(target):
    value, _ = value_and_gradient(sym.var, [1e6, 1e6 + 2], target)
    assert value == 1


@on_each_target
def test_a_sure_and_right_prediction_keeps_its_small_loss(target):
    def loss(x):
        return sym.sigmoid_cross_entropy(x, np.array([0, 1, 0, 1]), "none")

    value, gradient = value_and_gradient(loss, [-40, 40, -np.inf, np.inf], target)
    assert_close(value, [math.exp(-40), math.exp(-40), 0, 0])
    assert_close(gradient, [math.exp(-40), -math.exp(-40), 0, 0])


@on_each_target
def test_black_out_survives_a_sample_that_takes_all_the_probability(target):
    def loss(x):
        return sym.black_out_loss(x, np.array([0]), np.array([[0.0], [1.0]]), np.array([[1]]))

    value, gradient = value_and_gradient(loss, [[200]], target)
    assert_close([value, gradient.item()], [400, 2])


@on_each_target
def test_words_and_labels_are_checked(target):
    x, weight = sym.Variable("x", (1, 2), "float32"), np.ones((3, 2))
    label, samples = sym.Variable("label", (1,), "int64"), sym.Variable("samples", (1, 1), "int64")
    sampled = sg.compile(sym.negative_sampling_loss(x, label, weight, samples), target=target)
    assert sampled(x=[[np.nan, 1]], label=[-1], samples=[[3]]) == 0
    for word, sample in [(3, 0), (0, 3)]:
        with pytest.raises(IndexError):
            sampled(x=[[0, 1]], label=[word], samples=[[sample]])
    paired = sg.compile(sym.contrastive_loss(x, -x, label), target=target)
    with pytest.raises(ValueError, match="neither 0 nor 1"):
        paired(x=[[0, 1]], label=[-1])


def test_a_cell_gives_its_weights_their_shapes():
    x, h = sym.Variable("x", ("n", 3)), sym.Variable("h", ("n", 5))
    state = sym.lstm_cell(x, h, *map(sym.Variable, ["c", "w", "wr", "b", "peephole"]))
    assert graph_util.infer_shape(state)[0][2:] == [["n", 5], [3, 20], [5, 20], [20], [15]]


def test_a_state_may_be_none_but_not_left_out():
    x, w = sym.Variable("x"), sym.Variable("w")
    with pytest.raises(TypeError, match="missing its argument 'h'"):
        sym.gru_cell(x, w=w, wr=w)
    with pytest.raises(TypeError, match="missing its argument 'wr'"):
        sym.gru_cell(x, None, w, None)


def test_einsum_takes_its_operands_singly_or_as_a_list():
    a, b = sym.Variable("a", (2, 3)), sym.Variable("b", (3, 5))
    assert sym.einsum("ij,jk", a, b).shape == sym.einsum("ij,jk", [a, b]).shape == (2, 5)


def test_random_equations_give_what_numpy_gives():
    rng = np.random.default_rng(0)
    products, expected = [], []
    for _ in range(150):
        lengths = dict(
            zip("abcde", rng.choice([0, 1, 2, 3], 5, p=[0.05, 0.2, 0.4, 0.35]), strict=True)
        )
        terms = [
            "".join(rng.choice([*lengths], rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        kept = [letter for letter in rng.permutation([*lengths]) if letter in "".join(terms)]
        spec = f"{','.join(terms)}->{''.join(kept[: rng.integers(4)])}"
        arrays = [rng.integers(-9, 9, [lengths[letter] for letter in term]) for term in terms]
        products.append(sym.einsum(spec, *arrays))
        expected.append((spec, np.einsum(spec, *arrays)))
    for actual, (spec, wanted) in zip(
        sg.compile(products, target="numpy")(), expected, strict=True
    ):
        np.testing.assert_array_equal(actual, wanted, spec, strict=True)


def chain_of_matrices(sizes):
    letters = "abcdefghijklmnopqrstuvwxyz"[: len(sizes)]
    equation = Equation(list(itertools.pairwise(letters)), (letters[0], letters[-1]))
    return contraction_order(equation, dict(zip(letters, sizes, strict=True)))


def test_the_cheapest_order_is_found_where_greed_would_miss_it():
    assert chain_of_matrices([30, 35, 15, 5, 10, 20, 25]) == ((0, (1, 2)), ((3, 4), 5))


def test_a_long_chain_is_multiplied_from_its_thin_end():
    order = chain_of_matrices([50] * 20 + [1])
    for position in range(19):
        assert position in order
        order = order[1 - order.index(position)]
    assert order == 19
