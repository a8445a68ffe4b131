"""symgrad, on the ONNX file as it is."""

import symgrad as sg
from benchmarks.models.files import path_of
from symgrad import optim, sym
from symgrad.onnx import load

source = path_of


def predictor(path):
    predict = sg.compile(load(path).outputs)
    return lambda batch: predict(**batch)[0]


def tuning_step(path, tuning):
    encoder = load(path)
    mask = sym.expand_dims(sym.cast(encoder.inputs["attention_mask"], "float32"), axis=2)
    mean = sym.sum(encoder.outputs[0] * mask, axis=1) / sym.sum(mask, axis=1)
    weight, bias = (sym.Variable(name, init=value) for name, value in tuning.head.items())
    loss = sym.softmax_cross_entropy(mean @ weight + bias, sym.Variable("labels", dtype="int64"))
    step = sg.compile(loss, updates=optim.Adam(*tuning.optimizer).updates(loss))
    return lambda batch: float(step(**batch))
