"""ResNet-18 classifies images, by default 16 of 64 x 64."""

from benchmarks.pytorch.support import Training
from benchmarks.pytorch.torch_vit import images


def problem(rng, batch=16, size=64):
    config = {
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
        "num_labels": 10,
        "problem_type": "single_label_classification",
    }
    return Training("ResNetForImageClassification", config, images(rng, batch, size), "SGD")
