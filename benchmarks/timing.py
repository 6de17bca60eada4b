"""Clocks and scales that treat every contender alike."""

import contextlib
import math
import signal
import time
import tracemalloc

# BLAS, OpenMP and TBB workers spin after a call, and would take a core from the next contender.
_PAUSE = 0.2
# A short call is repeated for this long, so that it is timed with the core and caches awake.
_BURST = 0.05


def settle():
    time.sleep(_PAUSE)


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def burst(call):
    """The best time of one or more calls in a row."""
    end = time.perf_counter() + _BURST
    best = timed(call)[0]
    while time.perf_counter() < end:
        best = min(best, timed(call)[0])
    return best


def race(calls, rounds, *, warm=False):
    """Each call's best time, taking turns so that drift in the machine's speed hits them all."""
    if not warm:
        for call in calls:
            call()
    best = [math.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            settle()
            best[index] = min(best[index], burst(call))
    return best


@contextlib.contextmanager
def time_limit(seconds):
    """Raise TimeoutError when Python next runs after the limit; 0 is none. Windows has no timer."""
    if not hasattr(signal, "setitimer"):
        yield
        return

    def expire(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def extra_bytes(call):
    """Peak memory beyond the inputs and the result. Kernels allocate none, so this sees it all."""
    tracemalloc.start()
    try:
        result = call()
        return tracemalloc.get_traced_memory()[1] - getattr(result, "nbytes", 0)
    finally:
        tracemalloc.stop()
