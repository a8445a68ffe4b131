"""A vision transformer, which resizes its position embeddings to fit each image."""

from benchmarks.data import normal

REPOSITORY = "facebook/dinov2-small"
FREE_AXES = {"images": {0: "batch", 2: "height", 3: "width"}}
OTHER_SIZES = {"batch": 2, "height": 98, "width": 154}


def inputs(rng, batch=1, height=224, width=224):
    return {"images": normal(rng, batch, 3, height, width)}
