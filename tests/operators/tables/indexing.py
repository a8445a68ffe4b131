import numpy as np

from symgrad import sym
from symgrad.ir.registry import OPERATORS
from tests.operators.cases import ALL, ODD, Case, Error, Input, indices, mask

at = np.s_


class Keyed(Case):
    """`data[key]`, or its assignment if there is a `value`. `Input`s in the key become symbols."""

    def __init__(self, data, key, value=None, **options):
        self.key = key if isinstance(key, tuple) else (key,)
        self.assigns = value is not None
        tensors = [entry for entry in self.key if isinstance(entry, Input)]
        operands = [data, value] if self.assigns else [data]
        name = "set_item_at" if self.assigns else "getitem_at"
        super().__init__(name, self._numpy, *operands, *tensors, **options)

    def _filled(self, tensors):
        tensors = iter(tensors)
        return tuple(next(tensors) if isinstance(entry, Input) else entry for entry in self.key)

    def _numpy(self, data, *rest):
        key = self._filled(index.astype(int) for index in rest[self.assigns :])
        return set_item(data, key, rest[0]) if self.assigns else data[key]

    def _symgrad(self, data, *rest):
        key = self._filled(rest[self.assigns :])
        return sym.set_item(data, key, rest[0]) if self.assigns else data[key]

    def build(self, symbols):
        return self.call(self._symgrad, symbols)

    def __str__(self):
        key = [f"{e.dtype}{list(e.shape)}" if isinstance(e, Input) else e for e in self.key]
        return "".join(f"{super().__str__()}{key}".split())


class Updated(Keyed):
    """`data.at[key]`, with the method that stands for `ufunc`."""

    def __init__(self, ufunc, data, key, value, **options):
        super().__init__(data, key, value, **options)
        self.name, self.op, self.ufunc = "update_item_at", OPERATORS["update_item_at"], ufunc

    def _numpy(self, data, value, *rest):
        result = np.array(data)
        self.ufunc.at(result, self._filled(index.astype(int) for index in rest), value)
        return result

    def _symgrad(self, data, value, *rest):
        return getattr(data.at[self._filled(rest)], self.ufunc.__name__.removesuffix("imum"))(value)

    def __str__(self):
        return f"{super().__str__()}{self.ufunc.__name__}"


def set_item(data, key, value):
    result = np.array(data)
    result[key] = value
    return result


def index(*shape, dtype="int64"):
    """In range for every axis of `_BLOCK`."""
    return indices(shape, -2, 1, dtype)


_BLOCK = (3, 2, 4, 2)
_MARKS = np.array([[True, False, True, True], [False, False, True, False]])

_KEYS = [
    index(),
    index(0),
    [],
    at[:, [[1], [0]], index(3, dtype="float32")],
    at[::-1, index(5, dtype="int8"), 1:, index(5)],
    at[1, :, index(3)],
    at[:, 1, index(2, 3)],
    at[..., index(5)],
    at[:, index(5), None, index(5)],
    at[:, :, index(5), ..., 0],
    at[None, ..., index(5), -1],
    at[1:, _MARKS],
    at[[True, False, True], ..., [0, 1]],
    at[:, np.zeros((2, 4), bool), 0],
]

CASES = [
    Keyed(ODD, at[index(19), indices((2, 19), -37, 36)], dtypes=ALL),
    *(Keyed(_BLOCK, key) for key in _KEYS),
    Keyed((3, 19), index(7), (7, 19), dtypes=ALL),
    *(Keyed(_BLOCK, key, ()) for key in _KEYS),
    Keyed(_BLOCK, at[::-1, index(5), 1:, index(5)], (5, 3, 3)),
    Keyed(_BLOCK, at[:, 1, index(2, 3)], (1, 3, 2, 3, 1)),
    Keyed(_BLOCK, at[1:, _MARKS], (4, 2)),
    Keyed((5,), [3, 1, 3, 3], 1, dtypes=("float32", "uint8")),
    Case("set_item", set_item, ODD, key=at[::-2, 3:33:5], value=Input((6,)), dtypes=ALL),
    Case("set_item", set_item, _BLOCK, key=at[1, None, ..., 0], value=Input((1, 1, 2, 4))),
    Case("set_item", set_item, (5,), key=at[3:1], value=Input(())),
    Case("set_item", set_item, (5,), key=-1, value=7, dtypes=("float64", "int8")),
    Case("set_item", set_item, (), key=(), value=Input(())),
]

_FIRST = {"key": at[:], "places": (0,), "lengths": (None,)}
_BOTH = {"key": at[:, :], "places": (0, 1), "lengths": (None, None)}

CASES += [
    *(
        Updated(ufunc, (3, 4), index(5), (5, 4), dtypes=("float64", "float32", "uint8", "bool"))
        for ufunc in (np.add, np.maximum, np.minimum, np.multiply)
    ),
    Updated(np.add, _BLOCK, at[:, index(3), 1:, index(3)], (3,)),
    Updated(np.maximum, (3, 4), at[::2, index(0)], ()),
]
ERRORS = [
    Error("getitem_at", "must be a constant", (3,), mask(3), **_FIRST),
    Error("getitem_at", "axis of length 0", (0,), index(2), **_FIRST),
    Error("getitem_at", "too many indices", (3,), index(2), index(2), **_BOTH),
    Error("getitem_at", "do not broadcast", (3, 3), index(2), index(3), **_BOTH),
    Error("getitem_at", "whole axes of the key", (3, 3), index(2), **_FIRST | {"key": (1, 0)}),
    Error("getitem_at", "a length for each", (3, 3), index(2), **_BOTH),
    Error("set_item_at", "must be a constant", (3,), (), mask(3), **_FIRST),
    Error("set_item_at", "does not broadcast", (3,), (3,), index(2), **_FIRST),
    Error("set_item", "does not broadcast", (3,), at[1:], (3,)),
    Error("set_item", "out of range", (3,), 3, ()),
    Error("set_item", "do not mix", (3,), 0, Input((), dtype="float64")),
    Error("set_item", "300 does not fit uint8", Input((3,), dtype="uint8"), 0, 300),
]
