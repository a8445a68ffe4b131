import pytest

from symgrad import nn


@pytest.fixture(autouse=True)
def _fresh_registry():
    nn.clear_parameters()
    yield
    nn.clear_parameters()
