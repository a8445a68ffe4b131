"""Registers how a `Function` is pickled and deep-copied: as the document that `save` would write.

That document is a flat list of nodes, so no graph is too deep for pickle's recursion limit.
"""

from __future__ import annotations

import copyreg
import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any
from weakref import WeakKeyDictionary

from symgrad._parameters import forking
from symgrad.function import Function, LaidOutFunction
from symgrad.ir.dtypes import Array
from symgrad.params import parameters_behind
from symgrad.saving.functions import SavedFunction, write_function


@dataclass(eq=False)
class _Token:
    """The identity of a shared parameter. Pickle memoises it, so restored functions share again."""

    restored: Any = None

    def first(self, candidate: Any) -> Any:
        if self.restored is None:
            self.restored = candidate
        return self.restored


_tokens: WeakKeyDictionary[object, _Token] = WeakKeyDictionary()


def _token(shared: object) -> _Token:
    return _tokens.setdefault(shared, _Token())


def _reduce(
    function: Function, new_keys: bool = False
) -> tuple[Callable[..., Function], tuple[Any, ...]]:
    """With `new_keys`, the copy's random streams branch off instead of continuing."""
    document, arrays = write_function(function)
    parameters = parameters_behind(function.params)
    tokens = {name: _token(parameter) for name, parameter in parameters.items()}
    keys = {
        name: forking.key_for_copy(parameter) for name, parameter in parameters.items() if new_keys
    }
    return _restore, (json.dumps(document), arrays, tokens, keys, function.debug)


def _restore(
    text: str,
    arrays: Mapping[str, Array],
    tokens: Mapping[str, _Token],
    keys: Mapping[str, Array | None] | _Token,  # a pickle of 0.1.0 has its lock's token here
    debug: bool,
) -> Function:
    saved = SavedFunction.read(json.loads(text), arrays)
    for name, token in tokens.items():
        if isinstance(keys, Mapping) and (key := keys.get(name)) is not None:
            saved.parameters[name].assign(key)
        saved.parameters[name] = token.first(saved.parameters[name])
    return saved.compile(debug=debug)


for _kind in Function, LaidOutFunction:
    copyreg.pickle(_kind, _reduce)
    ForkingPickler.register(_kind, functools.partial(_reduce, new_keys=True))  # for another process
