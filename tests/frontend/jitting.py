"""What the tests of `jit` share."""

import collections
import contextlib
import functools
import logging

import symgrad as sg

jit = functools.partial(sg.jit, target="numpy")


@contextlib.contextmanager
def events(caplog):
    """Counts, once the block has ended, the traces and the compiles in it."""
    counts = collections.Counter()
    caplog.clear()
    with caplog.at_level(logging.INFO, "symgrad.compile"):
        yield counts
    counts.update(message.split()[0].removeprefix("re") for message in caplog.messages)
