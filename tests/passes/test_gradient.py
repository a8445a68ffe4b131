import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.graph_util import get_gradient_graph


def run(outputs, **arguments):
    return sg.compile(outputs, target="numpy")(**arguments)


def test_one_gradient_graph_serves_for_any_shapes_and_dtypes():
    a, b = sym.Variable("a"), sym.Variable("b")
    f = sg.compile(sg.grad(sym.mean(a * b), [a, b]), target="numpy")
    for dtype, a_shape, b_shape in [("f", (2, 3), (3,)), ("d", (4, 1), (1, 5)), ("d", (), (2,))]:
        size = np.prod(np.broadcast_shapes(a_shape, b_shape))
        ga, gb = f(a=np.full(a_shape, 2, dtype), b=np.full(b_shape, 3, dtype))
        assert (ga.shape, gb.shape, ga.dtype, gb.dtype) == (a_shape, b_shape, dtype, dtype)
        np.testing.assert_allclose(ga, 3 / ga.size, rtol=size * 1e-7)
        np.testing.assert_allclose(gb, 2 / gb.size, rtol=size * 1e-7)


def test_the_default_seed_is_ones_and_adds_no_input():
    x = sym.Variable("x")
    graph = get_gradient_graph(x * 3, x)
    assert graph.symbol.list_input_names() == ["x"]
    assert "ones_like" in graph.ir()
    assert run(graph.symbol[0], x=[1.0, 2.0]).tolist() == [3, 3]


def test_several_losses_act_as_their_sum():
    x = sym.Variable("x")
    assert run(sg.grad([sym.sum(x * x), x * 3], x), x=[1.0, 2.0]).tolist() == [5, 7]


def test_seeds_are_symbols_arrays_numbers_or_none():
    x, seed = sym.Variable("x"), sym.Variable("seed")
    gradient = sg.grad([x, x * 10, x * 100, x * 1000], x, [seed, np.array([2, 3]), 4, None])
    assert run(gradient, x=[0.0, 0.0], seed=[5, 6]).tolist() == [1425, 1436]


def test_a_seed_must_have_its_outputs_shape():
    x = sym.Variable("x", (3,))
    with pytest.raises(sg.GraphError, match="must be equal"):
        sg.grad(x * 2, x, sym.Variable("seed", (4,)))


def test_a_wrong_number_of_seeds_is_a_graph_error():
    x = sym.Variable("x")
    for seeds in ([], [x, x]):
        with pytest.raises(sg.GraphError, match=f"{len(seeds)} gradients were given for 1"):
            sg.grad(-x, x, seeds)


def test_an_operator_without_a_gradient_is_a_graph_error():
    x = sym.Variable("x")
    with pytest.raises(sg.GraphError, match="argmax has no gradient"):
        sg.grad(sym.argmax(x), x)


def test_a_mask_inside_an_expression_is_constant():
    x = sym.Variable("x")
    assert run(sg.grad(x * (x > 0), x), x=[-2.0, 3.0]).tolist() == [0, 1]


def test_an_unused_input_is_an_error_unless_zeros_are_asked_for():
    x, unused = sym.Variable("x"), sym.Variable("unused")
    with pytest.raises(sg.GraphError, match="do not depend on 'unused'"):
        sg.grad(-x, [x, unused])
    zeros = sg.grad(-x, unused, allow_unused=True)
    assert run(zeros, unused=[np.nan, 1.0]).tolist() == [0, 0]


def test_contributions_meet_in_one_sum():
    x = sym.Variable("x")
    gradient = sg.grad(sym.exp(x) + sym.tanh(x) + sym.sigmoid(x), x)
    assert gradient.list_output_names() == ["grad_sum_output"]
    assert gradient.list_attr()["num_args"] == "3"
    assert sg.graph_util.Graph(gradient).ir().count("elemwise_sum") == 1


def test_a_single_contribution_is_used_as_it_is():
    x = sym.Variable("x")
    assert "elemwise_sum" not in get_gradient_graph(sym.exp(sym.tanh(x)), x).ir()


def test_an_output_listed_twice_adds_both_seeds():
    x = sym.Variable("x")
    y = x * 2
    assert run(sg.grad([y, y], x, [1.0, 10.0]), x=0.0) == 22


def test_a_blocked_path_is_kept_and_is_exactly_zero():
    x = sym.Variable("x")
    graph = get_gradient_graph(sym.block_grad(sym.sqrt(x)), x)
    assert graph.ir().count("zeros_like") >= 1
    assert run(graph.symbol[0], x=[-1.0, 0.0, np.nan]).tolist() == [0, 0, 0]


def test_a_sum_of_blocked_paths_is_blocked_too():
    x = sym.Variable("x")
    y = sym.matmul(x, x)
    gradient = sg.grad(sym.block_grad(y) + sym.block_grad(y), x)
    assert run(gradient, x=[[np.inf]]).tolist() == [[0]]


def test_gradient_nodes_are_named_after_their_forward_nodes():
    a, b = sym.Variable("a"), sym.Variable("b")
    graph = get_gradient_graph(sym.elemwise_sum(a, b, name="loss1"), [a, b])
    assert graph.symbol.list_output_names() == ["loss1_grad_0_output", "loss1_grad_1_output"]


def test_an_intermediate_and_what_it_depends_on_both_get_gradients():
    x = sym.Variable("x")
    inner = x * x
    assert run(sg.grad(inner * 5, [inner, x, inner]), x=3.0) == [5, 30, 5]


def test_an_unused_piece_gets_zeros():
    x = sym.Variable("x")
    assert run(sg.grad(sym.split(x, 2, axis=0)[1] * 2, x), x=[1.0, 1.0]).tolist() == [0, 2]


def test_derivatives_nest_through_rules_that_wait_for_types():
    x = sym.Variable("x")
    derivative = sym.mean(sym.dot(x, x) * x[0])  # x0 ** 3, for one element
    found = []
    for _ in range(4):
        derivative = sg.grad(derivative, x)
        found.append(derivative)
    assert np.concatenate(run(found, x=[2.0])).tolist() == [12, 12, 6, 0]
