"""torch.compile in true float32, with each whole step replayed as a CUDA graph."""

from benchmarks.frameworks.with_torch_compile import compiled_step
from benchmarks.gpu_check import on_torch


class Contender(on_torch.Contender):
    def training_step(self, loss, problem):
        step = compiled_step(loss, problem, self._device, mode="reduce-overhead")
        return lambda *batch: step(*batch).item()
