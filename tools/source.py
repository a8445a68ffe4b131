"""Finds the graph that a SOURCE stands for: in a saved file, or by running `model.py:name`."""

from __future__ import annotations

import contextlib
import sys
import traceback
import types
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from symgrad import saving
from symgrad.function import Function
from symgrad.graph_util import Graph
from symgrad.ir.errors import InputError
from symgrad.ir.tensor_file import starts_like_one
from symgrad.symbol import Symbol, values_of
from symgrad.tools.model import Model

_MODULE = "__model__"  # not the file's own name, which may be that of a module we need
_TELLING_BYTES = 16
_KINDS = "a symbol, a list of symbols, a Graph or a compiled function"


def load(source: str) -> Model:
    file, colon, name = source.rpartition(":")
    if not colon or Path(source).exists():
        file, name = source, ""
    path = Path(file).absolute()
    if not path.is_file():
        raise InputError(f"{file!r} is not a file" if path.exists() else f"no such file: {file!r}")
    is_saved = starts_like_one(_bytes_of(file, _TELLING_BYTES))
    if name and is_saved:
        raise InputError(f"{file!r} is a saved file, which holds one graph: leave out :{name}")
    if name:
        return _defined(path, file, name)
    if not is_saved and path.suffix in (".py", ""):
        raise InputError(f"say which graph of {file!r} is meant, as in {file}:loss")
    return _saved(file)


def _bytes_of(file: str, count: int = -1) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(count)
    except OSError as problem:
        raise InputError(f"cannot read {file!r}: {problem.strerror}") from None


def _saved(file: str) -> Model:
    saved = saving.read(file)
    if isinstance(saved, Symbol):
        return Model.of(values_of(saved))
    function = saved.compile(target="numpy", memory_limit=None)  # its own target may be missing
    return replace(Model.behind(function), memory_limit=saved.options["memory_limit"])


def _defined(path: Path, file: str, name: str) -> Model:
    code, source = _bytes_of(file), f"{file}:{name}"  # as bytes, so that Python finds the encoding
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    with _running(path, file):
        exec(compile(code, path, "exec", dont_inherit=True), vars(module))
    if name not in vars(module):
        graphs = ", ".join(key for key, value in vars(module).items() if _is_candidate(key, value))
        raise InputError(
            f"{file!r} defines no {name!r}" + (f"; it has: {graphs}" if graphs else "")
        )
    found, verb = vars(module)[name], "is"
    if callable(found) and not _is_graph(found):
        with _running(path, source):
            found, verb = found(), "returns"
    if not _is_graph(found):
        raise InputError(f"{source} {verb} {type(found).__name__}, not {_KINDS}")
    if isinstance(found, Function):
        return Model.behind(found)
    return Model.of(values_of(found.symbol if isinstance(found, Graph) else found))


def _is_graph(value: Any) -> bool:
    if isinstance(value, list | tuple | Symbol):
        return len(value) > 0 and all(isinstance(each, Symbol) for each in value)
    return isinstance(value, Graph | Function)


def _is_candidate(name: str, value: Any) -> bool:
    is_own_function = isinstance(value, types.FunctionType) and value.__module__ == _MODULE
    return not name.startswith("_") and (is_own_function or _is_graph(value))


@contextlib.contextmanager
def _running(path: Path, what: str) -> Iterator[None]:
    """The user's code sees none of our arguments, prints to stderr, and fails with its line."""
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as problem:
        raise InputError(_description(problem, path, what)) from None
    finally:
        sys.argv = arguments


def _description(problem: BaseException, path: Path, what: str) -> str:
    kind = type(problem).__name__
    if isinstance(problem, SyntaxError) and problem.filename and problem.lineno:
        return f"{problem.filename}:{problem.lineno}: {kind}: {problem.msg}"
    frames = traceback.extract_tb(problem.__traceback__)
    places = [f"{path}:{frame.lineno}" for frame in frames if frame.filename == str(path)]
    return ": ".join(filter(None, [places[-1] if places else what, kind, str(problem)]))
