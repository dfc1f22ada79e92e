import sys

import numpy as np
import psutil
import pytest

import skecog as se
from skecog import _memory

MB = 2**20


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(_memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(_memory, "_OWN_CGROUPS", tmp_path / "own")
    return tmp_path


def test_the_limit_of_a_parent_group_is_seen_and_cached_files_do_not_count(cgroups):
    (cgroups / "own").write_text("0::/job/step\n")
    write(cgroups / "job/step", max="max", current=MB, stat="anon 0")
    write(cgroups / "job", max=100 * MB, current=90 * MB, stat=f"anon 5\ninactive_file {30 * MB}")
    assert _memory.available_bytes() == 40 * MB


def test_a_container_with_the_first_version_of_control_groups(cgroups):
    (cgroups / "own").write_text("5:cpu,cpuacct:/docker/ab\n4:memory:/docker/ab\n")
    stat = f"total_active_file {MB}"
    write(cgroups / "memory", limit_in_bytes=64 * MB, usage_in_bytes=15 * MB, stat=stat)
    assert _memory.available_bytes() == 50 * MB


@pytest.mark.parametrize(
    "grant", [{"MEM_PER_NODE": "2"}, {"MEM_PER_CPU": "1", "CPUS_ON_NODE": "2"}]
)
def test_a_step_is_refused_within_a_schedulers_grant(grant, monkeypatch):
    for name, value in grant.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(MemoryError, match="Batched"):
        se.MorletAmplitude(sfreq=1000).fit_transform(np.ones((100, 2, 1000)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("resource", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_is_seen(resource, use):
    process, resource = psutil.Process(), getattr(psutil, resource)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), use) + 300 * MB, before[1]))
    try:
        assert _memory.available_bytes() == pytest.approx(300 * MB, rel=0.05)
    finally:
        process.rlimit(resource, before)
