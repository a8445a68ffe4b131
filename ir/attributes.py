"""Formats attribute values as text, and turns them into exact hashable keys."""

import hashlib
import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

_LISTED_ELEMENTS = 8


def attribute_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _LISTED_ELEMENTS:
            return f"<{value.size} elements>"
        return str(value[()]) if value.ndim == 0 else str(value.tolist())
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k}={attribute_text(v)}" for k, v in value.items()) + "}"
    return getattr(value, "__name__", None) or repr(value)


def exact_key(attribute: Any) -> Hashable:
    """A key under which two attributes are equal only if all their bits are."""
    if type(attribute) is int:
        return attribute
    if hasattr(attribute, "items"):  # `Mapping` is slow to test for
        return tuple(zip(attribute, map(exact_key, attribute.values()), strict=False))
    if isinstance(attribute, tuple | list):
        return tuple(map(exact_key, attribute))
    if isinstance(attribute, np.ndarray):
        data = attribute.tobytes()
        bits = data if len(data) <= 32 else hashlib.sha256(data).digest()
        return attribute.dtype.type.__name__, attribute.shape, bits
    if isinstance(attribute, float):
        return struct.pack("d", attribute)
    return repr(attribute)
