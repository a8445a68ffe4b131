import re
import subprocess
import sys
from xml.etree import ElementTree

import networkx
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.graph_util import Graph

SPELLINGS = {
    'a"]; b [label="': 'a"]; b [label="',
    "</script><b id='x'>": "</script><b id='x'>",
    "]]><!--&amp;": "]]><!--&amp;",
    "back\\N slash\\": "back\\N slash\\",
    "two\nlines\r": "two\\nlines\\r",
    "\0\ud800\u202e": "\\x00\\ud800\\u202e",
    "重み é": "重み é",
}
DOT_STRING = r'"((?:[^"\\\n]|\\.)*)"'


def picture(drawable):
    return ElementTree.fromstring(drawable._repr_svg_().encode())


def texts(element):
    return [each.text for each in element.iterfind(".//{*}text")]


def boxes(drawable):
    return picture(drawable).findall(".//{*}g[@data-box]")


def layer():
    x = sym.Variable("x", ("batch", 4), "float32")
    return sym.dense(x, units=3, name="fc") * 0.5


def branching_loop():
    def trip(h, x):
        return sym.cond(sym.sum(x) > 0, lambda: sym.tanh(h + x), lambda: sym.exp(h)), h

    return sym.scan(trip, sym.Variable("h", (2,)), sym.Variable("xs", (5, 2)))[0]


def chain(length):
    y = sym.Variable("x", (2,), "float32")
    for _ in range(length):
        y = sym.tanh(y)
    return y


def test_a_notebook_shows_types_with_weights_and_constants_folded():
    y = layer()
    assert list(map(texts, boxes(y))) == [
        ["input", "x", "float32[batch, 4]"],
        ["dense", "fc", "← fc_weight", "[3, 4]", "← fc_bias", "[3]", "float32[batch, 3]"],
        ["multiply", "← 0.5", "float32[batch, 3]", "→ output"],
    ]
    arrows = picture(y).iterfind(".//{*}path")
    assert [(a.get("data-from"), a.get("data-to")) for a in arrows] == [("0", "1"), ("1", "2")]
    assert Graph(y)._repr_svg_() == y._repr_svg_()


def test_a_gradient_says_which_operator_it_is_of():
    x = sym.Variable("x", (2, 4))
    headings = [texts(box)[:2] for box in boxes(sg.grad(sym.relu(sym.dense(x, units=3)), x))]
    assert ["where", "of relu"] in headings and "∂ dense" in dict(headings)


def test_a_lone_parameter_and_an_empty_group_are_drawn():
    assert texts(picture(sym.Variable("w", init=1.0)))[:2] == ["parameter", "w"]
    assert texts(picture(sym.Group([]))) == []


def test_a_graph_that_inference_rejects_is_still_drawn():
    x = sym.Variable("x")
    both = sym.Group([sym.elemwise_add(x, sym.Variable(f"v{n}", (n,))) for n in (2, 3)])
    with pytest.raises(sg.GraphError):
        Graph(both).ir()
    assert len(boxes(both)) == 5


def test_bodies_are_drawn_inside_their_boxes():
    frames = {}
    for group in picture(branching_loop()).iterfind("{*}g"):
        left, top = map(float, re.findall(r"[\d.]+", group.get("transform")))
        for box in group.iterfind("{*}g"):
            x, y, w, h = (float(box[0].get(key)) for key in ("x", "y", "width", "height"))
            frames[box[1].text] = left + x, top + y, -(left + x + w), -(top + y + h)
    for inner, outer in [("cond", "scan"), ("tanh", "cond"), ("exp", "cond")]:
        assert all(a > b for a, b in zip(frames[inner], frames[outer], strict=True))
    assert {"body", "if true", "if false"} <= {*texts(picture(branching_loop()))}


def test_a_while_loop_shows_its_test():
    y = sym.while_loop(lambda x: x < 9, lambda x: x * 2, sym.Variable("x", ()))
    assert {"test", "less", "body", "multiply"} <= {*texts(picture(y))}


def test_a_notebook_neither_draws_nor_infers_all_of_a_huge_graph(monkeypatch):
    monkeypatch.setattr("symgrad.drawing.formats.infer", None)
    deep = chain(2000)
    in_a_loop = sym.scan(lambda h, x: (chain(150) + h, h), deep, sym.Variable("xs", (5, 2)))[0]
    wide = sym.concatenate(*(sym.Variable(f"x{n}") for n in range(500)))
    for graph in (deep, deep.get_internals(), in_a_loop, wide):
        assert len(boxes(graph)) == 100 and len(graph._repr_svg_()) < 100_000
        assert "only the nodes nearest to the outputs are drawn" in texts(picture(graph))
    assert "→ output" in texts(boxes(deep)[-1])


def test_a_long_name_loses_its_middle():
    (shown,) = (t for t in texts(picture(sym.Variable("a" * 500 + "z" * 500))) if "…" in t)
    assert re.fullmatch("a{10,20}…z{10,20}", shown)


@pytest.mark.parametrize(("name", "spelt"), SPELLINGS.items(), ids=range(len(SPELLINGS)))
def test_names_stay_text(name, spelt):
    def named(name):
        return sym.tanh(sym.Variable(name, (name,)), name=name)

    drawn, plain = picture(named(name)), picture(named("n"))
    assert [each.tag for each in drawn.iter()] == [each.tag for each in plain.iter()]
    assert texts(drawn).count(spelt) == 2

    dot, plain = (Graph(named(each)).to_dot().encode().decode() for each in (name, "n"))
    assert re.sub(DOT_STRING, "", dot) == re.sub(DOT_STRING, "", plain)
    labels = re.findall(f"label={DOT_STRING}", dot)
    unescaped = (re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), each) for each in labels)
    headings = [each.split("\n")[0].replace("&amp;", "&") for each in unescaped]
    assert headings == [f"input {spelt}", f"tanh {spelt}"]

    assert [each for _, each in Graph(named(name)).to_networkx().nodes("name")] == [name, name]


def test_dot_has_every_node_and_operand():
    y = layer()
    dot = Graph(y + y).to_dot()
    titles = re.findall(r'n\d \[label="(\w+)', dot)
    assert titles == ["input", "parameter", "parameter", "dense", "constant", "multiply", "add"]
    assert " ".join(map("".join, re.findall(r"n(\d) -> n(\d)", dot))) == "03 13 23 35 45 56 56"
    assert '"constant 0.5\\n' in dot


def test_dot_nests_clusters_as_the_bodies_nest():
    depths, depth = {}, 0
    for line in Graph(branching_loop()).to_dot().splitlines():
        depth += line.count("{") - line.count("}")
        depths |= dict.fromkeys(re.findall(r'\[label="(\w+)', line), depth)
    assert [depths[op] for op in ("input", "scan", "sum", "cond", "tanh")] == [1, 2, 3, 4, 5]
    assert depth == 0


def test_networkx_has_types_lines_and_an_edge_for_each_operand():
    x = sym.Variable("x", ("batch", 4), "float32")
    _, right = sym.split(x, 2, axis=1, name="halves")
    graph = Graph(right * right).to_networkx()
    assert isinstance(graph, networkx.MultiDiGraph) and graph.graph["outputs"] == [(2, 0)]
    halves = graph.nodes[1]
    assert (halves["op"], halves["name"], halves["file"]) == ("split", "halves", __file__)
    assert halves["shapes"] == [("batch", 2)] * 2 and halves["dtypes"] == ["float32"] * 2
    assert [*graph.in_edges(2, data="output", keys=True)] == [(1, 2, 0, 1), (1, 2, 1, 1)]


def test_networkx_says_where_bodies_start_and_end():
    graph = Graph(branching_loop()).to_networkx()
    by_op = {op: node for node, op in graph.nodes("op")}
    inside = graph.nodes("inside")
    holders = [inside[by_op[op]] for op in ("scan", "cond", "exp")]
    assert holders == [None, by_op["scan"], by_op["cond"]]
    _, (parameters, results) = graph.nodes[by_op["cond"]]["bodies"]
    assert results == [(by_op["exp"], 0)]
    assert parameters == [(*graph.predecessors(by_op["exp"]), 0), None]
    assert all(inside[source] == inside[user] for source, user in graph.edges())


@pytest.mark.parametrize("length", [3000, pytest.param(30_000, marks=pytest.mark.exhaustive)])
def test_long_chains_are_exported(length):
    graph = Graph(chain(length))
    assert graph.to_dot().count("->") == graph.to_networkx().number_of_edges() == length


def test_importing_symgrad_loads_nothing_that_draws():
    code = "import sys, symgrad; print({'networkx', 'symgrad.drawing'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
