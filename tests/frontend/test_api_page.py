import re
from pathlib import Path

import pytest

import symgrad as sg
import symgrad.distributed
import symgrad.nn
import symgrad.onnx
import symgrad.testing
from symgrad.eager.nodes import TensorNode
from symgrad.ir.registry import OPERATORS


def read(page):
    return (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")


def unmentioned(names, page="api"):
    text = read(page)
    return [name for name in names if not re.search(rf"`(\w+\.)*{name}[`(=]", text)]


@pytest.mark.parametrize(
    ("module", "page"),
    [
        *((module, "api") for module in (sg, sg.sym, sg.graph_util, sg.onnx, symgrad.testing)),
        (sg.optim, "optimisers"),
        (sg.distributed, "distributed"),
        (symgrad.nn, "training"),
    ],
)
def test_the_page_names_all_that_a_module_exports(module, page):
    assert all(hasattr(module, name) for name in module.__all__)
    assert unmentioned((name for name in module.__all__ if name not in OPERATORS), page) == []


@pytest.mark.parametrize(
    ("public", "page"),
    [
        *((public, "api") for public in (sg.Symbol, sg.Function, sg.graph_util.Graph)),
        (sg.optim.Optimizer, "optimisers"),
        (sg.onnx.Model, "onnx"),
        (sg.Jitted, "jit"),
        (sg.Tensor, "eager"),
        (TensorNode, "eager"),
    ],
)
def test_the_page_names_every_public_member(public, page):
    members = (name for name in dir(public) if not name.startswith("_") and hasattr(public, name))
    missing = unmentioned(members, page)
    if public in (sg.Symbol, sg.Tensor):  # NumPy's methods are listed once, for both
        methods = read("numpy").partition("## Methods")[2].partition("\n## ")[0]
        missing = [name for name in missing if f"`{name}`" not in methods]
    assert missing == []


def test_the_page_names_every_environment_variable():
    folders = {*sg.__path__, *(Path(sg.__file__).parents[1] / f for f in ("runtime", "compiler"))}
    source = "".join(p.read_text("utf-8") for f in folders for p in Path(f).rglob("*.py"))
    variables = set(re.findall(r"SYMGRAD_[A-Z_]+", source))
    assert "SYMGRAD_CACHE_DIR" in variables
    assert unmentioned(variables) == []
