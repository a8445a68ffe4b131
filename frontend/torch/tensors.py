"""torch's tensors as NumPy arrays and back, over the same memory."""

from typing import Any

import numpy as np
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true
from torch.utils import _pytree
from torch.utils.dlpack import to_dlpack

from symgrad.ir.dtypes import Array, DType

DTYPES = {getattr(torch, dtype.name): dtype.name for dtype in DType}


def obstacle_in(tensor: Any) -> str | None:
    """Why symgrad cannot hold a tensor like this one, if it cannot."""
    if tensor.device.type != "cpu":
        return f"on {tensor.device.type}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "on sparse or nested tensors"
    return None if tensor.dtype in DTYPES else f"in {tensor.dtype}"


def tensors_among(tree: Any) -> list[Any]:
    leaves = _pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def memory_order(tensor: Any) -> list[int]:
    """Its axes, from the greatest stride to the least."""
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    keys = [(*map(optimization_hint, pair),) for pair in pairs]
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill its storage from the start, in some order of axes."""
    starts = statically_known_true(tensor.storage_offset() == 0)
    return bool(starts and is_non_overlapping_and_dense_or_false(tensor))


class _Capsule:
    """`Tensor.numpy` would forbid resizing the tensor for good, and `Tensor.__dlpack__` is slow."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self.tensor)


def as_array(tensor: Any) -> Array:
    """A view of the tensor's memory."""
    if tensor.dtype is torch.bfloat16:
        return as_array(tensor.detach().view(torch.int16)).view(DType.bfloat16.numpy)
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.detach().clone()
    return np.from_dlpack(_Capsule(tensor))


def as_tensor(array: Array) -> Any:
    """A tensor over the array's memory, which to torch is no view and so may be written."""
    if array.dtype.kind != "V":
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).data
