"""symgrad: a compiler for differentiable tensor programs."""

from symgrad import cuda, graph_util, nn, onnx, optim, sym
from symgrad import pickling as _pickling  # noqa: F401  (makes functions picklable)
from symgrad._expressions.mapping import vmap
from symgrad._functions.recompiles import RecompileWarning
from symgrad._version import __version__ as __version__
from symgrad.eager.modes import auto_forward, device, no_grad, set_default_device
from symgrad.eager.stats import graph_stats
from symgrad.eager.tensor import Tensor
from symgrad.function import Function, compile
from symgrad.graph_util import grad
from symgrad.implicit import fixed_point, root
from symgrad.ir.errors import CompilerError, GraphError, InputError
from symgrad.ir.streams import seed
from symgrad.quantisation import quantize_weights
from symgrad.recomputation import checkpoint
from symgrad.saving import load, save
from symgrad.symbol import Symbol
from symgrad.transforms import custom_gradient, hessian, jacobian, jvp

__all__ = [
    "CompilerError",
    "Function",
    "GraphError",
    "InputError",
    "RecompileWarning",
    "Symbol",
    "Tensor",
    "auto_forward",
    "checkpoint",
    "compile",
    "cuda",
    "custom_gradient",
    "device",
    "fixed_point",
    "grad",
    "graph_stats",
    "graph_util",
    "hessian",
    "jacobian",
    "jvp",
    "load",
    "nn",
    "no_grad",
    "onnx",
    "optim",
    "quantize_weights",
    "root",
    "save",
    "seed",
    "set_default_device",
    "sym",
    "vmap",
]
