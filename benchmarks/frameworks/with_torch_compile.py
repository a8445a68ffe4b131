"""PyTorch, with forward, gradient and update compiled as one graph."""

import itertools

import torch
import torch._inductor.compile_fx  # the first compilation would import it

from benchmarks.frameworks.update import first_state, next_state
from benchmarks.frameworks.with_torch import parameter


def compiled_step(loss, problem, device="cpu", **options):
    """A function of tensors on the device, which gives the loss as one."""
    states = {
        name: [parameter(array).to(device) for array in first_state(problem.optimizer, value)]
        for name, value in problem.weights.items()
    }
    count = torch.zeros((), device=device)
    if options:  # or a step that writes them is not replayed as a CUDA graph
        for tensor in (count, *itertools.chain(*states.values())):
            torch._dynamo.mark_static_address(tensor)

    @torch.compile(fullgraph=True, dynamic=False, **options)
    def step(*batch):
        weights = {name: state[0] for name, state in states.items()}
        gradients, value = torch.func.grad_and_value(loss)(weights, *batch)
        count.add_(1)
        for name, state in states.items():
            updated = next_state(problem.optimizer, state, gradients[name], count, torch.sqrt)
            for old, new in zip(state, updated, strict=True):
                old.copy_(new)
        return value

    return step


def training_step(loss, problem):
    step = compiled_step(loss, problem)
    return lambda *arrays: step(*map(torch.from_numpy, arrays)).item()
