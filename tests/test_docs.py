"""The examples that people copy print what their comments say."""

import re
from pathlib import Path

import pytest

from symgrad import nn
from symgrad.compiler.pipeline import timed_stages
from symgrad.runtime import native

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = {
    "adding-an-operator.md",  # which registers operators, and so needs a process of its own
    "pretrained-models.md",  # which needs a tuned classifier
}


def program_on(page):
    return "".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if program_on(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_they_claim(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    nn.clear_parameters()
    program = program_on(page)
    exec(compile(program, page.name, "exec"), {})
    claims = re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == claims


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(([\w/.-]+\.md)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_page_quotes_real_ir():
    page, names = ROOT / "docs/architecture.md", {}
    exec(program_on(page), names)
    step = names["step"]._definition.declared_step()
    dumps = "\n".join([str(step), *(stage.text() for stage in timed_stages(step, native.host()))])
    _diagram, *quoted = re.findall(
        r"```text\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    )
    lines = [line.strip() for block in quoted for line in block.splitlines()]
    assert lines and [line for line in lines if line != "..." and line not in dumps] == []
