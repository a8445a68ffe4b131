# Written by `make stubs`. Do not edit.
# mypy: disable-error-code="overload-overlap, override"

import builtins
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from symgrad._typing import DTypeLike, Input, Kind, Operand, Same
from symgrad.eager.tensor import Tensor
from symgrad.numpy._products import matmul as matmul
from symgrad.numpy._products import matrix_transpose as matrix_transpose
from symgrad.numpy._products import tensordot as tensordot
from symgrad.numpy._products import vecdot as vecdot

class EigResult(NamedTuple, Generic[Kind]):
    eigenvalues: Kind
    eigenvectors: Kind

class QRResult(NamedTuple, Generic[Kind]):
    Q: Kind
    R: Kind

class SlogdetResult(NamedTuple, Generic[Kind]):
    sign: Kind
    logabsdet: Kind

class SVDResult(NamedTuple, Generic[Kind]):
    U: Kind
    S: Kind
    Vh: Kind

LinAlgError = ValueError

def cho_factor(
    a: Operand[Kind],
    lower: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> tuple[Kind, bool]: ...

def cho_solve(
    c_and_lower: tuple[Operand[Kind], bool],
    b: Operand[Kind],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

def cholesky(
    a: Operand[Kind],
    /,
    *,
    upper: bool = False,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

def cond(x: Operand[Kind], p: float | Literal['fro', 'nuc'] | None = None) -> Kind: ...

def cross(x1: Operand[Kind], x2: Operand[Kind], /, *, axis: int = -1) -> Kind: ...

def det(a: Operand[Kind], /, *, on_error: Literal['raise', 'nan'] = 'raise') -> Kind: ...

def diagonal(x: Operand[Kind], /, *, offset: int = 0) -> Kind: ...

def eig(a: Operand[Kind], /, *, on_error: Literal['raise', 'nan'] = 'raise') -> EigResult[Kind]: ...

def eigh(
    a: Operand[Kind],
    UPLO: Literal['L', 'U'] = 'L',
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> EigResult[Kind]: ...

def eigvals(a: Operand[Kind], /, *, on_error: Literal['raise', 'nan'] = 'raise') -> Kind: ...

def eigvalsh(
    a: Operand[Kind],
    UPLO: Literal['L', 'U'] = 'L',
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

def expm(A: Operand[Kind]) -> Kind: ...

def inv(a: Operand[Kind], /, *, on_error: Literal['raise', 'nan'] = 'raise') -> Kind: ...

def lstsq(
    a: Operand[Kind],
    b: Operand[Kind],
    rcond: Operand[Kind] | None = None,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> tuple[Kind, Kind, Kind, Kind]: ...

def matrix_norm(
    x: Operand[Kind],
    /,
    *,
    keepdims: bool = False,
    ord: float | Literal['fro', 'nuc'] | None = 'fro',
) -> Kind: ...

def matrix_power(a: Operand[Kind], n: int, /) -> Kind: ...

def matrix_rank(
    A: Operand[Kind],
    tol: Operand[Kind] | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand[Kind] | None = None,
) -> Kind: ...

def multi_dot(arrays: Operand[Kind]) -> Kind: ...

def norm(
    x: Operand[Kind],
    ord: float | Literal['fro', 'nuc'] | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Kind: ...

def outer(x1: Operand[Kind], x2: Operand[Kind], /) -> Kind: ...

def pinv(
    a: Operand[Kind],
    rcond: Operand[Kind] | None = None,
    hermitian: bool = False,
    *,
    rtol: Operand[Kind] | None = None,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

@overload
def qr(a: Operand[Kind], mode: Literal['reduced', 'complete'] = 'reduced') -> QRResult[Kind]: ...
@overload
def qr(a: Operand[Kind], mode: Literal['reduced', 'complete', 'r'] = 'reduced') -> Kind: ...

def slogdet(
    a: Operand[Kind],
    /,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> SlogdetResult[Kind]: ...

def solve(
    a: Operand[Kind],
    b: Operand[Kind],
    /,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

def solve_triangular(
    a: Operand[Kind],
    b: Operand[Kind],
    trans: int | Literal['N', 'T', 'C'] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Kind: ...

@overload
def svd(
    a: Operand[Kind],
    full_matrices: bool = True,
    compute_uv: Literal[True] = ...,
    hermitian: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> SVDResult[Kind]: ...
@overload
def svd(
    a: Operand[Kind],
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
) -> Any: ...

def svdvals(x: Operand[Kind], /, *, on_error: Literal['raise', 'nan'] = 'raise') -> Kind: ...

def tensorinv(a: Operand[Kind], ind: int = 2) -> Kind: ...

def tensorsolve(a: Operand[Kind], b: Operand[Kind], axes: Sequence[int] | None = None) -> Kind: ...

def trace(x: Operand[Kind], /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Kind: ...

def vector_norm(
    x: Operand[Kind],
    /,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Kind: ...
