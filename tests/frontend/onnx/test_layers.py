"""Neural-network operators, in the combinations that the standard's own tests leave out."""

import re
from itertools import product

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import symgrad as sg
from symgrad.testing import check_function
from tests.frontend.onnx.models import (
    assert_matches_onnxruntime,
    in_onnxruntime,
    normal,
    one_node,
    parsed,
)


def case(kind, *arrays, **options):
    """The arguments of `one_node`."""
    described = "-".join(f"{name}={value}" for name, value in options.items())
    return pytest.param(kind, arrays, options, id=f"{kind}-{described}".replace(" ", ""))


def cases(*listed):
    return pytest.mark.parametrize(("kind", "arrays", "options"), listed)


def floats(*numbers):
    return np.array(numbers, np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run(kind, *arrays, **options):
    model, arguments = one_node(kind, *arrays, **options)
    return sg.compile(sg.onnx.load(model).outputs, target="numpy")(**arguments)


def recurrent(kind, lengths=None, **options):
    """Four steps of a batch of three, with every optional input."""
    gates, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind], 1 + (options.get("direction") == BOTH)
    shapes = [(4, 3, 3), (count, 2 * gates, 3), (count, 2 * gates, 2), (count, 4 * gates)]
    shapes += [(count, 3, 2), (count, 3, 2), (count, 6)] if kind == "LSTM" else [(count, 3, 2)]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    arrays.insert(4, lengths and np.array(lengths, np.int32))
    return case(kind, *arrays, outputs=2 + (kind == "LSTM"), hidden_size=2, **options)


def resize(data=None, *, roi=None, scales=None, sizes=None, how="half_pixel", **options):
    given = [each and floats(*each) for each in (roi, scales)] + [sizes and np.array(sizes)]
    fixed = [at for at, each in enumerate(given, 1) if each is not None]
    data = IMAGES if data is None else data
    return case("Resize", data, *given, fixed=fixed, coordinate_transformation_mode=how, **options)


LINES, IMAGES, VOLUMES = normal(2, 4, 9), normal(2, 4, 7, 6), normal(1, 2, 5, 4, 6)
SMALL = normal(2, 2, 4, 3)
SAME, BOTH = ["SAME_UPPER", "SAME_LOWER"], "bidirectional"
STATISTICS = [normal(4, seed=1), normal(4, seed=2), normal(4, seed=3), floats(0.5, 1, 2, 3)]
REGIONS = floats([0.3, 1.2, 4.4, 5.1], [-3, -2.5, 3, 4], [2, 2, 2.4, 8], [4, 5, 1, 1])
OF_IMAGE = np.array([1, 0, 1, 0])
UNIT, STEP = np.float32(0.02), np.float32(3)

CONVOLUTIONS = [
    case("Conv", IMAGES, normal(6, 2, 3, 2), normal(6), group=2, pads=[2, 0, 1, 3], strides=[2, 3]),
    case("Conv", IMAGES, normal(4, 1, 2, 3), group=4, dilations=[3, 2], opset=7),
    case("Conv", LINES, normal(3, 4, 3), auto_pad="VALID", strides=[4]),
    case("Conv", VOLUMES, normal(3, 2, 2, 3, 1), pads=[1, 0, 2, 0, 1, 0]),
    *(case("Conv", IMAGES, normal(3, 4, 4, 1), auto_pad=pad, strides=[2, 2]) for pad in SAME),
    case("ConvTranspose", IMAGES, normal(4, 3, 3, 2), normal(6), group=2, pads=[2, 0, 1, 3]),
    case("ConvTranspose", LINES, normal(4, 2, 3), strides=[3], dilations=[2], output_padding=[2]),
    case("ConvTranspose", VOLUMES, normal(2, 1, 2, 3, 1), strides=[2, 1, 3], opset=7),
    case("ConvTranspose", LINES, normal(4, 2, 4), normal(2), strides=[2], output_shape=[17]),
    case("ConvTranspose", LINES, normal(4, 2, 4), normal(2), strides=[2], output_shape=[21]),
    *(case("ConvTranspose", LINES, normal(4, 2, 3), strides=[2], auto_pad=pad) for pad in SAME),
    case(
        "Col2Im", normal(2, 12, 12), [6, 5], [2, 3], fixed=[1, 2], pads=[1, 0, 0, 1], strides=[2, 1]
    ),
    case("Col2Im", normal(1, 4, 3), [8, 1], [2, 1], fixed=[1, 2], dilations=[3, 1], strides=[2, 1]),
    case(
        "DeformConv",
        *(SMALL, normal(4, 1, 2, 2), normal(2, 16, 2, 2, seed=1), normal(4), normal(2, 8, 2, 2)),
        group=2,
        offset_group=2,
        pads=[1, 0, 0, 1],
        strides=[2, 1],
        dilations=[1, 2],
    ),
]
WINDOWS = [
    (IMAGES, {"kernel_shape": [3, 2], "pads": [2, 0, 1, 1], "strides": [2, 3]}),
    (IMAGES, {"kernel_shape": [2, 3], "strides": [3, 2], "dilations": [2, 1], "ceil_mode": 1}),
    (LINES, {"kernel_shape": [2], "strides": [5], "pads": [1, 1], "ceil_mode": 1, "opset": 22}),
    (VOLUMES, {"kernel_shape": [2, 1, 3], "auto_pad": "VALID", "strides": [2, 1, 2]}),
    *((IMAGES, {"kernel_shape": [2, 3], "auto_pad": pad, "strides": [2, 2]}) for pad in SAME),
]
POOLS = [
    *(case("MaxPool", data, outputs=2, **window) for data, window in WINDOWS),
    *(case("AveragePool", data, **window) for data, window in WINDOWS),
    *(case("LpPool", data, p=3, **window) for data, window in WINDOWS),
    case("MaxPool", VOLUMES, outputs=2, kernel_shape=[2, 2, 3], storage_order=1),
    case("MaxPool", integers("int8", 1, 2, 5, 5), kernel_shape=[2, 2], pads=[1, 1, 1, 1]),
    case("AveragePool", IMAGES, count_include_pad=1, ceil_mode=1, **WINDOWS[0][1]),
    case("AveragePool", IMAGES, count_include_pad=1, opset=7, **WINDOWS[0][1]),
    case("AveragePool", IMAGES, count_include_pad=1, **WINDOWS[-1][1]),
    *(case(f"Global{kind}Pool", VOLUMES) for kind in ("Average", "Max")),
    case("GlobalLpPool", LINES, p=1),
    case("MaxUnpool", floats([[1, 2, 2], [3, 4, 5]]), [[[0, 2, 2], [4, 5, 7]]], kernel_shape=[2]),
]
NORMALISATIONS = [
    *(case("BatchNormalization", LINES, *STATISTICS, opset=opset) for opset in (7, 9, 15)),
    case("BatchNormalization", normal(3, 4), *STATISTICS, epsilon=0.1),
    case("BatchNormalization", LINES, *[abs(normal(4, 9))] * 4, spatial=0, opset=7),
    case("BatchNormalization", LINES, *STATISTICS, training_mode=1, momentum=0.7, outputs=3),
    case("InstanceNormalization", VOLUMES, normal(2), normal(2, seed=1), opset=7),
    case("GroupNormalization", LINES, *STATISTICS[:2], num_groups=2),
    case("LayerNormalization", LINES, normal(4, 9), axis=1, outputs=3),
    case("LayerNormalization", LINES, normal(9), normal(4, 1), axis=-2),
    case("RMSNormalization", LINES, normal(9), axis=1, opset=23),
    case("LpNormalization", LINES, axis=1, p=1, opset=7),
    *(case("LRN", SMALL, size=size, alpha=0.7, bias=2.0) for size in (1, 3, 7)),
    *(case("MeanVarianceNormalization", SMALL, opset=opset) for opset in (9, 13, 21)),
    *(case("Dropout", LINES, ratio=0.3, opset=opset) for opset in (7, 10)),
]
TRANSFORMATIONS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
RESIZES = [
    *(
        resize(how=how, mode=mode, **target)
        for how, mode in product(TRANSFORMATIONS.split(), ["nearest", "linear", "cubic"])
        for target in ({"scales": [1, 1, 1.7, 0.6]}, {"sizes": [2, 4, 1, 11]})
    ),
    *(
        resize(sizes=[2, 4, 14, 4], how="asymmetric", nearest_mode=rounding)
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ),
    *(
        resize(scales=[1, 1, 0.45, 1.5], mode=mode, antialias=1, exclude_outside=exclude)
        for mode, exclude in product(["linear", "cubic"], [0, 1])
    ),
    *(
        resize(
            roi=[-0.3, 0.1, 0.9, 1.4],
            sizes=[5, 4],
            axes=[2, 3],
            how="tf_crop_and_resize",
            mode=mode,
            extrapolation_value=7.0,
        )
        for mode in ("nearest", "linear", "cubic")
    ),
    resize(sizes=[9, 4], axes=[3, 2], keep_aspect_ratio_policy="not_smaller", mode="linear"),
    resize(normal(1, 1, 10, 10), scales=[1, 1, 0.7, 1.1], how="asymmetric", nearest_mode="floor"),
    resize(VOLUMES, scales=[1, 1, 2, 0.5, 1.5], mode="linear"),
    resize(integers("uint8", 1, 2, 3, 4), scales=[2, 1, 3, 2]),
    *(
        case(kind, IMAGES, floats(1, 1, *scales), fixed=[1], mode=mode, opset=opset)
        for mode in ("nearest", "linear")
        for kind, opset, scales in [("Upsample", 9, (2, 1.5)), ("Resize", 10, (0.6, 1.5))]
    ),
    case("Upsample", IMAGES, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
]
RECURRENT = [
    *(
        recurrent(kind, lengths, direction=direction)
        for kind in ("RNN", "GRU", "LSTM")
        for lengths, direction in [([4, 1, 3], BOTH), ([2, 0, 4], "reverse"), (None, "forward")]
    ),
    *(recurrent(kind, clip=0.6, opset=7) for kind in ("RNN", "GRU", "LSTM")),
    recurrent("GRU", [2, 4, 3], linear_before_reset=1),
    recurrent("LSTM", input_forget=1),
    recurrent("RNN", direction=BOTH, activations=["Relu", "Softsign"]),
    recurrent(
        "LSTM",
        direction=BOTH,
        activations=["HardSigmoid", "Elu", "Softplus", "Sigmoid", "ScaledTanh", "LeakyRelu"],
        activation_alpha=[0.3, 0.8, 1.2, 0.1],
        activation_beta=[0.4, 0.7],
    ),
]
SAMPLINGS = [
    *(
        case("GridSample", data, grid, mode=mode, padding_mode=padding, align_corners=aligned)
        for padding, aligned in product(["zeros", "border", "reflection"], [0, 1])
        for data, grid, modes in [
            (IMAGES, 2 * normal(2, 5, 3, 2), ["nearest", "linear", "cubic"]),
            (VOLUMES, normal(1, 2, 3, 2, 3), ["linear"]),
        ]
        for mode in modes
    ),
    case("GridSample", IMAGES, normal(2, 5, 3, 2), mode="bicubic", opset=16),
    *(
        case(
            "RoiAlign",
            IMAGES,
            REGIONS,
            OF_IMAGE,
            mode=mode,
            output_height=2,
            output_width=3,
            sampling_ratio=ratio,
            opset=opset,
        )
        for mode, ratio, opset in product(["avg", "max"], [0, 2], [10, 16])
    ),
    case("RoiAlign", IMAGES, REGIONS, OF_IMAGE, spatial_scale=0.5),
]
QUANTISED = [
    case("QuantizeLinear", LINES, UNIT, opset=10),
    case("QuantizeLinear", LINES, abs(normal(9)) / 50, integers("int8", 9), axis=-1),
    case(
        "QuantizeLinear",
        LINES,
        abs(normal(2, 4, 3)),
        integers("int16", 2, 4, 3),
        axis=2,
        block_size=4,
    ),
    case("DequantizeLinear", integers("uint8", 3, 4), normal(3), integers("uint8", 3), axis=0),
    case("DequantizeLinear", integers("int32", 3, 4), UNIT, opset=10),
    case(
        "MatMulInteger",
        integers("uint8", 2, 3, 40),
        integers("uint8", 40, 5),
        np.uint8(9),
        integers("uint8", 5),
    ),
    case(
        "ConvInteger",
        integers("uint8", 1, 4, 7),
        integers("uint8", 6, 2, 3),
        np.uint8(99),
        group=2,
        pads=[2, 1],
    ),
    case(
        "QLinearMatMul",
        *(integers("uint8", 3, 8), UNIT, np.uint8(120)),
        *(integers("uint8", 8, 4), abs(normal(4)), integers("uint8", 4), STEP, np.uint8(100)),
    ),
    case(
        "QLinearConv",
        *(integers("uint8", 1, 2, 5, 4), UNIT, np.uint8(120)),
        *(integers("uint8", 3, 2, 2, 3), abs(normal(3)), np.uint8(130), STEP, np.uint8(100)),
        np.array([-4000, 0, 9000], np.int32),
        auto_pad="SAME_LOWER",
    ),
]
SIGNALS = [
    case("DFT", normal(2, 7, 3, 2), opset=17),
    *(case("DFT", normal(2, 3, 7, 1), length, fixed=[1], onesided=1) for length in (4, 11)),
    case("DFT", normal(2, 6, 3, 2), 9, 1, fixed=[1, 2], inverse=1),
    *(case("DFT", normal(2, 4, 2), length, fixed=[1], inverse=1, onesided=1) for length in (6, 7)),
    case("STFT", normal(2, 20, 1), 3, normal(7), fixed=[1]),
    case("STFT", normal(1, 20, 2), 5, None, 8, fixed=[1, 3], onesided=0),
    case("STFT", normal(1, 20, 2), 5, None, 7, fixed=[1, 3]),
    case("STFT", normal(1, 40), 5, None, 16, fixed=[1, 3]),
    case("STFT", normal(3, 9), 2, normal(4), fixed=[1], onesided=0),
    case("STFT", normal(3, 2), 1, None, 2, fixed=[1, 3]),
    case("MelWeightMatrix", 20, 400, 16000, np.float32(60), np.float32(7600), fixed=range(5)),
]
FAMILIES = CONVOLUTIONS, POOLS, NORMALISATIONS, RESIZES, RECURRENT, SAMPLINGS, QUANTISED, SIGNALS
EVERY_CASE = [each for family in FAMILIES for each in family]


def first_of(*kinds):
    return [next(each for each in EVERY_CASE if each.values[0] == kind) for kind in kinds]


@cases(*EVERY_CASE)
def test_matches_onnxruntime(kind, arrays, options):
    assert_matches_onnxruntime(*one_node(kind, *arrays, **options))


def test_a_real_signal_may_lack_its_last_axis():
    frames = np.lib.stride_tricks.sliding_window_view(normal(1, 40), 20, axis=1)[:, ::5]
    spectra = np.fft.rfft(frames)
    (found,) = run("STFT", normal(1, 40), 5, None, 20, fixed=[1, 3])
    assert found.shape == (1, 5, 11, 2)
    np.testing.assert_allclose(found, np.stack([spectra.real, spectra.imag], -1), 1e-5, 1e-5)


@cases(
    *first_of("ConvTranspose", "DeformConv", "MaxPool", "GRU", "RoiAlign", "QLinearConv", "STFT")
)
def test_a_sample_matches_compiled(kind, arrays, options):
    assert_matches_onnxruntime(*one_node(kind, *arrays, **options), target="llvm")


@pytest.mark.exhaustive
@cases(*EVERY_CASE)
def test_everything_matches_compiled(kind, arrays, options):
    assert_matches_onnxruntime(*one_node(kind, *arrays, **options), target="llvm")


@cases(
    case("Conv", IMAGES, normal(3, 4, 2, 3), auto_pad="SAME_LOWER", dilations=[3, 2]),
    case("GridSample", LINES, normal(2, 5, 1), mode="cubic"),
    # onnxruntime runs this one, but mixes up the channels.
    case("Col2Im", normal(1, 4, 3), [8], [2], fixed=[1, 2], dilations=[3], strides=[2]),
)
def test_matches_the_reference_where_onnxruntime_has_no_kernel(kind, arrays, options):
    model, arguments = one_node(kind, *arrays, **options)
    (expected,) = ReferenceEvaluator(model).run(None, arguments)
    np.testing.assert_allclose(run(kind, *arrays, **options)[0], expected, 1e-5, 1e-5, strict=True)


@cases(
    *first_of("Conv", "ConvTranspose", "Col2Im", "DeformConv", "MaxPool", "AveragePool", "LpPool"),
    *first_of("GlobalMaxPool", "GlobalLpPool", "BatchNormalization", "InstanceNormalization"),
    *first_of("GroupNormalization", "LayerNormalization", "RMSNormalization", "LpNormalization"),
    *first_of("MeanVarianceNormalization", "RNN", "GRU", "LSTM", "DFT", "STFT", "Upsample"),
    case("BatchNormalization", LINES, *STATISTICS, training_mode=1, outputs=3),
    case("LRN", SMALL, size=2, alpha=0.7),
    case("MaxUnpool", floats([[1, 2, 3]]), [[[0, 2, 2]]], kernel_shape=[2]),
    case("DFT", normal(2, 4, 2), inverse=1, onesided=1),
    case("RoiAlign", SMALL, REGIONS / 2, OF_IMAGE, fixed=[1], output_height=2),
    case("GridSample", SMALL, normal(2, 2, 2, 2), padding_mode="reflection"),
    case("GridSample", SMALL, normal(2, 2, 2, 2), mode="cubic"),
    resize(SMALL, sizes=[2, 2, 7, 2], mode="cubic"),
)
@pytest.mark.sampled(2)
def test_gradients(kind, arrays, options):
    wide = [
        each.astype(float) if at not in options.get("fixed", ()) and is_float(each) else each
        for at, each in enumerate(arrays)
    ]
    model, arguments = one_node(kind, *wide, **options)
    check_function(
        [sg.sym.cast(each, "float64") for each in sg.onnx.load(model).outputs][
            : 2 if kind != "MaxPool" else 1
        ],
        values=arguments,
        grad_input_vars=[name for name, array in arguments.items() if array.dtype == float],
        only_targets=["numpy"],
        numerical_grads=True,
        numerical_grads_params={"max_elements": 12},
    )


def is_float(array):
    return getattr(array, "dtype", None) == np.float32


def test_group_normalization_of_opset_18_scales_each_group():
    scale, bias = floats(2, 3), floats(-1, 1)
    (old,) = run("GroupNormalization", LINES, scale, bias, num_groups=2, opset=18)
    (new,) = run("GroupNormalization", LINES, scale.repeat(2), bias.repeat(2), num_groups=2)
    np.testing.assert_array_equal(old, new)


def test_a_dilated_average_counts_the_cells_that_ceil_mode_adds():
    window = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1}
    (found,) = run("AveragePool", floats([[1, 2, 3, 4]]), count_include_pad=1, **window)
    np.testing.assert_array_equal(found, [[[2, 1.5]]])


def test_a_volume_is_deformed_along_each_axis():
    """No other runtime has three spatial axes. An offset that all taps share moves the data."""
    weight, shift = normal(2, 2, 4, 3, 5), (1, 0, 0.5)
    offsets = np.tile(floats(*shift), 60).reshape(1, 180, 1, 1, 1) * np.ones((2, 2, 2), np.float32)
    padded = np.pad(VOLUMES, [(0, 0), (0, 0), (0, 1), (0, 0), (0, 1)])[:, :, 1:]
    (expected,) = in_onnxruntime(
        *one_node("Conv", (padded[..., 1:] + padded[..., :-1]) / 2, weight)
    )
    np.testing.assert_allclose(run("DeformConv", VOLUMES, weight, offsets)[0], expected, 1e-5, 1e-5)


def test_an_even_lrn_window_reaches_forwards():
    (found,) = run("LRN", floats([1, 2, 3]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    np.testing.assert_allclose(found, [[1 / 5, 2 / 13, 3 / 9]], 1e-6)


def test_a_batch_first_layer_is_the_usual_one_transposed():
    kind, arrays, options = recurrent("LSTM", [4, 1, 3], direction=BOTH).values
    swapped = [x.swapaxes(0, 1) if at in (0, 5, 6) else x for at, x in enumerate(arrays)]
    y, *states = run(kind, *swapped, layout=1, **options)
    expected = in_onnxruntime(*one_node(kind, *arrays, **options))
    found = [np.moveaxis(y, 0, 2), *(each.swapaxes(0, 1) for each in states)]
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, 1e-5, 1e-5)


def test_nan_beyond_a_sequence_reaches_no_gradient():
    kind, (x, *rest), options = recurrent("LSTM", [4, 1, 3], direction=BOTH).values
    x = x.copy()
    x[1:, 1] = np.nan
    model, arguments = one_node(kind, x, *rest, fixed=[1, 2, 3], **options)
    loaded = sg.onnx.load(model)
    gradients = sg.grad(sg.sym.sum(loaded.outputs[0]), list(loaded.trainable.values()))
    found = sg.compile(gradients, target="numpy")(**arguments)
    assert len(found) == 3 and all(np.isfinite(each).all() and each.any() for each in found)


def test_a_grid_may_point_at_infinity():
    grid = floats([[[np.inf, -1], [-1e30, -1]]])
    for padding, expected in ("zeros", [0, 0]), ("border", [2, 1]):
        (found,) = run("GridSample", floats([[[1, 2]]]), grid, padding_mode=padding)
        np.testing.assert_array_equal(found.ravel(), expected)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (case("Conv", LINES, normal(2, 4, 3), kernel_shape=[2]), "kernel_shape is (2,)"),
        (case("Conv", LINES, normal(2, 4, 10)), "does not fit a padded length of 9"),
        (case("MaxPool", LINES, kernel_shape=[2], strides=[0]), "strides must be"),
        (case("ConvTranspose", LINES, normal(4, 1, 1), pads=[5, 4]), "leaves no output"),
        (case("Col2Im", normal(1, 4, 3), [8], [2], fixed=[1, 2]), "does not hold 7 blocks"),
        (case("GroupNormalization", LINES, *STATISTICS[:2], num_groups=3), "into 3 groups"),
        (case("Dropout", LINES, STEP, True, fixed=[1, 2]), "between 0 and 1"),
        (resize(scales=[1, 1, 0, 2]), "scales must be positive"),
        (resize(sizes=[3, 3]), "one for each of 4 axes"),
        (resize(scales=[1, 1, 2, 2], how="tf_crop_and_resize"), "roi must hold"),
        (recurrent("GRU", [1, 5, 2]), "sequence_lens must be from 0 to 4"),
        (recurrent("GRU", activations=["Tanh"]), "2 activations for each direction"),
        (recurrent("GRU", activations=["Tanh", "Mish"]), "'Mish' is not supported"),
        (case("RoiAlign", IMAGES, 9 * REGIONS, OF_IMAGE), "needs a sampling_ratio"),
        (case("QuantizeLinear", LINES, normal(3)), "the shape (3,), not (4,)"),
        (case("DFT", normal(1, 4, 2), onesided=1), "from real to complex"),
    ],
)
def test_what_is_impossible_is_refused(bad, reason):
    kind, arrays, options = bad.values
    with pytest.raises((ValueError, sg.GraphError), match=re.escape(reason)):
        run(kind, *arrays, **options)


@pytest.mark.parametrize("kind", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_negative_label_is_out_of_range(kind):
    model, arguments = one_node(kind, normal(2, 200), np.array([3, -100]))
    loaded = sg.onnx.load(model)
    with pytest.raises(IndexError, match="ignore_index"):
        sg.compile(loaded.outputs, target="numpy")(**arguments)


def test_an_exported_atan2_is_zero_at_the_origin():
    graph = """g (float[n] y, float[n] x) => (phase) {
        ratio = Div(y, x)  angle = Atan(ratio)  up = Add(angle, pi)  down = Sub(angle, pi)
        is_up = Greater(y, zero)  beyond = Where(is_up, up, down)
        is_left = Less(x, zero)  phase = Where(is_left, beyond, angle) }"""
    model = sg.onnx.load(parsed(graph, pi=np.float32(np.pi), zero=np.float32(0)))
    y, x = np.float32([[0, 1, 1, -1, -2, 0, np.nan], [0, 0, -1, -1, 1, 3, 0]])
    phase, angle = sg.compile([model["phase"], model["angle"]], target="numpy")(y=y, x=x)
    np.testing.assert_allclose(phase, np.arctan2(y, x), 1e-6)
    assert np.isnan(angle[0])


@pytest.mark.parametrize(("source", "to"), [("float16", 5), ("uint16", 10), ("float32", 6)])
def test_a_bit_cast_keeps_every_bit(source, to, target):
    x = np.random.default_rng(0).integers(0, 256, 1996, np.uint8).view(source)
    model, arguments = one_node("BitCast", x, opset=26, to=to)
    (y,) = sg.compile(sg.onnx.load(model).outputs, target=target)(**arguments)
    assert (y.dtype, y.tobytes()) == (onnx.helper.tensor_dtype_to_np_dtype(to), x.tobytes())


def test_a_multiplying_scatter_has_a_gradient_at_zero():
    updates = np.float32([0, 3, 0, 0, 2, 5])
    model, arguments = one_node(
        "ScatterElements", np.float32([2, 7, 4]), [0, 0, 1, 1, 2, 2], updates, reduction="mul"
    )
    loaded = sg.onnx.load(model)
    slopes = sg.grad(sg.sym.sum(loaded["y0"]), [loaded["x0"], loaded["x2"]])
    by_data, by_updates = sg.compile(slopes, target="numpy")(**arguments)
    assert (by_data.tolist(), by_updates.tolist()) == ([0, 0, 10], [6, 0, 0, 0, 20, 8])
