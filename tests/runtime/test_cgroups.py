"""Limits are found wherever a container, Slurm or systemd puts them."""

import os

import pytest

from symgrad.runtime import capacity, cgroups, processors

GB = 1 << 30
UNLIMITED_V1 = 9223372036854771712

V2 = ["/ {}/v2 rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
V1 = [
    "/ {}/cpuset rw shared:8 - cgroup cgroup rw,cpuset",
    "/ {}/cpu,cpuacct rw shared:9 master:1 - cgroup cgroup rw,cpu,cpuacct",
    "/ {}/memory rw - cgroup cgroup rw,memory",
    "/ {}/systemd rw - cgroup cgroup rw,xattr,name=systemd",
    "/ {}/unified rw - cgroup2 cgroup2 rw",
]


@pytest.fixture
def resources(tmp_path, monkeypatch):
    """The threads and gigabytes of a process in some groups, out of 48 and 64, with 8 of swap."""
    top = tmp_path / "with space"
    top.mkdir()
    (top / "meminfo").write_text(f"MemTotal: 1 kB\nSwapTotal:  {8 * GB >> 10} kB\n")
    monkeypatch.delenv("SYMGRAD_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)), raising=False)
    monkeypatch.setattr(capacity, "_physical_bytes", lambda: 64 * GB)
    monkeypatch.setattr(capacity, "_PROC", top)
    monkeypatch.setattr(cgroups, "_SELF", top)
    monkeypatch.setattr(cgroups, "_folders", cgroups._folders.__wrapped__)

    def measure(mounts, groups, files):
        escaped = top.as_posix().replace(" ", r"\040")
        lines = [f"30 1 0:26 {each.format(escaped)}" for each in ["/ / rw - ext4  rw", *mounts]]
        for name, text in {"mountinfo": "\n".join(lines), "cgroup": groups, **files}.items():
            if text is not None:
                (top / name).parent.mkdir(parents=True, exist_ok=True)
                (top / name).write_bytes(f"{text}\n".encode())
        return processors.thread_count(), capacity.total_bytes.__wrapped__() / GB

    return measure


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, (48, 72)),
        ({"job/step/cpu.max": "max 100000", "job/step/memory.max": "max"}, (48, 72)),
        ({"job/step/cpu.max": "250000 100000", "job/step/memory.max": 4 * GB}, (3, 12)),
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "50000 100000"}, (1, 72)),
        ({"job/step/cpu.max": "400000 100000", "job/cpu.max": "60000 10000"}, (4, 72)),
        ({"job/step/memory.max": 9 * GB, "job/memory.max": 2 * GB}, (48, 10)),
        ({"job/memory.max": 4 * GB, "job/step/memory.swap.max": 0}, (48, 4)),
        ({"job/cpu.max": "9900000 100000", "job/memory.max": 99 * GB}, (48, 72)),
        ({"job/other/cpu.max": "100000 100000", "job/step/child/memory.max": GB}, (48, 72)),
    ],
)
def test_v2_takes_the_least_limit_from_the_group_up(resources, files, expected):
    assert resources(V2, "0::/job/step", {f"v2/{k}": v for k, v in files.items()}) == expected


@pytest.mark.parametrize(("memsw", "gigabytes"), [(UNLIMITED_V1, 12), (5 * GB, 5)])
def test_v1_has_a_group_for_each_controller(resources, memsw, gigabytes):
    groups = "5:cpuset:/other\n4:memory:/job/step\n2:cpu,cpuacct:/a/b\n1:name=systemd:/x\n0::/x"
    files = {
        "memory/job/step/memory.limit_in_bytes": UNLIMITED_V1,
        "memory/job/memory.limit_in_bytes": 4 * GB,
        "memory/job/memory.memsw.limit_in_bytes": memsw,
        "memory/a/memory.limit_in_bytes": GB,
        "cpu,cpuacct/a/b/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/a/b/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/a/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/a/cpu.cfs_period_us": 100000,
    }
    assert resources(V1, groups, files) == (2, gigabytes)


@pytest.mark.parametrize(
    ("root", "group", "expected"),
    [
        ("/", "/", (2, 12)),
        ("/docker/a:1", "/docker/a:1", (2, 12)),
        ("/docker/a:1", "/docker/a:1/inner", (2, 9)),
        ("/docker/a:1", "/docker/a:12", (48, 72)),
        ("/", "/../inner", (48, 72)),
    ],
)
def test_a_container_sees_part_of_the_hierarchy(resources, root, group, expected):
    files = {"v2/cpu.max": "200000 100000", "v2/memory.max": 4 * GB, "v2/inner/memory.max": GB}
    assert resources([root + " {}/v2 ro - cgroup2 cgroup rw"], f"0::{group}", files) == expected


def test_a_system_without_cgroups_has_no_limits(resources):
    assert resources([], None, {}) == (48, 72)
