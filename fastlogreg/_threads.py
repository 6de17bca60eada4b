"""Run `nogil` kernels on a plain thread pool. Numba's own layers abort or hang some hosts."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

# Waking a worker takes about as long as sweeping this many elements, so less runs inline.
_WORK_PER_THREAD = 200_000

_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool  # noqa: PLW0603 - a forked child inherits the pool but not its threads
    _pool = ThreadPoolExecutor(os.cpu_count() or 1, thread_name_prefix="fastlogreg")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def _quotas(root: Path) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's control groups and their ancestors."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        relative = Path(group.lstrip("/"))
        for level in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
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
        with contextlib.suppress(KeyError, ValueError):
            limits.append(int(os.environ[name].split(",")[0]))
    return min((limit for limit in limits if limit and limit > 0), default=1)


def threads_for(work: float, n_threads: int | None) -> int:
    """How many threads pay for themselves on `work` array elements."""
    useful = int(work // _WORK_PER_THREAD)
    return 1 if useful < 2 else min(useful, n_threads or default_threads())


def parallel_map(function: Callable[[int], T], count: int, threads: int) -> list[T]:
    """[function(i) for i in range(count)], with the calling thread taking a share.

    Signals reach Python between tasks, so each should be short. No task outlives the call.
    """
    if threads < 2 or count < 2:
        return [function(index) for index in range(count)]
    results: list[Any] = [None] * count
    indices = iter(range(count))
    stopped = False

    def work() -> None:
        nonlocal stopped
        try:
            while not stopped and (index := next(indices, None)) is not None:
                results[index] = function(index)
        finally:
            stopped = True

    helpers: list[Future[None]] = []
    try:
        # The pool refuses work once the interpreter starts to exit; the caller then does it all.
        with contextlib.suppress(RuntimeError):
            helpers.extend(_pool.submit(work) for _ in range(min(threads, count) - 1))
        work()
    finally:
        stopped = True
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error
    return results


def map_slices(
    function: Callable[[slice], T], length: int, step: int, n_threads: int | None, cost: int = 1
) -> list[T]:
    """`function` on each run of `step` items, where an item is worth `cost` array elements."""
    if length <= step:
        return [function(slice(0, length))]
    return parallel_map(
        lambda index: function(slice(index * step, min(length, (index + 1) * step))),
        -(-length // step),
        threads_for(length * cost, n_threads),
    )
