"""The namespace `xp` of the scientific programs, in JAX. What is not here is `jax.numpy`'s."""

from benchmarks.frameworks import jax_program

jax, jitted = jax_program.jax, jax_program.jitted
jnp = jax.numpy

scan, while_loop, cond, rsqrt = jax.lax.scan, jax.lax.while_loop, jax.lax.cond, jax.lax.rsqrt
vmap, grad, value_and_grad, hessian = jax.vmap, jax.grad, jax.value_and_grad, jax.hessian
jacobian, wide_jacobian = jax.jacfwd, jax.jacrev
sigmoid, softplus, log_softmax = jax.nn.sigmoid, jax.nn.softplus, jax.nn.log_softmax
logsumexp, lgamma, segment_sum = jax.nn.logsumexp, jax.lax.lgamma, jax.ops.segment_sum
cholesky, solve = jnp.linalg.cholesky, jnp.linalg.solve
solve_triangular = jax.scipy.linalg.solve_triangular
cast, rfft2, irfft2 = jnp.astype, jnp.fft.rfft2, jnp.fft.irfft2


def __getattr__(name):
    return getattr(jnp, name)


def set_item(data, key, value):
    return data.at[key].set(value)


def cho_solve(lower, b):
    return jax.scipy.linalg.cho_solve((lower, True), b)


def rfft(signal):
    spectrum = jnp.fft.rfft(signal)
    return spectrum.real, spectrum.imag


def irfft(real, imag):
    return jnp.fft.irfft(jax.lax.complex(real, imag))
