"""symgrad on a device. The other two contenders have the same interface."""

import symgrad as sg
from benchmarks.frameworks import with_symgrad


class Contender:
    dialect = "in_symgrad"

    def __init__(self, target):
        self._target = target

    def put(self, array):
        return sg.cuda.array(array, self._target)

    def compile(self, function, *arrays):
        inputs = [sg.sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
        return sg.compile(function(*inputs), inputs, target=self._target)

    def training_step(self, loss, problem):
        return with_symgrad.training_step(loss, problem, self._target)

    def wait(self, result):
        sg.cuda.synchronize(self._target)
