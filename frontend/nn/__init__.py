"""Layers, and the `Module` that models derive from. Each takes symbols or tensors."""

from symgrad._suggestions import explain_module as _explain_module
from symgrad.eager.weights import Weight
from symgrad.nn import initializers
from symgrad.nn.attention import MultiHeadAttention
from symgrad.nn.cells import GRUCell, LSTMCell
from symgrad.nn.containers import Dropout, Readout, Sequential, TimeDistributed
from symgrad.nn.convolution import (
    Conv2d,
    ConvNd,
    ConvTranspose2d,
    ConvTransposeNd,
)
from symgrad.nn.dense import Dense, Embedding, Maxout
from symgrad.nn.files import load_parameters, save_parameters
from symgrad.nn.module import Module
from symgrad.nn.normalisation import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from symgrad.nn.pooling import (
    AdaptiveAvgPool2d,
    AdaptiveAvgPoolNd,
    AdaptiveMaxPool2d,
    AdaptiveMaxPoolNd,
    AvgPool2d,
    AvgPoolNd,
    MaxPool2d,
    MaxPoolNd,
    MaxUnpoolNd,
)
from symgrad.nn.recurrent import LSTM, RNN
from symgrad.nn.scopes import clear_parameters, get_parameters, parameter_scope

__all__ = [
    "LSTM",
    "RNN",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPoolNd",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPoolNd",
    "AvgPool2d",
    "AvgPoolNd",
    "BatchNorm",
    "Conv2d",
    "ConvNd",
    "ConvTranspose2d",
    "ConvTransposeNd",
    "Dense",
    "Dropout",
    "Embedding",
    "GRUCell",
    "GroupNorm",
    "LSTMCell",
    "LayerNorm",
    "MaxPool2d",
    "MaxPoolNd",
    "MaxUnpoolNd",
    "Maxout",
    "Module",
    "MultiHeadAttention",
    "RMSNorm",
    "Readout",
    "Sequential",
    "TimeDistributed",
    "Weight",
    "clear_parameters",
    "get_parameters",
    "initializers",
    "load_parameters",
    "parameter_scope",
    "save_parameters",
]

_explain_module(globals())
