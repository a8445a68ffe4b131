"""Pooling layers, on (batch, channels, *spatial) data."""

from typing import Any, Unpack

from symgrad import sym
from symgrad._checks import check_count, check_flag, check_lengths
from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.ops.adaptive_pooling import OutputSize
from symgrad.ir.ops.window_specs import Padding
from symgrad.ir.types import Ints
from symgrad.nn.layer import Layer, ModuleOptions
from symgrad.nn.operands import Operand, producer_of, shape_of


def _check_images(x: Operand) -> Operand:
    if (shape := getattr(x, "shape", None)) is not None and len(shape) != 4:
        raise TypeMismatch(f"needs (N, C, H, W) images, not an input of shape {shape}")
    return x


class _Pooling(Layer):
    def __init__(
        self,
        pool_size: int | Ints,
        strides: int | Ints,
        padding: Padding,
        ceil_mode: bool,
        **options: Unpack[ModuleOptions],
    ) -> None:
        super().__init__(**options)
        self.pool_size = check_lengths("pool_size", pool_size)
        self.strides, self.padding = check_lengths("strides", strides), padding
        self.ceil_mode = check_flag("ceil_mode", ceil_mode, "it rounds as PyTorch's does")

    def _arguments(self) -> dict[str, Any]:
        window = {"pool_size": self.pool_size, "strides": self.strides, "padding": self.padding}
        return {**window, "ceil_mode": self.ceil_mode and "clip", "name": self._record.title}


class MaxPoolNd(_Pooling):
    """Max pooling over as many spatial axes as its input has.

    It takes `pool_size`, `strides`, `padding`, `ceil_mode` and `options` as `MaxPool2d` does.
    """

    def __init__(
        self,
        pool_size: int | Ints | None = None,
        strides: int | Ints | None = None,
        padding: Padding = 0,
        *,
        ceil_mode: bool = False,
        **options: Unpack[ModuleOptions],
    ) -> None:
        window = 3 if pool_size is None else pool_size, 1 if strides is None else strides
        super().__init__(*window, padding, ceil_mode, **options)
        if pool_size is not None and strides is None:
            call = f"{type(self).__name__}({pool_size}"
            raise TypeError(
                f"{call}) needs strides: write {call}, strides={pool_size}) for windows that do not"
                f" overlap, as in PyTorch, or {call}, strides=1)"
            )

    def forward(self, x: Operand) -> Operand:
        """The maximum of each window of `x`, from `(N, C, *spatial)` to `(N, C, *out)`."""
        return sym.max_pool_nd(x, **self._arguments())


class MaxPool2d(MaxPoolNd):
    """Max pooling of (N, C, H, W) images.

    Args:
        pool_size: The window's height and width, by default 3. One number serves both.
        strides: The step between windows. It must be given with `pool_size`, and is otherwise 1.
        padding: The width on each side of the image, or `'same'` or `'valid'`. It never wins over a
            real element.
        ceil_mode: Whether the number of windows is rounded up, as in PyTorch.
        **options: The keywords that `Module` takes, such as `name`.

    Example:
        >>> nn.MaxPool2d(2, strides=2)(sym.Variable("x", (8, 16, 32, 32))).shape
        (8, 16, 16, 16)
    """

    def forward(self, x: Operand) -> Operand:
        """The maximum of each window of the images `x`."""
        return sym.max_pool2d(x, **self._arguments())


class AvgPoolNd(_Pooling):
    """Average pooling over as many spatial axes as its input has.

    It takes `pool_size`, `strides`, `padding`, `ceil_mode`, `count_include_pad` and `options` as
    `AvgPool2d` does.
    """

    def __init__(
        self,
        pool_size: int | Ints,
        strides: int | Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool | None = None,
        **options: Unpack[ModuleOptions],
    ) -> None:
        strides = pool_size if strides is None else strides
        super().__init__(pool_size, strides, padding, ceil_mode, **options)
        self.count_include_pad = (
            padding != "same" if count_include_pad is None else count_include_pad
        )

    def forward(self, x: Operand) -> Operand:
        """The mean of each window of `x`, from `(N, C, *spatial)` to `(N, C, *out)`."""
        return sym.avg_pool_nd(x, **self._arguments(), count_include_pad=self.count_include_pad)


class AvgPool2d(AvgPoolNd):
    """Average pooling of (N, C, H, W) images.

    Args:
        pool_size: The window's height and width. One number serves both.
        strides: The step between windows, by default `pool_size`.
        padding: The zeros on each side of the image, or `'same'` or `'valid'`.
        ceil_mode: Whether the number of windows is rounded up, as in PyTorch.
        count_include_pad: Whether the padding counts in the divisor. By default widths do, as in
            PyTorch, and `'same'` does not, as in Keras.
        **options: The keywords that `Module` takes, such as `name`.

    Example:
        >>> nn.AvgPool2d(2)(sym.Variable("x", (8, 16, 32, 32))).shape
        (8, 16, 16, 16)
    """

    def forward(self, x: Operand) -> Operand:
        """The mean of each window of the images `x`."""
        return sym.avg_pool2d(x, **self._arguments(), count_include_pad=self.count_include_pad)


class _AdaptivePooling(Layer):
    def __init__(self, output_size: OutputSize, **options: Unpack[ModuleOptions]) -> None:
        super().__init__(**options)
        for length in output_size if isinstance(output_size, tuple | list) else [output_size]:
            if length is not None:
                check_count("output_size", length)
        self.output_size = output_size


class AdaptiveAvgPoolNd(_AdaptivePooling):
    """Average pooling to a given size, over as many spatial axes as its input has.

    It takes `output_size` and `options` as `AdaptiveAvgPool2d` does.
    """

    def forward(self, x: Operand) -> Operand:
        """The mean of each window of `x`, from `(N, C, *spatial)` to `(N, C, *output_size)`."""
        return sym.adaptive_avg_pool_nd(x, self.output_size, name=self._record.title)


class AdaptiveAvgPool2d(AdaptiveAvgPoolNd):
    """Average pooling of (N, C, H, W) images to a given size, with PyTorch's windows.

    Args:
        output_size: The new height and width. One number serves both, and `None` keeps one.
        **options: The keywords that `Module` takes, such as `name`.

    Example:
        >>> nn.AdaptiveAvgPool2d(1)(sym.Variable("x", (8, 16, "h", "w"))).shape
        (8, 16, 1, 1)
    """

    def forward(self, x: Operand) -> Operand:
        """The mean of each window of the images `x`."""
        return super().forward(_check_images(x))


class AdaptiveMaxPoolNd(_AdaptivePooling):
    """Max pooling to a given size, over as many spatial axes as its input has.

    It takes `output_size` and `options` as `AdaptiveAvgPool2d` does.
    """

    def forward(self, x: Operand) -> Operand:
        """The maximum of each window of `x`, from `(N, C, *spatial)` to `(N, C, *output_size)`."""
        return sym.adaptive_max_pool_nd(x, self.output_size, name=self._record.title)


class AdaptiveMaxPool2d(AdaptiveMaxPoolNd):
    """Max pooling of (N, C, H, W) images to a given size, with PyTorch's windows.

    It takes `output_size` and `options` as `AdaptiveAvgPool2d` does.
    """

    def forward(self, x: Operand) -> Operand:
        """The maximum of each window of the images `x`."""
        return super().forward(_check_images(x))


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
