import os
from types import SimpleNamespace

import cv2
import psutil
import pytest
import torch

from unet import hardware
from unet.devices import limit_threads

GIB = 2**30


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores and 100 GiB, under the cgroup files that the test writes."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GIB))
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


V2_JOB = {
    "own": "0::/job/step",
    "job/cpu.max": "250000 100000",
    "job/memory.max": 8 * GIB,
    "job/memory.current": 7 * GIB,
    "job/memory.stat": f"anon {4 * GIB}\nactive_file {GIB}\ninactive_file {2 * GIB}",
    "job/step/cpu.max": "max 100000",
    "job/step/memory.max": "max",
    "job/step/memory.current": GIB,
}
V1_CONTAINER = {
    "own": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/",
    "cpu/cpu.cfs_quota_us": 50000,
    "cpu/cpu.cfs_period_us": 100000,
    "memory/memory.limit_in_bytes": 4 * GIB,
    "memory/memory.usage_in_bytes": 3 * GIB,
    "memory/memory.stat": f"inactive_file 5\ntotal_inactive_file {GIB}",
}
V1_UNLIMITED = V1_CONTAINER | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63}


@pytest.mark.parametrize(
    ("files", "cores", "gib"),
    [({}, 64, 100), (V2_JOB, 3, 4), (V1_CONTAINER, 1, 2), (V1_UNLIMITED, 64, 100)],
)
def test_the_tightest_limit_counts(machine, files, cores, gib):
    machine(files)
    assert (hardware.core_count(), hardware.available_memory()) == (cores, gib * GIB)


@pytest.mark.parametrize(("before", "processes", "after"), [(32, 1, 8), (32, 3, 2), (1, 1, 1)])
def test_threads_keep_to_the_quota(machine, monkeypatch, before, processes, after):
    machine({"own": "0::/", "cpu.max": "800000 100000"})
    counts = {"torch": before, "cv2": before}
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts["torch"])
    monkeypatch.setattr(torch, "set_num_threads", lambda count: counts.update(torch=count))
    monkeypatch.setattr(cv2, "getNumThreads", lambda: counts["cv2"])
    monkeypatch.setattr(cv2, "setNumThreads", lambda count: counts.update(cv2=count))
    limit_threads(processes)
    assert counts == {"torch": after, "cv2": after}
