"""What the command prints: results on stdout, and one line for each warning on stderr."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _inert(text: str) -> str:
    """Escapes control characters, since names and source lines come from users' files."""
    return _CONTROL.sub(lambda character: repr(character[0])[1:-1], text)


def write(text: str, highlight: Callable[[str], str] | None = None) -> None:
    shown = _inert(text.rstrip("\n"))
    try:
        click.echo(highlight(shown) if highlight and _shows_colour() else shown, color=True)
    except OSError as problem:
        # Python flushes stdout once more as it exits, which would fail again, and noisily.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(f"cannot write the output: {problem.strerror}") from None


def _shows_colour() -> bool:
    from rich.console import Console  # late, as few commands need it

    terminal = Console()
    return terminal.color_system is not None and not terminal.no_color


def complain(kind: str, message: object) -> None:
    click.echo(f"{kind}: {_inert(str(message))}", err=True)


def _warn(message: object, *_: object) -> None:
    complain("warning", message)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (write if record.levelno < logging.WARNING else _warn)(record.getMessage())


@contextlib.contextmanager
def showing_progress(log: str) -> Iterator[None]:
    """Prints one log, and all warnings, whatever the user's file has made of the root logger."""
    logger, handler = logging.getLogger(log), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = _warn  # type: ignore[assignment]
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
