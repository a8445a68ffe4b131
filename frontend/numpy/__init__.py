"""NumPy's functions on symbols and tensors: the Python array API standard, and more of NumPy.

Defaults and promotion are those of NumPy 2. A function gives a symbol if it is given one, and
else computes a tensor.

Example:
    >>> x = sym.Variable("x", (3,), "float64")
    >>> sg.compile(sg.grad(snp.sum(snp.sin(x)), x), [x])(np.zeros(3))
    array([1., 1., 1.])
"""
# ruff: noqa: F403

from symgrad._expressions.methods import API_VERSIONS as _API_VERSIONS
from symgrad._suggestions import explain_module as _explain_module
from symgrad.numpy import fft as fft
from symgrad.numpy import linalg as linalg
from symgrad.numpy._calculus import *
from symgrad.numpy._choosing import *
from symgrad.numpy._creation import *
from symgrad.numpy._dtypes import *
from symgrad.numpy._dtypes import __array_namespace_info__ as __array_namespace_info__
from symgrad.numpy._elementwise import *
from symgrad.numpy._from_numpy import *
from symgrad.numpy._functional import *
from symgrad.numpy._grids import *
from symgrad.numpy._histograms import *
from symgrad.numpy._joining import *
from symgrad.numpy._manipulation import *
from symgrad.numpy._mathematics import *
from symgrad.numpy._matrices import *
from symgrad.numpy._nans import *
from symgrad.numpy._padding import *
from symgrad.numpy._polynomials import *
from symgrad.numpy._products import *
from symgrad.numpy._putting import *
from symgrad.numpy._reductions import *
from symgrad.numpy._searching import *
from symgrad.numpy._sets import *
from symgrad.numpy._signals import *
from symgrad.numpy._statistics import *

__array_api_version__ = _API_VERSIONS[-1]

# SciPy looks for a namespace's own special functions under `special`.
_explain_module(globals(), lazy={"special": "symgrad.special"})
