"""The lowerings of `Routine` primitives. Importing this package registers those of its modules."""

import importlib
import pkgutil

from symgrad.compiler.cuda.routines.base import ROUTINES, routine_launches

__all__ = ["ROUTINES", "routine_launches"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
