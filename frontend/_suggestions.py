"""Errors for unknown names and keywords that say what to write instead.

Python refuses an unknown keyword before a function starts, so only a wrapper can see that. All
else here runs only once a lookup or a call has failed.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from symgrad._spellings import KEYWORDS, MEMBERS, NAMES, Spelling

MODULES = {
    "symgrad": "sg",
    "symgrad.sym": "sym",
    "symgrad.nn": "nn",
    "symgrad.optim": "optim",
    "symgrad.numpy": "snp",
    "symgrad.numpy.linalg": "snp.linalg",
    "symgrad.numpy.fft": "snp.fft",
    "symgrad.special": "sg.special",
}
"""Where a name is looked for, and how advice spells each module."""

_Class = TypeVar("_Class", bound=type)
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _spelt_out(advice: str) -> str:
    return advice.replace("`snp.", "`symgrad.numpy.")  # a newcomer may not know that alias


def _advice(row: Spelling, theirs: str) -> str:
    use = f"For {theirs}, use `{row.ours}`." if row.ours else ""
    return _spelt_out(f"{use} {row.note}".strip())


def _folded(name: str) -> str:
    return name.replace("_", "").lower()


def _near(name: str, candidates: Iterable[str], cutoff: float = 0.75) -> list[str]:
    """The candidates whose last parts are nearest to `name`, whatever their case."""
    import difflib  # late, as it would slow `import symgrad`

    matcher, scores = difflib.SequenceMatcher(b=_folded(name)), {}
    for candidate in candidates:
        matcher.set_seq1(_folded(candidate.rpartition(".")[2]))
        scores[candidate] = matcher.quick_ratio() >= cutoff and matcher.ratio()
    best = max([cutoff, *scores.values()])
    return [candidate for candidate, score in scores.items() if score == best][:3]


def _question(candidates: Iterable[str]) -> str:
    listed = " or ".join(f"`{each}`" for each in candidates)
    return listed and _spelt_out(f"Did you mean {listed}?")


# Names in modules


def _exports(module: str) -> list[str]:
    found = vars(importlib.import_module(module))
    names = found.get("__all__") or [name for name in found if not name.startswith("_")]
    return [f"{MODULES[module]}.{name}" for name in names]


def _name_advice(module: str, name: str) -> str:
    for row in NAMES:
        for theirs in row.theirs.split():
            if theirs.endswith(f".{name}"):
                return _advice(row, theirs)
    if module == "symgrad.numpy" and name in np.__all__:  # `sg.load` is not `np.load`
        return f"It is left out. `numpy.{name}` is for NumPy's own arrays, and has no gradient."
    own, everywhere = _exports(module), [each for path in MODULES for each in _exports(path)]
    same = _near(name, dict.fromkeys([*own, *everywhere]), cutoff=1)
    return _question(same or _near(name, own) or _near(name, everywhere, cutoff=0.85))


class _Message:
    """The text of an error, made only if it is read. `hasattr` and `import` never read it."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def __str__(self) -> str:
        problem = f"module {self._module!r} has no attribute {self._name!r}"
        advice = "" if self._name.startswith("_") else _name_advice(self._module, self._name)
        return f"{problem}. {advice}" if advice else problem

    def __repr__(self) -> str:
        return repr(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def explain_module(
    scope: dict[str, Any], lazy: dict[str, str] | None = None, skip: Container[str] = ()
) -> None:
    """Has a public module explain unknown names, and the unknown keywords of what it exports.

    `scope` is its globals. `lazy` has the modules that it imports on first use, by attribute.
    What is in `skip` is left as it is.
    """
    module = scope["__name__"]

    def find(name: str) -> Any:
        if lazy and name in lazy:
            return importlib.import_module(lazy[name])
        # With `name`, Python adds no guess of its own.
        raise AttributeError(_Message(module, name), name=name)

    for name in scope.get("__all__") or [name for name in scope if not name.startswith("_")]:
        if name in skip or not getattr(scope[name], "__module__", "").startswith("symgrad"):
            continue
        if inspect.isfunction(member := scope[name]):
            scope[name] = _public(member, module, name)
        elif isinstance(member, type) and inspect.isfunction(init := scope[name].__init__):
            scope[name].__init__ = _explaining(init, f"{MODULES[module]}.{name}", member)
    scope["__getattr__"] = find


_PUBLIC: dict[Callable[..., Any], Callable[..., Any]] = {}


def _public(function: Callable[..., Any], module: str, name: str) -> Callable[..., Any]:
    """One wrapper for a function, however many names it has. `pickle` finds it by the first."""
    if function not in _PUBLIC:
        wrapper = _PUBLIC[function] = _explaining(function, f"{MODULES[module]}.{name}")
        wrapper.__module__, wrapper.__qualname__, _PUBLIC[wrapper] = module, name, wrapper
    return _PUBLIC[function]


# Members of classes


class _Absent:
    """A member that only other libraries have. A `__getattr__` would slow every other lookup."""

    def __init__(self, name: str, row: Spelling) -> None:
        self._name, self._row = name, row

    def __get__(self, instance: object, owner: type) -> NoReturn:
        problem = f"{owner.__name__!r} object has no attribute {self._name!r}"
        raise AttributeError(f"{problem}. {self!r}", name=self._name)

    def __repr__(self) -> str:
        return _advice(self._row, f"{self._row.library}'s `{self._name}`")


class _Unsettable(_Absent):
    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance, type(instance))


def explain_members(kind: str) -> Callable[[_Class], _Class]:
    """Decorates a class, which then explains the members that the table lists for `kind`."""

    def decorate(cls: _Class) -> _Class:
        absent = _Unsettable if "__slots__" in vars(cls) else _Absent
        for row in MEMBERS[kind]:
            for name in row.theirs.split():
                assert name not in vars(cls), f"{kind} has {name}"
                setattr(cls, name, absent(name, row))
        return cls

    return decorate


def explain_methods(cls: _Class) -> _Class:
    """Decorates a class of arrays, whose methods then explain unknown keywords."""
    for name, member in [*vars(cls).items()]:
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, explain_method(member))
    return cls


def explain_method(method: _Method) -> _Method:
    return cast(_Method, _explaining(method, f"x.{method.__name__}"))


# Keywords


def _explaining(
    function: Callable[..., Any], label: str, cls: type | None = None
) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            explain_keywords(cls or function, label, kwargs, error)
            raise

    return call


def _signatures(callee: Any) -> Iterator[inspect.Signature]:
    """That of a function, or those of the constructors to which a class's passes its options."""
    if not inspect.isclass(callee):
        yield inspect.signature(callee)
    for base in callee.__mro__[:-1] if inspect.isclass(callee) else ():
        if "__init__" in vars(base):
            yield inspect.signature(vars(base)["__init__"])


def keywords_of(callee: Any) -> list[str] | None:
    """The names of the parameters of a function or a class, or `None` if any name will do."""
    names = []
    for signature in _signatures(callee):
        parameters = signature.parameters.values()
        names += [x.name for x in parameters if x.kind is not x.VAR_KEYWORD and x.name != "self"]
        if all(x.kind is not x.VAR_KEYWORD for x in parameters):
            return [*dict.fromkeys(names)]
    return None


def _keyword_advice(label: str, keyword: str, known: list[str]) -> str:
    for row in KEYWORDS:
        if keyword in row.theirs.split() and label.startswith(tuple(row.within.split()) or ""):
            ours = " and ".join(f"`{name}=`" for name in row.ours.split() if name in known)
            if ours or not row.ours:
                use = ours and f"For {row.library}'s `{keyword}=`, use {ours}."
                return _spelt_out(f"{use} {row.note}".strip())
    return ""


def explain_keywords(
    callee: Any, label: str, given: Iterable[str], error: TypeError | None = None
) -> None:
    """Raises a `TypeError` with advice if `callee` does not take all of the keywords `given`.

    `label` is its name in the table's terms, and `error` what the call has raised.
    """
    if not given or (known := keywords_of(callee)) is None:
        return
    if unknown := [keyword for keyword in given if keyword not in known]:
        name = label.rpartition(".")[2]
        problem = f"{name}() got an unexpected keyword argument {unknown[0]!r}"
        found = [
            _keyword_advice(label, keyword, known)
            or _question(f"{each}=" for each in _near(keyword, known))
            or f"It takes {', '.join(known) or 'no arguments'}."
            for keyword in unknown
        ]
        raise TypeError(f"{problem}. {' '.join(dict.fromkeys(found))}") from None
    for keyword in given:
        is_repeated = str(error).endswith(f"multiple values for argument {keyword!r}")
        if is_repeated and (advice := _keyword_advice(label, keyword, known)):
            raise TypeError(f"{error}. {advice}") from None
