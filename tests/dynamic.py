"""A target that runs compiled functions as eager tensors run their steps, to test the two alike."""

import numpy as np

from symgrad.compiler.programs import Runner
from symgrad.compiler.runners import step_runner
from symgrad.runtime.storage import Storage


def dynamic_target(step, names, parameters, single_output, workspace):
    run = step_runner(step, "llvm")

    def fits(array, value):
        is_dense = type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned
        return is_dense and (array.shape, array.dtype) == (value.shape, value.dtype.numpy)

    def call(args, kwargs):
        arrays = [*args, *map(kwargs.get, names[len(args) :])]
        if len(args) + len(kwargs) != len(names) or not all(map(fits, arrays, step.arguments)):
            return NotImplemented
        outputs = [each.host() for each in run([*map(Storage, arrays)], parameters)]
        return outputs[0] if single_output else outputs

    return Runner(call)
