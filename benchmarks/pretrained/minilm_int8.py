"""MiniLM's inference from its published 8-bit file, by default on 8 padded texts of 128 tokens."""

from benchmarks.models import Model
from benchmarks.pretrained.minilm import problem

__all__ = ["problem"]

MODEL = Model("minilm_int8")
REQUIRED = 1
NOT_RUN = dict.fromkeys(("torch", "torch.compile"), "it does not read ONNX files")
# Every layer rounds its input to 8 bits, which magnifies a last bit: onnxruntime's results move by
# a tenth of their mean size when its own graph optimisations are turned off.
TOLERANCE = 0.2
