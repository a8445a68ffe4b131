"""`save` and `load`: a function or a symbol, with its parameters' values, in one file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from symgrad._version import __version__
from symgrad.function import Function
from symgrad.graph_util import Graph
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.file_format import documents
from symgrad.ir.file_format.limits import BeyondLimit
from symgrad.ir.tensor_file import FilePath
from symgrad.saving.functions import SavedFunction, write_function
from symgrad.saving.resuming import resume
from symgrad.saving.symbols import read_symbol, write_symbol
from symgrad.symbol import Symbol

_AS_SAVED: Any = object()


def save(path: FilePath, model: Function | Symbol | Graph | Sequence[Symbol]) -> None:
    """Writes a graph and all its parameters, optimiser state and random streams included.

    The file is on disk when this returns. If the process dies before, the old file is still whole.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"save takes the path first, not {type(path).__name__}")
    try:
        if isinstance(model, Function):
            document, arrays = write_function(model)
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
    into: Function | None = None,
) -> Any:
    """The function or the symbol that `save` wrote.

    A function is compiled as it was before, unless `target` or `memory_limit` says otherwise.
    With `into`, that function takes the saved values instead, all or none, and is returned. So do
    the layers and tensors that share its parameters.
    """
    options: dict[str, Any] = {} if target is None else {"target": target}
    options |= {} if memory_limit is _AS_SAVED else {"memory_limit": memory_limit}
    if into is not None and not isinstance(into, Function):
        raise TypeError(f"into is a compiled function, not {type(into).__name__}")
    if into is not None and options:
        raise TypeError(f"into is compiled already, so it cannot be given a {min(options)}")
    saved, file = read(path), os.fsdecode(path)
    if isinstance(saved, Symbol):
        if into is not None or options:
            raise InputError(f"{file!r} holds a symbol, not a function: load it, and compile that")
        return saved
    if into is not None:
        resume(into, saved, file)
        return into
    try:
        return saved.compile(**options)
    except (MemoryError, ImportError):
        raise
    except Exception as problem:
        chosen = ", ".join(f"{key}={value!r}" for key, value in (saved.options | options).items())
        # A crafted file and a compiler bug look alike here, so the traceback is kept.
        cause = None if isinstance(problem, GraphError | InputError) else problem
        raise InputError(f"cannot compile {file!r} with {chosen}: {problem}") from cause


def read(path: FilePath) -> SavedFunction | Symbol:
    """What a file holds, with nothing compiled yet."""
    with documents.reading(path) as (document, arrays):
        if "function" in document:
            return SavedFunction.read(document, arrays)
        return read_symbol(document, arrays)


def _as_symbol(model: Any) -> Symbol:
    if isinstance(model, Graph):
        return model.symbol
    if isinstance(model, Symbol | list | tuple):
        return Graph(model).symbol
    advice = "for a layer, compile it, or use nn.save_parameters"
    raise TypeError(f"save takes a function or symbols, not {type(model).__name__}; {advice}")
