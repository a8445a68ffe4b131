"""Maths functions on float32 and float64 values, as inline IR that suits every target.

A lane's result depends on nothing but its own operands, and is the same on every machine. Each
function states its error bound, which holds on its whole domain, subnormal numbers included.
"""

from symgrad.compiler.llvm.maths.error_function import erf, erfc
from symgrad.compiler.llvm.maths.exponential import exp, expm1, tanh
from symgrad.compiler.llvm.maths.logarithm import log, log1p
from symgrad.compiler.llvm.maths.powers import power
from symgrad.compiler.llvm.maths.remainder import fmod

__all__ = ["erf", "erfc", "exp", "expm1", "fmod", "log", "log1p", "power", "tanh"]
