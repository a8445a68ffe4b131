"""Finds the modules and weights that a module holds, or that its functions close over."""

from __future__ import annotations

import contextlib
import dis
import functools
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

from symgrad.eager.weights import Weight
from symgrad.nn.registry import join

if TYPE_CHECKING:
    from symgrad.nn.module import Module


def is_module(candidate: Any) -> TypeGuard[Module]:
    return hasattr(type(candidate), "_adopt_parts")  # far faster than isinstance on an ABC


def _held_by(holder: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """The leaves of a pytree of dicts, lists and tuples, each with its path."""
    for key, held in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(held, dict | list | tuple):
            yield from _held_by(held, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", held


def parts_in(holder: Any) -> Iterator[tuple[str, Module]]:
    for key, held in _held_by(holder, ""):
        if is_module(held) or (callable(held) and is_module(held := _unwrapped(held))):
            yield key, held


def weights_in(holder: Any) -> Iterator[tuple[str, Weight]]:
    return ((key, held) for key, held in _held_by(holder, "") if isinstance(held, Weight))


def _unwrapped(function: Any) -> Any:
    """What `checkpoint`, `vmap`, `functools.partial` or a decorator was given."""
    while hasattr(function, "__wrapped__") or isinstance(function, functools.partial):
        function = function.__wrapped__ if hasattr(function, "__wrapped__") else function.func
    return function


def closed_over(holder: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Module | Weight]]:
    """What the functions in `holder` refer to, such as `inner` in `lambda h: h + inner(h)`."""
    for key, held in _held_by(holder, prefix):
        if callable(held) and not is_module(held) and id(held) not in seen:
            seen.add(id(held))
            references = {name: x for name, x in _references(held).items() if _is_of_a_model(x)}
            yield from ((f"{key}/{name}", part) for name, part in parts_in(references))
            yield from ((f"{key}/{name}", weight) for name, weight in weights_in(references))
            yield from closed_over(references, f"{key}/", seen)


def _is_of_a_model(held: Any) -> bool:
    """Whether `held` has only callables and weights, as a list of layers does."""
    if not isinstance(held, dict | list | tuple):
        held = [held]
    items = held.values() if isinstance(held, dict) else held
    return all(callable(item) or isinstance(item, Weight) for item in items)


def _references(function: Any) -> dict[str, Any]:
    if isinstance(function, functools.partial):
        return {"func": function.func, **_numbered(function.args), **function.keywords}
    if isinstance(function, types.MethodType):
        return {"self": function.__self__}
    if hasattr(function, "__wrapped__"):
        return {"wrapped": function.__wrapped__}
    if not isinstance(function, types.FunctionType) or _is_ours(function):
        return {}
    found = {name: function.__globals__.get(name) for name in _global_names(function.__code__)}
    # Only the program's own helpers are followed, and not those of the libraries that it calls.
    found = {name: x for name, x in found.items() if not _is_imported(x, function)}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that is yet to be assigned
            found[name] = cell.cell_contents
    return found | _numbered(function.__defaults__ or ()) | (function.__kwdefaults__ or {})


def _numbered(arguments: tuple[Any, ...]) -> dict[str, Any]:
    return {str(at): argument for at, argument in enumerate(arguments)}


def _is_imported(helper: Any, caller: types.FunctionType) -> bool:
    return isinstance(helper, types.FunctionType) and helper.__globals__ is not caller.__globals__


def _is_ours(function: types.FunctionType) -> bool:
    return str(function.__module__).partition(".")[0] == "symgrad"


@functools.lru_cache(1024)
def _global_names(code: types.CodeType) -> list[str]:
    own = [
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    ]
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return own + [name for nested_code in inner for name in _global_names(nested_code)]


def modules_of(model: Module) -> dict[str, Module]:
    """A model and all its parts, each once, owners first. A part's name beats its attribute's.

    Those that it merely calls come last, so that they never take a key from one that it holds.
    """
    found, seen, pending = {"": model}, {id(model)}, [("", model)]

    def add(prefix: str, name: str, key: str, part: Module) -> None:
        if id(part) not in seen:
            seen.add(id(part))
            if (path := join(prefix, name)) in found:
                path = join(prefix, f"{name}_{key}")
            found[path] = part
            pending.append((path, part))
            add_held(path, part)

    def add_held(prefix: str, module: Module) -> None:
        for key, part in module._parts():
            add(prefix, part._record.name or key, key, part)
        for key, part in module._record.visitors.items():
            add(prefix, key, key, part)

    add_held("", model)
    for prefix, module in pending:
        for key, part in module._called():
            if id(part) not in seen and not _holds(part, module):
                add(prefix, key, key, part)
    return found


def _holds(outer: Module, inner: Module) -> bool:
    """Whether `inner` is a submodule of `outer`, as when a lambda in a model mentions `self`."""
    pending, seen = [outer], set()
    for module in pending:
        if id(module) not in seen:
            seen.add(id(module))
            pending += (part for _, part in module._parts())
    return id(inner) in seen
