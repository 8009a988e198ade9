import os

import pytest

from nextbatch.core import resources
from nextbatch.core.resources import cpu_quota, resources_of

V1, V2 = "sys/fs/cgroup/cpu/", "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("memberships", "files", "cores"),
    [
        ("0::/", {V2 + "cpu.max": "250000 100000\n"}, 2.5),
        ("0::/", {V2 + "cpu.max": "max 100000\n"}, None),
        ("0::/pod/job", {V2 + "pod/cpu.max": "200000 100000", V2 + "pod/job/cpu.max": "400000 100000"}, 2),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/as-the-host-sees-it\n0::/",
            {V1 + "cpu.cfs_quota_us": "50000\n", V1 + "cpu.cfs_period_us": "100000\n"},
            0.5,
        ),
        ("1:cpu:/", {V1 + "cpu.cfs_quota_us": "-1\n", V1 + "cpu.cfs_period_us": "100000\n"}, None),
        (None, {}, None),
    ],
)
def test_the_cpu_quota_is_the_least_of_the_groups(tmp_path, memberships, files, cores):
    if memberships is not None:
        files = files | {"proc/self/cgroup": memberships}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores


@pytest.fixture
def machine(monkeypatch):
    def machine(own_cores=64, quota=None):
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(own_cores), raising=False)
        monkeypatch.setattr(resources, "cpu_quota", lambda: quota)

    return machine


@pytest.mark.parametrize(
    ("own_cores", "quota", "ranks", "threads"),
    [(64, None, 1, 32), (64, None, 8, 8), (8, None, 8, 8), (64, 2.5, 1, 3), (64, 16, 8, 2), (64, 0.5, 8, 1)],
)
def test_ranks_share_the_cores_and_the_quota(machine, own_cores, quota, ranks, threads):
    machine(own_cores, quota)
    assert resources_of("1GB", None, None, None, lambda: ranks).threads == threads


def test_a_job_that_starts_later_shares_the_cores_unless_threads_were_given(machine):
    machine()
    ranks = 1
    shared, given = (resources_of("1GB", threads, None, None, lambda: ranks) for threads in (None, 20))
    ranks = 8
    assert (shared.threads, shared.threads_now(), given.threads_now()) == (32, 8, 20)
