"""The guard of the promise that what one release saves, every later one opens."""

import pytest

from symgrad.ir.file_format.versions import current_version
from tests.ir.file_format import record


def test_no_operator_changes_without_a_migration():
    version, old = record.recorded()
    changes = list(record.breaking_changes(old, record.today()))
    if changes and version == current_version():
        pytest.fail("\n".join([*changes, record.NEEDS_MIGRATION]), pytrace=False)


def test_the_record_is_up_to_date():
    (version, old), new = record.recorded(), record.today()
    differing = sorted(name for name in old | new if old.get(name) != new.get(name))
    if differing or version != current_version():
        advice = f"Run `{record.UPDATE}`, and commit {record.RECORD.name}."
        pytest.fail(f"The record of the file format is behind on {differing}. {advice}", False)


@pytest.mark.parametrize(
    ("after", "changes"),
    [
        ("pool data mask? size= mode='max' mode:max mode:sum", []),
        ("pool data mask? extra? size= pad=0 mode='max' mode:max mode:sum mode:min", []),
        ("pooling data mask? size= mode='max' mode:max mode:sum", ["is gone"]),
        (
            "pool data mask? side= mode='max' mode:max mode:sum",
            ["has lost size=", "now needs side="],
        ),
        ("pool data mask? size= mode='sum' mode:max mode:sum", ["has lost mode='max'"]),
        ("pool data mask? size= mode='max' mode:max", ["has lost mode:sum"]),
        ("pool data mask? more size= mode='max' mode:max mode:sum", ["now needs more"]),
        (
            "pool mask? data size= mode='max' mode:max mode:sum",
            ["takes its inputs in another order"],
        ),
    ],
)
def test_the_guard_tells_additions_from_breaks(after, changes):
    before = {"pool": ["data", "mask?", "size=", "mode='max'", "mode:max", "mode:sum"]}
    name, *words = after.split()
    assert list(record.breaking_changes(before, {name: words})) == [f"pool {c}" for c in changes]
