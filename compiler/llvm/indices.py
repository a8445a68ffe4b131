"""Index expressions as LLVM values."""

import functools
import operator
from collections.abc import Mapping

from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dims import Index


def index_value(index: Index, variables: Mapping[str, Reg]) -> Reg | int:
    if index.constant is not None:
        return index.constant
    terms: list[Reg | int] = []
    for names, factor in index.terms:
        factors: list[Reg | int] = [variables[name] for name in names]
        factors += [factor] if factor != 1 or not names else []
        terms.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, terms)
