"""The stubs against the code. tests/typed_programs.py has what a checker must make of them."""

import ast
import runpy
from pathlib import Path

import pytest

from symgrad import sym

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "generate_stubs.py"))


@pytest.fixture(scope="module")
def stubs():
    return GENERATOR["stubs"]()


def test_the_stubs_are_current(stubs):
    stale = [path.name for path, text in stubs.items() if path.read_text("utf-8") != text]
    assert not stale, "run `make stubs`"


def test_the_stub_of_sym_has_every_name_and_docstring(stubs):
    body = ast.parse(stubs[GENERATOR["FRONTEND"] / "sym.pyi"]).body
    docs = {x.name: ast.get_docstring(x) for x in reversed(body) if isinstance(x, ast.FunctionDef)}
    imported = {each.asname for x in body if isinstance(x, ast.ImportFrom) for each in x.names}
    assert {*docs, *imported} - {None} == set(sym.__all__)
    assert all(docs.values())
    assert docs["conv2d"] == sym.conv2d.__doc__
