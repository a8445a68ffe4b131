"""Puts diagrams, and what there is to say of each box, into one HTML file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from string import Template
from typing import Any, NamedTuple

from symgrad.drawing.diagram import Box, Diagram, printable
from symgrad.drawing.svg import svg
from symgrad.ir.origin import without_folders


class Row(NamedTuple):
    text: str
    aside: str = ""
    link: Box[Any] | None = None


class Details(NamedTuple):
    """What the side panel shows of a box."""

    sections: Mapping[str, Sequence[Row]]
    code: Mapping[str, str] = {}
    groups: Sequence[str] = ()
    """Boxes that share one light up together."""


class Tab(NamedTuple):
    title: str
    note: str
    diagram: Diagram[Any] = Diagram()
    describe: Callable[[Box[Any]], Details] = lambda box: Details({})


def page(title: str, tabs: Sequence[Tab]) -> str:
    """The HTML page. Its content security policy allows our one script, and no fetches."""
    template, style, script = (
        resources.files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(template).substitute(
        title=html.escape(printable(title)),
        style=style,
        pictures="\n".join(svg(tab.diagram) for tab in tabs),
        data=json.dumps(_data(tabs), separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _data(tabs: Sequence[Tab]) -> dict[str, Any]:
    """The page's data as JSON. Listings are deduplicated, since many kernels have the same code."""
    numbers = [tab.diagram.numbered() for tab in tabs]
    addresses = {box: (tab, n) for tab, own in enumerate(numbers) for box, n in own.items()}
    listings: dict[str, int] = {}

    def row(text: str, aside: str, link: Box[Any] | None) -> list[Any]:
        return [printable(text), printable(aside), link and addresses[link]]

    def entry(box: Box[Any], details: Details) -> dict[str, Any]:
        sections = ((heading, rows) for heading, rows in details.sections.items() if rows)
        return {
            "title": printable(box.lines[0].text),
            "name": printable(box.lines[0].aside),
            "words": printable(" ".join(map(str, box.lines))),
            "sources": [addresses[source][1] for source in dict.fromkeys(box.sources)],
            "sections": {heading: [row(*fields) for fields in rows] for heading, rows in sections},
            "code": {
                k: listings.setdefault(text, len(listings)) for k, text in details.code.items()
            },
            "groups": details.groups,
        }

    described = [
        {
            "title": tab.title,
            "note": "\n".join(map(printable, without_folders(tab.note).split("\n"))),
            "boxes": [entry(box, tab.describe(box)) for box in boxes],
        }
        for tab, boxes in zip(tabs, numbers, strict=True)
    ]
    return {"tabs": described, "listings": list(listings)}
