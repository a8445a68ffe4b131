"""Writes the site's sources into a folder: `python docs/site/gather.py FOLDER`.

The pages in docs/ stay plain Markdown that reads well in the repository. This adds what only
Sphinx needs: a home page and its navigation, from the README, and a reference page for each module.
"""

import importlib
import inspect
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import symgrad

ROOT = Path(__file__).parents[2]
MODULES = [
    "symgrad",
    "symgrad.sym",
    "symgrad.numpy",
    "symgrad.numpy.linalg",
    "symgrad.numpy.fft",
    "symgrad.special",
    "symgrad.ops",
    "symgrad.nn",
    "symgrad.nn.initializers",
    "symgrad.optim",
    "symgrad.graph_util",
    "symgrad.onnx",
    "symgrad.distributed",
    "symgrad.cuda",
    "symgrad.testing",
]
FOREIGN_BASES = ["BaseException", "Mapping", "object", "str", "tuple"]


def navigation(readme: str) -> dict[str, list[str]]:
    """The entries under each caption: one for each row of the README's tables of pages."""
    tables = re.findall(r"^\| (.+) \| Covers \|\n((?:\|.*\n)+)", readme, re.MULTILINE)
    link = re.compile(r"^\| \[(.+?)\]\((?:docs/)?(.+?)\.md\)", re.MULTILINE)
    return {
        caption: [f"{title} <{page}>" for title, page in link.findall(rows)]
        for caption, rows in tables
    }


def home_page(readme: str) -> str:
    sections = navigation(readme) | {"API reference": [f"reference/{name}" for name in MODULES]}
    trees = (
        "\n".join(["```{toctree}", f":caption: {caption}", ":hidden:", "", *entries, "```"])
        for caption, entries in sections.items()
    )
    return "\n\n".join([from_root(readme), *trees])


def from_root(page: str) -> str:
    """A page of the repository's root, with the links that it needs beside the others."""
    return re.sub(r'(\]\(|src=")docs/', r"\1", page)


def public_members(module: ModuleType) -> dict[str, object]:
    names = getattr(module, "__all__", None) or [n for n in dir(module) if not n.startswith("_")]
    return {name: getattr(module, name) for name in sorted(names, key=str.lower)}


def has_an_entry(module: ModuleType, name: str) -> bool:
    """Our own functions and classes have one each, under `symgrad` if it has them too."""
    member = getattr(module, name)
    is_ours = inspect.isroutine(member) or inspect.isclass(member)
    is_ours = is_ours and member.__module__.startswith("symgrad")
    return is_ours and (module is symgrad or member is not getattr(symgrad, name, None))


def reference_page(name: str) -> str:
    module = importlib.import_module(name)
    public = public_members(module)
    members = {key: value for key, value in public.items() if has_an_entry(module, key)}
    classes = {member for member, value in members.items() if inspect.isclass(value)}
    summary = "\n".join(f"   {member}" for member in members)
    blocks = [
        f"{name}\n{'=' * len(name)}",
        f".. automodule:: {name}",
        f".. autosummary::\n   :signatures: none\n\n{summary}",
    ]
    if others := [f"`{key}`" for key in public if key not in members]:
        blocks.append(f"It also has {', '.join(others)}.")
    for member in members:
        if member in classes:
            # What comes from a public base class is described there.
            bases = ", ".join(sorted({*FOREIGN_BASES, *classes} - {member}))
            blocks.append(f".. autoclass:: {member}\n   :members:\n   :inherited-members: {bases}")
        else:
            blocks.append(f".. autofunction:: {member}")
    return "\n\n".join(blocks) + "\n"


def gather(folder: Path) -> None:
    shutil.copytree(ROOT / "docs/images", folder / "images", dirs_exist_ok=True)
    for page in ROOT.glob("docs/*.md"):
        shutil.copy(page, folder)
    pages = {
        "index.md": home_page((ROOT / "README.md").read_text("utf-8")),
        "CHANGELOG.md": from_root((ROOT / "CHANGELOG.md").read_text("utf-8")),
        **{f"reference/{name}.rst": reference_page(name) for name in MODULES},
    }
    (folder / "reference").mkdir(exist_ok=True)
    for name, text in pages.items():
        (folder / name).write_text(text, "utf-8")


if __name__ == "__main__":
    gather(Path(sys.argv[1]))
