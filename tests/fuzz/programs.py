"""A generated program is Python source, so what is printed is exactly what was run."""

import math
import re
import textwrap
from dataclasses import dataclass, replace

PRELUDE = """\
import numpy as np
from numpy import inf, nan
from scipy import sparse

import symgrad as sg
from symgrad import optim, sym
from tests.fuzz.inputs import Inputs

given = Inputs()
"""
_PRELUDE_CODE = compile(PRELUDE, "<prelude>", "exec")


def fresh_namespace():
    namespace = {}
    exec(_PRELUDE_CODE, namespace)
    return namespace


def run(source, opened=()):
    """A program's names: `given`, `outputs`, `updates`, and one for each tensor."""
    namespace = fresh_namespace()
    namespace["given"] = namespace["Inputs"](opened)
    exec(compile(source, "<program>", "exec"), namespace)
    return namespace


def names_in(text):
    return set(re.findall(r"\b[vwx]\d+\b", text))


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    dtype: str

    def __repr__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def is_float(self):
        return "float" in self.dtype

    def declared(self, role="argument", fill="plain"):
        call = f"given.{role}({self.name!r}, {self.shape}, {self.dtype!r}, {fill!r})"
        return Statement((self,), call)


@dataclass(frozen=True)
class Function:
    """The body of a loop or of a branch."""

    signature: str
    statements: tuple
    returned: str

    def __str__(self):
        lines = "\n".join([*map(str, self.statements), f"return {self.returned}"])
        return f"def {self.signature}:\n{textwrap.indent(lines, '    ')}"


@dataclass(frozen=True)
class Statement:
    targets: tuple
    expression: str
    functions: tuple = ()
    is_keyed: bool = False  # a read or a write that `plain.py` can run

    def __str__(self):
        assignment = f"{', '.join(map(str, self.targets))} = {self.expression}"
        if not self.is_declaration:
            assignment += "  # " + ", ".join(f"{x.dtype}{list(x.shape)}" for x in self.targets)
        return "\n".join([*map(str, self.functions), assignment])

    @property
    def is_declaration(self):
        return self.expression.startswith("given.")


@dataclass(frozen=True)
class Program:
    """If it `is_smooth`, its first output is a scalar whose gradient finite differences give."""

    statements: tuple
    outputs: tuple
    updates: tuple
    is_smooth: bool
    optimizers: tuple = ()  # expressions that give more updates

    def __str__(self):
        return "\n".join([*map(str, self.statements), self._results])

    @property
    def _results(self):
        updates = " | ".join([str(dict(self.updates)), *self.optimizers])
        return f"outputs, updates = {list(self.outputs)}, {updates}"

    @property
    def writes(self):
        return bool(re.search(r"sym\.(set_item|scatter_add|dynamic_update_slice)\(", str(self)))

    def build(self):
        return run(str(self))

    def reduced(self, keeps=lambda: True):
        """Without dead code, and the parts that `keeps` turns down. Inputs stand in for those."""
        outputs = tuple(x for x in self.outputs if keeps())
        program = replace(
            self,
            outputs=outputs,
            updates=tuple(pair for pair in self.updates if keeps()),
            optimizers=tuple(each for each in self.optimizers if keeps()),
            is_smooth=self.is_smooth and outputs[:1] == self.outputs[:1],
        )
        statements = _live(_replaced(self.statements, keeps), names_in(program._results))
        return replace(program, statements=statements)


def _replaced(statements, keeps):
    result = []
    for statement in statements:
        functions = [
            replace(f, statements=_replaced(f.statements, keeps)) for f in statement.functions
        ]
        if statement.is_declaration or keeps():
            result.append(replace(statement, functions=tuple(functions)))
        else:
            result += [target.declared() for target in statement.targets]
    return tuple(result)


def _live(statements, needed):
    result = []
    for statement in reversed(statements):
        if any(target.name in needed for target in statement.targets):
            functions = [
                replace(f, statements=_live(f.statements, names_in(f.returned)))
                for f in statement.functions
            ]
            result.append(replace(statement, functions=tuple(functions)))
            needed = needed | names_in(str(result[-1]))
    return tuple(reversed(result))
