"""A diagram as SVG. Users' text goes only between tags, and always escaped."""

from __future__ import annotations

import html
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from symgrad.drawing.diagram import FILLS, Box, Diagram, Line, printable
from symgrad.drawing.layout import Layout, Point, Size, lay_out

_CHARACTER, _LINE = 7.25, 15  # the room that a monospace font of 12 pixels needs
_PADDING, _MARGIN = 7, 16
_MOST_COLUMNS = 40
_ASIDE_GAP = 2

# A notebook may put this into its own page, so each rule is confined to the picture.
_RULES = {
    "text": "font:12px ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace;fill:#1c2128",
    "rect": "stroke:#8b949e",
    "path": "fill:none;stroke:#6e7781;stroke-width:1.2",
    ".title": "font-weight:bold",
    ".faint": "fill:#57606a",
    ".result": "fill:#116329;font-weight:bold",
    ".aside": "text-anchor:end",
    ".body": "fill:#fff;stroke-dasharray:4 3",
    ".paper": "fill:#fff;stroke:none",
    **{f".{kind}>rect": f"fill:{fill}" for kind, fill in FILLS.items()},
}
_STYLE = "".join(f".symgrad {selector}{{{rule}}}" for selector, rule in _RULES.items())


def svg(whole: Diagram[Any]) -> str:
    """Each box is a group whose `data-box` is its number, and arrows have those of their ends."""
    numbers, diagrams = whole.numbered(), whole.with_bodies()
    columns = {box: count for part in diagrams for box, count in _column_counts(part).items()}
    sizes: dict[Box[Any], Size] = {}
    layouts: dict[Diagram[Any], Layout] = {}
    frames: dict[Diagram[Any], Size] = {}
    for diagram in reversed(diagrams):
        positions = {box: position for position, box in enumerate(diagram.boxes)}
        sizes |= {box: _size(box, columns[box], frames) for box in diagram.boxes}
        sources = [map(positions.__getitem__, box.sources) for box in diagram.boxes]
        layouts[diagram] = lay_out([sizes[box] for box in diagram.boxes], sources)
        frames[diagram] = _frame(diagram, layouts[diagram].size)

    corners: dict[Diagram[Any], Point] = {whole: (0, 0)}
    parts: list[str] = []
    for diagram in diagrams:
        (left, top), layout = corners[diagram], layouts[diagram]
        parts.append(
            _rectangle(left, top, frames[diagram], "paper" if diagram is whole else "body")
        )
        if diagram.caption:
            parts.append(_text(left + _PADDING, top + _LINE, "faint", printable(diagram.caption)))
        left, top = left + _MARGIN, top + _MARGIN + _LINE * bool(diagram.caption)
        parts.append(f'<g transform="translate({left:.0f} {top:.0f})">')
        parts += _arrows(diagram.boxes, layout, numbers)
        for box, (x, y) in zip(diagram.boxes, layout.corners, strict=True):
            parts.append(_box(box, numbers[box], (x, y), sizes[box], columns[box]))
            for body in box.bodies:
                corners[body] = left + x + _PADDING, top + y + _text_height(box)
                x += frames[body].width + _PADDING
        parts.append("</g>")
    width, height = frames[whole]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="symgrad" width="{width:.0f}" '
        f'height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}">'
        f"<style>{_STYLE}</style>{''.join(parts)}</svg>"
    )


def _column_counts(diagram: Diagram[Any]) -> dict[Box[Any], int]:
    """Each box's width in characters. All but inputs share one, so that arrows run straight."""
    needed = {box: min(max(map(_columns, box.lines)), _MOST_COLUMNS) for box in diagram.boxes}
    widest = max(needed.values(), default=0)
    return {box: own if box.kind == "input" else widest for box, own in needed.items()}


def _text_width(columns: int) -> float:
    return round(columns * _CHARACTER) + _PADDING


def _text_height(box: Box[Any]) -> float:
    return len(box.lines) * _LINE + _PADDING


def _size(box: Box[Any], columns: int, frames: Mapping[Diagram[Any], Size]) -> Size:
    width = sum(frames[body].width + _PADDING for body in box.bodies) + _PADDING
    height = max((frames[body].height + _PADDING for body in box.bodies), default=0)
    return Size(max(width, _text_width(columns) + _PADDING), _text_height(box) + height)


def _frame(diagram: Diagram[Any], inside: Size) -> Size:
    width = max(inside.width, len(diagram.caption) * _CHARACTER)
    return Size(width + 2 * _MARGIN, inside.height + 2 * _MARGIN + _LINE * bool(diagram.caption))


def _box(box: Box[Any], number: int, corner: Point, size: Size, columns: int) -> str:
    left, top = corner
    parts = [f'<g class="{box.kind}" data-box="{number}">', _rectangle(left, top, size)]
    for row, line in enumerate(box.lines, 1):
        text, aside = _fitted(line, columns)
        parts.append(_text(left + _PADDING, top + row * _LINE, line.style, text))
        if aside:
            parts.append(
                _text(left + _text_width(columns), top + row * _LINE, "faint aside", aside)
            )
    return "".join([*parts, "</g>"])


def _arrows(
    boxes: Sequence[Box[Any]], layout: Layout, numbers: Mapping[Box[Any], int]
) -> Iterator[str]:
    """A source that is too far off for an arrow is named above its user."""
    remote: defaultdict[int, list[str]] = defaultdict(list)
    for source, user, route in layout.arrows:
        if route:
            ends = f'data-from="{numbers[boxes[source]]}" data-to="{numbers[boxes[user]]}"'
            yield f'<path {ends} d="{_curve(route)}m-3.5-6l3.5 6l3.5-6"/>'
        else:
            remote[user].append(boxes[source].lines[0].text)
    for user, titles in remote.items():
        left, top = layout.corners[user]
        yield _text(left, top - 4, "faint", _clipped(printable(f"↓{','.join(titles)}"), 14))


def _curve(route: Sequence[Point]) -> str:
    steps = ["M{:.0f} {:.0f}".format(*route[0])]
    for (x, y), (to_x, to_y) in itertools.pairwise(route):
        if x == to_x:
            steps.append(f"V{to_y:.0f}")
        else:
            middle = (y + to_y) / 2 - 3  # so that it has turned before the arrow's head
            steps.append(f"C{x:.0f} {middle:.0f} {to_x:.0f} {middle - 9:.0f} {to_x:.0f} {to_y:.0f}")
    return "".join(steps)


def _rectangle(left: float, top: float, size: Size, style: str = "") -> str:
    where = f'x="{left:.0f}" y="{top:.0f}" width="{size.width:.0f}" height="{size.height:.0f}"'
    return f'<rect class="{style}" {where} rx="5"/>' if style else f'<rect {where} rx="5"/>'


def _text(x: float, y: float, style: str, text: str) -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{html.escape(text)}</text>'


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _columns(line: Line) -> int:
    return _width(printable(line.text + line.aside)) + _ASIDE_GAP * bool(line.aside)


def _fitted(line: Line, columns: int) -> tuple[str, str]:
    """Fits a line's two parts into a width, by clipping the longer."""
    text, aside = printable(line.text), printable(line.aside)
    room = columns - _ASIDE_GAP * bool(aside)
    aside = _clipped(aside, max(room - _width(text), room // 2))
    return _clipped(text, room - _width(aside)), aside


def _clipped(text: str, columns: int) -> str:
    """Shortens text by eliding its middle, since names in one model tend to start or end alike."""
    if _width(text) <= columns:
        return text
    half = (columns - 1) // 2
    while _width(clipped := f"{text[:half]}…{text[len(text) - half :]}") > columns and half:
        half -= 1
    return clipped
