"""The names that layers and weights have taken, and the loaded weights that wait for a layer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakSet, WeakValueDictionary

from symgrad._functions.arguments import cast_array
from symgrad._parameters.birthmarks import SavedNames, unnumbered
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.types import Ints
from symgrad.runtime.locks import ForkSafeLock

if TYPE_CHECKING:
    from symgrad.nn.record import Record
    from symgrad.nn.scopes import NameScope

T = TypeVar("T")


def join(*levels: str) -> str:
    return "/".join(filter(None, levels))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def below(path: str, entries: Mapping[str, T]) -> dict[str, T]:
    """The entries inside `path`, keyed relative to it."""
    prefix = path and f"{path}/"
    return {name.removeprefix(prefix): x for name, x in entries.items() if name.startswith(prefix)}


@dataclass(eq=False)
class PendingLoad:
    """One call of `load_parameters`, some of whose entries wait for their layers."""

    file: str
    is_strict: bool
    scope: str | None
    """The path that it was called in, or `None` if it was given a model."""
    names: SavedNames
    is_foreign: bool
    """Whether its entries may have PyTorch's names and layouts."""
    taken: set[str] = field(default_factory=set)
    """The keys of the entries that have found a weight."""

    def refusal_of_all(self) -> InputError:
        other = "the model that" if self.scope is not None else "no model if none"
        advice = f"pass load_parameters {other} was passed to save_parameters"
        advice += ", or rename its entries" * self.is_foreign
        return InputError(f"nothing in {self.file!r} matches the layers' names: {advice}")


class PendingCheck(NamedTuple):
    """A pending check that a module which has not run yet finds its weights in a loaded file."""

    load: PendingLoad
    covers_parts: bool


class _Waiting(NamedTuple):
    load: PendingLoad
    key: str


class Registry:
    """The global table of weights and paths. Names are numbered in order of request, so runs agree.

    It keeps alive only the weights that can be looked up by a layer's or a scope's name.
    """

    def __init__(self) -> None:
        self.weights: WeakValueDictionary[str, Weight] = WeakValueDictionary()
        self._kept: dict[str, Weight] = {}
        self._last_blocks: dict[str, tuple[NameScope, list[Weight]]] = {}
        """For each `parameter_scope`, the last block that made unnamed weights, and those."""
        self._is_private: dict[str, bool] = {}
        """For each path that layers use, whether it belongs to one of them alone."""
        self._next_number: dict[str, int] = {}
        self._unclaimed: dict[str, _Waiting] = {}
        """The loaded weights that no layer has asked for yet."""
        self.promises: dict[str, PendingCheck] = {}
        self.unplaced: WeakSet[Record] = WeakSet()
        """The records of the modules that have no scope yet."""
        self._lock = ForkSafeLock()

    def private_path(self, wanted: str) -> str:
        """`wanted`, or the first free one of `wanted_1`, `wanted_2` and so on."""
        with self._lock:
            path = wanted
            while path in self._is_private:
                number = self._next_number[wanted] = self._next_number.get(wanted, 0) + 1
                path = f"{wanted}_{number}"
            self._is_private[path] = True
            return path

    def is_private(self, path: str) -> bool:
        return self._is_private.get(path, False)

    def shared_path(self, path: str) -> str:
        with self._lock:
            if self._is_private.setdefault(path, False):
                raise GraphError(f"the name {path!r} went to an earlier layer: choose another")
            return path

    def fetch(
        self,
        name: str,
        shape: Ints,
        dtype: DType,
        record: Record,
        make: Callable[[Array | None], Weight],
    ) -> Weight:
        """The weight of that name. `make` makes a new one, from loaded values if there are any.

        If the name is automatic, the weight is for `record`, the layer's, to keep.
        """
        with self._lock:
            weight = self.weights.get(name)
            if weight is None:
                self._check_may_start_afresh(name, shape, record)
                weight = make(None)
            elif name in self._unclaimed:
                weight = self._claim(weight, shape, dtype, record, make)
            elif (weight.shape, weight.dtype) != (shape, dtype.name):
                have = f"{weight.dtype} of shape {weight.shape}"
                raise GraphError(f"{name!r} is {have}, and cannot be reused as {dtype} of {shape}")
            self.weights[name] = self._kept[name] = weight
            if birthmark := record.birthmark():
                weight._parameter.birthmark = birthmark
                del self._kept[name]
                self._keep_for_block(weight, list(record.lineage())[-1].scope)
            return weight

    def _keep_for_block(self, weight: Weight, scope: NameScope | None) -> None:
        """Keeps a weight alive until its `parameter_scope` is entered anew and makes weights.

        So running a notebook's cell again does not leak the earlier ones.
        """
        if scope is not None and scope.levels:
            block = self._last_blocks.get(scope.levels)
            if block is None or block[0] is not scope:
                block = self._last_blocks[scope.levels] = scope, []
            block[1].append(weight)

    def _check_may_start_afresh(self, name: str, shape: Ints, record: Record) -> None:
        for missed in filter(None, (unnamed.missed for unnamed in record.unnamed_lineage)):
            if lookalikes := missed.like(name, shape):
                raise InputError(
                    f"{name!r} would start afresh, since load_parameters gave {lookalikes[0]!r} to"
                    " an older model: pass the model to both save_parameters and load_parameters"
                )
        for path, promise in self.promises.items():
            if promise.load.is_strict and _covers(path, promise, name):
                raise InputError(f"{promise.load.file!r} gave no value for {name!r}")
        pattern = f"/{unnumbered(name)}"
        for load, key in self._unclaimed.values():
            is_checked = load.scope is not None and (load.is_strict or not load.taken)
            if is_checked and pattern.endswith(unnumbered(f"/{key}")):
                raise InputError(
                    f"{name!r} would start afresh, while {key!r} of {load.file!r} goes unused: pass"
                    " the model to both save_parameters and load_parameters"
                )

    def _claim(
        self,
        loaded: Weight,
        shape: Ints,
        dtype: DType,
        record: Record,
        make: Callable[[Array | None], Weight],
    ) -> Weight:
        name = loaded.name
        load, key = self._unclaimed[name]
        if loaded.shape != shape:
            problem = f"gave {name!r} the shape {loaded.shape}, but it needs {shape}"
            raise InputError(f"{load.file!r} {problem}")
        if doubt := load.names.doubt(key, record.birthmark(load.scope is None), None):
            raise InputError(f"{load.file!r} does not fit: {doubt}")
        weight = make(cast_array(name, loaded.data, dtype))
        if weight.dtype == loaded.dtype:  # the user may hold the loaded one already
            loaded.trainable, loaded.weight_decay = weight.trainable, weight.weight_decay
            weight = loaded.to(weight.device)
        weight._parameter.note_change()
        load.taken.add(key)
        del self._unclaimed[name]
        return weight

    def offer(self, weight: Weight, load: PendingLoad, key: str) -> None:
        """Holds a loaded weight for the layer that will ask for it."""
        with self._lock:
            self.weights[weight.name] = self._kept[weight.name] = weight
            self._unclaimed[weight.name] = _Waiting(load, key)

    def convert_waiting(
        self, record: Record, convert: Callable[[dict[str, Array]], dict[str, Array]]
    ) -> None:
        """Has a layer that is about to be built convert the foreign entries that wait for it."""
        waiting = below(record.path, self._unclaimed) if self._unclaimed else {}
        names = {x.replace("/", "."): join(record.path, x) for x in waiting}
        load = next((load for load, _ in waiting.values() if load.is_foreign), None)
        if load is None:
            return
        arrays = convert({own: self.weights[name].data for own, name in names.items()})
        if any(self.is_claimed(join(record.path, own)) for own in arrays):
            return  # it shares another layer's weights, which were not waiting
        with self._lock:
            for name in (names[own] for own in names if own not in arrays):
                del self.weights[name], self._kept[name], self._unclaimed[name]
        for own in (own for own in arrays if own not in names):
            self.offer(Weight(join(record.path, own), arrays[own]), load, own)

    def is_claimed(self, name: str) -> bool:
        return name in self.weights and name not in self._unclaimed

    def check_promise(self, path: str, parts: Iterable[str], is_outermost: bool) -> None:
        """After a module's first call, raises if its file has entries left but for `parts`."""
        with self._lock:
            promise, theirs = self.promises[path], tuple(f"{part}/" for part in parts)
            left = (name for name in self._unclaimed if not name.startswith(theirs))
            spare = [name for name in left if _covers(path, promise, name)]
            if spare and promise.load.is_strict:
                raise InputError(f"{promise.load.file!r} gave {spare}, which no layer has")
            if is_outermost and promise.covers_parts and not promise.load.taken:
                raise promise.load.refusal_of_all()
            del self.promises[path]

    def check_loads_were_used(self, path: str) -> None:
        """After an unnamed model's first call, raises if a file for its scope matched nothing."""
        with self._lock:
            for load, _ in self._unclaimed.values():
                if load.scope is not None and not load.taken and below(load.scope, {path: None}):
                    raise load.refusal_of_all()

    def clear(self, path: str) -> None:
        tables: list[MutableMapping[str, Any]] = [self.weights, self._kept, self._is_private]
        by_path: list[MutableMapping[str, Any]] = [self.promises, self._last_blocks]
        with self._lock:
            for table in (*tables, self._next_number, self._unclaimed, *by_path):
                for key in below(path, table):
                    table.pop(join(path, key), None)
            for table in by_path:
                table.pop(path, None)
            if not path:
                self.unplaced.clear()


def _covers(path: str, promise: PendingCheck, name: str) -> bool:
    return name.startswith(f"{path}/") if promise.covers_parts else parent_of(name) == path


REGISTRY = Registry()
