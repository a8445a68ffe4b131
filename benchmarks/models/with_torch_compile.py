"""torch.compile. For inference it freezes the weights, which lets it pack them for oneDNN."""

import functools

import torch
import torch._inductor.compile_fx  # the first compilation would import it

from benchmarks.models import with_torch

source = with_torch.source
_compile = functools.partial(torch.compile, fullgraph=True, dynamic=False)


def predictor(module):
    torch._inductor.config.freezing = True
    return with_torch.predictor(module, _compile)


def tuning_step(encoder, tuning):
    return with_torch.tuning_step(encoder, tuning, _compile)
