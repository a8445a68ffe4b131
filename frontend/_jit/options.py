"""The options of `jit`, checked against the function's signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from symgrad.function import check_options
from symgrad.ir.errors import InputError
from symgrad.nn.module import Module

Axes: TypeAlias = str | Sequence[str | None] | Mapping[Any, Any] | None


class Options:
    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | Iterable[int] = (),
        static_argnames: str | Iterable[str] = (),
        named_axes: Mapping[str, Axes] | Mapping[int, Axes] | None = None,
        keep_grad: bool = False,
        target: str | None = None,
        memory_limit: float | None = None,
        debug: bool = False,
    ) -> None:
        check_options(target or "llvm", memory_limit, debug)
        self.target, self.memory_limit, self.debug = target, memory_limit, debug
        self.keep_grad = keep_grad
        if not isinstance(named_axes, Mapping | None):
            raise TypeError('named_axes maps arguments to names, as in {"x": "batch"}')
        self._axes: dict[Any, Axes] = {**(named_axes or {})}
        parameters = _parameters_of(function)
        kinds = {parameter.kind for parameter in parameters}
        self.names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
        optional = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
        self._required = sum(x.default is x.empty and x.kind not in optional for x in parameters)
        self._static: set[int | str] = set()
        for key in [*_listed(static_argnums, int), *_listed(static_argnames, str)]:
            self._static.add(key + len(self.names) if isinstance(key, int) and key < 0 else key)
        for key in [*self._static, *self._axes]:
            if isinstance(key, int):
                is_known = 0 <= key < len(self.names) or inspect.Parameter.VAR_POSITIONAL in kinds
            else:
                is_known = inspect.Parameter.VAR_KEYWORD in kinds
                is_known |= any(parameter.name == key for parameter in parameters)
            if not is_known:
                names = ", ".join(parameter.name for parameter in parameters)
                raise InputError(f"jit: the function has no argument {key!r}; it takes ({names})")

    def needs_arguments(self, skipped: int) -> bool:
        return self._required > skipped

    def parameter_at(self, position: int) -> str:
        return self.names[position] if position < len(self.names) else f"arg{position}"

    def position_of(self, name: str) -> int | None:
        return self.names.index(name) if name in self.names else None

    def is_static(self, name: str, position: int | None) -> bool:
        return name in self._static or position in self._static

    def axes_of(self, name: str, position: int | None) -> Axes:
        return self._axes.get(name, self._axes.get(position))


def _listed(given: Any, kind: type) -> list[Any]:
    listed = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(type(key) is kind for key in listed):
        raise TypeError(f"static_argnums are positions and static_argnames names, not {given!r}")
    return listed


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    """Those of its `forward` for a module, and any at all where Python cannot tell."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    try:
        return [
            *inspect.signature(
                function.forward if isinstance(function, Module) else function
            ).parameters.values()
        ]
    except ValueError:
        return [*inspect.signature(lambda *args, **kwargs: None).parameters.values()]
