from tests.operators.cases import ODD, Case, Error, Input, mask


def bitcast(x, dtype):
    return x.view(dtype)


def viewed(source, target, within=None, shape=ODD):
    gives = target if target.startswith("float") else None
    given = Input(shape, within, source)
    return Case("bitcast", bitcast, given, dtype=target, gives=gives, dtypes=[source])


CASES = [
    viewed("int32", "float32", (2**29, 2**30)),
    viewed("uint64", "float64", (2**61, 2**62), ()),
    viewed("int8", "uint8"),
]

ERRORS = [
    Error("bitcast", "differ in width", Input((3,), dtype="int8"), dtype="float32"),
    Error("bitcast", "bool", mask(3), dtype="uint8"),
]
