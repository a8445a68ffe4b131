"""Where a check's inputs get their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symgrad._functions.arguments import as_array, check_shape
from symgrad.ir.dtypes import Array, as_pairs
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import converted
from symgrad.ir.types import Ints
from symgrad.symbol import Symbol

_DEFAULT_RANGE = (-1.0, 1.0)
_HEAD_MAGNITUDES = (0.5, 1.0)  # far from zero, which would hide a wrong gradient


def name_of(variable: Symbol | str) -> str:
    return variable.name if isinstance(variable, Symbol) else variable


def option_for(name: str, option: Any) -> Any:
    """What an option says of one input. It is one value for all, or a dictionary by variable."""
    if not isinstance(option, Mapping):
        return option
    return next((value for key, value in option.items() if name_of(key) == name), None)


def _drawn(like: Value, draw: Callable[[], Any]) -> Array:
    return converted(
        np.asarray(draw() + 1j * draw() if like.dtype.is_complex else draw()), like.dtype
    )


@dataclass(frozen=True)
class InputSource:
    in_range: Any = None
    values: Mapping[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.values, Mapping):
            raise TypeError(f"values is a dictionary by input, not a {type(self.values).__name__}")

    def draw(self, name: str, like: Value) -> Array:
        given = option_for(name, self.values)
        if given is None:
            low, high = self._range(name, like.shape)
            return _drawn(like, lambda: np.random.uniform(low, high, like.shape))
        array = as_array(name, given)
        check_shape(name, array.shape, like.shape if array.ndim else None, {})
        return converted(np.broadcast_to(array, like.shape).copy(), like.dtype)

    def draw_cotangent(self, name: str, like: Value) -> Array:
        if option_for(name, self.values) is not None or option_for(name, self.in_range) is not None:
            return self.draw(name, like)

        def draw() -> Any:
            signs = np.random.choice([-1 if like.dtype.limits[0] < 0 else 1, 1], like.shape)
            sizes = np.random.uniform(*_HEAD_MAGNITUDES, like.shape) if like.dtype.is_float else 1
            return signs * sizes

        return _drawn(like, draw)

    def leeway(self, name: str, array: Array) -> tuple[Array, Array]:
        """The least and the greatest value that each element of an input may be moved to.

        They come `as_pairs`, since the range of a complex number holds for each of its parts.
        """
        if option_for(name, self.values) is not None:
            return as_pairs(array), as_pairs(array)
        low, high = self._range(name, array.shape)
        unit = 1 + 1j if array.dtype.kind == "c" else 1
        return as_pairs(np.asarray(low * unit)), as_pairs(np.asarray(high * unit))

    def _range(self, name: str, shape: Ints) -> tuple[Array, Array]:
        given = option_for(name, self.in_range)
        ends = _DEFAULT_RANGE if given is None else given
        try:
            low, high = (np.broadcast_to(np.asarray(end, float), shape) for end in ends)
            if np.all(np.isfinite(low) & np.isfinite(high) & (low <= high)):
                return low, high
        except (TypeError, ValueError):
            pass
        raise ValueError(f"the range of {name!r} must be a finite (low, high), not {given!r}")
