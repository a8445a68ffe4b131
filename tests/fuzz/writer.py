"""Writes a program statement by statement. It runs each one, and so knows every type."""

import contextlib
import itertools
import math
import random
from dataclasses import replace

from symgrad import sym
from tests.fuzz.inputs import FAR
from tests.fuzz.programs import Function, Statement, Tensor, fresh_namespace

FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
DEEPEST = 2

_SHORT = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33)
_LONG = (24, 31, 48, 64, 70, 100, 129, 256, 300, 1031)
_MOST_ELEMENTS = 150_000
_MOST_AXES = 5


class Unfit(Exception):
    """A move does not suit the tensor that it was offered."""


def require(condition):
    if not condition:
        raise Unfit


class Writer:
    """`pool` holds the tensors that later statements may use. No drawn length exceeds `longest`.

    `counters` are the integers that change with each iteration of the loops around a statement.
    Moves add to `outputs`, `updates` and `optimizers` what the program must end with.
    """

    def __init__(self, seed, longest):
        self.random = random.Random(seed)
        self.is_smooth = self.chance(0.25)
        lengths = self.random.sample(_SHORT, 3)
        if self.chance(0.25):
            lengths[1:] = self.random.sample(_LONG, 2)
        elif self.chance(0.1):
            lengths[0] = 0
        self.lengths = [min(length, longest) for length in lengths]
        self.fills = ["plain"]
        if not self.is_smooth:
            self.fills += self.random.choices(["plain", "whole", "wide", "special"], k=2)
        self.statements, self.pool, self.parameters = [], [], []
        self.outputs, self.updates, self.optimizers = [], {}, []
        self.longest, self.depth, self.counters = longest, 0, []
        self.moves, self._has_fault = [], False
        self._namespace, self._serial = fresh_namespace(), itertools.count()

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return choices[int(self.random.random() * len(choices))]

    def length(self):
        return self.one_of(*self.lengths)

    def shape(self, rank):
        shape = [self.length() for _ in range(rank)]
        while math.prod(shape) > _MOST_ELEMENTS:
            shape[shape.index(max(shape))] = min(self.lengths[0], 7)
        return tuple(shape)

    def dtype(self, usual=FLOATS[:2]):
        if self.is_smooth:
            return "float64"
        return self.one_of(*usual if self.chance(0.65) else DTYPES)

    def name(self, prefix):
        return f"{prefix}{next(self._serial)}"

    def pick(self):
        return self.pool[-1] if self.chance(0.75) else self.one_of(*self.pool)

    def symbol(self, tensor):
        return self._namespace[tensor.name]

    def leaf(self, shape, dtype, fill=None, role=None):
        """A new argument or parameter."""
        role = role or ("parameter" if self.chance(0.35) else "argument")
        tensor = Tensor(self.name("w" if role == "parameter" else "x"), tuple(shape), dtype)
        require(tensor.size <= _MOST_ELEMENTS)
        statement = tensor.declared(role, fill or self.one_of(*self.fills))
        self._namespace[tensor.name] = sym.Variable(tensor.name, tensor.shape, dtype)
        self.statements.append(statement)
        if role == "parameter" and not fill and not self.depth:
            self.parameters.append(tensor)
        return tensor

    def fault(self):
        """An argument that is 0, except in the call that is to fail. A program has at most one."""
        require(not self._has_fault)
        self._has_fault, tensor = True, self.leaf((), "int64", (0, 0), "argument")
        call = f"given.fault({tensor.name!r}, {self.one_of(FAR, -FAR)})"
        self.statements[-1] = Statement((tensor,), call)
        return tensor

    def stand_in(self, shape, dtype):
        """A parameter of a body."""
        return Tensor(self.name("v"), shape, dtype)

    def indices(self, shape, length):
        """Positions below `length`: given, or computed."""
        require(length > 0)
        alike = [x for x in self.pool if x.shape == tuple(shape)]
        if alike and self.chance(0.5):
            return self.value(f"sym.cast({self.one_of(*alike)}, 'int64') % {length}")
        return self.leaf(shape, self.one_of("int32", "int64"), (0, length - 1))

    def values(self, expression, *functions):
        """Writes a statement. A `GraphError` from it means that it was not well typed."""
        for function in functions:
            exec(str(function), self._namespace)
        result = eval(expression, self._namespace)
        symbols = list(sym.Group(result))
        if len(symbols) == 1 and (isinstance(result, tuple | list) or result.shape is None):
            expression += "[0]"
        require(
            all(x.shape is not None and x.dtype and len(x.shape) <= _MOST_AXES for x in symbols)
        )
        tensors = tuple(Tensor(self.name("v"), x.shape, x.dtype) for x in symbols)
        require(tensors and all(x.size <= _MOST_ELEMENTS for x in tensors))
        require(not self.is_smooth or all(x.dtype == "float64" for x in tensors if x.is_float))
        self._namespace.update(zip(map(str, tensors), symbols, strict=True))
        self.statements.append(Statement(tensors, expression, functions))
        return tensors

    def value(self, expression):
        return self.values(expression)[0]

    def keyed(self, expression):
        tensor = self.value(expression)
        self.statements[-1] = replace(self.statements[-1], is_keyed=True)
        return tensor

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.value(f"sym.cast({x}, {dtype!r})")

    def fitted(self, x, shape, dtype):
        """A tensor of that type made of the elements of `x`, if it has any."""
        shape, size = tuple(shape), math.prod(shape)
        if x.shape == shape:
            return self.cast(x, dtype)
        if not x.size or not size:
            return self.leaf(shape, dtype)
        elements = str(x) if x.size == size else f"{x}.reshape((-1,))"
        if x.size < size:
            elements = f"sym.tile({elements}, {-(-size // x.size)})"
        if size % x.size or size < x.size:
            elements += f"[:{size}]"
        return self.cast(self.value(f"{elements}.reshape({shape})"), dtype)

    def like(self, shape, dtype):
        """A tensor of that type: often one that exists already, so that values are shared."""
        alike = [x for x in self.pool if x.shape == tuple(shape)]
        if alike and self.chance(0.7):
            return self.cast(self.one_of(*alike), dtype)
        return self.leaf(shape, dtype)

    def partner(self, x, dtype=None):
        """A tensor that broadcasts with `x`."""
        fitting = [y for y in self.pool if y != x and _broadcasts(x.shape, y.shape)]
        if fitting and self.chance(0.6):
            return self.cast(self.one_of(*fitting), dtype or x.dtype)
        if self.chance(0.1):
            return self.cast(x, dtype or x.dtype)
        shape = [1 if self.chance(0.25) else self.length() if n == 1 else n for n in x.shape]
        return self.leaf(shape[self.one_of(0, 0, 0, 1, 1, 2, 5) :], dtype or x.dtype)

    def function(self, name, parameters, write, counter=None):
        """A body over `parameters`. `write` adds its statements, and gives what it returns."""
        for x in parameters:
            self._namespace[x.name] = sym.Variable(x.name, x.shape, x.dtype)
        with self._scope():
            self.pool += [x for x in parameters if x != counter]
            self.counters = [*self.counters, counter] if counter else self.counters
            returned = write()
            signature = f"{name}({', '.join(map(str, parameters))})"
            return Function(signature, tuple(self.statements), str(returned))

    @contextlib.contextmanager
    def _scope(self):
        outer = self.statements, self.pool, self.counters
        self.statements, self.pool, self.depth = [], list(self.pool), self.depth + 1
        try:
            yield
        finally:
            (self.statements, self.pool, self.counters), self.depth = outer, self.depth - 1


def _broadcasts(first, second):
    pairs = zip(first[::-1], second[::-1], strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)
