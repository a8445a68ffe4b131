"""ONNX files: loading, running, training and saving them.

`import symgrad` imports `ops`, because a saved graph may hold ONNX nodes. So this module must not
need the onnx package: it imports each public name on first use.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING

__all__ = ["Model", "backend", "load", "save"]

_DEFINED_IN = {"Model": "model", "backend": "backend", "load": "model", "save": "writing.export"}

if TYPE_CHECKING:
    from symgrad.onnx import backend
    from symgrad.onnx.model import Model, load
    from symgrad.onnx.writing.export import save
else:

    def __getattr__(name):
        if name not in _DEFINED_IN:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if importlib.util.find_spec("onnx") is None:
            raise ImportError(
                "ONNX files need the onnx package: install symgrad with its extra, [onnx]"
            )
        module = importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}")
        globals()[name] = module if name == _DEFINED_IN[name] else getattr(module, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
