"""JAX, with the whole step in one `jit` and its state donated."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.frameworks.update import first_state, next_state
from benchmarks.workloads import SGD

# Every result is needed at once, so handing the work to another thread would only cost time.
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.devices()  # starts the back end, which belongs with the imports


def softmax_cross_entropy(logits, labels):
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1)[..., 0]
    return jnp.mean(jax.nn.logsumexp(logits, axis=-1) - chosen)


def training_step(loss, problem):
    optimizer = problem.optimizer
    states = {name: first_state(optimizer, value) for name, value in problem.weights.items()}
    # Every array that goes in and out costs time, and SGD has no use for a count.
    carried = jax.device_put((states, None if isinstance(optimizer, SGD) else np.float32(1)))

    @functools.partial(jax.jit, donate_argnums=0)
    def advance(carried, *batch):
        states, count = carried
        weights = {name: state[0] for name, state in states.items()}
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        states = {
            name: next_state(optimizer, state, gradients[name], count, jnp.sqrt)
            for name, state in states.items()
        }
        return (states, None if count is None else count + 1), value

    def step(*arrays):
        nonlocal carried
        carried, value = advance(carried, *arrays)
        return float(np.asarray(value))

    return step
