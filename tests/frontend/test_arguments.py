"""Whatever a user passes is either converted or refused by name."""

import array
import pickle
from fractions import Fraction

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym

DATA = np.arange(6, dtype="float32").reshape(2, 3)


class Subclass(np.ndarray):
    pass


class Foreign:
    def __array__(self, dtype=None, copy=None):
        return DATA


def unaligned(data):
    result = np.ndarray(data.shape, data.dtype, bytearray(data.nbytes + 1), offset=1)
    result[...] = data
    return result


FORMS = {
    "list": DATA.tolist(),
    "tuple of arrays": tuple(DATA),
    "float64": DATA.astype("float64"),
    "float16": DATA.astype("float16"),
    "long double": DATA.astype(np.longdouble),
    "uint8": DATA.astype("uint8"),
    "strided": np.repeat(DATA, 2, axis=1)[:, ::2],
    "reversed": DATA[::-1, ::-1].copy()[::-1, ::-1],
    "Fortran": np.asfortranarray(DATA),
    "read-only": np.frombuffer(DATA.tobytes(), "float32").reshape(2, 3),
    "unaligned": unaligned(DATA),
    "byte-swapped": DATA.astype(DATA.dtype.newbyteorder()),
    "subclass": DATA.view(Subclass),
    "nothing masked": np.ma.array(DATA, mask=False),
    "unpickled": pickle.loads(pickle.dumps(DATA)),
    "objects": DATA.astype(object),
    "fractions": [[Fraction(int(n)) for n in row] for row in DATA],
    "buffer": memoryview(DATA),
    "array module": [array.array("d", row) for row in DATA],
    "array protocol": Foreign(),
}


def identity(compile_, dtype, shape=None):
    return compile_(sym.copy(sym.Variable("x", shape, dtype)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_every_form_of_an_array_works_and_is_left_alone(compile_, dtype):
    f = compile_(sym.Variable("x", (2, 3), dtype) * 2)
    for form, data in FORMS.items():
        result = f(x=data)
        assert (type(result), result.dtype) == (np.ndarray, dtype), form
        assert result.tolist() == (2 * DATA).tolist(), form
        assert np.asarray(data).tolist() == DATA.tolist(), form


def test_an_undeclared_dtype_is_the_arguments_own_in_native_byte_order(compile_):
    f = identity(compile_, None)
    assert f(x=FORMS["byte-swapped"]).dtype == np.float32
    with pytest.raises(sg.InputError, match=r"'x'.*not a supported dtype"):
        f(x=FORMS["long double"])


@pytest.mark.parametrize(
    "data",
    [
        None,
        "12",
        b"12",
        [[1], [1, 2]],
        [1, None],
        {"a": 1},
        {1},
        iter([1]),
        np.array([1, np.complex64(1)], object),
        np.array(["1"], object),
        np.datetime64("2020"),
        np.timedelta64(1),
        np.zeros(1, "f,f"),
        np.ma.array([1.0], mask=True),
        10**400,
        sym.Variable("y"),
        [sym.Variable("y")],
        np.ones((1,) * 33),
    ],
    ids=lambda data: type(data).__name__,
)
@pytest.mark.parametrize("dtype", ["float32", None])
def test_what_is_not_an_array_of_real_numbers_is_refused_by_name(data, dtype):
    with pytest.raises(sg.InputError, match="'x'"):
        identity(sg.compile, dtype)(x=data)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 0.5),
        ("int32", np.nan),
        ("int32", np.inf),
        ("int32", 2**31),
        ("int64", 2.0**63),
        ("int64", 2**63),
        ("int64", -(2**63) - 1),
        ("int64", Fraction(2**60 + 1, 2)),
        ("uint8", -1),
        ("uint64", 2**64),
        ("bool", 2),
    ],
)
def test_no_integer_loses_a_fraction_or_wraps(dtype, value):
    with pytest.raises(sg.InputError, match=f"'x' must be {dtype}, but holds"):
        identity(sg.compile, dtype, (2,))(x=[0, value])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", np.array([2**63 - 1, -(2**63)], object)),
        ("int64", [2**62 + 1, 1.0]),
        ("uint64", [2**64 - 1, 1]),
        ("int8", [-128.0, 127.0]),
        ("bool", [0, 1]),
    ],
)
def test_integers_arrive_exactly(dtype, values):
    assert identity(sg.compile, dtype, (2,))(x=values).tolist() == list(values)


def test_floats_round_without_a_warning(compile_):
    with np.errstate(all="raise"):
        result = identity(compile_, "float32")(x=[0.1, np.inf, 1e-300, 10**30])
    assert result.tolist() == [np.float32(0.1), np.inf, 0, np.float32(1e30)]


def test_an_argument_larger_than_memory_is_a_memory_error(compile_):
    with pytest.raises(MemoryError, match="bytes"):
        compile_(sym.Variable("x", dtype="int8")[0])(x=np.broadcast_to(1.0, 2**44))


def test_a_result_or_parameter_larger_than_memory_is_a_memory_error(compile_):
    x = sym.Variable("x")
    with pytest.raises(MemoryError, match="bytes"):
        compile_(x + x.T)(x=np.ones((2**22, 1), "int8"))
    with pytest.raises(MemoryError, match="bytes"):
        compile_(sym.sum(sym.Variable("w", (2**22, 2**22), init=0.0)))


def test_floats_of_another_width_are_rounded_on_every_call(compile_):
    x, rate = sym.Variable("x", (2,), "float32"), sym.Variable("rate", (), "float32")
    function = compile_([x, rate], [x, rate])
    for given, expected in [(0.1, np.float32(0.1)), (np.float64(2), 2), (np.inf, np.inf)]:
        xs, got = function(np.full(2, given), rate=given)
        assert got.dtype == xs.dtype == np.float32
        assert got == xs[1] == expected
    with pytest.raises(sg.InputError, match="both by position and by name"):
        function(np.ones(2), 0.5, rate=0.5)
    with pytest.raises(sg.InputError, match="too many"):
        function(np.ones(2), 0.5, 0.5)


def test_a_python_float_yields_to_whichever_array_comes_with_it(compile_):
    function = compile_(sym.Variable("x") * sym.Variable("rate"))
    for dtype in ("float32", "float64", "float32", "float64"):
        result = function(x=np.ones(2, dtype), rate=0.1)
        assert (result.dtype, result[0]) == (dtype, np.array(0.1, dtype))
    assert function(x=1.0, rate=0.1).dtype == np.float64
