# Written by `make stubs`. Do not edit.
# mypy: disable-error-code="overload-overlap, override"

import builtins
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from symgrad._typing import DTypeLike, Input, Kind, Operand, Same
from symgrad.eager.tensor import Tensor
from symgrad._expressions.control import cond as cond
from symgrad._expressions.control import fori_loop as fori_loop
from symgrad._expressions.control import scan as scan
from symgrad._expressions.control import while_loop as while_loop
from symgrad._expressions.lengths import Length
from symgrad.sequences import PackedSequence
from symgrad.symbol import Symbol as Symbol
from symgrad.transforms import custom_gradient as custom_gradient

def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all of `symbols`, in order. It acts as a tuple of them.

    Example:
        >>> sym.Group([sym.Variable("a"), sym.Variable("b")])
        <Symbol group [a, b]>
    """

def Variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    init: Any = None,
    trainable: bool = True,
) -> Symbol:
    """Declares an input of a graph, or with `init` a parameter.

    Args:
        name: The keyword by which a compiled function takes it.
        shape: Its lengths, each of which may be a name or `None` to leave it open, as in
            `("batch", 784)`. By default even the number of axes is inferred.
        dtype: A name such as `"float32"`, or a NumPy dtype. By default it is inferred.
        init: Its first value: an array, a number, or a function from a shape to an array. The
            compiled function then holds it as a parameter.
        trainable: Whether optimisers change such a parameter by default.

    Returns:
        A symbol.

    Example:
        >>> sym.Variable("x", shape=("batch", 784), dtype="float32")
        <Symbol x: float32[batch, 784]>
    """

def abs(data: Input[Same], *, name: str | None = None) -> Same:
    """The absolute value of `data`, or its magnitude if complex. Its derivative at 0 is 0.

    `name` names the node.

    Example:
        >>> sym.abs(sg.Tensor([-1.5, 2.0]))
        Tensor([1.5, 2. ], float64)
    """

def adaptive_avg_pool_nd(
    data: Input[Same],
    output_size: int | None | Sequence[int | None],
    *,
    name: str | None = None,
) -> Same:
    """Average pooling to a given size.

    Args:
        data: The input, `(N, C, *spatial)`.
        output_size: The new lengths of the last axes, where `None` keeps one as it is. A bare number
            serves all spatial axes. As in PyTorch, window `i` of `m` on a length `n` spans
            `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
        name: The name of the node.

    Returns:
        The mean of each window, `(N, C, *output_size)`.

    Example:
        >>> sym.adaptive_avg_pool_nd(sg.Tensor([[[1.0, 3.0, 7.0]]]), 2)
        Tensor([[[2., 5.]]], float64)
    """

@overload
def adaptive_max_pool_nd(
    data: Input[Same],
    output_size: int | None | Sequence[int | None],
    return_indices: Literal[False] = False,
    *,
    name: str | None = None,
) -> Same:
    """Max pooling to a given size. The first maximum of a window takes the gradient.

    Args:
        data: The input, `(N, C, *spatial)`.
        output_size: The new lengths of the last axes, where `None` keeps one as it is. A bare number
            serves all spatial axes. As in PyTorch, window `i` of `m` on a length `n` spans
            `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
        return_indices: Whether to give each maximum's flat position among the pooled axes too.
        name: The name of the node.

    Returns:
        The maximum of each window, `(N, C, *output_size)`, and with `return_indices` the int64
        positions.

    Example:
        >>> sym.adaptive_max_pool_nd(sg.Tensor([[[1, 3, 7]]]), 2)
        Tensor([[[3, 7]]], int64)
    """
@overload
def adaptive_max_pool_nd(
    data: Input[Same],
    output_size: int | None | Sequence[int | None],
    return_indices: Literal[True] = ...,
    *,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def adaptive_max_pool_nd(
    data: Input[Same],
    output_size: int | None | Sequence[int | None],
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

def add(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise sum, `lhs + rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_add`. `name` names the node.

    Example:
        >>> sym.add(sg.Tensor([[1], [2]]), [10, 20])
        Tensor([[11, 21],
                [12, 22]], int64)
    """

def all(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """Whether every element is non-zero. Of no elements it is true.

    It has no gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        name: The name of the node.

    Returns:
        A bool tensor without the reduced axes.
    """

def angle(data: Input[Same], *, name: str | None = None) -> Same:
    """The phase angle of the complex `data`, from -pi to pi. At 0 its gradient is 0.

    `name` names the node.
    """

def any(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """Whether any element is non-zero. Of no elements it is false.

    It has no gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        name: The name of the node.

    Returns:
        A bool tensor without the reduced axes.
    """

def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """Evenly spaced numbers with a given step, as from NumPy's `arange`.

    Args:
        start: The first number. Without `stop` it is the end instead, and counting starts at 0.
        stop: The end, which is excluded.
        step: The difference between neighbours.
        dtype: By default, ints give int64, and floats take the dtype of where they are used.
        name: The name of the node.

    Returns:
        A vector.

    Example:
        >>> sg.compile(sym.arange(1, 7, 2))()
        array([1, 3, 5])
    """

def arccos(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse cosine of `data`, in [0, pi]. It is NaN outside [-1, 1].

    `name` names the node.
    """

def arccosh(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse hyperbolic cosine of `data` that is not negative. It is NaN below 1.

    `name` names the node.
    """

def arcsin(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse sine of `data`, in [-pi / 2, pi / 2]. It is NaN outside [-1, 1].

    `name` names the node.
    """

def arcsinh(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse hyperbolic sine of `data`.

    `name` names the node.
    """

def arctan(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse tangent of `data`, in [-pi / 2, pi / 2].

    `name` names the node.
    """

def arctan2(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The angle in [-pi, pi] of the point whose y is `lhs` and whose x is `rhs`.

    The inputs broadcast, as in NumPy. `name` names the node.
    """

def arctanh(data: Input[Same], *, name: str | None = None) -> Same:
    """The inverse hyperbolic tangent of `data`: infinite at -1 and 1, and NaN beyond them.

    `name` names the node.
    """

def argmax(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    dtype: DTypeLike = 'int64',
    *,
    name: str | None = None,
) -> Same:
    """The position at which `max` is first attained.

    It has no gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        dtype: The dtype of the positions.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes. Positions count row-major through those axes.

    Example:
        >>> sym.argmax(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor([1, 0], int64)
    """

def argmin(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    dtype: DTypeLike = 'int64',
    *,
    name: str | None = None,
) -> Same:
    """The position at which `min` is first attained.

    It has no gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        dtype: The dtype of the positions.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes. Positions count row-major through those axes.

    Example:
        >>> sym.argmin(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor([0, 1], int64)
    """

def argsort(data: Input[Same], axis: int | None = -1, *, name: str | None = None) -> Same:
    """The int64 positions that sort `data` along `axis`. Equal elements keep their order.

    An `axis` of `None` flattens first.

    It has no gradient. `name` names the node.

    Example:
        >>> sym.argsort(sg.Tensor([3.0, 1.0, 2.0]))
        Tensor([1, 2, 0], int64)
    """

def argwhere(data: Input[Same], *, name: str | None = None) -> Same:
    """The int64 coordinates of the non-zero elements of `data`, as a row for each.

    PyTorch calls it `nonzero`. `name` names the node.
    """

def assign(dst: Operand[Kind], src: Operand[Kind], *, name: str | None = None) -> Kind:
    """The value `src`, which also becomes that of the parameter `dst` once the call ends.

    The two have one shape and dtype, or `src` is a number. The gradient goes to `src` alone.

    `name` names the node.

    Example:
        >>> count = sym.Variable("count", init=0.0)
        >>> tick = sg.compile(sym.assign(count, count + 1))
        >>> float(tick()), float(tick())
        (1.0, 2.0)
    """

def attention(
    q: Operand[Kind],
    k: Operand[Kind],
    v: Operand[Kind],
    mask: Operand[Kind] | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    grouped: bool = False,
    offset: Operand[Kind] | None = None,
    key_length: Operand[Kind] | None = None,
    dropout: float = 0.0,
    seed: int = -1,
    stream: Operand[Kind] | None = None,
    name: str | None = None,
) -> Kind:
    """Scaled dot-product attention, `softmax(scale * q @ k.T + mask) @ v`, as in PyTorch.

    Leading axes, such as the heads, broadcast. On a CPU, memory is linear in the length.

    `offset` and `key_length` serve a key/value cache of fixed capacity. Keys from `key_length` or
    `offset + queries` on are ignored, whatever they hold. On a CPU they cost nothing, and the cache
    is not copied.

    Elsewhere, a NaN or an infinity in a key or a value spreads even where it is hidden. Only
    `causal` without an `offset` may skip it, depending on the lengths and the target.

    Args:
        q: The queries, (..., queries, dim).
        k: The keys, (..., keys, dim).
        v: The values, (..., keys, value_dim).
        mask: Broadcasts to (..., queries, keys). A bool mask is true where a query may attend, and
            a float mask is added to the scores.
        causal: Whether query i also sees no key after key i.
        scale: The factor on the scores, by default `1 / sqrt(dim)`.
        grouped: Whether `k` and `v` have fewer heads than `q` on axis -3, each of which serves a
            run of consecutive query heads.
        offset: Integers that broadcast to the leading axes. With `causal`, which it needs, query i
            sees the keys up to `offset + i`.
        key_length: How many keys count, as integers that broadcast to the leading axes.
        dropout: The probability that an attention weight is zeroed, on every call.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        A tensor of shape (..., queries, value_dim). A query that sees no key gives zeros.

    Example:
        >>> q = k = sg.Tensor([[0.0], [0.0]])  # equal scores, so the visible values are averaged
        >>> sym.attention(q, k, sg.Tensor([[1.0], [3.0]]), causal=True)
        Tensor([[1.],
                [2.]], float64)
    """

def avg_pool2d(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    ceil_mode: bool | Literal['clip'] = False,
    count_include_pad: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """Average pooling of images.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows. It is 1 by default, and not the window.
        padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
            `True`: a last window that starts beyond the data is dropped, and one that overhangs the
            padding is cut short there.
        count_include_pad: Whether to divide by the size of the whole window, padding included.
        name: The name of the node.

    Returns:
        The mean of each window, which is 0 if the window is all padding.

    Example:
        >>> sym.avg_pool2d(sg.Tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), 2)
        Tensor([[[[2.5]]]], float64)
    """

def avg_pool_nd(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool | Literal['clip'] = False,
    count_include_pad: bool = False,
    divisor: int | None = None,
    *,
    name: str | None = None,
) -> Same:
    """Average pooling over any number of spatial axes.

    Args:
        data: The input, `(N, C, *spatial)`.
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows. It is 1 by default, and not the window.
        padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
            `True`: a last window that starts beyond the data is dropped, and one that overhangs the
            padding is cut short there.
        count_include_pad: Whether to divide by the size of the whole window, padding included.
        divisor: What to divide every sum by instead, as PyTorch's `divisor_override`.
        name: The name of the node.

    Returns:
        The mean of each window, `(N, C, *out)`, which is 0 if the window is all padding.
    """

@overload
def batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: Literal[False] = False,
    *,
    name: str | None = None,
) -> Kind:
    """Batch normalisation: `gamma * (data - mean) / sqrt(variance + epsilon) + beta`.

    Inference reads the moving statistics. Training uses the batch's mean and biased variance, and
    once a call sets `moving = momentum * moving + (1 - momentum) * batch`, with the variance made
    unbiased.

    Args:
        data: The input, such as (N, C, H, W).
        gamma: The scale. All four parameters share one shape, like `(C,)` or `(1, C, 1, 1)`.
            If left out, it is a new parameter.
        beta: The shift.
            If left out, it is a new parameter.
        moving_mean: The running mean, which training updates.
            If left out, it is a new parameter.
        moving_var: The running variance, likewise.
            If left out, it is a new parameter.
        axis: The axis of channels, or several. Statistics are taken over all the others.
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether `beta` is applied.
        scale: Whether `gamma` is applied.
        training: Whether to use this batch's statistics, and to update the running ones.
        momentum: The share of the running statistics that an update keeps: 1 minus PyTorch's.
        output_stat: Whether to give the mean and the variance that were used too.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`, and with `output_stat` the mean and the variance.

    Example:
        >>> x = sym.Variable("x", shape=(2, 1))
        >>> f = sg.compile(sym.batch_norm(x, training=True, name="bn"), [x])
        >>> f([[1.0], [3.0]]).round(3).tolist(), f.params["bn_moving_mean"].round(3)
        ([[-1.0], [1.0]], array([0.2], dtype=float32))
    """
@overload
def batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: Literal[True] = ...,
    *,
    name: str | None = None,
) -> tuple[Kind, ...]: ...
@overload
def batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

def bias_add(
    data: Operand[Kind],
    bias: Operand[Kind],
    axis: int = 1,
    *,
    name: str | None = None,
) -> Kind:
    """The sum `data + bias`, with the first axis of `bias` lined up at `axis`.

    `name` names the node.
    """

def binary_connect_conv(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    binary_weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    quantize_zero_to: float = 1.0,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
    *,
    name: str | None = None,
) -> Kind:
    """BinaryConnect: `conv_nd` with the signs of its weight.

    `weight` gets the gradient of its signs, unchanged.

    Args:
        data: The input, `(*batch, C, *spatial)`.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
            If left out, it is a new parameter.
        binary_weight: A parameter in which each call stores those signs.
            If left out, it is a new parameter.
        bias: One number for each output, which is not quantised.
            If left out, it is a new parameter.
        quantize_zero_to: What an exact 0 becomes.
        channels: The number of output channels.
        kernel_size: The kernel's lengths.
        strides: The step between windows.
        padding: The zeros around the data.
        dilation: The step between the elements of a window.
        groups: The number of groups that the channels split into.
        use_bias: Whether a bias is added.
        ceil_mode: Whether the number of windows is rounded up.
        base_axis: The axis of channels.
        name: The name of the node.

    Returns:
        The convolution, `(*batch, channels, *out)`.
    """

def bitcast(data: Input[Same], dtype: DTypeLike, *, name: str | None = None) -> Same:
    """The bits of `data`, read as a `dtype` of the same width, like NumPy's `view`.

    It has no gradient. `name` names the node.
    """

def bitwise_and(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The bitwise and of integers or bools, `lhs & rhs`.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def bitwise_or(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The bitwise or of integers or bools, `lhs | rhs`.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def bitwise_xor(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The bitwise exclusive or of integers or bools, `lhs ^ rhs`.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def black_out_loss(
    data: Operand[Kind],
    label: Operand[Kind],
    weight: Operand[Kind],
    samples: Operand[Kind],
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    *,
    name: str | None = None,
) -> Kind:
    """The BlackOut loss: for each row, `-log(p[label])` less `log(1 - p[s])` for each sample.

    `p` is the softmax of the scores `x . weight[word]` over the row's label and samples.

    Args:
        data: A row of features `x` for each example, (N, F).
        label: The true words, (N,). Here and in `samples`, a word that is negative or too large raises
            `IndexError`, unless its row is ignored.
        weight: A row for each word, (words, F).
        samples: The sampled words, (N, k).
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """

def block_grad(data: Input[Same], *, name: str | None = None) -> Same:
    """The values of `data`, with a gradient of zero, like `detach` or JAX's `stop_gradient`.

    `name` names the node.

    Example:
        >>> x = sg.Tensor(3.0)
        >>> float(sg.grad(x * sym.block_grad(x), x))
        3.0
    """

def bool_scatter(
    src: Operand[Kind],
    mask: Operand[Kind],
    dst: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Puts `src[k]` at the k-th non-zero position of a mask.

    On tensors, `dst` is overwritten, and shares its data with the result.

    Args:
        src: The values, listed along axis 0. Marking more positions raises `IndexError`.
        mask: The marks, which span the leading axes of the result.
        dst: What the other positions hold, by default 0.
        name: The name of the node.

    Returns:
        A tensor with the axes of `mask`, and then those of `src` after its first.
    """

def broadcast_add(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise sum, `lhs + rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_add`. `name` names the node.

    Example:
        >>> sym.add(sg.Tensor([[1], [2]]), [10, 20])
        Tensor([[11, 21],
                [12, 22]], int64)
    """

def broadcast_div(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise quotient, `lhs / rhs`. Integers give floats.

    The inputs broadcast, as in NumPy. It is also called `broadcast_div` and `true_divide`. `name` names the node.

    Example:
        >>> sym.divide(sg.Tensor([1.0, 3.0]), 2)
        Tensor([0.5, 1.5], float64)
    """

def broadcast_equal(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs == rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_equal`. `name` names the node.

    Example:
        >>> sym.equal(sg.Tensor([1, 2]), 2)
        Tensor([False,  True], bool)
    """

def broadcast_greater(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """Whether `lhs > rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_greater`. `name` names the node.
    """

def broadcast_greater_equal(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """Whether `lhs >= rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_greater_equal`. `name` names the node.
    """

def broadcast_left_shift(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """The integers `lhs << rhs`. A negative or over-wide shift gives 0.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_left_shift`. `name` names the node.
    """

def broadcast_less(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs < rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_less`. `name` names the node.
    """

def broadcast_less_equal(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """Whether `lhs <= rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_less_equal`. `name` names the node.
    """

def broadcast_max(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise greater of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    The inputs broadcast, as in NumPy. It is also called `broadcast_max`. `name` names the node.

    Example:
        >>> sym.maximum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([3., 5.], float64)
    """

def broadcast_min(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise lesser of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    The inputs broadcast, as in NumPy. It is also called `broadcast_min`. `name` names the node.

    Example:
        >>> sym.minimum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([1., 3.], float64)
    """

def broadcast_mod(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The remainder `lhs % rhs`, which has the sign of `rhs`. An integer modulo 0 gives 0.

    The inputs broadcast, as in NumPy. It is also called `broadcast_mod` and `remainder`. `name` names the node.
    """

def broadcast_mul(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise product, `lhs * rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_mul`. `name` names the node.

    Example:
        >>> sym.multiply(sg.Tensor([1.0, 2.0]), [3.0, 4.0])
        Tensor([3., 8.], float64)
    """

def broadcast_not_equal(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """Whether `lhs != rhs`, elementwise. NaN differs from everything.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_not_equal`. `name` names the node.
    """

def broadcast_pow(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise power, `lhs ** rhs`.

    An integer to a negative power is truncated: it gives 0, unless the base is 1 or -1.

    The inputs broadcast, as in NumPy. It is also called `broadcast_pow`. `name` names the node.

    Example:
        >>> sym.power(sg.Tensor([2.0, 3.0]), 2)
        Tensor([4., 9.], float64)
    """

def broadcast_right_shift(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """The integers `lhs >> rhs`. A negative or over-wide shift leaves just the sign: 0 or -1.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_right_shift`. `name` names the node.
    """

def broadcast_sub(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise difference, `lhs - rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_sub`. `name` names the node.

    Example:
        >>> sym.subtract(sg.Tensor([3.0, 5.0]), 1)
        Tensor([2., 4.], float64)
    """

def broadcast_to(
    data: Input[Same],
    shape: int | Sequence[int],
    *,
    name: str | None = None,
) -> Same:
    """The tensor `data`, repeated along new leading axes and unit axes to fill `shape`.

    A 0 in `shape` keeps the length that `data` has there.

    `name` names the node.

    Example:
        >>> sym.broadcast_to(sg.Tensor([1, 2]), (2, 2))
        Tensor([[1, 2],
                [1, 2]], int64)
    """

def cast(data: Input[Same], dtype: DTypeLike, *, name: str | None = None) -> Same:
    """The elements of `data`, converted to `dtype`.

    Floats saturate at the ends of an integer dtype, and NaN gives 0.

    No gradient passes through an integer dtype. A complex number becomes only a complex one or a
    bool: take its `real` part first.

    `name` names the node.

    Example:
        >>> sym.cast(sg.Tensor([1.7, 300.0]), "uint8")
        Tensor([  1, 255], uint8)
    """

def categorical_cross_entropy(
    prob: Operand[Kind],
    target: Operand[Kind],
    eps: float = 1e-08,
    reduction: Literal['mean', 'sum', 'none'] = 'sum',
    *,
    name: str | None = None,
) -> Kind:
    """The cross-entropy on probabilities, `-target * log(prob + eps)`.

    A target of 0 gives 0 even where the logarithm is infinite. The mean is over all elements.

    Args:
        prob: The predicted probabilities.
        target: The true ones, such as one-hot rows, in the same shape.
        eps: Keeps the logarithm finite.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `prob`.
    """

def cdist(
    a: Operand[Kind],
    b: Operand[Kind],
    p: float = 2.0,
    *,
    name: str | None = None,
) -> Kind:
    """The distance between each pair of rows. Where it is 0, so is its gradient.

    It is the `norm` of their difference, so it stays accurate for points that are close together.

    Args:
        a: P points, `(*batch, P, D)`.
        b: R points, `(*batch, R, D)`. The batch axes broadcast.
        p: The order of the norm, from 0, which counts the coordinates that differ, to `inf`.
        name: The name of the node.

    Returns:
        A tensor of shape `(*batch, P, R)`.

    Example:
        >>> sym.cdist(sg.Tensor([[0.0, 0.0]]), [[3.0, 4.0], [0.0, 1.0]])
        Tensor([[5., 1.]], float64)
    """

def ceil(data: Input[Same], *, name: str | None = None) -> Same:
    """The elements of `data`, rounded up.

    `name` names the node.
    """

def cho_solve(
    a: Operand[Kind],
    b: Operand[Kind],
    lower: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Solves a linear system, given the Cholesky factor of its matrix.

    Args:
        a: The triangular factors, (..., n, n). The other triangle is not read.
        b: A vector (n,), or matrices (..., n, k), as in NumPy 2. Leading axes broadcast.
        lower: Whether they are lower factors, as `cholesky` gives, instead of upper ones.
        on_error: What a singular matrix does: `'raise'` a `ValueError`, or give `'nan'` and leave the
            rest of the batch alone. Its gradients are then NaN too, or 0 where its result is masked, as
            by `where`.
        name: The name of the node.

    Returns:
        The solution, which has the shape of `b` after broadcasting.
    """

def cholesky(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The Cholesky factorisation of positive definite matrices.

    Only the lower triangle is read. The gradient is symmetric: it is the right one for changes that
    keep `data` symmetric.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a matrix that is not positive definite, or holds NaN, does: `'raise'` a
            `ValueError`, or give `'nan'`, as in `solve`.
        name: The name of the node.

    Returns:
        The lower triangular `L` for which `L @ L.T = data`.

    Example:
        >>> sym.cholesky(sg.Tensor([[4.0, 2.0], [2.0, 10.0]]))
        Tensor([[2., 0.],
                [1., 3.]], float64)
    """

def clip(
    data: Operand[Kind],
    a_min: Operand[Kind] | None = None,
    a_max: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Limits each element to an interval. At least one bound is needed.

    The gradient passes on the closed interval, and goes to the active bound outside it.

    Args:
        data: The values to limit.
        a_min: The lower bound, a number or a tensor. All three inputs broadcast.
        a_max: The upper bound, likewise.
        name: The name of the node.

    Returns:
        The clipped values, which are `a_max` where the bounds cross.

    Example:
        >>> sym.clip(sg.Tensor([-2.0, 0.5, 3.0]), 0, 1)
        Tensor([0. , 0.5, 1. ], float64)
    """

def clip_by_norm(
    data: Operand[Kind],
    clip_norm: Operand[Kind],
    axis: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Scales a tensor down so that its Euclidean norm stays within a limit.

    Within the limit, zeros included, values and gradients pass unchanged.

    Args:
        data: The input.
        clip_norm: The limit: a tensor that broadcasts to `data`, or a positive number. Any other
            number raises `ValueError`.
        axis: The axes of the norm, by default all.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.clip_by_norm(sg.Tensor([6.0, 8.0]), 5)
        Tensor([3., 4.], float64)
    """

def collapse_sum(data: Operand[Kind], like: Operand[Kind], *, name: str | None = None) -> Kind:
    """The sums of `data` down to the shape of `like`: the adjoint of broadcasting.

    It is that of promotion too, so where `like` is real it keeps only the real part.

    `name` names the node.
    """

def complex(real: Operand[Kind], imag: Operand[Kind], *, name: str | None = None) -> Kind:
    """The complex numbers `real + 1j * imag`, exact even for infinities and the sign of zero.

    The inputs broadcast, as in NumPy. `name` names the node.
    """

def concatenate(*data: Operand[Kind], axis: int = 1, name: str | None = None) -> Kind:
    """Joins tensors along an axis that they have.

    Args:
        *data: The tensors, one by one or as a list. They differ in length only along `axis`.
        axis: The axis to join along. It is 1 by default, unlike NumPy's.
        name: The name of the node.

    Returns:
        The joined tensor.

    Example:
        >>> sym.concatenate([sg.Tensor([1, 2]), sg.Tensor([3])], axis=0)
        Tensor([1, 2, 3], int64)
    """

def conj(data: Input[Same], *, name: str | None = None) -> Same:
    """The complex conjugate of `data`. A real number is its own.

    `name` names the node.
    """

def constant(array: Any, dtype: DTypeLike | None = None, *, name: str | None = None) -> Symbol:
    """A constant that holds a copy of `array`, converted to `dtype`.

    With no `dtype`, floats take that of the float symbol they meet.

    `name` names the node.

    Example:
        >>> sg.compile(sym.constant([1, 2]) * 3)()
        array([3, 6])
    """

def contrastive_loss(
    x0: Operand[Kind],
    x1: Operand[Kind],
    label: Operand[Kind],
    margin: float = 1.0,
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    *,
    name: str | None = None,
) -> Kind:
    """The contrastive loss, which pulls similar pairs together and pushes the others apart.

    For two rows at distance D, it is `D**2 / 2` for label 1, and `max(margin - D, 0)**2 / 2` for
    label 0. At distance 0 the gradient is 0.

    Args:
        x0: The first row of each pair, (N, F).
        x1: The second row, (N, F).
        label: 1 or 0 for each pair, (N,). Any other label raises `ValueError`.
        margin: The positive distance beyond which a pair with label 0 costs nothing.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """

def conv2d(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    groups: int = 1,
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    kernel_layout: Literal['OIHW', 'OHWI', 'HWIO', 'HWOI'] = 'OIHW',
    out_layout: Literal['NCHW', 'NHWC'] | None = None,
    out_dtype: Any = 'same',
    use_bias: bool = True,
    ceil_mode: bool = False,
    padding_mode: Literal['zeros', 'reflect', 'symmetric', 'edge', 'wrap', 'replicate', 'circular'] = 'zeros',
    *,
    name: str | None = None,
) -> Kind:
    """Convolution of images, as `conv_nd` with a choice of layouts.

    Args:
        data: The images, by default (N, C, H, W).
        weight: The kernels, by default `(channels, C / groups, *kernel_size)`.
            If left out, it is a new parameter.
        bias: One number for each output channel, (channels,).
            If left out, it is a new parameter.
        channels: The number of output channels. It may be left out if the weight's shape gives it.
        kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
            serves all spatial axes.
        strides: The step between windows.
        padding: The zeros around the data: one width, one for each spatial axis, or those before every
            axis and then those after. `'valid'` is none. `'same'` makes a length `n` into
            `ceil(n / stride)`, and puts an odd zero at the end, as PyTorch and Keras do.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output channel
            reads only its own group.
        layout: The order of the axes of `data`: `'NCHW'` or `'NHWC'`.
        kernel_layout: The order of the axes of `weight`: `'OIHW'`, `'OHWI'`, `'HWIO'` or `'HWOI'`.
        out_layout: The layout of the result, by default `layout`.
        out_dtype: The dtype of the sums and the bias, such as int32 for int8 operands.
        use_bias: Whether a bias is added.
        ceil_mode: Whether the number of windows is rounded up instead of down.
        padding_mode: What to pad with: `'zeros'`, or a mode of `pad`, such as `'reflect'`,
            `'replicate'` or `'circular'`.
        name: The name of the node.

    Returns:
        The feature maps, by default (N, channels, H', W'), with the lengths of `conv_nd`.

    Example:
        >>> x = sym.Variable("x", shape=(8, 3, 32, 32))
        >>> sym.conv2d(x, channels=16, kernel_size=3, strides=2, padding=1).shape
        (8, 16, 16, 16)
    """

def conv2d_transpose(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    output_padding: int | Sequence[int] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    groups: int = 1,
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    kernel_layout: Literal['OIHW', 'OHWI', 'HWIO', 'HWOI'] = 'OIHW',
    out_dtype: Any = 'same',
    use_bias: bool = True,
    output_size: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Transposed convolution of images, as `conv_transpose_nd` with a choice of layouts.

    Args:
        data: The images, by default (N, C, H, W).
        weight: The kernels of the `conv2d` whose adjoint this is, so their O is the C of `data`.
            If left out, it is a new parameter.
        bias: One number for each output channel, (channels,).
            If left out, it is a new parameter.
        channels: The number of output channels. It may be left out if the weight's shape gives it.
        kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
            serves all spatial axes.
        strides: The step between windows.
        padding: That of the forward convolution, which is cropped from the result.
        output_padding: What to lengthen the result by on the far side, instead of `output_size`. It
            is less than the stride or the dilation.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output channel
            reads only its own group.
        layout: The order of the axes of `data`: `'NCHW'` or `'NHWC'`.
        kernel_layout: The order of the axes of `weight`: `'OIHW'`, `'OHWI'`, `'HWIO'` or `'HWOI'`.
        out_dtype: The dtype of the sums and the bias, such as int32 for int8 operands.
        use_bias: Whether a bias is added.
        output_size: The result's spatial lengths, which the forward convolution must map to those of
            `data`, with or without `ceil_mode`.
        name: The name of the node.

    Returns:
        The images, by default (N, channels, H', W'), with the lengths of `conv_transpose_nd`.

    Example:
        >>> x = sym.Variable("x", shape=(8, 16, 7, 7))
        >>> sym.conv2d_transpose(x, channels=3, kernel_size=2, strides=2).shape
        (8, 3, 14, 14)
    """

def conv_nd(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
    padding_mode: Literal['zeros', 'reflect', 'symmetric', 'edge', 'wrap', 'replicate', 'circular'] = 'zeros',
    *,
    name: str | None = None,
) -> Kind:
    """Convolution over any number of spatial axes. As in PyTorch, the kernel is not flipped.

    Args:
        data: The input, `(*batch, C, *spatial)`.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
            If left out, it is a new parameter.
        bias: One number for each output channel, (channels,).
            If left out, it is a new parameter.
        channels: The number of output channels. It may be left out if the weight's shape gives it.
        kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
            serves all spatial axes.
        strides: The step between windows.
        padding: The zeros around the data: one width, one for each spatial axis, or those before every
            axis and then those after. `'valid'` is none. `'same'` makes a length `n` into
            `ceil(n / stride)`, and puts an odd zero at the end, as PyTorch and Keras do.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output channel
            reads only its own group.
        use_bias: Whether a bias is added.
        ceil_mode: Whether the number of windows is rounded up instead of down.
        base_axis: The axis of channels. Those before it are the batch.
        padding_mode: What to pad with: `'zeros'`, or a mode of `pad`, such as `'reflect'`,
            `'replicate'` or `'circular'`.
        name: The name of the node.

    Returns:
        A tensor of shape `(*batch, channels, *out)`, where a length `n` becomes
        `(n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1`.

    Example:
        >>> sym.conv_nd(sg.Tensor([[[1.0, 2.0, 4.0]]]), [[[-1.0, 1.0]]], use_bias=False)
        Tensor([[[1., 2.]]], float64)
    """

def conv_transpose_nd(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    use_bias: bool = True,
    output_size: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Transposed convolution: the adjoint of `conv_nd`, plus a bias.

    Args:
        data: The input, `(N, C, *spatial)`.
        weight: The kernels, `(C, channels / groups, *kernel_size)`.
            If left out, it is a new parameter.
        bias: One number for each output channel, (channels,).
            If left out, it is a new parameter.
        channels: The number of output channels. It may be left out if the weight's shape gives it.
        kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
            serves all spatial axes.
        strides: The step between windows.
        padding: That of the forward convolution, which is cropped from the result.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output channel
            reads only its own group.
        use_bias: Whether a bias is added.
        output_size: The result's spatial lengths, which the forward convolution must map to those of
            `data`, with or without `ceil_mode`.
        name: The name of the node.

    Returns:
        A tensor of shape `(N, channels, *out)`. Without `output_size`, a length `n` becomes
        `stride * (n - 1) + dilation * (kernel - 1) + 1 - 2 * padding`, or under `'same'`
        `stride * n`.
    """

def copy(data: Input[Same], *, name: str | None = None) -> Same:
    """The values of `data`, unchanged.

    It is also called `identity`. `name` names the node.
    """

def cos(data: Input[Same], *, name: str | None = None) -> Same:
    """The cosine of `data`, in radians.

    `name` names the node.
    """

def cosh(data: Input[Same], *, name: str | None = None) -> Same:
    """The hyperbolic cosine of `data`.

    `name` names the node.
    """

def cumprod(data: Input[Same], axis: int | None = None, *, name: str | None = None) -> Same:
    """The running product of `data` along `axis`, or of the flattened `data` if that is `None`.

    Its gradient is right even where `data` holds zeros.

    `name` names the node.
    """

def cumsum(data: Input[Same], axis: int | None = None, *, name: str | None = None) -> Same:
    """The running sum of `data` along `axis`, or of the flattened `data` if that is `None`.

    `name` names the node.

    Example:
        >>> sym.cumsum(sg.Tensor([1, 2, 3]))
        Tensor([1, 3, 6], int64)
    """

def decov_loss(
    data: Input[Same],
    reduction: Literal['sum', 'none'] = 'sum',
    *,
    name: str | None = None,
) -> Same:
    """The DeCov loss, which penalises covariance between features.

    Args:
        data: The features, (N, F). Covariances divide by N.
        reduction: `'sum'` or `'none'`.
        name: The name of the node.

    Returns:
        Half the sum of the squared covariances between different columns. `'none'` gives the (F, F)
        matrix of covariances instead, with a diagonal of zeros.
    """

def deform_conv_nd(
    data: Operand[Kind],
    offset: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    mask: Operand[Kind] | None = None,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    use_bias: bool = True,
    *,
    name: str | None = None,
) -> Kind:
    """Deformable convolution: `conv_nd`, with each tap sampled linearly at an offset position.

    Args:
        data: The input, `(N, C, *spatial)`. Zeros lie outside it.
        offset: The shifts, `(N, G * taps * rank, *out)`: one along each spatial axis, as in (y, x),
            for each tap of the kernel and each of G groups of input channels.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
            If left out, it is a new parameter.
        bias: One number for each output channel, (channels,).
            If left out, it is a new parameter.
        mask: Optional factors on the samples, `(N, G * taps, *out)`.
        channels: The number of output channels. It may be left out if the weight's shape gives it.
        kernel_size: The kernel's lengths, likewise. Here and in `strides` and `dilation`, one number
            serves all spatial axes.
        strides: The step between windows.
        padding: The zeros around the data: one width, one for each spatial axis, or those before every
            axis and then those after. `'valid'` is none. `'same'` makes a length `n` into
            `ceil(n / stride)`, and puts an odd zero at the end, as PyTorch and Keras do.
        dilation: The step between the elements of a window.
        groups: The number of groups that the input and output channels split into. An output channel
            reads only its own group.
        use_bias: Whether a bias is added.
        name: The name of the node.

    Returns:
        A tensor of shape `(N, channels, *out)`.
    """

def dense(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    units: int | Sequence[int] | None = None,
    use_bias: bool = True,
    base_axis: int | None = None,
    weight_layout: Literal['OI', 'IO'] = 'OI',
    *,
    name: str | None = None,
) -> Kind:
    """A fully connected layer, `data @ weight.T + bias`.

    Args:
        data: The input, (..., inputs).
        weight: The weights, (units, inputs).
            If left out, it is a new parameter.
        bias: The bias, (units,).
            If left out, it is a new parameter.
        units: The number of outputs, or their shape. It may be left out if the weight gives it.
        use_bias: Whether a bias is added.
        base_axis: If given, the axes of `data` from this one on are merged into `inputs`.
        weight_layout: `'OI'`, or `'IO'` for a weight of shape (inputs, units).
        name: The name of the node.

    Returns:
        A tensor of shape (..., units).

    Example:
        >>> y = sym.dense(sym.Variable("x", shape=(8, 4)), units=3, name="fc")
        >>> y.shape, y.list_input_names()
        ((8, 3), ['x', 'fc_weight', 'fc_bias'])
    """

def depth_to_space(data: Input[Same], block_size: int, *, name: str | None = None) -> Same:
    """The NCHW images `data`, with channels moved out into squares of `block_size`.

    It is the inverse of `space_to_depth`.

    `name` names the node.
    """

def dequantize(
    data: Operand[Kind],
    scale: Operand[Kind],
    zero_point: Operand[Kind] | None = None,
    axis: int = 1,
    block_size: int = 0,
    *,
    name: str | None = None,
) -> Kind:
    """Converts integers back to floats. Only `scale` gets a gradient.

    Args:
        data: The integers.
        scale: The size of one step: one number, or one for each slice along `axis`.
        zero_point: The integer that stands for 0, likewise. It is 0 by default.
        axis: The axis along which those vary.
        block_size: If positive, they have the shape of `data` instead, but one entry for each block of
            this many elements along `axis`.
        name: The name of the node.

    Returns:
        `(data - zero_point) * scale`, in the dtype of `scale`.
    """

def det(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The determinant of each matrix. That of a large one often overflows: see `slogdet`.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a singular matrix's gradient does: `'raise'` a `ValueError` from the call that
            computes it, or be `'nan'`. Neither happens if the gradient that reaches its determinant is
            0, as when `where` masks it.
        name: The name of the node.

    Returns:
        A tensor with the leading axes of `data`. A singular matrix gives 0.

    Example:
        >>> round(float(sym.det(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]))), 3)
        -2.0
    """

def diagonal(
    data: Input[Same],
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    name: str | None = None,
) -> Same:
    """The diagonal of `data` over `axis1` and `axis2`, as a new last axis in their stead.

    It lies `offset` places above the main diagonal.

    `name` names the node.
    """

def digamma(data: Input[Same], *, name: str | None = None) -> Same:
    """The derivative of `lgamma` at `data`. It is NaN at the negative whole numbers.

    `name` names the node.
    """

def divide(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise quotient, `lhs / rhs`. Integers give floats.

    The inputs broadcast, as in NumPy. It is also called `broadcast_div` and `true_divide`. `name` names the node.

    Example:
        >>> sym.divide(sg.Tensor([1.0, 3.0]), 2)
        Tensor([0.5, 1.5], float64)
    """

def dot(
    a: Operand[Kind],
    b: Operand[Kind],
    out: Any = None,
    *,
    name: str | None = None,
) -> Kind:
    """The dot product, as in NumPy. A scalar operand just multiplies the other.

    On tensors, the result can be written in place.

    Args:
        a: A tensor, whose last axis is summed over.
        b: A tensor, whose last axis but one is summed over, or a vector.
        out: A tensor that receives the result, and is returned.
        name: The name of the node.

    Returns:
        A tensor with the other axes of `a`, and then those of `b`.

    Example:
        >>> float(sym.dot(sg.Tensor([1.0, 2.0]), [3.0, 4.0]))
        11.0
    """

def dropout(
    data: Input[Same],
    rate: float = 0.5,
    training: bool = False,
    seed: int = -1,
    scale_at: Literal['train', 'test'] = 'train',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Zeroes random elements in training.

    Args:
        data: The input.
        rate: The probability that an element is zeroed.
        training: Whether to drop anything. It is off by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        scale_at: With `'train'`, training divides the survivors by `1 - rate`, and inference is the
            identity. With `'test'`, inference multiplies by `1 - rate` instead.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> np.unique(sym.dropout(sg.Tensor(np.ones(100)), 0.5, training=True).data)
        array([0., 2.])
    """

def dynamic_slice(
    data: Operand[Kind],
    starts: Operand[Kind],
    sizes: Any,
    *,
    name: str | None = None,
) -> Kind:
    """Reads a slice of a fixed size, whose position may be computed.

    Args:
        data: The whole tensor.
        starts: A start for each leading axis: a tensor, or a list of symbols and numbers. A negative
            one counts from the end. A slice that leaves its axis raises `IndexError`.
        sizes: The slice's length along each of those axes. Later axes stay whole.
        name: The name of the node.

    Returns:
        The `sizes` elements from `starts` on, with as many axes as `data`.

    Example:
        >>> sym.dynamic_slice(sg.Tensor([10, 11, 12, 13]), [sg.Tensor(1)], [2])
        Tensor([11, 12], int64)
    """

def dynamic_update_slice(
    data: Operand[Kind],
    update: Operand[Kind],
    starts: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """Replaces a slice, whose position may be computed.

    Args:
        data: The whole tensor.
        update: The new elements, with as many axes as `data`. On the axes that `starts` does not
            reach, they start at 0.
        starts: A start for each leading axis: a tensor, or a list of symbols and numbers. A negative
            one counts from the end. A slice that leaves its axis raises `IndexError`.
        name: The name of the node.

    Returns:
        A copy of `data`, with `update` in place of the slice at `starts`.
    """

def eig(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> tuple[Same, Same]:
    """The eigenvalues and eigenvectors of any square matrices.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        `(values, vectors)`, both always complex. The values are (..., n), and ascend by real part,
        then by imaginary part. The vectors are the columns of (..., n, n). They have length 1, and
        the largest element of each is positive.
    """

def eigh(
    data: Input[Same],
    UPLO: Literal['L', 'U'] = 'L',
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> tuple[Same, Same]:
    """The eigenvalues and eigenvectors of symmetric or Hermitian matrices.

    The gradient is symmetric.

    Args:
        data: Square matrices, (..., n, n).
        UPLO: The triangle that is read: `'L'` for the lower, or `'U'` for the upper.
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        `(values, vectors)`. The values are (..., n), and ascend. The vectors are the columns of
        (..., n, n). They have length 1, and the largest element of each is positive.

    Example:
        >>> values, vectors = sym.eigh(sg.Tensor([[2.0, 1.0], [1.0, 2.0]]))
        >>> values.data.round(3)
        array([1., 3.])
    """

def eigvals(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The eigenvalues of any square matrices, in less time than `eig` takes.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        The complex values, (..., n), in the order of `eig`.
    """

def eigvalsh(
    data: Input[Same],
    UPLO: Literal['L', 'U'] = 'L',
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The eigenvalues of symmetric or Hermitian matrices, in less time than `eigh` takes.

    Args:
        data: Square matrices, (..., n, n).
        UPLO: The triangle that is read: `'L'` for the lower, or `'U'` for the upper.
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        The ascending values, (..., n). Their gradient is finite even where they repeat.
    """

def einsum(spec: str, *operands: Operand[Kind], name: str | None = None) -> Kind:
    """Sums products over labelled axes, as NumPy's `einsum` does.

    Operands are multiplied in pairs, on the matrix kernels, in the order that takes the fewest
    multiplications; with more than eight, the first pairs are chosen greedily.

    Args:
        spec: The subscripts, such as `"bij,bjk->bik"`. An implicit output, `...`, repeated
            subscripts and axes of length 1 mean what they do in NumPy.
        *operands: A tensor for each term of `spec`.
        name: The name of the node.

    Returns:
        A tensor with the axes of the output term.

    Example:
        >>> sym.einsum("ij,j->i", sg.Tensor([[1, 2], [3, 4]]), sg.Tensor([1, 10]))
        Tensor([21, 43], int64)
    """

def elemwise_add(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `add(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_div(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `divide(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_mod(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `mod(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_mul(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `multiply(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_pow(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `power(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_sub(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The result of `subtract(lhs, rhs)` for one shape, with no broadcasting.

    `name` names the node.
    """

def elemwise_sum(
    *args: Operand[Kind],
    num_args: int | None = None,
    name: str | None = None,
) -> Kind:
    """The sum of the tensors `args`, which have one shape. A `num_args` must be their number.

    `name` names the node.
    """

def elu(data: Input[Same], alpha: float = 1.0, *, name: str | None = None) -> Same:
    """The exponential linear unit: `data` from 0 up, and `alpha * (exp(data) - 1)` below.

    `name` names the node.
    """

def embedding(
    indices: Operand[Kind],
    weight: Operand[Kind] | None = None,
    num_embeddings: int | None = None,
    dim: int | None = None,
    ignore_index: int | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Looks up rows of a table.

    Args:
        indices: Row numbers, in any shape. A negative one counts from the end, and one out of range
            raises `IndexError`.
        weight: The table, (num_embeddings, dim). A new one starts standard normal.
            If left out, it is a new parameter.
        num_embeddings: The number of rows. It may be left out if the weight's shape gives it.
        dim: The length of a row, likewise.
        ignore_index: An index that gives a row of zeros, and no gradient.
        name: The name of the node.

    Returns:
        A tensor of shape `(*indices.shape, dim)`.

    Example:
        >>> tokens = sym.Variable("tokens", shape=(8, 20), dtype="int64")
        >>> sym.embedding(tokens, num_embeddings=1000, dim=64).shape
        (8, 20, 64)
    """

def equal(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs == rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_equal`. `name` names the node.

    Example:
        >>> sym.equal(sg.Tensor([1, 2]), 2)
        Tensor([False,  True], bool)
    """

def erf(data: Input[Same], *, name: str | None = None) -> Same:
    """The error function of `data`.

    `name` names the node.
    """

def erfc(data: Input[Same], *, name: str | None = None) -> Same:
    """The complementary error function, `1 - erf(data)`, accurate far into the tail.

    `name` names the node.
    """

def exp(data: Input[Same], *, name: str | None = None) -> Same:
    """The exponential of `data`.

    `name` names the node.

    Example:
        >>> sym.exp(sg.Tensor([0.0, 1.0])).data.round(3)
        array([1.   , 2.718])
    """

def expand_dims(
    data: Input[Same],
    axis: int,
    num_newaxis: int = 1,
    *,
    name: str | None = None,
) -> Same:
    """The tensor `data` with `num_newaxis` axes of length 1 before `axis`. -1 appends them.

    `name` names the node.

    Example:
        >>> sym.expand_dims(sg.Tensor([1, 2]), 0)
        Tensor([[1, 2]], int64)
    """

def expand_like(
    input: Operand[Kind],
    shape_like: Operand[Kind],
    axis: int | Sequence[int] = (),
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """Undoes a reduction: inserts the reduced axes, and repeats along them.

    Args:
        input: The reduced tensor.
        shape_like: A tensor whose shape the result takes.
        axis: The axes of the result that `input` lacks.
        exclude: Whether `axis` lists the axes that it has instead.
        name: The name of the node.

    Returns:
        The elements of `input`, in the shape of `shape_like`.
    """

def expm(data: Input[Same], *, name: str | None = None) -> Same:
    """The matrix exponential of each square matrix in `data`. One that is not finite gives NaN.

    `name` names the node.
    """

def expm1(data: Input[Same], *, name: str | None = None) -> Same:
    """The value of `exp(data) - 1`, accurate near 0.

    `name` names the node.
    """

def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Args:
        N: The number of rows.
        M: The number of columns, by default `N`.
        k: How many places the diagonal lies above the main one.
        dtype: By default that of where it is used.
        name: The name of the node.

    Returns:
        An (N, M) matrix.

    Example:
        >>> sg.compile(sym.eye(2))()
        array([[1., 0.],
               [0., 1.]], dtype=float32)
    """

def fft(
    real: Operand[Kind],
    imag: Operand[Kind],
    *,
    name: str | None = None,
) -> tuple[Kind, Kind]:
    """The discrete Fourier transform of `real + i * imag` along the last axis, as (real, imag).

    The inputs have one shape, and the result is not scaled. Any length takes n log n time; one
    with a prime factor above 61 takes several times as long as its neighbours.

    `name` names the node.
    """

def flatnonzero(data: Input[Same], *, name: str | None = None) -> Same:
    """The positions of the non-zero elements in the flattened `data`. `name` names the node."""

def flatten(data: Input[Same], *, name: str | None = None) -> Same:
    """A matrix that keeps axis 0 of `data` and merges the others, unlike NumPy's `flatten`.

    `name` names the node.

    Example:
        >>> sym.flatten(sym.Variable("x", shape=(8, 3, 4))).shape
        (8, 12)
    """

def flip(data: Input[Same], axis: int = 0, *, name: str | None = None) -> Same:
    """The tensor `data`, reversed along one `axis`.

    `name` names the node.

    Example:
        >>> sym.flip(sg.Tensor([1, 2, 3]))
        Tensor([3, 2, 1], int64)
    """

def floor(data: Input[Same], *, name: str | None = None) -> Same:
    """The elements of `data`, rounded down.

    `name` names the node.
    """

def floor_divide(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The quotient rounded down, `lhs // rhs`. An integer divided by 0 gives 0.

    The inputs broadcast, as in NumPy. `name` names the node.
    """

def fmod(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The remainder of `lhs` by `rhs` that has the sign of `lhs`, as in C.

    An integer modulo 0 gives 0.

    The inputs broadcast, as in NumPy. `name` names the node.

    Example:
        >>> sym.fmod(sg.Tensor([-7, 7]), 3)
        Tensor([-1,  1], int64)
    """

def fold(
    data: Input[Same],
    output_size: int | Sequence[int],
    kernel_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    *,
    name: str | None = None,
) -> Same:
    """Adds each column to its window in an image of zeros (col2im): the adjoint of `unfold`.

    Args:
        data: The columns, (N, C * prod(kernel_size), windows).
        output_size: A length for every spatial axis.
        kernel_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows.
        padding: The zeros around the image, as `conv_nd` takes their widths.
        dilation: The step between the elements of a window.
        name: The name of the node.

    Returns:
        The images, `(N, C, *output_size)`.
    """

def full(
    shape: int | str | None | Sequence[int | str | None] | None = None,
    fill_value: Any = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """A tensor of `shape` and `dtype` that is `fill_value` everywhere.

    A shape or a dtype that is left out is inferred from where the result is used.

    `name` names the node.

    Example:
        >>> sg.compile(sym.full((2,), 7, "int32"))()
        array([7, 7], dtype=int32)
    """

def full_like(data: Input[Same], fill_value: Any, *, name: str | None = None) -> Same:
    """A tensor with the shape and dtype of `data` that is `fill_value` everywhere.

    `name` names the node.
    """

@overload
def fused_batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    residual: Operand[Kind] | None = None,
    activation: Literal['relu'] = 'relu',
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: Literal[False] = False,
    *,
    name: str | None = None,
) -> Kind:
    """Batch normalisation, a residual sum and a ReLU: `relu(batch_norm(data) + residual)`.

    Args:
        data: The input, such as (N, C, H, W).
        gamma: The scale. All four parameters share one shape, like `(C,)` or `(1, C, 1, 1)`.
            If left out, it is a new parameter.
        beta: The shift.
            If left out, it is a new parameter.
        moving_mean: The running mean, which training updates.
            If left out, it is a new parameter.
        moving_var: The running variance, likewise.
            If left out, it is a new parameter.
        residual: An optional tensor in the shape of `data`, which the statistics ignore.
        activation: Only `'relu'`.
        axis: The axis of channels, or several. Statistics are taken over all the others.
        epsilon: Added to the variance, so that nothing is divided by 0.
        center: Whether `beta` is applied.
        scale: Whether `gamma` is applied.
        training: Whether to use this batch's statistics, and to update the running ones.
        momentum: The share of the running statistics that an update keeps: 1 minus PyTorch's.
        output_stat: Whether to give the mean and the variance that were used too.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`, and with `output_stat` the mean and the variance.
    """
@overload
def fused_batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    residual: Operand[Kind] | None = None,
    activation: Literal['relu'] = 'relu',
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: Literal[True] = ...,
    *,
    name: str | None = None,
) -> tuple[Kind, ...]: ...
@overload
def fused_batch_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    moving_mean: Operand[Kind] | None = None,
    moving_var: Operand[Kind] | None = None,
    residual: Operand[Kind] | None = None,
    activation: Literal['relu'] = 'relu',
    axis: int | Sequence[int] = (1,),
    epsilon: float = 1e-05,
    center: bool = True,
    scale: bool = True,
    training: bool = False,
    momentum: float = 0.9,
    output_stat: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

def gather_nd(data: Operand[Kind], indices: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elements `data[indices[0], indices[1], ...]`, for coordinates along the first axis.

    `name` names the node.
    """

def gelu(data: Input[Same], approximate: bool = False, *, name: str | None = None) -> Same:
    """The Gaussian error linear unit: `data` times its standard normal CDF.

    With `approximate`, the CDF is replaced by the usual tanh approximation.

    `name` names the node.

    Example:
        >>> sym.gelu(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.841])
    """

def getitem(data: Input[Same], key: Any, *, name: str | None = None) -> Same:
    """The elements `data[key]`, as in NumPy.

    `key` may hold ints, slices, `...`, `None`, index arrays or symbols, and masks.

    A mask that is a symbol gives a length that depends on data. A slice whose bounds are symbols
    needs a known length, as in `x[i : i + 2]`. Such a slice, or an index in an array or a symbol,
    that is out of range raises `IndexError` when the function runs.

    `name` names the node.

    Example:
        >>> sym.getitem(sg.Tensor([10, 11, 12]), [2, 0])
        Tensor([12, 10], int64)
    """

def global_avg_pool2d(
    data: Input[Same],
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    *,
    name: str | None = None,
) -> Same:
    """Average pooling over whole images.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        name: The name of the node.

    Returns:
        The mean of each channel of each image. Both spatial axes stay, with length 1.

    Example:
        >>> sym.global_avg_pool2d(sym.Variable("x", shape=(8, 16, 7, 7))).shape
        (8, 16, 1, 1)
    """

def global_max_pool2d(
    data: Input[Same],
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    *,
    name: str | None = None,
) -> Same:
    """Max pooling over whole images, as in `max_pool2d`.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        name: The name of the node.

    Returns:
        The maximum of each channel of each image. Both spatial axes stay, with length 1.
    """

def greater(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs > rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_greater`. `name` names the node.
    """

def greater_equal(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs >= rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_greater_equal`. `name` names the node.
    """

def grid_sample(
    data: Operand[Kind],
    grid: Operand[Kind],
    mode: Literal['bilinear', 'nearest', 'bicubic'] = 'bilinear',
    padding_mode: Literal['zeros', 'border', 'reflection'] = 'zeros',
    align_corners: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """Interpolates images at the points of a grid, as PyTorch's `grid_sample` does.

    Args:
        data: The images, `(N, C, *spatial)`, with any number of spatial axes.
        grid: The points, `(N, *out, rank)`, each of which lists the last spatial axis first, as in
            (x, y). It gets a gradient too, and may have another float dtype than `data`.
        mode: The interpolation: `'bilinear'`, `'nearest'` or `'bicubic'`.
        padding_mode: What lies outside: `'zeros'`, the `'border'` or a `'reflection'`.
        align_corners: Whether -1 and 1 are the centres of the outermost elements, instead of their
            outer edges.
        name: The name of the node.

    Returns:
        The samples, `(N, C, *out)`.
    """

def group_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    groups: int = 1,
    epsilon: float = 1e-05,
    *,
    name: str | None = None,
) -> Kind:
    """Group normalisation: standardises each sample within groups of consecutive channels.

    Args:
        data: The input, (N, C, ...).
        gamma: The scale that is then applied to each channel, (C,).
            If left out, it is a new parameter.
        beta: The shift, likewise.
            If left out, it is a new parameter.
        groups: The number of groups, which divides C. Each has its own mean and biased variance.
        epsilon: Added to the variance, so that nothing is divided by 0.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.
    """

def gru_cell(
    x: Operand[Kind],
    h: Operand[Kind] | None,
    w: Operand[Kind],
    wr: Operand[Kind],
    b: Operand[Kind] | None = None,
    br: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """One step of a gated recurrent unit with H units.

    `x @ w + b` and `h @ wr + br` each split into update, reset and candidate blocks. The gates `z`
    and `r` are the sigmoids of their two blocks' sums, and the new candidate is
    `n = tanh(x's candidate + r * h's candidate)`.

    Args:
        x: The input, (..., inputs).
        h: The hidden state, (..., H), or `None` for zeros.
        w: The input weights, (inputs, 3H).
        wr: The recurrent weights, (H, 3H).
        b: An optional input bias, (3H,).
        br: An optional recurrent bias, (3H,).
        name: The name of the node.

    Returns:
        The next hidden state, `z * h + (1 - z) * n`.
    """

def hard_sigmoid(
    data: Input[Same],
    slope: float = 0.2,
    offset: float = 0.5,
    *,
    name: str | None = None,
) -> Same:
    """The line `slope * data + offset`, clipped to [0, 1]. Its derivative is 0 at the corners.

    `name` names the node.
    """

def huber_loss(
    pred: Operand[Kind],
    target: Operand[Kind],
    delta: float = 1.0,
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    axis: int | Sequence[int] | None = None,
    per_batch: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """The Huber loss, which is quadratic for small errors and linear for large ones.

    With `d = abs(pred - target)`, it is `d**2 / 2` below `delta`, and then
    `delta * (d - delta / 2)`.

    Args:
        pred: The predictions.
        target: The true values, in the same shape: they do not broadcast.
        delta: The positive error at which it turns linear.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        axis: The axes of the sum or the mean, by default all.
        per_batch: Whether to divide by the length of axis 0 as well, whatever the reduction.
        name: The name of the node.

    Returns:
        The loss without those axes, or with `'none'` a tensor in the shape of `pred`.

    Example:
        >>> sym.huber_loss(sg.Tensor([0.5, 3.0]), [0.0, 0.0], reduction="none")
        Tensor([0.125, 2.5  ], float64)
    """

def identity(data: Input[Same], *, name: str | None = None) -> Same:
    """The values of `data`, unchanged.

    It is also called `identity`. `name` names the node.
    """

def ifft(
    real: Operand[Kind],
    imag: Operand[Kind],
    *,
    name: str | None = None,
) -> tuple[Kind, Kind]:
    """The inverse `fft` of `real + i * imag`, as (real, imag). It divides by the length.

    `name` names the node.
    """

def imag(data: Input[Same], *, name: str | None = None) -> Same:
    """The imaginary part of `data`, as a real number. That of a real number is 0.

    `name` names the node.
    """

def image_augmentation(
    data: Input[Same],
    shape: int | Sequence[int] | None = None,
    pad: int | Sequence[int] = (0, 0),
    min_scale: float = 1.0,
    max_scale: float = 1.0,
    angle: float = 0.0,
    aspect_ratio: float = 1.0,
    distortion: float = 0.0,
    flip_lr: bool = False,
    flip_ud: bool = False,
    brightness: float = 0.0,
    brightness_each: bool = False,
    contrast: float = 1.0,
    contrast_center: float = 0.0,
    contrast_each: bool = False,
    noise: float = 0.0,
    seed: int = -1,
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Randomly zooms, rotates, distorts, flips, crops and recolours each image.

    Sampling is bilinear, and clamps at the edge. A value `v` then becomes `(v + b -
    contrast_center) * k + contrast_center`, plus noise. The defaults change nothing.

    It has no gradient.

    Args:
        data: The images, (..., C, H, W).
        shape: The last lengths of the result, which is cut from anywhere in the padded image.
        pad: The height and width by which each side is padded.
        min_scale: The least zoom. The zoom is log-uniform.
        max_scale: The greatest zoom.
        angle: The greatest rotation either way, in radians.
        aspect_ratio: The greatest ratio of the zoom's width to its height, either way.
        distortion: Radial distortion has the strength `exp(u) - 1`, for `u` within this of 0.
        flip_lr: Whether to mirror left and right, with a probability of one half.
        flip_ud: The same for up and down.
        brightness: `b` is uniform within this of 0.
        brightness_each: Whether each channel has its own `b`.
        contrast: `k` is log-uniform between this and its reciprocal.
        contrast_center: The value that a change of contrast leaves alone.
        contrast_each: Whether each channel has its own `k`.
        noise: The standard deviation of the normal noise is drawn from 0 to this.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The new images.
    """

def inq_conv(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    fixed: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    num_bits: int = 4,
    inq_iterations: int | Sequence[int] = (),
    selection_algorithm: Literal['largest_abs', 'random'] = 'largest_abs',
    seed: int = -1,
    channels: int | None = None,
    kernel_size: int | Sequence[int] | None = None,
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    use_bias: bool = True,
    ceil_mode: bool = False,
    base_axis: int = 1,
    *,
    stored_weight: Operand[Kind] | None = None,
    stored_fixed: Operand[Kind] | None = None,
    calls: Operand[Kind] | None = None,
    stream: Operand[Kind] | None = None,
    name: str | None = None,
) -> Kind:
    """Incremental network quantisation of `conv_nd`, as `inq_dense` is of `dense`.

    Args:
        data: The input, `(*batch, C, *spatial)`.
        weight: The kernels, `(channels, C / groups, *kernel_size)`.
            If left out, it is a new parameter.
        fixed: Marks the weights that are quantised. Like `weight`, it is a parameter that calls change.
            If left out, it is a new parameter.
        bias: One number for each output, which is not quantised.
            If left out, it is a new parameter.
        num_bits: A quantised weight is 0, or has one of `2 ** (num_bits - 2)` magnitudes from that of
            the largest weight down.
        inq_iterations: The calls, counted from 0, that each fix half of the free weights. The last one
            listed fixes all.
        selection_algorithm: Which half: the `'largest_abs'`, or with `'random'` each by a coin toss.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        channels: The number of output channels.
        kernel_size: The kernel's lengths.
        strides: The step between windows.
        padding: The zeros around the data.
        dilation: The step between the elements of a window.
        groups: The number of groups that the channels split into.
        use_bias: Whether a bias is added.
        ceil_mode: Whether the number of windows is rounded up.
        base_axis: The axis of channels.
        stored_weight: State: the weight that the last call used.
            If left out, it is a new parameter.
        stored_fixed: State: which weights were fixed after the last call.
            If left out, it is a new parameter.
        calls: State: the number of calls so far.
            If left out, it is a new parameter.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The convolution, `(*batch, channels, *out)`.
    """

def inq_dense(
    data: Operand[Kind],
    weight: Operand[Kind] | None = None,
    fixed: Operand[Kind] | None = None,
    bias: Operand[Kind] | None = None,
    num_bits: int = 4,
    inq_iterations: int | Sequence[int] = (),
    selection_algorithm: Literal['largest_abs', 'random'] = 'largest_abs',
    seed: int = -1,
    units: int | Sequence[int] | None = None,
    use_bias: bool = True,
    base_axis: int | None = None,
    weight_layout: Literal['OI', 'IO'] = 'OI',
    *,
    stored_weight: Operand[Kind] | None = None,
    stored_fixed: Operand[Kind] | None = None,
    calls: Operand[Kind] | None = None,
    stream: Operand[Kind] | None = None,
    name: str | None = None,
) -> Kind:
    """Incremental network quantisation: `dense`, whose weights become powers of two in stages.

    Gradients are those of `dense`. An optimiser may move a fixed weight; the next call restores it.

    Args:
        data: The input, (..., inputs).
        weight: The weights, (units, inputs).
            If left out, it is a new parameter.
        fixed: Marks the weights that are quantised. Like `weight`, it is a parameter that calls change.
            If left out, it is a new parameter.
        bias: One number for each output, which is not quantised.
            If left out, it is a new parameter.
        num_bits: A quantised weight is 0, or has one of `2 ** (num_bits - 2)` magnitudes from that of
            the largest weight down.
        inq_iterations: The calls, counted from 0, that each fix half of the free weights. The last one
            listed fixes all.
        selection_algorithm: Which half: the `'largest_abs'`, or with `'random'` each by a coin toss.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        units: The number of outputs, or their shape.
        use_bias: Whether a bias is added.
        base_axis: If given, the axes of `data` from this one on are merged into `inputs`.
        weight_layout: `'OI'`, or `'IO'` for a weight of shape (inputs, units).
        stored_weight: State: the weight that the last call used.
            If left out, it is a new parameter.
        stored_fixed: State: which weights were fixed after the last call.
            If left out, it is a new parameter.
        calls: State: the number of calls so far.
            If left out, it is a new parameter.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        A tensor of shape (..., units).
    """

def interpolate(
    data: Input[Same],
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Literal['nearest', 'nearest-exact', 'linear', 'bilinear', 'trilinear', 'cubic', 'bicubic'] = 'nearest',
    align_corners: bool = False,
    antialias: bool = False,
    axes: int | Sequence[int] | None = None,
    coordinates: Literal['half_pixel', 'half_pixel_symmetric', 'pytorch_half_pixel', 'asymmetric', 'tf_half_pixel_for_nn'] | None = None,
    rounding: Literal['floor', 'ceil', 'round_prefer_floor', 'round_prefer_ceil'] = 'floor',
    cubic_a: float | None = None,
    exclude_outside: bool | None = None,
    box: float | Sequence[float] | None = None,
    fill_value: float = 0.0,
    *,
    name: str | None = None,
) -> Same:
    """Resizes by nearest, linear or cubic interpolation, with PyTorch's conventions.

    The scale `s` of an axis is its `scale_factor`, or else the ratio of its lengths. At most one of
    `align_corners`, `coordinates` and `box` says where the samples lie.

    Results differ from PyTorch's for `antialias` with `align_corners`, and for a `scale_factor`
    other than 1 that leaves a length unchanged, which is applied here like any other.

    Args:
        data: The input, `(N, C, *spatial)` unless `axes` is given.
        size: The new lengths, one for all resized axes or one for each.
        scale_factor: Likewise. Without `size`, a length becomes `floor(length * scale_factor)`.
        mode: `'nearest'`, `'linear'` or `'cubic'`. The prefixes `bi` and `tri` change nothing.
            `'nearest-exact'` takes the element under each output's centre, `(i + 0.5) / s`.
        align_corners: Whether the samples are spaced from the first element to the last.
        antialias: Whether the filter widens by `1 / s` when shrinking.
        axes: The axes to resize, by default all from axis 2 on.
        coordinates: Where output `i` samples. `'asymmetric'`, the default of `'nearest'`, is at
            `i / s`, and `'half_pixel'`, the default otherwise, is at `(i + 0.5) / s - 0.5`. The
            other three are those of ONNX's `Resize`.
        rounding: How `'nearest'` rounds that position.
        cubic_a: The coefficient of Keys' kernel: -0.75, or -0.5 with `antialias`.
        exclude_outside: Whether taps beyond an edge are dropped instead of repeating it. It
            defaults to `antialias`.
        box: Fractions of the span from the first element to the last, between which the samples are
            spaced: every axis's start, then every end.
        fill_value: The value of the samples of a `box` that lie outside the data.
        name: The name of the node.

    Returns:
        The resized tensor, in the dtype of `data`. Integers are rounded to the nearest.

    Example:
        >>> sym.interpolate(sg.Tensor([[[0.0, 4.0]]]), scale_factor=2, mode="linear")
        Tensor([[[0., 1., 3., 4.]]], float64)
    """

def inv(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The inverse of each matrix.

    `solve(a, b)` is quicker and more accurate than `inv(a) @ b`.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a singular matrix does: `'raise'` a `ValueError`, or give `'nan'` and leave the
            rest of the batch alone. Its gradients are then NaN too, or 0 where its result is masked, as
            by `where`.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.inv(sg.Tensor([[2.0, 2.0], [2.0, 4.0]]))
        Tensor([[ 1. , -0.5],
                [-0.5,  0.5]], float64)
    """

def invert(data: Input[Same], *, name: str | None = None) -> Same:
    """The bitwise complement of integers or bools, `~data`.

    It has no gradient. `name` names the node.
    """

def irfft(
    real: Operand[Kind],
    imag: Operand[Kind],
    n: int | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """The real signal of length `n` whose `rfft` is `(real, imag)`.

    By default `n` is `2 * (bins - 1)`.

    `name` names the node.
    """

def isfinite(data: Input[Same], *, name: str | None = None) -> Same:
    """Whether each element of `data` is neither infinite nor NaN.

    It has no gradient. `name` names the node.
    """

def isinf(data: Input[Same], *, name: str | None = None) -> Same:
    """Whether each element of `data` is infinite.

    It has no gradient. `name` names the node.
    """

def isnan(data: Input[Same], *, name: str | None = None) -> Same:
    """Whether each element of `data` is NaN.

    It has no gradient. `name` names the node.
    """

def l2_normalize(
    data: Input[Same],
    eps: float,
    axis: int | Sequence[int] | None,
    *,
    name: str | None = None,
) -> Same:
    """The unit vectors `data / sqrt(max(sum(data**2), eps))`, computed without overflow.

    The sum is over `axis`, which is one axis, several, or `None` for all.

    `name` names the node.
    """

def layer_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    beta: Operand[Kind] | None = None,
    base_axis: int = -1,
    epsilon: float = 1e-05,
    epsilon_on: Literal['var', 'std'] = 'var',
    *,
    name: str | None = None,
) -> Kind:
    """Layer normalisation: `gamma * (data - mean) / sqrt(variance + epsilon) + beta`.

    Args:
        data: The input.
        gamma: The scale, in the shape of the normalised axes.
            If left out, it is a new parameter.
        beta: The shift, likewise.
            If left out, it is a new parameter.
        base_axis: The mean and the biased variance are over the axes from this one on.
        epsilon: Added to the variance, so that nothing is divided by 0.
        epsilon_on: `'var'`, or `'std'` to divide by `sqrt(variance) + epsilon` instead.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.layer_norm(sg.Tensor([[1.0, 3.0]]), np.ones(2), np.zeros(2)).data.round(3)
        array([[-1.,  1.]])
    """

def leaky_relu(data: Input[Same], alpha: float = 0.25, *, name: str | None = None) -> Same:
    """The leaky ReLU: `data` above 0, and `alpha * data` elsewhere.

    `name` names the node.

    Example:
        >>> sym.leaky_relu(sg.Tensor([-1.0, 2.0]), alpha=0.5)
        Tensor([-0.5,  2. ], float64)
    """

def left_shift(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The integers `lhs << rhs`. A negative or over-wide shift gives 0.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_left_shift`. `name` names the node.
    """

def less(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs < rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_less`. `name` names the node.
    """

def less_equal(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs <= rhs`, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_less_equal`. `name` names the node.
    """

def lgamma(data: Input[Same], *, name: str | None = None) -> Same:
    """The value of `log(abs(gamma(data)))`. It is `inf` at the poles and infinities.

    `name` names the node.
    """

def linspace(
    start: float,
    stop: float,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """A given count of evenly spaced numbers, as from NumPy's `linspace`.

    Args:
        start: The first number.
        stop: The end of the interval.
        num: How many numbers there are.
        endpoint: Whether the last one is `stop`. Otherwise it is one step short of that.
        dtype: By default that of where they are used. An integer dtype rounds them down.
        name: The name of the node.

    Returns:
        A vector of length `num`.

    Example:
        >>> sg.compile(sym.linspace(0, 1, 5))()
        array([0.  , 0.25, 0.5 , 0.75, 1.  ], dtype=float32)
    """

def log(data: Input[Same], *, name: str | None = None) -> Same:
    """The natural logarithm of `data`, or NaN if it is real and negative.

    `name` names the node.

    Example:
        >>> sym.log(sg.Tensor([1.0, 10.0])).data.round(3)
        array([0.   , 2.303])
    """

def log10(data: Input[Same], *, name: str | None = None) -> Same:
    """The logarithm of `data` to base 10, which gives whole numbers for powers of ten.

    `name` names the node.
    """

def log1p(data: Input[Same], *, name: str | None = None) -> Same:
    """The value of `log(1 + data)`, accurate near 0.

    `name` names the node.
    """

def log2(data: Input[Same], *, name: str | None = None) -> Same:
    """The logarithm of `data` to base 2, exact for powers of two.

    `name` names the node.
    """

def log_sigmoid(data: Input[Same], *, name: str | None = None) -> Same:
    """The value of `log(sigmoid(data))`, computed without overflow.

    `name` names the node.
    """

def log_softmax(data: Input[Same], axis: int = -1, *, name: str | None = None) -> Same:
    """The logarithm of `softmax(data, axis)`, computed without overflow or underflow.

    `name` names the node.

    Example:
        >>> sym.log_softmax(sg.Tensor([0.0, 1000.0]))
        Tensor([-1000.,     0.], float64)
    """

def logaddexp(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The value of `log(exp(lhs) + exp(rhs))`, computed without overflow.

    Equal infinities share the gradient.

    The inputs broadcast, as in NumPy. `name` names the node.
    """

def logical_and(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs` and `rhs` are both non-zero, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def logical_not(data: Input[Same], *, name: str | None = None) -> Same:
    """Whether each element of `data` is zero.

    It has no gradient. `name` names the node.
    """

def logical_or(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs` or `rhs` is non-zero, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def logical_xor(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether just one of `lhs` and `rhs` is non-zero, elementwise.

    The inputs broadcast, as in NumPy. It has no gradient. `name` names the node.
    """

def logsumexp(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The value of `log(sum(exp(data)))`, computed without overflow.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        name: The name of the node.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> round(float(sym.logsumexp(sg.Tensor([1000.0, 1000.0]))), 2)
        1000.69
    """

def lp_pool_nd(
    data: Input[Same],
    p: float,
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool | Literal['clip'] = False,
    *,
    name: str | None = None,
) -> Same:
    """Norm pooling over any number of spatial axes.

    Args:
        data: The input, `(N, C, *spatial)`.
        p: The order of the norm, which is positive and finite.
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows. It is 1 by default, and not the window.
        padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
        dilation: The step between the elements of a window.
        ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
            `True`: a last window that starts beyond the data is dropped, and one that overhangs the
            padding is cut short there.
        name: The name of the node.

    Returns:
        `sum(abs(x) ** p) ** (1 / p)` of each window, `(N, C, *out)`.
    """

def lrn(
    data: Input[Same],
    size: int,
    axis: int,
    alpha: float,
    beta: float,
    bias: float,
    *,
    name: str | None = None,
) -> Same:
    """Local response normalisation: `data / (bias + alpha * S / size) ** beta`.

    Args:
        data: The input.
        size: S is the sum of the squares within `size // 2` positions, cut off at the ends.
        axis: The axis along which S is summed, usually that of the channels.
        alpha: The factor on S.
        beta: The exponent.
        bias: The constant term.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.
    """

def lstm_cell(
    x: Operand[Kind],
    h: Operand[Kind] | None,
    c: Operand[Kind] | None,
    w: Operand[Kind],
    wr: Operand[Kind],
    b: Operand[Kind] | None = None,
    peephole: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> tuple[Kind, Kind]:
    """One step of a long short-term memory with H units.

    `x @ w + h @ wr + b` splits into candidate, forget, input and output blocks, which is not
    PyTorch's order. Then `c' = sigmoid(input) * tanh(candidate) + sigmoid(forget) * c` and
    `h' = sigmoid(output) * tanh(c')`.

    Args:
        x: The input, (..., inputs).
        h: The hidden state, (..., H), or `None` for zeros.
        c: The cell state, likewise.
        w: The input weights, (inputs, 4H).
        wr: The recurrent weights, (H, 4H).
        b: An optional bias, (4H,).
        peephole: Optional weights, (3H,), in blocks forget, input and output. Each is added to its
            gate, the first two times the old `c`, and the last times the new one.
        name: The name of the node.

    Returns:
        The next `(h, c)`.
    """

def lstsq(
    a: Operand[Kind],
    b: Operand[Kind],
    rtol: Operand[Kind] | None = None,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> tuple[Kind, Kind, Kind, Kind]:
    """Finds the `x` of least norm that minimises `norm(a @ x - b)`.

    Derivatives are as in `pinv`.

    Args:
        a: Matrices, (..., m, n).
        b: A vector (m,), or matrices (..., m, k). Leading axes broadcast.
        rtol: Singular values that are at most this times the largest count as zero. By default it is
            the dtype's epsilon times the longer side.
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`.
        name: The name of the node.

    Returns:
        `(x, residuals, rank, s)`, with the squared residuals and the singular values of `a`. As in
        NumPy the residuals are empty unless `a` is tall, but a deficient rank keeps them.
    """

def matmul(
    lhs: Operand[Kind],
    rhs: Operand[Kind],
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """The matrix product `lhs @ rhs`, as in NumPy.

    Either operand may be a SciPy sparse matrix or array, whose entries are read now.

    Args:
        lhs: Matrices (..., m, k), or a vector (k,).
        rhs: Matrices (..., k, n), or a vector (k,). Leading axes broadcast.
        transpose_a: Whether to swap the last two axes of `lhs` first.
        transpose_b: The same for `rhs`.
        name: The name of the node.

    Returns:
        A tensor of shape (..., m, n), without the axis that a vector lacks.

    Example:
        >>> sym.matmul(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]), [1.0, 10.0])
        Tensor([21., 43.], float64)
    """

@overload
def max(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: Literal[False] = False,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The greatest element, or NaN if there is one. Ties share the gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        with_index: Whether to add the result of `argmax` as a second output.
        only_index: Whether to give that alone.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes, none of which may be empty.

    Example:
        >>> sym.max(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor([4, 3], int64)
    """
@overload
def max(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: Literal[True] = ...,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def max(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: bool = False,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

@overload
def max_pool2d(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: Literal[False] = False,
    *,
    name: str | None = None,
) -> Same:
    """Max pooling of images, as `max_pool_nd` with a choice of layouts.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows. It is 1 by default, and not the window.
        padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
            `True`: a last window that starts beyond the data is dropped, and one that overhangs the
            padding is cut short there.
        return_indices: Whether to give each maximum's flat position within its channel too.
        name: The name of the node.

    Returns:
        The maximum of each window, and with `return_indices` the int64 positions.

    Example:
        >>> sym.max_pool2d(sg.Tensor([[[[1, 2, 5, 0], [3, 4, 1, 1]]]]), 2, strides=2)
        Tensor([[[[4, 5]]]], int64)
    """
@overload
def max_pool2d(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: Literal[True] = ...,
    *,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def max_pool2d(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal['same', 'valid'] = (0, 0),
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

@overload
def max_pool_nd(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: Literal[False] = False,
    dilation: int | Sequence[int] = 1,
    *,
    name: str | None = None,
) -> Same:
    """Max pooling over any number of spatial axes.

    The first maximum of a window takes the gradient. Padding never wins over a real element, and a
    window that is all padding gives the dtype's least value, at position -1.

    Args:
        data: The input, `(N, C, *spatial)`.
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows. It is 1 by default, and not the window.
        padding: The widths around the data, or `'same'` or `'valid'`, as in `conv_nd`.
        ceil_mode: Whether the number of windows is rounded up instead of down. `'clip'` is PyTorch's
            `True`: a last window that starts beyond the data is dropped, and one that overhangs the
            padding is cut short there.
        return_indices: Whether to give each maximum's flat position within its channel too.
        dilation: The step between the elements of a window.
        name: The name of the node.

    Returns:
        The maximum of each window, `(N, C, *out)`, and with `return_indices` the int64 positions.
    """
@overload
def max_pool_nd(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: Literal[True] = ...,
    dilation: int | Sequence[int] = 1,
    *,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def max_pool_nd(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal['same', 'valid'] = 0,
    ceil_mode: bool | Literal['clip'] = False,
    return_indices: bool = False,
    dilation: int | Sequence[int] = 1,
    *,
    name: str | None = None,
) -> Any: ...

def max_unpool_nd(
    data: Operand[Kind],
    indices: Operand[Kind],
    output_size: int | Sequence[int],
    *,
    name: str | None = None,
) -> Kind:
    """Puts the maxima of `max_pool_nd` back where they came from.

    Args:
        data: The pooled values, `(N, C, *pooled)`.
        indices: Their flat positions within a channel, in the same shape. Repeated ones add up.
        output_size: The spatial lengths of the result.
        name: The name of the node.

    Returns:
        A tensor of shape `(N, C, *output_size)`, which is 0 at the other positions.
    """

def maximum(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise greater of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    The inputs broadcast, as in NumPy. It is also called `broadcast_max`. `name` names the node.

    Example:
        >>> sym.maximum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([3., 5.], float64)
    """

def mean(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The mean of the elements along some axes. That of no elements is NaN.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        name: The name of the node.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> sym.mean(sg.Tensor([[1.0, 2.0], [3.0, 4.0]]), axis=1)
        Tensor([1.5, 3.5], float64)
    """

def mean_subtraction(
    data: Operand[Kind],
    running_mean: Operand[Kind] | None = None,
    count: Operand[Kind] | None = None,
    base_axis: int = 1,
    training: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """Subtracts the mean of all the batches so far.

    Args:
        data: The input, such as (N, C, H, W).
        running_mean: That mean, in the shape of one sample.
            If left out, it is a new parameter.
        count: The number of batches so far, an integer tensor of shape `(1,)`.
            If left out, it is a new parameter.
        base_axis: The axes before this one are the batch.
        training: Whether first to take this batch's mean into `running_mean`, and add 1 to `count`.
            The gradient allows for the batch's share in the new mean.
        name: The name of the node.

    Returns:
        `data - running_mean`.
    """

@overload
def min(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: Literal[False] = False,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The least element, or NaN if there is one. Ties share the gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        with_index: Whether to add the result of `argmin` as a second output.
        only_index: Whether to give that alone.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes, none of which may be empty.

    Example:
        >>> sym.min(sg.Tensor([[1, 4], [3, 2]]), axis=1)
        Tensor([1, 2], int64)
    """
@overload
def min(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: Literal[True] = ...,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def min(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    with_index: bool = False,
    only_index: bool = False,
    *,
    name: str | None = None,
) -> Any: ...

def minimum(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise lesser of `lhs` and `rhs`, or NaN if either is.

    On a tie each side takes half of the gradient.

    The inputs broadcast, as in NumPy. It is also called `broadcast_min`. `name` names the node.

    Example:
        >>> sym.minimum(sg.Tensor([1.0, 5.0]), 3)
        Tensor([1., 3.], float64)
    """

def mod(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The remainder `lhs % rhs`, which has the sign of `rhs`. An integer modulo 0 gives 0.

    The inputs broadcast, as in NumPy. It is also called `broadcast_mod` and `remainder`. `name` names the node.
    """

def moveaxis(
    data: Input[Same],
    source: int,
    destination: int,
    *,
    name: str | None = None,
) -> Same:
    """The tensor `data` with its axis `source` moved to `destination`, and the others in order.

    `name` names the node.

    Example:
        >>> sym.moveaxis(sg.Tensor(np.ones((2, 3, 4))), 0, -1).shape
        (3, 4, 2)
    """

def mse_loss(
    pred: Operand[Kind],
    target: Operand[Kind],
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    ignore_nan: bool = False,
    half: bool = False,
    per_batch: bool = False,
    *,
    name: str | None = None,
) -> Kind:
    """The squared error, `(pred - target) ** 2`.

    Args:
        pred: The predictions.
        target: The true values, in the same shape: they do not broadcast.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        ignore_nan: Whether a NaN difference is taken as 0, which the mean still counts.
        half: Whether to divide by 2.
        per_batch: Whether to divide by the length of axis 0 as well, whatever the reduction.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `pred`.

    Example:
        >>> float(sym.mse_loss(sg.Tensor([1.0, 2.0]), [1.0, 4.0]))
        2.0
    """

def multiply(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise product, `lhs * rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_mul`. `name` names the node.

    Example:
        >>> sym.multiply(sg.Tensor([1.0, 2.0]), [3.0, 4.0])
        Tensor([3., 8.], float64)
    """

def negative(data: Input[Same], *, name: str | None = None) -> Same:
    """The negation, `-data`.

    `name` names the node.
    """

def negative_sampling_loss(
    data: Operand[Kind],
    label: Operand[Kind],
    weight: Operand[Kind],
    samples: Operand[Kind] | None = None,
    ignore_index: int | None = -1,
    reduction: str = 'sum',
    *,
    sampler: Callable[[tuple[int, int]], Any] | None = None,
    sample_size: int | None = None,
    name: str | None = None,
) -> Kind:
    """The negative sampling loss of word2vec.

    For each row it is `softplus(-x . weight[label])`, plus `softplus(x . weight[s])` for each
    sample `s`.

    On tensors, `sampler` and `sample_size` may stand for `samples`.

    Args:
        data: A row of features `x` for each example, (N, F).
        label: The true words, (N,). Here and in `samples`, a word that is negative or too large raises
            `IndexError`, unless its row is ignored.
        weight: A row for each word, (words, F).
        samples: The sampled words, (N, k).
        ignore_index: A label whose row gives 0, and which the mean does not count.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        sampler: A function from the shape `(N, sample_size + 1)` to an array of words, of which
            the label replaces the first column.
        sample_size: The number of samples for each row.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a vector (N,).
    """

def non_max_suppression(
    boxes: Operand[Kind],
    scores: Operand[Kind],
    iou_threshold: Operand[Kind],
    score_threshold: Operand[Kind] | None = None,
    limit: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Keeps the best box, drops those that overlap it too much, and repeats.

    It takes a pass over the boxes for each one kept. A box whose score is NaN is never kept.

    It has no gradient.

    Args:
        boxes: Two opposite corners for each box, (..., n, 4). Leading axes broadcast to `scores`.
        scores: The score of each box, (..., n).
        iou_threshold: A box is dropped if its intersection over union with a kept one is greater.
        score_threshold: If given, a box is kept only if its score is greater.
        limit: If given, the most boxes to keep.
        name: The name of the node.

    Returns:
        The int64 indices of the kept boxes, best first, and then -1, in the shape of `scores`.
    """

def nonzero(data: Input[Same], *, name: str | None = None) -> tuple[Same, ...]:
    """The coordinates of the elements that are not zero, in row-major order.

    Args:
        data: A symbol or a tensor, with at least one axis.
        name: The name of the node.

    Returns:
        A tuple with an int64 vector for each axis, so `data[nonzero(data)]` gives those elements.

    Example:
        >>> sym.nonzero(sg.Tensor([0, 7, 0, 8]))
        (Tensor([1, 3], int64),)
    """

def norm(
    data: Input[Same],
    ord: Any = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """A vector or matrix norm, as NumPy's `linalg.norm`.

    No intermediate overflows or underflows. Where a norm is 0, so is its gradient.

    Args:
        data: The tensor to reduce.
        ord: By default the norm is the root of the sum of squares, over any axes. Over one axis
            `ord` is any number. Over two it is `'fro'`, 1, -1, `inf` or `-inf`; those that need
            singular values are not offered.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        name: The name of the node.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.norm(sg.Tensor([3.0, 4.0])))
        5.0
    """

def not_equal(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """Whether `lhs != rhs`, elementwise. NaN differs from everything.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_not_equal`. `name` names the node.
    """

def one_hot(
    indices: Input[Same],
    shape: int | Sequence[int],
    *,
    name: str | None = None,
) -> Same:
    """Encodes coordinates as blocks that are 1 there and 0 elsewhere.

    Args:
        indices: Rows of `len(shape)` coordinates. That last axis is needed even for just one.
        shape: The shape of a block, such as `(classes,)`.
        name: The name of the node.

    Returns:
        A float32 tensor, with `shape` in place of the last axis of `indices`.

    Example:
        >>> sym.one_hot(sg.Tensor([[2], [0]]), (3,))
        Tensor([[0., 0., 1.],
                [1., 0., 0.]], float32)
    """

def ones(
    shape: int | str | None | Sequence[int | str | None] | None = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """A tensor of ones. A `shape` or `dtype` that is left out is inferred from its use.

    `name` names the node.

    Example:
        >>> sg.compile(sym.ones((3,)))()
        array([1., 1., 1.], dtype=float32)
    """

def ones_like(data: Input[Same], *, name: str | None = None) -> Same:
    """A tensor of ones with the shape and dtype of `data`.

    `name` names the node.
    """

def pack_padded_sequence(
    padded: Any,
    lengths: Any,
    batch_first: bool = False,
    enforce_sorted: bool = True,
    *,
    name: str | None = None,
) -> PackedSequence:
    """Drops the padding from a batch of sequences.

    Args:
        padded: The batch, (T, B, ...).
        lengths: B whole numbers from 1 to T. If they are a symbol, one compiled function serves all
            of their values.
        batch_first: Whether `padded` is (B, T, ...) instead.
        enforce_sorted: Whether it is an error for the lengths to increase.
        name: The name of the node.

    Returns:
        A `PackedSequence`.
    """

def pack_sequence(
    sequences: Iterable[Any],
    enforce_sorted: bool = True,
    *,
    name: str | None = None,
) -> PackedSequence:
    """Packs a list of sequences, as `pack_padded_sequence` does a padded batch.

    Args:
        sequences: Tensors of shape (T_i, ...). Those of symbols must be declared.
        enforce_sorted: Whether it is an error for the lengths to increase.
        name: The name of the node.

    Returns:
        A `PackedSequence`.
    """

def pad(
    data: Input[Same],
    pad_width: int | Sequence[int] | Sequence[int | Sequence[int]],
    pad_value: float = 0.0,
    mode: Literal['constant', 'reflect', 'symmetric', 'edge', 'wrap', 'replicate', 'circular'] = 'constant',
    *,
    name: str | None = None,
) -> Same:
    """Surrounds a tensor with a constant, or with its own elements.

    Args:
        data: The input.
        pad_width: A (before, after) pair of widths for each axis. They may exceed its length.
        pad_value: The number that `'constant'` pads with.
        mode: `'constant'`, or what follows `a b c`: `'reflect'` gives `b a`, `'symmetric'` `c b`,
            `'edge'` or `'replicate'` `c c`, and `'wrap'` or `'circular'` `a b`.
        name: The name of the node.

    Returns:
        The larger tensor.

    Example:
        >>> sym.pad(sg.Tensor([1, 2]), [(1, 2)])
        Tensor([0, 1, 2, 0, 0], int64)
        >>> sym.pad(sg.Tensor([1, 2, 3]), [(1, 2)], mode="reflect")
        Tensor([2, 1, 2, 3, 2, 1], int64)
    """

def pad_packed_sequence(
    packed: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
    *,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Pads a packed batch again: the inverse of `pack_padded_sequence`.

    Args:
        packed: A `PackedSequence`.
        batch_first: Whether the batch is (B, T, ...) instead of (T, B, ...).
        padding_value: The number to pad with.
        total_length: T, if it is to exceed the length of the longest sequence.
        name: The name of the node.

    Returns:
        The padded batch and its lengths, in the caller's order.
    """

def pad_sequence(
    sequences: Iterable[Input[Same]],
    batch_first: bool = False,
    padding_value: float = 0.0,
    *,
    name: str | None = None,
) -> Same:
    """Pads sequences at the end to the length of the longest, and stacks them.

    Args:
        sequences: A list of B tensors, (T_i, ...).
        batch_first: Whether the result is (B, T_max, ...).
        padding_value: The number to pad with.
        name: The name of the node.

    Returns:
        The batch, by default (T_max, B, ...).

    Example:
        >>> sym.pad_sequence([sg.Tensor([1, 2]), sg.Tensor([3])], batch_first=True)
        Tensor([[1, 2],
                [3, 0]], int64)
    """

def pinv(
    data: Operand[Kind],
    rtol: Operand[Kind] | None = None,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Kind:
    """The Moore-Penrose pseudo-inverse.

    Derivatives are those at constant rank, and are right where singular values repeat.

    Args:
        data: Matrices, (..., m, n).
        rtol: Singular values that are at most this times the largest count as zero. By default it is
            the dtype's epsilon times the longer side.
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`.
        name: The name of the node.

    Returns:
        Their pseudo-inverses, (..., n, m).
    """

def pixel_shuffle(data: Input[Same], upscale_factor: int, *, name: str | None = None) -> Same:
    """The NCHW images `data`, with channels moved out into squares of `upscale_factor`.

    It is the inverse of `pixel_unshuffle`.

    `name` names the node.
    """

def pixel_unshuffle(
    data: Input[Same],
    downscale_factor: int,
    *,
    name: str | None = None,
) -> Same:
    """The NCHW images `data`, with each square of `downscale_factor` moved into the channels.

    It is `space_to_depth` in PyTorch's order of channels, which is `(c * r + i) * r + j`.

    `name` names the node.
    """

def power(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise power, `lhs ** rhs`.

    An integer to a negative power is truncated: it gives 0, unless the base is 1 or -1.

    The inputs broadcast, as in NumPy. It is also called `broadcast_pow`. `name` names the node.

    Example:
        >>> sym.power(sg.Tensor([2.0, 3.0]), 2)
        Tensor([4., 9.], float64)
    """

def prelu(
    data: Operand[Kind],
    alpha: Operand[Kind] | None = None,
    axis: int = 1,
    *,
    name: str | None = None,
) -> Kind:
    """The parametric ReLU: `leaky_relu` with a learned slope for each channel.

    Args:
        data: The input.
        alpha: The slopes, one for each position along `axis`.
            If left out, it is a new parameter.
        axis: The axis of channels.
        name: The name of the node.

    Returns:
        `data` above 0, and `alpha * data` elsewhere.
    """

def prod(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The product of the elements along some axes. Its gradient is right even with zeros.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes. Integers and bools give 64 bits.
    """

def put_along_axis(
    data: Operand[Kind],
    indices: Operand[Kind],
    updates: Operand[Kind],
    axis: int,
    *,
    name: str | None = None,
) -> Kind:
    """Stores values at indices, as PyTorch's `scatter` does. Of repeated indices the last wins.

    `snp.put_along_axis` is NumPy's, which broadcasts the indices and writes in place.

    Args:
        data: The tensor to write into.
        indices: For each update, its position along `axis`. On the other axes it goes to its own
            position, so there the indices may be shorter than `data`, and never broadcast. A negative
            one counts from the end, and one out of range raises `IndexError`.
        updates: The values, in the shape of `indices`, or one number for all.
        axis: The axis that `indices` count along.
        name: The name of the node.

    Returns:
        A copy of `data` with the updates.

    Example:
        >>> sym.put_along_axis(sg.Tensor([[0, 0], [0, 0]]), [[1], [0]], [[5], [6]], axis=1)
        Tensor([[0, 5],
                [6, 0]], int64)
    """

def qr(
    data: Input[Same],
    mode: Literal['reduced', 'complete'] = 'reduced',
    *,
    name: str | None = None,
) -> tuple[Same, Same]:
    """The QR factorisation, with NumPy's signs.

    The gradient is NaN if the diagonal of `R` holds a zero.

    Args:
        data: Matrices, (..., m, n).
        mode: With `'reduced'`, `Q` has `min(m, n)` columns. With `'complete'` it is square.
        name: The name of the node.

    Returns:
        `(Q, R)`, where `Q @ R = data`. `Q` has orthonormal columns, and `R` is upper triangular.
    """

def quantize(
    data: Operand[Kind],
    scale: Operand[Kind],
    zero_point: Operand[Kind] | None = None,
    dtype: DTypeLike = 'uint8',
    axis: int = 1,
    block_size: int = 0,
    *,
    name: str | None = None,
) -> Kind:
    """Converts floats to integers, by a scale and a zero point.

    It has no gradient.

    Args:
        data: The floats.
        scale: The size of one step: one number, or one for each slice along `axis`.
        zero_point: The integer that stands for 0, likewise. It is 0 by default.
        dtype: The integer dtype of the result.
        axis: The axis along which those vary.
        block_size: If positive, they have the shape of `data` instead, but one entry for each block of
            this many elements along `axis`.
        name: The name of the node.

    Returns:
        `round(data / scale) + zero_point`, rounded half to even and saturated to `dtype`.
    """

def rand_binomial(
    n: Input[Same] = 1,
    p: Input[Same] = 0.5,
    shape: int | str | None | Sequence[int | str | None] = (),
    seed: int = -1,
    dtype: DTypeLike = 'float32',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Draws from a binomial distribution.

    Args:
        n: The number of trials, up to `2**32`: a number or a tensor.
        p: The probability that each succeeds.
        shape: The shape of the result. Parameters that are tensors give theirs by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        dtype: The dtype of the result.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The numbers of successes, of `shape`, which every call draws anew.
    """

def rand_gamma(
    k: Input[Same] = 0.5,
    theta: Input[Same] = 1,
    shape: int | str | None | Sequence[int | str | None] = (),
    seed: int = -1,
    dtype: DTypeLike = 'float32',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Draws from a gamma distribution, with mean `k * theta` and variance `k * theta ** 2`.

    Args:
        k: The shape parameter, a positive number or a tensor.
        theta: The scale, likewise.
        shape: The shape of the result. Parameters that are tensors give theirs by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        dtype: The dtype of the result.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        Floats of `shape`, which every call draws anew.
    """

def rand_uniform(
    low: Input[Same] = 0,
    high: Input[Same] = 1,
    shape: int | str | None | Sequence[int | str | None] = (),
    seed: int = -1,
    dtype: DTypeLike = 'float32',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Draws from a uniform distribution.

    Args:
        low: The lower bound, a number or a tensor.
        high: The upper bound, which is excluded.
        shape: The shape of the result. Parameters that are tensors give theirs by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        dtype: The dtype of the result.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        Floats of `shape`, which every call draws anew.

    Example:
        >>> draw = sg.compile(sym.rand_uniform(2, 3, shape=(100,)))
        >>> bool(draw().min() >= 2 and draw().max() < 3)
        True
    """

def randint(
    low: Input[Same] = 0,
    high: Input[Same] = 1,
    shape: int | str | None | Sequence[int | str | None] = (),
    seed: int = -1,
    dtype: DTypeLike = 'int32',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Draws integers, each with equal probability.

    Args:
        low: The least integer, a number or a tensor.
        high: The upper bound, which is excluded.
        shape: The shape of the result. Parameters that are tensors give theirs by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        dtype: The dtype of the result.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        Integers of `shape`, which every call draws anew.

    Example:
        >>> np.unique(sg.compile(sym.randint(0, 3, shape=(100,)))())
        array([0, 1, 2], dtype=int32)
    """

def randn(
    mu: Input[Same] = 0,
    sigma: Input[Same] = 1,
    shape: int | str | None | Sequence[int | str | None] = (),
    seed: int = -1,
    dtype: DTypeLike = 'float32',
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Draws from a normal distribution.

    Args:
        mu: The mean, a number or a tensor.
        sigma: The standard deviation, likewise.
        shape: The shape of the result. Parameters that are tensors give theirs by default.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        dtype: The dtype of the result.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        Floats of `shape`, which every call draws anew.

    Example:
        >>> draw = sg.compile(sym.randn(shape=(2, 3)))
        >>> draw().shape, np.array_equal(draw(), draw())
        ((2, 3), False)
    """

def random_choice(
    data: Operand[Kind],
    weights: Operand[Kind],
    shape: int | Sequence[int] = (),
    replace: bool = True,
    seed: int = -1,
    *,
    stream: Operand[Kind] | None = None,
    name: str | None = None,
) -> Kind:
    """Picks random elements along the last axis, in proportion to their weights.

    By convention `weights` gets the same gradient as `data`.

    Args:
        data: The elements to pick from, (..., n).
        weights: Their weights, in the same shape. Weights that are negative, not finite or all zero
            raise `ValueError`, as do too few above zero without `replace`.
        shape: The shape of the picks from each row. An empty one means `(1,)`.
        replace: Whether an element may be picked again.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The picks, `(..., *shape)`.
    """

def random_crop(
    data: Input[Same],
    shape: int | Sequence[int] | None = None,
    base_axis: int = 1,
    seed: int = -1,
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Cuts a window out of each sample, at any offset with equal probability.

    Args:
        data: A batch of samples.
        shape: The window's lengths along the last axes. `None` keeps everything.
        base_axis: The axes before this one index the samples.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The windows, which have `shape` as their last lengths.
    """

def random_erase(
    data: Input[Same],
    prob: float = 0.5,
    area_ratios: float | Sequence[float] = (0.02, 0.4),
    aspect_ratios: float | Sequence[float] = (0.3, 3.3333),
    replacements: float | Sequence[float] = (0.0, 255.0),
    n: int = 1,
    share: bool = True,
    inplace: bool = False,
    base_axis: int = 1,
    seed: int = -1,
    channel_last: bool = False,
    ste_fine_grained: bool = True,
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Fills random rectangles of each image with uniform noise.

    Args:
        data: Images, whose three axes from `base_axis` on are (C, H, W).
        prob: The probability that each try erases a rectangle.
        area_ratios: The (low, high) of its share of the image's area, which is uniform.
        aspect_ratios: The same for its height over its width.
        replacements: The same for each new element.
        n: The number of tries for each image.
        share: Whether all channels have the same rectangle.
        inplace: Has no effect.
        base_axis: The axes before this one index the samples.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        channel_last: Whether an image is (H, W, C) instead.
        ste_fine_grained: Whether the gradient is zero inside the rectangles. Otherwise it passes.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The images, in the shape of `data`.
    """

def random_flip(
    data: Input[Same],
    axes: int | Sequence[int] | None = None,
    base_axis: int = 1,
    seed: int = -1,
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Reverses axes of each sample, each with a probability of one half.

    Args:
        data: A batch of samples.
        axes: The axes that may be reversed, by default the last.
        base_axis: The axes before this one index the samples.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The samples, in the shape of `data`.
    """

def random_shift(
    data: Input[Same],
    shifts: int | Sequence[int] | None = None,
    border_mode: Literal['nearest', 'reflect', 'constant'] = 'nearest',
    constant_value: float = 0,
    base_axis: int = 1,
    seed: int = -1,
    *,
    stream: Input[Same] | None = None,
    name: str | None = None,
) -> Same:
    """Moves each sample by a random whole number of positions along its last axes.

    Args:
        data: A batch of samples.
        shifts: A bound `s` for each of the last axes, which moves by anything from `-s` to `s`.
        border_mode: What fills the gap: the `'nearest'` element, a `'constant'`, or with
            `'reflect'` a mirror image that repeats the edge, as NumPy's `'symmetric'` does.
        constant_value: The number that `'constant'` fills with.
        base_axis: The axes before this one index the samples.
        seed: From 0 up, gives this node a fixed stream of random numbers. With -1, the stream starts
            from the global generator, which `sg.seed` resets.
        stream: The state of that stream, a uint64 key and counter.
            If left out, it is a new parameter.
        name: The name of the node.

    Returns:
        The samples, in the shape of `data`.
    """

def real(data: Input[Same], *, name: str | None = None) -> Same:
    """The real part of `data`. A real number is its own.

    `name` names the node.
    """

def relu(data: Input[Same], *, name: str | None = None) -> Same:
    """The rectified linear unit, `maximum(data, 0)`. Its derivative at 0 is 0.

    `name` names the node.

    Example:
        >>> sym.relu(sg.Tensor([-1.0, 2.0]))
        Tensor([0., 2.], float64)
    """

def remainder(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The remainder `lhs % rhs`, which has the sign of `rhs`. An integer modulo 0 gives 0.

    The inputs broadcast, as in NumPy. It is also called `broadcast_mod` and `remainder`. `name` names the node.
    """

def repeat(
    data: Input[Same],
    repeats: int | Sequence[int],
    axis: int | None = None,
    *,
    name: str | None = None,
) -> Same:
    """The slices of `data` along `axis`, each repeated `repeats` times, as in NumPy.

    `repeats` is one count for all, or one for each. With no `axis`, `data` is flattened first.

    `name` names the node.

    Example:
        >>> sym.repeat(sg.Tensor([1, 2]), 2)
        Tensor([1, 1, 2, 2], int64)
    """

def reshape(data: Input[Same], shape: int | Sequence[int], *, name: str | None = None) -> Same:
    """Arranges the same elements in another shape.

    Args:
        data: The input.
        shape: Lengths and codes, read left to right against the axes of `data`. One -1 is solved
            for, as in NumPy. Also, 0 keeps one axis, -2 keeps all that remain, -3 merges the next
            two, and -4 splits one into the next two entries, of which one may be -1.
        name: The name of the node.

    Returns:
        A tensor with the elements of `data`, in row-major order.

    Example:
        >>> sym.reshape(sg.Tensor([1, 2, 3, 4]), (2, -1))
        Tensor([[1, 2],
                [3, 4]], int64)
    """

def reshape_like(
    data: Operand[Kind],
    shape_like: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """The elements of `data`, in the shape of `shape_like`.

    `name` names the node.
    """

def resize(
    data: Input[Same],
    size: int | Sequence[int],
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    method: Literal['NEAREST_NEIGHBOR', 'BILINEAR'] = 'BILINEAR',
    align_corners: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """Resamples images with no half-pixel offset. For half-pixel centres, use `interpolate`.

    `interpolate(data, size, mode="bilinear")` resizes as PyTorch, TensorFlow 2 and OpenCV do.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        size: The new height and width.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        method: `'BILINEAR'` or `'NEAREST_NEIGHBOR'`, which rounds positions down, or half up with
            `align_corners`.
        align_corners: Whether output position `i` samples `i * (in - 1) / (out - 1)`, instead of
            `i * in / out`.
        name: The name of the node.

    Returns:
        The resized images.
    """

def rfft(
    data: Input[Same],
    n: int | None = None,
    *,
    name: str | None = None,
) -> tuple[Same, Same]:
    """The first `n // 2 + 1` bins of the `fft` of the real signal `data`, as (real, imag).

    The last axis is first truncated, or padded with zeros, to the length `n`.

    `name` names the node.
    """

def right_shift(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The integers `lhs >> rhs`. A negative or over-wide shift leaves just the sign: 0 or -1.

    The inputs broadcast, as in NumPy. It has no gradient. It is also called `broadcast_right_shift`. `name` names the node.
    """

def rms_norm(
    data: Operand[Kind],
    gamma: Operand[Kind] | None = None,
    epsilon: float = 1e-06,
    *,
    name: str | None = None,
) -> Kind:
    """RMS normalisation over the last axis: `gamma * data / sqrt(mean(data**2) + epsilon)`.

    Args:
        data: The input, (..., F).
        gamma: The scale, (F,).
            If left out, it is a new parameter.
        epsilon: Keeps the divisor above 0.
        name: The name of the node.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> sym.rms_norm(sg.Tensor([1.0, 7.0]), np.ones(2)).data.round(3)
        array([0.2, 1.4])
    """

def roi_align(
    data: Operand[Kind],
    rois: Operand[Kind],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: Literal['avg', 'max'] = 'avg',
    batch_indices: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> Kind:
    """Cuts regions of images into bins, and averages bilinear samples in each.

    Args:
        data: The images, (N, C, H, W).
        rois: A row (image, x0, y0, x1, y1) for each of R regions. It gets no gradient.
        output_size: The number of bins down and across each region, or one number for both.
        spatial_scale: The factor by which the corners are multiplied.
        sampling_ratio: The samples along each axis of a bin. If not positive, it is the bin's size
            rounded up, and a region much larger than its image raises `ValueError`.
        aligned: Whether the scaled corners move by -0.5. Otherwise a region is at least 1 by 1.
        mode: `'avg'`, or `'max'` for the greatest of the four weighted terms of any sample, as ONNX
            defines it.
        batch_indices: The image of each region, (R,), if `rois` holds only the corners.
        name: The name of the node.

    Returns:
        A tensor of shape `(R, C, *output_size)`.
    """

def roi_pool2d(
    data: Operand[Kind],
    rois: Operand[Kind],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    *,
    name: str | None = None,
) -> Kind:
    """Cuts regions of images into bins, and takes the maximum of each bin.

    Of an extent `L`, bin `i` of `m` spans `floor(i * L / m)` up to `ceil((i + 1) * L / m)`. Each
    bin's first maximum takes the gradient, and `rois` gets none.

    Args:
        data: The images, (N, C, H, W).
        rois: A row (image, x0, y0, x1, y1) for each of R regions. The scaled corners are rounded
            half to even, and are inclusive.
        output_size: The number of bins down and across each region, or one number for both.
        spatial_scale: The factor by which the corners are multiplied.
        name: The name of the node.

    Returns:
        A tensor of shape `(R, C, *output_size)`. An empty bin gives 0.
    """

def roll(
    data: Input[Same],
    shift: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Same:
    """The elements of `data`, moved `shift` places along `axis` and wrapped round the end.

    Either may list several. With no `axis`, they are rolled as if flattened.

    `name` names the node.

    Example:
        >>> sym.roll(sg.Tensor([1, 2, 3]), 1)
        Tensor([3, 1, 2], int64)
    """

def round(data: Input[Same], *, name: str | None = None) -> Same:
    """The whole numbers nearest to `data`, with halves going to the even one.

    The two parts of a complex number are rounded separately.

    `name` names the node.

    Example:
        >>> sym.round(sg.Tensor([0.5, 1.5, 2.6]))
        Tensor([0., 2., 3.], float64)
    """

def rsqrt(data: Input[Same], *, name: str | None = None) -> Same:
    """The reciprocal square root, `1 / sqrt(data)`.

    `name` names the node.
    """

def scale(
    data: Operand[Kind],
    factor: Operand[Kind],
    axis: int = 1,
    *,
    name: str | None = None,
) -> Kind:
    """The product `data * factor`, with the first axis of `factor` lined up at `axis`.

    `name` names the node.
    """

def scatter_add(
    data: Operand[Kind],
    indices: Operand[Kind],
    updates: Operand[Kind],
    axis: int = 0,
    *,
    name: str | None = None,
) -> Kind:
    """Adds values at indices. Repeated indices add up.

    Args:
        data: The tensor to add to.
        indices: The positions along `axis` that `take_along_axis` would read. Indices with just one
            axis pick whole slices, as in `np.add.at`.
        updates: The values to add, which broadcast.
        axis: The axis that `indices` count along.
        name: The name of the node.

    Returns:
        A copy of `data` with the sums.

    Example:
        >>> sym.scatter_add(sg.Tensor([0, 0, 0]), [0, 2, 0], [1, 2, 4])
        Tensor([5, 0, 2], int64)
    """

def scatter_multiply(
    data: Operand[Kind],
    indices: Operand[Kind],
    updates: Operand[Kind],
    axis: int = 0,
    *,
    name: str | None = None,
) -> Kind:
    """A copy of `data`, multiplied by `updates` at `indices` along `axis`.

    It is to `np.multiply.at` what `scatter_add`, whose arguments it takes, is to `np.add.at`.

    `name` names the node.
    """

def scatter_reduce(
    data: Operand[Kind],
    indices: Operand[Kind],
    updates: Operand[Kind],
    reduce: Literal['sum', 'prod', 'mean', 'max', 'min'],
    axis: int = 0,
    include_self: bool = True,
    *,
    name: str | None = None,
) -> Kind:
    """Combines the values that go to each index, as PyTorch's `scatter_reduce` does.

    Args:
        data: The tensor to write into.
        indices: For each update, its position along `axis`. On the other axes it goes to its own
            position, so there the indices may be shorter than `data`, and never broadcast. A negative
            one counts from the end, and one out of range raises `IndexError`.
        updates: The values, in the shape of `indices`, or one number for all.
        reduce: `'sum'`, `'prod'`, `'mean'`, `'max'` or `'min'`. The mean of integers is rounded
            down. For an extreme, ties share the gradient and NaN wins.
        axis: The axis that `indices` count along.
        include_self: Whether an element of `data` is combined with its updates, or replaced by
            them. One that gets no update stays either way.
        name: The name of the node.

    Returns:
        A copy of `data` with the results.

    Example:
        >>> sym.scatter_reduce(sg.Tensor([3, 3, 3]), [0, 2, 0], [1, 2, 4], "max")
        Tensor([4, 3, 3], int64)
    """

def segment_max(
    data: Operand[Kind],
    segment_ids: Operand[Kind],
    num_segments: int | Length | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    mode: Literal['raise', 'drop'] = 'raise',
    name: str | None = None,
) -> Kind:
    """The greatest elements among the rows that share an id.

    Ties share the gradient, and NaN wins.

    Args:
        data: The rows to reduce, along its leading axes.
        segment_ids: An integer for each row, in any order.
        num_segments: The length of the result. By default it is the greatest id plus 1, for which the
            ids must be an array or a tensor.
        indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
        unique_indices: Likewise.
        mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
            `"drop"` the row, as JAX does.
        name: The name of the node.

    Returns:
        A row for each segment. An empty one gives `-inf`, or the least integer.
    """

def segment_mean(
    data: Operand[Kind],
    segment_ids: Operand[Kind],
    num_segments: int | Length | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    mode: Literal['raise', 'drop'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Averages the rows that share an id.

    Args:
        data: The rows to reduce, along its leading axes.
        segment_ids: An integer for each row, in any order.
        num_segments: The length of the result. By default it is the greatest id plus 1, for which the
            ids must be an array or a tensor.
        indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
        unique_indices: Likewise.
        mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
            `"drop"` the row, as JAX does.
        name: The name of the node.

    Returns:
        A row for each segment, which is 0 for an empty one.
    """

def segment_min(
    data: Operand[Kind],
    segment_ids: Operand[Kind],
    num_segments: int | Length | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    mode: Literal['raise', 'drop'] = 'raise',
    name: str | None = None,
) -> Kind:
    """The least elements among the rows that share an id.

    Ties share the gradient, and NaN wins.

    Args:
        data: The rows to reduce, along its leading axes.
        segment_ids: An integer for each row, in any order.
        num_segments: The length of the result. By default it is the greatest id plus 1, for which the
            ids must be an array or a tensor.
        indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
        unique_indices: Likewise.
        mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
            `"drop"` the row, as JAX does.
        name: The name of the node.

    Returns:
        A row for each segment. An empty one gives `inf`, or the greatest integer.
    """

def segment_prod(
    data: Operand[Kind],
    segment_ids: Operand[Kind],
    num_segments: int | Length | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    mode: Literal['raise', 'drop'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Multiplies the rows that share an id.

    Args:
        data: The rows to reduce, along its leading axes.
        segment_ids: An integer for each row, in any order.
        num_segments: The length of the result. By default it is the greatest id plus 1, for which the
            ids must be an array or a tensor.
        indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
        unique_indices: Likewise.
        mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
            `"drop"` the row, as JAX does.
        name: The name of the node.

    Returns:
        A row for each segment, which is 1 for an empty one.
    """

def segment_sum(
    data: Operand[Kind],
    segment_ids: Operand[Kind],
    num_segments: int | Length | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    *,
    mode: Literal['raise', 'drop'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Sums the rows that share an id, in order.

    Args:
        data: The rows to reduce, along its leading axes.
        segment_ids: An integer for each row, in any order.
        num_segments: The length of the result. By default it is the greatest id plus 1, for which the
            ids must be an array or a tensor.
        indices_are_sorted: A promise that JAX takes. It changes no result, and need not be true.
        unique_indices: Likewise.
        mode: What becomes of a row whose id is negative or too large: `"raise"` an `IndexError`, or
            `"drop"` the row, as JAX does.
        name: The name of the node.

    Returns:
        A row for each segment, which is 0 for an empty one.

    Example:
        >>> sym.segment_sum(sg.Tensor([1.0, 2.0, 4.0]), [0, 1, 0])
        Tensor([5., 2.], float64)
    """

def set_item(
    data: Operand[Kind],
    key: Any,
    value: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """A copy of `data` after `data[key] = value`, for any key that `getitem` takes.

    Of repeated indices the last wins, and it alone gets a gradient. A compiled function skips the
    copy where nothing else needs the old `data`.

    `name` names the node.

    Example:
        >>> sym.set_item(sg.Tensor([1, 2, 3]), slice(1, None), 0)
        Tensor([1, 0, 0], int64)
    """

def sigmoid(data: Input[Same], *, name: str | None = None) -> Same:
    """The logistic function, `1 / (1 + exp(-data))`, without overflow.

    `name` names the node.

    Example:
        >>> sym.sigmoid(sg.Tensor([-1000.0, 0.0, 1000.0]))
        Tensor([0. , 0.5, 1. ], float64)
    """

def sigmoid_cross_entropy(
    data: Operand[Kind],
    target: Operand[Kind],
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    *,
    name: str | None = None,
) -> Kind:
    """The binary cross-entropy on logits, computed without overflow.

    It is `-target * log(sigmoid(data)) - (1 - target) * log(1 - sigmoid(data))`.

    Args:
        data: The logits.
        target: Probabilities, bools, or 0 and 1, in the shape of `data`.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `data`.

    Example:
        >>> round(float(sym.sigmoid_cross_entropy(sg.Tensor([0.0, 0.0]), [1.0, 0.0])), 3)
        0.693
    """

def sign(data: Input[Same], *, name: str | None = None) -> Same:
    """The sign of `data`: -1, 0 or 1, and NaN for NaN.

    A complex number is divided by its magnitude.

    `name` names the node.
    """

def silu(data: Input[Same], *, name: str | None = None) -> Same:
    """The sigmoid linear unit, `data * sigmoid(data)`.

    `name` names the node.

    Example:
        >>> sym.silu(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.731])
    """

def sin(data: Input[Same], *, name: str | None = None) -> Same:
    """The sine of `data`, in radians.

    `name` names the node.

    Example:
        >>> sym.sin(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.841])
    """

def sinh(data: Input[Same], *, name: str | None = None) -> Same:
    """The hyperbolic sine of `data`.

    `name` names the node.
    """

def slice_like(
    data: Operand[Kind],
    slice_like: Operand[Kind],
    axis: int | Sequence[int] = (),
    *,
    name: str | None = None,
) -> Kind:
    """The start of `data`, cut to the lengths of `slice_like` along `axis`.

    By default that lists all the axes that the two share.

    `name` names the node.
    """

def slogdet(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> tuple[Same, Same]:
    """The sign of each determinant, and the natural logarithm of its magnitude.

    Args:
        data: Square matrices, (..., n, n).
        on_error: What a singular matrix's gradient does: `'raise'` a `ValueError` from the call that
            computes it, or be `'nan'`. Neither happens if the gradient that reaches its determinant is
            0, as when `where` masks it.
        name: The name of the node.

    Returns:
        `(sign, logarithm)`, each with the leading axes of `data`. A singular matrix gives
        (0, -inf).
    """

def slstm(
    c1: Operand[Kind],
    c2: Operand[Kind],
    x1: Operand[Kind],
    x2: Operand[Kind],
    *,
    name: str | None = None,
) -> tuple[Kind, Kind]:
    """One node of a tree LSTM, which combines two children.

    Args:
        c1: The first child's cell state, (N, H, ...).
        c2: The second child's.
        x1: The first child's gate inputs, (N, 4H, ...). Entries `4j` to `4j + 3` are the `a`, `i`,
            `f` and `o` of unit j.
        x2: The second child's.
        name: The name of the node.

    Returns:
        `(c, h)`. `c` is the sum over both children of
        `tanh(a) * sigmoid(i) + sigmoid(f) * c_child`, and `h = sigmoid(o1 + o2) * tanh(c)`.
    """

def softmax(data: Input[Same], axis: int = -1, *, name: str | None = None) -> Same:
    """The probabilities `exp(data)`, scaled to sum to 1 along `axis`.

    `name` names the node.

    Example:
        >>> sym.softmax(sg.Tensor([[0.0, 0.0], [0.0, 1.0]])).data.round(3)
        array([[0.5  , 0.5  ],
               [0.269, 0.731]])
    """

def softmax_cross_entropy(
    data: Operand[Kind],
    label: Operand[Kind],
    axis: int = 1,
    class_weight: Operand[Kind] | None = None,
    ignore_index: int | None = -1,
    reduction: Literal['mean', 'sum', 'none'] = 'mean',
    normalize: bool | Literal['weights'] = True,
    label_smoothing: float = 0.0,
    *,
    name: str | None = None,
) -> Kind:
    """The classification loss on logits, `-class_weight[label] * log_softmax(data)[label]`.

    Args:
        data: The logits, such as (N, classes).
        label: The true classes, counted from 0. It lacks the class axis, or has it with length 1.
            One that is negative or too large raises `IndexError`, unless it is ignored.
        axis: The class axis of `data`.
        class_weight: An optional weight for each class, (classes,).
        ignore_index: A label whose loss is 0, and which is not counted.
        reduction: Whether to give the `'mean'` of the losses, their `'sum'`, or with `'none'` each one.
        normalize: What the mean divides by: with `True` the number of counted labels, with
            `'weights'` the sum of their weights, as in PyTorch, and with `False` the length of
            axis 0. With no counted label, only `'weights'` gives NaN.
        label_smoothing: The share of the target, from 0 to 1, that is spread evenly over all the
            classes. Each class's part has that class's weight.
        name: The name of the node.

    Returns:
        A scalar, or with `'none'` a tensor in the shape of `label`.

    Example:
        >>> logits = sg.Tensor([[0.0, 0.0], [0.0, 9.0]])
        >>> sym.softmax_cross_entropy(logits, [0, 1], reduction="none").data.round(3)
        array([0.693, 0.   ])
    """

def softplus(data: Input[Same], *, name: str | None = None) -> Same:
    """A smooth ReLU, `log(1 + exp(data))`, computed without overflow.

    `name` names the node.

    Example:
        >>> sym.softplus(sg.Tensor([0.0, 10.0])).data.round(2)
        array([ 0.69, 10.  ])
    """

def softsign(data: Input[Same], *, name: str | None = None) -> Same:
    """The soft sign, `data / (1 + abs(data))`.

    `name` names the node.
    """

def solve(
    a: Operand[Kind],
    b: Operand[Kind],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Solves `a @ x = b`, by LU factorisation with partial pivoting.

    A matrix is singular if it has a pivot of exactly 0. One that is only nearly singular gives an
    inaccurate answer, and float32 is computed in float32.

    Args:
        a: Square matrices, (..., n, n).
        b: A vector (n,), or matrices (..., n, k), as in NumPy 2. Leading axes broadcast.
        on_error: What a singular matrix does: `'raise'` a `ValueError`, or give `'nan'` and leave the
            rest of the batch alone. Its gradients are then NaN too, or 0 where its result is masked, as
            by `where`.
        name: The name of the node.

    Returns:
        `x`, which has the shape of `b` after broadcasting.

    Example:
        >>> sym.solve(sg.Tensor([[2.0, 0.0], [1.0, 4.0]]), [2.0, 9.0])
        Tensor([1., 2.], float64)
    """

def solve_triangular(
    a: Operand[Kind],
    b: Operand[Kind],
    trans: int | str = False,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Kind:
    """Solves `a @ x = b` for a triangular `a`, which a 0 on its diagonal makes singular.

    Args:
        a: Square matrices, (..., n, n).
        b: A vector (n,), or matrices (..., n, k), as in NumPy 2. Leading axes broadcast.
        trans: As in SciPy, 1 or `'T'` solves with the transpose, and 2 or `'C'` with its conjugate.
        lower: Whether the lower triangle is read instead of the upper. The rest never is.
        unit_diagonal: Whether the diagonal is taken to be ones.
        on_error: What a singular matrix does: `'raise'` a `ValueError`, or give `'nan'` and leave the
            rest of the batch alone. Its gradients are then NaN too, or 0 where its result is masked, as
            by `where`.
        name: The name of the node.

    Returns:
        `x`, which has the shape of `b` after broadcasting.
    """

def sort(data: Input[Same], axis: int | None = -1, *, name: str | None = None) -> Same:
    """The elements of `data` in ascending order along `axis`, with NaN last.

    An `axis` of `None` flattens first. The sort is stable and takes linear time. Each element gets
    the gradient of the place it went to.

    `name` names the node.

    Example:
        >>> sym.sort(sg.Tensor([3.0, 1.0, 2.0]))
        Tensor([1., 2., 3.], float64)
    """

def space_to_depth(data: Input[Same], block_size: int, *, name: str | None = None) -> Same:
    """The NCHW images `data`, with each square of `block_size` moved into the channels.

    With `r = block_size`, pixel `(r * y + i, r * x + j)` of channel `c` goes to channel
    `(i * r + j) * C + c`, so the result is (N, C * r * r, H / r, W / r).

    `name` names the node.
    """

def split(
    data: Input[Same],
    indices_or_sections: int | Sequence[int],
    axis: int = 1,
    *,
    name: str | None = None,
) -> tuple[Same, ...]:
    """Cuts a tensor into pieces along an axis.

    Args:
        data: The input.
        indices_or_sections: The number of equal pieces, or a list of the positions to cut at.
        axis: The axis to cut. It is 1 by default, unlike NumPy's.
        name: The name of the node.

    Returns:
        The pieces, as a group of symbols or a tuple of tensors.

    Example:
        >>> sym.split(sg.Tensor([1, 2, 3, 4]), 2, axis=0)
        (Tensor([1, 2], int64), Tensor([3, 4], int64))
    """

def sqrt(data: Input[Same], *, name: str | None = None) -> Same:
    """The square root of `data`, or NaN if it is real and negative.

    `name` names the node.

    Example:
        >>> sym.sqrt(sg.Tensor([4.0, 9.0]))
        Tensor([2., 3.], float64)
    """

def square(data: Input[Same], *, name: str | None = None) -> Same:
    """The elementwise square, `data * data`.

    `name` names the node.

    Example:
        >>> sym.square(sg.Tensor([-2.0, 3.0]))
        Tensor([4., 9.], float64)
    """

def squeeze(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    *,
    name: str | None = None,
) -> Same:
    """The tensor `data` without the axes of length 1 that `axis` lists, by default all.

    `name` names the node.

    Example:
        >>> sym.squeeze(sg.Tensor([[1], [2]]))
        Tensor([1, 2], int64)
    """

def stack(*data: Operand[Kind], axis: int = 0, name: str | None = None) -> Kind:
    """Joins tensors of one shape along a new axis.

    Args:
        *data: The tensors, one by one or as a list.
        axis: The position of the new axis in the result.
        name: The name of the node.

    Returns:
        A tensor with one more axis.

    Example:
        >>> sym.stack([sg.Tensor([1, 2]), sg.Tensor([3, 4])])
        Tensor([[1, 2],
                [3, 4]], int64)
    """

def standardize(
    data: Input[Same],
    axes: int | Sequence[int],
    epsilon: float,
    epsilon_on: Literal['var', 'std'] = 'var',
    *,
    name: str | None = None,
) -> Same:
    """Shifts and scales to mean 0 and variance 1, as instance normalisation does for each image.

    Args:
        data: The input.
        axes: The mean and the biased variance are over these.
        epsilon: Added to the variance, so that nothing is divided by 0.
        epsilon_on: `'var'`, or `'std'` to divide by `sqrt(variance) + epsilon` instead.
        name: The name of the node.

    Returns:
        `(data - mean) / sqrt(variance + epsilon)`.
    """

def std(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    *,
    name: str | None = None,
) -> Same:
    """The standard deviation, which is the square root of `var`. Where it is 0, so is its gradient.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        ddof: What to take from the count in the divisor. With 1 the variance is unbiased.
        name: The name of the node.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.std(sg.Tensor([1.0, 5.0])))
        2.0
    """

def stft(
    data: Operand[Kind],
    n_fft: int,
    hop_length: int | None = None,
    window: Operand[Kind] | None = None,
    center: bool = True,
    onesided: bool = True,
    imag: Operand[Kind] | None = None,
    *,
    name: str | None = None,
) -> tuple[Kind, Kind]:
    """The short-time Fourier transform along the last axis.

    Args:
        data: The signal, (..., samples).
        n_fft: The number of samples in a frame.
        hop_length: The step between frames, by default `n_fft // 4`.
        window: Optional factors on each frame, (n_fft,).
        center: Whether each end is first padded by reflecting `n_fft // 2` samples.
        onesided: Whether only the first `n_fft // 2 + 1` bins are kept.
        imag: The imaginary part of a complex signal, in the shape of `data`.
        name: The name of the node.

    Returns:
        The real and the imaginary part, each (..., bins, frames).
    """

def strided_slice(
    data: Input[Same],
    begin: int | None | Sequence[int | None],
    end: int | None | Sequence[int | None],
    stride: int | None | Sequence[int | None] = (),
    *,
    name: str | None = None,
) -> Same:
    """The slices `data[begin[0] : end[0] : stride[0], ...]`, one for each leading axis.

    An entry may be `None`, as in Python. Short lists leave the later axes whole.

    `name` names the node.
    """

def subtract(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise difference, `lhs - rhs`.

    The inputs broadcast, as in NumPy. It is also called `broadcast_sub`. `name` names the node.

    Example:
        >>> sym.subtract(sg.Tensor([3.0, 5.0]), 1)
        Tensor([2., 4.], float64)
    """

def sum(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    exclude: bool = False,
    *,
    name: str | None = None,
) -> Same:
    """The sum of the elements along some axes.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        exclude: Whether to reduce the axes that `axis` does not list instead.
        name: The name of the node.

    Returns:
        A tensor without the reduced axes. Integers and bools give 64 bits.

    Example:
        >>> sym.sum(sg.Tensor([[1, 2], [3, 4]]), axis=0)
        Tensor([4, 6], int64)
    """

def svd(
    data: Input[Same],
    full_matrices: bool = True,
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> tuple[Same, Same, Same]:
    """The singular value decomposition.

    Args:
        data: Matrices, (..., m, n).
        full_matrices: Whether further columns of `U` or rows of `Vh` make both square.
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        `(U, s, Vh)`, where `(U * s) @ Vh = data` without those. The `min(m, n)` singular values `s`
        descend. The largest element of each left singular vector is positive.

    Example:
        >>> U, s, Vh = sym.svd(sg.Tensor([[0.0, 2.0], [3.0, 0.0]]))
        >>> s.data.round(3)
        array([3., 2.])
    """

def svdvals(
    data: Input[Same],
    *,
    on_error: Literal['raise', 'nan'] = 'raise',
    name: str | None = None,
) -> Same:
    """The singular values, in less time than `svd` takes.

    Args:
        data: Matrices, (..., m, n).
        on_error: What a matrix that is not finite does: `'raise'` a `ValueError`, or give `'nan'`, as
            in `solve`.
        name: The name of the node.

    Returns:
        The descending values, (..., min(m, n)). Their gradient is finite even where they repeat.
    """

def swapaxes(data: Input[Same], axis1: int, axis2: int, *, name: str | None = None) -> Same:
    """The tensor `data` with `axis1` and `axis2` exchanged.

    `name` names the node.

    Example:
        >>> sym.swapaxes(sym.Variable("x", shape=(2, 3, 4)), 1, 2).shape
        (2, 4, 3)
    """

def swish(data: Input[Same], beta: float = 1.0, *, name: str | None = None) -> Same:
    """The swish activation, `data * sigmoid(beta * data)`.

    `name` names the node.
    """

def take(
    data: Operand[Kind],
    indices: Operand[Kind],
    axis: int | None = None,
    mode: Literal['raise', 'clip', 'wrap'] = 'raise',
    *,
    name: str | None = None,
) -> Kind:
    """Picks slices along an axis, as NumPy's `take` does.

    Args:
        data: The input.
        indices: Positions along `axis`, in any shape. A negative one counts from the end, except
            that `'clip'` makes it 0.
        axis: The axis to pick along. `None` flattens `data` first.
        mode: What an index out of range does: `'raise'` an `IndexError`, `'clip'`, or `'wrap'`
            round.
        name: The name of the node.

    Returns:
        The slices, with the axes of `indices` in place of `axis`.

    Example:
        >>> sym.take(sg.Tensor([10, 11, 12]), [2, 0, -1])
        Tensor([12, 10, 12], int64)
    """

def take_along_axis(
    data: Operand[Kind],
    indices: Operand[Kind],
    axis: int | None = -1,
    *,
    name: str | None = None,
) -> Kind:
    """Looks each index up in its own line along an axis, as NumPy's `take_along_axis` does.

    Args:
        data: The input.
        indices: Positions along `axis`, with as many axes as `data`. The other axes broadcast. A
            negative one counts from the end, and one out of range raises `IndexError`.
        axis: The axis to pick along. `None` flattens `data` first.
        name: The name of the node.

    Returns:
        An element for each index.

    Example:
        >>> sym.take_along_axis(sg.Tensor([[1, 2], [3, 4]]), [[1], [0]])
        Tensor([[2],
                [3]], int64)
    """

def tan(data: Input[Same], *, name: str | None = None) -> Same:
    """The tangent of `data`, in radians.

    `name` names the node.
    """

def tanh(data: Input[Same], *, name: str | None = None) -> Same:
    """The hyperbolic tangent of `data`.

    `name` names the node.

    Example:
        >>> sym.tanh(sg.Tensor([0.0, 1.0])).data.round(3)
        array([0.   , 0.762])
    """

def tensordot(
    a: Operand[Kind],
    b: Operand[Kind],
    axes: Any = 2,
    *,
    name: str | None = None,
) -> Kind:
    """Sums products over pairs of axes, as NumPy's `tensordot` does.

    Args:
        a: The first tensor.
        b: The second tensor.
        axes: How many of the last axes of `a` pair with the first of `b`, or a pair that lists the
            axes of each.
        name: The name of the node.

    Returns:
        A tensor with the other axes of `a`, and then those of `b`.
    """

def tile(data: Input[Same], reps: int | Sequence[int], *, name: str | None = None) -> Same:
    """The whole of `data`, repeated `reps` times along each axis, as in NumPy.

    `name` names the node.

    Example:
        >>> sym.tile(sg.Tensor([1, 2]), 2)
        Tensor([1, 2, 1, 2], int64)
    """

def top_k(
    data: Input[Same],
    k: int,
    axis: int = -1,
    *,
    name: str | None = None,
) -> tuple[Same, Same]:
    """The `k` greatest elements of `data` along `axis`, descending, and their int64 positions.

    NaN counts as the greatest, and on a tie the lower position comes first. It costs an `argsort`
    of the whole axis, whatever `k` is.

    `name` names the node.

    Example:
        >>> sym.top_k(sg.Tensor([3.0, 1.0, 5.0]), 2)
        (Tensor([5., 3.], float64), Tensor([2, 0], int64))
    """

def trace(
    data: Input[Same],
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    *,
    name: str | None = None,
) -> Same:
    """The sum along `diagonal(data, offset, axis1, axis2)`.

    `name` names the node.
    """

def transpose(
    data: Input[Same],
    axes: int | Sequence[int] = (),
    *,
    name: str | None = None,
) -> Same:
    """The tensor `data` with its axes in the order `axes`, or reversed if that is empty.

    `name` names the node.

    Example:
        >>> sym.transpose(sym.Variable("x", shape=(2, 3, 4)), (0, 2, 1)).shape
        (2, 4, 3)
    """

def tril(data: Input[Same], k: int = 0, *, name: str | None = None) -> Same:
    """The lower triangle of each matrix in `data`, with zeros above diagonal `k`.

    The matrices are the last two axes. Diagonal `k` lies `k` places above the main one.

    `name` names the node.

    Example:
        >>> sym.tril(sg.Tensor([[1, 2], [3, 4]]))
        Tensor([[1, 0],
                [3, 4]], int64)
    """

def triu(data: Input[Same], k: int = 0, *, name: str | None = None) -> Same:
    """The upper triangle of each matrix in `data`, with zeros below diagonal `k`.

    The matrices are the last two axes. Diagonal `k` lies `k` places above the main one.

    `name` names the node.
    """

def true_divide(lhs: Operand[Kind], rhs: Operand[Kind], *, name: str | None = None) -> Kind:
    """The elementwise quotient, `lhs / rhs`. Integers give floats.

    The inputs broadcast, as in NumPy. It is also called `broadcast_div` and `true_divide`. `name` names the node.

    Example:
        >>> sym.divide(sg.Tensor([1.0, 3.0]), 2)
        Tensor([0.5, 1.5], float64)
    """

def trunc(data: Input[Same], *, name: str | None = None) -> Same:
    """The elements of `data`, rounded towards zero.

    `name` names the node.
    """

def unfold(
    data: Input[Same],
    kernel_size: int | Sequence[int],
    strides: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    *,
    name: str | None = None,
) -> Same:
    """Copies each window of a convolution into a column (im2col).

    Args:
        data: The images, `(N, C, *spatial)`.
        kernel_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows.
        padding: The zeros around the image, as `conv_nd` takes their widths.
        dilation: The step between the elements of a window.
        name: The name of the node.

    Returns:
        A tensor of shape (N, C * prod(kernel_size), windows), with the windows in row-major order.
    """

@overload
def unique(
    data: Input[Same],
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> Same:
    """The distinct elements in ascending order. A gradient goes to the first occurrence.

    Args:
        data: A symbol or a tensor.
        return_index: Whether to add where each first occurs.
        return_inverse: Whether to add the positions that rebuild `data` from them.
        return_counts: Whether to add how often each occurs.
        axis: If given, the distinct slices along this axis are found instead.
        equal_nan: Whether all NaNs count as one element.
        name: The name of the node.

    Returns:
        The distinct elements. Each flag adds an int64 tensor, and makes the result a tuple.

    Example:
        >>> sym.unique(sg.Tensor([3, 1, 3]), return_counts=True)
        (Tensor([1, 3], int64), Tensor([1, 2], int64))
    """
@overload
def unique(
    data: Input[Same],
    return_index: Literal[True] = ...,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def unique(
    data: Input[Same],
    return_index: bool = False,
    return_inverse: Literal[True] = ...,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def unique(
    data: Input[Same],
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: Literal[True] = ...,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> tuple[Same, ...]: ...
@overload
def unique(
    data: Input[Same],
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    name: str | None = None,
) -> Any: ...

def unpool2d(
    data: Input[Same],
    pool_size: int | Sequence[int],
    strides: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    output_size: int | Sequence[int] | None = None,
    ceil_mode: bool = True,
    *,
    name: str | None = None,
) -> Same:
    """Adds each value to every element of its window: the adjoint of sum pooling.

    Args:
        data: The images, (N, C, H, W).
        pool_size: The window's lengths. Here and below, one number serves all spatial axes.
        strides: The step between windows, by default `pool_size`.
        padding: That of the pooling, which is cropped from the result.
        output_size: The result's height and width, which must pool to those of `data`.
        ceil_mode: Whether that pooling rounds the number of windows up.
        name: The name of the node.

    Returns:
        The images. Without `output_size`, a length `n` becomes
        `stride * (n - 1) + pool_size - 2 * padding`, less `stride - 1` under `ceil_mode`.
    """

def unstack(data: Input[Same], axis: int = 0, *, name: str | None = None) -> tuple[Same, ...]:
    """The slices of `data` along `axis`, each without that axis, as a group or a tuple.

    The axis needs a known length that is not 0.

    `name` names the node.
    """

def upsampling(
    data: Input[Same],
    scale: int,
    layout: Literal['NCHW', 'NHWC'] = 'NCHW',
    method: Literal['NEAREST_NEIGHBOR', 'BILINEAR'] = 'NEAREST_NEIGHBOR',
    *,
    name: str | None = None,
) -> Same:
    """Enlarges images by a whole factor.

    Args:
        data: The images, (N, C, H, W) unless `layout` says otherwise.
        scale: The factor on the height and on the width.
        layout: The order of the axes of `data` and of the result: `'NCHW'` or `'NHWC'`.
        method: `'NEAREST_NEIGHBOR'`, or `'BILINEAR'`, which is `resize` without aligned corners.
        name: The name of the node.

    Returns:
        The enlarged images.
    """

def var(
    data: Input[Same],
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    *,
    name: str | None = None,
) -> Same:
    """The variance: the squared deviations from the mean, summed and divided by `count - ddof`.

    Args:
        data: The tensor to reduce.
        axis: The axis to reduce, several, or `None` for all.
        keepdims: Whether the reduced axes stay, with length 1.
        ddof: What to take from the count in the divisor. With 1 the variance is unbiased.
        name: The name of the node.

    Returns:
        A float tensor without the reduced axes.

    Example:
        >>> float(sym.var(sg.Tensor([1.0, 5.0])))
        4.0
    """

def where(
    condition: Operand[Kind],
    x: Operand[Kind],
    y: Operand[Kind],
    *,
    name: str | None = None,
) -> Kind:
    """The elements of `x` where `condition` is non-zero, and those of `y` elsewhere.

    An elementwise branch that is not selected adds exactly zero to the gradient, even where its own
    derivative is NaN or infinite.

    The inputs broadcast, as in NumPy. `name` names the node.

    Example:
        >>> x = sg.Tensor([-1.0, 4.0])
        >>> sym.where(x > 0, sym.sqrt(x), 0)
        Tensor([0., 2.], float64)
    """

def zeros(
    shape: int | str | None | Sequence[int | str | None] | None = None,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
) -> Symbol:
    """A tensor of zeros. A `shape` or `dtype` that is left out is inferred from its use.

    `name` names the node.

    Example:
        >>> sg.compile(sym.zeros((3,)))()
        array([0., 0., 0.], dtype=float32)
    """

def zeros_like(data: Input[Same], *, name: str | None = None) -> Same:
    """A tensor of zeros with the shape and dtype of `data`.

    `name` names the node.

    Example:
        >>> sym.zeros_like(sg.Tensor([4, 5]))
        Tensor([0, 0], int64)
    """
