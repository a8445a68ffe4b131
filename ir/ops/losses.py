"""Loss functions.

Args:
    pred: The predictions.
    target: The true values, in the same shape: they do not broadcast.
    reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
    per_batch: Whether to divide by the length of axis 0 as well, whatever the reduction.
"""

from typing import Literal

from symgrad.ir.constraints import TypeMismatch, Typing
from symgrad.ir.dtype_rules import Domain, check_fits, floats, promote
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Value
from symgrad.ir.op import composition
from symgrad.ir.ops.activations import relu, softplus
from symgrad.ir.ops.arithmetic import chain, maximum, square
from symgrad.ir.ops.checks import checked
from symgrad.ir.ops.conversion import cast, checked_label, full
from symgrad.ir.ops.kinks import kinked
from symgrad.ir.ops.length_arithmetic import counting_dtype
from symgrad.ir.ops.logic import equal, isnan, not_equal, where
from symgrad.ir.ops.products import matmul
from symgrad.ir.ops.reductions import exp_shift, mean, reduce_sum, reduced_shape, sum_
from symgrad.ir.ops.sources import iota
from symgrad.ir.ops.special import exp, log
from symgrad.ir.ops.statistics import moments, root
from symgrad.ir.ops.views import broadcast, reshape_to
from symgrad.ir.shape_rules import axis_index, replaced, tie_shapes
from symgrad.ir.types import Ints, Shape

Reduce = Literal["mean", "sum", "none"]


def _labelled_shapes(t: Typing) -> None:
    if not 0 <= t.attrs["label_smoothing"] <= 1:
        raise TypeMismatch("label_smoothing must be from 0 to 1")
    data, label = t["data"].shape, t["label"]
    if data is not None:
        axis = axis_index(t.attrs["axis"], len(data))
        if data[axis] == 0:
            raise TypeMismatch("needs at least one class")
        t["class_weight"].unify_shape((data[axis],))
        if label.shape is not None:
            keeps_axis = len(label.shape) == len(data)
            label.unify_shape(replaced(data, axis, 1) if keeps_axis else replaced(data, axis))
    if t.attrs["reduction"] == "none":
        tie_shapes(label, t.out)
    else:
        t.out.unify_shape(())


def _labelled_dtypes(t: Typing) -> None:
    if t["label"].dtype is DType.bool:
        raise TypeMismatch("a label is a whole number, not a bool")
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
    normalize: bool | Literal["weights"] = True,
    label_smoothing: float = 0.0,
) -> Value:
    """The classification loss on logits, `-class_weight[label] * log_softmax(data)[label]`.

    Args:
        data: The logits, such as (N, classes).
        label: The true classes, counted from 0. It lacks the class axis, or has it with length 1.
            One that is negative or too large raises `IndexError`, unless it is ignored.
        axis: The class axis of `data`.
        class_weight: An optional weight for each class, (classes,).
        ignore_index: A label whose loss is 0, and which is not counted.
        normalize: What the mean divides by: with `True` the number of counted labels, with
            `'weights'` the sum of their weights, as in PyTorch, and with `False` the length of
            axis 0. With no counted label, only `'weights'` gives NaN.
        label_smoothing: The share of the target, from 0 to 1, that is spread evenly over all the
            classes. Each class's part has that class's weight.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `label`.

    Example:
        >>> logits = sg.Tensor([[0.0, 0.0], [0.0, 9.0]])
        >>> sym.softmax_cross_entropy(logits, [0, 1], reduction="none").data.round(3)
        array([0.693, 0.   ])
    """
    axis %= data.ndim
    classes = data.shape[axis]
    along_classes = replaced((1,) * data.ndim, axis, classes)
    labels = reshape_to(label, replaced(data.shape, axis, 1))
    counted = True if ignore_index is None else not_equal(labels, ignore_index)
    narrow = counting_dtype(classes)
    index = cast(checked_label(where(counted, labels, 0), classes), narrow)
    chosen = equal(reshape_to(iota(classes, narrow), along_classes), index)

    shifted = data - exp_shift(data, axis)
    log_total = log(reduce_sum(exp(shifted), axis))
    losses = log_total - reduce_sum(where(chosen, shifted, 0), axis)
    weights = label_weights = full((), 1, data.dtype)
    if class_weight is not None:
        weights = reshape_to(class_weight, along_classes)
        label_weights = reduce_sum(where(chosen, weights, 0), axis)
        losses *= label_weights
    if label_smoothing:
        # Both terms are positive, so nothing cancels, and the sum need not wait for the logarithm.
        total_weight = classes if class_weight is None else sum_(class_weight)
        spread = log_total * total_weight - reduce_sum(weights * shifted, axis)
        losses = (1 - label_smoothing) * losses + label_smoothing * spread / classes
    losses = where(counted, losses, 0)

    if reduction == "none":
        return reshape_to(losses, label.shape)
    if reduction == "sum":
        return sum_(losses)
    if normalize == "weights":
        return sum_(losses) / sum_(where(counted, broadcast(label_weights, labels.shape), 0))
    if not normalize:
        return sum_(losses) / max(data.shape[0], 1)
    return sum_(losses) / (
        max(label.size, 1) if ignore_index is None else maximum(sum_(counted), 1)
    )


def learn_loss_shape(t: Typing, unreduced: Shape | None) -> None:
    t.out.unify_shape(unreduced if t.attrs["reduction"] == "none" else ())


def reduced(losses: Value, reduction: Reduce, axis: Ints | None = None) -> Value:
    if reduction == "none":
        return losses
    return sum_(losses, axis) if reduction == "sum" else mean(losses, axis)


def _paired_shapes(t: Typing) -> None:
    """A prediction and its target have one shape: broadcasting them is nearly always a slip."""
    tie_shapes(*t.inputs, *([t.out] if t.attrs["reduction"] == "none" else []))
    shape, axis = t.inputs[0].shape, t.attrs.get("axis")
    if shape == () and t.attrs.get("per_batch"):
        raise TypeMismatch("per_batch needs a batch axis")
    if axis is None or t.attrs["reduction"] == "none":
        learn_loss_shape(t, shape)
    elif shape is not None:
        t.out.unify_shape(reduced_shape(shape, axis, keepdims=False))


@composition(_paired_shapes, floats)
def sigmoid_cross_entropy(data: Value, target: Value, reduction: Reduce = "mean") -> Value:
    """The binary cross-entropy on logits, computed without overflow.

    It is `-target * log(sigmoid(data)) - (1 - target) * log(1 - sigmoid(data))`.

    Args:
        data: The logits.
        target: Probabilities, bools, or 0 and 1, in the shape of `data`.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `data`.

    Example:
        >>> round(float(sym.sigmoid_cross_entropy(sg.Tensor([0.0, 0.0]), [1.0, 0.0])), 3)
        0.693
    """
    return reduced(chain(target, softplus(-data)) + chain(1 - target, softplus(data)), reduction)


@composition(_paired_shapes, floats)
def categorical_cross_entropy(
    prob: Value, target: Value, eps: float = 1e-8, reduction: Reduce = "sum"
) -> Value:
    """The cross-entropy on probabilities, `-target * log(prob + eps)`.

    A target of 0 gives 0 even where the logarithm is infinite. The mean is over all elements.

    Args:
        prob: The predicted probabilities.
        target: The true ones, such as one-hot rows, in the same shape.
        eps: Keeps the logarithm finite.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `prob`.
    """
    return reduced(chain(target, -log(prob + eps)), reduction)


@composition(_paired_shapes, floats)
def mse_loss(
    pred: Value,
    target: Value,
    reduction: Reduce = "mean",
    ignore_nan: bool = False,
    half: bool = False,
    per_batch: bool = False,
) -> Value:
    """The squared error, `(pred - target) ** 2`.

    Args:
        ignore_nan: Whether a NaN difference is taken as 0, which the mean still counts.
        half: Whether to divide by 2.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `pred`.

    Example:
        >>> float(sym.mse_loss(sg.Tensor([1.0, 2.0]), [1.0, 4.0]))
        2.0
    """
    error = pred - target
    if ignore_nan:
        error = where(isnan(error), 0, error)
    loss = reduced(square(error), reduction)
    divisor = (2 if half else 1) * (pred.shape[0] if per_batch else 1)
    return loss if divisor == 1 else loss / divisor


def _huber_shapes(t: Typing) -> None:
    if not t.attrs["delta"] > 0:
        raise TypeMismatch("delta must be positive")
    _paired_shapes(t)


@composition(_huber_shapes, floats)
def huber_loss(
    pred: Value,
    target: Value,
    delta: float = 1.0,
    reduction: Reduce = "mean",
    axis: Ints | None = None,
    per_batch: bool = False,
) -> Value:
    """The Huber loss, which is quadratic for small errors and linear for large ones.

    With `d = abs(pred - target)`, it is `d**2 / 2` below `delta`, and then
    `delta * (d - delta / 2)`.

    Args:
        delta: The positive error at which it turns linear.
        axis: The axes of the sum or the mean, by default all.

    Returns:
        The loss without those axes, or with `'none'` a tensor in the shape of `pred`.

    Example:
        >>> sym.huber_loss(sg.Tensor([0.5, 3.0]), [0.0, 0.0], reduction="none")
        Tensor([0.125, 2.5  ], float64)
    """
    error = pred - target
    losses = where(abs(error) < delta, 0.5 * square(error), delta * (abs(error) - delta / 2))
    loss = reduced(losses, reduction, axis)
    return loss / pred.shape[0] if per_batch else loss


def _contrastive_shapes(t: Typing) -> None:
    if not t.attrs["margin"] > 0:
        raise TypeMismatch("margin must be positive")
    tie_shapes(t["x0"], t["x1"])
    if (shape := t["x0"].shape) is not None:
        if len(shape) != 2:
            raise TypeMismatch("needs two (N, F) tensors")
        t["label"].unify_shape(shape[:1])
    learn_loss_shape(t, t["label"].shape)


@composition(_contrastive_shapes, lambda t: promote(t.inputs[:2], t.out, Domain.FLOATS))
def contrastive_loss(
    x0: Value, x1: Value, label: Value, margin: float = 1.0, reduction: Reduce = "mean"
) -> Value:
    """The contrastive loss, which pulls similar pairs together and pushes the others apart.

    For two rows at distance D, it is `D**2 / 2` for label 1, and `max(margin - D, 0)**2 / 2` for
    label 0. At distance 0 the gradient is 0.

    Args:
        x0: The first row of each pair, (N, F).
        x1: The second row, (N, F).
        label: 1 or 0 for each pair, (N,). Any other label raises `ValueError`.
        margin: The positive distance beyond which a pair with label 0 costs nothing.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """
    is_binary = equal(label, 0) | equal(label, 1)
    alike = checked(equal(label, 1), is_binary, "a label is neither 0 nor 1")
    alike, difference = reshape_to(alike, (label.size, 1)), x0 - x1
    squares = reduce_sum(square(difference), 1)
    distance = kinked(root(squares), difference, equal(squares, 0) & ~alike)
    losses = 0.5 * where(alike, squares, square(relu(margin - distance)))
    return reduced(reshape_to(losses, label.shape), reduction)


def _decov_shapes(t: Typing) -> None:
    shape = t["data"].shape
    if shape is not None and len(shape) != 2:
        raise TypeMismatch("needs (N, F) data")
    features = None if shape is None else shape[1]
    learn_loss_shape(t, (features, features))


@composition(_decov_shapes, floats)
def decov_loss(data: Value, reduction: Literal["sum", "none"] = "sum") -> Value:
    """The DeCov loss, which penalises covariance between features.

    Args:
        data: The features, (N, F). Covariances divide by N.
        reduction: `'sum'` or `'none'`.

    Returns:
        Half the sum of the squared covariances between different columns. `'none'` gives the (F, F)
        matrix of covariances instead, with a diagonal of zeros.
    """
    rows, features = data.shape
    centred = moments(data, (0,)).centred
    on_diagonal = equal(iota(features), reshape_to(iota(features), (features, 1)))
    covariance = where(on_diagonal, 0, matmul(centred, centred, transpose_a=True) / rows)
    return covariance if reduction == "none" else 0.5 * sum_(square(covariance))
