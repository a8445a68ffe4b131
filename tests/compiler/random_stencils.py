"""Seeded random stencils: rolls, paddings, shifted slices and boundary writes, and their gradients.

Their values are small whole numbers, so every order of summing gives the same bits.
"""

import random

import numpy as np

import symgrad as sg
from symgrad import sym

_SHAPES = [(256,), (301,), (16, 16), (17, 35), (70, 3), (1, 260), (3, 64), (9, 10, 18), (16, 17, 2)]


class RandomStencil:
    def __init__(self, seed, names_lengths=False):
        self.random = random.Random(seed)
        self.shape = self.random.choice(_SHAPES)
        self.dtype = self.random.choice(["float32", "float64", "float64", "int32"])
        declared = [f"n{n}" if names_lengths and n >= 16 else n for n in self.shape]
        self.inputs = [sym.Variable(name, declared, self.dtype) for name in "uvw"]
        fields = self.inputs[:2]
        if self.random.random() < 0.4:
            fields = sym.scan(lambda fields, _: (self.step(fields), None), fields, length=3)[0]
        else:
            fields = self.step(fields)
        axes = [axis for axis in range(len(self.shape)) if self.random.random() < 0.5]
        self.outputs = [fields[0], sym.sum(fields[1], axes)]
        if self.dtype != "int32" and self.random.random() < 0.5:
            loss = sym.sum(fields[0] * self.inputs[2])
            self.outputs += sg.grad(
                loss, [x for x in self.inputs if x in loss.list_input_variables()]
            )

    def compiled(self, target):
        return sg.compile(self.outputs, self.inputs, target=target)

    def arrays(self, growth=0):
        shape = [n + growth * (n >= 16) for n in self.shape]
        return np.random.default_rng(growth).integers(-2, 3, (3, *shape)).astype(self.dtype)

    def step(self, fields):
        self.pool = [self.inputs[2], *fields]
        for _ in range(self.random.randint(2, 8)):
            self.pool.append(self.random.choice(self.MOVES)(self, self.pick()))
        return [self.pool[-1], self.pick()]

    def pick(self):
        return self.random.choice(self.pool[-2:] if self.random.random() < 0.6 else self.pool)

    def axis(self):
        return self.random.choice([axis for axis, n in enumerate(self.shape) if n > 3])

    def along(self, axis, cut):
        return (*[slice(None)] * axis, cut)

    def widths(self):
        return [self.random.choice([0, 1, 1, 2]) if n > 8 else 0 for n in self.shape]

    def shifted(self, widths):
        """A key that leaves out twice the `widths`, from either end."""
        starts = [self.random.randint(0, 2 * width) for width in widths]
        return tuple(slice(at, at - 2 * w or None) for at, w in zip(starts, widths, strict=True))

    def arithmetic(self, x):
        y, line = self.pick(), self.inputs[2][self.along(self.axis(), slice(1))]
        return self.random.choice([x + y, x - y, -x, 2 * x, x * line, sym.where(x > y, x, y)])

    def roll(self, x):
        return sym.roll(x, self.random.choice([-2, -1, 1, 1, 3, 9]), self.axis())

    def neighbours(self, x):
        return self.roll(x) + self.roll(x) - self.roll(self.roll(x))

    def padded(self, x):
        widths = self.widths()
        x = sym.pad(x, [(width, width) for width in widths], self.random.choice([0, 0, 1]))
        return x[self.shifted(widths)] - x[self.shifted(widths)]

    def reflected(self, x):
        axis = self.axis()
        first, last = x[self.along(axis, slice(2, 0, -1))], -x[self.along(axis, slice(-1, None))]
        x = sym.concatenate(first, x, last, axis=axis)
        return x[self.along(axis, slice(3, None))] + x[self.along(axis, slice(1, -2))]

    def interior(self, x):
        widths = self.widths()
        inside = tuple(slice(width, -width or None) for width in widths)
        return sym.set_item(self.pick(), inside, x[self.shifted(widths)] - x[self.shifted(widths)])

    def boundary(self, x):
        axis = self.axis()
        edge = self.along(axis, self.random.choice([0, -1, 2]))
        return sym.set_item(x, edge, self.random.choice([1, self.pick()[self.along(axis, 1)]]))

    def centred(self, x):
        return x - sym.block_grad(sym.max(x, [self.axis()], True))

    MOVES = (*[arithmetic] * 3, roll, neighbours, padded, reflected, interior, boundary, centred)
