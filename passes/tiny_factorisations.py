"""Unrolls the factorisations and triangular solves of tiny matrices into elementwise operators.

    cholesky(a)  ->  l00 = sqrt(a00);  l10 = a10 / l00;  l11 = sqrt(a11 - l10 * l10)

Those fuse with their neighbours, stay in a loop's registers, and vectorise over a batch.
"""

from collections.abc import Sequence

from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node, Value
from symgrad.ir.ops.factorisations import is_tiny, lower_cholesky, pivoted_lu, substitute
from symgrad.ir.ops.logic import equal, where
from symgrad.ir.ops.sources import constant
from symgrad.ir.ops.special import sqrt
from symgrad.ir.ops.views import broadcast, concatenate, reshape_to, slice_, slice_axis
from symgrad.passes.rewrite import RuleSet

RULES = RuleSet()


def _element(matrices: Value, row: int, column: int) -> Value:
    batch = matrices.shape[:-2]
    return slice_(matrices, (*[0] * len(batch), row, column), [1] * matrices.ndim, (*batch, 1, 1))


def _assembled(rows: Sequence[Sequence[Value]], like: Value) -> Value:
    shape = (*like.shape[:-2], 1, 1)
    elements = [broadcast(element, shape) for row in rows for element in row]
    return reshape_to(concatenate(elements, axis=-1), like.shape)


def _is_unrolled(node: Node) -> bool:
    return is_tiny(node.inputs[0]) and node.out.size != 0


@RULES.on(lower_cholesky)
def unrolled_cholesky(node: Node) -> Value | None:
    if not _is_unrolled(node):
        return None
    (data,), size = node.inputs, node.out.shape[-1]
    lower = [[constant(0, data.dtype)] * size for _ in range(size)]
    for row in range(size):
        for column in range(row + 1):
            rest = _element(data, row, column)
            for earlier in range(column):
                rest -= lower[row][earlier] * lower[column][earlier]
            lower[row][column] = sqrt(rest) if column == row else rest / lower[column][column]
    return _assembled(lower, node.out)


@RULES.on(substitute)
def unrolled_substitution(node: Node) -> Value | None:
    """Goes by whole rows of the right-hand side, which may be of any width."""
    if not _is_unrolled(node):
        return None
    (triangle, rhs), is_transposed = node.inputs, node.attrs["transposed"]

    def weight(row: int, column: int) -> Value:
        return _element(triangle, *((column, row) if is_transposed else (row, column)))

    rows = range(triangle.shape[-1])
    solved: dict[int, Value] = {}
    for row in reversed(rows) if node.attrs["lower"] == is_transposed else rows:
        rest = slice_axis(rhs, -2, row, 1)
        for earlier, x in solved.items():
            rest -= weight(row, earlier) * x
        solved[row] = rest if node.attrs["unit_diagonal"] else rest / weight(row, row)
    return concatenate([solved[row] for row in rows], axis=-2)


@RULES.on(pivoted_lu)
def unrolled_lu(node: Node) -> list[Value] | None:
    """Rows change places by selects. Each carries its number in a last column."""
    if not _is_unrolled(node):
        return None
    (data,), size = node.inputs, node.out.shape[-1]
    rows = [
        [*(_element(data, row, column) for column in range(size)), constant(row, DType.int64)]
        for row in range(size)
    ]
    signs = []
    for step in range(size):
        sign, displaced = constant(1, data.dtype), rows[step]
        for row, is_pivot in enumerate(_first_greatest([r[step] for r in rows[step:]]), step + 1):
            rows[step] = _selected(is_pivot, rows[row], rows[step])
            rows[row] = _selected(is_pivot, displaced, rows[row])
            sign = where(is_pivot, -1, sign)
        signs.append(sign)
        pivot_row = rows[step]
        divisor = where(equal(pivot_row[step], 0), 1, pivot_row[step])  # nothing is left to clear
        for below in rows[step + 1 :]:
            below[step] /= divisor
            for column in range(step + 1, size):
                below[column] -= below[step] * pivot_row[column]
    results = [row[:-1] for row in rows], [row[-1:] for row in rows], [signs]
    return [*map(_assembled, results, node.outputs)]


def _selected(condition: Value, if_true: Sequence[Value], if_false: Sequence[Value]) -> list[Value]:
    return [where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]


def _first_greatest(column: Sequence[Value]) -> list[Value]:
    """For each element but the first, whether it is the first of greatest magnitude, or NaN."""
    greatest, *others = map(abs, column)
    wins: list[Value] = []
    for magnitude in others:
        beats = ~(magnitude <= greatest) & equal(greatest, greatest)
        greatest, wins = where(beats, magnitude, greatest), [*(won & ~beats for won in wins), beats]
    return wins
