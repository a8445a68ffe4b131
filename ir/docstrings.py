"""Completes an operator's Google-style docstring with the arguments that it shares with others."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_SECTION = re.compile(r"\n\n(?=(?:Args|Returns|Raises|Example):\n)")
_ENTRY = re.compile(r"^    \*?(\w+):.*(?:\n {8}.*)*", re.MULTILINE)
_EVERYWHERE = """Arguments that mean the same in every module.

Args:
    seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
        from the global generator, which `sg.seed` resets.
    stream: The state of that stream, a uint64 key and counter.
    name: The name of the node."""


class _Docstring(NamedTuple):
    text: str
    arguments: dict[str, str]
    """The entries under `Args:`, by name."""
    sections: list[str]
    """The others, such as `Returns:`."""


@functools.lru_cache(16)
def _parsed(docstring: str | None) -> _Docstring:
    text, *sections = _SECTION.split(inspect.cleandoc(docstring or ""))
    listed = sections.pop(0) if sections and sections[0].startswith("Args:") else ""
    return _Docstring(text, {entry[1]: entry[0] for entry in _ENTRY.finditer(listed)}, sections)


def completed(
    docstring: str | None,
    module_docstring: str | None,
    parameters: Iterable[str],
    learned: Collection[str],
    notes: Sequence[str],
    addition: str = "",
) -> str:
    """A docstring that describes all of `parameters`, with `notes` as a last paragraph.

    One that has `Returns:` gets the entries that its `Args:` lacks from its module's docstring.
    Any other names its arguments in prose. `addition` holds further prose and `Args:`.
    """
    own, added = _parsed(docstring), _parsed(addition)
    sections = own.sections
    if sections and sections[0].startswith("Returns:"):
        shared = _parsed(_EVERYWHERE).arguments | _parsed(module_docstring).arguments
        entries = shared | own.arguments | added.arguments
        for name in entries.keys() & learned:
            entries[name] += "\n        If left out, it is a new parameter."
        sections = ["\n".join(["Args:", *filter(None, map(entries.get, parameters))]), *sections]
    else:
        notes = [*notes, "`name` names the node."]
    return "\n\n".join(filter(None, [own.text, added.text, " ".join(notes), *sections]))
