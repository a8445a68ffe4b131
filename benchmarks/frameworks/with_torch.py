"""Eager PyTorch, with its fused optimisers."""

import torch
import torch._dynamo  # the first optimiser would import it

from benchmarks.workloads import SGD


def parameter(array):
    """A copy, which is channels-last if it is a convolution's kernel."""
    layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
    return torch.from_numpy(array).clone(memory_format=layout)


def optimizer_for(weights, problem):
    if isinstance(problem.optimizer, SGD):
        return torch.optim.SGD(weights.values(), problem.optimizer.lr, fused=True)
    lr, beta1, beta2, eps = problem.optimizer
    return torch.optim.Adam(weights.values(), lr, (beta1, beta2), eps, fused=True)


def training_step(loss, problem):
    weights = {name: parameter(value).requires_grad_() for name, value in problem.weights.items()}
    optimizer = optimizer_for(weights, problem)

    def step(*arrays):
        optimizer.zero_grad()
        value = loss(weights, *map(torch.from_numpy, arrays))
        value.backward()
        optimizer.step()
        return value.item()

    return step
