"""`compile`, and the functions that it returns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from symgrad.arguments import as_array, as_dtype_array
from symgrad.compiler.targets import Runner, find_target
from symgrad.definition import Definition
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.ir.step import Step
from symgrad.params import Params, shared_by
from symgrad.runtime.executable import Call
from symgrad.symbol import Symbol, is_group, values_of

_MAX_SPECIALISATIONS = 64  # each holds an arena; the least recently used is dropped


class _Specialisation(NamedTuple):
    runner: Runner
    dtypes: list[DType]


def _decline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return NotImplemented


class Function:
    """A compiled graph. Call it with arrays, by variable name or in the order of `inputs`.

    A call either finishes and makes all of its updates, or raises and makes none.
    """

    def __init__(
        self, definition: Definition, params: Params, target: str, single_output: bool
    ) -> None:
        self._definition, self._params, self._single_output = definition, params, single_output
        self._target, self._compile = target, find_target(target)
        _, self._lock = shared_by(params)
        self._specialisations: dict[Hashable, _Specialisation] = {}
        self._latest: Call = _decline
        self._failures = Runner(_decline).failures
        names = definition.arguments
        self._by_position = sum(a == b for a, b in zip(definition.positional, names, strict=False))
        if all(definition.types[name].is_complete for name in names):
            types = [definition.types[name] for name in names]
            key = tuple((name, t.shape, t.dtype) for name, t in zip(names, types, strict=True))
            with self._lock:
                self._specialisations[key] = self._build(*definition.declared_step(), names)

    @property
    def params(self) -> Params:
        """The live parameters. Pass them to `compile` to share them with another function."""
        return self._params

    @property
    def target(self) -> str:
        return self._target

    def __repr__(self) -> str:
        listed = (f"{name}: {self._definition.types[name]}" for name in self._definition.arguments)
        return f"<Function ({', '.join(listed)}) on {self._target}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            # Most calls are just like the last one, and native code checks that far sooner.
            result = (
                self._latest(args, kwargs) if len(args) <= self._by_position else NotImplemented
            )
            if result is NotImplemented:
                result = self._convert_and_call(self._bind(args, kwargs))
            if type(result) is int:
                raise self._failures[result - 1]()
        return result

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name: the usual ones in order, and then any parameters' stand-ins."""
        definition = self._definition
        if len(args) > len(definition.positional):
            if not definition.positional:
                raise InputError(
                    f"pass {definition.arguments} by name, or give compile an order as inputs"
                )
            raise InputError(f"{len(args)} arguments are too many for {definition.positional}")
        given = dict(zip(definition.positional, args, strict=False))
        for name in kwargs:
            if name in given:
                raise InputError(f"{name!r} is given both by position and by name")
            if name not in definition.variables:
                raise InputError(
                    f"there is no input {name!r}; the inputs are {definition.arguments}"
                )
        given |= kwargs
        if missing := [name for name in definition.arguments if name not in given]:
            raise InputError(f"missing input {', '.join(map(repr, missing))}")
        stand_ins = sorted(given.keys() & definition.parameters.keys())
        return {name: given[name] for name in (*definition.arguments, *stand_ins)}

    def _convert_and_call(self, given: dict[str, Any]) -> Any:
        types = self._definition.types
        arrays = {name: as_array(name, data) for name, data in given.items()}
        loose = {
            name for name, data in given.items() if not isinstance(data, np.ndarray | np.generic)
        }
        key = tuple(
            (name, array.shape, types[name].dtype or (array.dtype, name in loose))
            for name, array in arrays.items()
        )
        found = self._specialisations.pop(key, None)
        found = found or self._build(*self._definition.specialise(arrays, loose), list(arrays))
        self._specialisations[key] = found
        if len(self._specialisations) > _MAX_SPECIALISATIONS:
            del self._specialisations[next(iter(self._specialisations))]
        converted = tuple(map(as_dtype_array, arrays, arrays.values(), found.dtypes))
        self._latest, self._failures = found.runner
        return self._latest(converted, {})

    def _build(self, step: Step, stored: list[str], names: list[str]) -> _Specialisation:
        parameters = [self._definition.parameters[name] for name in stored]
        storage = [
            p.create(value.shape) for p, value in zip(parameters, step.parameters, strict=True)
        ]
        runner = self._compile(step, names, storage, self._single_output)
        return _Specialisation(runner, [value.dtype for value in step.arguments])


def compile(
    outputs: Symbol | Iterable[Symbol],
    inputs: Iterable[Symbol | str] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    updates: Mapping[Symbol, Any] | None = None,
    target: str = "llvm",
) -> Function:
    """Compiles a graph into a function from arrays to arrays.

    One symbol gives one array, and a list or a group gives a list. `inputs` orders the positional
    arguments. `params` maps names to first values, or is another function's `params`, which are
    then shared. `updates` maps parameters to their next values: outputs see the old ones, and then
    all change at once.

    Shapes and dtypes that are still unknown come from each call, and new ones compile again.
    """
    find_target(target)
    if params is not None and not isinstance(params, Mapping):
        raise TypeError(f"params maps names to arrays; it is not a {type(params).__name__}")
    shared, lock = shared_by(params)
    given = {} if isinstance(params, Params) else _by_name(params or {})
    listed = [inputs] if isinstance(inputs, str) else inputs
    with lock:
        definition = Definition(values_of(outputs), listed, dict(updates or {}), shared, given)
    single_output = isinstance(outputs, Symbol) and not is_group(outputs)
    return Function(definition, Params(definition.parameters, lock), target, single_output)


def _by_name(params: Mapping[Any, Any]) -> dict[str, Any]:
    return {key.name if isinstance(key, Symbol) else key: value for key, value in params.items()}
