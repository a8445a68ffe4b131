import numpy as np

from tests.operators.cases import FLOATS, Case, Error, Input, mask

WITH_INTEGERS = (*FLOATS, "int32", "uint8")


def einsum(*args, **kwargs):
    return Case("einsum", np.einsum, *args, **kwargs)


def tensordot(*args, **kwargs):
    return Case("tensordot", np.tensordot, *args, **kwargs)


CASES = [
    einsum("ibj,kjb,k->bi", (3, 2, 5), (7, 5, 2), (7,), dtypes=WITH_INTEGERS),
    einsum("kj, ji", (3, 5), (5, 2)),
    einsum("aB", (3, 2)),
    einsum("ii", (3, 3), dtypes=WITH_INTEGERS),
    einsum("ijii->ij", (3, 2, 3, 3)),
    einsum("iij,jkk->ik", (2, 2, 3), (3, 2, 2)),
    einsum("ij,ij->i", (3, 5), (3, 5)),
    einsum("i,j->ji", (3,), (2,)),
    einsum("ij,kl->j", (3, 2), (2, 3)),
    einsum("i,i,i->", (3,), (3,), (3,)),
    einsum("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
    einsum("i...j,j...", (2, 3, 4), (4, 1)),
    einsum("...i->i...", (3,)),
    einsum("ij,jk->ik", (2, 1), (3, 2)),
    einsum(",i->i", (), (3,)),
    einsum("", ()),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum("ii->i", (0, 0)),
    einsum("ab,bc,cd,de,ef,fg,gh,hi,ij,ja", *[Input((2, 2), (0.2, 1))] * 10),
    tensordot((3, 2, 5), (2, 5, 7), dtypes=WITH_INTEGERS),
    tensordot((3, 2, 4), (4, 2, 3), axes=([0, -1], [2, 0])),
    tensordot((3, 2), (4, 3), axes=(0, 1)),
    tensordot((3, 1), (1, 2), axes=0),
    tensordot((2, 3), (2, 3)),
    tensordot((), (), axes=0),
    tensordot((2, 0), (0, 3), axes=1),
]

ERRORS = [
    Error("einsum", "expected a string", 3, (2,)),
    Error("einsum", "at most one '...'", "i..j", (2, 2)),
    Error("einsum", "at most one '...'", "i->i->i", (2,)),
    Error("einsum", "'k' must be in an input", "ij->k", (2, 2)),
    Error("einsum", "only once", "i->ii", (2,)),
    Error("einsum", "for 2 operands, not 1", "i,i", (2,)),
    Error("einsum", "do not fit an operand with 1 axes", "ij", (2,)),
    Error("einsum", "do not fit an operand with 2 axes", "i", (2, 2)),
    Error("einsum", "the output needs a '...'", "...i->i", (2, 3)),
    Error("einsum", "'j' stands for lengths 3 and 4", "ij,jk", (2, 3), (4, 2)),
    Error("einsum", "'i' stands for lengths 1 and 3", "ii", (1, 3)),
    Error("einsum", "'...' stands for lengths 2 and 3", "...,...", (2,), (3,)),
    Error("einsum", "needs numbers", "i,i", mask(2), mask(2)),
    Error("tensordot", "lengths 3 and 4", (2, 3), (4, 2), axes=1),
    Error("tensordot", "out of range", (3,), (3, 2)),
    Error("tensordot", "one axis twice", (3, 3), (3, 3), axes=([0, 0], [0, 1])),
    Error("tensordot", "equally many", (3, 3), (3, 3), axes=([0], [0, 1])),
    Error("tensordot", "cannot sum over -1 axes", (3,), (3,), axes=-1),
]
