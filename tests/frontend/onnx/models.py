"""Small ONNX models, and what onnxruntime and symgrad make of them."""

import numpy as np
import onnx
import onnxruntime

import symgrad as sg
import symgrad.onnx

IR_VERSION = 10  # which onnxruntime reads
MICROSOFT = "com.microsoft"


def parsed(text, opset=21, functions="", **weights):
    """A model from a graph in ONNX's own syntax, with arrays as its initialisers."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}\n{functions}")
    if MICROSOFT in text:
        model.opset_import.add(domain=MICROSOFT, version=1)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def one_node(kind, *arrays, opset=21, outputs=1, fixed=(), **attributes):
    """A model and its arguments. `None` omits an input, and those at `fixed` are initialisers."""
    given = {f"x{at}": np.asarray(each) for at, each in enumerate(arrays) if each is not None}
    names = [f"x{at}" if each is not None else "" for at, each in enumerate(arrays)]
    results = [f"y{at}" for at in range(outputs)]
    stored = [onnx.numpy_helper.from_array(given.pop(f"x{at}"), f"x{at}") for at in fixed]
    inputs = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        for name, array in given.items()
    ]
    node = onnx.helper.make_node(kind, names, results, **attributes)
    declared = [onnx.ValueInfoProto(name=name) for name in results]
    graph = onnx.helper.make_graph([node], kind, inputs, declared, stored)
    opsets = [onnx.helper.make_opsetid("", opset)]
    opsets += [onnx.helper.make_opsetid(node.domain, 1)] if node.domain else []
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), given


def in_onnxruntime(model, arguments):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, arguments)


def assert_matches_onnxruntime(model, *calls, target="numpy", tolerance=1e-5):
    """Each call is a mapping of arguments."""
    loaded = sg.onnx.load(model)
    function = sg.compile(loaded.outputs, loaded.inputs.values(), target=target)
    for arguments in calls:
        expected = in_onnxruntime(model, arguments)
        for found, wanted in zip(function(**arguments), expected, strict=True):
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
