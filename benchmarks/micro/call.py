"""The cost of calling a compiled function: `a * b + c` on tiny arrays."""

import numpy as np

from benchmarks.data import uniform


def problem(rng, rows=2, columns=4):
    return [uniform(rng, rows, columns) for _ in range(3)]


def multiply_add(a, b, c):
    return a * b + c


def compile_with_symgrad(like):
    import symgrad as sg

    inputs = [sg.sym.Variable(name, like.shape, like.dtype) for name in "abc"]
    return sg.compile(multiply_add(*inputs), inputs)


def symgrad_by_position(a, b, c):
    function = compile_with_symgrad(a)
    return lambda: function(a, b, c)


def symgrad_by_keyword(a, b, c):
    function = compile_with_symgrad(a)
    return lambda: function(a=a, b=b, c=c)


def without_async_dispatch():
    import jax

    # This is faster, and a result is then ready when the call returns.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    return jax


def compile_with_jax():
    return without_async_dispatch().jit(multiply_add)


def jax_on_device(a, b, c):
    import jax

    function = compile_with_jax()
    a, b, c = jax.device_put((a, b, c))
    return lambda: function(a, b, c)


def jax_on_numpy(a, b, c):
    function = compile_with_jax()
    return lambda: np.asarray(function(a, b, c))


VERSIONS = {
    ("symgrad", "by position"): symgrad_by_position,
    ("symgrad", "by keyword"): symgrad_by_keyword,
    ("jax", "device arrays"): jax_on_device,
    ("jax", "from and to NumPy"): jax_on_numpy,
}
