"""The lowerings of `Routine` primitives. Importing this package registers those of its modules."""

import importlib
import pkgutil

from symgrad.compiler.cpu.routines.base import (
    ROUTINES,
    Library,
    routine_for,
    with_workspaces,
)

__all__ = ["ROUTINES", "Library", "routine_for", "with_workspaces"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
