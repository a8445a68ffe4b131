"""Gives a file's entries the keys of a model: by the user's `rename`, and from PyTorch's names."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from symgrad.ir.errors import InputError
from symgrad.nn.formats import SavedWeight
from symgrad.nn.layer import WeightedLayer
from symgrad.nn.module import Module
from symgrad.nn.parts import modules_of, weights_in
from symgrad.nn.registry import join, parent_of

NewNames: TypeAlias = str | Sequence[str] | None
Rename: TypeAlias = Mapping[str, NewNames] | Callable[[str], NewNames]
_Entries: TypeAlias = dict[str, SavedWeight]
_Pairs: TypeAlias = Iterator[tuple[str, SavedWeight]]


def rekeyed(
    entries: _Entries, model: Module | None, rename: Rename | None
) -> tuple[_Entries, list[str]]:
    """The entries under the keys that a model or a scope knows them by, and what went wrong."""
    problems: list[str] = []
    if rename is not None:
        entries = _merged(_renamed(entries, rename, problems), problems)
    if not any(entry.is_foreign for entry in entries.values()):
        return entries, problems
    if model is None:
        pairs = ((key.replace(".", "/") if x.is_foreign else key, x) for key, x in entries.items())
        return _merged(pairs, problems), problems
    entries = _merged(_translated(entries, model, problems), problems)
    # A tied weight may have a second name, for which the model has no place.
    weights, layers = model._weights(trainable_only=False), unbuilt_layers(model)
    known = {key for key in entries if key in weights or parent_of(key) in layers}
    used = {id(entries[key].array) for key in known}
    return {k: x for k, x in entries.items() if k in known or id(x.array) not in used}, problems


def unbuilt_layers(model: Module) -> list[str]:
    """The keys of the built-in layers that have yet to make their weights."""
    modules = modules_of(model).items()
    return [key for key, x in modules if isinstance(x, WeightedLayer) and x._may_grow()]


def prefix_advice(spare: Sequence[str], missing: Iterable[str]) -> str | None:
    """A `rename` to try, if the file's keys and the model's differ by leading levels.

    `spare` holds keys of the file, and `missing` those of the model's weights or layers.
    """
    forms = [f".{form}" for key in spare for form in (key, key.rpartition(".")[0]) if form]
    for ours, theirs in itertools.product((f".{_dotted(key)}" for key in missing), forms):
        if theirs != ours and theirs.endswith(ours):
            return f"try rename={{{theirs.removesuffix(ours)[1:]!r}: ''}}"
        if theirs != ours and ours.endswith(theirs):
            return f"try rename={{'': {ours.removesuffix(theirs)[1:]!r}}}"
    return None


def _dotted(key: str) -> str:
    return key.replace("/", ".")


def _merged(pairs: Iterable[tuple[str, SavedWeight]], problems: list[str]) -> _Entries:
    """Entries may meet at one key if they are equal, as the copies of a tied weight are."""
    entries: _Entries = {}
    for key, entry in pairs:
        first = entries.setdefault(key, entry)
        if first.array is not entry.array and not np.array_equal(first.array, entry.array, True):
            problems.append(f"{first.source!r} and {entry.source!r} differ, but both are {key!r}")
    return entries


def _renamed(entries: _Entries, rename: Rename, problems: list[str]) -> _Pairs:
    if isinstance(rename, Mapping):
        rename = _replacing_levels(rename, entries, problems)
    elif not callable(rename):
        raise TypeError(f"rename is a mapping or a function, not {type(rename).__name__}")
    for key, entry in entries.items():
        for name in _listed(rename(key), key):
            if "" in name.split("/"):
                problems.append(f"rename turns {key!r} into {name!r}, which has an empty level")
            else:
                yield name, entry


def _listed(names: NewNames, key: str) -> Sequence[str]:
    listed = [] if names is None else [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"rename gives {names!r} for {key!r}, not a name, a list of them or None")
    return listed


def _replacing_levels(
    rules: Mapping[str, NewNames], keys: Iterable[str], problems: list[str]
) -> Callable[[str], NewNames]:
    """A rule is for a whole key, or for its leading levels. The longest that fits is applied."""
    if other := [old for old in rules if not isinstance(old, str)]:
        raise TypeError(f"the keys of rename are strings, not {other[0]!r}")
    starts = {old: old.rstrip("./") for old in sorted(rules, key=len, reverse=True)}

    def fits(start: str, key: str) -> bool:
        return not start or f"{_dotted(key)}.".startswith(f"{_dotted(start)}.")

    def rename(key: str) -> NewNames:
        if (old := next((old for old, x in starts.items() if fits(x, key)), None)) is None:
            return key
        rest = key[len(starts[old]) :] if starts[old] else ("/" if "/" in key else ".") + key
        return [(new.rstrip("./") + rest).lstrip("./") for new in _listed(rules[old], old)]

    # A rule that drops may well serve several files, but any other that fits nothing is a slip.
    unused = (old for old, start in starts.items() if not any(fits(start, key) for key in keys))
    problems += (
        f"rename has {old!r}, which fits no entry" for old in unused if rules[old] is not None
    )
    return rename


def _places(model: Module) -> dict[str, Module]:
    """A model's parts by every dotted path that leads to them, through attributes or names."""
    found = {_dotted(key): module for key, module in modules_of(model).items()}

    def visit(path: str, module: Module, lineage: frozenset[int]) -> None:
        for key, part in module._parts():
            if id(part) not in lineage:
                for level in dict.fromkeys([key, part._record.name or key]):
                    found.setdefault(inner := _dotted(join(path, level)), part)
                    visit(inner, part, lineage | {id(part)})

    visit("", model, frozenset([id(model)]))
    return found


def _translated(entries: _Entries, model: Module, problems: list[str]) -> _Pairs:
    """Hands each foreign entry to the innermost module that its key leads to."""
    weights, places = model._weights(trainable_only=False), _places(model)
    groups: dict[str, _Entries] = {}
    for key, entry in entries.items():
        if key in weights or not entry.is_foreign:
            yield key, entry
            continue
        path = (key := _dotted(key)).rpartition(".")[0]
        while path not in places:
            path = path.rpartition(".")[0]
        groups.setdefault(path, {})[key.removeprefix(path and f"{path}.")] = entry

    key_of = {id(weight): key for key, weight in weights.items()}
    home_of = {id(module): key for key, module in modules_of(model).items()}
    for path, group in groups.items():
        module = places[path]
        try:
            group = _in_layouts_of(module, group)
        except InputError as problem:
            problems.append(f"{path or type(module).__name__!r}: {problem}")
            continue
        held = (*weights_in(vars(module)), *module.params.items())
        own = {_dotted(name): key_of.get(id(weight)) for name, weight in held}
        for name, entry in group.items():
            name = module._aliases.get(name, name)
            yield own.get(name) or join(home_of[id(module)], name.replace(".", "/")), entry


def _in_layouts_of(module: Module, group: _Entries) -> _Entries:
    if not isinstance(module, WeightedLayer):
        return group
    unchanged = {id(entry.array): entry for entry in group.values()}
    arrays = module._from_pytorch({name: entry.array for name, entry in group.items()})
    return {
        name: unchanged.get(id(x)) or SavedWeight(x, is_foreign=True) for name, x in arrays.items()
    }
