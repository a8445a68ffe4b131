"""ONNX files: loading, running, training and saving them."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ImportError("ONNX files need the onnx package: install symgrad with its extra, [onnx]")

from symgrad.onnx import backend
from symgrad.onnx.model import Model, load
from symgrad.onnx.writing import save

__all__ = ["Model", "backend", "load", "save"]
