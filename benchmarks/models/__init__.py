"""Pretrained models from Hugging Face, each as an ONNX file and as a torch module.

`python -m benchmarks.models` checks symgrad's import of them. Each model is a folder:

- `__init__.py` has its `REPOSITORY`, and `inputs(rng, **sizes)`, which gives every size a default
  and returns random arguments by name. `OTHER_SIZES` differ from the defaults on every free axis.
  Either `PUBLISHED` is the repository and path of an ONNX file, or `FREE_AXES` names each input's
  free axes for torch's exporter.
- `in_torch.py` has `load()`, which returns a module in evaluation mode. That takes the arguments
  by position, and returns the one tensor that the file computes.

Each `with_` module is a contender. Its `source(model)` runs before the clock starts. From that,
`predictor(source)` and `tuning_step(source, tuning)` build functions of a dict of NumPy arrays.
"""

from importlib import import_module
from typing import NamedTuple


class Model(NamedTuple):
    folder: str
    keeps_batch_norm: bool = False  # the exporter folds it into the convolutions by default

    def __str__(self):
        return self.folder + "_bn" * self.keeps_batch_norm

    @property
    def module(self):
        return import_module(f"{__name__}.{self.folder}")

    def in_torch(self):
        return import_module(f"{__name__}.{self.folder}.in_torch").load()


MODELS = {
    str(model): model
    for model in (
        Model("minilm"),
        Model("resnet18"),
        Model("resnet18", keeps_batch_norm=True),
        Model("distilgpt2"),
        Model("dinov2"),
    )
}
