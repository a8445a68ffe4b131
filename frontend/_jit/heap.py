"""Walks the heap from a trace's roots, and takes a snapshot of each place that it may read.

An object's attribute is followed only if code that has run mentions that name. Names are matched
against every object, so this finds more than was read, and never less.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import logging
import operator
import random
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from symgrad._jit import places
from symgrad._jit.guards import ATOMS
from symgrad._jit.mentions import Access, Mentions, Use, mentions_of
from symgrad._jit.packages import USER, is_open, package_of, package_owning
from symgrad._jit.places import MISSING, Attribute, Contents, Derived, Elements, Item, Place
from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.function import Function
from symgrad.nn.module import Module
from symgrad.nn.parts import parts_in, weights_in

_BOOKKEEPING = {"_record", "_set_at", "_has_stepped_on_tensors"}
_CONTAINERS = dict, list, set, deque, bytearray, MappingProxyType
_CLOCKS = {
    getattr(time, clock + unit)
    for clock in ("time", "perf_counter", "monotonic", "process_time")
    for unit in ("", "_ns")
}
_CACHE = type(functools.cache(len))
_CODE_OF = operator.attrgetter("__code__")
_READ = (Use(),)


class _Holder:
    """An object with attributes. Only the code of `packages` can read them, by one of `names`."""

    def __init__(self, target: Any, label: str) -> None:
        self.target, self.label = target, label
        self.lineage = (target if isinstance(target, type) else type(target)).__mro__[:-1]
        self.packages = {USER, *(package_of(kind.__module__) for kind in self.lineage)}
        self.names = {*places.own_attributes(target), *(x for c in self.lineage for x in vars(c))}
        if isinstance(target, Module):
            self.names -= _BOOKKEEPING
        else:  # the rest of our objects keep what changes in parameters
            self.packages -= {"symgrad"}


class Heap:
    """The objects found so far. `_reach` queues one, and `_drain` visits all that are queued."""

    def __init__(self) -> None:
        self.places: dict[tuple[Any, int, Any], Place] = {}
        self.labels: dict[int, str] = {}
        """For each object that was found, by `id`, an expression that leads to it."""
        self.referrers: defaultdict[int, set[int]] = defaultdict(set)
        """For each such object, the `id` of each place or tuple that holds it."""
        self.volatile: list[str] = []
        """What may give another value each time, such as an iterator."""
        self.modules: list[Module] = []
        self._is_reflective = False
        """Whether code has computed a name, as for `getattr`, so that every attribute counts."""
        self._kept: list[Any] = []  # so that no `id` is used again
        self._pending: deque[tuple[Any, str]] = deque()
        self._codes: defaultdict[str, list[CodeType]] = defaultdict(list)
        """The code that has run, by package."""
        self._holders: defaultdict[str, list[_Holder]] = defaultdict(list)
        """By package, the objects whose attributes its code may read."""
        self._closures: defaultdict[str, list[Any]] = defaultdict(list)
        """The cells of every function that was found, by the variable's name."""
        self._weight_counts: list[Place] = []
        """How many weights each module has, for those that may yet make more."""
        self._caches: list[tuple[Any, str]] = []

    def watch(self, value: Any, label: str) -> None:
        """Adds a root."""
        self._reach(value, label, self)
        self._drain()

    def watch_module(self, module: Module, is_new: bool) -> None:
        """Adds a module that is about to run. If it `is_new`, it has only now made its weights."""
        if is_new and id(module) in self.labels:
            self._visit_module(module, self.labels[id(module)])
        elif id(module) not in self.labels:
            self._reach(module, type(module).__name__, None)
        self._drain()

    def watch_tensor(self, tensor: Tensor) -> None:
        if id(tensor) not in self.labels:
            self.labels[id(tensor)] = "tensor"
            self._kept.append(tensor)
            self._visit_tensor(tensor, getattr(tensor, "name", "a tensor"))

    def is_known(self, value: Any) -> bool:
        """Whether it was found from a root, and so is older than the trace."""
        return bool(self.referrers.get(id(value), set()) - {id(None)})

    def read(self, kind: type[Place], holder: Any, key: Any, label: str) -> Place:
        """Watches one place, and not what it holds."""
        place = self._place(kind, holder, key, label)
        place.is_read = True
        return place

    def _watch_caches(self) -> None:
        """Called after the trace, which may have filled them."""
        for cache, label in self._caches:
            self._use(self._place(Derived, cache, _cached_objects, f"the cache of {label}"), _READ)
        self._drain()

    def _become_reflective(self) -> None:
        if not self._is_reflective:
            self._is_reflective = True
            for holder in [*self._holders[USER]]:
                self._scan_all(holder)

    def _place(self, kind: type[Place], holder: Any, key: Any, label: str) -> Place:
        if (place := self.places.get(where := (kind, id(holder), key))) is None:
            place = self.places[where] = kind(holder, key, label)
        return place

    def _use(self, place: Place, uses: Iterable[Use]) -> None:
        """Marks how code uses a place, and follows as much of its value as those uses can read."""
        value = place.before
        for access, keys in uses:
            if not keys and access is Access.STORE:
                place.is_stored = True
                continue
            if not keys and access is Access.COUNT and type(value) in (int, float):
                place.is_tally = True
                continue
            place.is_read = True
            self.referrers[id(value)].add(id(place))
            if keys and (type(value) is dict or (type(value), type(keys[0])) == (list, int)):
                item = self._place(Item, value, keys[0], f"{place.label}[{keys[0]!r}]")
                self._use(item, [Use(access, keys[1:])])
            elif not keys and access is Access.APPEND and type(value) in (list, set, deque):
                self._place(Contents, value, None, place.label).is_tally = True
            elif not keys and access is Access.MEASURE and type(value) is np.ndarray:
                self.read(Derived, value, _array_type, place.label)
            else:
                self._reach(value, place.label, place)

    def _reach(self, value: Any, label: str, referrer: Any) -> None:
        if not isinstance(value, ATOMS) and value is not MISSING:
            self.referrers[id(value)].add(id(referrer))
            if id(value) not in self.labels:
                self.labels[id(value)] = label
                self._kept.append(value)
                self._pending.append((value, label))

    def _drain(self) -> None:
        while self._pending:
            self._visit(*self._pending.popleft())

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)  # and not `isinstance`, which a proxy may answer by running code
        if issubclass(kind, Tensor):
            self._visit_tensor(value, label)
        elif issubclass(kind, Module):
            self.modules.append(value)
            self._visit_module(value, label)
        elif issubclass(kind, np.ndarray):
            self._visit_array(value, label)
        elif _is_generator(value):
            self.read(places.GeneratorState, value, None, label)
        elif _is_volatile(value):
            self.volatile.append(label)
        elif kind is ContextVar:
            self._use(self._place(Derived, value, _context_value, label), _READ)
        elif not issubclass(kind, logging.Logger | io.IOBase):
            self._visit_parts(value, label)
            if kind not in (*_CONTAINERS, tuple, MethodType, BuiltinFunctionType):
                self._hold(_Holder(value, label))

    def _visit_parts(self, value: Any, label: str) -> None:
        """Follows the references that code uses without naming them, such as a list's items."""
        kind, referrer = type(value), value
        parts: Any = ()
        if issubclass(kind, _CONTAINERS):
            referrer = self.read(Contents, value, None, label)
            parts = referrer.before
        elif issubclass(kind, tuple | frozenset):
            parts = value
        elif kind is FunctionType:
            self._visit_function(value, label)
        elif kind in (MethodType, BuiltinFunctionType) or kind.__name__.startswith("cython_func"):
            owner = getattr(value, "__self__", None)
            source = label.rpartition(".")[0] or label  # such as `np.random`
            described = f"the generator of {source}" if _is_generator(owner) else "self"
            self._reach(None if isinstance(owner, ModuleType) else owner, described, value)
            self._reach(getattr(value, "__func__", None), label, value)
        elif issubclass(kind, functools.partial):
            parts = {"func": value.func, "args": value.args, "keywords": value.keywords}
        elif issubclass(kind, property):
            parts = value.fget, value.fset
        elif issubclass(kind, functools.cached_property):
            parts = (value.func,)
        elif kind is _CACHE:
            self._caches.append((value, label))
        elif issubclass(kind, weakref.ref):
            parts = (value(),)
        elif hasattr(kind, "__array__") and package_of(kind.__module__) != "symgrad":
            with contextlib.suppress(Exception):  # then the traced code cannot convert it either
                self.read(Elements, value, np.asarray, label)
        for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
            if not (isinstance(part, ATOMS) and isinstance(key, ATOMS)):
                self._reach(part, f"{label}[{key!r:.40}]", referrer)
                self._reach(key, f"a key of {label}", referrer)
        if issubclass(kind, staticmethod | classmethod):
            self._reach(value.__func__, label, value)
        elif not issubclass(kind, type):
            self._reach(places.own_attributes(value).get("__wrapped__"), label, value)

    def _visit_function(self, function: FunctionType, label: str) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        if package_of(function.__globals__.get("__name__")) != USER:  # it may wrap the user's
            for _, cell in cells:
                if callable(held := places.ClosureCell(cell, None, label).before):
                    self._reach(held, label, function)
            return
        self.read(Derived, function, _CODE_OF, label)  # which a reloader replaces
        for name, cell in cells:
            self._closures[name].append(cell)
            for code in self._codes[USER]:
                if name in code.co_freevars and (uses := mentions_of(code).variables.get(name)):
                    self._use(self._place(places.ClosureCell, cell, None, name), uses)
        for defaults in function.__defaults__, function.__kwdefaults__:
            self._reach(defaults, f"the defaults of {function.__name__}", function)

    def _visit_array(self, array: Any, label: str) -> None:
        if places.is_read_only(array):
            self.read(Derived, array, places.is_read_only, label)
        else:
            self.read(Elements, array, np.asarray, label)
        if array.dtype.kind == "O":
            self._reach(tuple(array.flat), label, array)

    def _visit_tensor(self, tensor: Tensor, label: str) -> None:
        """Its value is read at run time, so only what decides the graph is watched."""
        self.read(Attribute, tensor, "_cell", label)
        self.read(Attribute, tensor._cell, "place", f"the device of {label}")
        if isinstance(tensor, Weight):
            for name in "trainable", "weight_decay":
                self.read(Attribute, tensor._parameter, name, f"{label}.{name}")
        else:
            self.read(Attribute, tensor, "_flag", f"{label}.need_grad")

    def _visit_module(self, module: Module, label: str) -> None:
        self.read(Attribute, module._record.mode, "is_training", f"{label}.training")
        if module._may_grow():
            weights, described = module._record.weights, f"the weights of {label}"
            self._weight_counts.append(self._place(Derived, weights, len, described))
        for name, weight in module._record.weights.items():
            self._reach(weight, f"{label}.{name}", module)
        self._hold(_Holder(module, label))
        for name, held in vars(module).items():  # `parameters` and `eval` reach every part
            if any(parts_in([held])) or any(weights_in([held])):
                self._use(self._place(Attribute, module, name, f"{label}.{name}"), _READ)

    def _hold(self, holder: _Holder) -> None:
        """Watches the attributes that code has mentioned so far, and later those of new code."""
        target = holder.target
        if package_of(type(target).__module__) == "symgrad":
            if not type(target).__module__.startswith("symgrad.optim"):
                return
            if "params" in holder.names:
                self._use(self._place(Attribute, target, "params", f"{holder.label}.params"), _READ)
        for package in holder.packages:
            self._holders[package].append(holder)
            for code in self._codes[package]:
                self._scan(holder, mentions_of(code), package)
        if self._is_reflective or hasattr(type(target), "tocoo"):  # we read sparse matrices' arrays
            self._scan_all(holder)

    def _scan(self, holder: _Holder, mentions: Mentions, package: str) -> None:
        if package == USER and is_open(holder.target):
            holder.names.update(x for x, uses in mentions.attributes.items() if stores(uses))
        for name in holder.names.intersection(mentions.attributes):
            self._attribute(holder, name, mentions.attributes[name])

    def _scan_all(self, holder: _Holder) -> None:
        target = holder.target
        if is_open(target) or hasattr(type(target), "tocoo"):
            for name in [name for name in holder.names if not name.startswith("__")]:
                self._attribute(holder, name, _READ)
            if not isinstance(target, Module | ModuleType) or package_owning(target) == USER:
                self.read(Derived, places.own_attributes(target), len, f"vars({holder.label})")

    def _attribute(self, holder: _Holder, name: str, uses: Iterable[Use]) -> None:
        target, label = holder.target, f"{holder.label}.{name}"
        if isinstance(target, ModuleType):
            if package_of(target.__name__) == USER:
                self._use(self._place(Item, vars(target), name, label), uses)
            else:  # through which `os.environ` and `np.random` are reached
                self._reach(vars(target).get(name), label, target)
            return
        is_own = name in places.own_attributes(target) and not isinstance(target, type)
        definers = [kind for kind in holder.lineage if name in vars(kind)]
        if definers and not is_own and package_of(definers[0].__module__) != USER:
            inherited = vars(definers[0])[name]
            is_slot = type(inherited).__name__ == "member_descriptor" and name[:2] != "__"
            if isinstance(target, type) or (hasattr(inherited, "__get__") and not is_slot):
                return
        if package_of(type(target).__module__) == "symgrad":  # whose setters are traced
            uses = [Use() for access, _ in uses if access is not Access.STORE]
        self._use(self._place(Attribute, target, name, label), uses)
        for kind in definers[1:]:  # which `super()` reaches
            self._reach(vars(kind)[name], label, kind)


def stores(uses: Iterable[Use]) -> bool:
    return Use(Access.STORE) in uses


def _is_generator(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, np.random.Generator | np.random.RandomState) or kind is random.Random


def _is_volatile(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, Iterator):
        return not issubclass(kind, io.IOBase | Mapping)
    is_clock = kind is BuiltinFunctionType and value in _CLOCKS
    return is_clock or issubclass(kind, Function | random.SystemRandom)


def _cached_objects(cache: Any) -> tuple[Any, ...]:
    """The mutable results that an `lru_cache` holds. Only the collector can list them."""
    held = [x for x in gc.get_referents(cache) if x is not vars(cache) and not isinstance(x, type)]
    table = [x for x in held if type(x) is dict][-1]  # a bounded one's results come before it
    values = [*(x for x in held if x is not table), *table.values()]
    return (*sorted((x for x in values if not isinstance(x, ATOMS)), key=id),)


def _array_type(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype


def _context_value(variable: ContextVar[Any]) -> Any:
    return variable.get(MISSING)
