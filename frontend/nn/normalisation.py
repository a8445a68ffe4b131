"""Normalisation layers. The scale is their weight, and the shift their bias."""

from collections.abc import Callable
from typing import Any, ClassVar, Unpack

import numpy as np

from symgrad import sym
from symgrad._checks import check_count, check_number
from symgrad.ir.constraints import TypeMismatch, same_dim
from symgrad.ir.shape_rules import axis_index, axis_indices
from symgrad.ir.types import Ints, Shape
from symgrad.nn.conventions import Spellings, is_width, unambiguous
from symgrad.nn.layer import WeightedLayer, WeightOptions
from symgrad.nn.operands import Operand


def _if_a_width(keyword: str) -> Callable[..., Spellings | None]:
    def respelled(first: object = None, /, *_: object, **__: object) -> Spellings | None:
        return Spellings("", f"{keyword}={first}") if is_width(first) and first != 1 else None

    return respelled


class BatchNorm(WeightedLayer):
    """Batch normalisation: standardises each channel, then scales and shifts it.

    Training uses the batch's statistics, and moves `moving_mean` and `moving_var` towards them by
    `1 - momentum` with every use. Evaluation uses those.

    Args:
        axis: The axis of channels, or several. Statistics are taken over all the others.
        momentum: The share of the moving statistics that an update keeps: 1 minus PyTorch's.
        epsilon: Added to the variance, so that nothing is divided by 0.
        **options: The keywords that `Dense` takes. The weight is `gamma`, and the bias `beta`.

    Example:
        >>> nn.BatchNorm()(np.array([[1.0], [3.0]])).data.round(3).tolist()
        [[-1.0], [1.0]]
    """

    _pytorch_names: ClassVar = {
        "weight": "gamma",
        "bias": "beta",
        "running_mean": "moving_mean",
        "running_var": "moving_var",
        "num_batches_tracked": None,
    }

    @unambiguous(lambda *args, **_: Spellings("", f"axis={args[0]}") if args else None)
    def __init__(
        self,
        *,
        axis: int | Ints = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.axis = tuple(axis) if isinstance(axis, tuple | list) else (axis,)
        self.momentum = check_number("momentum", momentum, most=1)
        self.epsilon = check_number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        whole = self._whole(input_shape)
        shape = tuple(whole[axis] for axis in sorted(axis_indices(self.axis, len(whole))))
        self._weight("gamma", shape, 1.0)
        self._bias("beta", shape)
        self.param("moving_mean", shape, 0.0, trainable=False)
        self.param("moving_var", shape, 1.0, trainable=False)

    def forward(self, x: Operand) -> Operand:
        """The normalised `x`, in the same shape."""
        weights: dict[str, Any] = {"beta": np.zeros(self.params["gamma"].shape), **self.params}
        return sym.batch_norm(
            x,
            **weights,
            axis=self.axis,
            epsilon=self.epsilon,
            center="beta" in self.params,
            training=self.training,
            momentum=self.momentum,
        )


class GroupNorm(WeightedLayer):
    """Group normalisation: standardises groups of a sample's channels, then scales and shifts each.

    Args:
        groups: The number of groups of consecutive channels, which are on axis 1.
        channels: Their number, which is checked if it is given, and else inferred.
        epsilon: Added to the variance, so that nothing is divided by 0.
        **options: The keywords that `Dense` takes. The weight is `gamma`, and the bias `beta`.

    Example:
        >>> nn.GroupNorm(2)(np.array([[1.0, 3.0, 9.0, 5.0]])).data.round(3).tolist()
        [[-1.0, 1.0, 1.0, -1.0]]
    """

    _pytorch_names: ClassVar = {"weight": "gamma", "bias": "beta"}

    def __init__(
        self,
        groups: int,
        channels: int | None = None,
        epsilon: float = 1e-5,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.groups = check_count("groups", groups)
        self.channels = None if channels is None else check_count("channels", channels)
        self.epsilon = check_number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        if not input_shape:
            raise TypeMismatch("the input needs a batch axis and one of channels")
        channels = same_dim(self.channels, input_shape[0])
        if isinstance(channels, int) and channels % self.groups:
            raise TypeMismatch(f"{channels} channels do not split into {self.groups} groups")
        self._weight("gamma", (channels,), 1.0)
        self._bias("beta", (channels,))

    def forward(self, x: Operand) -> Operand:
        """The normalised `x`, (N, C, ...), in the same shape."""
        gamma = self.params["gamma"]
        beta = self.params["beta"] if "beta" in self.params else np.zeros(gamma.shape)
        return sym.group_norm(x, gamma, beta, self.groups, self.epsilon)


class LayerNorm(WeightedLayer):
    """Layer normalisation: standardises each sample, then scales and shifts it.

    Args:
        base_axis: The mean and the variance are over the axes from this one on.
        gain: The first value of the weight `gain`, which has the shape of those axes.
        bias: The same for `bias`.
        epsilon: Added to the variance, so that nothing is divided by 0.
        **options: The keywords that `Dense` takes, such as `name` and `use_bias`.

    Example:
        >>> nn.LayerNorm()(np.array([[1.0, 3.0]])).data.round(3).tolist()
        [[-1.0, 1.0]]
    """

    _pytorch_names: ClassVar = {"weight": "gain", "gamma": "gain", "beta": "bias"}

    @unambiguous(_if_a_width("base_axis"))
    def __init__(
        self,
        base_axis: int = -1,
        gain: float = 1.0,
        bias: float = 0.0,
        epsilon: float = 1e-5,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.base_axis, self._first_gain, self._first_bias = base_axis, gain, bias
        self.epsilon = check_number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        whole = self._whole(input_shape)
        shape = whole[axis_index(self.base_axis, len(whole)) :]
        self._weight("gain", shape, self._first_gain)
        self._bias("bias", shape, self._first_bias)

    def forward(self, x: Operand) -> Operand:
        """The normalised `x`, in the same shape."""
        gain = self.params["gain"]
        bias = self.params["bias"] if "bias" in self.params else np.zeros(gain.shape)
        return sym.layer_norm(x, gain, bias, self.base_axis, self.epsilon)


class RMSNorm(WeightedLayer):
    """Divides by the root mean square over the last axis, and scales by `gain`. It has no bias.

    Args:
        epsilon: Added to the mean square, so that nothing is divided by 0.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.RMSNorm()(np.array([[1.0, 7.0]])).data.round(3)
        array([[0.2, 1.4]], dtype=float32)
    """

    _pytorch_names: ClassVar = {"weight": "gain"}

    @unambiguous(_if_a_width("epsilon"))
    def __init__(self, epsilon: float = 1e-6, **options: Unpack[WeightOptions]) -> None:
        super().__init__(**options)
        self.epsilon = check_number("epsilon", epsilon)

    def build(self, input_shape: Shape) -> None:
        self._weight("gain", self._whole(input_shape)[-1:], 1.0)

    def forward(self, x: Operand) -> Operand:
        """The normalised `x`, in the same shape."""
        return sym.rms_norm(x, self.params["gain"], self.epsilon)
