"""Clicks through the page of `symgrad view`, as a user would."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

MODEL = """\
import symgrad as sg
from symgrad import optim, sym

x = sym.Variable("x", shape=(32, 6), dtype="float32")
t = sym.Variable("t", shape=(32,), dtype="int64")
hidden = sym.relu(sym.dense(x, units=8, name="fc1"), name="<b>hidden</b>")
logits = sym.dense(hidden, units=3, name="fc2")
loss = sym.softmax_cross_entropy(logits, t, name="loss")
step = sg.compile(loss, updates=optim.SGD(lr=0.1).updates(loss), target="numpy")
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    (folder / "model.py").write_text(MODEL)
    command = ["view", "model.py:step", "--stage", "simplified"]
    subprocess.run([sys.executable, "-m", "symgrad.tools", *command], cwd=folder, check=True)
    return folder / "symgrad-view.html"


class Viewer:
    def __init__(self, page):
        self.page = page
        self.boxes = page.locator("svg.shown [data-box]")
        self.selected = page.locator("svg.shown [data-box].selected")
        self.found = page.locator("svg.shown .found")
        self.tab = page.locator("#tabs [aria-pressed=true]")
        self.panel = page.locator("#panel")
        self.heading = page.locator("#panel h2")
        self.search = page.get_by_label("Search")

    def box(self, text):
        return self.boxes.filter(has_text=text).first

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, link):
        self.panel.get_by_role("button", name=link).first.click()


@pytest.fixture
def viewer(page, file):
    page.goto(file.as_uri())
    return Viewer(page)


def test_it_opens_on_the_forward_graph(viewer):
    expect(viewer.page).to_have_title("model.py:step")
    expect(viewer.tab).to_have_text("Forward")
    expect(viewer.boxes).to_have_count(6)
    for box in viewer.boxes.all():
        expect(box).to_be_in_viewport(ratio=1)
    expect(viewer.box("fc1").get_by_text("float32[32, 8]")).to_be_visible()
    expect(viewer.panel).to_contain_text("Click a box for its details")


@pytest.mark.parametrize(
    ("tab", "text"),
    [
        ("Gradient", "∂ dense"),
        ("Updates", "next fc1_weight"),
        ("Simplified", "maximum"),
        ("Kernels", "primitives"),
    ],
)
def test_each_tab_shows_its_own_graph(viewer, tab, text):
    expect(viewer.box(text)).to_have_count(0)
    viewer.press(tab)
    expect(viewer.tab).to_have_text(tab)
    expect(viewer.heading).to_have_text(tab)
    expect(viewer.page.locator("#canvas > svg:visible")).to_have_count(1)
    expect(viewer.box(text)).to_be_visible()


def test_a_click_shows_a_nodes_source_and_marks_its_kernel(viewer):
    viewer.box("fc2").click()
    expect(viewer.selected).to_contain_text("fc2")
    for text in "model.py:7", MODEL.splitlines()[6], "fc2_weight", "float32[32, 3]", "units=(3,)":
        expect(viewer.panel).to_contain_text(text)
    expect(viewer.box("softmax_cross_entropy")).to_have_class(re.compile("fused"))
    expect(viewer.box("int64[32]")).not_to_have_class(re.compile("fused"))

    viewer.page.keyboard.press("Escape")
    expect(viewer.selected).to_have_count(0)
    expect(viewer.heading).to_have_text("Forward")


def test_a_name_that_looks_like_html_is_shown_as_text(viewer):
    viewer.box("relu").click()
    expect(viewer.heading).to_contain_text("<b>hidden</b>")
    expect(viewer.page.locator("b")).to_have_count(0)


def test_keys_links_and_history_follow_the_graph(viewer):
    viewer.box("fc1").click()
    viewer.page.keyboard.press("ArrowDown")
    expect(viewer.heading).to_contain_text("relu")
    viewer.follow("fc2")
    expect(viewer.selected).to_contain_text("fc2")
    viewer.page.go_back()
    expect(viewer.heading).to_contain_text("relu")
    viewer.page.keyboard.press("ArrowUp")
    expect(viewer.selected).to_contain_text("fc1")
    viewer.page.reload()  # the address names the box
    expect(viewer.selected).to_contain_text("fc1")


def test_a_node_leads_to_its_kernels_code_and_back(viewer):
    viewer.box("fc1").click()
    viewer.follow("primitives")
    expect(viewer.tab).to_have_text("Kernels")
    expect(viewer.selected).to_be_in_viewport()
    code = viewer.panel.locator("pre")
    expect(code).to_contain_text("for ")
    expect(code).not_to_contain_text("define ")
    viewer.press("llvm")
    expect(code).to_contain_text("define ")

    viewer.follow(re.compile(r"^dense.*fc1"))
    expect(viewer.tab).to_have_text("Forward")
    expect(viewer.selected).to_contain_text("fc1")


def test_search_marks_and_visits_the_boxes_that_hold_every_word(viewer):
    viewer.page.keyboard.press("/")
    expect(viewer.search).to_be_focused()
    viewer.page.keyboard.type("DENSE _weight")
    expect(viewer.heading).to_contain_text("2 found")
    expect(viewer.found).to_have_count(2)
    for name in "fc1", "fc2", "fc1":
        viewer.search.press("Enter")
        expect(viewer.selected).to_contain_text(name)

    viewer.search.fill("dense nothing")
    expect(viewer.heading).to_contain_text("0 found")
    expect(viewer.found).to_have_count(0)


def test_the_picture_zooms_moves_and_fits(viewer):
    box, mouse = viewer.box("fc1"), viewer.page.mouse
    viewer.press("Fit")
    fitted = box.bounding_box()
    viewer.press("Zoom in")
    zoomed = box.bounding_box()
    assert zoomed["width"] == pytest.approx(1.4 * fitted["width"], abs=2)

    x, y = zoomed["x"] + 20, zoomed["y"] + 20
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 60, y + 30, steps=3)
    mouse.up()
    moved = box.bounding_box()
    assert (moved["x"] - zoomed["x"], moved["y"] - zoomed["y"]) == pytest.approx((60, 30), abs=1)
    expect(viewer.selected).to_have_count(0)  # a drag is not a click

    viewer.press("Fit")
    assert box.bounding_box() == pytest.approx(fitted, abs=1)
