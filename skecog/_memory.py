"""How much memory this process may still take, so that a job can be refused before it is killed."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For each version of Linux's control groups: the folder, the files with the limit and the use,
# and the prefix of the entries in memory.stat.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_SMALL = 2**24  # bytes, for which asking the system would take longer than the job


def available_bytes() -> int:
    """The least of what the machine, a container, a scheduler and ``ulimit`` leave this process."""
    free = psutil.virtual_memory().available
    return max(min([free, *_left_by_cgroups(), *_left_by_slurm(), *_left_by_ulimit()]), 0)


def check_memory(n_bytes: float, what: str, remedy: str, share: float = 1.0) -> None:
    """Raise a `MemoryError` if `what` needs more than `share` of the available memory."""
    if n_bytes > _SMALL and n_bytes > (limit := share * available_bytes()):
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:.1f} GB, and {limit / 1e9:.1f} GB can be spared. "
            f"{remedy}"
        )


def _left_by_cgroups() -> Iterator[int]:
    """Containers and most schedulers limit a control group, or one of the groups above it."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        for controller in _CGROUP_FILES.keys() & controllers.split(","):
            mount, limit, usage, prefix = _CGROUP_FILES[controller]
            own = Path(group.lstrip("/"))
            for folder in (_CGROUP_ROOT / mount / path for path in (own, *own.parents)):
                # A container sees only some of the folders, and "max" stands for no limit.
                with suppress(OSError, ValueError):
                    left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    # The use includes cached files, which the kernel drops when it must.
                    cached = (
                        stat.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive")
                    )
                    yield left + sum(map(int, cached))


def _left_by_slurm() -> Iterator[int]:
    """Without control groups, Slurm polls a job's use and kills it above the megabytes granted."""
    per_node, per_cpu, n_cpus = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_cpu * n_cpus:
        used = psutil.Process().memory_info()
        yield megabytes * 2**20 - (used.rss - getattr(used, "shared", 0))


def _left_by_ulimit() -> Iterator[int]:
    """The limits of ``ulimit -v`` and ``ulimit -d``, which only Linux enforces."""
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken
