"""Every weight that layers have made or files have given, under its full name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from symgrad.arguments import cast_array
from symgrad.eager.weights import Weight
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.types import Ints
from symgrad.runtime.locks import ForkSafeLock

T = TypeVar("T")


def join(*levels: str) -> str:
    return "/".join(filter(None, levels))


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def below(path: str, entries: Mapping[str, T]) -> dict[str, T]:
    """The entries inside `path`, keyed relative to it."""
    prefix = path and f"{path}/"
    return {name.removeprefix(prefix): x for name, x in entries.items() if name.startswith(prefix)}


class Promise(NamedTuple):
    """That a module which is yet to run will find just the weights that it needs in a file."""

    file: str
    covers_parts: bool


class Registry:
    """Names are handed out in the order of asking, so every run of a program gets the same."""

    def __init__(self) -> None:
        self.weights: dict[str, Weight] = {}
        self._is_private: dict[str, bool] = {}
        """For each path that layers use, whether it belongs to one of them alone."""
        self._next_number: dict[str, int] = {}
        self._unclaimed: dict[str, str] = {}
        """The loaded weights that no layer has asked for yet, each with its file."""
        self.promises: dict[str, Promise] = {}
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
        self, name: str, shape: Ints, dtype: DType, make: Callable[[Array | None], Weight]
    ) -> Weight:
        """The weight of that name. `make` makes a new one, from loaded values if there are any."""
        with self._lock:
            weight, file = self.weights.get(name), self._unclaimed.get(name)
            if weight is None:
                for path, promise in self.promises.items():
                    if _covers(path, promise, name):
                        raise InputError(f"{promise.file!r} gave no value for {name!r}")
                weight = self.weights[name] = make(None)
            elif file:
                if weight.shape != shape:
                    problem = f"gave {name!r} the shape {weight.shape}, but it needs {shape}"
                    raise InputError(f"{file!r} {problem}")
                made = make(cast_array(name, weight.data, dtype))
                if made.dtype == weight.dtype:  # the user may hold the loaded one already
                    weight.trainable, weight.weight_decay = made.trainable, made.weight_decay
                    weight.to(made.device)
                else:
                    weight = self.weights[name] = made
                del self._unclaimed[name]
            elif (weight.shape, weight.dtype) != (shape, dtype.name):
                have = f"{weight.dtype} of shape {weight.shape}"
                raise GraphError(f"{name!r} is {have}, and cannot be reused as {dtype} of {shape}")
            return weight

    def offer(self, weight: Weight, file: str) -> None:
        """Holds a loaded weight for the layer that will ask for it."""
        with self._lock:
            self.weights[weight.name], self._unclaimed[weight.name] = weight, file

    def is_claimed(self, name: str) -> bool:
        return name in self.weights and name not in self._unclaimed

    def check_promise(self, path: str, parts: Iterable[str]) -> None:
        """Once a module has run, its file must have nothing left for it but for its `parts`."""
        with self._lock:
            promise, theirs = self.promises[path], tuple(f"{part}/" for part in parts)
            left = (name for name in self._unclaimed if not name.startswith(theirs))
            if spare := [name for name in left if _covers(path, promise, name)]:
                raise InputError(f"{promise.file!r} gave {spare}, which no layer has")
            del self.promises[path]

    def clear(self, path: str) -> None:
        tables = self.weights, self._is_private, self._next_number, self._unclaimed, self.promises
        with self._lock:
            for table in tables:
                for key in below(path, table):
                    del table[join(path, key)]
            self.promises.pop(path, None)


def _covers(path: str, promise: Promise, name: str) -> bool:
    return name.startswith(f"{path}/") if promise.covers_parts else parent_of(name) == path


REGISTRY = Registry()
