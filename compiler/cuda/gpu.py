"""The kind of GPU that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass

from symgrad.ir.errors import InputError
from symgrad.runtime.cuda.ptx import ARCHITECTURES


@dataclass(frozen=True)
class Gpu:
    """Kernels are the same for every architecture, unless they use tensor cores."""

    architecture: str = ARCHITECTURES[-1]
    tensor_cores: bool = False

    @staticmethod
    def chosen(architecture: str = ARCHITECTURES[-1]) -> Gpu:
        """With the options that the environment sets."""
        setting = os.environ.get("SYMGRAD_TENSOR_CORES", "").strip()
        if setting not in ("", "0", "1"):
            raise InputError(f"SYMGRAD_TENSOR_CORES must be 0 or 1, not {setting!r}")
        return Gpu(architecture, setting == "1")
