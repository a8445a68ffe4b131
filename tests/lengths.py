"""Watches what functions with named lengths compile."""

import contextlib
import logging
from dataclasses import dataclass, field

from symgrad._functions.specialiser import Specialiser


@dataclass
class Compiles(logging.Handler):
    steps: list = field(default_factory=list)
    """The typed step of each variant that was built."""
    obstacles: list = field(default_factory=list)
    """The errors that made a function fall back on fixed lengths."""
    __hash__ = object.__hash__

    def __post_init__(self):
        super().__init__()

    def emit(self, record):
        if record.exc_info:
            self.obstacles.append(record.exc_info[1])

    def __len__(self):
        return len(self.steps)


@contextlib.contextmanager
def watching_compiles():
    """Raises on leaving if a function had to fall back, since that hides a fault of ours."""
    seen, log, build = Compiles(), logging.getLogger("symgrad.compile"), Specialiser._build

    def recording(self, step, *rest):
        built = build(self, step, *rest)
        seen.steps.append(step)
        return built

    level = log.level
    log.setLevel(logging.INFO)
    log.addHandler(seen)
    Specialiser._build = recording
    recall, Specialiser._recall = Specialiser._recall, lambda *_: None  # has no step
    try:
        yield seen
    finally:
        Specialiser._build, Specialiser._recall = build, recall
        log.removeHandler(seen)
        log.setLevel(level)
    if seen.obstacles:
        raise seen.obstacles[0]
