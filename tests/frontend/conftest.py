import functools

import pytest

import symgrad as sg


@pytest.fixture(params=["llvm", "numpy"])
def compile_(request):
    """`sg.compile`, for each target in turn."""
    return functools.partial(sg.compile, target=request.param)
