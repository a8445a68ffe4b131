"""Convolution layers, on (batch, channels, *spatial) data."""

from typing import Any, ClassVar, Unpack, get_args

from symgrad import sym
from symgrad._checks import check_choice, check_count, check_lengths
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.errors import InputError
from symgrad.ir.ops.convolution import PaddingMode
from symgrad.ir.ops.window_specs import Padding, per_axis
from symgrad.ir.types import Dim, Ints, Shape
from symgrad.nn.conventions import Spellings, unambiguous
from symgrad.nn.layer import WeightedLayer, WeightOptions
from symgrad.nn.operands import Operand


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
    _padding_modes: ClassVar[tuple[str, ...]] = get_args(PaddingMode)

    @unambiguous(_respelled)
    def __init__(
        self,
        channels: int,
        kernel_size: int | Ints = 3,
        *,
        strides: int | Ints = 1,
        padding: Padding = 0,
        dilation: int | Ints = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        **options: Unpack[WeightOptions],
    ) -> None:
        super().__init__(**options)
        self.channels = check_count("channels", channels)
        self.kernel_size = check_lengths("kernel_size", kernel_size)
        self.strides, self.dilation = (
            check_lengths("strides", strides),
            check_lengths("dilation", dilation),
        )
        self.padding, self.groups = padding, check_count("groups", groups)
        if isinstance(padding, str):
            check_choice("padding", padding, ("same", "valid"))
        check_choice("padding_mode", padding_mode, self._padding_modes)
        self.padding_mode = padding_mode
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

    def _arguments(self) -> dict[str, Any]:
        geometry = {"strides": self.strides, "padding": self.padding, "dilation": self.dilation}
        others = {"groups": self.groups, "use_bias": "bias" in self.params}
        return {**self.params, **geometry, **others, "name": self._record.title}


class ConvNd(_Convolution):
    """A convolution over as many spatial axes as its first input has.

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups`, `padding_mode`
    and `options` as `Conv2d` does. The weight is `(channels, input channels / groups, *kernel)`.
    """

    def build(self, input_shape: Shape) -> None:
        inputs, kernel = self._channels_and_kernel(input_shape)
        inputs = inputs // self.groups if isinstance(inputs, int) else inputs
        self._weight("weight", (self.channels, inputs, *kernel))
        self._bias("bias", (self.channels,))

    def forward(self, x: Operand) -> Operand:
        """The convolution of `x`, from `(N, C, *spatial)` to `(N, channels, *out)`."""
        return sym.conv_nd(x, **self._arguments(), padding_mode=self.padding_mode)


class Conv2d(ConvNd):
    """A convolution of (N, C, H, W) images. Unlike PyTorch's, it infers C from its first input.

    The weight is `(channels, C / groups, *kernel)`.

    Args:
        channels: The number of output channels.
        kernel_size: The kernel's height and width. Here and below, one number serves both.
        strides: The step between windows.
        padding: The width on each side of the image. `'valid'` is none, and `'same'` makes a length
            `n` into `ceil(n / stride)`.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output
            channel reads only its own group.
        padding_mode: What to pad with: `'zeros'`, `'reflect'`, `'replicate'` or `'circular'`.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.Conv2d(16, 3, padding=1)(sym.Variable("x", (8, 3, 32, 32))).shape
        (8, 16, 32, 32)
    """

    _spatial_rank = 2


class ConvTransposeNd(_Convolution):
    """A transposed convolution: the adjoint of `ConvNd`, plus a bias.

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups` and `options` as
    `Conv2d` does, except that the padding is cropped from the result, so `padding_mode` can only be
    `'zeros'`. With `'same'`, a length grows by just the stride. The weight is
    `(input channels, channels / groups, *kernel)`.
    """

    _channel_axis = 1
    _padding_modes = ("zeros",)

    def build(self, input_shape: Shape) -> None:
        inputs, kernel = self._channels_and_kernel(input_shape)
        self._weight("weight", (inputs, self.channels // self.groups, *kernel))
        self._bias("bias", (self.channels,))

    def forward(self, x: Operand, output_size: int | Ints | None = None) -> Operand:
        """The transposed convolution of `x`, from `(N, C, *spatial)` to `(N, channels, *out)`.

        `output_size` picks among the spatial sizes that a stride maps to that of `x`.
        """
        return sym.conv_transpose_nd(x, **self._arguments(), output_size=output_size)


class ConvTranspose2d(ConvTransposeNd):
    """A transposed convolution of (N, C, H, W) images, which a stride enlarges.

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups`, `padding_mode`
    and `options` as `ConvTransposeNd` does.

    Example:
        >>> nn.ConvTranspose2d(3, 2, strides=2)(sym.Variable("x", (8, 16, 7, 7))).shape
        (8, 3, 14, 14)
    """

    _spatial_rank = 2
