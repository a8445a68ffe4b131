"""What the command prints: results on stdout, and one line for each warning on stderr."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator

import click


def write(text: str) -> None:
    try:
        click.echo(text.rstrip("\n"))
    except OSError as problem:
        # Python flushes stdout once more as it exits, which would fail again, and noisily.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise click.ClickException(f"cannot write the output: {problem.strerror}") from None


def _warn(message: object, *_: object) -> None:
    click.echo(f"warning: {message}", err=True)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (write if record.levelno < logging.WARNING else _warn)(record.getMessage())


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Prints symgrad's log and warnings, whatever the user's file has made of the root logger."""
    logger, handler = logging.getLogger("symgrad"), _Handler()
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
