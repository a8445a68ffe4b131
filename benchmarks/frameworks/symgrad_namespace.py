"""The namespace `xp` of the scientific programs, in symgrad. What is not here is `sym`'s."""

import symgrad as sg
from symgrad import sym
from symgrad.numpy import fft

vmap, rfft2, irfft2 = sg.vmap, fft.rfft2, fft.irfft2


def __getattr__(name):
    return getattr(sym, name)


def _of_function(transform):
    """Makes a transform of symbols into one of functions, for their first argument."""

    def transformed(function):
        def call(x, *others):
            x = sym.copy(x)  # so that the function's other uses of `x` count as constants
            return transform(function(x, *others), x)

        return call

    return transformed


grad = _of_function(sg.grad)
value_and_grad = _of_function(lambda y, x: (y, sg.grad(y, x)))
jacobian = wide_jacobian = _of_function(sg.jacobian)
hessian = _of_function(sg.hessian)


def segment_sum(values, segments, count):
    return sym.scatter_add(sym.zeros((count,), values.dtype), segments, values)


def cho_solve(lower, b):
    halfway = sym.solve_triangular(lower, b, lower=True)
    return sym.solve_triangular(lower, halfway, lower=True, trans=True)


def compiled(function, arrays, **options):
    inputs = [sym.Variable(f"input{at}", x.shape, x.dtype) for at, x in enumerate(arrays)]
    return sg.compile(list(function(*inputs)), inputs, **options)


def jitted(function, arrays):
    """The call to time."""
    native = compiled(function, arrays)
    return lambda: native(*arrays)
