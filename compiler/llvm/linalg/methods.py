"""The method for each routine that any team can run."""

from collections.abc import Callable

from symgrad.compiler.llvm.linalg.householder import Householder
from symgrad.compiler.llvm.linalg.jacobi import Jacobi
from symgrad.compiler.llvm.linalg.schur import Schur
from symgrad.compiler.llvm.linalg.teams import Method
from symgrad.ir.graph import Node
from symgrad.ir.op import Op
from symgrad.ir.ops.orthogonal_routines import (
    general_eigen,
    householder_qr,
    square_svd,
    symmetric_eigen,
)

METHODS: dict[Op, Callable[[Node], Method]] = {
    householder_qr: lambda node: Householder(),
    symmetric_eigen: lambda node: Jacobi(True, len(node.outputs) - 1),
    square_svd: lambda node: Jacobi(False, len(node.outputs) - 1),
    general_eigen: lambda node: Schur(len(node.inputs), node.attrs["vectors"]),
}
