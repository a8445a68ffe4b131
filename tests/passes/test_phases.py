"""A node's phase says whether it belongs to a gradient, whatever the node is called."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.function import definition_of
from symgrad.ir import tensor_file
from symgrad.ir.body import nested_nodes
from symgrad.ir.graph import toposort
from symgrad.ir.origin import Phase
from symgrad.passes.decompose import decompose
from symgrad.passes.inference import infer
from symgrad.passes.rewrite import rewrite
from symgrad.passes.simplify import RULES
from symgrad.symbol import value_of, values_of
from tests.frontend.onnx.models import parsed

FRONTEND_TESTS = Path(__file__).parents[1] / "frontend"
GRADIENT_LIKE_NAMES = ["x_grad", "x_grad_0", "cls_head", "go_backward", "grad_sum"]


def phases(values):
    return [inner.origin.phase for node in toposort(values) for inner in nested_nodes(node)]


def imported_root(name):
    """A square root whose node and output have different names, as in most ONNX files."""
    return sg.onnx.load(parsed(f"g (float[2] x) => ({name}) {{ [root] {name} = Sqrt(x) }}"))[name]


def complaint(f, **arguments):
    with pytest.raises(FloatingPointError) as caught:
        f(**arguments)
    return str(caught.value)


@pytest.fixture(params=["save", "pickle", "deepcopy"])
def round_trip(request, tmp_path):
    def saved(model):
        sg.save(tmp_path / "model.sg", model)
        return sg.load(tmp_path / "model.sg")

    def pickled(model):
        return pickle.loads(pickle.dumps(model))

    return {"save": saved, "pickle": pickled, "deepcopy": copy.deepcopy}[request.param]


@pytest.mark.parametrize("name", GRADIENT_LIKE_NAMES)
def test_a_name_does_not_make_a_node_part_of_a_gradient(name, round_trip):
    for y in imported_root(name), round_trip(imported_root(name)):
        f = sg.compile(y, target="numpy", debug=True)
        assert complaint(f, x=[1, -1]).startswith("forward: Sqrt gives NaN")


@pytest.mark.parametrize("name", GRADIENT_LIKE_NAMES)
def test_a_gradient_is_backward_whatever_its_forward_node_is_called(name):
    x = sym.Variable("x", (2,), "float32")
    y = sym.sqrt(x, name=name)
    for wrt in x, y:
        assert value_of(sg.grad(y * y + y, wrt)).node.is_backward
    assert not value_of(y).node.is_backward


def test_lowering_and_rewriting_keep_the_phase():
    x = sym.Variable("x", (3,), "float32")
    y = sym.softmax(sg.custom_gradient(x**2, x, lambda g: sym.sin(g) ** 2))
    forward, both = (
        rewrite(decompose(infer(values_of(outputs)).typed_outputs()), RULES)
        for outputs in (y, [y, sg.grad(y * y, x)])
    )
    assert set(phases(forward)) == set(phases(both[:1])) == {Phase.forward}
    assert set(phases(both)) == set(Phase)
    assert both[1].node.origin.phase is Phase.custom_backward


def test_phases_survive_a_round_trip(round_trip):
    x = sym.Variable("x", (2, 3), "float32")
    total, _ = sym.scan(lambda h, row: (h + sg.grad(sym.tanh(row), row), None), x[0], x)
    g = sg.grad(total, x)
    expected = phases(values_of(g))
    assert set(expected) == {Phase.forward, Phase.backward}
    assert phases(values_of(round_trip(g))) == expected
    assert phases(definition_of(round_trip(sg.compile(g, target="numpy"))).outputs) == expected


def test_a_bad_index_in_a_custom_gradient_names_its_line():
    """The rule's nodes change phase while compiling, and must still find their origins."""
    w, rows = sym.Variable("w", (2,), "float32"), sym.Variable("rows", (2,), "int64")
    y = sg.custom_gradient(w, w, lambda g: sym.take(g, rows, name="pick"))
    with pytest.raises(IndexError, match="in take 'pick' at"):
        sg.compile(sg.grad(y * y, w))(w=[1, 2], rows=[0, 7])


def edited(path, edit):
    arrays, metadata = tensor_file.read(path)
    document = json.loads(arrays["symgrad:graph"].tobytes())
    for node in document["nodes"]:
        edit(node)
    text = np.frombuffer(json.dumps(document).encode(), np.uint8)
    tensor_file.write(path, {**arrays, "symgrad:graph": text}, metadata)
    return path


def test_a_file_without_phases_gets_them_from_the_names(tmp_path):
    x = sym.Variable("x", (2,), "float32")
    g = sg.grad(sym.sum(sym.sqrt(x, name="x_grad") * x), x)
    sg.save(tmp_path / "old.sg", g)
    loaded = sg.load(edited(tmp_path / "old.sg", lambda node: node.pop("phase")))
    assert phases(values_of(loaded)) == phases(values_of(g))


def test_an_unknown_phase_is_refused(tmp_path):
    sg.save(tmp_path / "new.sg", sym.Variable("x"))
    with pytest.raises(sg.InputError, match="newer symgrad: it uses the phase 'tangent'"):
        sg.load(edited(tmp_path / "new.sg", lambda node: node.update(phase="tangent")))


def test_the_files_and_pickles_of_the_first_release_have_phases():
    step, loss, updates = pickle.loads((FRONTEND_TESTS / "release-0.1.0.pickle").read_bytes())
    assert set(phases(values_of(loss))) == {Phase.forward}
    assert Phase.backward in phases(values_of(updates.values()))
    for function in (
        step,
        sg.load(FRONTEND_TESTS / "saving/fixtures/v1-function.sg", target="numpy"),
    ):
        definition = definition_of(function)
        assert set(phases(definition.outputs)) == {Phase.forward}
        assert Phase.backward in phases(definition.updates.values())
