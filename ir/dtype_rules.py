"""Dtype rules. Floats are never widened silently: within a node they agree, or it is an error."""

import enum
from collections.abc import Sequence

import numpy as np

from symgrad.ir.constraints import Rule, Slot, TypeMismatch, Typing
from symgrad.ir.dtypes import DType, as_dtype
from symgrad.ir.types import TensorType


class Domain(enum.Enum):
    """The dtypes that an operator computes in."""

    ANY = "any values"
    NUMBERS = "numbers"
    FLOATS = "floats"
    INTEGERS = "integers"
    BITS = "integers or bools"

    def check(self, dtype: DType) -> None:
        if (dtype.is_float and self in (Domain.INTEGERS, Domain.BITS)) or (
            dtype is DType.bool and self in (Domain.INTEGERS, Domain.NUMBERS)
        ):
            raise TypeMismatch(f"needs {self.value}, not {dtype}")


def tie_dtypes(*slots: Slot) -> None:
    dtype = next((slot.dtype for slot in slots if slot.dtype), None)
    for slot in slots:
        slot.unify_dtype(dtype)


def same_dtype(t: Typing) -> None:
    """Every output has the dtype of the first input."""
    tie_dtypes(t.inputs[0], *t.outputs)


def dtype_attribute(t: Typing) -> None:
    t.out.unify_dtype(t.attrs["dtype"])
    t.out.fallback = DType.float32


def to_bool(t: Typing) -> None:
    """Any operand is read as a truth value."""
    for slot in t.inputs:
        slot.wanted = DType.bool
    t.out.unify_dtype(DType.bool)


def promote(operands: Sequence[Slot], result: Slot | None, domain: Domain = Domain.ANY) -> None:
    """Finds the one dtype that `operands` are converted to, and that `result` has.

    A float tensor or a float result fixes it for all operands, even those of unknown dtype. If
    integer operands give a float, the result's consumers choose its width.
    """
    slots = [*operands, result] if result else operands
    for slot in slots:
        if slot.may_be_complex and (slot.dtype or slot is not result):
            _promote_complex(operands, result, domain)
            return
    floats = [s.dtype for s in slots if s.dtype and s.dtype.is_float and s.literal is None]
    known = [slot.dtype for slot in operands if slot.dtype]
    if floats:
        common = floats[0]
        if conflicting := set(floats) - {common}:
            raise TypeMismatch(f"{common} and {conflicting.pop()} do not mix: cast one of them")
    elif len(known) < len(operands):
        return
    elif domain is Domain.FLOATS or any(dtype.is_float for dtype in known):
        common = DType.float64 if result is None or DType.float64 in known else DType.float32
        if result and result.dtype is None:
            domain.check(common)
            result.fallback = common
            return
    else:
        common = _common_integer(operands, widen=result is None)
    domain.check(common)
    for slot in operands:
        slot.unify_dtype(slot.dtype or common)
        slot.wanted = common
    if result:
        result.unify_dtype(common)


def _promote_complex(operands: Sequence[Slot], result: Slot | None, domain: Domain) -> None:
    """Real operands become complex, if they have the width of its parts.

    One whose dtype is open may be either, and so is left open.
    """
    known = [slot.dtype for slot in operands if slot.dtype]
    pending = [slot for slot in operands if slot.dtype is None]
    if not any(dtype.is_complex for dtype in known):
        if result and result.dtype and result.dtype.is_complex:
            if not pending:
                raise TypeMismatch(f"real operands do not give {result.dtype}: cast one of them")
            if len(pending) == 1:
                pending[0].unify_dtype(result.dtype)
        return
    slots = [*operands, result] if result else operands
    firm = [s.dtype for s in slots if s.dtype and s.dtype.is_float and s.literal is None]
    if firm:
        common = next((dtype for dtype in firm if dtype.is_complex), firm[0].complex)
        if conflicting := [dtype for dtype in firm if dtype.real is not common.real]:
            raise TypeMismatch(f"{common} and {conflicting[0]} do not mix: cast one of them")
    elif pending:
        return
    else:
        is_wide = result is None or any(dtype.real is DType.float64 for dtype in known)
        common = DType.complex128 if is_wide else DType.complex64
        if result:
            domain.check(common)
            result.fallback = common
            return
    domain.check(common)
    for slot in operands:
        slot.wanted = common
    if result:
        check_holds_complex(result.dtype or common)
        result.unify_dtype(common)


def check_holds_complex(dtype: DType) -> None:
    """Only a truth value may be made of a complex number without saying which part is meant."""
    if not dtype.is_complex and dtype is not DType.bool:
        raise TypeMismatch(
            f"{dtype} cannot hold complex numbers: use abs, real or imag, or a complex dtype"
        )


def to_real(t: Typing, otherwise: Rule | None = None) -> None:
    """A complex operand gives the dtype of its parts. A real one keeps its own, by default."""
    data = t.inputs[0]
    if otherwise and not data.may_be_complex:
        otherwise(t)
    else:
        t.out.unify_dtype(data.dtype and data.dtype.real)


def to_complex(t: Typing, converts: bool = True) -> None:
    """The result is complex, whatever the operands are. Unless it `converts`, they stay real."""
    if converts:
        unit = Slot(TensorType((), DType.complex64), np.array(1j))
        promote([*t.inputs, unit], t.out)
    else:
        parts = Slot(TensorType(dtype=t.out.dtype and t.out.dtype.real))
        promote(t.inputs, parts, Domain.FLOATS)
        if parts.dtype and parts.dtype.is_half:
            raise TypeMismatch(f"no complex dtype has parts of {parts.dtype}: cast them")
        t.out.unify_dtype(parts.dtype and parts.dtype.complex)
        t.out.fallback = parts.fallback and parts.fallback.complex
    t.out.may_be_complex = True


def _common_integer(operands: Sequence[Slot], widen: bool) -> DType:
    """NumPy's integer promotion. A Python integer must fit the result, unless `widen` is set."""
    dtypes = [slot.dtype.numpy for slot in operands if slot.dtype and slot.literal is None]
    numbers = [int(slot.literal) for slot in operands if slot.literal is not None]
    common = as_dtype(np.result_type(*dtypes, *[0] * len(numbers)))
    if common.is_float:
        raise TypeMismatch("no integer dtype holds both uint64 and a signed one: cast one of them")
    low, high = common.limits
    for number in numbers:
        if not low <= number <= high:
            # float64 rounds the greatest int64 up to 2**63, and so could not tell the two apart.
            if not widen or (common is DType.int64 and float(number) == 2**63):
                raise TypeMismatch(f"{number} does not fit {common}")
            return DType.int64 if common.bits < 64 and number < 2**63 else DType.float64
    return common


def check_fits(number: float, dtype: DType | None) -> None:
    """A number that an attribute gives must not wrap round or saturate in an integer dtype."""
    if dtype and dtype.is_integer and not dtype.limits[0] <= number <= dtype.limits[1]:
        raise TypeMismatch(f"{number} does not fit {dtype}")


def holding(attribute: str, rule: Rule) -> Rule:
    """Extends `rule` to check that the number in `attribute` fits the result's dtype."""

    def checked(t: Typing) -> None:
        rule(t)
        check_fits(t.attrs[attribute], t.out.dtype)

    return checked


def promoting(domain: Domain) -> Rule:
    return lambda t: promote(t.inputs, t.out, domain)


any_values = promoting(Domain.ANY)
numbers = promoting(Domain.NUMBERS)
floats = promoting(Domain.FLOATS)
integers = promoting(Domain.INTEGERS)
bits = promoting(Domain.BITS)


def comparison(t: Typing) -> None:
    promote(t.inputs, None)
    t.out.unify_dtype(DType.bool)


def accumulating(t: Typing) -> None:
    """As in NumPy, sums and products of integers and bools have 64 bits."""
    dtype = t.inputs[0].dtype
    if dtype is None or dtype.is_float:
        promote(t.inputs, t.out)
    else:
        wide = DType.uint64 if dtype.is_integer and not dtype.is_signed else DType.int64
        t.inputs[0].wanted = wide
        t.out.unify_dtype(wide)
