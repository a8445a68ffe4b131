"""PyTorch, with forward, gradient and update compiled as one graph."""

import torch
import torch._inductor.compile_fx  # the first compilation would import it

from benchmarks.frameworks.update import first_state, next_state
from benchmarks.frameworks.with_torch import parameter


def training_step(loss, problem):
    states = {
        name: [parameter(array) for array in first_state(problem.optimizer, value)]
        for name, value in problem.weights.items()
    }
    count = torch.zeros(())

    @torch.compile(fullgraph=True, dynamic=False)
    def step(*batch):
        weights = {name: state[0] for name, state in states.items()}
        gradients, value = torch.func.grad_and_value(loss)(weights, *batch)
        count.add_(1)
        for name, state in states.items():
            updated = next_state(problem.optimizer, state, gradients[name], count, torch.sqrt)
            for old, new in zip(state, updated, strict=True):
                old.copy_(new)
        return value

    return lambda *arrays: step(*map(torch.from_numpy, arrays)).item()
