"""JAX in true float32. Beside the simulator, it runs on the CPU."""

import jax

from benchmarks.frameworks import with_jax

jax.config.update("jax_default_matmul_precision", "highest")


class Contender:
    dialect = "in_jax"

    def __init__(self, target):
        kind, _, number = target.partition(":")
        device = jax.devices("gpu")[int(number or 0)] if kind == "cuda" else jax.devices("cpu")[0]
        jax.config.update("jax_default_device", device)

    def put(self, array):
        return jax.device_put(array)

    def compile(self, function, *arrays):
        return jax.jit(function)

    def training_step(self, loss, problem):
        return with_jax.training_step(loss, problem)

    def wait(self, result):
        jax.block_until_ready(result)
