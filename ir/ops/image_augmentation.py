"""Random changes to the geometry and colour of images."""

import math

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import floats
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.ops.activations import clip
from symgrad.ir.ops.arithmetic import floor, minimum
from symgrad.ir.ops.augmentation import positions_along, with_trailing
from symgrad.ir.ops.conversion import cast
from symgrad.ir.ops.draws import Draws, drawing, lengths_of
from symgrad.ir.ops.indirect import gather
from symgrad.ir.ops.length_arithmetic import as_float, weak
from symgrad.ir.ops.logic import where
from symgrad.ir.ops.special import exp
from symgrad.ir.ops.trigonometry import cos, sin
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.streams import Seed, Stream
from symgrad.ir.types import Ints, TensorType


def _augmented(t: Typing) -> None:
    attrs = t.attrs
    if not 0 < attrs["min_scale"] <= attrs["max_scale"] < math.inf:
        raise TypeMismatch("min_scale must be positive, and max_scale no less")
    if not (attrs["aspect_ratio"] > 0 and attrs["contrast"] > 0):
        raise TypeMismatch("aspect_ratio and contrast must be positive")
    if not all(attrs[name] >= 0 for name in ("angle", "distortion", "brightness", "noise")):
        raise TypeMismatch("angle, distortion, brightness and noise must not be negative")
    if len(attrs["pad"]) != 2 or min(attrs["pad"]) < 0:
        raise TypeMismatch("pad is a height and a width, neither negative")
    if (data := t["data"].shape) is not None:
        if len(data) < 3 or 0 in data[-2:]:
            raise TypeMismatch(
                "needs images of channels, height and width, with at least one pixel"
            )
        shape = with_trailing(data, attrs["shape"])
        t.out.unify_shape(shape)
        t["data"].unify_shape(shape[:-2] + data[-2:])


def _half(length: int) -> Value:
    return weak(as_float(length) / 2)


def _bilinear(images: Value, y: Value, x: Value) -> Value:
    """Samples each image at its own points, for which the last two axes are a grid."""
    *leading, height, width = images.shape
    pixels = reshape_to(images, (*leading, 1, height * width))

    def neighbours(position: Value, length: int) -> tuple[Value, Value, Value]:
        inside = clip(position, 0, length - 1)
        before = cast(inside, DType.int64)
        return before, minimum(before + 1, length - 1), inside - floor(inside)

    (top, bottom, down), (left, right, across) = neighbours(y, height), neighbours(x, width)

    def along(row: Value) -> Value:
        first, second = (gather(pixels, row * width + at, pixels.ndim - 1) for at in (left, right))
        return first + (second - first) * across

    upper = along(top)
    return upper + (along(bottom) - upper) * down


@drawing(_augmented, floats, differentiable=False)
def image_augmentation(
    data: Value,
    shape: Ints | None = None,
    pad: Ints = (0, 0),
    min_scale: float = 1.0,
    max_scale: float = 1.0,
    angle: float = 0.0,
    aspect_ratio: float = 1.0,
    distortion: float = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: float = 0.0,
    brightness_each: bool = False,
    contrast: float = 1.0,
    contrast_center: float = 0.0,
    contrast_each: bool = False,
    noise: float = 0.0,
    seed: Seed = -1,
    *,
    stream: Stream,
    result: TensorType,
) -> list[Value]:
    """Randomly zooms, rotates, distorts, flips, crops and recolours each image.

    Sampling is bilinear, and clamps at the edge. A value `v` then becomes `(v + b -
    contrast_center) * k + contrast_center`, plus noise. The defaults change nothing.

    Args:
        data: The images, (..., C, H, W).
        shape: The last lengths of the result, which is cut from anywhere in the padded image.
        pad: The height and width by which each side is padded.
        min_scale: The least zoom. The zoom is log-uniform.
        max_scale: The greatest zoom.
        angle: The greatest rotation either way, in radians.
        aspect_ratio: The greatest ratio of the zoom's width to its height, either way.
        distortion: Radial distortion has the strength `exp(u) - 1`, for `u` within this of 0.
        flip_lr: Whether to mirror left and right, with a probability of one half.
        flip_ud: The same for up and down.
        brightness: `b` is uniform within this of 0.
        brightness_each: Whether each channel has its own `b`.
        contrast: `k` is log-uniform between this and its reciprocal.
        contrast_center: The value that a change of contrast leaves alone.
        contrast_each: Whether each channel has its own `k`.
        noise: The standard deviation of the normal noise is drawn from 0 to this.

    Returns:
        The new images.
    """
    draws, rank = Draws(stream), data.ndim
    per_image, per_channel = (*data.shape[:-3], 1, 1, 1), (*data.shape[:-2], 1, 1)
    size = lengths_of(result)[-2:]

    def within(low: float, high: float, each: bool = False) -> Value:
        if low == high:
            return cast(low, data.dtype)
        return draws.between(low, high, per_channel if each else per_image, data.dtype)

    # From each new pixel, as an offset from the middle, back to where it comes from.
    y = positions_along(size[0], rank - 2, rank, data.dtype) - _half(size[0] - 1)
    x = positions_along(size[1], rank - 1, rank, data.dtype) - _half(size[1] - 1)
    if distortion:
        strength = exp(within(-distortion, distortion)) - 1
        radius_squared = (y / _half(size[0])) ** 2 + (x / _half(size[1])) ** 2
        bulge = (1 + strength * radius_squared) / (1 + strength)
        y, x = y * bulge, x * bulge
    y = where(draws.coins(0.5, per_image), -y, y) if flip_ud else y
    x = where(draws.coins(0.5, per_image), -x, x) if flip_lr else x
    if angle:
        turn = within(-angle, angle)
        cosine, sine = cos(turn), sin(turn)
        y, x = y * cosine + x * sine, x * cosine - y * sine
    log_zoom = within(math.log(min_scale), math.log(max_scale))
    stretch = within(-math.log(aspect_ratio), math.log(aspect_ratio)) / 2
    zooms = exp(log_zoom - stretch), exp(log_zoom + stretch)
    y, x = (
        (offset + within(-0.5, 0.5) * ((old + 2 * margin) * zoom - new)) / zoom + _half(old - 1)
        for offset, zoom, old, margin, new in zip(
            (y, x), zooms, data.shape[-2:], pad, size, strict=True
        )
    )
    images = _bilinear(data, y, x)

    if brightness:
        images += within(-brightness, brightness, brightness_each)
    if contrast != 1:
        factor = exp(within(-math.log(contrast), math.log(contrast), contrast_each))
        images = (images - contrast_center) * factor + contrast_center
    if noise:
        images += within(0, noise) * draws.normal(images.shape, data.dtype)
    return [images, draws.rest()]
