"""An operator's parameters, read off the annotations of the function that defines it.

A parameter annotated `Value` or `Array` is a tensor input. Any other is an attribute, which is
checked and normalised as its annotation says.
"""

from __future__ import annotations

import inspect
import numbers
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np

from symgrad.ir.dtypes import Array, DType, as_dtype
from symgrad.ir.graph import Value
from symgrad.ir.sizes import Size, as_int
from symgrad.ir.types import Ints, Shape, as_shape

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True)
class Learned:
    """Marks an input that becomes a new parameter when it is left out."""

    init: float | Callable[[Any], Any]
    unless_off: str | None = None
    """A flag attribute. When it is false, the input is omitted and no parameter is made."""
    trainable: bool = True
    made_from: str | None = None
    """An attribute from which `init` makes the initialiser, where that depends on the call."""

    def initialiser(self, arguments: typing.Mapping[str, Any]) -> Any:
        if self.made_from and callable(self.init):
            return self.init(arguments[self.made_from])
        return self.init


def _ints(value: Any) -> Ints:
    return tuple(map(as_int, value if isinstance(value, Iterable) else [value]))


def _real(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"expected a number, not {value!r}")
    return float(value)


def as_number(value: Any) -> float:
    """A bool, an int or a float, kept as what it is."""
    if isinstance(value, Size):
        return as_int(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    real = _real(value)  # which also refuses an int that no dtype could come near
    return value if isinstance(value, int) else real


def _flag(value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        raise TypeError(f"expected True or False, not {value!r}")
    return bool(value)


Number: TypeAlias = Annotated[float, as_number]

_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    int: as_int,
    float: _real,
    bool: _flag,
    DType: as_dtype,
    Ints: _ints,
    Shape: as_shape,
    Any: lambda value: value,
}


def _converter(annotation: Any) -> Callable[[Any], Any]:
    form, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if form is Annotated:
        return typing.cast(Callable[[Any], Any], parts[1])
    if form in (types.UnionType, typing.Union):
        convert = _converter(parts[0])
        if typing.get_origin(parts[1]) is Literal:  # as in `bool | Literal["clip"]`
            word = _converter(parts[1])
            return lambda value: word(value) if isinstance(value, str) else convert(value)
        return lambda value: None if value is None else convert(value)
    if form is Literal:

        def choose(value: Any) -> Any:
            if not isinstance(value, str) or value not in parts:
                raise ValueError(f"expected one of {', '.join(map(repr, parts))}, not {value!r}")
            return value

        return choose
    return _CONVERTERS[annotation]


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    convert: Callable[[Any], Any] | None
    """Checks and normalises an attribute. An input has none."""
    variadic: bool
    learned: Learned | None
    is_needed: bool
    """Whether this is a required input, for which `None` is an error."""

    @property
    def is_input(self) -> bool:
        return self.convert is None

    @staticmethod
    def read(declared: inspect.Parameter) -> Parameter:
        annotation, learned = declared.annotation, None
        if isinstance(marker := getattr(annotation, "__metadata__", [None])[0], Learned):
            annotation, learned = annotation.__origin__, marker
        is_input = annotation in (Value, Value | None, Array)
        return Parameter(
            declared.name,
            None if learned else declared.default,
            None if is_input else _converter(annotation),
            declared.kind is declared.VAR_POSITIONAL,
            learned,
            annotation in (Value, Array) and not learned and declared.default is REQUIRED,
        )


def _is_plain(annotation: Any) -> bool:
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        return _is_plain(typing.get_args(annotation)[0])
    return annotation is not Any and typing.get_origin(annotation) is not Annotated


class Signature:
    def __init__(self, operator_name: str, function: Callable[..., Any]) -> None:
        listed = inspect.signature(function, eval_str=True).parameters
        declared = {n: p for n, p in listed.items() if p.kind is not p.VAR_KEYWORD}
        self.asks_for = {name for name in ("result", "results") if declared.pop(name, None)}
        """Which of `result` and `results` the function takes: its inferred output type or types."""
        self.parameters = {name: Parameter.read(param) for name, param in declared.items()}
        self.inputs = [param for param in self.parameters.values() if param.is_input]
        self.attributes = [param for param in self.parameters.values() if not param.is_input]
        self.has_plain_attributes = all(
            _is_plain(declared[param.name].annotation) for param in self.attributes
        )
        """Whether all are numbers, names, dtypes or shapes, and none a graph, array or key."""
        self.variadic = any(param.variadic for param in self.inputs)
        self._positional = [n for n, p in declared.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._defaults = {name: param.default for name, param in self.parameters.items()}
        self._operator = operator_name
        self.as_users_see_it = [
            param.replace(default=self._defaults[name], annotation=param.empty)
            for name, param in declared.items()
        ]

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Matches a call's arguments to parameters. A variadic one also takes a single list."""
        if self.variadic:
            rest = args[len(self._positional) :]
            listed = len(rest) == 1 and isinstance(rest[0], list | tuple)
            given = dict(zip(self._positional, args, strict=False))
            given[self.inputs[0].name] = rest[0] if listed else rest
        elif len(args) > len(self._positional):
            count = len(self._positional)
            raise TypeError(f"{self._operator}() takes at most {count} positional arguments")
        else:
            given = dict(zip(self._positional, args, strict=False))
        for name in kwargs:
            if name not in self.parameters or name in given:
                problem = "multiple values for" if name in given else "an unexpected keyword"
                raise TypeError(f"{self._operator}() got {problem} argument {name!r}")
        bound = self._defaults | given | kwargs
        for name, value in bound.items():
            if value is REQUIRED or (value is None and self.parameters[name].is_needed):
                raise TypeError(f"{self._operator}() is missing its argument {name!r}")
        return bound

    def arrange(
        self, operands: Iterable[Any], roles: tuple[str, ...], attrs: typing.Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The inverse of `bind`: a call's `(args, kwargs)`, with leading inputs by position."""
        if self.variadic:
            rest = dict(attrs)
            return [*map(rest.pop, self._positional), *operands], rest
        named = {param.name: None for param in self.inputs} | dict(
            zip(roles, operands, strict=True)
        )
        positional = []
        for name in self._positional:
            if name not in named:
                break
            positional.append(named.pop(name))
        return positional, {**named, **attrs}
