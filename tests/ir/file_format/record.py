"""The record of what saved files may say of each operator. Running this module updates it.

An operator is a set of words: `data` for an input, `mask?` for an optional one, `*args` for many,
`axis=` for an attribute that must be given, `axis=1` for one with a default, and `mode:same` for a
choice that an attribute offers.
"""

import inspect
import sys
import typing
from pathlib import Path

import symgrad  # noqa: F401  (registers every operator)
from symgrad.ir.file_format.versions import current_version
from symgrad.ir.registry import all_operators
from symgrad.ir.signature import REQUIRED

RECORD = Path(__file__).with_name("operators.txt")
UPDATE = "python -m tests.ir.file_format.record"

NEEDS_MIGRATION = f"""\
Files that users have saved would no longer open, or would mean something else.
Undo the change, or add a migration to ir/file_format/versions.py and run `{UPDATE}`.
(If no release has written this format version yet, delete {RECORD.name} and run that.)"""


def _choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def words_of(op):
    declared = inspect.signature(op.function, eval_str=True).parameters
    words = []
    for each in op.signature.inputs:
        # A file lists the weights that a call made, so an older one would lack a new kind.
        # It needs none that a flag, which is off by default, leaves out.
        flag = each.learned and each.learned.unless_off
        is_off = flag and not op.signature.parameters[flag].default
        is_optional = not each.is_needed and (not each.learned or bool(is_off))
        words.append(f"*{each.name}" if each.variadic else each.name + "?" * is_optional)
    for each in op.signature.attributes:
        default = "" if each.default is REQUIRED else repr(each.default).replace(" ", "")
        words.append(f"{each.name}={default}")
        words += [f"{each.name}:{choice}" for choice in _choices(declared[each.name].annotation)]
    return words


def today():
    return {op.name: words_of(op) for op in sorted(all_operators(), key=lambda op: op.name)}


def recorded():
    """The format version that the record is of, and its operators."""
    head, *lines = RECORD.read_text(encoding="utf-8").splitlines()
    return int(head.split()[-1]), {name: words for name, *words in map(str.split, lines)}


def _is_optional(word):
    return word.endswith("?") or ":" in word or bool(word.partition("=")[2])


def _inputs(words):
    return [word for word in words if "=" not in word and ":" not in word]


def breaking_changes(old, new):
    """What a file of the `old` operators needs a migration for."""
    for name, before in old.items():
        if (after := new.get(name)) is None:
            yield f"{name} is gone"
            continue
        yield from (f"{name} has lost {word}" for word in before if word not in after)
        added = [word for word in after if word not in before]
        yield from (f"{name} now needs {word}" for word in added if not _is_optional(word))
        kept = [word for word in _inputs(after) if word in before]
        if kept != [word for word in _inputs(before) if word in after]:
            yield f"{name} takes its inputs in another order"


def update():
    version, old = recorded() if RECORD.exists() else (0, {})
    if version == current_version() and (changes := list(breaking_changes(old, today()))):
        sys.exit("\n".join([*changes, NEEDS_MIGRATION]))
    lines = [" ".join([name, *words]) for name, words in today().items()]
    head = f"# Made by `{UPDATE}` for format version {current_version()}"
    RECORD.write_text("\n".join([head, *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    update()
