"""Parameters' values, which functions may share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from symgrad.arguments import as_exact_array, cast_array, check_shape
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.types import Ints, Shape, TensorType
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.executable import Call
from symgrad.runtime.locks import ForkSafeLock
from symgrad.runtime.storage import Storage
from symgrad.symbol import StandIn, Symbol, variable_of


class Parameter:
    """One value. Its storage is made once its shape is known, and then never moves."""

    def __init__(self, name: str, dtype: DType, init: Any) -> None:
        self.name, self.dtype, self.init = name, dtype, init
        self.expected_shape: Shape | None = None
        """What the graphs that use it have fixed of its shape."""
        self.storage: Storage | None = None

    @property
    def type(self) -> TensorType:
        shape = self.expected_shape if self.storage is None else self.storage.shape
        return TensorType(shape, self.dtype)

    def materialise(self, shape: Ints) -> Storage:
        """The storage, filled from the initialiser if this is its first use."""
        if self.storage is None:
            storage = aligned_empty(shape, self.dtype)
            value = as_exact_array(self.name, self._first_value(shape))
            check_shape(self.name, value.shape, shape if value.ndim else None, {})
            storage[...] = cast_array(self.name, value, self.dtype)
            self.storage = Storage(storage)
        return self.storage

    def copy_of_value(self, shape: Ints) -> Array:
        """One that has no value yet is left without."""
        source = self if self.storage else Parameter(self.name, self.dtype, self.init)
        copy = aligned_empty(shape, self.dtype)
        copy[...] = source.materialise(shape).host()
        return copy

    def _first_value(self, shape: Ints) -> Any:
        try:
            return self.init(shape) if callable(self.init) else self.init
        except Exception as problem:
            problem.add_note(f"in the init of {self.name!r}, called with the shape {shape}")
            raise

    def assign(self, data: Any) -> None:
        array = as_exact_array(self.name, data)
        check_shape(self.name, array.shape, self.type.shape, {})
        value = cast_array(self.name, array, self.dtype)
        storage = self.storage or Storage(aligned_empty(value.shape, self.dtype))
        storage.claim()[...] = value
        self.storage = storage


class LiveParameter(Parameter):
    """A tensor's value. As the `init` of a variable, every function that uses it shares it."""

    lock = ForkSafeLock()
    """One for all of them, since any two may meet in a function."""

    def __init__(self, name: str, storage: Storage) -> None:
        super().__init__(name, as_dtype(storage.dtype), None)
        self.storage = storage
        self.trainable, self.weight_decay = True, 0.0
        """What its weight asks of optimisers at present."""
        self.on_write: Callable[[], None] | None = None
        """Tells its weight, whose recorded graphs can then no longer be differentiated."""

    def assign(self, data: Any) -> None:
        super().assign(data)
        if self.on_write:
            self.on_write()

    def __call__(self, shape: Ints) -> Array:
        """As an initialiser it gives today's value, to those that want a copy of their own."""
        return self.materialise(shape).host().copy()


class Setting(LiveParameter):
    """A value that functions only read, such as a learning rate. Their `params` do not list it."""


class Store(NamedTuple):
    """A function's parameters."""

    parameters: Mapping[str, Parameter]
    lock: ForkSafeLock
    """One for all the functions that share any of them."""


class Params(Mapping[str, Array]):
    """A function's parameters, by name. Reading one gives a copy, and assigning to it writes."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays cannot be compared with `==`

    def __init__(self, store: Store) -> None:
        self._store = Store(_without_settings(store.parameters), store.lock)

    def __getitem__(self, key: str | Symbol) -> Array:
        name = name_of(key)
        with self._store.lock:
            storage = self._store.parameters[name].storage
            if storage is None:
                raise InputError(f"{name!r} has no value yet: declare its shape, or call first")
            return storage.host().copy()

    def __setitem__(self, key: str | Symbol, value: Any) -> None:
        if (name := name_of(key)) not in self:
            raise InputError(f"there is no parameter {name!r}; the parameters are {list(self)}")
        with self._store.lock:
            self._store.parameters[name].assign(value)

    def __contains__(self, key: Any) -> bool:
        return name_of(key) in self._store.parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.parameters)

    def __len__(self) -> int:
        return len(self._store.parameters)

    def __repr__(self) -> str:
        listed = (f"{name!r}: {each.type}" for name, each in self._store.parameters.items())
        return f"Params({{{', '.join(listed)}}})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("live parameters cannot be pickled or copied: take dict(params) instead")


def name_of(key: str | Symbol) -> str:
    """A variable may stand for its name."""
    return variable_of(key, "a parameter").name if isinstance(key, Symbol | StandIn) else key


def _without_settings(parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    return {name: each for name, each in parameters.items() if not isinstance(each, Setting)}


def lock_for(parameters: Mapping[str, Parameter], own: ForkSafeLock) -> ForkSafeLock:
    listed = _without_settings(parameters).values()
    is_live = any(isinstance(each, LiveParameter) for each in listed)
    return LiveParameter.lock if is_live else own


def announcing_writes(call: Call, updated: Iterable[Parameter]) -> Call:
    """`call`, which also tells the weights that it has updated, if there are any."""
    listeners = [x.on_write for x in updated if isinstance(x, LiveParameter) and x.on_write]

    def announcing(args: Any, kwargs: Any) -> Any:
        result = call(args, kwargs)
        if result is not NotImplemented and type(result) is not int:  # declined, or failed
            for listener in listeners:
                listener()
        return result

    return announcing if listeners else call


def store_behind(params: Mapping[str, Any]) -> Store:
    """The store of another function's `params`. Plain arrays share nothing, so theirs is empty."""
    return params._store if isinstance(params, Params) else Store({}, ForkSafeLock())
