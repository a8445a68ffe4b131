"""Layers that have no weights of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np

from symgrad import sym
from symgrad._checks import check_choice, check_number
from symgrad.ir.constraints import TypeMismatch
from symgrad.nn.layer import Layer, ModuleOptions, WeightedLayer
from symgrad.nn.module import Module
from symgrad.nn.operands import Operand, shape_of
from symgrad.nn.parts import modules_of, parts_in

if TYPE_CHECKING:
    from symgrad._typing import Kind
    from symgrad._typing import Operand as AnyOperand

Step = Callable[..., Any]


def _check_callable(layer: Any) -> None:
    if isinstance(layer, type) and issubclass(layer, Module):
        raise TypeError(f"{layer.__name__} is a class: call it to make a layer")
    if not callable(layer):
        raise TypeError(f"a layer is a module or a function, not {type(layer).__name__}")


class Sequential(Module):
    """Passes its input through each layer in turn. It has a length, items and slices.

    Args:
        *layers: Modules, or any functions of one argument, like `sym.relu`.
        name: As for `Module`.
        dtype: That of the layers' weights, unless they have their own.

    Example:
        >>> model = nn.Sequential(nn.Dense(32), sym.relu, nn.Dense(10))
        >>> model(sym.Variable("x", (8, 784))).shape
        (8, 10)
    """

    def __init__(self, *layers: Step, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        for layer in layers:
            _check_callable(layer)
        self.layers = list(layers)

    def forward(self, x: Operand) -> Operand:
        """The result of the last layer, where `x` is the input of the first."""
        if isinstance(x, np.ndarray):
            weighted = (m for m in modules_of(self).values() if isinstance(m, WeightedLayer))
            x = next(weighted, Layer())._as_tensor(x)
        for layer in self.layers:
            x = layer(x)
        return x

    if TYPE_CHECKING:

        def __call__(self, x: AnyOperand[Kind]) -> Kind: ...

    def __len__(self) -> int:
        return len(self.layers)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Step:
        """A layer, or for a slice a model that shares those layers."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def _parts(self) -> Iterator[tuple[str, Module]]:
        return ((key.removeprefix("layers/"), part) for key, part in parts_in(vars(self)))

    def _called(self) -> Iterator[tuple[str, Module]]:
        return ((key.removeprefix("layers/"), part) for key, part in super()._called())


class TimeDistributed(Layer):
    """Applies one layer at every position of axis 1, by merging that axis into the batch.

    Args:
        layer: A module, or any function of one batch.
        name: As for `Module`.
        dtype: That of the layer's weights, unless it has its own.
    """

    def __init__(self, layer: Step, *, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        _check_callable(layer)
        self.layer = layer

    def forward(self, x: Operand) -> Operand:
        """The layer's results, (batch, steps, ...), for `x` of shape (batch, steps, ...)."""
        if len(shape := shape_of(x)) < 2:
            raise TypeMismatch(f"the input needs a batch axis and an axis of steps, but is {shape}")
        y = self.layer(sym.reshape(x, (-3, -2)))
        if isinstance(shape[1], int) and shape[1] > 0:
            return sym.reshape(y, (-4, -1, shape[1], -2))
        # No code can split off an unknown length, so borrow the shape of a broadcast.
        grid = sym.sum(x, axis=(0, 1), exclude=True)
        grid = sym.expand_dims(grid, -1, num_newaxis=len(shape_of(y)) - 1)
        return sym.reshape_like(y, sym.where(grid, sym.sum(y, axis=0), 0))


class Dropout(Layer):
    """Zeroes random elements in training, and divides the rest by `1 - rate`.

    Args:
        rate: The probability that an element is zeroed.
        **options: The keywords that `Module` takes, such as `name`.

    Example:
        >>> np.unique(nn.Dropout(0.5)(np.ones(100)).data)
        array([0., 2.])
    """

    def __init__(self, rate: float = 0.5, **options: Unpack[ModuleOptions]) -> None:
        super().__init__(**options)
        self.rate = check_number("rate", rate, most=1)

    def forward(self, x: Operand) -> Operand:
        """The input `x` after dropout in training, and `x` itself in evaluation."""
        return sym.dropout(x, self.rate, training=True) if self.rate and self.training else x


class Readout(Layer):
    """Reduces an axis, such as that of a graph's nodes.

    Args:
        mode: `'sum'`, `'max'`, or `'summax'`, which joins the two along the last axis.
        axis: The axis to reduce.
        **options: The keywords that `Module` takes, such as `name`.
    """

    def __init__(self, mode: str = "sum", axis: int = 1, **options: Unpack[ModuleOptions]) -> None:
        super().__init__(**options)
        self.mode, self.axis = check_choice("mode", mode, ("sum", "max", "summax")), axis

    def forward(self, x: Operand) -> Operand:
        """The reduction of `x`, without `axis`."""
        if self.mode == "summax":
            return sym.concatenate(sym.sum(x, self.axis), sym.max(x, self.axis), axis=-1)
        return (sym.sum if self.mode == "sum" else sym.max)(x, self.axis)
