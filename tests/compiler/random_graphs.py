"""Seeded random programs that mix views, broadcasts, folds, products, gathers and scatters.

Their values are small whole numbers in float64, so every order of summing gives the same bits.
"""

import random

import numpy as np

import symgrad as sg
from symgrad import sym
from symgrad.ir.ops import indirect, windows
from symgrad.symbol import apply

_LENGTHS = (1, 2, 3, 4, 6, 8, 16, 17, 35, 70)
_MAX_SIZE = 30_000


class RandomProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.lengths = self.random.sample(_LENGTHS, 3)
        self.arguments, self.parameters = {}, []
        self.pool = [self.leaf(self.shape(self.random.randint(1, 3)))]
        for _ in range(self.random.randint(3, 16)):
            value = self.random.choice(self.MOVES)(self, self.pick())
            if value is not None and np.prod(value.shape) <= _MAX_SIZE and len(value.shape) <= 4:
                self.pool.append(value)
        self.outputs = [self.pool[-1], self.pick()]
        self.updates = {}
        if self.random.random() < 0.6:
            loss = sym.sum(self.pool[-1] * self.leaf(self.pool[-1].shape))
            used = [w for w in self.parameters if w in loss.list_input_variables()]
            self.updates = {
                w: _small(w - g) for w, g in zip(used, sg.grad(loss, used), strict=True)
            }
        for w in self.parameters:
            alike = [value for value in self.pool if value.shape == w.shape]
            if alike and self.random.random() < 0.4:
                self.updates[w] = self.random.choice(alike)

    def run(self, target):
        """The outputs of two calls, and then the parameters."""
        inputs = [symbol for symbol, _ in self.arguments.values()]
        f = sg.compile(self.outputs, inputs, updates=self.updates, target=target)
        arrays = [array for _, array in self.arguments.values()]
        return [*f(*arrays), *f(*arrays), *f.params.values()]

    def shape(self, rank):
        return tuple(self.random.choice(self.lengths) for _ in range(rank))

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.7 else self.pool)

    def leaf(self, shape):
        array = self.numbers.integers(-2, 3, shape).astype("float64")
        name = f"v{len(self.arguments) + len(self.parameters)}"
        if self.random.random() < 0.5:
            self.parameters.append(sym.Variable(name, dtype="float64", init=array))
            return self.parameters[-1]
        self.arguments[name] = sym.Variable(name, shape, "float64"), array
        return self.arguments[name][0]

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def partner(self, x):
        fitting = [y for y in self.pool if _broadcasts(x.shape, y.shape)]
        if self.random.random() < 0.7:
            return self.random.choice(fitting)
        shape = [n if self.random.random() < 0.7 else 1 for n in x.shape]
        return self.leaf(shape[self.random.randint(0, len(shape)) :])

    def elementwise(self, x):
        y = self.partner(x)
        return self.random.choice([x + y, x - y, _small(x * y), sym.where(x > y, x, y), -x, abs(x)])

    def reduce(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.random.random() < 0.5]
        keep = self.random.random() < 0.6
        if self.random.random() < 0.7:
            return _small(sym.sum(x, axes, keep))
        return sym.block_grad(self.random.choice([sym.max, sym.min])(x, axes, keep))

    def accumulate(self, x):
        return _small(sym.cumsum(x, self.axis(x))) if x.shape else None

    def transpose(self, x):
        return sym.transpose(x, self.random.sample(range(len(x.shape)), len(x.shape)))

    def reshape(self, x):
        dims = self.random.sample(x.shape, len(x.shape)) if self.random.random() < 0.3 else x.shape
        if len(dims) > 1 and self.random.random() < 0.6:
            at = self.random.randrange(len(dims) - 1)
            return sym.reshape(x, (*dims[:at], -1, *dims[at + 2 :]))
        factors = [n for n in self.lengths if dims and dims[0] % n == 0]
        return sym.reshape(x, (self.random.choice(factors), -1, *dims[1:])) if factors else None

    def slice(self, x):
        def cut(n):
            start = self.random.randrange(n)
            whole, half = slice(None), slice(n // 2, None)
            return self.random.choice(
                [whole, whole, half, slice(start, None, 2), slice(None, None, -1), start]
            )

        return x[tuple(map(cut, x.shape))]

    def join(self, x):
        alike = [y for y in self.pool if y.shape == x.shape]
        return sym.concatenate(x, self.random.choice(alike), axis=self.axis(x)) if x.shape else None

    def pad(self, x):
        return sym.pad(x, [self.random.choice([(0, 0), (0, 0), (1, 2)]) for _ in x.shape], 1)

    def product(self, x):
        if not x.shape:
            return None
        fitting = [y for y in self.pool if len(y.shape) == 2 and x.shape[-1] in y.shape]
        if fitting and self.random.random() < 0.5:
            y = self.random.choice(fitting)
            return _small(sym.matmul(x, y, transpose_b=y.shape[0] != x.shape[-1]))
        batch = x.shape[:-2] if self.random.random() < 0.5 else ()
        return _small(x @ self.leaf((*batch, x.shape[-1], *self.shape(1))))

    def positions(self, shape, axis, length):
        """Indices below `length` that broadcast to `shape`: given, or computed from the pool."""
        shape = [n if a == axis or self.random.random() < 0.5 else 1 for a, n in enumerate(shape)]
        alike = [y for y in self.pool if list(y.shape) == shape]
        if alike and self.random.random() < 0.7:
            return sym.cast(self.random.choice(alike), "int64") % length
        array = self.numbers.integers(0, length, shape)
        if self.random.random() < 0.3:
            return sym.constant(array)
        name = f"v{len(self.arguments) + len(self.parameters)}"
        self.arguments[name] = sym.Variable(name, shape, "int64"), array
        return self.arguments[name][0]

    def resized(self, x, axis):
        length = self.random.choice([x.shape[axis], *self.lengths])
        return (*x.shape[:axis], length, *x.shape[axis + 1 :])

    def gather(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        positions = self.positions(self.resized(x, axis), axis, x.shape[axis])
        return apply(indirect.gather, (x, positions, axis), {})

    def scatter(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        shape = self.resized(x, axis)
        alike = [y for y in self.pool if y.shape == shape]
        base = self.random.choice(alike) if alike else self.leaf(shape)
        operands = base, self.positions(x.shape, axis, shape[axis]), x, axis
        if self.random.random() < 0.7:
            return _small(apply(indirect.scatter_sum, operands, {}))
        return sym.block_grad(apply(indirect.scatter_max, operands, {}))

    def slide(self, x):
        if not x.shape:
            return None
        first = self.axis(x)
        lengths = x.shape[first : first + self.random.randint(1, 2)]
        sizes = [self.random.randint(1, min(n, 3)) for n in lengths]
        strides = [self.random.randint(1, 3) for _ in lengths]
        dilations = [self.random.randint(1, 2) if n > 4 else 1 for n in lengths]
        patches = apply(windows.windows, (x, first, sizes, strides, dilations), {})
        if self.random.random() < 0.5:
            return patches
        operands = x, _small(patches * self.leaf(patches.shape[-1:])), first, sizes
        return _small(apply(windows.overlap_add, (*operands, strides, dilations), {}))

    MOVES = (
        *[elementwise] * 4,
        reduce,
        reduce,
        product,
        product,
        accumulate,
        transpose,
        reshape,
        slice,
        join,
        pad,
        gather,
        gather,
        scatter,
        scatter,
        slide,
    )


def _small(x):
    return sym.clip(x, -9, 9)


def _broadcasts(first, second):
    pairs = zip(first[::-1], second[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)
