"""ONNX's standard back-end interface. ONNX's test runner accepts this module or its class."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from symgrad import cuda
from symgrad.function import compile
from symgrad.ir.errors import GraphError, InputError
from symgrad.onnx.model import Model, load


class Prepared(base.BackendRep):
    def __init__(self, model: Model, target: str) -> None:
        self._function = compile(model.outputs, model.inputs, target=target)
        self._results = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the file's order, or a mapping by name."""
        if isinstance(inputs, Mapping):
            arrays = self._function(**inputs)
        else:
            arrays = self._function(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        results: tuple[Any, ...] = self._results(*map(np.asarray, arrays))
        return results


class Backend(base.Backend):
    """A device is `"CPU"`, `"CUDA"` or `"CUDA:1"`. `target=` names any of our targets instead."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine can run on `device`."""
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and cuda.is_available())

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
        """Whether `model` can be loaded, and run on `device`."""
        try:
            load(model)
        except (InputError, GraphError):
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> Prepared:
        """The `model` compiled for `device`, or for a `target` among `options`. Call its `run`."""
        target = "llvm" if device.partition(":")[0] == "CPU" else device.lower()
        return Prepared(load(model), options.get("target", target))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """The outputs of one `node` for `inputs`, on `device`. `outputs_info` is not needed.

        `options` may hold an `opset_version` and a `target`.
        """
        names = list(filter(None, node.input))
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in given.items()}
        declared = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = options.get("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", declared, outputs),
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device, **options).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
