import numpy as np

from tests.operators.cases import ALL, BITS, INTEGERS, ODD, Case, Error, Input, binary, mask, unary

_COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
_FEW = Input(ODD, (-1, 1), whole=True)  # so that ties and zeros occur

CASES = [
    *(Case(name, getattr(np, name), _FEW, _FEW, dtypes=ALL) for name in _COMPARISONS),
    *(case for name in _COMPARISONS for case in binary(name, getattr(np, name), dtypes=ALL)),
    # An integer is compared with any number exactly, even one that its dtype cannot hold.
    *(Case("less", np.less, (19,), number, dtypes=ALL) for number in (-1, 0.5, 300, 2**40)),
    *unary("isnan", np.isnan, dtypes=ALL),
    *unary("isinf", np.isinf, dtypes=ALL),
    *unary("isfinite", np.isfinite, dtypes=ALL),
    *binary("bitwise_and", np.bitwise_and, dtypes=BITS),
    *binary("bitwise_or", np.bitwise_or, dtypes=BITS),
    *binary("bitwise_xor", np.bitwise_xor, dtypes=BITS),
    *unary("invert", np.invert, dtypes=BITS),
    *binary("left_shift", np.left_shift, dtypes=INTEGERS),
    *binary("right_shift", np.right_shift, left=(-99, 99), dtypes=INTEGERS),
    Case("logical_and", np.logical_and, _FEW, _FEW, dtypes=ALL),
    Case("logical_and", np.logical_and, mask(3, 1), (5,), dtypes=ALL),
    Case("logical_xor", np.logical_xor, _FEW, _FEW, dtypes=ALL),
    Case("logical_or", np.logical_or, _FEW, _FEW, dtypes=ALL),
    Case("logical_or", np.logical_or, mask(0, 1), ()),
    Case("logical_not", np.logical_not, _FEW, dtypes=ALL),
    Case("logical_not", np.logical_not, ()),
    Case("where", np.where, mask(*ODD), ODD, ODD, dtypes=ALL),
    Case("where", np.where, mask(3, 1, 5), (7, 1), (), dtypes=ALL),
    Case("where", np.where, Input(ODD, (-1, 1), "float64", whole=True), ODD, 0.1),
    Case("where", np.where, mask(5, 3), 2, (3,)),
    Case("where", np.where, True, (3,), (5, 3)),
    Case("where", np.where, mask(), (), ()),
    Case("where", np.where, mask(0, 1), (3,), ()),
]

ERRORS = [
    Error("less", "do not broadcast", (2,), (3,)),
    Error("less", "does not fit int64", Input((3,), dtype="int64"), 2**63),
    Error("equal", "do not mix", (3,), Input((3,), dtype="float64")),
    Error("bitwise_and", "needs integers or bools, not float32", (3,), (3,)),
    Error("invert", "needs integers or bools", (3,)),
    Error("left_shift", "needs integers, not float32", (3,), 1),
    Error("left_shift", "needs integers", Input((3,), dtype="int32"), 1.5),
    Error("right_shift", "needs integers, not bool", mask(3), mask(3)),
    Error("where", "do not broadcast", mask(2), (3,), (3,)),
    Error("where", "do not mix", mask(3), (3,), Input((3,), dtype="float64")),
]
