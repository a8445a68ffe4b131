"""Eager PyTorch in true float32. Beside the simulator, it runs on the CPU."""

import torch

from benchmarks.frameworks import with_torch

torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


class Contender:
    dialect = "in_torch"

    def __init__(self, target):
        self._device = torch.device("cpu" if target.startswith("cuda-sim") else target)

    def put(self, array):
        return torch.from_numpy(array).to(self._device)

    def compile(self, function, *arrays):
        return function

    def training_step(self, loss, problem):
        values = problem.weights.items()
        weights = {k: with_torch.parameter(v).to(self._device).requires_grad_() for k, v in values}
        optimizer = with_torch.optimizer_for(weights, problem)

        def step(*batch):
            optimizer.zero_grad()
            value = loss(weights, *(each.detach() for each in batch))
            value.backward()
            optimizer.step()
            return value.item()

        return step

    def wait(self, result):
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
