"""Rewrites the index in operators.md from the operators' definitions."""

import inspect
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from symgrad import sym
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Op
from symgrad.ir.registry import all_operators

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- What follows is written by `python docs/generate_operators.py`. -->\n"


def _family(op: Op) -> str:
    return op.function.__module__


def _as_typed(parameter: inspect.Parameter) -> inspect.Parameter:
    parameter = parameter.replace(annotation=parameter.empty)
    is_dtype = isinstance(parameter.default, DType)
    return parameter.replace(default=parameter.default.name) if is_dtype else parameter


def _row(op: Op) -> str:
    *parameters, _name = map(
        _as_typed, inspect.signature(getattr(sym, op.name)).parameters.values()
    )
    notes = op.doc.splitlines()[:1]
    if learned := [f"`{each.name}`" for each in op.signature.inputs if each.learned]:
        notes.append(f"Learned if left out: {', '.join(learned)}.")
    if not op.differentiable:
        notes.append("No gradient.")
    if op.aliases:
        notes.append(f"Also called {', '.join(f'`{alias}`' for alias in op.aliases)}.")
    meaning = " ".join(notes).replace("|", r"\|")
    return f"| `{op.name}{inspect.Signature(parameters)}` | {meaning} |"


def _reference() -> Iterator[str]:
    public = sorted((op for op in all_operators() if op.public), key=_family)
    for family, ops in itertools.groupby(public, _family):
        title = family.rpartition(".")[2].replace("_", " ").capitalize()
        summary = (sys.modules[family].__doc__ or "").splitlines()[0]
        yield from ["", f"## {title}", "", summary, "", "| Operator | Meaning |", "|---|---|"]
        yield from map(_row, ops)


def page_text() -> str:
    head = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return head + MARKER + "\n".join(_reference()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page_text(), encoding="utf-8")
