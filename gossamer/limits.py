"""The cores and the memory that a container, a service manager or a batch system allows.

Linux sets these limits on control groups (cgroups), of version 1 or 2, and a process is held to
those of its own group and of every group above it. psutil reports only the whole machine, and
joblib and Dask do not look at every group on the way up.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_PROCESS = Path("/proc/self")
_CACHED_FILES = "active_file", "inactive_file", "slab_reclaimable"


def cores() -> int:
    """Return how many cores this process can keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *_quotas()])


def memory_left() -> float:
    """Return the bytes left under the tightest limit, or infinity if there is none."""
    left = math.inf
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in (
            ("memory.max", "memory.current", ""),
            ("memory.high", "memory.current", ""),  # above it, the process is slowed to a crawl
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ):
            if (limit := _read(group / limit_file)).isdigit():
                # Usage includes cached files, which the kernel drops before it runs out.
                counts = dict(line.split() for line in _read(group / "memory.stat").splitlines())
                cached = sum(int(counts.get(prefix + name, 0)) for name in _CACHED_FILES)
                left = min(left, int(limit) - int(_read(group / usage_file) or 0) + cached)
    return max(left, 0)


@cache
def _quotas() -> list[int]:
    """Return each group's share of processor time, rounded up to whole cores."""
    quotas = []
    for group in _groups("cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        quota = quota or _read(group / "cpu.cfs_quota_us")
        if quota.isdigit():  # no limit is "max" or -1
            quotas.append(math.ceil(int(quota) / int(period or _read(group / "cpu.cfs_period_us"))))
    return quotas


def _groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's group, and of those above it that are visible."""
    paths = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
            # A container's mount can start at the container's own group.
            inner = paths[kind].relative_to(root) if paths[kind].is_relative_to(root) else Path()
            yield from (mount / folder for folder in (inner, *inner.parents))


def _read(path: Path) -> str:
    """Return a file's text, or none where this system or this group has no such file."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
