import numpy as np

from tests.operators.cases import ALL, ODD, Case, Error, Input


def picking(key):
    return lambda x, *_, **__: x[key]


def getitem(shape, key, **options):
    return Case("getitem", picking(key), shape, key=key, **options)


def split(x, indices_or_sections, axis=1):
    return np.split(x, indices_or_sections, axis)


def pad(x, pad_width, pad_value=0, mode="constant"):
    if mode != "constant":
        return np.pad(x, pad_width, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))
    return np.pad(x, pad_width, constant_values=pad_value)


def overhanging(x, *_):
    return np.pad(x, 40)[39:42, 42:78]


def place(base, piece, **_):
    result = base.copy()
    result[2::-2, 3:33:5] = piece
    return result


_CUBE, at = (3, 5, 7), np.s_

_MODES = "reflect", "symmetric", "circular", "edge"

CASES = [
    getitem(ODD, at[1:, 3:-2:2], dtypes=ALL),
    *(getitem(_CUBE, key) for key in at[1, -1, ..., ::-1, 5:9, -99:99, 1:1, 2:0:-1, 0::-7]),
    *(getitem(_CUBE, key) for key in [at[2, -5, 6], at[..., None, ::-3], at[None, :, 0, None]]),
    *(getitem((), key) for key in [(), ..., None]),
    getitem((0, 3), at[::-1, 1]),
    Case("strided_slice", picking(at[1:3, 30:2:-3]), ODD, [1, 30], [3, 2], [1, -3], dtypes=ALL),
    Case("strided_slice", picking(at[-9:9, 1:]), _CUBE, begin=(-9, 1), end=(9,)),
    Case("slice", picking(at[2::-2, 3:33:5]), ODD, [2, 3], [-2, 5], [2, 6], dtypes=ALL),
    Case("padded_slice", overhanging, ODD, [-1, 2], [3, 36], dtypes=ALL),
    Case("place", place, ODD, (2, 6), starts=(2, 3), steps=(-2, 5), dtypes=ALL),
    Case("slice_like", picking(at[:2, :3]), _CUBE, (2, 3), dtypes=ALL),
    Case("slice_like", picking(at[..., :4]), _CUBE, (9, 9, 4), axis=-1),
    Case("flip", np.flip, ODD, axis=-1, dtypes=ALL),
    *(Case("flip", picking(at[::-1]), shape) for shape in [_CUBE, (1,), (0, 3)]),
    Case("split", split, ODD, [5, 21], dtypes=ALL),
    Case("split", split, (6, 5), 3, axis=0),
    Case("split", split, (3, 5), 1),
    Case("split", split, (7,), [5, 2, -1, 9], axis=-1),
    Case("split", split, (3, 0), 2),
    Case("unstack", list, ODD, dtypes=ALL, static=True),
    Case("unstack", lambda x, axis: list(x.T), (5, 3), axis=-1, static=True),
    Case("unstack", list, (1,), static=True),
    Case("pad", pad, ODD, [(1, 0), (2, 3)], dtypes=ALL),
    Case("pad", pad, (5,), [(0, 2)], pad_value=-0.1),
    Case("pad", pad, (0, 2), [(1, 1), (0, 0)], pad_value=1, dtypes=ALL),
    *(Case("pad", pad, (3, 4), [(2, 0), (1, 3)], mode=mode, dtypes=ALL) for mode in _MODES),
    *(Case("pad", pad, (1, 3), [(1, 1), (7, 4)], mode=mode) for mode in _MODES[:3]),
    Case("pad", pad, (0, 2), [(0, 0), (1, 1)], mode="replicate"),
    Case("pad", picking(()), (), []),
]

ERRORS = [
    Error("getitem", "index 2 is out of range for length 2", (2, 3), key=2),
    Error("getitem", "too many indices", (2,), key=(0, 0)),
    Error("getitem", "step cannot be 0", (2,), key=at[::0]),
    Error("getitem", "an index is an int, a slice", (2,), key=0.5),
    Error("strided_slice", "stride cannot be 0", (2,), [0], [2], [0]),
    Error("slice_like", "less than 3", (2,), (3,)),
    Error("flip", "out of range", ()),
    Error("split", "does not split into 2 equal sections", (2, 3), 2),
    Error("split", "cannot split into 0 sections", (2, 3), 0),
    Error("unstack", "known, non-zero length", (0, 3)),
    Error("pad", "pair for each of 2 axes", (2, 3), [(1, 1)]),
    Error("pad", "negative width", (2,), [(-1, 1)]),
    Error("pad", "-1 does not fit uint8", Input((2,), dtype="uint8"), [(1, 1)], -1),
    Error("pad", "only a constant can pad it", (0,), [(1, 0)], mode="edge"),
    Error("pad", "takes no pad_value", (2,), [(1, 0)], 1.0, "wrap"),
    Error("pad", "bad mode", (2,), [(1, 0)], mode="mirror"),
    Error("pad", "bad pad_width", (2,), 1),
]
