"""Evidence that an automatic name means the same parameter in two runs of a program.

Such names are numbered in the order of first use, so `dense_1` in a file need not be today's
`dense_1`. Files keep a mark of how each such parameter was made, and loading compares the two.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from symgrad.ir.types import Ints

FILE_KEY = "birthmarks"


class Birthmark(NamedTuple):
    skipped: Ints
    """For each enclosing unnamed module, how many older ones of its class were still unused."""
    source: int
    """A checksum of the lines that made those modules, or that called the operator."""

    @staticmethod
    def of(skipped: Iterable[int], lines: Iterable[str]) -> Birthmark:
        return Birthmark(tuple(skipped), zlib.crc32("\n".join(lines).encode(errors="replace")))


def read_birthmarks(written: Any) -> dict[str, Birthmark]:
    """The inverse of writing them as JSON. Anything else is a `ValueError` or a `TypeError`."""
    pairs = dict(written).items()
    return {name: Birthmark(tuple(map(int, skipped)), int(crc)) for name, (skipped, crc) in pairs}


def unnumbered(name: str) -> str:
    """`dense_1/weight` as `dense/weight`, and `dense3_weight` as `dense_weight`."""
    return re.sub(r"_\d+(?=/)" if "/" in name else r"\d+(?=_[a-z_]+$)", "", name)


class SavedNames:
    """The entries of a file, grouped by which could be mistaken for each other."""

    def __init__(self, shapes: Mapping[str, Ints], marks: Mapping[str, Birthmark]) -> None:
        self._shapes, self._marks = shapes, marks
        self._lookalikes: dict[tuple[str, Ints], list[str]] = {}
        for name, shape in shapes.items():
            self._lookalikes.setdefault((unnumbered(name), shape), []).append(name)

    def like(self, name: str, shape: Ints) -> list[str]:
        """The entries of this shape whose names differ from `name` in their numbers at most."""
        return self._lookalikes.get((unnumbered(name), shape), [])

    def doubt(self, name: str, ours: Birthmark | None, taken: Container[str] | None) -> str | None:
        """A message if the saved entry `name` may belong to another layer, or else `None`.

        `ours` is the mark of the parameter that asks for it. For a file without marks, `taken`
        holds the entries that layers have asked for, or is `None` if more layers are yet to ask.
        """
        if ours is None or name not in self._shapes:
            return None
        rivals = [x for x in self.like(name, self._shapes[name]) if x != name]
        if (saved := self._marks.get(name)) is None:
            rivals = [
                x for x in rivals if taken is not None and x not in taken and any(ours.skipped)
            ]
        elif saved.skipped == ours.skipped:
            sources = {x: self._marks[x].source for x in rivals if x in self._marks}
            rivals = [x for x, source in sources.items() if source == ours.source != saved.source]
        if not rivals:
            return None
        return (
            f"{name!r} may have been saved as {rivals[0]!r}, since unnamed layers are numbered as"
            " they are first called: make and call them all in the order of the run that saved,"
            " and then load, or give them names"
        )
