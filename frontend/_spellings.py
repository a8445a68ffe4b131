"""What NumPy, JAX and PyTorch call things, and what to write here. Errors quote this table.

In its code, `x` is a symbol or a tensor, `t` a tensor, `model` a module, `opt` an optimiser, `f` a
compiled function and `step` a jitted one. Tests check that all of it exists.
"""

from typing import NamedTuple

NUMPY, JAX, PYTORCH = "NumPy", "JAX", "PyTorch"


class Spelling(NamedTuple):
    library: str
    theirs: str
    """One name, or several that share an answer, with spaces between."""
    ours: str
    """Code, or keywords with spaces between. It is empty if there is nothing of the kind."""
    note: str = ""
    """Sentences on how the meaning differs."""
    within: str = ""
    """For a keyword: how the names of the functions that it concerns start. By default, all do."""


def _of(library: str, *rows: tuple[str, ...]) -> list[Spelling]:
    return [Spelling(library, *row) for row in rows]


_INFERS = "Layers infer the width of their input, so leave that out."
_STRIDES = "Its strides are 1 by default, not the window's size."
_PAD_WIDTH = "Give a (before, after) pair for every axis, from the first to the last."
_HALF_PIXEL = "For half-pixel centres, use `sym.interpolate(x, size, mode='bilinear')`."
_STATEFUL = "It takes no key: each call draws anew, and `sg.seed(n)` makes that repeatable."
_IN_PLACE = "Use the result, since nothing is written in place."

# fmt: off
NAMES = [
    # Of modules. Any module answers for the last part of a name, and so `nn.cat` as `sym.cat` does.
    # A name that one of our modules has, with the same meaning and in any case, needs no row.
    *_of(
        NUMPY,
        ("numpy.ndarray", "sg.Array", "It is the base of `sg.Symbol` and `sg.Tensor`."),
        ("numpy.random", "", "Draw with `sym.randn`, `sym.rand_uniform`, `sym.randint` or"
         " `sym.random_choice`, which take a `shape`, and seed them with `sg.seed(n)`."),
        ("numpy.lib.stride_tricks.sliding_window_view", "sym.unfold(x, kernel_size)",
         "It takes a batch and a channel axis first, and lays the windows out differently."),
    ),
    *_of(
        JAX,
        ("jax.lax", "", "Control flow is `sym.scan`, `sym.cond`, `sym.while_loop` and"
         " `sym.fori_loop`, and the other operators are in `sym` too."),
        ("jax.lax.stop_gradient", "sym.block_grad(x)"),
        ("jax.lax.switch", "sym.cond(pred, if_true, if_false)", "Nest it for more branches."),
        ("jax.lax.conv_general_dilated", "sym.conv_nd(x, weight)", "Channels are on axis 1."),
        ("jax.lax.dot_general", "sym.einsum(spec, a, b)"),
        ("jax.image", "", _HALF_PIXEL),
        ("jax.scipy", "", "Special functions are in `sg.special`, and solvers in `snp.linalg`."),
        ("jax.tree jax.tree_util", "", "Transforms take pytrees, and optree has tools for them."),
        ("jax.random.PRNGKey jax.random.key", "sg.seed(n)", "Random operators take no key."),
        ("jax.random.normal", "sym.randn(shape=shape)", _STATEFUL),
        ("jax.random.uniform", "sym.rand_uniform(shape=shape)", _STATEFUL),
        ("jax.random.bernoulli", "sym.rand_binomial(1, p, shape)",
         f"It gives float32 by default. {_STATEFUL}"),
        ("jax.jacfwd jax.jacrev", "sg.jacobian(fn)", "It picks the mode itself."),
        ("jax.vjp", "sg.grad(ys, xs, grad_ys=cotangents)", "It takes values, not a function."),
        ("jax.custom_vjp", "sg.custom_gradient(output, inputs, backward)",
         "Call it inside the function: it is no decorator."),
        ("jax.remat", "sg.checkpoint(fn)"),
        ("jax.pure_callback", "sg.callback(function, result, *args)"),
        ("jax.make_jaxpr", "step.graph(*args).ir()", "`step` is the result of `sg.jit`."),
        ("jax.device_put", "sg.Tensor(array).to(device)"),
        ("jax.pmap", "", "Run several processes, with `symgrad.distributed`."),
        ("jax.config", "", "There is nothing to switch on: float64 always works."),
        ("optax.clip_by_global_norm", "optim.Adam(lr, clip_norm=limit)",
         "Every optimiser takes it."),
        ("optax.MultiSteps", "optim.Adam(lr, accumulate=count)", "Every optimiser takes it."),
        ("optax.cosine_decay_schedule", "optim.CosineDecay(lr, steps)"),
        ("optax.linear_schedule", "optim.LinearDecay(lr, steps, final)"),
        ("optax.apply_updates", "opt.step(grads)", "It changes the weights in place."),
    ),
    *_of(
        PYTORCH,
        ("torch.tensor torch.as_tensor torch.from_numpy", "sg.Tensor(array)",
         "It copies the array, and Python's floats become float64."),
        ("torch.float32 torch.float64 torch.float16 torch.bfloat16 torch.int32 torch.int64", "",
         "A dtype is NumPy's, or its name as a string, such as 'float32'."),
        ("torch.manual_seed", "sg.seed(n)"),
        ("torch.autograd", "", "There are `sg.grad`, `sg.jacobian`, `sg.hessian` and"
         " `sg.custom_gradient`."),
        ("torch.func", "", "`sg.grad`, `sg.jacobian` and `sg.vmap` take functions."),
        ("torch.inference_mode", "sg.no_grad()"),
        ("torch.cat torch.concat", "sym.concatenate(tensors, axis=0)",
         "Its default axis is 1, where that of `snp.concatenate` is 0."),
        ("torch.chunk", "sym.split(x, count, axis=0)", "The pieces must be equal."),
        ("torch.unbind", "sym.unstack(x, axis)"),
        ("torch.unsqueeze", "sym.expand_dims(x, axis)"),
        ("torch.permute", "sym.transpose(x, axes)"),
        ("torch.clamp", "sym.clip(x, a_min, a_max)"),
        ("torch.mm torch.bmm", "sym.matmul(a, b)"),
        ("torch.mul", "sym.multiply(a, b)"),
        ("torch.sub", "sym.subtract(a, b)"),
        ("torch.div", "sym.divide(a, b)"),
        ("torch.neg", "sym.negative(x)"),
        ("torch.pow", "sym.power(a, b)"),
        ("torch.eq", "sym.equal(a, b)"),
        ("torch.inverse", "sym.inv(x)"),
        ("torch.gather", "sym.take_along_axis(x, indices, axis)"),
        ("torch.scatter", "sym.put_along_axis(x, indices, updates, axis)"),
        ("torch_scatter.scatter_max", "sym.scatter_reduce(x, indices, updates, 'max', axis)"),
        ("torch_scatter.scatter_min", "sym.scatter_reduce(x, indices, updates, 'min', axis)"),
        ("torch.index_select", "sym.take(x, indices, axis)"),
        ("torch.masked_fill", "sym.where(mask, value, x)"),
        ("torch.repeat_interleave", "sym.repeat(x, repeats, axis)"),
        ("torch.rand", "sym.rand_uniform(shape=shape)"),
        ("torch.randn_like", "sym.randn(shape=x.shape, dtype=x.dtype)"),
        ("torch.nn.functional", "", "Its functions are in `sym`."),
        ("torch.nn.functional.linear", "sym.dense(x, weight, bias, base_axis=-1)"),
        ("torch.nn.functional.cross_entropy torch.nn.CrossEntropyLoss",
         "sym.softmax_cross_entropy(logits, labels)", "The label that it ignores is -1, not -100."
         " With class weights, PyTorch's mean is `normalize='weights'`."),
        ("torch.nn.functional.binary_cross_entropy_with_logits torch.nn.BCEWithLogitsLoss",
         "sym.sigmoid_cross_entropy(logits, targets)"),
        ("torch.nn.functional.scaled_dot_product_attention", "sym.attention(q, k, v)"),
        ("torch.nn.functional.normalize", "sym.l2_normalize(x, eps, axis)",
         "Its `eps` bounds the squared norm."),
        ("torch.nn.functional.conv1d torch.nn.functional.conv3d", "sym.conv_nd(x, weight, bias)"),
        *((f"torch.nn.functional.{pool}1d torch.nn.functional.{pool}3d",
           f"sym.{pool}_nd(x, pool_size, strides)", _STRIDES) for pool in ("avg_pool", "max_pool")),
        *((" ".join(f"torch.nn.functional.{pool}{rank}d" for rank in (1, 2, 3)),
           f"sym.{pool}_nd(x, output_size)")
          for pool in ("adaptive_avg_pool", "adaptive_max_pool")),
        ("torch.nn.Linear", "nn.Dense(units, base_axis=-1)", _INFERS),
        ("torch.nn.Conv1d torch.nn.Conv3d", "nn.ConvNd(channels, kernel_size)", _INFERS),
        ("torch.nn.ConvTranspose1d torch.nn.ConvTranspose3d",
         "nn.ConvTransposeNd(channels, kernel_size)", _INFERS),
        ("torch.nn.BatchNorm1d torch.nn.BatchNorm2d torch.nn.BatchNorm3d", "nn.BatchNorm()",
         f"{_INFERS} Its `momentum` weights the old value, so it is 1 minus PyTorch's."),
        ("torch.nn.MaxPool1d torch.nn.MaxPool3d", "nn.MaxPoolNd(pool_size, strides)"),
        ("torch.nn.AvgPool1d torch.nn.AvgPool3d", "nn.AvgPoolNd(pool_size, strides)"),
        ("torch.nn.AdaptiveAvgPool1d torch.nn.AdaptiveAvgPool3d",
         "nn.AdaptiveAvgPoolNd(output_size)"),
        ("torch.nn.AdaptiveMaxPool1d torch.nn.AdaptiveMaxPool3d",
         "nn.AdaptiveMaxPoolNd(output_size)"),
        ("torch.nn.Upsample", "sym.interpolate(x, size, mode=mode)"),
        ("torch.nn.ReflectionPad2d torch.nn.ReplicationPad2d torch.nn.ZeroPad2d",
         "sym.pad(x, pad_width, mode=mode)", _PAD_WIDTH),
        ("torch.nn.LeakyReLU", "sym.leaky_relu(x, alpha=0.01)", "Its default slope is 0.25."),
        ("torch.nn.MultiheadAttention", "nn.MultiHeadAttention(heads)",
         f"{_INFERS} It takes the batch first, and gives only its output."),
        ("torch.nn.GRU", "nn.RNN(units, cell='gru')", f"{_INFERS} A call takes the state first."),
        ("torch.nn.Parameter", "nn.Weight(name, array)",
         "In a module, `model.param(name, shape)` makes and names one."),
        ("torch.nn.ModuleList torch.nn.ModuleDict", "",
         "A plain list or dict will do: a module finds the layers in it."),
        ("torch.nn.init", "nn.initializers", "Pass one to a layer as its `initializer`."),
        ("torch.nn.utils.clip_grad_norm_", "optim.Adam(lr, clip_norm=limit)",
         "Every optimiser takes it."),
        ("torch.optim.lr_scheduler", "optim.Adam(lr=optim.CosineDecay(lr, steps))",
         "A schedule is the optimiser's rate, and advances with each of its steps."),
        ("torch.optim.lr_scheduler.StepLR", "optim.StepDecay(lr, every, factor)",
         "Pass it as the optimiser's `lr`. It counts the optimiser's steps."),
        ("torch.optim.lr_scheduler.CosineAnnealingLR", "optim.CosineDecay(lr, steps, final)",
         "Pass it as the optimiser's `lr`. It counts the optimiser's steps."),
        ("torch.optim.LBFGS", "", "Give a compiled loss and its gradient to SciPy's `minimize`."),
    ),
]

MEMBERS = {
    "Array": [
        *_of(
            JAX,
            ("block_until_ready", "", "Leave it out: a result on the CPU is always ready."),
        ),
        *_of(
            NUMPY,
            ("sort", "sym.sort(x)", _IN_PLACE),
            ("flat", "x.ravel()", "Writes go through it, as they do through any view."),
        ),
        *_of(
            PYTORCH,
            ("detach", "sym.block_grad(x)",
             "On a tensor, `t.unlinked(False)` also lets go of the graph behind it."),
            ("clone", "x.copy()"),
            ("contiguous", "", "Leave it out: arrays have no strides."),
            ("view", "x.reshape(shape)", "For NumPy's `view`, use `sym.bitcast(x, dtype)`."),
            ("permute", "x.transpose(axes)"),
            ("t", "x.T"),
            ("unsqueeze", "sym.expand_dims(x, axis)"),
            ("expand", "snp.broadcast_to(x, shape)", "It takes no -1 for a length."),
            ("chunk", "sym.split(x, count, axis=0)", "The pieces must be equal."),
            ("dim", "x.ndim"),
            ("numel", "x.size"),
            ("float", "x.astype('float32')"),
            ("double", "x.astype('float64')"),
            ("long", "x.astype('int64')"),
            ("clamp", "x.clip(min, max)"),
            ("masked_fill", "sym.where(mask, value, x)"),
            ("gather", "sym.take_along_axis(x, indices, axis)"),
            ("scatter", "sym.put_along_axis(x, indices, updates, axis)"),
            ("scatter_reduce", "sym.scatter_reduce(x, indices, updates, reduce, axis)"),
            ("matmul mm", "x @ other"),
            ("pow", "x ** exponent"),
            *((name, f"sym.{name}(x)") for name in ("abs", "exp", "log", "sqrt", "square", "norm")),
            *((name, f"sym.{name}(x)") for name in ("relu", "sigmoid", "tanh")),
            *((name, f"sym.{name}(x, axis)") for name in ("softmax", "log_softmax")),
        ),
    ],
    "Tensor": _of(
        PYTORCH,
        ("requires_grad", "t.need_grad"),
        ("requires_grad_", "t.apply(need_grad=True)"),
        ("numpy", "t.data", "It is a view, even of a tensor that needs a gradient."),
        ("cpu", "t.to('cpu')", "It moves this very tensor."),
        ("cuda", "t.to('cuda')", "It moves this very tensor."),
        ("grad_fn", "t.parent"),
        ("copy_", "t.copy_from(source)"),
        ("zero_ fill_ add_ sub_ mul_", "",
         "Change the values through `t.data`, as in `t.data -= change`."),
    ),
    "Symbol": _of(
        PYTORCH,
        ("numpy cpu", "", "A symbol has no elements. Return it from the jitted function, or"
         " compute it with `sg.compile`."),
        ("requires_grad requires_grad_", "", "`sg.grad(ys, xs)` differentiates for any float"
         " symbol. Under `sg.jit`, symbols have a tensor's `x.need_grad`."),
    ),
    "Module": _of(
        PYTORCH,
        ("state_dict", "model.named_parameters(trainable_only=False)",
         "`nn.save_parameters(path, model)` writes them to a file."),
        ("load_state_dict", "nn.load_parameters(path, model)",
         "It reads a file, also PyTorch's safetensors. To set one weight, assign to its `data`."),
        ("zero_grad", "opt.zero_grad()"),
        ("requires_grad_", "model.freeze(frozen)", "The flag is the opposite."),
        ("cpu", "model.to('cpu')"),
        ("cuda", "model.to('cuda')"),
        ("register_buffer", "model.param(name, shape, initializer, trainable=False)"),
        ("register_parameter", "model.param(name, shape, initializer)"),
    ),
    "WeightedLayer": _of(
        PYTORCH,
        ("weight bias", "model.params", "After the first call it holds the layer's weights by"
         " name, which for most layers are 'weight' and 'bias'."),
    ),
    "Optimizer": [
        *_of(
            JAX,
            ("init", "", "Leave it out: an optimiser holds its own state."),
            ("update", "opt.step(grads)", "It changes the weights in place. For a graph,"
             " `opt.updates(loss)` gives what `sg.compile` takes."),
        ),
        *_of(
            PYTORCH,
            ("state_dict", "opt.state()"),
            ("load_state_dict", "opt.load_state(state)"),
            ("add_param_group", "", "Groups are fixed: list them all in `params` at the start."),
        ),
    ],
    "Function": _of(
        PYTORCH,
        ("state_dict", "dict(f.params)"),
        ("parameters named_parameters", "f.params", "It maps names to copies of the values."),
        ("load_state_dict", "f.params[name] = array"),
    ),
    "Jitted": [
        *_of(
            JAX,
            ("lower trace", "step.graph(*args)", "`step.compile(*args)` compiles it."),
        ),
        *_of(
            PYTORCH,
            ("state_dict", "dict(step.params)"),
            ("parameters named_parameters", "step.params",
             "It maps names to copies of the values. Give an optimiser the model itself."),
        ),
    ],
}
"""By our class. A symbol and a tensor are also an `Array`, and a layer a `Module`."""

KEYWORDS = [
    # The first row that fits is quoted. One with keywords fits only a function that takes some.
    *_of(
        PYTORCH,
        ("dim", "axis", "It gives only the values, and `argmax` or `argmin` their positions.",
         "x.max x.min sym.max sym.min"),
        ("dim dims", "axis axes"),
        ("keepdim", "keepdims"),
        ("input", "data"),
        ("other", "rhs"),
        ("target", "label", "", "sym.softmax_cross_entropy"),
        ("weight", "class_weight"),
        ("index", "indices"),
        ("src", "updates"),
        ("pad", "pad_width", _PAD_WIDTH),
        ("value", "pad_value"),
        ("divisor_override", "divisor"),
        ("mode antialias half_pixel half_pixel_centers", "", _HALF_PIXEL,
         "sym.resize sym.upsampling"),
        ("num_groups", "groups"),
        ("num_channels", "channels"),
        ("affine elementwise_affine", "", "`sym.standardize(x, axes, epsilon)` has no weights.",
         "nn."),
        ("min", "a_min"),
        ("max", "a_max"),
        ("correction", "ddof"),
        ("unbiased", "ddof", "`unbiased=True` is `ddof=1`, and the default here is 0."),
        ("diagonal", "k", "", "sym.tri snp.tri"),
        ("size", "shape"),
        ("steps", "num"),
        ("end", "stop"),
        ("descending", "", "Sort the negated values, or flip the result.", "sym.sort sym.argsort"),
        ("p", "rate ord"),
        ("inplace", "", _IN_PLACE, "sym. nn."),
        ("negative_slope", "alpha"),
        ("is_causal", "causal"),
        ("attn_mask", "mask"),
        ("dropout_p", "dropout"),
        ("enable_gqa", "grouped"),
        ("requires_grad", "need_grad trainable"),
        ("requires_grad", "", "Make a tensor that has one with `sg.Tensor(array, need_grad=True)`.",
         "sym. snp."),
        ("dtype", "", "A tensor keeps its array's dtype: pass `np.asarray(array, dtype)`.",
         "sg.Tensor"),
        ("device", "", "Use `with sg.device(name)`, or move the result with its method `to`.",
         "sym. nn. sg.Tensor"),
        ("gradient", "grad", "", "x.backward"),
        ("retain_graph", "", "Leave it out: the graph stays usable.", "x.backward sg.grad"),
        ("create_graph", "", "What `sg.grad` gives can always be differentiated again.",
         "x.backward sg.grad"),
        ("grad_outputs", "grad_ys"),
        ("in_dims", "in_axes"),
        ("out_dims", "out_axes"),
        ("in_features in_channels num_features normalized_shape embed_dim", "", _INFERS, "nn."),
        ("out_features hidden_size", "units"),
        ("out_channels", "channels"),
        ("embedding_dim", "dim"),
        ("num_heads", "heads"),
        ("padding_idx", "ignore_index", "That index always gives zeros."),
        ("bias", "use_bias"),
        ("kernel_size", "pool_size"),
        ("stride", "strides"),
        ("eps", "epsilon"),
        ("nonlinearity", "cell"),
        ("batch_first", "", "Leave it out: the batch always comes first.", "nn.LSTM nn.MultiHead"),
        ("lr", "", "The rate comes first, and the weights go by name:"
         " `optim.Adam(lr, params=model)`.", "optim."),
        ("betas", "beta1 beta2"),
        ("foreach fused", "", "Leave it out: a step is always compiled.", "optim."),
        ("step_size", "every"),
        ("gamma", "factor"),
        ("T_max", "steps"),
        ("eta_min", "final"),
    ),
    *_of(
        JAX,
        ("key", "", _STATEFUL, "sym.rand sym.dropout"),
        ("minval", "low"),
        ("maxval", "high"),
        ("features", "units channels"),
        ("learning_rate", "lr"),
        ("b1", "beta1"),
        ("b2", "beta2"),
        ("decay_steps", "steps"),
        ("donate_argnums donate_argnames", "", "Leave it out. What is to change in place goes in"
         " a tensor or a weight.", "sg.jit"),
        ("backend", "target", "It is 'llvm' for the CPU, or 'cuda'."),
    ),
    *_of(
        NUMPY,
        ("a", "data"),
        ("a_min", "min"),
        ("a_max", "max"),
        ("newshape", "shape"),
        ("loc", "mu"),
        ("scale", "sigma"),
        ("out", "", _IN_PLACE, "snp. sg.special. sym. x."),
        ("where", "", "Choose the elements with `snp.where` instead.", "snp. sg.special. sym. x."),
        ("order", "", "Arrays are always in row-major order, and have no fields.", "snp. x."),
    ),
]
# fmt: on
