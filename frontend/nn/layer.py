"""What the built-in layers have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict, Unpack

import numpy as np

from symgrad._checks import check_number
from symgrad._functions.arguments import cast_array
from symgrad._suggestions import explain_members
from symgrad.eager.tensor import Tensor
from symgrad.eager.weights import Weight
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.dtypes import Array, kind_of
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.ops.sources import Initializer
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.nn.initializers import glorot_normal
from symgrad.nn.module import Module
from symgrad.nn.registry import REGISTRY

if TYPE_CHECKING:
    from symgrad._typing import Kind, Operand
    from symgrad.nn.call_types import Rest, TakesInput


class ModuleOptions(TypedDict, total=False):
    name: str | None
    dtype: Any
    input_size: int | Ints | None


class WeightOptions(ModuleOptions, total=False):
    initializer: Initializer | None
    use_bias: bool
    weight_decay: float


def row_blocks(name: str, array: Array, count: int) -> list[Array]:
    """The equal parts of a loaded array that stacks several weights."""
    if not array.ndim or len(array) % count:
        raise InputError(f"{name!r} has shape {array.shape}, which is not {count} stacked blocks")
    return np.split(array, count)


class Layer(Module):
    """The base of built-in layers. It accepts arrays as tensors, and adds its name to errors."""

    _batch_length: Dim = None

    def _labelled_call(self, *args: Any, **kwargs: Any) -> Any:
        """The result of `forward(*args, **kwargs)`. A NumPy array as the input becomes a tensor."""
        if args and isinstance(args[0], np.ndarray):
            args = self._as_tensor(args[0]), *args[1:]
        try:
            return super().__call__(*args, **kwargs)
        except (GraphError, TypeMismatch) as problem:
            label = f"{type(self).__name__} {self._record.title!r}"
            raise GraphError(f"{label}: {problem}") from None

    if TYPE_CHECKING:

        def __call__(
            self: TakesInput[Rest], x: Operand[Kind], /, *args: Rest.args, **kwargs: Rest.kwargs
        ) -> Kind: ...

    else:
        __call__ = _labelled_call

    def _may_grow(self) -> bool:
        return not self._record.is_built

    def _as_tensor(self, array: Array) -> Tensor:
        tensor = Tensor(array)
        return tensor.to(self._record.device) if self._record.device else tensor

    def _build(self, shape: Shape) -> None:
        if not shape and type(self).build is not Module.build:
            raise TypeMismatch("the input is a scalar, and has no axis of features")
        self._batch_length = shape[0] if shape else None
        super()._build(shape)

    def _whole(self, input_shape: Shape) -> Shape:
        """Prepends the batch axis, since attributes that name an axis count it."""
        return self._batch_length, *input_shape


@explain_members("WeightedLayer")
class WeightedLayer(Layer):
    """`initializer` and `weight_decay` are for its weights. Biases start at 0, and never decay."""

    _pytorch_names: ClassVar[Mapping[str, str | None]] = {}
    """Our names for the weights of PyTorch's layer, or `None` for what is of no use here."""

    def __init__(
        self,
        *,
        initializer: Initializer | None = None,
        use_bias: bool = True,
        weight_decay: float = 0.0,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(**options)
        self.initializer, self.use_bias = initializer, use_bias
        self.weight_decay = check_number("weight_decay", weight_decay)

    def _as_tensor(self, array: Array) -> Tensor:
        """Floats take the weights' dtype, as they do when a compiled function is called."""
        if kind_of(array) == "f":
            array = cast_array("input", array, self._settled_record().weight_dtype)
        return super()._as_tensor(array)

    def _from_pytorch(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """The arrays of PyTorch's layer, in our names and layouts. Any others stay as they are."""
        found = dict(arrays)
        for theirs, ours in self._pytorch_names.items():
            if theirs in found and ours not in found:
                array = found.pop(theirs)
                found |= {ours: array} if ours else {}
        return found

    def _build(self, shape: Shape) -> None:
        REGISTRY.convert_waiting(self._record, self._from_pytorch)
        super()._build(shape)

    def _hold(self, key: str, weight: Weight) -> None:
        """Refuses `layer.weight = w`, which would do nothing, since `forward` reads `params`."""
        if key in ("weight", "bias", *self.params) and not self._record.holds(weight):
            advice = "assign to its data, or tie weights by giving one to an operator in sym"
            raise AttributeError(f"a layer's {key} cannot be replaced: {advice}")
        super()._hold(key, weight)

    def _weight(self, name: str, shape: Shape, default: Initializer = glorot_normal) -> None:
        initializer = default if self.initializer is None else self.initializer
        self.param(name, shape, initializer, weight_decay=self.weight_decay)

    def _bias(self, name: str, shape: Shape, initializer: Initializer = 0.0) -> None:
        if self.use_bias:
            self.param(name, shape, initializer)
