"""Convolution and pooling layers, on (batch, channels, *spatial) data."""

from typing import ClassVar, Unpack

from symgrad import sym
from symgrad._checks import check_count
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.errors import InputError
from symgrad.ir.ops.window_specs import per_axis
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.nn.conventions import Spellings, unambiguous
from symgrad.nn.layer import Layer, ModuleOptions, WeightedLayer, WeightOptions
from symgrad.nn.operands import Operand, producer_of, shape_of


def _lengths(name: str, given: int | Ints) -> Ints:
    listed = given if isinstance(given, tuple | list) else [given]
    return tuple(check_count(name, length) for length in listed)


def _respelled(*args: object, **kwargs: object) -> Spellings | None:
    if len(args) == 2 and "kernel_size" in kwargs:
        return Spellings(f"{args[1]}, {kwargs['kernel_size']}", f"{args[0]}, {args[1]}")
    if len(args) < 3:
        return None

    def written(channels: object, kernel_size: object, *rest: object) -> str:
        named = zip(("strides", "padding", "dilation", "groups"), rest, strict=False)
        return ", ".join([f"{channels}", f"{kernel_size}", *(f"{k}={x}" for k, x in named)])

    return Spellings(written(*args[1:]), written(*args))


class _Convolution(WeightedLayer):
    _spatial_rank: ClassVar[int | None] = None

    @unambiguous(_respelled)
    def __init__(
        self,
        channels: int,
        kernel_size: int | Ints = 3,
        *,
        strides: int | Ints = 1,
        padding: int | Ints = 0,
        dilation: int | Ints = 1,
        groups: int = 1,
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.channels = check_count("channels", channels)
        self.kernel_size = _lengths("kernel_size", kernel_size)
        self.strides, self.dilation = _lengths("strides", strides), _lengths("dilation", dilation)
        self.padding, self.groups = padding, check_count("groups", groups)
        if channels % groups:
            raise InputError(f"{channels} channels do not split into {groups} groups")

    def _channels_and_kernel(self, input_shape: Shape) -> tuple[Dim, Ints]:
        rank = self._spatial_rank or max(len(input_shape) - 1, 1)
        if len(input_shape) != rank + 1:
            axes = self._spatial_rank or "one or more"
            raise TypeMismatch(
                f"a sample needs channels and {axes} spatial axes, but is {input_shape}"
            )
        if 0 in input_shape:
            raise TypeMismatch(f"a sample of shape {input_shape} is empty")
        channels = input_shape[0]
        if isinstance(channels, int) and channels % self.groups:
            raise TypeMismatch(f"{channels} channels do not split into {self.groups} groups")
        return channels, per_axis("kernel_size", self.kernel_size, rank)

    def _arguments(self) -> dict[str, object]:
        geometry = {"strides": self.strides, "padding": self.padding, "dilation": self.dilation}
        others = {"groups": self.groups, "use_bias": "bias" in self.params}
        return {**self.params, **geometry, **others, "name": self._record.title}


class ConvNd(_Convolution):
    """A convolution over as many spatial axes as its first input has.

    The weight is (channels, input channels / groups, *kernel).
    """

    def build(self, input_shape: Shape) -> None:
        inputs, kernel = self._channels_and_kernel(input_shape)
        inputs = inputs // self.groups if isinstance(inputs, int) else inputs
        self._weight("weight", (self.channels, inputs, *kernel))
        self._bias("bias", (self.channels,))

    def forward(self, x: Operand) -> Operand:
        return sym.conv_nd(x, **self._arguments())


class Conv2d(ConvNd):
    """`ConvNd` for images."""

    _spatial_rank = 2


class ConvTransposeNd(_Convolution):
    """The adjoint of `ConvNd`. The weight is (input channels, channels / groups, *kernel)."""

    _channel_axis = 1

    def build(self, input_shape: Shape) -> None:
        inputs, kernel = self._channels_and_kernel(input_shape)
        self._weight("weight", (inputs, self.channels // self.groups, *kernel))
        self._bias("bias", (self.channels,))

    def forward(self, x: Operand, output_size: int | Ints | None = None) -> Operand:
        """`output_size` picks among the spatial sizes that a stride maps to that of `x`."""
        return sym.conv_transpose_nd(x, **self._arguments(), output_size=output_size)


class ConvTranspose2d(ConvTransposeNd):
    """`ConvTransposeNd` for images."""

    _spatial_rank = 2


class MaxPoolNd(Layer):
    """The maximum of each window. By default that has a length of 3, and moves by 1."""

    def __init__(
        self,
        pool_size: int | Ints | None = None,
        strides: int | Ints | None = None,
        padding: int | Ints = 0,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(**options)
        self.pool_size = _lengths("pool_size", 3 if pool_size is None else pool_size)
        if pool_size is not None and strides is None:
            call = f"{type(self).__name__}({pool_size}"
            raise TypeError(
                f"{call}) needs strides: write {call}, strides={pool_size}) for windows that do not"
                f" overlap, as in PyTorch, or {call}, strides=1)"
            )
        self.strides, self.padding = _lengths("strides", 1 if strides is None else strides), padding

    def forward(self, x: Operand) -> Operand:
        window = self.pool_size, self.strides, self.padding
        return sym.max_pool_nd(x, *window, name=self._record.title)


class MaxPool2d(MaxPoolNd):
    """`MaxPoolNd` for images."""

    def forward(self, x: Operand) -> Operand:
        window = self.pool_size, self.strides, self.padding
        return sym.max_pool2d(x, *window, name=self._record.title)


class MaxUnpoolNd(Layer):
    """Puts values back where the maxima of an earlier pooling came from. Overlaps add up."""

    def forward(self, values: Operand, pooled: Operand) -> Operand:
        operator, inputs, attrs = producer_of(pooled)
        if operator not in ("max_pool_nd", "max_pool2d") or attrs.get("layout") == "NHWC":
            raise TypeMismatch(
                "the second argument must be the result of a channels-first max pooling"
            )
        spatial = shape_of(inputs[0])[2:]
        window = [attrs[name] for name in ("pool_size", "strides", "padding", "ceil_mode")]
        _, indices = sym.max_pool_nd(inputs[0], *window, return_indices=True)
        return sym.max_unpool_nd(values, indices, spatial, name=self._record.title)
