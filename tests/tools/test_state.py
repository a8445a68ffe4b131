"""The command on a model with running statistics and random numbers."""

import pytest

NOISY = """
    normal = sym.batch_norm(hidden, training=True, name="bn")
    noisy = sym.sum(sym.tanh(sym.dropout(normal, 0.3, training=True, name="drop")))
    train = sg.compile(noisy, updates=optim.SGD().updates(noisy))
    stateful = sg.compile(noisy)
"""


@pytest.mark.parametrize("name", ["noisy", "train"])
def test_a_check_holds_state_and_draws_still(name, write, output):
    write(NOISY)
    text = output("check", f"model.py:{name}", "--shape", "x=4,6", "--target", "numpy")
    assert "bn_gamma: 8 of 8" in text and text.endswith("passed\n")


def test_the_plan_of_a_symbol_updates_state_as_its_function_does(write, output):
    write(NOISY)
    options = "--shape", "x=4,6", "--stage", "plan"
    assert output("ir", "model.py:noisy", *options) == output("ir", "model.py:stateful", *options)
