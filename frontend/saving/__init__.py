"""`save` and `load`: a function, a symbol or a checkpoint, with all its values, in one file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from symgrad._version import __version__
from symgrad.function import Compilable, Function
from symgrad.graph_util import Graph
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.file_format import documents
from symgrad.ir.file_format.limits import BeyondLimit
from symgrad.ir.tensor_file import FilePath
from symgrad.saving.checkpoints import Checkpoint, write_checkpoint
from symgrad.saving.functions import SavedFunction, function_in, write_function
from symgrad.saving.resuming import resume
from symgrad.saving.symbols import read_symbol, write_symbol
from symgrad.symbol import Symbol

_AS_SAVED: Any = object()


def save(
    path: FilePath,
    model: Function | Compilable | Symbol | Graph | Sequence[Symbol] | Mapping[str, Any],
) -> None:
    """Writes a graph with all its parameters, or a checkpoint of a whole run, to one file.

    The file is on disk when this returns. If the process dies before, the old file is still whole.

    Args:
        path: The file to write or replace.
        model: A compiled or jitted function, with its optimiser state and random streams, or
            symbols. Or a checkpoint: a dict that names functions, models, tensors, optimisers,
            NumPy generators and plain values, such as the epoch. What they share is stored once.

    Example:
        >>> x = sym.Variable("x")
        >>> sg.save("double.sg", sg.compile(2 * x, [x]))
        >>> float(sg.load("double.sg")(4.0))
        8.0
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the path first, not {type(path).__name__}")
    try:
        if function := function_in(model):
            document, arrays = write_function(function)
        elif isinstance(model, Mapping):
            document, arrays = write_checkpoint(model)
        else:
            document, arrays = write_symbol(_as_symbol(model))
        documents.write(path, document, arrays, __version__)
    except BeyondLimit as excess:
        raise excess.refusal("save", os.fsdecode(path)) from None


def load(
    path: FilePath,
    *,
    target: str | None = None,
    memory_limit: int | None = _AS_SAVED,
    into: Function | Compilable | dict[str, Any] | None = None,
) -> Any:
    """Reads what `save` wrote, as new objects or into those that you have built.

    Args:
        path: The file to read.
        target: The target to compile for, in place of the saved one.
        memory_limit: The limit to compile with, in place of the saved one.
        into: A function, or for a checkpoint a dict like the one that was saved. It takes all the
            saved values or none, and so do the layers and tensors that share its parameters.

    Returns:
        `into`, if it is given. Otherwise a new function or symbol, or for a checkpoint a dict, in
        which functions share what they shared, and models and optimisers are dicts of arrays.

    Example:
        >>> sg.save("run.sg", {"model": nn.Dense(2, input_size=3), "epoch": 7})
        >>> sg.load("run.sg", into={"model": nn.Dense(2, input_size=3), "epoch": 0})["epoch"]
        7
    """
    options: dict[str, Any] = {} if target is None else {"target": target}
    options |= {} if memory_limit is _AS_SAVED else {"memory_limit": memory_limit}
    function = function_in(into)
    if not (function or isinstance(into, dict | None)):
        advice = "or for a checkpoint a dict, such as {'model': model}"
        raise TypeError(f"into is a compiled function, not {type(into).__name__}; {advice}")
    if into is not None and options:
        raise TypeError(f"into is compiled already, so it cannot be given a {min(options)}")
    saved, file = _read(path), os.fsdecode(path)
    if isinstance(saved, Symbol):
        if into is not None or options:
            raise InputError(f"{file!r} holds a symbol, not a function: load it, and compile that")
        return saved
    if isinstance(saved, Checkpoint):
        if function:
            raise InputError(f"{file!r} holds {list(saved.entries)}: name them in a dict for into")
        if not isinstance(into, dict):
            return saved.contents(lambda each: _compiled(each, file, options))
        saved.restore(into, file)
    elif function:
        resume(function, saved, file)
    elif into is None:
        return _compiled(saved, file, options)
    else:
        raise InputError(f"{file!r} holds one function, so into must be a function, not a dict")
    return into


def _compiled(saved: SavedFunction, file: str, options: dict[str, Any]) -> Function:
    try:
        return saved.compile(**options)
    except (MemoryError, ImportError):
        raise
    except Exception as problem:
        chosen = ", ".join(f"{key}={value!r}" for key, value in (saved.options | options).items())
        # A crafted file and a compiler bug look alike here, so the traceback is kept.
        cause = None if isinstance(problem, GraphError | InputError) else problem
        raise InputError(f"cannot compile {file!r} with {chosen}: {problem}") from cause


def read(path: FilePath, name: str = "") -> SavedFunction | Symbol:
    """A file's one graph, or the function `name` of a checkpoint, with nothing compiled yet."""
    saved, file = _read(path), os.fsdecode(path)
    if not isinstance(saved, Checkpoint):
        if name:
            raise InputError(f"{file!r} is a saved file, which holds one graph: leave out :{name}")
        return saved
    functions = {key: x for key, x in saved.entries.items() if isinstance(x, SavedFunction)}
    if name in functions:
        return functions[name]
    if len(functions) == 1 and not name:
        return next(iter(functions.values()))
    raise InputError(f"{file!r} is a checkpoint: name one of its functions, {list(functions)}")


def _read(path: FilePath) -> Checkpoint | SavedFunction | Symbol:
    with documents.reading(path) as (document, arrays):
        if "checkpoint" in document:
            return Checkpoint.read(document, arrays)
        if "function" in document:
            return SavedFunction.read(document, arrays)
        return read_symbol(document, arrays)


def _as_symbol(model: Any) -> Symbol:
    if isinstance(model, Graph):
        return model.symbol
    if isinstance(model, Symbol | list | tuple):
        return Graph(model).symbol
    advice = "name a model or an optimiser in a dict, or use nn.save_parameters"
    raise TypeError(f"save takes a function or symbols, not {type(model).__name__}; {advice}")
