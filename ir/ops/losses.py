"""Loss functions."""

from typing import Literal

from symgrad.ir.constraints import Clash, Typing
from symgrad.ir.dtype_rules import Domain, check_fits, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.arithmetic import maximum
from symgrad.ir.ops.conversion import cast, checked_index
from symgrad.ir.ops.logic import equal, not_equal, where
from symgrad.ir.ops.reductions import exp_shift, reduce_sum, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, log
from symgrad.ir.ops.views import reshape_to
from symgrad.ir.shape_rules import axis_index, replaced, tie_shapes

Reduce = Literal["mean", "sum", "none"]


def _labelled_shapes(t: Typing) -> None:
    data, label = t["data"].shape, t["label"]
    if data is not None:
        axis = axis_index(t.attrs["axis"], len(data))
        if data[axis] == 0:
            raise Clash("needs at least one class")
        t["class_weight"].learn_shape((data[axis],))
        if label.shape is not None:
            keeps_axis = len(label.shape) == len(data)
            label.learn_shape(replaced(data, axis, 1) if keeps_axis else replaced(data, axis))
    if t.attrs["reduction"] == "none":
        tie_shapes(label, t.out)
    else:
        t.out.learn_shape(())


def _labelled_dtypes(t: Typing) -> None:
    if t["label"].dtype is DType.bool:
        raise Clash("a label is a whole number, not a bool")
    check_fits(t.attrs["ignore_index"] or 0, DType.int64)
    promote([t[role] for role in t.roles if role != "label"], t.out, Domain.FLOATS)


@composition(_labelled_shapes, _labelled_dtypes)
def softmax_cross_entropy(
    data: Value,
    label: Value,
    axis: int = 1,
    class_weight: Value | None = None,
    ignore_index: int | None = -1,
    reduction: Reduce = "mean",
    normalize: bool = True,
) -> Value:
    """`-class_weight[label] * log_softmax(data)[label]`, and 0 where the label is `ignore_index`.

    `label` lacks the class axis, or has it with length 1. The mean divides by the number of counted
    labels, not by their weights; with `normalize=False`, by the length of axis 0. Any other
    negative label counts from the end, and one out of range raises `IndexError`.
    """
    axis %= data.ndim
    classes = data.shape[axis]
    along_classes = replaced((1,) * data.ndim, axis, classes)
    labels = reshape_to(label, replaced(data.shape, axis, 1))
    counted = True if ignore_index is None else not_equal(labels, ignore_index)
    # Positions no wider than the scores keep the comparison in the same vector lanes.
    narrow = DType.int32 if classes < 2**31 else DType.int64
    index = cast(checked_index(where(counted, labels, 0), classes), narrow)
    chosen = equal(reshape_to(iota(classes, narrow), along_classes), index)

    shifted = data - exp_shift(data, axis)
    losses = log(reduce_sum(exp(shifted), axis)) - reduce_sum(where(chosen, shifted, 0), axis)
    if class_weight is not None:
        losses *= reduce_sum(where(chosen, reshape_to(class_weight, along_classes), 0), axis)
    losses = where(counted, losses, 0)

    if reduction == "none":
        return reshape_to(losses, label.shape)
    if reduction == "sum":
        return sum_(losses)
    if not normalize:
        return sum_(losses) / max(data.shape[0], 1)
    return sum_(losses) / (
        max(label.size, 1) if ignore_index is None else maximum(sum_(counted), 1)
    )
