"""Every case of the table under `vmap`, against the same case run example by example."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from tests.operators.cases import families
from tests.operators.splitmix import SplitMix
from tests.operators.trials import Trial

CASES = [case for module in families().values() for case in module.CASES if case.inputs]


def check_examples_draw_from_split_streams(case, trial):
    one = sg.compile(trial.outputs, trial.inputs, target="numpy")
    ((name, stream),) = one.params.items()
    mapped = sg.vmap(lambda *xs: [case.build(xs)])(*(sym.stack([x, x]) for x in trial.inputs))
    (found,) = sg.compile(mapped, trial.inputs, target="numpy")(*trial.arrays)
    for got, own in zip(found, SplitMix(stream=stream).split(2), strict=True):
        (expected,) = one(*trial.arrays, **{name: own})
        np.testing.assert_allclose(got, expected, 1e-6, 1e-9, strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.sampled(4)
def test_a_batch_gives_what_its_examples_give(case):
    trial = Trial(case, "float64" if "float64" in case.dtypes else case.dtypes[0])
    outputs = sym.Group(trial.outputs)
    if state := outputs.list_input_names("aux_state"):
        if all(name.endswith("stream") for name in state):
            check_examples_draw_from_split_streams(case, trial)
        else:
            with pytest.raises(sg.GraphError, match="cannot change state"):
                sg.vmap(lambda *xs: case.build(xs))(*(x[None] for x in trial.inputs))
        return
    one = sg.compile(outputs, trial.inputs, target="numpy")
    # Scaling makes a second example that is as valid as the first.
    others = [
        x * 1.03125 if x.dtype.kind == "f" and not spec.whole else x
        for x, spec in zip(trial.arrays, case.inputs.values(), strict=True)
    ]
    count = len(others)
    for mapped in {(True,) * count, *(tuple(i == j for i in range(count)) for j in range(count))}:
        second = [b if m else a for a, b, m in zip(trial.arrays, others, mapped, strict=True)]
        arrays = [
            np.stack([a, b]) if m else a
            for a, b, m in zip(trial.arrays, second, mapped, strict=True)
        ]
        inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
        axes = [0 if each else None for each in mapped]
        batched = sg.vmap(lambda *xs: list(sym.Group(case.build(xs))), axes)(*inputs)
        found = sg.compile(batched, inputs, params=one.params, target="numpy")(*arrays)
        for got, *expected in zip(found, one(*trial.arrays), one(*second), strict=True):
            np.testing.assert_allclose(got, np.stack(expected), 1e-6, 1e-9, strict=True)
