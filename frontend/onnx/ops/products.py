"""Matmuls and linear algebra."""

from symgrad.ir.constraints import TypeMismatch
from symgrad.ir.graph import Value
from symgrad.ir.ops.determinants import det
from symgrad.ir.ops.einsum import einsum
from symgrad.ir.ops.products import matmul
from symgrad.onnx.ops.elementwise import in_dtype
from symgrad.onnx.ops.registry import converts


@converts("MatMul")
def _matmul(a: Value, b: Value) -> Value:
    return matmul(a, b)


@converts("Gemm")
def _gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    if b.ndim != 2:
        raise TypeMismatch("the second operand must be a matrix")
    result = matmul(a, b, transA and a.ndim > 1, transB)
    if alpha != 1:
        result = alpha * result
    if c is not None and beta != 0:
        result = result + (c if beta == 1 else beta * c)
    return in_dtype(result, a.dtype)


@converts("Einsum")
def _einsum(*operands: Value, equation: str) -> Value:
    return in_dtype(einsum(equation.replace(" ", ""), *operands), operands[0].dtype)


@converts("Det")
def _det(data: Value) -> Value:
    return det(data)
