import numpy as np

from tests.operators.cases import ALL, NUMBERS, Case, Error, Input, mask


def each_axis(given, rank):
    return np.broadcast_to(given, rank)


def margins(padding, rank):
    return np.broadcast_to(
        np.reshape(padding, (2 if np.size(padding) == 2 * rank else 1, -1)), (2, rank)
    )


def window_counts(lengths, sizes, strides, padding, dilation=1, ceil_mode=False):
    spans = np.multiply(dilation, np.subtract(sizes, 1)) + 1
    slack = np.add(lengths, margins(padding, len(lengths)).sum(0)) - spans
    counts = (np.ceil if ceil_mode else np.floor)(slack / strides).astype(int) + 1
    starts_beyond = (counts - 1) * strides >= np.add(lengths, margins(padding, len(lengths))[0])
    return tuple(counts - starts_beyond * (ceil_mode == "clip"))


def widths(padding, lengths, sizes, strides, dilation=1):
    """The numbers that a word stands for."""
    if padding != "same":
        return 0 if padding == "valid" else padding
    spans = np.multiply(dilation, np.subtract(sizes, 1)) + 1
    counts = np.ceil(np.divide(lengths, strides)).astype(int)
    total = np.maximum((counts - 1) * strides + spans - lengths, 0)
    return (*total // 2, *total - total // 2)


def meetings(lengths, counts, sizes, strides, before, dilation):
    """For each tap: the windows in which it meets a real cell, and those cells."""
    rank = len(lengths)
    for tap in np.ndindex(*sizes):
        shifts = np.multiply(tap, dilation) - before
        cells = map(lambda n, s, d: np.arange(n) * s + d, counts, each_axis(strides, rank), shifts)
        cells = list(cells)
        real = [np.flatnonzero((at >= 0) & (at < n)) for at, n in zip(cells, lengths, strict=True)]
        yield tap, (..., *np.ix_(*real)), (..., *np.ix_(*map(np.take, cells, real)))


def full_weight(weight, groups):
    """A block-diagonal weight that does the same without groups."""
    outputs, inputs = weight.shape[0] // groups, weight.shape[1]
    whole = np.zeros((weight.shape[0], inputs * groups, *weight.shape[2:]), weight.dtype)
    for i in range(groups):
        rows = slice(i * outputs, (i + 1) * outputs)
        whole[rows, i * inputs : (i + 1) * inputs] = weight[rows]
    return whole


def convolve(x, weight, counts, strides, before, dilation, groups):
    out = np.zeros((len(x), len(weight), *counts), x.dtype)
    weight = full_weight(weight, groups)
    for tap, at, cells in meetings(
        x.shape[2:], counts, weight.shape[2:], strides, before, dilation
    ):
        out[at] += np.einsum("nc...,oc->no...", x[cells], weight[(..., *tap)])
    return out


def biased(out, bias):
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))


def conv_nd(
    x,
    w,
    bias=None,
    strides=1,
    padding=0,
    dilation=1,
    groups=1,
    ceil_mode=False,
    base_axis=1,
    padding_mode="zeros",
    **_,
):
    batch = x.shape[:base_axis]
    x = x.reshape(int(np.prod(batch)), *x.shape[base_axis:])
    padding = widths(padding, x.shape[2:], w.shape[2:], strides, dilation)
    if padding_mode != "zeros":
        mode = {"replicate": "edge", "circular": "wrap"}.get(padding_mode, padding_mode)
        x, padding = np.pad(x, [(0, 0), (0, 0), *margins(padding, x.ndim - 2).T], mode), 0
    counts = window_counts(x.shape[2:], w.shape[2:], strides, padding, dilation, ceil_mode)
    out = convolve(x, w, counts, strides, margins(padding, x.ndim - 2)[0], dilation, groups)
    return biased(out, bias).reshape(batch + out.shape[1:])


def conv_transpose_nd(
    x, w, bias=None, strides=1, padding=0, dilation=1, groups=1, output_size=None, **others
):
    if padding == "same":
        output_size = output_size or tuple(np.multiply(x.shape[2:], strides))
        padding = widths(padding, output_size, w.shape[2:], strides, dilation)
    counts, sizes, (before, after) = x.shape[2:], w.shape[2:], margins(padding, x.ndim - 2)
    reach = np.multiply(strides, np.subtract(counts, 1)) + dilation * (np.array(sizes) - 1) + 1
    lengths = output_size or reach - before - after + others.get("output_padding", 0)
    w = full_weight(w, groups)
    out = np.zeros((len(x), w.shape[1], *lengths), x.dtype)
    for tap, at, cells in meetings(lengths, counts, sizes, strides, before, dilation):
        out[cells] += np.einsum("no...,oc->nc...", x[at], w[(..., *tap)])
    return biased(out, bias)


def in_layouts(reference):
    def laid_out(x, w, *bias, layout="NCHW", kernel_layout="OIHW", out_layout=None, **attrs):
        x, w = np.einsum(f"{layout}->NCHW", x), np.einsum(f"{kernel_layout}->OIHW", w)
        if attrs.get("out_dtype") == "int32":
            x, w = x.astype(np.int32), w.astype(np.int32)
        return np.einsum(f"NCHW->{out_layout or layout}", reference(x, w, *bias, **attrs))

    return laid_out


conv2d, conv2d_transpose = in_layouts(conv_nd), in_layouts(conv_transpose_nd)


def correlate(x, w, sweeps, counts, groups):
    _, strides, dilation, before = np.transpose(sweeps)
    out = convolve(
        x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1), counts, strides, before, dilation, groups
    )
    return out.transpose(0, 2, 3, 1)


def correlate_adjoint(heads, w, sweeps, lengths, groups):
    sizes, strides, dilation, before = np.transpose(sweeps)
    heads = heads.transpose(0, 3, 1, 2)
    out = np.zeros((len(heads), w.shape[-2] * groups, *lengths), heads.dtype)
    for tap, at, cells in meetings(lengths, heads.shape[2:], sizes, strides, before, dilation):
        pairs = zip(np.split(heads[at], groups, 1), np.split(w[tap], groups, 1), strict=True)
        out[cells] += np.concatenate([np.einsum("nohw,co->nchw", *pair) for pair in pairs], 1)
    return out.transpose(0, 2, 3, 1)


def correlate_weight(x, heads, sweeps, groups):
    sizes, strides, dilation, before = np.transpose(sweeps)
    x, heads = x.transpose(0, 3, 1, 2), heads.transpose(0, 3, 1, 2)
    out = np.zeros((*sizes, x.shape[1] // groups, heads.shape[1]), x.dtype)
    for tap, at, cells in meetings(x.shape[2:], heads.shape[2:], sizes, strides, before, dilation):
        pairs = zip(np.split(x[cells], groups, 1), np.split(heads[at], groups, 1), strict=True)
        out[tap] = np.hstack([np.einsum("nchw,nohw->co", *pair) for pair in pairs])
    return out


def windows(x, first, sizes, strides, dilations):
    axes = range(first, first + len(sizes))
    spans = [d * (k - 1) + 1 for k, d in zip(sizes, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(axes))
    view = np.moveaxis(view, range(x.ndim, view.ndim), np.add(axes, len(sizes)))
    return view[tuple(slice(None, None, step) for step in (*[1] * first, *strides, *dilations))]


def overlap_add(base, patches, **window):
    total = base.flatten()
    np.add.at(total, windows(np.arange(base.size).reshape(base.shape), **window), patches)
    return total.reshape(base.shape)


def contract_sum(lhs, rhs, axes):
    return (lhs @ rhs).sum(axes, lhs.dtype, keepdims=True)


def _conv(x, w, *bias, operator="conv2d", **options):
    return Case(operator, globals()[operator], x, w, *bias, use_bias=bool(bias), **options)


def _deconv(*operands, **options):
    return _conv(*operands, operator="conv2d_transpose", **options)


def _nd(*operands, **options):
    return _conv(*operands, operator="conv_nd", **options)


def _deconv_nd(*operands, **options):
    return _conv(*operands, operator="conv_transpose_nd", **options)


_WINDOW = {"first": 1, "sizes": (2, 3), "strides": (2, 1), "dilations": (1, 2), "static": True}
_SWEEPS = {"sweeps": ((2, 2, 1, 1), (3, 1, 2, -1)), "groups": 2}
_BYTES = [Input(shape, (-128, 127), "int8") for shape in [(1, 3, 4, 4), (3, 3, 2, 2)]]

CASES = [
    Case("contiguous", np.copy, (3, 5), dtypes=ALL),
    Case("windows", windows, (2, 5, 7, 3), dtypes=ALL, **_WINDOW),
    Case("overlap_add", overlap_add, (2, 5, 7), (2, 2, 3, 2, 3), dtypes=NUMBERS, **_WINDOW),
    Case(
        "contract_sum",
        contract_sum,
        (2, 3, 7, 9),
        (2, 3, 9, 11),
        axes=(1,),
        dtypes=NUMBERS,
        static=True,
    ),
    Case("contract_sum", contract_sum, (0, 2, 3), (0, 3, 2), axes=(0,), static=True),
    Case("correlate", correlate, (1, 3, 7, 4), (2, 3, 2, 2), counts=(2, 3), **_SWEEPS),
    Case(
        "correlate_adjoint",
        correlate_adjoint,
        (1, 2, 3, 2),
        (2, 3, 2, 2),
        lengths=(3, 7),
        **_SWEEPS,
    ),
    Case(
        "correlate_adjoint",
        correlate_adjoint,
        (2, 2, 3, 2),
        (2, 3, 1, 2),
        lengths=(3, 7),
        **_SWEEPS,
    ),
    Case("correlate_weight", correlate_weight, (1, 3, 7, 4), (1, 2, 3, 2), **_SWEEPS),
    _conv((1, 4, 2, 9), (7, 4, 3, 3), (7,), padding=1, dtypes=NUMBERS),
    _conv(
        (2, 2, 5, 4), (3, 2, 3, 2), strides=(2, 3), padding=(1, 2), channels=3, kernel_size=(3, 2)
    ),
    _conv((1, 2, 5, 6), (2, 2, 2, 2), dilation=(2, 3), strides=(1, 2), padding=(0, 1, 2, 0)),
    _conv((1, 4, 3, 4), (6, 2, 2, 2), (6,), groups=2, strides=2, ceil_mode=True),
    _conv((1, 3, 4, 3), (3, 1, 3, 2), (3,), groups=3, padding=1),
    _conv((2, 3, 3, 3), (2, 3, 1, 1), strides=2, padding=1),
    _conv((3, 2, 2, 2), (3, 2, 2, 2)),
    _conv((1, 3, 4, 2), (2, 3, 2, 3), (3,), layout="NHWC", kernel_layout="HWIO", out_layout="NCHW"),
    _conv((1, 3, 3, 2), (2, 2, 4, 1), layout="NHWC", kernel_layout="HWOI", groups=2),
    _conv(*_BYTES, Input((3,), dtype="int32"), out_dtype="int32", dtypes=["int8"]),
    _conv((1, 2, 3, 3), (2, 2, 2, 2), out_dtype="float64", gives="float64", dtypes=["float32"]),
    _conv((0, 2, 3, 3), (2, 2, 2, 2), (2,)),
    _conv((1, 0, 3, 3), (2, 0, 2, 2), (2,)),
    _nd((2, 3, 9), (2, 3, 3), (2,), strides=2, padding=1, dtypes=NUMBERS),
    _nd((1, 2, 3, 2, 3), (2, 2, 2, 1, 2), strides=(1, 2, 1), padding=(1, 0, 0)),
    _nd((2, 7), (3, 2, 2), (3,), dilation=3, base_axis=0),
    _nd((2, 2, 2, 4), (3, 2, 2), (3,), base_axis=2, strides=3, ceil_mode=True),
    _nd((1, 2, 1), (2, 2, 1), strides=3, padding=2),
    _deconv(
        (1, 3, 2, 4),
        (3, 2, 3, 3),
        (2,),
        strides=2,
        padding=1,
        output_padding=(1, 0),
        dtypes=NUMBERS,
    ),
    _deconv((1, 4, 2, 3), (4, 1, 2, 2), (2,), groups=2, dilation=2, strides=(1, 3)),
    _deconv((1, 2, 3, 3), (2, 2, 3, 3), strides=2, padding=1, output_size=(4, 6)),
    _deconv((2, 2, 3, 2), (2, 1, 3, 2), (3,), layout="NHWC", kernel_layout="HWIO", strides=2),
    _deconv(*_BYTES, out_dtype="int32", dtypes=["int8"]),
    _deconv((0, 2, 2, 2), (2, 3, 2, 2), (3,), strides=2),
    _deconv_nd((2, 2, 5), (2, 3, 4), (3,), strides=3, padding=4),
    _deconv_nd((1, 2, 2, 1, 2), (2, 1, 2, 2, 1), groups=2, strides=2, output_size=(5, 2, 3)),
    Case("conv_nd", conv_nd, (1, 2, 5), (2, 2, 4), (2,), padding="same", dilation=2),
    Case("conv_nd", conv_nd, (1, 1, 5, 6), (2, 1, 3, 4), (2,), padding="same", strides=(2, 3)),
    Case("conv_nd", conv_nd, (1, 1, 6), (2, 1, 1), (2,), padding="same", strides=4),
    Case("conv_nd", conv_nd, (1, 2, 4), (1, 2, 3), (1,), padding="valid"),
    Case("conv_nd", conv_nd, (2, 1, 4), (2, 1, 3), (2,), padding=2, padding_mode="circular"),
    Case(
        "conv_nd",
        conv_nd,
        (1, 1, 5),
        (2, 1, 3),
        (2,),
        padding="same",
        strides=2,
        padding_mode="replicate",
    ),
    Case(
        "conv2d",
        conv2d,
        (1, 3, 4, 2),
        (1, 2, 3, 2),
        (1,),
        padding="same",
        padding_mode="reflect",
        layout="NHWC",
    ),
    Case(
        "conv_transpose_nd",
        conv_transpose_nd,
        (1, 2, 3, 2),
        (2, 1, 5, 2),
        (1,),
        padding="same",
        strides=(2, 3),
    ),
    Case(
        "conv_transpose_nd",
        conv_transpose_nd,
        (1, 1, 3),
        (1, 2, 3),
        (2,),
        padding="same",
        strides=2,
        output_size=(5,),
    ),
]

_IMAGE, _KERNEL = (1, 4, 5, 5), (2, 4, 3, 3)

ERRORS = [
    Error("conv_nd", "expected one of 'same', 'valid'", (1, 1, 4), (1, 1, 3), padding="full"),
    Error("conv_nd", "takes no ceil_mode", (1, 1, 4), (1, 1, 3), padding="same", ceil_mode=True),
    Error("conv_nd", "bad padding_mode", (1, 1, 4), (1, 1, 3), padding_mode="mirror"),
    Error(
        "conv2d_transpose",
        "takes no output_padding",
        (1, 1, 4, 4),
        (1, 1, 3, 3),
        strides=2,
        padding="same",
        output_padding=1,
    ),
    Error("conv2d", "lengths 3 and 4 must be equal", (1, 3, 5, 5), _KERNEL),
    Error("conv2d", "must be equal", _IMAGE, _KERNEL, (3,)),
    Error("conv2d", "must be equal", _IMAGE, _KERNEL, kernel_size=2),
    Error("conv2d", "4 channels do not split into 3 groups", _IMAGE, channels=3, groups=3),
    Error("conv2d", "groups must be positive", _IMAGE, _KERNEL, groups=0),
    Error("conv2d", "spans 7 does not fit a padded length of 5", _IMAGE, _KERNEL, dilation=3),
    Error("conv2d", "bad strides: 0 must be at least 1", _IMAGE, _KERNEL, strides=0),
    Error("conv2d", "bad padding: -1 must be at least 0", _IMAGE, _KERNEL, padding=-1),
    Error("conv2d", "does not suit 2 spatial axes", _IMAGE, _KERNEL, strides=(1, 1, 1)),
    Error("conv2d", "layout NCHW has 4 axes, not 3", (4, 5, 5), _KERNEL),
    Error("conv2d", "the kernel is empty", _IMAGE, (2, 4, 0, 3)),
    Error("conv2d", "bad layout", _IMAGE, _KERNEL, layout="CHWN"),
    Error("conv2d", "needs numbers, not bool", _IMAGE, _KERNEL, out_dtype="bool"),
    Error("conv_nd", "needs numbers, not bool", mask(*_IMAGE), mask(*_KERNEL), use_bias=False),
    Error("conv_nd", "at least one spatial axis", (2, 3), channels=2, kernel_size=1),
    Error("conv_nd", "base_axis must not be negative", _IMAGE, _KERNEL, base_axis=-1),
    Error("conv2d_transpose", "less than the stride", _IMAGE, (4, 2, 3, 3), output_padding=1),
    Error("conv2d_transpose", "not both", _IMAGE, (4, 2, 3, 3), output_padding=1, output_size=7),
    Error("conv_transpose_nd", "does not map back", _IMAGE, (4, 2, 3, 3), output_size=8),
    Error("conv_transpose_nd", "leave no output", _IMAGE, (4, 2, 3, 3), padding=4),
    Error("windows", "larger than its input", (3,), first=0, sizes=4, strides=1, dilations=1),
]
