"""ViT classifies images, by default with 4 layers of width 192 on 16 images of 64 patches."""

from benchmarks.data import labels, normal
from benchmarks.pytorch.support import Training


def images(rng, batch, size):
    return [
        {
            "pixel_values": normal(rng, batch, 3, size, size),
            "labels": labels(rng, batch, classes=10),
        }
        for _ in range(2)
    ]


def problem(rng, batch=16, size=64, width=192, layers=4):
    config = {
        "image_size": size,
        "patch_size": 8,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 64,
        "num_labels": 10,
        "problem_type": "single_label_classification",
    }
    return Training("ViTForImageClassification", config, images(rng, batch, size))
