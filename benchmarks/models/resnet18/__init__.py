"""A residual convolutional network that tells ImageNet's 1000 classes apart."""

from benchmarks.data import normal

REPOSITORY = "timm/resnet18.a1_in1k"
FREE_AXES = {"images": {0: "batch", 2: "height", 3: "width"}}
OTHER_SIZES = {"batch": 3, "height": 97, "width": 131}
WIDTHS, CLASSES = (64, 128, 256, 512), 1000


def inputs(rng, batch=1, height=224, width=224):
    return {"images": normal(rng, batch, 3, height, width)}
