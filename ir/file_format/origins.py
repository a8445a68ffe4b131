"""Users' lines in a file: where each was, and a checksum in place of its text."""

import linecache
import os
import zlib
from typing import Any

from symgrad.ir.origin import Origin


class _RecordedOrigin(Origin):
    """By the time that a graph is loaded, its source may have been edited, or be elsewhere."""

    checksum: int

    @property
    def source(self) -> str:
        is_readable = self.file in linecache.cache or os.path.isfile(self.file)
        text = super().source if is_readable else ""
        return text if _checksum(text) == self.checksum else ""


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def write_origin(origin: Origin) -> list[Any]:
    if isinstance(origin, _RecordedOrigin):
        return [*origin, origin.checksum]
    return [*origin, _checksum(origin.source)]


def read_origin(data: Any) -> Origin:
    match data:
        case [str(operator), str(name), str(file), int(line), int(checksum)]:
            origin = _RecordedOrigin(operator, name, file, line)
            origin.checksum = checksum
            return origin
    raise ValueError(f"{data!r:.60} is not a place in a program")
