"""Reads a user's plain text file, for the language models among the examples."""

import codecs
import unicodedata
from pathlib import Path


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """Line ends become newlines. A byte-order mark tells the encoding, and is dropped."""
    if encoding is None:
        with open(path, "rb") as file:
            start = file.read(4)
        if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
            encoding = "utf-32"
        else:
            is_utf16 = start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            encoding = "utf-16" if is_utf16 else "utf-8"
    try:
        text = Path(path).read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text: give its --encoding") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters: if it is text, give its --encoding")
    return unicodedata.normalize("NFC", text)  # an accent is one character, however it was typed
