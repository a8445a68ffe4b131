"""symgrad: a compiler for differentiable tensor programs."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from symgrad import cuda, graph_util, nn, onnx, ops, optim, sym
from symgrad import pickling as _pickling  # noqa: F401  (makes functions picklable)
from symgrad._expressions.control import fori_loop
from symgrad._expressions.expression import Expression as Array
from symgrad._expressions.mapping import vmap
from symgrad._functions.recompiles import RecompileWarning
from symgrad._suggestions import explain_module as _explain_module
from symgrad._version import __version__ as __version__
from symgrad.callbacks import callback
from symgrad.eager.modes import auto_forward, device, no_grad, set_default_device
from symgrad.eager.stats import graph_stats
from symgrad.eager.tensor import Tensor
from symgrad.function import Function, compile
from symgrad.graph_util import grad, value_and_grad
from symgrad.implicit import fixed_point, root
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.streams import seed
from symgrad.jitting import Jitted, jit
from symgrad.quantisation import quantize_weights
from symgrad.recomputation import checkpoint
from symgrad.saving import load, save
from symgrad.symbol import Symbol
from symgrad.transforms import custom_gradient, hessian, jacobian, jvp

__all__ = [
    "Array",
    "CompilerError",
    "Function",
    "GraphError",
    "InputError",
    "Jitted",
    "RecompileWarning",
    "Symbol",
    "Tensor",
    "auto_forward",
    "callback",
    "checkpoint",
    "compile",
    "cuda",
    "custom_gradient",
    "device",
    "fixed_point",
    "fori_loop",
    "grad",
    "graph_stats",
    "graph_util",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "nn",
    "no_grad",
    "onnx",
    "ops",
    "optim",
    "quantize_weights",
    "root",
    "save",
    "seed",
    "set_default_device",
    "sym",
    "value_and_grad",
    "vmap",
]

if _TYPE_CHECKING:
    from symgrad import numpy as numpy
    from symgrad import special as special
    from symgrad import torch as torch

_explain_module(
    globals(),
    lazy={name: f"symgrad.{name}" for name in ("numpy", "special", "torch")},  # for a quick start
    skip=("Function", "Jitted", "Symbol", "Tensor"),
)
