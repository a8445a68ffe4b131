"""The operators of the domain com.microsoft, against onnxruntime, which defines them."""

from itertools import product

import numpy as np
import onnx
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.onnx.ops.catalogue import converters
from tests.frontend.onnx.models import (
    MICROSOFT,
    assert_matches_onnxruntime,
    in_onnxruntime,
    normal,
    one_node,
    parsed,
)
from tests.lengths import watching_compiles

SEEDS = iter(range(10**6))


def floats(*shape):
    return normal(*shape, seed=next(SEEDS))


def whole(dtype, low, high, *shape):
    return np.random.default_rng(next(SEEDS)).integers(low, high, shape).astype(dtype)


def bytes_(*shape):
    return whole("uint8", 0, 256, *shape)


def steps(*shape):
    return np.asarray(abs(floats(*shape)) / 100 + np.float32(0.01))


def case(kind, *arrays, **options):
    return pytest.param(kind, arrays, {"domain": MICROSOFT} | options, id=kind)


X, ROW = floats(2, 3, 16), floats(16)
ANGLES = floats(12, 4)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)
IDS, ONES = whole("int32", 0, 5, 2, 3), np.int32([[1, 1, 1], [1, 1, 0]])
TABLES = floats(5, 16), floats(6, 16)

LAYERS = [
    case("Gelu", X),
    case("BiasGelu", X, ROW),
    *(case("FastGelu", X, bias) for bias in (None, ROW)),
    *(case("QuickGelu", X, **options) for options in ({}, {"alpha": 1.0})),
    case("SimplifiedLayerNormalization", X, ROW, domain="", outputs=2, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, floats(3, 16), domain="", axis=1),
    case("LayerNormalization", X, ROW, ROW, domain="", opset=11),
    case("SkipLayerNormalization", X, floats(2, 3, 16), ROW, floats(16), floats(16), epsilon=0.1),
    case("SkipLayerNormalization", X, floats(3, 16), ROW),
    case("SkipSimplifiedLayerNormalization", X, floats(2, 3, 16), ROW, floats(16), epsilon=0.1),
    case("EmbedLayerNormalization", IDS, IDS % 2, *TABLES, floats(2, 16), ROW, ROW, ONES,
         outputs=3),
    case("EmbedLayerNormalization", IDS, None, *TABLES, None, ROW, ROW, None, IDS[:1], outputs=2),
    *(
        case("FusedMatMul", floats(3, 3, 3), floats(3, 3, 3), alpha=0.5, **{flag: 1})
        for flag in ("transA", "transB", "transBatchA", "transBatchB")
    ),
    case("FusedMatMul", floats(4, 2, 5, 3), floats(2, 5, 4, 6), transA=1, transBatchA=1),
    case("TransposeMatMul", X, floats(5, 16), transB=1),
    case("FusedGemm", X[0], floats(5, 16), floats(5), transB=1, activation="Relu"),
    case("FusedGemm", X[0], floats(16, 5), activation="LeakyRelu", activation_alpha=0.3),
    *(
        case("FusedConv", floats(1, 2, 4, 4), floats(3, 2, 3, 3), floats(3), floats(1, 3, 4, 4),
             pads=[1] * 4, activation=name, **({"activation_params": given} if given else {}))
        for name, given in [
            *(("Relu", []), ("Tanh", []), ("Sigmoid", []), ("LeakyRelu", [0.2])),
            *(("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4])),
        ]
    ),
]  # fmt: skip

PROJECTION = floats(16, 48) / 4, floats(48)
MASKS = (
    None,
    np.int32([3, 2]),
    np.int32([3, 2, 1, 0]),
    ONES,
    whole("int32", 0, 2, 2, 3, 3) | np.eye(3, dtype="int32"),
)
PAST, LONGER = floats(2, 2, 2, 4, 8), np.int32([[0, 1, 1, 1, 1, 1, 1], [1] * 7])


def grouped(new, held, ends, *more, packed=False, **options):
    """Two rows, with 4 query heads and 2 key heads of 16 features."""
    given = [floats(2, new, 64), floats(2, new, 32), floats(2, new, 32)]
    given = [np.concatenate(given, 2), None, None] if packed else given
    given += [None] * 2 if held is None else [floats(2, 2, held, 16), floats(2, 2, held, 16)]
    lengths = np.int32(ends) - 1, np.int32(max(ends))
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return case("GroupQueryAttention", *given, *lengths, *more, **heads, **options)


WIDE = np.cos(WIDE_ANGLES := floats(12, 8)), np.sin(WIDE_ANGLES)
ATTENTION = [
    *(
        case("Attention", X, *PROJECTION, mask, num_heads=2, unidirectional=causal)
        for mask, causal in product(MASKS, (0, 1))
        if not (causal and mask is MASKS[2])
    ),
    case("Attention", X, *PROJECTION, LONGER, PAST, num_heads=2, unidirectional=1, outputs=2),
    case("Attention", X, *PROJECTION, ONES, None, floats(1, 2, 3, 3), num_heads=2, scale=0.2,
         mask_filter_value=-2.0),
    case("Attention", X, *PROJECTION, num_heads=2, qkv_hidden_sizes=[12, 12, 24]),
    *(
        case("QAttention", bytes_(2, 3, 16), bytes_(16, 48), floats(48), steps(), steps(*shape) / 9,
             LONGER, np.uint8(120), bytes_(*shape), PAST, num_heads=2, unidirectional=1, outputs=2)
        for shape in [(), (48,)]
    ),
    *(
        case("MultiHeadAttention", X, floats(2, 3, 16), floats(2, 3, 8), floats(40), mask,
             num_heads=2)
        for mask in (None, MASKS[1], ONES)
    ),
    case("MultiHeadAttention", X, floats(2, 2, 5, 8), floats(2, 2, 5, 8), floats(48), num_heads=2),
    case("MultiHeadAttention", X[:, :1], X, X, num_heads=2, unidirectional=1),
    case("MultiHeadAttention", X, floats(2, 3, 16), floats(2, 3, 16), None, LONGER,
         floats(2, 1, 3, 7), *PAST, num_heads=2, unidirectional=1, outputs=3),
    grouped(3, None, [3, 3]),
    grouped(3, 0, [3, 2], *WIDE, do_rotary=1),
    grouped(1, 4, [5, 3], *WIDE, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped(1, 9, [4, 6], scale=0.1),
    grouped(5, 0, [5, 5], local_window_size=2),
    grouped(1, 4, [5, 5], *WIDE, np.int64([[7], [2]]), floats(2, 1, 1, 5), do_rotary=1),
    grouped(3, 0, [3, 3], *WIDE, np.int64([[7, 8, 9]] * 2), do_rotary=1),
    *(
        case("RotaryEmbedding", data, positions, COS, SIN, interleaved=interleaved)
        for data, interleaved in [(X, 0), (floats(2, 4, 3, 8), 1)]
        for positions in (np.int64([5]), IDS.astype("int64"))
    ),
    case("RotaryEmbedding", floats(2, 3, 32), np.int64([1]), COS, SIN, num_heads=2,
         rotary_embedding_dim=8),
]  # fmt: skip


def n_bits(bits, length, zero_points, **options):
    blocks = -(-length // 16)
    zeros = {
        "packed": bytes_(5, -(-blocks * bits // 8)),
        "floats": floats(5 * blocks) + 8,
        "": None,
    }
    weight = bytes_(5, blocks, 2 * bits), steps(5 * blocks), zeros[zero_points], None, floats(5)
    sizes = {"K": length, "N": 5, "bits": bits, "block_size": 16}
    return case("MatMulNBits", floats(2, 3, length), *weight, **sizes, **options)


def quantised(*shape):
    return bytes_(*shape), steps() * 2, np.uint8(120)


RESULT = np.float32(0.05), np.uint8(100)
QUANTISED = [
    *(n_bits(bits, 48, zeros) for bits in (2, 4, 8) for zeros in ("", "packed")),
    n_bits(4, 40, "floats"),
    n_bits(4, 40, "packed", accuracy_level=1),
    *(
        case("GatherBlockQuantized", bytes_(5, 4 * bits), IDS, steps(5, 2), zeros, bits=bits,
             block_size=16)
        for bits, zeros in [(4, None), (4, bytes_(5, 1)), (8, None), (8, bytes_(5, 2))]
    ),
    case("DynamicQuantizeMatMul", X, bytes_(16, 5), steps(5), bytes_(5), floats(5)),
    case("DynamicQuantizeMatMul", abs(X), whole("int8", -60, 60, 16, 5), steps(1)),
    case("DynamicQuantizeMatMul", 0 * X, bytes_(16, 5), steps()),
    case("MatMulIntegerToFloat", bytes_(2, 3, 16), bytes_(16, 5), steps(), steps(5), np.uint8(9),
         bytes_(5), floats(5)),
    case("QGemm", *quantised(3, 16), bytes_(5, 16), steps(5), bytes_(5),
         whole("int32", -999, 999, 5), transB=1, alpha=0.5),
    case("QGemm", *quantised(16, 3), *quantised(16, 5), None, np.float32(0.5), RESULT[1], transA=1),
    case("QuantizeLinear", X, steps(), np.int16(3)),
    case("DequantizeLinear", *quantised(3, 4)),
    *(case(f"QLinear{kind}", *quantised(3, 4), *quantised(4), *RESULT) for kind in ("Add", "Mul")),
    case("QLinearAdd", *(x for _ in "ab" for x in (whole("int8", -99, 99, 9), steps(), np.int8(3))),
         steps()),
    case("QLinearWhere", floats(3, 4) > 0, *quantised(3, 4), *quantised(3, 4), *RESULT),
    case("QLinearConcat", *RESULT, *quantised(3, 4), *quantised(3, 2), axis=1),
    case("QLinearSigmoid", *quantised(3, 4), np.float32(1 / 256), np.uint8(0)),
    case("QLinearLeakyRelu", *quantised(3, 4), *RESULT, alpha=0.3),
    *(
        case("QLinearGlobalAveragePool", *quantised(2, 3, 4, 5), *RESULT, channels_last=last)
        for last in (0, 1)
    ),
    case("QLinearAveragePool", *quantised(2, 3, 5, 5), *RESULT, kernel_shape=[3, 3], pads=[1] * 4),
]  # fmt: skip
CASES = LAYERS + ATTENTION + QUANTISED


@pytest.mark.parametrize(("kind", "arrays", "options"), CASES)
def test_the_results_are_onnxruntimes(kind, arrays, options):
    assert_matches_onnxruntime(*one_node(kind, *arrays, **options), tolerance=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("kind", "arrays", "options"), CASES)
def test_compiled(kind, arrays, options):
    assert_matches_onnxruntime(*one_node(kind, *arrays, **options), target="llvm", tolerance=1e-4)


@pytest.mark.parametrize("opset", [11, 13])
def test_a_quantised_softmax(opset):
    operands = *quantised(2, 3, 4), np.float32(1 / 256), np.uint8(0)
    model, arguments = one_node("QLinearSoftmax", *operands, domain=MICROSOFT, axis=1)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_matches_onnxruntime(model, arguments)


def test_every_operator_has_a_case():
    tested = {f"{MICROSOFT}.{each.id}" for each in CASES} | {f"{MICROSOFT}.QLinearSoftmax"}
    assert {kind for kind in converters() if kind.startswith(MICROSOFT)} <= tested


def test_what_is_unsupported_is_listed_by_name():
    graph = """g (float[2] x) => (y) {
        a = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1, softcap = 30.0> (
            x, x, x, x, x, x, x, "", "", "", "", x)
        b = com.microsoft.MatMulNBits <K = 1, N = 1, bits = 3, block_size = 16> (x, x, x)
        y = com.microsoft.MoE(a, b) }"""
    with pytest.raises(sg.InputError) as refusal:
        sg.onnx.load(parsed(graph))
    assert str(refusal.value).split("\n  ")[1:] == [
        "com.microsoft.GroupQueryAttention with softcap=30.0",
        "com.microsoft.GroupQueryAttention with the input 'head_sink'",
        "com.microsoft.MatMulNBits with bits=3",
        "com.microsoft.MoE",
    ]


def decoder():
    """One layer as onnxruntime-genai writes it, with the lengths that it works out from a mask."""
    graph = """g (float[b, t, 32] x, int64[b, total] mask, float[b, 1, past, 16] keys,
                  float[b, 1, past, 16] values) => (y, new_keys, new_values) {
        counts = ReduceSum(mask, ones)  last = Sub(counts, ones)  seqlens = Cast <to = 6> (last)
        shape = Shape(mask)  length = Gather(shape, one)  total_length = Cast <to = 6> (length)
        n = SimplifiedLayerNormalization(x, gain)
        qkv = com.microsoft.MatMulNBits <K = 32, N = 64, block_size = 16> (n, packed, scales)
        a, new_keys, new_values = com.microsoft.GroupQueryAttention <
            num_heads = 2, kv_num_heads = 1, do_rotary = 1
        > (qkv, "", "", keys, values, seqlens, total_length, cos, sin)
        z, "", "", total = com.microsoft.SkipSimplifiedLayerNormalization(a, x, gain)
        y = Add(z, total) }"""
    weights = {"gain": floats(32), "packed": bytes_(64, 2, 8), "scales": steps(128) * 3}
    return parsed(graph, ones=[1], one=1, cos=WIDE[0], sin=WIDE[1], **weights)


def decoding(past, new=1):
    cache = {name: floats(1, 1, past, 16) for name in ("keys", "values")}
    return {"x": floats(1, new, 32), "mask": np.ones((1, past + new), "int64"), **cache}


def test_a_growing_cache_compiles_once():
    with watching_compiles() as seen:
        calls = map(decoding, range(3, 9))
        assert_matches_onnxruntime(decoder(), *calls, target="llvm", tolerance=1e-4)
    assert len(seen) == 1


def test_a_prompt_may_follow_a_cache():
    assert_matches_onnxruntime(decoder(), decoding(0, 4), decoding(4, 3), tolerance=1e-4)


def test_a_length_beyond_the_cache_is_an_error():
    with pytest.raises(ValueError, match="seqlens_k must lie within"):
        call = decoding(3) | {"mask": np.ones((1, 9), "int64")}
        sg.compile(sg.onnx.load(decoder()).outputs, target="numpy")(**call)


@pytest.mark.exhaustive
def test_an_optimised_encoder_trains_and_is_written_in_standard_operators(tmp_path):
    graph = """g (float[b, t, 16] x, int32[b] lengths) => (y) {
        a = com.microsoft.Attention <num_heads = 2> (x, w, bias, lengths)
        n = com.microsoft.SkipLayerNormalization(a, x, gain)
        y = com.microsoft.BiasGelu(n, gain) }"""
    source = parsed(graph, w=PROJECTION[0], bias=PROJECTION[1], gain=ROW)
    model, call = sg.onnx.load(source), {"x": X, "lengths": np.int32([3, 2])}
    assert model.trainable.keys() == ["w", "bias", "gain"]
    assert model["y"].dtype == "float32"
    slope = sg.compile(sg.grad(sym.sum(model["y"]), model["w"]), target="numpy")(**call)

    def total(step):
        moved = parsed(graph, w=PROJECTION[0] + step * slope, bias=PROJECTION[1], gain=ROW)
        return in_onnxruntime(moved, call)[0].sum(dtype=float)

    step = np.float32(0.01 / np.linalg.norm(slope))
    np.testing.assert_allclose((total(step) - total(-step)) / 2 / step, np.sum(slope**2), 1e-2)

    sg.onnx.save(tmp_path / "plain.onnx", model)
    plain = onnx.load(tmp_path / "plain.onnx")
    assert not any(node.domain for node in plain.graph.node)
    np.testing.assert_allclose(
        in_onnxruntime(plain, call), in_onnxruntime(source, call), 1e-4, 1e-5
    )


@pytest.mark.parametrize(
    ("kind", "arrays", "options"), list({each.id: each for each in LAYERS + ATTENTION}.values())
)
def test_float16_stays_float16(kind, arrays, options):
    def halved(x):
        return x.astype("float16") if x is not None and x.dtype == "float32" else x

    model, arguments = one_node(kind, *map(halved, arrays), **options)
    found = sg.compile(sg.onnx.load(model).outputs, target="numpy")(**arguments)[0]
    expected = in_onnxruntime(*one_node(kind, *arrays, **options))[0]
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, expected, 0.02, 0.02)
