"""The converter of each ONNX operator: a function from typed operands to our own operators.

Its positional parameters are the operator's inputs, in order, and `None` stands for one that is
left out. Their annotations say what it needs of each: a `Value`, its elements (`Known`), or only
its `TensorType`. Its keyword parameters are the attributes, as the newest opset has them. It may
also ask for `outputs`, the number that the node has, and for the node's `bodies` and `captures`. It
returns at least that many values, and raises `TypeMismatch` for what is impossible or unsupported.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Value
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.types import Ints, TensorType

Known: TypeAlias = Annotated[Array, "known"]
"""An input whose elements must be known when the graph is compiled. Some may be symbolic."""

RandomStream: TypeAlias = Annotated[Value, "stream"]
"""A last input that ONNX's operator lacks, and the importer adds: the source of random numbers."""

DTYPES = {
    1: DType.float32,
    2: DType.uint8,
    3: DType.int8,
    4: DType.uint16,
    5: DType.int16,
    6: DType.int32,
    7: DType.int64,
    9: DType.bool,
    10: DType.float16,
    11: DType.float64,
    12: DType.uint32,
    13: DType.uint64,
    16: DType.bfloat16,
}
"""The supported dtypes, by their codes in `TensorProto.DataType`."""

_CONTEXT = ("outputs", "bodies", "captures")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise TypeMismatch(f"the element type {code} is not supported")
    return DTYPES[code]


def ints(array: Array) -> Ints:
    """The elements as integers, of which any may be a symbolic length."""
    return tuple(x if is_symbolic(x) else int(x) for x in array.flat)


def integer(array: Array) -> int:
    return ints(array.reshape(()))[0]


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        listed = inspect.signature(function, eval_str=True).parameters.values()
        self._inputs = [
            parameter for parameter in listed if parameter.kind is not parameter.KEYWORD_ONLY
        ]
        self._attributes = {
            parameter.name: parameter
            for parameter in listed
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        self.asks_for = [name for name in _CONTEXT if self._attributes.pop(name, None)]
        self._known, self._typed = self._annotated(Known), self._annotated(TensorType)
        self.stream_position = min(self._annotated(RandomStream), default=None)

    def _annotated(self, annotation: Any) -> set[int]:
        forms = annotation, annotation | None
        return {at for at, parameter in enumerate(self._inputs) if parameter.annotation in forms}

    def needs_elements(self, position: int) -> bool:
        return position in self._known

    def needs_only_type(self, position: int) -> bool:
        """A variadic parameter's annotation holds for all its inputs."""
        return min(position, len(self._inputs) - 1) in self._typed

    def faults(self, positions: Sequence[int], attributes: Mapping[str, Any]) -> Iterator[str]:
        """Describes each missing input or attribute of a node, and any surplus of inputs."""
        is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self._inputs)
        if not is_variadic and max(positions, default=-1) >= len(self._inputs):
            yield f"takes at most {len(self._inputs)} inputs"
        for position, parameter in enumerate(self._inputs):
            is_needed = (
                parameter.default is parameter.empty
                and parameter.kind is not parameter.VAR_POSITIONAL
                and type(None) not in typing.get_args(parameter.annotation)
            )
            if is_needed and position not in positions:
                yield f"lacks its input {position}"
        for name, parameter in self._attributes.items():
            if parameter.default is parameter.empty and name not in attributes:
                yield f"lacks its attribute {name!r}"

    def unsupported(self, positions: Sequence[int], attributes: Mapping[str, Any]) -> Iterator[str]:
        """Describes each input that must be `None`, unknown attribute and unlisted `Literal`."""
        for position, parameter in enumerate(self._inputs):
            if parameter.annotation is None and position in positions:
                yield f"the input {parameter.name!r}"
        for name, value in attributes.items():
            if name not in self._attributes:
                yield f"the attribute {name!r}"
                continue
            annotation = self._attributes[name].annotation
            if typing.get_origin(annotation) is Literal and value not in annotation.__args__:
                yield f"{name}={value!r}"


CONVERTERS: dict[str, Converter] = {}
"""Those registered so far. `catalogue.converters` gives them all."""


def converts(*kinds: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(function)))
        return function

    return register


def standard(kind: str) -> Callable[..., Any]:
    """The converter of a standard operator, for one that is defined in its terms."""
    return CONVERTERS[kind].function
