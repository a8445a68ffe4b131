"""A function is pickled as it would be saved, so no graph is too deep."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from symgrad.function import Function, definition_of
from symgrad.ir.dtypes import Array
from symgrad.params import Setting, store_behind
from symgrad.saving.functions import SavedFunction, write_function


@dataclass(eq=False)
class _Token:
    """Stands for what functions may share. A pickle copies it once, however many refer to it."""

    restored: Any = None

    def first(self, candidate: Any) -> Any:
        if self.restored is None:
            self.restored = candidate
        return self.restored


_tokens: WeakKeyDictionary[object, _Token] = WeakKeyDictionary()


def _token(shared: object) -> _Token:
    return _tokens.setdefault(shared, _Token())


def reduced(function: Function) -> tuple[Callable[..., Function], tuple[Any, ...]]:
    document, arrays = write_function(function)
    parameters = definition_of(function).parameters
    tokens = {name: _token(p) for name, p in parameters.items() if not isinstance(p, Setting)}
    lock = _token(store_behind(function.params).lock)
    return _restore, (json.dumps(document), arrays, tokens, lock, function.debug)


def _restore(
    text: str, arrays: Mapping[str, Array], tokens: Mapping[str, _Token], lock: _Token, debug: bool
) -> Function:
    saved = SavedFunction.read(json.loads(text), arrays)
    for name, token in tokens.items():
        saved.parameters[name] = token.first(saved.parameters[name])
    return saved.compile(lock.first(store_behind({}).lock), debug=debug)
