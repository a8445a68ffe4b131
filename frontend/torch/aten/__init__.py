"""The table from torch's ATen operators to ours. A rule translates arguments, and owns no maths.

`convert` differentiates what a rule builds, so that needs torch's gradient as well as its value.
"""

from symgrad.torch.aten import (  # noqa: F401  (each fills in the table)
    creation,
    draws,
    elementwise,
    embeddings,
    indexing,
    layers,
    linalg,
    padding,
    products,
    recurrent,
    reductions,
    resampling,
    shapes,
    sorting,
    storage,
    windows,
)
from symgrad.torch.aten.rules import TABLE, Result, Rule, Unsupported

__all__ = ["TABLE", "Result", "Rule", "Unsupported"]
