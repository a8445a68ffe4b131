"""The entry point. Every failure ends here, as one message and a status."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from symgrad import __version__
from symgrad.ir.errors import CompilerError, GraphError
from symgrad.tools import console
from symgrad.tools.commands import cache, check, doctor, export, ir, profile, run
from symgrad.tools.viewing import view

_COMMANDS = [cache, check, doctor, export, ir, profile, run, view]
_INTERRUPTED = 130


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def symgrad() -> None:
    """Runs a graph, exports it for C, prints or draws its IR, checks it, or times its kernels.

    SOURCE is an ONNX file, a file that sg.save wrote, or model.py:name, where name is a symbol, a
    list of symbols, a Graph, a compiled function, an ONNX model, or a function of no arguments that
    returns one of these.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        status = symgrad.main(arguments, "symgrad", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as problem:
        problem.show()
        status = problem.exit_code
    except click.ClickException as problem:
        _fail(problem.format_message(), problem.exit_code)
    except click.Abort:
        _fail("interrupted", _INTERRUPTED)
    except (GraphError, ValueError, AssertionError) as problem:
        _fail(str(problem))
    except MemoryError as problem:
        _fail(f"out of memory: {problem}")
    except CompilerError as problem:
        _fail(f"a bug in symgrad: {problem}")
    except Exception as problem:
        _fail(f"{type(problem).__name__}: {problem}")
    sys.exit(status or 0)


def _fail(message: str, status: int = 1) -> NoReturn:
    console.complain("error", message)
    sys.exit(status)
