"""The models' ONNX files, which are fetched or exported once and then kept in the user's cache.

`python -m benchmarks.models.files [NAME...]` makes those that are missing, and prints their paths.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.models import MODELS, Model

FOLDER = platformdirs.user_cache_path("symgrad-models")


def path_of(model):
    return FOLDER / str(model) / f"{model}.onnx"


def onnx_file(model):
    """Makes it if need be. Its folder appears only when complete, external data included."""
    path = path_of(model)
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            draft = Path(scratch, str(model))
            draft.mkdir()
            make = _fetch if hasattr(model.module, "PUBLISHED") else _export
            with contextlib.redirect_stdout(sys.stderr):
                make(model, draft / path.name)
            draft.rename(path.parent)
    return path


def _fetch(model, path):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(*model.module.PUBLISHED), path)


def _export(model, path):
    import torch

    # The exporter would fix an axis whose length in the example is 1, as a default's may be.
    example = model.module.inputs(np.random.default_rng(0), **model.module.OTHER_SIZES)
    torch.onnx.export(
        model.in_torch(),
        tuple(map(torch.from_numpy, example.values())),
        path,
        input_names=list(example),
        output_names=["output"],
        dynamic_shapes=tuple(model.module.FREE_AXES[name] for name in example),
        optimize=not model.keeps_batch_norm,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(onnx_file(MODELS.get(name, Model(name))))
