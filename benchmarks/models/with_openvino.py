"""OpenVINO, in float32 and tuned for latency."""

import os
import sys
from importlib import import_module

from benchmarks.models.files import path_of

sys.modules["openvino_telemetry"] = None  # or its import would report to a server
openvino = import_module("openvino")

source = path_of


def predictor(path):
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # it would use bfloat16 where the processor has that
        "INFERENCE_NUM_THREADS": len(os.sched_getaffinity(0)),
        "ENABLE_HYPER_THREADING": True,
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda batch: request.infer(batch, share_inputs=True, share_outputs=True)[0]
