"""How many threads the host allows. Numba ignores cgroup quotas, and so does os.cpu_count."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's control groups and their ancestors."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        # Version 1 mounts "cpu,cpuacct" under that name, or a link to it, or both.
        mount = root / "sys/fs/cgroup" / controllers
        if controllers and not mount.exists():
            mount = mount.with_name("cpu")
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = mount / level
            # No limit reads as a missing file, "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                if quota > 0:
                    yield quota / period


@functools.cache
def cgroup_cores(root: Path = Path("/")) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return math.ceil(min(_quotas(root)))
    return None


def default_threads() -> int:
    """The least of the limits that the host has set."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count(), cgroup_cores()]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        # OpenMP lists one count for each level of nesting.
        if (count := os.environ.get(name, "").split(",")[0].strip()).isdecimal():
            limits.append(int(count))
    return min(filter(None, limits), default=1)
