"""Optimisers and learning-rate schedules, for compiled steps and for tensors."""

from symgrad._suggestions import explain_module as _explain_module
from symgrad.optim.groups import ParamGroup
from symgrad.optim.optimizer import Optimizer
from symgrad.optim.rules import SGD, Adagrad, Adam, AdamW, RMSprop, SparseAdam
from symgrad.optim.schedules import (
    CosineDecay,
    ExponentialDecay,
    LinearDecay,
    Piecewise,
    Schedule,
    StepDecay,
    Warmup,
)

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "LinearDecay",
    "Optimizer",
    "ParamGroup",
    "Piecewise",
    "RMSprop",
    "Schedule",
    "SparseAdam",
    "StepDecay",
    "Warmup",
]

_explain_module(globals())
