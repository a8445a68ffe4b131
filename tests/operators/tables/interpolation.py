import math

import numpy as np

from tests.operators.cases import ALL, FLOATS, Case, Error, Input


def kernel(distance, mode, a=-0.75):
    """The filter's weight at a distance, from its definition."""
    d = np.abs(distance)
    if "cubic" not in mode:
        return np.maximum(1 - d, 0)
    inner, outer = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    return np.select([d <= 1, d < 2], [inner, outer])


_ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: math.floor(x + 0.5),
}


def source(i, old, new, scale, coordinates, span):
    if span is not None:
        return np.linspace(*span, new)[i] * (old - 1)
    centre = (i + 0.5) / scale - 0.5
    return {
        "asymmetric": i / scale,
        "half_pixel": centre,
        "half_pixel_symmetric": centre + (old - new / scale) / 2,
        "pytorch_half_pixel": centre * (new > 1),
        "tf_half_pixel_for_nn": centre + 0.5,
    }[coordinates]


def interpolate(x, size=None, scale_factor=None, mode="nearest", antialias=False, **options):
    """Multiplies each axis by a matrix, which is filled in one element at a time."""
    axes = options.get("axes", range(2, x.ndim))
    usual = "asymmetric" if mode == "nearest" else "half_pixel"
    a = options.get("cubic_a", -0.5 if antialias else -0.75)
    box = options.get("box", [0] * len(axes) + [1] * len(axes))
    has_span = "box" in options or options.get("align_corners")
    y, is_outside = x, np.zeros([1] * x.ndim, bool)
    for index, axis in enumerate(axes):
        old = x.shape[axis]
        scale = scale_factor and np.broadcast_to(scale_factor, len(axes))[index]
        new = np.broadcast_to(size, len(axes))[index] if size else math.floor(old * scale)
        scale, span = scale or new / old, box[index :: len(axes)] if has_span else None
        coordinates = options.get("coordinates", usual)
        sources = np.array([source(i, old, new, scale, coordinates, span) for i in range(new)])
        if "box" in options:
            beyond = (sources < 0) | (sources > old - 1)
            is_outside = is_outside | np.moveaxis(beyond.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)
        if mode == "nearest":
            rounded = map(_ROUNDINGS[options.get("rounding", "floor")], sources.round(9))
            y = y.take(np.clip(list(rounded), 0, old - 1), axis)
            continue
        matrix, width = np.zeros((old, new)), max(1 / scale, 1) if antialias else 1
        for j in range(-40, old + 40):
            if 0 <= j < old or not options.get("exclude_outside", antialias):
                matrix[np.clip(j, 0, old - 1)] += kernel((j - sources) / width, mode, a)
        y = np.moveaxis(np.moveaxis(y, axis, -1) @ (matrix / matrix.sum(0)), -1, axis)
    y = np.where(is_outside, options["fill_value"], y) if "box" in options else y
    is_rounded = x.dtype.kind in "iu" and mode != "nearest"
    return y.round().astype(x.dtype) if is_rounded else y


def case(*args, **options):
    return Case("interpolate", interpolate, *args, **options)


_IMAGES, _LINES = (2, 2, 3, 5), (2, 1, 7)

CASES = [
    case(_IMAGES, size=[7, 3], mode="bilinear"),
    case(_IMAGES, size=[7, 3], dtypes=ALL),
    case(_IMAGES, scale_factor=2),
    case(_LINES, size=21, mode="linear", dtypes=(*FLOATS, "uint8", "int32")),
    case(_IMAGES, scale_factor=[1.5, 0.7], mode="bicubic"),
    case(_IMAGES, size=[5, 1], mode="bilinear", align_corners=True),
    case((1, 1, 2, 3, 2), size=3, mode="trilinear"),
    case((0, 2, 3), size=4, mode="linear"),
    case((3, 4, 2), size=[3, 5], mode="linear", axes=[-1, 1]),
    case(_LINES, size=4, scale_factor=0.5, mode="linear"),
    case(_LINES, size=1, mode="linear", coordinates="pytorch_half_pixel"),
    case(_LINES, size=9, mode="cubic", cubic_a=-0.5, exclude_outside=True),
    case(_LINES, size=3, mode="linear", antialias=True, exclude_outside=False),
    *(case(_LINES, size=3, mode=mode, antialias=True) for mode in ("linear", "cubic")),
    *(case(_LINES, size=14, rounding=rounding) for rounding in _ROUNDINGS),
    *(
        case(_LINES, scale_factor=1.3, mode="linear", coordinates=coordinates)
        for coordinates in ("asymmetric", "half_pixel_symmetric", "tf_half_pixel_for_nn")
    ),
    case(_IMAGES, size=[3, 4], mode="linear", box=[0.2, -0.3, 0.9, 0.8], fill_value=5.0),
]

ERRORS = [
    Error("interpolate", "needs a size or a scale_factor", _IMAGES),
    Error("interpolate", "no axis to resize", (3, 4), size=2),
    Error("interpolate", "does not suit 2 spatial axes", _IMAGES, size=[1, 2, 3]),
    Error("interpolate", "bad size", _IMAGES, size=0),
    Error("interpolate", "scale_factor must be positive", _IMAGES, scale_factor=-1),
    Error("interpolate", "must be finite", _IMAGES, scale_factor=math.inf),
    Error("interpolate", "leaves no output", _IMAGES, scale_factor=0.1),
    Error("interpolate", "nothing to sample", Input((1, 1, 0)), size=2),
    Error("interpolate", "at most one of", _LINES, size=2, align_corners=True, box=[0, 1]),
    Error("interpolate", "a start and an end", _IMAGES, size=2, box=[0, 1]),
    Error("interpolate", "bad mode", _IMAGES, size=2, mode="area"),
]
