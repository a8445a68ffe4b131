"""Eager PyTorch: channels last, with batch norm folded, and with its fused optimiser."""

import torch
from torch.fx.experimental.optimization import fuse
from torch.nn import functional

from benchmarks.frameworks.with_torch import optimizer_for, parameter


def source(model):
    """The module with the same weights as the model's file."""
    module = model.in_torch()
    has_batch_norm = any(isinstance(part, torch.nn.BatchNorm2d) for part in module.modules())
    return fuse(module, inplace=True) if has_batch_norm and not model.keeps_batch_norm else module


def predictor(module, transform=lambda module: module):
    predict = transform(module.to(memory_format=torch.channels_last))

    @torch.inference_mode()
    def step(batch):
        return predict(*map(_tensor, batch.values())).numpy()

    return step


def tuning_step(encoder, tuning, transform=lambda loss: loss):
    """The encoder stays in evaluation mode, as its file has no dropout."""
    head = {name: parameter(value).requires_grad_() for name, value in tuning.head.items()}
    optimizer = optimizer_for(dict(encoder.named_parameters()) | head, tuning)

    @transform
    def loss(labels, **arguments):
        mask = arguments["attention_mask"].unsqueeze(2).float()
        mean = (encoder(**arguments) * mask).sum(1) / mask.sum(1)
        return functional.cross_entropy(head["bias"].addmm(mean, head["weight"]), labels)

    def step(batch):
        optimizer.zero_grad()
        value = loss(**{name: _tensor(array) for name, array in batch.items()})
        value.backward()
        optimizer.step()
        return value.item()

    return step


def _tensor(array):
    return parameter(array) if array.ndim == 4 else torch.from_numpy(array)
