"""symgrad: a compiler for differentiable tensor programs."""

from symgrad import graph_util, optim, sym
from symgrad.function import Function, compile
from symgrad.graph_util import grad
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.streams import seed
from symgrad.recomputation import checkpoint
from symgrad.symbol import Symbol
from symgrad.transforms import custom_gradient, hessian, jacobian, jvp, vmap

__version__ = "0.1.0"

__all__ = [
    "CompilerError",
    "Function",
    "GraphError",
    "InputError",
    "Symbol",
    "checkpoint",
    "compile",
    "custom_gradient",
    "grad",
    "graph_util",
    "hessian",
    "jacobian",
    "jvp",
    "optim",
    "seed",
    "sym",
    "vmap",
]
