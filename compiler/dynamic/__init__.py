"""Steps whose code serves any shapes, as eager tensors need.

A new shape goes through the passes, but not through LLVM: its plan becomes a table of numbers,
which one native routine walks, calling kernels that take all their sizes at run time.
"""

from symgrad.compiler.dynamic.runner import DynamicRunner, dynamic_runner

__all__ = ["DynamicRunner", "dynamic_runner"]
