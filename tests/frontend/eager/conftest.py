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

    steps, compile_ = [], operations.step_runner

    def counting(step, *rest):
        steps.append(step)
        return compile_(step, *rest)

    for module in operations, accumulation:
        monkeypatch.setattr(module, "step_runner", counting)
    bind = operations.family_runner
    monkeypatch.setattr(operations, "family_runner", lambda x: steps.append(x) or bind(x))
    return steps
