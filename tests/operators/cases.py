"""The rows of the operator table. Each file in `tables/` has a family's `CASES` and `ERRORS`."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from symgrad import sym
from symgrad.ir.dtypes import DType
from symgrad.ir.registry import OPERATORS
from symgrad.symbol import apply
from tests.gpus import GPU

COMPILED_TARGETS = ["llvm", GPU]

FLOATS = ("float32", "float64")
"""Every case that has float32 also runs in the 16-bit floats, in test_halves.py."""
COMPLEX = ("complex64", "complex128")
SIGNED = tuple(dtype.name for dtype in DType if dtype.is_signed)
INTEGERS = tuple(dtype.name for dtype in DType if dtype.is_integer)
NUMBERS = (*FLOATS, *INTEGERS)
BITS = (*INTEGERS, "bool")
ALL = (*NUMBERS, "bool")

ODD = (3, 37)
"""A shape that fills whole vectors, and leaves a tail, at every vector width."""


@dataclass(frozen=True)
class Input:
    """A random tensor, in the dtype under test unless it has its own.

    Floats lie in `within`, by default (-2, 2); so do integers, by default (-9, 9), as far as their
    dtype allows. `whole` floats hold whole numbers, and so get no gradient. The dtype
    "real" is that of the parts of the one under test.
    """

    shape: tuple
    within: tuple | None = None
    dtype: str | None = None
    whole: bool = False

    def dtype_in(self, tested):
        return DType[tested].real.name if self.dtype == "real" else self.dtype or tested

    def draw(self, dtype, rng):
        dtype = DType[self.dtype_in(dtype)]
        if dtype.is_complex:
            real, imag = rng.uniform(*self.within or (-2, 2), (2, *self.shape))
            return np.asarray(real + 1j * imag, dtype.numpy)
        if dtype.is_float and not self.whole:
            return rng.uniform(*self.within or (-2, 2), self.shape).astype(dtype.numpy)
        low, high = np.clip(self.within or (-9, 9), *map(float, dtype.limits))
        drawn = rng.integers(np.ceil(low), np.floor(high), self.shape, endpoint=True)
        return np.asarray(drawn, dtype.numpy)


def positive(*shape):
    return Input(shape, (0.3, 3))


def mask(*shape):
    return Input(shape, dtype="bool")


def indices(shape, low, high, dtype="int64"):
    """Whole numbers from `low` to `high`, both included."""
    return Input(shape, (low, high), dtype, whole=True)


class Call:
    """An operator and its arguments. By position, a bare shape stands for an `Input`."""

    def __init__(self, operator, args, kwargs):
        self.name, self.op = operator, OPERATORS[operator]
        self.arguments = {
            **{i: Input(arg) if isinstance(arg, tuple) else arg for i, arg in enumerate(args)},
            **kwargs,
        }
        self.inputs = {key: arg for key, arg in self.arguments.items() if isinstance(arg, Input)}

    def call(self, function, tensors):
        """Calls `function` with `tensors` in place of the `Input`s."""
        given = self.arguments | dict(zip(self.inputs, tensors, strict=True))
        args = [arg for key, arg in given.items() if isinstance(key, int)]
        return function(*args, **{key: arg for key, arg in given.items() if isinstance(key, str)})

    def build(self, symbols):
        return self.call(lambda *args, **kwargs: apply(self.op, args, kwargs), symbols)

    def __str__(self):
        def text(key, arg):
            shown = f"{arg.dtype or ''}{list(arg.shape)}" if isinstance(arg, Input) else arg
            return f"{shown}" if isinstance(key, int) else f"{key}={shown}"

        listed = ",".join(text(*each) for each in self.arguments.items())
        return "".join(f"{self.name}({listed})".split())


class Case(Call):
    """A call, and a `reference` that takes the same arguments and owes nothing to symgrad.

    dtypes:   those to test in.
    gives:    the dtype of float results. By default the one under test, or float32 for integers.
    slope_of: the function whose derivatives the operator has, if that is not `reference`.
    static:   whether the shapes must be known when the node is built.
    """

    def __init__(
        self,
        operator,
        reference,
        /,
        *args,
        dtypes=FLOATS,
        gives=None,
        slope_of=None,
        static=False,
        **kwargs,
    ):
        super().__init__(operator, args, kwargs)
        self.reference, self.slope_of = reference, slope_of or reference
        self.dtypes, self.gives, self.static = dtypes, gives, static


class Traced(Case):
    """An operator that only a function of the front end builds, such as one that holds a body."""

    def __init__(self, operator, build, reference, /, *args, **options):
        super().__init__(operator, reference, *args, **options)
        self._build = build

    def build(self, symbols):
        built = self._build(*symbols)
        return sym.Group(built) if isinstance(built, tuple) else built


class Error(Call):
    """A call that raises `GraphError` with `message` in it. Inputs are float32 by default."""

    def __init__(self, operator, message, /, *args, **kwargs):
        super().__init__(operator, args, kwargs)
        self.message = message


def unary(operator, reference, within=None, **options):
    """The cases of an elementwise operator: at an odd size, 0-d and empty."""
    shapes = [ODD, (), (0, 3)]
    return [Case(operator, reference, Input(shape, within), **options) for shape in shapes]


def binary(operator, reference, left=None, right=None, **options):
    """As `unary`, with each way to broadcast. `left` and `right` are the operands' ranges."""
    pairs = [(ODD, ODD), ((3, 1, 5), (7, 1)), ((), (5,)), ((), ()), ((0, 3), (3,))]
    return [Case(operator, reference, Input(a, left), Input(b, right), **options) for a, b in pairs]


def families():
    paths = sorted(Path(__file__).with_name("tables").glob("*.py"))
    return {p.stem: importlib.import_module(f"tests.operators.tables.{p.stem}") for p in paths}
