import pytest

import symgrad as sg


@pytest.fixture(params=[True, False], ids=["at_once", "recorded"])
def mode(request):
    with sg.auto_forward(request.param):
        yield request.param


@pytest.fixture
def steps_built(monkeypatch):
    """Each step that tensors hand to the compiler from now on."""
    from symgrad.eager import accumulation, operations

    steps, compile_ = [], operations.dynamic_runner

    def counting(step, target):
        steps.append(step)
        return compile_(step, target)

    for module in operations, accumulation:
        monkeypatch.setattr(module, "dynamic_runner", counting)
    return steps
