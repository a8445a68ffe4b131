"""Colours for every form of the IR. Nothing in the text is read as markup."""

from __future__ import annotations

import re
from typing import Any

import click

from symgrad.ir.dtypes import DType

_KEYWORDS = (
    "graph body return region stage prepack update kernel launch for fold define declare ret"
)
_TOKENS: dict[str, tuple[str, dict[str, Any]]] = {
    "heading": (r"^== .*", {"bold": True, "reverse": True}),
    "removed": (r"^-.*", {"fg": "red"}),
    "added": (r"^\+.*", {"fg": "green"}),
    "comment": (r"(?<!\S)(?:# |; |// ).*|^\.\.\.$", {"dim": True}),
    "value": (r'[%@](?:"(?:[^"\\\n]|\\.)*"|[\w.$]+)', {"fg": "cyan"}),
    "string": (r'"(?:[^"\\\n]|\\.)*"', {"fg": "green"}),
    "type": (rf"\b(?:{'|'.join(map(str, DType))}|i\d+|half|float|double|ptr)\b", {"fg": "blue"}),
    "keyword": (rf"\b(?:{_KEYWORDS.replace(' ', '|')})\b", {"fg": "magenta"}),
    "operator": (r"(?<== )[a-z]\w*\b(?!\[)|^\t[a-z][\w.]*", {"fg": "yellow"}),
}
_TOKEN = re.compile("|".join(f"(?P<{k}>{form})" for k, (form, _) in _TOKENS.items()), re.MULTILINE)


def highlighted(text: str) -> str:
    return _TOKEN.sub(lambda token: click.style(token[0], **_TOKENS[str(token.lastgroup)][1]), text)
