"""The table of all converters, which is filled on first use to keep `import symgrad` quick."""

import functools
from collections.abc import Mapping

from symgrad.onnx.ops.registry import CONVERTERS, Converter


@functools.cache
def converters() -> Mapping[str, Converter]:
    """The converter of every supported ONNX operator, by name."""
    from symgrad.onnx.ops import (  # noqa: F401  (they register the converters)
        activations,
        control,
        convolution,
        elementwise,
        indexing,
        losses,
        microsoft_attention,
        microsoft_layers,
        microsoft_quantisation,
        normalisation,
        pooling,
        products,
        quantisation,
        randomness,
        recurrent,
        reductions,
        resizing,
        sampling,
        selection,
        sequences,
        shapes,
        signals,
        suppression,
    )

    return CONVERTERS
