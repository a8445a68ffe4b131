"""symgrad's eager tensors, written as for eager PyTorch."""

import symgrad as sg
from benchmarks.workloads import SGD
from symgrad import optim


def eager_step(loss, problem):
    weights = {name: sg.Tensor(value, need_grad=True) for name, value in problem.weights.items()}
    kind = optim.SGD if isinstance(problem.optimizer, SGD) else optim.Adam
    optimizer = kind(*problem.optimizer, params=weights)

    def step(*arrays):
        optimizer.zero_grad()
        value = loss(weights, *map(sg.Tensor, arrays))
        value.backward()
        optimizer.step()
        return value

    return step


def training_step(loss, problem):
    step = eager_step(loss, problem)
    return lambda *arrays: float(step(*arrays))
