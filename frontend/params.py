"""`Parameter`, the one owner of a value that outlives a call, and a function's view of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NoReturn, Protocol
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from symgrad._functions.arguments import as_exact_array, cast_array, check_shape
from symgrad._parameters import guards
from symgrad._parameters.birthmarks import Birthmark
from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Node
from symgrad.ir.snapshots import lazy_copy, set_aside
from symgrad.ir.types import Ints, Shape, TensorType
from symgrad.runtime.buffers import aligned_empty
from symgrad.runtime.executable import Call
from symgrad.runtime.storage import Storage
from symgrad.symbol import StandIn, Symbol, variable_of

_superseded: WeakSet[Node] = WeakSet()


class _Observer(Protocol):
    def _was_written(self) -> None: ...


class Parameter:
    """One value. Its storage is made once its shape is known, and then never moves.

    Functions, layers and optimisers share a value by holding the same parameter. A variable whose
    `init` is a parameter is *bound* to it in every function. Any other variable with an `init` gets
    a new one from each `compile`, unless `params=` gives it another function's.
    """

    def __init__(self, name: str, dtype: DType, init: Any = None) -> None:
        self.name, self.dtype, self.init = name, dtype, init
        self.expected_shape: Shape | None = None
        """What the graphs that use it have fixed of its shape."""
        self.storage: Storage | None = None
        self.guard = guards.Guard()
        self.trainable, self.weight_decay = True, 0.0
        """The current training settings of a bound parameter, which optimisers read."""
        self.observer: _Observer | None = None
        """The `Weight` or optimiser that exposes the value, and is notified of writes."""
        self.is_setting = False
        """Whether functions only read it, as they do a learning rate. `params` leave those out."""
        self.is_optimizer_state = False
        """Whether some optimiser holds it. No other optimiser may then share it."""
        self.birthmark: Birthmark | None = None
        """Identifies it across runs, if its name was generated."""
        self.has_changed = False
        self._declarations: WeakSet[Node] | None = None

    @staticmethod
    def over(name: str, storage: Storage) -> Parameter:
        parameter = Parameter(name, as_dtype(storage.dtype))
        parameter.storage = storage
        return parameter

    @property
    def type(self) -> TensorType:
        shape = self.expected_shape if self.storage is None else self.storage.shape
        return TensorType(shape, self.dtype)

    def materialise(self, shape: Ints) -> Storage:
        """The storage, filled from the initialiser if this is its first use."""
        if self.storage is None:
            is_exact = isinstance(init := self.init, np.ndarray) and init.shape == shape
            if (
                is_exact
                and init.dtype == self.dtype.numpy
                and (copy := lazy_copy(init)) is not None
            ):
                self.storage = Storage(copy)
                return self.storage
            if type(init) in (int, float) and init == 0 and not np.signbit(init):
                self.storage = Storage(aligned_empty(shape, self.dtype, zeroed=True))
                return self.storage
            storage = aligned_empty(shape, self.dtype)
            value = as_exact_array(self.name, self._first_value(shape))
            check_shape(self.name, value.shape, shape if value.ndim else None, {})
            storage[...] = cast_array(self.name, value, self.dtype)
            self.storage = Storage(storage)
        return self.storage

    def copy_of_value(self, shape: Ints) -> Array:
        """A copy of the value, or a fresh initial value if there is none yet. That is not kept."""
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
        if self.storage is None and (copy := lazy_copy(value)) is not None:
            self.storage = Storage(copy)
        else:
            storage = self.storage or Storage(aligned_empty(value.shape, self.dtype))
            storage.claim()[...] = value
            self.storage = storage
        set_aside(array)
        self.note_change()
        if self.observer is not None:
            self.observer._was_written()

    def stand_for(self, variable: Node) -> None:
        """Links `variable` to this, so that its `init` counts as stale once this is written."""
        if self.has_changed:
            _superseded.add(variable)
        else:
            self._declarations = self._declarations or WeakSet()
            self._declarations.add(variable)

    def note_change(self) -> None:
        _superseded.update(self._declarations or ())
        self.has_changed, self._declarations = True, None

    def __call__(self, shape: Ints) -> Array:
        """Acts as an initialiser, which returns a copy of the current value."""
        return self.materialise(shape).host().copy()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the value, and belongs to no function or layer."""
        return vars(self) | {"guard": None, "observer": None, "_declarations": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(Parameter(state["name"], state["dtype"])), **state)
        self.guard = guards.Guard()
        if "on_write" in state:  # pickled by 0.1.0, in which only a rate had such a name
            del vars(self)["on_write"]
            self.is_setting = self.name.endswith(".lr")


LiveParameter = Setting = Parameter  # as the pickles of 0.1.0 call it


class StateSlot:
    """The `init` of an optimiser's state for a variable that is not bound.

    The weight gets its parameter only from `compile`, which then finds the state that the optimiser
    holds for that parameter, or makes it.
    """

    FIRST_VALUE = 0

    def __init__(
        self, held: WeakKeyDictionary[Parameter, dict[str, Parameter]], weight: str, role: str
    ) -> None:
        self._held, self.weight, self._role = held, weight, role

    def find(self, weight: Parameter | None) -> Parameter | None:
        return None if weight is None else self._held.get(weight, {}).get(self._role)

    def hold(self, weight: Parameter, state: Parameter) -> None:
        self._held.setdefault(weight, {})[self._role] = state
        state.is_optimizer_state = True

    def __call__(self, shape: Ints) -> int:
        return self.FIRST_VALUE

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self.FIRST_VALUE,)


class Params(Mapping[str, Array]):
    """A function's parameters, by name. Reading one gives a copy, and assigning to it writes."""

    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays cannot be compared with `==`

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = {
            name: parameter for name, parameter in parameters.items() if not parameter.is_setting
        }

    def __getitem__(self, key: str | Symbol) -> Array:
        parameter = self._parameters[name := name_of(key)]
        with locked([parameter]):
            if parameter.storage is None:
                raise InputError(f"{name!r} has no value yet: declare its shape, or call first")
            return parameter.storage.host().copy()

    def __setitem__(self, key: str | Symbol, value: Any) -> None:
        if (name := name_of(key)) not in self:
            raise InputError(f"there is no parameter {name!r}; the parameters are {list(self)}")
        with locked([self._parameters[name]]):
            self._parameters[name].assign(value)

    def __contains__(self, key: Any) -> bool:
        return name_of(key) in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        listed = (f"{name!r}: {parameter.type}" for name, parameter in self._parameters.items())
        return f"Params({{{', '.join(listed)}}})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("live parameters cannot be pickled or copied: take dict(params) instead")


def name_of(key: str | Symbol) -> str:
    """A variable may stand for its name."""
    return variable_of(key, "a parameter").name if isinstance(key, Symbol | StandIn) else key


def parameters_behind(params: Mapping[str, Any]) -> dict[str, Parameter]:
    """The `Parameter` objects in a function's `params`, or none for a mapping of plain arrays."""
    return params._parameters if isinstance(params, Params) else {}


def bound_parameter(variable: Node) -> Parameter | None:
    init = variable.attrs["init"]
    return init if isinstance(init, Parameter) else None


def check_not_superseded(variables: Iterable[Node], advice: str) -> None:
    """Raises if a function has trained any of these variables, whose `init` is then stale."""
    if names := [str(node.name) for node in variables if node in _superseded]:
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise InputError(
            f"a compiled function has trained or set {names[0]!r}{more}, but a symbol holds only"
            f" first values: {advice}"
        )


def locked(parameters: Iterable[Parameter]) -> AbstractContextManager[object]:
    """A block in which no other thread's call uses these parameters."""
    return guards.holding(parameter.guard for parameter in parameters)


def common_guard(parameters: Iterable[Parameter]) -> guards.Guard:
    """The guard for a function of these parameters. Settings are only read, and need none."""
    guarded = [parameter for parameter in parameters if not parameter.is_setting]
    guard = guards.united(parameter.guard for parameter in guarded)
    for parameter in guarded:
        parameter.guard = guard
    return guard


def announcing_writes(call: Call, updated: Iterable[Parameter]) -> Call:
    """Wraps `call` to notify the observers of the `updated` parameters after each success."""
    listeners = [
        parameter.observer._was_written for parameter in updated if parameter.observer is not None
    ]

    def announcing(args: Any, kwargs: Any) -> Any:
        result = call(args, kwargs)
        if result is not NotImplemented and type(result) is not int:  # declined, or failed
            for listener in listeners:
                listener()
        return result

    return announcing if listeners else call
