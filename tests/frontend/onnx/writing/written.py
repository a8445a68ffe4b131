"""Saves a graph, has ONNX's checker read the file, and compares onnxruntime with symgrad."""

import numpy as np
import onnx

import symgrad as sg
from tests.frontend.onnx.models import in_onnxruntime


def saved(path, graph, **options):
    sg.onnx.save(path, graph, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def shapes(values):
    """Of a graph's inputs or outputs, by name."""

    def length(dim):
        return dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None

    return {v.name: tuple(map(length, v.type.tensor_type.shape.dim)) for v in values}


def assert_computes(model, function, *calls, tolerance=1e-5):
    """Each call is a mapping of arguments, and `function` gives a list."""
    for arguments in calls:
        found = in_onnxruntime(model, arguments)
        for each, wanted in zip(found, function(**arguments), strict=True):
            np.testing.assert_allclose(each, wanted, tolerance, tolerance, strict=True)


def assert_survives(path, outputs, *calls):
    function = sg.compile(list(outputs), target="numpy")
    assert_computes(model := saved(path, function), function, *calls)
    return model
