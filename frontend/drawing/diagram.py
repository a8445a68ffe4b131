"""Diagrams: boxes of text, the arrows between them, and further diagrams inside boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

Subject = TypeVar("Subject")
Kind: TypeAlias = Literal["input", "plain", "weighted", "gradient", "control", "fixed"]

FILLS: dict[Kind, str] = {
    "input": "#dcf3df",
    "plain": "#ffffff",
    "weighted": "#dde9fb",
    "gradient": "#fde8d7",
    "control": "#f3edfb",
    "fixed": "#eceef1",
}

_LISTED = 4


class Line(NamedTuple):
    text: str
    aside: str = ""
    """Goes at the right end."""
    style: Literal["title", "text", "faint", "result"] = "text"

    def __str__(self) -> str:
        return f"{self.text} {self.aside}" if self.aside else self.text


@dataclass(eq=False)
class Box(Generic[Subject]):
    subject: Subject
    kind: Kind
    lines: list[Line]
    """The first is the title."""
    sources: list[Box[Subject]] = field(default_factory=list)
    """Earlier boxes of the same diagram."""
    bodies: list[Diagram[Subject]] = field(default_factory=list)

    @property
    def heading(self) -> str:
        return str(self.lines[0])


@dataclass(eq=False)
class Diagram(Generic[Subject]):
    caption: str = ""
    boxes: list[Box[Subject]] = field(default_factory=list)

    def with_bodies(self) -> list[Diagram[Subject]]:
        """This one and all inside it, each before its own bodies."""
        found = [self]
        for diagram in found:
            found += [body for box in diagram.boxes for body in box.bodies]
        return found

    def numbered(self) -> dict[Box[Subject], int]:
        """The boxes at every depth, with the numbers that every format knows them by."""
        boxes = (box for diagram in self.with_bodies() for box in diagram.boxes)
        return {box: number for number, box in enumerate(boxes)}


def first_few(lines: Sequence[Line]) -> list[Line]:
    if len(lines) <= _LISTED + 1:
        return list(lines)
    return [*lines[:_LISTED], Line(f"and {len(lines) - _LISTED} more", style="faint")]


def printable(text: str) -> str:
    """Spells out newlines and their kin, most of which XML or UTF-8 cannot hold in any form."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else repr(character)[1:-1] for character in text
    )
