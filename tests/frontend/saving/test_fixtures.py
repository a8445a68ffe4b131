"""Files that earlier releases wrote still open, and still train as they did."""

import numpy as np
import pytest

import symgrad as sg
from symgrad.ir import tensor_file
from symgrad.ir.file_format.versions import current_version
from tests.frontend.saving.fixture import FIXTURES, IMAGES, LABELS, run_of_every_kind

NEXT_LOSSES = {
    1: [1.059402585029602, 1.0815485715866089, 1.1002836227416992],
    2: [1.0594027042388916, 1.0815485715866089, 1.1002836227416992],
}
"""For each format version, what its function went on to give in the process that saved it."""


def test_every_version_has_its_files():
    advice = "run `python -m tests.frontend.saving.fixture`, and add what it prints to NEXT_LOSSES"
    assert list(NEXT_LOSSES) == list(range(1, current_version() + 1)), advice
    for version in NEXT_LOSSES:
        for kind in "function", "symbol":
            metadata = tensor_file.read(FIXTURES / f"v{version}-{kind}.sg").metadata
            assert metadata["symgrad.format"] == str(version)


@pytest.mark.parametrize("version", NEXT_LOSSES)
def test_the_function_trains_on(version, target):
    step = sg.load(FIXTURES / f"v{version}-function.sg", target=target)
    losses = [step(IMAGES, LABELS) for _ in range(3)]
    np.testing.assert_allclose(losses, NEXT_LOSSES[version], rtol=1e-5)


@pytest.mark.parametrize("version", NEXT_LOSSES)
def test_the_symbol_compiles_with_new_weights_or_with_the_saved_ones(version):
    loss = sg.load(FIXTURES / f"v{version}-symbol.sg")
    assert np.isfinite(sg.compile(loss, target="numpy")(x=IMAGES, t=LABELS))
    saved = sg.load(FIXTURES / f"v{version}-function.sg", target="numpy").params
    first = sg.compile(loss, params=saved, target="numpy")(x=IMAGES, t=LABELS)
    np.testing.assert_allclose(first, NEXT_LOSSES[version][0], rtol=1e-5)


@pytest.mark.parametrize("version", list(NEXT_LOSSES)[1:])
def test_the_checkpoint_finishes_its_accumulation(version):
    path = FIXTURES / f"v{version}-checkpoint.sg"
    resumed = sg.load(path, into=run_of_every_kind())
    for run in resumed, sg.load(path):
        run["step"]([[3]])
        assert run["predict"]([[4]]) == (1 - 0.25 * 2) * 4 - 0.5
        assert run["log"] == {"best": (3, 0.5)}
    assert resumed["rng"].random() == np.random.default_rng(0).random()
