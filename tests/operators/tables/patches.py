import math

import numpy as np

from tests.operators.cases import ALL, NUMBERS, Case, Error
from tests.operators.tables.convolution import each_axis, margins, meetings, widths, window_counts


def layout(lengths, kernel_size, strides=1, padding=0, dilation=1, ceil_mode=False):
    """The window's sizes, the numbers of windows, and where each tap meets the data."""
    padding = widths(padding, lengths, kernel_size, strides, dilation)
    sizes, before = tuple(each_axis(kernel_size, len(lengths))), margins(padding, len(lengths))[0]
    counts = window_counts(lengths, sizes, strides, padding, dilation, ceil_mode)
    return sizes, counts, meetings(lengths, counts, sizes, strides, before, dilation)


def windows_of(x, kernel_size, **window):
    """(N, C, taps, *windows), with zeros for padding."""
    sizes, counts, taps = layout(x.shape[2:], kernel_size, **window)
    out = np.zeros((*x.shape[:2], math.prod(sizes), *counts), x.dtype)
    for index, (_, windows, elements) in enumerate(taps):
        out[:, :, index][windows] = x[elements]
    return out


def unfold(x, kernel_size, **window):
    found = windows_of(x, kernel_size, **window)
    return found.reshape(len(x), math.prod(found.shape[1:3]), math.prod(found.shape[3:]))


def fold(x, output_size, kernel_size, **window):
    sizes, counts, taps = layout(output_size, kernel_size, **window)
    x = x.reshape(len(x), x.shape[1] // math.prod(sizes), math.prod(sizes), *counts)
    out = np.zeros((*x.shape[:2], *output_size), x.dtype)
    for index, (_, windows, elements) in enumerate(taps):
        out[elements] += x[:, :, index][windows]
    return out


_WINDOW = {"kernel_size": 2, "strides": 2, "padding": [1, 2], "dilation": 2}

CASES = [
    Case("unfold", unfold, (2, 2, 3, 4), kernel_size=[2, 3], dtypes=ALL),
    Case("unfold", unfold, (1, 2, 5), **_WINDOW),
    Case("unfold", unfold, (0, 2, 3, 3), kernel_size=2),
    Case("fold", fold, (2, 12, 4), output_size=[3, 4], kernel_size=[2, 3], dtypes=NUMBERS),
    Case("fold", fold, (1, 4, 3), output_size=[5], **_WINDOW),
    Case("fold", fold, (0, 8, 4), output_size=[3, 3], kernel_size=2),
]

ERRORS = [
    Error("unfold", "at least one spatial axis", (2, 3), kernel_size=1),
    Error("unfold", "does not fit", (1, 1, 3), kernel_size=4),
    Error("fold", "does not hold 7 blocks", (1, 4, 3), output_size=[8], kernel_size=2),
    Error("fold", "does not hold 7 blocks", (1, 3, 7), output_size=[8], kernel_size=2),
]
