"""The first seeds of the campaign, and the campaign's own machinery."""

import itertools
import os
from collections import Counter

import pytest

from tests.fuzz import campaign
from tests.fuzz.moves import LONGEST, table_cases, write_case
from tests.fuzz.writer import Writer

_QUICK, _EXHAUSTIVE, _SHARE = 30, 660, 30


def _shares():
    for first in range(0, _EXHAUSTIVE, _SHARE):
        yield pytest.param(first, marks=[pytest.mark.exhaustive] * (first >= _QUICK))


@pytest.mark.parametrize("first", [*_shares()])
def test_random_graphs(first):
    totals = Counter()
    for seed in range(first, first + _SHARE):
        counts, report = campaign.try_seed(seed)
        assert report is None, f"seed {seed}\n{report}"
        totals += counts
    assert totals["graphs on named llvm"] == _SHARE and totals["other sizes with no compile"] > 5


def dies_at_seed_1(seed, targets):
    if seed == 1:
        os._exit(1)
    return Counter(elements=seed), None


@pytest.mark.exhaustive
def test_a_campaign_reports_a_crash_and_goes_on(capsys):
    totals = campaign.run(range(4), processes=1, trial=dies_at_seed_1)
    assert totals == Counter(graphs=4, crashes=1, elements=0 + 2 + 3)
    assert capsys.readouterr().out.startswith("# Seed 1\n# It crashed.\nimport numpy")


@pytest.mark.exhaustive
def test_every_row_of_the_operator_table_can_be_written():
    for case in itertools.chain(*table_cases().values()):
        writer = Writer(0, LONGEST)
        writer.is_smooth = False
        if all(len(spec.shape) <= 5 for spec in case.inputs.values()):
            assert write_case(case, writer, writer.leaf((3, 5), "float32"))
