"""Run `nogil` kernels on a plain thread pool. Numba's own layers abort or hang some hosts."""

import contextlib
import contextvars
import functools
import importlib
import os
import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from ._cpu_limits import default_threads

T = TypeVar("T")

# Waking a worker takes about as long as sweeping this many elements, so less runs inline.
_WORK_PER_THREAD = 200_000
_MAX_WORKERS = os.cpu_count() or 1


class _Pool:
    """Daemon workers, started as calls need them.

    ThreadPoolExecutor takes its locks in Python, where Ctrl-C can leave one held, and cannot be
    emptied before a fork without waiting for other threads' calls.
    """

    def __init__(self) -> None:
        self.demand: dict[object, int] = {}  # the helpers that each call in progress wants
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._growing = threading.RLock()
        self._closed = False

    def _serve(self) -> None:
        while (job := self._jobs.get()) and not self._closed:
            job()
            del job
        self._jobs.put(None)  # wakes the next worker

    def offer(self, call: object, jobs: list[Callable[[], None]]) -> None:
        """Queue jobs that may start late, or never. The caller removes `call` from `demand`."""
        self.demand[call] = len(jobs)
        wanted = min(_MAX_WORKERS, sum(self.demand.copy().values()))
        # A process limit or an exiting interpreter refuses threads, or never runs them.
        if len(self._workers) < wanted and not sys.is_finalizing():
            with self._growing, contextlib.suppress(RuntimeError):
                while len(self._workers) < wanted:
                    worker = threading.Thread(target=self._serve, name="fastlogreg", daemon=True)
                    worker.start()
                    self._workers.append(worker)
        for job in jobs[: len(self._workers)]:
            self._jobs.put(job)

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        # A busy worker may be waiting for the compiler, which the forking thread holds.
        if self.demand or sys.is_finalizing():
            return
        for worker in self._workers:
            worker.join()
            # Linux counts a thread for a moment longer than join() waits.
            while os.path.exists(f"/proc/self/task/{worker.native_id}"):
                time.sleep(1e-4)


_pool = _Pool()


def _replace_pool() -> _Pool:
    global _pool
    old, _pool = _pool, _Pool()
    return old


def _before_fork() -> None:
    # A first call imports this lazily, and a child would wait forever on a half-done import.
    importlib.import_module("numpy.ma")
    # Python 3.12 warns of a fork from a process with threads, even idle ones.
    _replace_pool().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_replace_pool)


def useful_threads(work: float) -> int:
    """How many threads pay for themselves on `work` array elements."""
    return max(1, int(work // _WORK_PER_THREAD))


def allowed_threads(n_threads: int | None) -> int:
    return n_threads or default_threads()


def threads_for(work: float, n_threads: int | None) -> int:
    useful = useful_threads(work)
    return useful if useful == 1 else min(useful, allowed_threads(n_threads))


def parallel_map(function: Callable[[int], T], count: int, threads: int) -> list[T]:
    """[function(i) for i in range(count)], with the calling thread taking a share.

    Signals reach Python between tasks, so each should be short. No task outlives the call, and
    of several errors the one from the lowest index is raised, as on one thread.
    """
    if threads < 2 or count < 2:
        return [function(index) for index in range(count)]
    results: list[Any] = [None] * count
    errors: dict[int, BaseException] = {}
    indices = iter(range(count))
    stopped = False

    def work(caught: type[BaseException]) -> None:
        while not (stopped or errors) and (index := next(indices, None)) is not None:
            try:
                results[index] = function(index)
            except caught as error:
                errors[index] = error

    def assist(busy: threading.Lock, context: contextvars.Context) -> None:
        # The caller's context holds its np.errstate.
        with busy:
            context.run(work, BaseException)

    def wait() -> None:
        for busy in locks:
            with busy:
                pass

    pool, locks = _pool, [threading.Lock() for _ in range(min(threads, count) - 1)]
    try:
        pool.offer(
            indices, [functools.partial(assist, busy, contextvars.copy_context()) for busy in locks]
        )
        work(Exception)
        wait()
        if errors:
            raise errors[min(errors)]
        return results
    finally:
        stopped = True
        try:
            wait()  # again, in case Ctrl-C cut the first short
        finally:
            pool.demand.pop(indices, None)
        # A job that is still queued must not keep the caller's arrays alive.
        function = results = None  # type: ignore[assignment]
        errors.clear()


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
