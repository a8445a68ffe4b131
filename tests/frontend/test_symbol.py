import copy
import inspect
import pickle

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops.arithmetic import add


def run(outputs, **arguments):
    return sg.compile(outputs, target="numpy")(**arguments)


def test_inputs_are_listed_depth_first_left_to_right_and_once():
    a, b, c = map(sym.Variable, "abc")
    y = (c + sym.exp(a)) * (b + c) - a
    assert y.list_input_names() == ["c", "a", "b"]
    assert y.list_input_variables() == [c, a, b]


def test_mutated_inputs_are_told_from_read_only_ones(monkeypatch):
    x, state, z = map(sym.Variable, ["x", "state", "z"])
    y = (x + state) * z * state
    monkeypatch.setattr(add, "state", lambda attrs: [("rhs", 0)])
    assert y.list_input_names("aux_state") == ["state"]
    assert y.list_input_variables("read_only") == [x, z]
    assert y.list_input_names("all") == ["x", "state", "z"]
    with pytest.raises(ValueError, match="'aux_state', not 'aux'"):
        y.list_input_names("aux")


def test_left_out_parameters_are_named_after_their_node():
    x = sym.Variable("x")
    assert sym.dense(x, units=3, name="fc").list_input_names() == ["x", "fc_weight", "fc_bias"]
    plain = sym.dense(data=x, units=3, use_bias=False)
    assert plain.name.removeprefix("dense").isdecimal()
    assert plain.list_input_names() == ["x", f"{plain.name}_weight"]


def test_output_names():
    x = sym.Variable("x")
    group = sym.Group(
        [x, sym.exp(x, name="e"), sym.split(x, 2, name="s"), sym.split(x, 1, name="t")]
    )
    assert group.list_output_names() == ["x", "e_output", "s_output0", "s_output1", "t_output0"]


def test_a_group_gives_its_outputs_by_position_name_and_iteration():
    x = sym.Variable("x")
    e = sym.exp(x, name="e")
    group = sym.Group([x, e])
    assert (group[0], group[-1], group["x"], group["e_output"]) == (x, e, x, e)
    assert list(group) == [x, e]
    assert list(group[1:]) == [e]
    assert sym.Group([x])[0] == x


def test_picking_an_unknown_or_ambiguous_output_fails():
    x = sym.Variable("x")
    group = sym.Group([sym.exp(x, name="y"), sym.log(x, name="y")])
    with pytest.raises(ValueError, match="no output is called 'z'"):
        group["z"]
    with pytest.raises(ValueError, match="more than one output is called 'y_output'"):
        group["y_output"]
    with pytest.raises(IndexError, match="no output 2 in a group of 2"):
        group[2]
    with pytest.raises(TypeError, match="pick one"):
        group + 1


def test_indexing_a_lone_symbol_indexes_the_tensor():
    assert sym.Variable("x", (4, 5))[0].shape == (5,)


def test_attributes_are_listed_as_strings():
    x = sym.Variable("x", ("batch", 3), "float32")
    assert sym.elemwise_sum(x, x).list_attr() == {"num_args": "2"}
    assert sym.leaky_relu(x, alpha=0.5).list_attr() == {"alpha": "0.5"}
    assert x.list_attr().items() >= {"shape": "('batch', 3)", "dtype": "float32"}.items()


def test_internals_and_children():
    x, y = sym.Variable("x"), sym.Variable("y")
    e = sym.exp(x, name="e")
    z = sym.add(e, y, name="z")
    assert z.get_internals().list_output_names() == ["x", "e_output", "y", "z_output"]
    assert list(z.get_children()) == [e, y]
    assert list(x.get_children()) == []


def test_shape_and_dtype_give_what_is_known_so_far():
    unknown, x = sym.Variable("u"), sym.Variable("x", ("batch", None, 3), np.float64)
    assert (unknown.shape, unknown.dtype) == (None, None)
    assert sym.dense(x, units=5).shape == ("batch", None, 5)
    assert sym.elemwise_add(unknown, x).dtype == "float64"
    assert (unknown.shape, unknown.dtype) == (None, None)
    assert sym.Variable("v", 7).shape == (7,)
    w = sym.Variable("w", init=np.zeros((2, 3)))
    assert (w.shape, w.dtype) == ((2, 3), "float64")


def test_calling_a_symbol_replaces_variables_in_a_copy():
    x, self_, z = map(sym.Variable, ["x", "self", "z"])
    y = x - self_
    composed = y(x=z * 2, self=1.0)
    assert composed.list_input_names() == ["z"]
    assert run(composed, z=[5.0]) == [9]
    assert run(y(x=self_, self=x), x=1, self=3) == 2
    assert y.list_input_names() == ["x", "self"]
    with pytest.raises(sg.GraphError, match="no input 'w'"):
        y(w=z)


def test_a_replacement_is_checked_and_changes_the_types():
    y = sym.Variable("x", (3,)) + sym.Variable("b", (3,))
    assert y(x=sym.Variable("m", (2, 3))).shape == (2, 3)
    with pytest.raises(sg.GraphError, match="do not broadcast"):
        y(x=sym.Variable("m", (4,)))


def test_symbols_are_dictionary_keys():
    x, twin = sym.Variable("x"), sym.Variable("x")
    table = {x: 1, twin: 2}
    assert table[(x + 1).list_input_variables()[0]] == 1
    assert table[twin] == 2


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickled_symbol_computes_the_same(protocol):
    x = sym.Variable("x", ("n", 4), "float32")
    y = sym.dense(sym.split(x, 2)[1][::-1], sym.Variable("w", init=np.eye(2)), use_bias=False)
    original = sym.Group([sg.grad(sym.sum(y**2), x)])
    restored = pickle.loads(pickle.dumps(original, protocol))
    assert sg.graph_util.Graph(restored).ir() == sg.graph_util.Graph(original).ir()
    assert run(restored, x=[[1, 2, 3, 4]])[0].tolist() == [[0, 0, 6, 8]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_symbols_saved_together_still_share_their_variables(duplicate):
    w = sym.Variable("w", init=3.0)
    loss = w * w
    new_loss, new_updates = duplicate((loss, {w: w - 0.25 * sg.grad(loss, w)}))
    step = sg.compile(new_loss, updates=new_updates, target="numpy")
    assert (step(), step()) == (9, 2.25)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sym.Variable(1),
        lambda x: sym.Variable(None),
        lambda x: sym.Variable("w", init=x),
        lambda x: sym.Group([x, 1]),
        lambda x: sym.Group(["x"]),
        lambda x: sym.Group(np.array(1.0)),
        lambda x: sym.exp(x, name=1),
        lambda x: sym.exp(x, colour=1),
        lambda x: sym.exp(x, x),
        lambda x: sym.exp(),
        lambda x: x + None,
        lambda x: bool(x > 0),
        lambda x: np.asarray(x),
    ],
)
def test_wrong_python_types_are_type_errors(build):
    with pytest.raises(TypeError):
        build(sym.Variable("x"))


@pytest.mark.parametrize(
    "declaration",
    [
        {"shape": (2, -1)},
        {"shape": (2.5,)},
        {"shape": (1,) * 33},
        {"shape": (2**40, 2**40)},
        {"dtype": "datetime64"},
        {"init": "zeros"},
        {"init": [[1], [1, 2]]},
        {"shape": (2,), "init": np.zeros(3)},
    ],
)
def test_an_impossible_declaration_names_the_variable(declaration):
    with pytest.raises(sg.GraphError, match="variable 'odd' at"):
        sym.Variable("odd", **declaration)


def test_a_clash_names_the_operator_both_types_and_the_users_line():
    x, y = sym.Variable("x", (2, 3), "float32"), sym.Variable("y", (4,), "float32")
    with pytest.raises(sg.GraphError) as caught:
        line = inspect.currentframe().f_lineno + 1
        x * y
    for part in ("multiply", "float32[2, 3]", "float32[4]", f"{__file__}:{line}: x * y"):
        assert part in str(caught.value)


def test_a_graph_error_is_neither_a_value_error_nor_an_assertion_error():
    assert not issubclass(sg.GraphError, ValueError | AssertionError)
    assert issubclass(sg.InputError, ValueError)


@pytest.mark.parametrize("length", [3_000, pytest.param(20_000, marks=pytest.mark.exhaustive)])
def test_a_long_chain_needs_no_recursion(length):
    x = y = sym.Variable("x", (2,), "float64")
    for _ in range(length):
        y = -y
    graph = sg.graph_util.get_gradient_graph(y, x)
    assert sg.graph_util.infer_shape(graph) == ([[2]], [[2]])
    assert graph.ir().count("negative(") == 2 * length
    restored = pickle.loads(pickle.dumps(sym.Group([y, graph.symbol])))
    value, slope = run(restored, x=[3, 4])
    assert (value.tolist(), slope.tolist()) == ([3, 4], [1, 1])
