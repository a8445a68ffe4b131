"""The examples that people copy print what their comments say."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/memory.md",
        "docs/reliability.md",
        "docs/cuda.md",
        "docs/loops-and-transforms.md",
        "docs/debugging.md",
        "docs/eager.md",
        "docs/optimisers.md",
        "docs/viewing.md",
        "docs/onnx.md",
        "docs/onnx-export.md",
    ],
)
def test_examples_print_what_they_claim(page, capsys):
    text = (ROOT / page).read_text(encoding="utf-8")
    program = "".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    exec(compile(program, page, "exec"), {})
    claims = re.findall(r"^print\(.*\)  # (.*)$", program, re.MULTILINE)
    assert claims and capsys.readouterr().out.splitlines() == claims


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([\w/.-]+\.md)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
