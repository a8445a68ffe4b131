import numpy as np
import pytest

import symgrad as sg
from symgrad import graph_util, sym
from symgrad.graph_util import Graph, get_gradient_graph, infer_dtype, infer_shape


def two_losses():
    data1 = sym.Variable("data1", shape=(1000, 100), dtype=0)
    data2 = sym.Variable("data2", shape=(1000,), dtype=0)
    label = sym.full(fill_value=3)
    squares = sym.sum(data=sym.elemwise_sub(data1, label) ** 2, axis=1)
    loss1 = sym.elemwise_sum(sym.block_grad(sym.sqrt(data2)), squares, num_args=2, name="loss1")
    return loss1, sym.relu(data1, name="loss2")


def test_the_gradient_graph_of_two_losses_is_wholly_inferred():
    loss1, loss2 = two_losses()
    assert loss1.list_input_names() == ["data2", "data1"]
    graph = get_gradient_graph([loss1, loss2], loss1.list_input_variables())
    assert infer_shape(graph)[1] == [[1000], [1000, 100]]
    assert infer_dtype(graph)[1] == ["float32", "float32"]
    assert graph.apply("InferShape").json_attr("shape_num_unknown_nodes") == 0
    assert graph.apply("InferType").json_attr("dtype_num_unknown_nodes") == 0
    assert graph.symbol[1].list_attr()["num_args"] == "2"
    assert "zeros_like" in graph.ir()


def test_the_gradients_of_two_losses_have_the_right_values(compile_):
    losses = two_losses()
    data1, data2 = np.random.randn(1000, 100).astype("f"), np.random.randn(1000)
    gradients = sg.grad(losses, losses[0].list_input_variables())
    blocked, summed = compile_(gradients)(data1=data1, data2=data2)
    np.testing.assert_array_equal(blocked, np.zeros(1000))
    np.testing.assert_allclose(summed, 2 * (data1 - 3) + (data1 > 0), atol=1e-6)


def test_an_mlps_gradient_graph_has_its_inputs_and_their_shapes():
    hidden = sym.relu(sym.dense(sym.Variable("data"), units=8))
    output = sym.softmax(sym.dense(sym.flatten(hidden), units=3))
    inputs = output.list_input_variables()
    graph = get_gradient_graph(output, inputs)
    assert graph.symbol.list_input_names() == output.list_input_names()
    in_shapes, out_shapes = infer_shape(graph, data=(5, 4))
    assert in_shapes == out_shapes == [[5, 4], [8, 4], [8], [3, 8], [3]]
    assert infer_dtype(graph, data="float64") == (["float64"] * 5, ["float64"] * 5)


def test_inference_gives_lists_in_the_order_of_the_inputs():
    x, y = sym.Variable("x"), sym.Variable("y", (2, 3), "int32")
    graph = Graph(sym.Group([sym.sum(y, axis=0), sym.negative(x)]))
    assert infer_shape(graph) == ([[2, 3], None], [[3], None])
    assert infer_shape(graph, x=()) == ([[2, 3], []], [[3], []])
    assert infer_dtype(graph) == (["int32", None], ["int64", None])
    assert infer_dtype(graph, x=1) == (["int32", "float64"], ["int64", "float64"])


def test_what_is_given_beats_the_declaration_for_that_inference_alone():
    y = sym.exp(sym.Variable("graph", (1, 2), "float32"))
    assert infer_shape(y, graph=100)[1] == [[100]]
    assert infer_dtype(y, graph=np.float64)[1] == ["float64"]
    assert (infer_shape(y, graph=None)[1], infer_dtype(y)[1]) == ([[1, 2]], ["float32"])


def test_a_bad_shape_or_dtype_names_its_variable():
    x = sym.Variable("x")
    with pytest.raises(sg.InputError, match=r"'x'.*negative"):
        infer_shape(x, x=(-1, 2))
    with pytest.raises(sg.InputError, match=r"'x'.*not a supported dtype"):
        infer_dtype(x, x="real")


def test_passes_list_every_value_and_count_the_unknown():
    known, unknown = sym.Variable("known", (2,), "int8"), sym.Variable("unknown")
    graph = Graph([-known, -unknown]).apply(["InferShape", "InferType"])
    assert graph.json_attr("shape") == [[2], [2], None, None]
    assert graph.json_attr("dtype") == ["int8", "int8", None, None]
    assert graph.json_attr("shape_num_unknown_nodes") == 2
    assert graph.json_attr("dtype_num_unknown_nodes") == 2


def test_applying_a_pass_gives_a_new_graph():
    y = sym.exp(sym.Variable("x", (2,), "float32"))
    graph = Graph(y)
    shaped = graph.apply("InferShape")
    typed = shaped.apply("InferType")
    assert graph.symbol == shaped.symbol == y
    assert graph.json_attr("shape") is None
    assert shaped.json_attr("dtype") is None
    assert typed.json_attr("shape") == [[2], [2]]
    with pytest.raises(sg.InputError, match="no pass 'Fold'; the passes are InferShape"):
        graph.apply("Fold")


def test_the_gradient_graph_is_a_group_even_of_one():
    x = sym.Variable("x")
    graph = get_gradient_graph(x * x, x)
    assert isinstance(graph, Graph)
    (only,) = sg.compile(graph.symbol, target="numpy")(x=[1.0, 2.0])
    assert only.tolist() == [2, 4]


@pytest.mark.parametrize("collect", [list, tuple, sym.Group])
def test_gradients_come_in_the_order_asked_for(collect):
    a, b = sym.Variable("a"), sym.Variable("b")
    for differentiate in (graph_util.gradients, sg.grad):
        found = differentiate(collect([a * 2, b * 3]), collect([b, a]))
        assert isinstance(found, list)
        assert sg.compile(found, target="numpy")(a=0.0, b=0.0) == [3, 2]


def test_grad_gives_a_symbol_for_a_symbol():
    x = sym.Variable("x")
    assert isinstance(sg.grad(-x, x), sg.Symbol)
    assert isinstance(sg.grad(-x, sym.Group([x])), list)
    assert isinstance(graph_util.gradients(-x, x), list)
