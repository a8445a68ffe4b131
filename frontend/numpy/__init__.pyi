# Written by `make stubs`. Do not edit.
# mypy: disable-error-code="overload-overlap, override"

import builtins
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from symgrad._typing import DTypeLike, Input, Kind, Operand, Same
from symgrad.eager.tensor import Tensor
from symgrad.numpy import fft as fft
from symgrad.numpy import linalg as linalg
from symgrad.numpy._dtypes import FloatInfo
from symgrad.numpy._dtypes import NamespaceInfo
from symgrad.numpy._dtypes import bool as bool
from symgrad.numpy._dtypes import bool_ as bool_
from symgrad.numpy._dtypes import complex128 as complex128
from symgrad.numpy._dtypes import complex64 as complex64
from symgrad.numpy._dtypes import e as e
from symgrad.numpy._dtypes import euler_gamma as euler_gamma
from symgrad.numpy._dtypes import float16 as float16
from symgrad.numpy._dtypes import float32 as float32
from symgrad.numpy._dtypes import float64 as float64
from symgrad.numpy._dtypes import inf as inf
from symgrad.numpy._dtypes import int16 as int16
from symgrad.numpy._dtypes import int32 as int32
from symgrad.numpy._dtypes import int64 as int64
from symgrad.numpy._dtypes import int8 as int8
from symgrad.numpy._dtypes import nan as nan
from symgrad.numpy._dtypes import newaxis as newaxis
from symgrad.numpy._dtypes import pi as pi
from symgrad.numpy._dtypes import uint16 as uint16
from symgrad.numpy._dtypes import uint32 as uint32
from symgrad.numpy._dtypes import uint64 as uint64
from symgrad.numpy._dtypes import uint8 as uint8
from symgrad.numpy._from_numpy import complexfloating as complexfloating
from symgrad.numpy._from_numpy import double as double
from symgrad.numpy._from_numpy import dtype as dtype
from symgrad.numpy._from_numpy import errstate as errstate
from symgrad.numpy._from_numpy import floating as floating
from symgrad.numpy._from_numpy import index_exp as index_exp
from symgrad.numpy._from_numpy import inexact as inexact
from symgrad.numpy._from_numpy import int_ as int_
from symgrad.numpy._from_numpy import integer as integer
from symgrad.numpy._from_numpy import intp as intp
from symgrad.numpy._from_numpy import issubdtype as issubdtype
from symgrad.numpy._from_numpy import ndindex as ndindex
from symgrad.numpy._from_numpy import number as number
from symgrad.numpy._from_numpy import promote_types as promote_types
from symgrad.numpy._from_numpy import s_ as s_
from symgrad.numpy._from_numpy import signedinteger as signedinteger
from symgrad.numpy._from_numpy import single as single
from symgrad.numpy._from_numpy import unsignedinteger as unsignedinteger
from symgrad.numpy._grids import c_ as c_
from symgrad.numpy._grids import mgrid as mgrid
from symgrad.numpy._grids import ogrid as ogrid
from symgrad.numpy._grids import r_ as r_

class UniqueAllResult(NamedTuple, Generic[Kind]):
    values: Kind
    indices: Kind
    inverse_indices: Kind
    counts: Kind

class UniqueCountsResult(NamedTuple, Generic[Kind]):
    values: Kind
    counts: Kind

class UniqueInverseResult(NamedTuple, Generic[Kind]):
    values: Kind
    inverse_indices: Kind

__array_api_version__: str

def __array_namespace_info__() -> NamespaceInfo: ...

def abs(x: Operand[Kind], /) -> Kind: ...

def absolute(x: Operand[Kind], /) -> Kind: ...

def acos(x: Operand[Kind], /) -> Kind: ...

def acosh(x: Operand[Kind], /) -> Kind: ...

def add(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def all(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def allclose(
    a: Operand[Kind],
    b: Operand[Kind],
    rtol: Operand[Kind] = 1e-05,
    atol: Operand[Kind] = 1e-08,
    equal_nan: builtins.bool = False,
) -> Kind: ...

def amax(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
    initial: Any = None,
) -> Kind: ...

def amin(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
    initial: Any = None,
) -> Kind: ...

def angle(z: Operand[Kind], deg: builtins.bool = False) -> Kind: ...

def any(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def append(arr: Operand[Kind], values: Operand[Kind], axis: int | None = None) -> Kind: ...

def apply_along_axis(
    func1d: Callable[..., Any],
    axis: int,
    arr: Operand[Kind],
    *args: Any,
    **kwargs: Any,
) -> Kind: ...

def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor: ...

def arccos(x: Operand[Kind], /) -> Kind: ...

def arccosh(x: Operand[Kind], /) -> Kind: ...

def arcsin(x: Operand[Kind], /) -> Kind: ...

def arcsinh(x: Operand[Kind], /) -> Kind: ...

def arctan(x: Operand[Kind], /) -> Kind: ...

def arctan2(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def arctanh(x: Operand[Kind], /) -> Kind: ...

def argmax(
    a: Operand[Kind],
    axis: int | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def argmin(
    a: Operand[Kind],
    axis: int | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def argpartition(a: Operand[Kind], kth: Any, axis: int | None = -1) -> Kind: ...

def argsort(
    a: Operand[Kind],
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: builtins.bool = False,
    stable: builtins.bool | None = True,
) -> Kind: ...

def argwhere(a: Operand[Kind]) -> Kind: ...

def around(a: Operand[Kind], decimals: int = 0) -> Kind: ...

def array(
    object: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    copy: builtins.bool | None = True,
    ndmin: int = 0,
) -> Kind: ...

def array_equal(a1: Operand[Kind], a2: Operand[Kind], equal_nan: builtins.bool = False) -> Kind: ...

def array_split(ary: Operand[Kind], indices_or_sections: Any, axis: int = 0) -> list[Kind]: ...

def asanyarray(a: Operand[Kind], dtype: DTypeLike | None = None) -> Kind: ...

def asarray(
    a: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    copy: builtins.bool | None = None,
) -> Kind: ...

def ascontiguousarray(a: Operand[Kind], dtype: DTypeLike | None = None) -> Kind: ...

def asin(x: Operand[Kind], /) -> Kind: ...

def asinh(x: Operand[Kind], /) -> Kind: ...

def astype(
    x: Operand[Kind],
    dtype: DTypeLike,
    /,
    *,
    copy: builtins.bool = True,
    device: str | None = None,
) -> Kind: ...

def atan(x: Operand[Kind], /) -> Kind: ...

def atan2(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def atanh(x: Operand[Kind], /) -> Kind: ...

def atleast_1d(*arys: Operand[Kind]) -> Any: ...

def atleast_2d(*arys: Operand[Kind]) -> Any: ...

def atleast_3d(*arys: Operand[Kind]) -> Any: ...

@overload
def average(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    weights: Operand[Kind] | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...
@overload
def average(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    weights: Operand[Kind] | None = None,
    returned: Literal[True] = ...,
    *,
    keepdims: builtins.bool = False,
) -> tuple[Kind, ...]: ...
@overload
def average(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    weights: Operand[Kind] | None = None,
    returned: builtins.bool = False,
    *,
    keepdims: builtins.bool = False,
) -> Any: ...

def bartlett(M: Any) -> Tensor: ...

def bincount(
    x: Operand[Kind],
    /,
    weights: Operand[Kind] | None = None,
    minlength: Any = 0,
    *,
    length: Any = None,
) -> Kind: ...

def bitwise_and(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def bitwise_invert(x: Operand[Kind], /) -> Kind: ...

def bitwise_left_shift(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def bitwise_not(x: Operand[Kind], /) -> Kind: ...

def bitwise_or(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def bitwise_right_shift(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def bitwise_xor(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def blackman(M: Any) -> Tensor: ...

def block(arrays: Operand[Kind]) -> Kind: ...

def broadcast_arrays(*args: Operand[Kind]) -> tuple[Kind, ...]: ...

def broadcast_shapes(*args: Any) -> tuple[Any, ...]: ...

def broadcast_to(array: Operand[Kind], shape: Any) -> Kind: ...

def can_cast(from_: Operand[Kind] | DTypeLike, to: DTypeLike) -> builtins.bool: ...

def cbrt(x: Operand[Kind], /) -> Kind: ...

def ceil(x: Operand[Kind], /) -> Kind: ...

def choose(
    a: Operand[Kind],
    choices: Operand[Kind],
    *,
    mode: Literal['raise', 'wrap', 'clip'] = 'raise',
) -> Kind: ...

def clip(
    a: Operand[Kind],
    min: Operand[Kind] | None = None,
    max: Operand[Kind] | None = None,
    *,
    a_min: Operand[Kind] | None = None,
    a_max: Operand[Kind] | None = None,
) -> Kind: ...

def column_stack(tup: Operand[Kind]) -> Kind: ...

def compress(condition: Operand[Kind], a: Operand[Kind], axis: int | None = None) -> Kind: ...

def concat(
    arrays: Operand[Kind],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def concatenate(
    arrays: Operand[Kind],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def conj(x: Operand[Kind], /) -> Kind: ...

def conjugate(x: Operand[Kind], /) -> Kind: ...

def convolve(
    a: Operand[Kind],
    v: Operand[Kind],
    mode: Literal['full', 'same', 'valid'] = 'full',
) -> Kind: ...

def copy(a: Operand[Kind]) -> Kind: ...

def copysign(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def corrcoef(
    x: Operand[Kind],
    y: Operand[Kind] | None = None,
    rowvar: builtins.bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def correlate(
    a: Operand[Kind],
    v: Operand[Kind],
    mode: Literal['full', 'same', 'valid'] = 'valid',
) -> Kind: ...

def cos(x: Operand[Kind], /) -> Kind: ...

def cosh(x: Operand[Kind], /) -> Kind: ...

def count_nonzero(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def cov(
    m: Operand[Kind],
    y: Operand[Kind] | None = None,
    rowvar: builtins.bool = True,
    bias: builtins.bool = False,
    ddof: int | None = None,
    fweights: Operand[Kind] | None = None,
    aweights: Operand[Kind] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def cross(
    a: Operand[Kind],
    b: Operand[Kind],
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Kind: ...

def cumprod(a: Operand[Kind], axis: int | None = None, dtype: DTypeLike | None = None) -> Kind: ...

def cumsum(a: Operand[Kind], axis: int | None = None, dtype: DTypeLike | None = None) -> Kind: ...

def cumulative_prod(
    x: Operand[Kind],
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: builtins.bool = False,
) -> Kind: ...

def cumulative_sum(
    x: Operand[Kind],
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: builtins.bool = False,
) -> Kind: ...

def deg2rad(x: Operand[Kind], /) -> Kind: ...

def degrees(x: Operand[Kind], /) -> Kind: ...

def delete(arr: Operand[Kind], obj: Any, axis: int | None = None) -> Kind: ...

def diag(v: Operand[Kind], k: int = 0) -> Kind: ...

def diag_indices(n: Any, ndim: int = 2) -> tuple[Tensor, ...]: ...

def diag_indices_from(arr: Operand[Kind]) -> tuple[Kind, ...]: ...

def diagflat(v: Operand[Kind], k: int = 0) -> Kind: ...

def diagonal(a: Operand[Kind], offset: int = 0, axis1: int = 0, axis2: int = 1) -> Kind: ...

def diff(
    a: Operand[Kind],
    n: int = 1,
    axis: int = -1,
    prepend: Operand[Kind] | None = None,
    append: Operand[Kind] | None = None,
) -> Kind: ...

def digitize(x: Operand[Kind], bins: Operand[Kind], right: builtins.bool = False) -> Kind: ...

def divide(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def divmod(x1: Operand[Kind], x2: Operand[Kind], /) -> tuple[Kind, Kind]: ...

def dot(a: Operand[Kind], b: Operand[Kind]) -> Kind: ...

def dsplit(ary: Operand[Kind], indices_or_sections: Any) -> list[Kind]: ...

def dstack(tup: Operand[Kind]) -> Kind: ...

def ediff1d(
    ary: Operand[Kind],
    to_end: Operand[Kind] | None = None,
    to_begin: Operand[Kind] | None = None,
) -> Kind: ...

def einsum(
    subscripts: Any,
    /,
    *operands: Operand[Kind],
    dtype: DTypeLike | None = None,
    optimize: Any = True,
) -> Kind: ...

def empty(shape: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor: ...

def empty_like(
    prototype: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Kind: ...

def equal(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def exp(x: Operand[Kind], /) -> Kind: ...

def exp2(x: Operand[Kind], /) -> Kind: ...

def expand_dims(a: Operand[Kind], axis: int | Sequence[int]) -> Kind: ...

def expm1(x: Operand[Kind], /) -> Kind: ...

def extract(condition: Operand[Kind], arr: Operand[Kind]) -> Kind: ...

def eye(
    N: Any,
    M: Any = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor: ...

def fabs(x: Operand[Kind], /) -> Kind: ...

def fill_diagonal(
    a: Operand[Kind],
    val: Operand[Kind],
    *,
    inplace: builtins.bool = True,
) -> Kind | None: ...

def finfo(dtype: Operand[Kind] | DTypeLike) -> FloatInfo: ...

def fix(x: Operand[Kind]) -> Kind: ...

def flatnonzero(a: Operand[Kind]) -> Kind: ...

def flip(m: Operand[Kind], axis: int | Sequence[int] | None = None) -> Kind: ...

def fliplr(m: Operand[Kind]) -> Kind: ...

def flipud(m: Operand[Kind]) -> Kind: ...

def float_power(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def floor(x: Operand[Kind], /) -> Kind: ...

def floor_divide(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def fmax(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def fmin(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def fmod(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def frexp(x: Operand[Kind], /) -> tuple[Kind, Kind]: ...

def from_dlpack(
    x: Any,
    /,
    *,
    device: str | None = None,
    copy: builtins.bool | None = None,
) -> Tensor: ...

def fromfunction(
    function: Callable[..., Any],
    shape: Sequence[Any],
    *,
    dtype: DTypeLike = ...,
    **kwargs: Any,
) -> Any: ...

def full(
    shape: Any,
    fill_value: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Kind: ...

def full_like(
    a: Operand[Kind],
    fill_value: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Kind: ...

def gcd(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def geomspace(
    start: Operand[Kind],
    stop: Operand[Kind],
    num: Any = 50,
    endpoint: builtins.bool = True,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def gradient(
    f: Operand[Kind],
    *varargs: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    edge_order: int = 1,
) -> Any: ...

def greater(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def greater_equal(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def hamming(M: Any) -> Tensor: ...

def hanning(M: Any) -> Tensor: ...

def heaviside(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def histogram(
    a: Operand[Kind],
    bins: Any = 10,
    range: Operand[Kind] | None = None,
    density: builtins.bool | None = None,
    weights: Operand[Kind] | None = None,
) -> tuple[Kind, Kind]: ...

def histogram2d(
    x: Operand[Kind],
    y: Operand[Kind],
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: builtins.bool | None = None,
    weights: Operand[Kind] | None = None,
) -> tuple[Kind, Kind, Kind]: ...

def histogram_bin_edges(a: Operand[Kind], bins: Any = 10, range: Any = None) -> Kind: ...

def histogramdd(
    sample: Operand[Kind],
    bins: Any = 10,
    range: Sequence[Any] | None = None,
    density: builtins.bool | None = None,
    weights: Operand[Kind] | None = None,
) -> tuple[Kind, list[Kind]]: ...

def hsplit(ary: Operand[Kind], indices_or_sections: Any) -> list[Kind]: ...

def hstack(tup: Operand[Kind], *, dtype: DTypeLike | None = None) -> Kind: ...

def hypot(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def i0(x: Operand[Kind]) -> Kind: ...

def identity(n: Any, dtype: DTypeLike | None = None) -> Tensor: ...

def iinfo(dtype: Operand[Kind] | DTypeLike) -> np.iinfo[Any]: ...

def imag(val: Operand[Kind]) -> Kind: ...

@overload
def indices(
    dimensions: Sequence[Any],
    dtype: DTypeLike = ...,
    sparse: Literal[False] = False,
) -> Tensor: ...
@overload
def indices(
    dimensions: Sequence[Any],
    dtype: DTypeLike = ...,
    sparse: Literal[True] = ...,
) -> tuple[Tensor, ...]: ...
@overload
def indices(
    dimensions: Sequence[Any],
    dtype: DTypeLike = ...,
    sparse: builtins.bool = False,
) -> Any: ...

def inner(a: Operand[Kind], b: Operand[Kind], /) -> Kind: ...

def insert(
    arr: Operand[Kind],
    obj: Any,
    values: Operand[Kind],
    axis: int | None = None,
) -> Kind: ...

def interp(
    x: Operand[Kind],
    xp: Operand[Kind],
    fp: Operand[Kind],
    left: Operand[Kind] | None = None,
    right: Operand[Kind] | None = None,
    period: Operand[Kind] | None = None,
) -> Kind: ...

@overload
def intersect1d(
    ar1: Operand[Kind],
    ar2: Operand[Kind],
    assume_unique: builtins.bool = False,
    return_indices: Literal[False] = False,
) -> Kind: ...
@overload
def intersect1d(
    ar1: Operand[Kind],
    ar2: Operand[Kind],
    assume_unique: builtins.bool = False,
    return_indices: Literal[True] = ...,
) -> tuple[Kind, ...]: ...
@overload
def intersect1d(
    ar1: Operand[Kind],
    ar2: Operand[Kind],
    assume_unique: builtins.bool = False,
    return_indices: builtins.bool = False,
) -> Any: ...

def invert(x: Operand[Kind], /) -> Kind: ...

def isclose(
    a: Operand[Kind],
    b: Operand[Kind],
    rtol: Operand[Kind] = 1e-05,
    atol: Operand[Kind] = 1e-08,
    equal_nan: builtins.bool = False,
) -> Kind: ...

def iscomplex(x: Operand[Kind]) -> Kind: ...

def iscomplexobj(x: Operand[Kind]) -> builtins.bool: ...

def isdtype(dtype: DTypeLike, kind: Any) -> builtins.bool: ...

def isfinite(x: Operand[Kind], /) -> Kind: ...

def isin(
    element: Operand[Kind],
    test_elements: Operand[Kind],
    *,
    invert: builtins.bool = False,
) -> Kind: ...

def isinf(x: Operand[Kind], /) -> Kind: ...

def isnan(x: Operand[Kind], /) -> Kind: ...

def isneginf(x: Operand[Kind]) -> Kind: ...

def isposinf(x: Operand[Kind]) -> Kind: ...

def isreal(x: Operand[Kind]) -> Kind: ...

def isrealobj(x: Operand[Kind]) -> builtins.bool: ...

def isscalar(element: Any) -> builtins.bool: ...

def ix_(*args: Operand[Kind]) -> tuple[Kind, ...]: ...

def kaiser(M: Any, beta: Operand[Kind]) -> Kind: ...

def kron(a: Operand[Kind], b: Operand[Kind]) -> Kind: ...

def lcm(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def ldexp(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def left_shift(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def less(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def less_equal(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def lexsort(keys: Operand[Kind], axis: int = -1) -> Kind: ...

@overload
def linspace(
    start: Operand[Kind],
    stop: Operand[Kind],
    num: Any = 50,
    endpoint: builtins.bool = True,
    retstep: Literal[False] = False,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Kind: ...
@overload
def linspace(
    start: Operand[Kind],
    stop: Operand[Kind],
    num: Any = 50,
    endpoint: builtins.bool = True,
    retstep: Literal[True] = ...,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> tuple[Kind, ...]: ...
@overload
def linspace(
    start: Operand[Kind],
    stop: Operand[Kind],
    num: Any = 50,
    endpoint: builtins.bool = True,
    retstep: builtins.bool = False,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Any: ...

def log(x: Operand[Kind], /) -> Kind: ...

def log10(x: Operand[Kind], /) -> Kind: ...

def log1p(x: Operand[Kind], /) -> Kind: ...

def log2(x: Operand[Kind], /) -> Kind: ...

def logaddexp(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def logaddexp2(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def logical_and(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def logical_not(x: Operand[Kind], /) -> Kind: ...

def logical_or(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def logical_xor(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def logspace(
    start: Operand[Kind],
    stop: Operand[Kind],
    num: Any = 50,
    endpoint: builtins.bool = True,
    base: Operand[Kind] = 10.0,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def matmul(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def matrix_transpose(x: Operand[Kind], /) -> Kind: ...

def matvec(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def max(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
    initial: Any = None,
) -> Kind: ...

def maximum(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def mean(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def median(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def meshgrid(
    *xi: Operand[Kind],
    indexing: Literal['xy', 'ij'] = 'xy',
    sparse: builtins.bool = False,
) -> tuple[Kind, ...]: ...

def min(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
    initial: Any = None,
) -> Kind: ...

def minimum(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def mod(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def modf(x: Operand[Kind], /) -> tuple[Kind, Kind]: ...

def moveaxis(
    a: Operand[Kind],
    source: int | Sequence[int],
    destination: int | Sequence[int],
) -> Kind: ...

def multiply(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def nan_to_num(
    x: Operand[Kind],
    copy: builtins.bool = True,
    nan: Operand[Kind] = 0.0,
    posinf: Operand[Kind] | None = None,
    neginf: Operand[Kind] | None = None,
) -> Kind: ...

def nanargmax(
    a: Operand[Kind],
    axis: int | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanargmin(
    a: Operand[Kind],
    axis: int | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nancumprod(
    a: Operand[Kind],
    axis: int | None = None,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def nancumsum(
    a: Operand[Kind],
    axis: int | None = None,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def nanmax(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanmean(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanmedian(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanmin(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanpercentile(
    a: Operand[Kind],
    q: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    method: str = 'linear',
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanprod(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanquantile(
    a: Operand[Kind],
    q: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    method: str = 'linear',
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanstd(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nansum(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def nanvar(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: builtins.bool = False,
) -> Kind: ...

def ndim(a: Operand[Kind]) -> int: ...

def negative(x: Operand[Kind], /) -> Kind: ...

def nextafter(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def nonzero(a: Operand[Kind]) -> tuple[Kind, ...]: ...

def not_equal(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def ones(shape: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor: ...

def ones_like(
    a: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Kind: ...

def outer(a: Operand[Kind], b: Operand[Kind]) -> Kind: ...

def pad(
    array: Operand[Kind],
    pad_width: Any,
    mode: str = 'constant',
    *,
    constant_values: Operand[Kind] | None = None,
    end_values: Operand[Kind] | None = None,
    stat_length: Any = None,
    reflect_type: Literal['even', 'odd'] | None = None,
) -> Kind: ...

def partition(a: Operand[Kind], kth: Any, axis: int | None = -1) -> Kind: ...

def percentile(
    a: Operand[Kind],
    q: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    method: str = 'linear',
    keepdims: builtins.bool = False,
) -> Kind: ...

def permute_dims(a: Operand[Kind], axes: Sequence[int] | None = None) -> Kind: ...

def piecewise(
    x: Operand[Kind],
    condlist: Any,
    funclist: Sequence[Any],
    *args: Any,
    **kw: Any,
) -> Kind: ...

def poly(seq_of_zeros: Operand[Kind]) -> Kind: ...

def polyadd(a1: Operand[Kind], a2: Operand[Kind]) -> Kind: ...

def polyder(p: Operand[Kind], m: int = 1) -> Kind: ...

@overload
def polyfit(
    x: Operand[Kind],
    y: Operand[Kind],
    deg: int,
    rcond: float | None = None,
    *,
    w: Operand[Kind] | None = None,
    cov: Literal[False] = False,
) -> Kind: ...
@overload
def polyfit(
    x: Operand[Kind],
    y: Operand[Kind],
    deg: int,
    rcond: float | None = None,
    *,
    w: Operand[Kind] | None = None,
    cov: Literal[True] = ...,
) -> tuple[Kind, ...]: ...
@overload
def polyfit(
    x: Operand[Kind],
    y: Operand[Kind],
    deg: int,
    rcond: float | None = None,
    *,
    w: Operand[Kind] | None = None,
    cov: builtins.bool | Literal['unscaled'] = False,
) -> Any: ...

def polyint(p: Operand[Kind], m: int = 1, k: Operand[Kind] | None = None) -> Kind: ...

def polymul(a1: Operand[Kind], a2: Operand[Kind]) -> Kind: ...

def polysub(a1: Operand[Kind], a2: Operand[Kind]) -> Kind: ...

def polyval(p: Operand[Kind], x: Operand[Kind]) -> Kind: ...

def positive(x: Operand[Kind], /) -> Kind: ...

def pow(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def power(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def prod(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def ptp(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def put(a: Operand[Kind], ind: Operand[Kind], v: Operand[Kind]) -> None: ...

def put_along_axis(
    arr: Operand[Kind],
    indices: Operand[Kind],
    values: Operand[Kind],
    axis: int,
) -> None: ...

def quantile(
    a: Operand[Kind],
    q: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    method: str = 'linear',
    keepdims: builtins.bool = False,
) -> Kind: ...

def rad2deg(x: Operand[Kind], /) -> Kind: ...

def radians(x: Operand[Kind], /) -> Kind: ...

def ravel(a: Operand[Kind]) -> Kind: ...

def ravel_multi_index(
    multi_index: Operand[Kind],
    dims: Any,
    mode: Literal['raise', 'wrap', 'clip'] = 'raise',
    order: Literal['C', 'F'] = 'C',
) -> Kind: ...

def real(val: Operand[Kind]) -> Kind: ...

def reciprocal(x: Operand[Kind], /) -> Kind: ...

def remainder(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def repeat(a: Operand[Kind], repeats: Operand[Kind], axis: int | None = None) -> Kind: ...

def reshape(a: Operand[Kind], /, shape: Any, *, copy: builtins.bool | None = None) -> Kind: ...

def resize(a: Operand[Kind], new_shape: Any) -> Kind: ...

def result_type(*arrays_and_dtypes: Operand[Kind] | DTypeLike) -> np.dtype[Any]: ...

def right_shift(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def rint(x: Operand[Kind], /) -> Kind: ...

def roll(a: Operand[Kind], shift: Any, axis: int | Sequence[int] | None = None) -> Kind: ...

def rollaxis(a: Operand[Kind], axis: int, start: int = 0) -> Kind: ...

def rot90(m: Operand[Kind], k: int = 1, axes: Sequence[int] = (0, 1)) -> Kind: ...

def round(a: Operand[Kind], decimals: int = 0) -> Kind: ...

def searchsorted(
    a: Operand[Kind],
    v: Operand[Kind],
    side: Literal['left', 'right'] = 'left',
    sorter: Operand[Kind] | None = None,
) -> Kind: ...

def select(
    condlist: Operand[Kind],
    choicelist: Operand[Kind],
    default: Operand[Kind] = 0,
) -> Kind: ...

def setdiff1d(
    ar1: Operand[Kind],
    ar2: Operand[Kind],
    assume_unique: builtins.bool = False,
) -> Kind: ...

def setxor1d(
    ar1: Operand[Kind],
    ar2: Operand[Kind],
    assume_unique: builtins.bool = False,
) -> Kind: ...

def shape(a: Operand[Kind]) -> Any: ...

def sign(x: Operand[Kind], /) -> Kind: ...

def signbit(x: Operand[Kind], /) -> Kind: ...

def sin(x: Operand[Kind], /) -> Kind: ...

def sinc(x: Operand[Kind]) -> Kind: ...

def sinh(x: Operand[Kind], /) -> Kind: ...

def size(a: Operand[Kind], axis: int | None = None) -> Any: ...

def sort(
    a: Operand[Kind],
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: builtins.bool = False,
    stable: builtins.bool | None = True,
) -> Kind: ...

def split(ary: Operand[Kind], indices_or_sections: Any, axis: int = 0) -> list[Kind]: ...

def sqrt(x: Operand[Kind], /) -> Kind: ...

def square(x: Operand[Kind], /) -> Kind: ...

def squeeze(a: Operand[Kind], axis: int | Sequence[int] | None = None) -> Kind: ...

def stack(arrays: Operand[Kind], axis: int = 0, *, dtype: DTypeLike | None = None) -> Kind: ...

def std(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    correction: float | None = None,
) -> Kind: ...

def subtract(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def sum(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: builtins.bool = False,
) -> Kind: ...

def swapaxes(a: Operand[Kind], axis1: int, axis2: int) -> Kind: ...

def take(
    a: Operand[Kind],
    indices: Operand[Kind],
    axis: int | None = None,
    *,
    mode: Literal['raise', 'clip', 'wrap'] = 'raise',
) -> Kind: ...

def take_along_axis(arr: Operand[Kind], indices: Operand[Kind], axis: int | None = -1) -> Kind: ...

def tan(x: Operand[Kind], /) -> Kind: ...

def tanh(x: Operand[Kind], /) -> Kind: ...

def tensordot(a: Operand[Kind], b: Operand[Kind], axes: Any = 2) -> Kind: ...

def tile(A: Operand[Kind], reps: Any) -> Kind: ...

def trace(
    a: Operand[Kind],
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def transpose(a: Operand[Kind], axes: Sequence[int] | None = None) -> Kind: ...

def trapezoid(
    y: Operand[Kind],
    x: Operand[Kind] | None = None,
    dx: Operand[Kind] = 1.0,
    axis: int = -1,
) -> Kind: ...

def tri(N: Any, M: Any = None, k: int = 0, dtype: DTypeLike = ...) -> Tensor: ...

def tril(m: Operand[Kind], k: int = 0) -> Kind: ...

def tril_indices(n: Any, k: int = 0, m: Any = None) -> tuple[Tensor, ...]: ...

def tril_indices_from(arr: Operand[Kind], k: int = 0) -> tuple[Kind, ...]: ...

def trim_zeros(filt: Operand[Kind], trim: str = 'fb') -> Kind: ...

def triu(m: Operand[Kind], k: int = 0) -> Kind: ...

def triu_indices(n: Any, k: int = 0, m: Any = None) -> tuple[Tensor, ...]: ...

def triu_indices_from(arr: Operand[Kind], k: int = 0) -> tuple[Kind, ...]: ...

def true_divide(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def trunc(x: Operand[Kind], /) -> Kind: ...

def union1d(ar1: Operand[Kind], ar2: Operand[Kind]) -> Kind: ...

@overload
def unique(
    ar: Operand[Kind],
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
) -> Kind: ...
@overload
def unique(
    ar: Operand[Kind],
    return_index: Literal[True] = ...,
    return_inverse: builtins.bool = False,
    return_counts: builtins.bool = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
) -> tuple[Kind, ...]: ...
@overload
def unique(
    ar: Operand[Kind],
    return_index: builtins.bool = False,
    return_inverse: Literal[True] = ...,
    return_counts: builtins.bool = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
) -> tuple[Kind, ...]: ...
@overload
def unique(
    ar: Operand[Kind],
    return_index: builtins.bool = False,
    return_inverse: builtins.bool = False,
    return_counts: Literal[True] = ...,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
) -> tuple[Kind, ...]: ...
@overload
def unique(
    ar: Operand[Kind],
    return_index: builtins.bool = False,
    return_inverse: builtins.bool = False,
    return_counts: builtins.bool = False,
    axis: int | None = None,
    *,
    equal_nan: builtins.bool = True,
) -> Any: ...

def unique_all(x: Operand[Kind]) -> UniqueAllResult[Kind]: ...

def unique_counts(x: Operand[Kind]) -> UniqueCountsResult[Kind]: ...

def unique_inverse(x: Operand[Kind]) -> UniqueInverseResult[Kind]: ...

def unique_values(x: Operand[Kind]) -> Kind: ...

def unravel_index(
    indices: Operand[Kind],
    shape: Any,
    order: Literal['C', 'F'] = 'C',
) -> tuple[Kind, ...]: ...

def unstack(x: Operand[Kind], /, *, axis: int = 0) -> tuple[Kind, ...]: ...

def unwrap(
    p: Operand[Kind],
    discont: Operand[Kind] | None = None,
    axis: int = -1,
    *,
    period: Operand[Kind] = 6.283185307179586,
) -> Kind: ...

def vander(x: Operand[Kind], N: Any = None, increasing: builtins.bool = False) -> Kind: ...

def var(
    a: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: builtins.bool = False,
    correction: float | None = None,
) -> Kind: ...

def vdot(a: Operand[Kind], b: Operand[Kind], /) -> Kind: ...

def vecdot(x1: Operand[Kind], x2: Operand[Kind], /, *, axis: int = -1) -> Kind: ...

def vecmat(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Container[int] = (),
    signature: str | None = None,
) -> Callable[..., Any]: ...

def vsplit(ary: Operand[Kind], indices_or_sections: Any) -> list[Kind]: ...

def vstack(tup: Operand[Kind], *, dtype: DTypeLike | None = None) -> Kind: ...

@overload
def where(condition: Operand[Kind], x: None = None, y: None = None, /) -> tuple[Kind, ...]: ...
@overload
def where(
    condition: Operand[Kind],
    x: Operand[Kind] | None = None,
    y: Operand[Kind] | None = None,
    /,
) -> Kind: ...

def zeros(shape: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor: ...

def zeros_like(
    a: Operand[Kind],
    dtype: DTypeLike | None = None,
    *,
    shape: Any = None,
    device: str | None = None,
) -> Kind: ...
