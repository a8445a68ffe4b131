"""Convolution and pooling layers, on (batch, channels, *spatial) data."""

from typing import Any, ClassVar, Unpack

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

    def _arguments(self) -> dict[str, Any]:
        geometry = {"strides": self.strides, "padding": self.padding, "dilation": self.dilation}
        others = {"groups": self.groups, "use_bias": "bias" in self.params}
        return {**self.params, **geometry, **others, "name": self._record.title}


class ConvNd(_Convolution):
    """A convolution over as many spatial axes as its first input has.

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups` and `options` as
    `Conv2d` does. The weight is `(channels, input channels / groups, *kernel)`.
    """

    def build(self, input_shape: Shape) -> None:
        inputs, kernel = self._channels_and_kernel(input_shape)
        inputs = inputs // self.groups if isinstance(inputs, int) else inputs
        self._weight("weight", (self.channels, inputs, *kernel))
        self._bias("bias", (self.channels,))

    def forward(self, x: Operand) -> Operand:
        """The convolution of `x`, from `(N, C, *spatial)` to `(N, channels, *out)`."""
        return sym.conv_nd(x, **self._arguments())


class Conv2d(ConvNd):
    """A convolution of (N, C, H, W) images. Unlike PyTorch's, it infers C from its first input.

    The weight is `(channels, C / groups, *kernel)`.

    Args:
        channels: The number of output channels.
        kernel_size: The kernel's height and width. Here and below, one number serves both.
        strides: The step between windows.
        padding: The zeros on each side of the image.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output
            channel reads only its own group.
        **options: The keywords that `Dense` takes, such as `name` and `initializer`.

    Example:
        >>> nn.Conv2d(16, 3, padding=1)(sym.Variable("x", (8, 3, 32, 32))).shape
        (8, 16, 32, 32)
    """

    _spatial_rank = 2


class ConvTransposeNd(_Convolution):
    """A transposed convolution: the adjoint of `ConvNd`, plus a bias.

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups` and `options` as
    `Conv2d` does, except that the padding is cropped from the result. The weight is
    `(input channels, channels / groups, *kernel)`.
    """

    _channel_axis = 1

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

    It takes `channels`, `kernel_size`, `strides`, `padding`, `dilation`, `groups` and `options` as
    `ConvTransposeNd` does.

    Example:
        >>> nn.ConvTranspose2d(3, 2, strides=2)(sym.Variable("x", (8, 16, 7, 7))).shape
        (8, 3, 14, 14)
    """

    _spatial_rank = 2


class MaxPoolNd(Layer):
    """Max pooling over as many spatial axes as its input has.

    It takes `pool_size`, `strides`, `padding` and `options` as `MaxPool2d` does.
    """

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
        """The maximum of each window of `x`, from `(N, C, *spatial)` to `(N, C, *out)`."""
        window = self.pool_size, self.strides, self.padding
        return sym.max_pool_nd(x, *window, name=self._record.title)


class MaxPool2d(MaxPoolNd):
    """Max pooling of (N, C, H, W) images.

    Args:
        pool_size: The window's height and width, by default 3. One number serves both.
        strides: The step between windows. It must be given with `pool_size`, and is otherwise 1.
        padding: The width on each side of the image, which never wins over a real element.
        **options: The keywords that `Module` takes, such as `name`.

    Example:
        >>> nn.MaxPool2d(2, strides=2)(sym.Variable("x", (8, 16, 32, 32))).shape
        (8, 16, 16, 16)
    """

    def forward(self, x: Operand) -> Operand:
        """The maximum of each window of the images `x`."""
        window = self.pool_size, self.strides, self.padding
        return sym.max_pool2d(x, *window, name=self._record.title)


class MaxUnpoolNd(Layer):
    """Puts values back where the maxima of an earlier pooling came from. Overlaps add up.

    It takes `name`, `dtype` and `input_size` as `Module` does.
    """

    def forward(self, values: Operand, pooled: Operand) -> Operand:
        """Scatters values to the positions of a pooling's maxima.

        Args:
            values: What to put back, in the shape of `pooled`.
            pooled: The very result of a channels-first max pooling.

        Returns:
            The values among zeros, in the shape of that pooling's input.
        """
        operator, inputs, attrs = producer_of(pooled)
        if operator not in ("max_pool_nd", "max_pool2d") or attrs.get("layout") == "NHWC":
            raise TypeMismatch(
                "the second argument must be the result of a channels-first max pooling"
            )
        spatial: Any = shape_of(inputs[0])[2:]
        window = {name: attrs[name] for name in attrs.keys() - {"layout", "return_indices"}}
        _, indices = sym.max_pool_nd(inputs[0], **window, return_indices=True)
        return sym.max_unpool_nd(values, indices, spatial, name=self._record.title)
