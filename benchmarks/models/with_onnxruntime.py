"""onnxruntime, whose default is every graph optimisation that it has."""

import os

import onnxruntime

from benchmarks.models.files import path_of

source = path_of


def predictor(path):
    options = onnxruntime.SessionOptions()
    # It reads no setting from the environment, and counts cores that it may not run on.
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda batch: session.run(None, batch)[0]
