"""PyTorch models on symgrad: the back end of `torch.compile`, and `convert`."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        'symgrad.torch needs PyTorch: pip install "symgrad[torch]"'
    ) from _error

from symgrad.torch.aot import backend
from symgrad.torch.conversion import Converted, convert

__all__ = ["Converted", "backend", "convert"]
