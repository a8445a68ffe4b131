"""The examples that people copy print what their comments say."""

import re
import sys
from pathlib import Path

import pytest

from docs.images import chart
from docs.site import gather
from symgrad import nn
from symgrad.compiler.pipeline import timed_stages
from symgrad.runtime import native
from symgrad.tools.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = {
    "adding-an-operator.md",  # which registers operators, and so needs a process of its own
    "pretrained-models.md",  # which needs a tuned classifier
    "pytorch.md",  # which needs torch
    "tutorial.md",  # whose commands need the files that its program saves
}


def program_on(page):
    return "".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


def run_and_check_claims(page, capsys):
    nn.clear_parameters()
    program = program_on(page)
    exec(compile(program, page.name, "exec"), {})
    claims = re.findall(r"^ *print\(.*\)  # (.*)$", program, re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == claims


def anchors_on(page):
    """Those that GitHub gives its headings."""
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if program_on(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_examples_run_and_print_what_they_claim(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    run_and_check_claims(page, capsys)


@pytest.mark.parametrize(
    "left_out", [("profile", "check"), pytest.param((), marks=pytest.mark.exhaustive)], ids=str
)
def test_the_tutorial_runs_and_its_commands_print_what_it_shows(
    left_out, capsys, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = ROOT / "docs/tutorial.md"
    run_and_check_claims(page, capsys)
    sessions = re.findall(r"^\$ symgrad (.*)\n([^$`]*)", page.read_text("utf-8"), re.MULTILINE)
    assert sessions
    for command, shown in sessions:
        if command.split()[0] not in left_out:
            with pytest.raises(SystemExit) as ended:
                main(command.split())
            printed = capsys.readouterr().out.splitlines()
            assert ended.value.code == 0
            assert {line for line in shown.splitlines() if line.strip() != "..."} <= set(printed)


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        links = re.findall(r"\]\(([\w/.-]+\.\w+)?(?:#([\w-]+))?\)", page.read_text("utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_on(target), f"{page.name}: {path}#{anchor}"


def test_the_readme_lists_every_page_for_the_sites_navigation():
    entries = "".join(map("".join, gather.navigation(PAGES[0].read_text("utf-8")).values()))
    assert [page.name for page in PAGES[1:] if entries.count(f"<{page.stem}>") != 1] == []


def test_the_sites_reference_has_every_public_module():
    listed = re.findall(
        r"^\| `(symgrad[\w.]*)` \|", (ROOT / "docs/api.md").read_text("utf-8"), re.M
    )
    assert {*listed} == {name for name in gather.MODULES if name.count(".") < 2}


def test_the_chart_shows_the_benchmarks_figures():
    assert chart.CHART.read_text("utf-8") == chart.chart(), "run `python -m docs.images.chart`"


def test_the_chart_reads_the_column_of_speed_ups():
    other = "| Name | Time |\n|---|--:|\n| `a` | 1 ms |\n"
    wanted = "| Name | Speed-up | Time |\n|---|--:|--:|\n| `b_1`: a note | **0.58x** | 2 ms |\n"
    assert chart.speed_ups(f"\n## Steps\n\n{other}\n{wanted}", "Steps") == {"b_1": 0.58}


def test_the_picture_of_the_viewer_is_small():
    assert (ROOT / "docs/images/viewer.png").stat().st_size < 120_000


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
