"""Gives our nodes the line of the torch model that they stem from, for errors and profiles."""

import contextlib
import os
import re
from typing import Any

import torch

from symgrad.ir.origin import Origin, fresh_name, inheriting

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def origin_of(node: Any) -> contextlib.AbstractContextManager[None]:
    """A block whose nodes stem from the innermost frame of an FX node that is not torch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    if not (frames := [frame for frame in frames if not frame[0].startswith(_TORCH)]):
        return contextlib.nullcontext()
    (file, line), operator = frames[-1], node.target.__name__.partition(".")[0]
    return inheriting(name := fresh_name(operator), Origin(operator, name, file, int(line)))
