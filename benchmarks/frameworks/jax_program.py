"""JAX, set up for a program in float64."""

import jax

jax.config.update("jax_enable_x64", True)
# This is faster, and a result is then ready when the call returns.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def jitted(function, arrays):
    """The call to time. Its operands and its results stay JAX's own arrays."""
    compiled, operands = jax.jit(function), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*operands))
