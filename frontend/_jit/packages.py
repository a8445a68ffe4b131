"""Tells the user's code, whose state is watched, from libraries, whose globals are trusted."""

from __future__ import annotations

import functools
import os
import sys
from types import (
    FrameType,
    FunctionType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from symgrad.nn.module import Module

USER, _LAYERS = "", "symgrad.nn"
_LIBRARIES = {"symgrad", "numpy", "scipy", "optree", "ml_dtypes", "llvmlite", "typing_extensions"}


@functools.cache
def package_of(module: str | None) -> str:
    """The library that a module belongs to, or `USER`."""
    top = (name := str(module)).partition(".")[0]
    if top in _LIBRARIES:
        return _LAYERS if name.startswith(_LAYERS) else top
    if top.startswith("namedtuple_"):  # the scope of a generated `__new__`
        return "collections"
    home = os.path.dirname(os.__file__)
    is_standard = top in sys.stdlib_module_names
    file = getattr(sys.modules.get(top), "__file__", None) or home
    return top if is_standard and file.startswith(home) else USER


def is_users(frame: FrameType) -> bool:
    return package_of(frame.f_globals.get("__name__")) == USER


def package_owning(target: Any) -> str:
    if isinstance(target, ModuleType):
        return package_of(target.__name__)
    return package_of((target if isinstance(target, type) else type(target)).__module__)


def is_open(target: Any) -> bool:
    """Whether users give it attributes of their own."""
    if isinstance(target, FunctionType):
        return package_of(target.__module__) == USER
    is_record = type(target) is SimpleNamespace or type(target).__name__ in ("Namespace", "_local")
    return is_record or isinstance(target, Module) or package_owning(target) == USER
