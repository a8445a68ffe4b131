"""Maths functions on float32 and float64 values, as inline IR that suits every target.

A lane's result depends on nothing but its own operands, and is the same on every machine. Each
function states its error bound, which holds on its whole domain, subnormal numbers included.
"""

from symgrad.compiler.llvm.maths.error_function import erf, erfc
from symgrad.compiler.llvm.maths.exponential import exp, expm1, tanh
from symgrad.compiler.llvm.maths.logarithm import log, log1p, log2
from symgrad.compiler.llvm.maths.powers import power
from symgrad.compiler.llvm.maths.remainder import fmod
from symgrad.compiler.llvm.maths.trigonometry import arctan2, cos, sin

__all__ = [
    "arctan2",
    "cos",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "fmod",
    "log",
    "log1p",
    "log2",
    "power",
    "sin",
    "tanh",
]
