"""The dtypes that onnxruntime's CPU kernels take, which are fewer than the standard allows."""

from symgrad.ir.dtypes import DType


def _dtypes(names: str) -> frozenset[DType]:
    return frozenset(DType[name] for name in names.split())


_SINGLE = _dtypes("float32")
_FLOATS = _dtypes("float32 float64")
_WIDE = _FLOATS | _dtypes("int32 int64")
_NUMBERS = _FLOATS | {dtype for dtype in DType if dtype.is_integer}

_GROUPS = {
    "Acos Asin Atan AveragePool Conv ConvTranspose Det Elu Erf Gelu GlobalAveragePool": _SINGLE,
    "HardSigmoid LeakyRelu Softplus Softsign Tan": _SINGLE,
    "Gemm": _FLOATS,
    "MaxPool": _FLOATS | _dtypes("int8 uint8"),
    "Relu": _FLOATS | _dtypes("int32"),
    "CumSum Einsum MatMul Neg Range ReduceProd ReduceSum Trilu Where": _WIDE,
    "ArgMax ArgMin ReduceMax ReduceMin TopK": _WIDE,
    "Max Min Pad": _WIDE | _dtypes("uint64"),
    "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mod Mul Sub": _NUMBERS,
    "Equal Expand Tile": _NUMBERS | {DType.bool},
}
_KERNELS = {kind: dtypes for kinds, dtypes in _GROUPS.items() for kind in kinds.split()}

# These give the same bits whether they read their operands as signed or as unsigned.
_BLIND_TO_SIGN = {"CumSum", "Einsum", "MatMul", "Neg", "ReduceProd", "ReduceSum", "Trilu", "Where"}


def working_dtype(kind: str, dtype: DType) -> DType | None:
    """A dtype for which `kind` has a kernel that gives the results of `dtype`, if there is one."""
    available = _KERNELS.get(kind)
    if available is None or dtype in available:
        return dtype
    if dtype.is_float:
        holding = [dtype.widened]
    elif dtype is DType.uint64:
        holding = [DType.int64] if kind in _BLIND_TO_SIGN else []
    elif dtype.bits <= 16:
        holding = [DType.int32, DType.float32]
    else:
        holding = [DType.int64, DType.float64] if dtype.bits == 32 else []
    return next((wider for wider in holding if wider in available), None)
