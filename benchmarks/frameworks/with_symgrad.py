"""symgrad, with its own optimisers."""

import symgrad as sg
from benchmarks.workloads import SGD
from symgrad import optim, sym


def training_step(loss, problem, target="llvm", names=((), ())):
    weights = {name: sym.Variable(name, init=value) for name, value in problem.weights.items()}
    batch = [
        sym.Variable(f"input{i}", (*names[i], *x.shape[len(names[i]) :]), x.dtype)
        for i, x in enumerate(problem.batches[0])
    ]
    value = loss(weights, *batch)
    kind = optim.SGD if isinstance(problem.optimizer, SGD) else optim.Adam
    updates = kind(*problem.optimizer).updates(value)
    step = sg.compile(value, batch, updates=updates, target=target)
    return lambda *arrays: float(step(*arrays))
