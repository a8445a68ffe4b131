"""Finds the graph that a SOURCE stands for: in a saved or ONNX file, or in `model.py:name`."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

from symgrad import saving, sym
from symgrad.function import Function
from symgrad.function import compile as compile_graph
from symgrad.graph_util import Graph
from symgrad.ir import tensor_file
from symgrad.ir.errors import InputError
from symgrad.ir.streams import is_stream
from symgrad.jitting import Jitted
from symgrad.symbol import Symbol, named_variables, values_of
from symgrad.tools.model import Model, listing

if TYPE_CHECKING:
    from symgrad import onnx

_MODULE = "__model__"  # not the file's own name, which may be that of a module we need
_TELLING_BYTES = 16
_ONNX_START = b"\x08"  # the tag of `ir_version`, which is the first field
_KINDS = "a symbol, a list of symbols, a Graph, a compiled or jitted function or an ONNX model"


def load(source: str) -> Model:
    file, name = _split(source)
    path = Path(file).absolute()
    if not path.is_file():
        raise InputError(f"{file!r} is not a file" if path.exists() else f"no such file: {file!r}")
    start = _bytes_of(file, _TELLING_BYTES)
    is_saved = tensor_file.starts_like_one(start)
    if not is_saved and (path.suffix.lower() == ".onnx" or start.startswith(_ONNX_START)):
        return _imported(file, name)
    if name and not is_saved:
        return _defined(path, file, name)
    if not is_saved and path.suffix in (".py", ""):
        raise InputError(f"say which graph of {file!r} is meant, as in {file}:loss")
    return _saved(file, name)


def with_weights(model: Model, file: str | None) -> Model:
    """The model with a file's weights. Only optimiser state and random streams may be missing."""
    if file is None:
        return model
    arrays, names = tensor_file.read(file).arrays, [*filter(model.is_parameter, model.variables)]
    needed = {name for name, node in model.variables.items() if node.attrs["trainable"]}
    needed |= {name for name, node in named_variables(model.outputs).items() if not is_stream(node)}
    if missing := [name for name in names if name in needed and name not in arrays]:
        raise InputError(f"--weights: {file!r} lacks {listing(missing)}")
    return model.holding({name: arrays[name] for name in names if name in arrays})


def _split(source: str) -> tuple[str, str]:
    """Splits `FILE:NAME`. A path may contain colons, and so may a name in an ONNX file."""
    ends = [len(source), *(at for at in reversed(range(len(source))) if source[at] == ":")]
    end = next((at for at in ends if os.path.exists(source[:at])), ends[:2][-1])
    return source[:end], source[end + 1 :]


def _bytes_of(file: str, count: int = -1) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read(count)
    except OSError as problem:
        raise InputError(f"cannot read {file!r}: {problem.strerror}") from None


def _saved(file: str, name: str) -> Model:
    saved = saving.read(file, name)
    if isinstance(saved, Symbol):
        return Model.of(values_of(saved))
    function = saved.compile(target="numpy", memory_limit=None)  # its own target may be missing
    return replace(Model.behind(function), memory_limit=saved.options["memory_limit"])


def _imported(file: str, name: str) -> Model:
    try:
        from symgrad.onnx import load  # late, as its package is slow to import, and may be missing
    except ImportError as problem:
        raise InputError(f"cannot read {file!r}: {problem}") from None
    return _of_onnx(load(file).cut(name) if name else load(file))


def _of_onnx(model: onnx.Model) -> Model:
    outputs = values_of(model.outputs)
    return Model(outputs, listed_inputs=model.inputs.keys(), listed_outputs=model.output_names)


def _is_onnx(value: Any) -> TypeGuard[onnx.Model]:
    module = sys.modules.get("symgrad.onnx.model")
    return module is not None and isinstance(value, module.Model)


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
    if callable(found) and not _is_graph(found) and not isinstance(found, Jitted):
        with _running(path, source):
            found, verb = found(), "returns"
    if isinstance(found, Jitted):
        with _running(path, source):
            found = found.compile() if found.is_traced else _on_variables(found)
    if not _is_graph(found):
        raise InputError(f"{source} {verb} {type(found).__name__}, not {_KINDS}")
    if isinstance(found, Function):
        return Model.behind(found)
    if _is_onnx(found):
        return _of_onnx(found)
    return Model.of(values_of(found.symbol if isinstance(found, Graph) else found))


def _on_variables(function: Jitted[..., Any]) -> Function:
    """For one that has had no call: its graph on variables, which the options then describe."""
    parameters = inspect.signature(function).parameters.values()
    inputs = [sym.Variable(x.name) for x in parameters if x.default is x.empty]
    try:
        return compile_graph(function(*inputs), inputs, target="numpy")
    except Exception as problem:
        advice = "call the jitted function once in the file, or name its compile(*examples)"
        raise InputError(f"{problem}; {advice}") from problem


def _is_graph(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(isinstance(item, Symbol) for item in value)
    if isinstance(value, Symbol):
        return bool(values_of(value))
    return isinstance(value, Graph | Function) or _is_onnx(value)


def _is_candidate(name: str, value: Any) -> bool:
    is_own_function = isinstance(value, types.FunctionType) and value.__module__ == _MODULE
    return not name.startswith("_") and (
        is_own_function or isinstance(value, Jitted) or _is_graph(value)
    )


@contextlib.contextmanager
def _running(path: Path, what: str) -> Iterator[None]:
    """A block for the user's code: argv is hidden, stdout goes to stderr, errors cite its line."""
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
