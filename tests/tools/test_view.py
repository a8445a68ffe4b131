import base64
import hashlib
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

BATCH = "--dim", "batch=16"


class Page(HTMLParser):
    """What a browser would make of the file."""

    def __init__(self, file="symgrad-view.html"):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(Path(file).read_text("utf-8"))
        data, self.script = (text for tag, text in self.texts if tag == "script" and text.strip())
        data = json.loads(data)
        self.listings, self.in_order = data["listings"], data["tabs"]
        self.tabs = {tab["title"]: tab for tab in self.in_order}

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append((self.lasttag, text))

    def titles(self, tab):
        return [box["title"] for box in self.tabs[tab]["boxes"]]

    def box(self, tab, title, name=None):
        boxes = self.tabs[tab]["boxes"]
        return next(b for b in boxes if b["title"] == title and name in (None, b["name"]))

    def linked(self, box, section):
        links = (link for *_, link in box["sections"].get(section, ()) if link)
        return [self.in_order[tab]["boxes"][number] for tab, number in links]

    def code(self, language):
        kernels = (box for box in self.tabs["Kernels"]["boxes"] if box["code"])
        return {box["title"]: self.listings[box["code"][language]] for box in kernels}


@pytest.fixture
def view(output):
    def view(*arguments):
        assert output("view", *arguments) == "wrote symgrad-view.html\n"
        return Page()

    return view


def test_the_graphs_have_shapes_and_the_users_lines(view):
    page = view("model.py:loss", *BATCH)
    assert list(page.tabs) == ["Forward", "Gradient", "Kernels"]
    operators = ["input", "dense", "relu", "dense", "input", "softmax_cross_entropy"]
    assert page.titles("Forward") == operators
    sections = page.box("Forward", "dense", "fc1")["sections"]
    (place, *_), (line, *_) = sections["Source"]
    assert place == "model.py:6" and line.startswith("hidden = sym.relu(")
    assert sections["Outputs"][0][0] == "float32[16, 8]"
    assert sections["Inputs"][1] == ["fc1_weight", "float32[8, 6]", None]
    assert {("text", "model.py:6"), ("text", "→ ∂ fc1_weight")} <= {*page.texts}


def test_the_gradient_links_to_the_forward_values_that_it_reads(view):
    page = view("model.py:loss", *BATCH)
    assert "dense" not in page.titles("Gradient")
    relu, gradient = page.box("Forward", "relu"), page.box("Gradient", "∂ dense", "fc2_grad")
    assert relu in page.linked(gradient, "Inputs") and gradient in page.linked(relu, "Used by")
    assert gradient["groups"] == []  # as there was no --grad


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_kernels_are_those_that_ir_prints_and_link_to_their_operators(view, output, target):
    arguments = "model.py:loss", "--dim", "batch=512", "--grad", "--target", target
    page = view(*arguments)
    listed = output("ir", *arguments, "--stage", "loops").rstrip().split("\n\n")
    assert page.code("loops") == {f"k{number}": text for number, text in enumerate(listed)}
    assert all("define " in source for source in page.code("llvm").values())
    for box in page.box("Forward", "relu"), page.box("Gradient", "∂ dense", "fc1_grad"):
        kernels = page.linked(box, "Kernels")
        assert kernels and all(box in page.linked(kernel, "Operators") for kernel in kernels)
    (kernel,) = page.linked(page.box("Forward", "relu"), "Kernels")
    assert "maximum(" in page.code("loops")[kernel["title"]]


def test_an_arrow_joins_a_kernel_to_the_one_that_wrote_what_it_reads(view, write):
    write("y = sym.exp(sym.sort(sym.tanh(x)))")
    page = view("model.py:y", *BATCH, "--target", "cuda")
    boxes = page.tabs["Kernels"]["boxes"]
    assert [box["sources"] for box in boxes] == [[], [0], [1], [2]]
    fused = [[each["title"] for each in page.linked(box, "Operators")] for box in boxes]
    assert fused == [[], ["tanh"], ["sort"], ["exp"]]


def test_a_training_step_is_split_into_its_gradient_and_its_updates(view):
    page = view("model.py:step", *BATCH)
    assert list(page.tabs) == ["Forward", "Gradient", "Updates", "Kernels"]
    assert page.titles("Gradient").count("∂ dense") == 2 and "∂ dense" not in page.titles("Updates")
    assert page.box("Gradient", "∂ dense")["groups"] and page.box("Updates", "subtract")["groups"]
    assert ("text", "→ next fc1_weight") in page.texts


def test_loops_and_branches_show_their_bodies_and_kernels(view, write):
    write("""
        def trip(h, row):
            return sym.cond(sym.sum(row) > 0, lambda: sym.tanh(h + row), lambda: sym.exp(h)), h
        last = sym.scan(trip, x[0], x)[0]
    """)
    page = view("model.py:last", *BATCH, "--grad")
    assert {"scan", "cond", "tanh", "exp", "argument 0"} <= {*page.titles("Forward")}
    assert "∂ scan" in page.titles("Gradient") and page.titles("Kernels").count("loop") == 2
    kernel = page.linked(page.box("Forward", "exp"), "Kernels")[0]
    assert "branch" in page.titles("Kernels") and "exp(" in page.code("loops")[kernel["title"]]


def test_an_onnx_file_shows_its_own_operators(view, tagger):
    page = view("net.onnx", *BATCH, "--dim", "length=3")
    assert {"Gather", "MatMul", "Tanh"} <= {*page.titles("Forward")}
    assert "∂ MatMul" in page.titles("Gradient") and page.box("Forward", "Tanh")["groups"]


def test_a_stage_adds_its_graph_or_the_assembly(view):
    page = view("model.py:hidden", *BATCH, "--stage", "decomposed", "--target", "numpy")
    assert list(page.tabs) == ["Forward", "Gradient", "Decomposed"]
    assert page.box("Decomposed", "maximum")["name"] == "of relu"
    page = view("model.py:hidden", *BATCH, "--stage", "ptx", "--target", "cuda", "--arch", "sm_80")
    assert {".target sm_80" in code for code in page.code("ptx").values()} == {True}
    page = view("model.py:hidden", *BATCH, "--stage", "asm")
    assert {"ret" in code for code in page.code("asm").values()} == {True}


def test_open_lengths_are_drawn_as_expressions(output):
    output("view", "model.py:loss", "--open", "batch=300")
    page = Page()
    kernels = page.tabs["Kernels"]
    assert kernels["boxes"] and "256 <= batch <= 4095" in kernels["note"]
    assert ("text", "float32[batch, 8]") in page.texts


def test_without_every_shape_there_are_graphs_and_a_warning(run, write):
    write("loss = loss + sym.sum(sym.Variable('z', dtype='float32'))")
    status, _, err = run("view", "model.py:loss")
    page = Page()
    assert status == 0 and err == f"warning: {page.tabs['Kernels']['note']}\n"
    assert "--dim batch=?" in err and ("text", "float32[batch, 8]") in page.texts


def test_a_missing_gradient_is_explained_and_only_an_error_if_asked_for(view, write, error):
    write("count = t + 1")
    assert "there is no gradient" in view("model.py:count", *BATCH).tabs["Gradient"]["note"]
    assert "there is no gradient" in error("view", "model.py:count", *BATCH, "--grad")


def test_a_failure_names_its_cause_and_leaves_the_old_page(error, output):
    output("view", "model.py:loss", *BATCH, "--output", "old.html")
    old = Path("old.html").read_bytes()
    assert "no stage 'x'" in error("view", "model.py:loss", "--stage", "x", "--output", "old.html")
    assert "'tpu'" in error("view", "model.py:loss", "--target", "tpu", "--output", "old.html")
    assert Path("old.html").read_bytes() == old
    assert "cannot write 'no/a.html'" in error(
        "view", "model.py:x", *BATCH, "--output", "no/a.html"
    )


def test_the_page_fetches_nothing_and_runs_only_its_own_script(view):
    page = view("model.py:loss", *BATCH)
    assert not any(re.match("src|href|on", key) for _, own in page.elements for key in own)
    (policy,) = (own["content"] for _, own in page.elements if "http-equiv" in own)
    digest = base64.b64encode(hashlib.sha256(page.script.encode()).digest()).decode()
    assert "default-src 'none'" in policy and policy.endswith(f"script-src 'sha256-{digest}'")
    assert "innerHTML" not in page.script


@pytest.mark.parametrize(
    ("name", "spelt"),
    [
        ("</script><img src=x>", "</script><img src=x>"),
        ("<!--<script>&lt;", "<!--<script>&lt;"),
        ("\"'\\$data\\", "\"'\\$data\\"),
        ("a\nb\u2028\0\ud800", "a\\nb\\u2028\\x00\\ud800"),
    ],
    ids=range(4),
)
def test_names_and_source_lines_stay_text(view, name, spelt):
    def page_of(name, file):
        line = f"y = sym.tanh(sym.Variable({name!r}, (2,)), name={name!r})  # </style><b>"
        Path(file).write_text(f"from symgrad import sym\n{line}")
        return view(f"{file}:y", "--grad"), line

    (plain, _), (page, line) = page_of("n", "plain.py"), page_of(name, "<b>&'.py")
    assert [tag for tag, _ in page.elements] == [tag for tag, _ in plain.elements]
    assert page.script == plain.script
    assert page.box("Forward", "tanh", spelt)["sections"]["Source"][1][0] == line
    assert {("text", spelt), ("text", "<b>&'.py:2"), ("h1", "<b>&'.py:y")} <= {*page.texts}


@pytest.mark.parametrize("length", [1200, pytest.param(10_000, marks=pytest.mark.exhaustive)])
def test_a_long_chain_is_drawn(view, write, length):
    write(f"for _ in range({length}): x = -x")
    page = view("model.py:x", "--target", "numpy")
    assert page.titles("Forward").count("negative") == length
