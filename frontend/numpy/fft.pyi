# Written by `make stubs`. Do not edit.
# mypy: disable-error-code="overload-overlap, override"

import builtins
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from symgrad._typing import DTypeLike, Input, Kind, Operand, Same
from symgrad.eager.tensor import Tensor
from symgrad._expressions.lengths import Length

def fft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def fft2(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def fftfreq(
    n: int | Length,
    d: Operand[Kind] = 1.0,
    device: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def fftn(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = None,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def fftshift(x: Operand[Kind], axes: int | Sequence[int] | None = None) -> Kind: ...

def hfft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def ifft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def ifft2(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def ifftn(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = None,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def ifftshift(x: Operand[Kind], axes: int | Sequence[int] | None = None) -> Kind: ...

def ihfft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def irfft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def irfft2(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def irfftn(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = None,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def rfft(
    a: Operand[Kind],
    n: int | Length | None = None,
    axis: int = -1,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def rfft2(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = (-2, -1),
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...

def rfftfreq(
    n: int | Length,
    d: Operand[Kind] = 1.0,
    device: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Kind: ...

def rfftn(
    a: Operand[Kind],
    s: Sequence[int | Length | None] | None = None,
    axes: Sequence[int] | None = None,
    norm: Literal['backward', 'ortho', 'forward'] | None = None,
) -> Kind: ...
