"""Print fastlogreg beside its peers, as Markdown tables.

OMP_NUM_THREADS sets the thread count of every contender.
"""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import itertools
import math
import platform
import re
import warnings
from functools import partial
from pathlib import Path

import fastlogreg as flr
from fastlogreg._cpu_limits import default_threads

from . import baselines
from .datasets import MissingDataError
from .judge import Judge, needs_tight_start
from .peers import TARGET_GAP, installed_peers, search_all
from .timing import burst, extra_bytes, race
from .workloads import SCALE, STARTUP, WORKLOADS, descend, fit, run_program

_PACKAGES = (
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "glum",
    "liblinear-multicore",
)
_FUNCTION_PEERS = {
    "sigmoid": ("SciPy expit", baselines.scipy_sigmoid),
    "log_loss": ("NumPy logaddexp", baselines.numpy_log_loss),
    "predict_proba": ("scikit-learn", baselines.sklearn_predict_proba),
}
# The difference between two runs of this many steps leaves out the work before the first.
_STEPS = (2, 12)
# A peer this much slower than the best in the search cannot win, so it is not timed again.
_CONTENDER = 1.5
# Fits get fewer turns where the peers' would take longer than this; long fits vary little.
_RACE_SECONDS = 20

_FIT_NOTE = f"""\
fastlogreg runs at its defaults, and each peer at the loosest tolerance (in brackets) that gets \
within {TARGET_GAP:g} of the optimum. ">" marks a peer stopped at that time, and "never" one that \
no tolerance got there; both show their best gap. Solvers with no prefix are scikit-learn's."""


def prepare_process():
    """Put every library on the same thread count, and describe the machine."""
    from threadpoolctl import threadpool_limits

    # Limits reach only the libraries that are already loaded.
    installed_peers()
    threadpool_limits(default_threads())
    # Loose tolerances and fixed step counts warn by design; the tables show the gaps.
    warnings.simplefilter("ignore")

    cpu = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, TypeError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    versions = [f"Python {platform.python_version()}", f"fastlogreg {flr.__version__}"]
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{package} {importlib.metadata.version(package)}")
    return f"{cpu}, {default_threads()} threads, {platform.system()}; {', '.join(versions)}"


def _duration(seconds):
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def _megabytes(call):
    return f"{extra_bytes(call) / 1e6:.1f}"


def _pass_row(workload, data, options):
    ours, threads = workload.prepare(data), default_threads()
    calls = [ours, baselines.read(data, threads), baselines.sklearn_pass(data, threads)]
    seconds, read, sklearn = race(calls, options.rounds)
    return {
        "fastlogreg": _duration(seconds),
        "Read": _duration(read),
        "Time / read": f"{seconds / read:.2f}",
        "scikit-learn": _duration(sklearn),
        "Speed-up": f"{sklearn / seconds:.1f}x",
        "Extra MB": _megabytes(ours),
    }


def _function_row(workload, data, options):
    ours = workload.prepare(data)
    if workload.name == "gradient_descent":
        peer = "NumPy, per step"
        calls = [make(data, n) for make in (descend, baselines.numpy_descend) for n in _STEPS]
        times = race(calls, options.rounds)
        seconds, theirs = ((times[at + 1] - times[at]) / (_STEPS[1] - _STEPS[0]) for at in (0, 2))
    else:
        function = "predict_proba" if workload.group == "predictions" else workload.name
        peer, prepare = _FUNCTION_PEERS[function]
        seconds, theirs = race([ours, prepare(data)], options.rounds)
    return {
        "fastlogreg": _duration(seconds),
        "Peer": peer,
        "Peer's time": _duration(theirs),
        "Speed-up": f"{theirs / seconds:.1f}x",
        "Extra MB": _megabytes(ours),
    }


def _peer_cell(search):
    if search.obstacle:
        return search.obstacle
    if search.seconds < math.inf:
        return f"{_duration(search.seconds)} ({search.tol:.0e})"
    verdict = f"> {_duration(search.timed_out_at)}" if search.timed_out_at else "never"
    return f"{verdict}, gap {search.best_gap:.0e}" if search.best_gap < math.inf else verdict


def _fit_row(workload, data, options):
    ours = workload.prepare(data)
    model = ours()
    start = fit(data, tol=1e-13)() if needs_tight_start(data) else model
    judge = Judge(data, start.coef, start.intercept)
    searches = search_all(data, judge, burst(ours), options.patience, options.limit, options.peer)
    best = min(search.seconds for search in searches)
    finalists = [search for search in searches if search.seconds < _CONTENDER * best]
    calls = [ours, *(search.call for search in finalists)]
    turn = sum(search.seconds for search in finalists)
    rounds = options.rounds if turn * options.rounds < _RACE_SECONDS else _RACE_SECONDS // turn
    seconds, *times = race(calls, max(1, int(rounds)), warm=True)
    for search, time in zip(finalists, times, strict=True):
        search.seconds = min(search.seconds, time)
    winner = min(finalists, key=lambda search: search.seconds, default=None)
    gap = f"{judge.gap(model.coef, model.intercept):.0e}"
    return {
        "fastlogreg": _duration(seconds),
        "Gap": gap if model.converged else f"{gap}, {model.stop_reason}",
        "Passes": f"{model.n_passes:.1f}",
        "Extra MB": _megabytes(ours),
        "Fastest peer": winner.peer.name if winner else "none",
        "Speed-up": f"{winner.seconds / seconds:.1f}x" if winner else "",
        **{search.peer.name: _peer_cell(search) for search in searches},
    }


def _startup_row(key, options):
    ours, peer, theirs = STARTUP[key]
    calls = [partial(run_program, source) for source in (ours, theirs)]
    seconds, peer_seconds = race(calls, options.rounds)
    return {
        "fastlogreg": _duration(seconds),
        "Peer": peer,
        "Peer's time": _duration(peer_seconds),
        "Time / peer's": f"{seconds / peer_seconds:.2f}",
    }


def _row(key, options):
    if key in STARTUP:
        return _startup_row(key, options)
    workload = WORKLOADS[key]
    data = workload.load(options.scale)
    measure = {"passes": _pass_row}.get(
        workload.group, _fit_row if workload.is_fit else _function_row
    )
    shape = "{:,} x {:,}".format(*data.X.shape)
    if data.n_classes > 2:
        shape += f", {data.n_classes} classes"
    return {"Shape": shape, **measure(workload, data, options)}


def _print_cells(cells):
    print("|", " | ".join(cells), "|", flush=True)


def _print_table(group, keys, options):
    print(f"\n### {group}\n", flush=True)
    started, skipped = False, []
    for key in keys:
        name = key.partition("/")[2]
        try:
            row = {"Workload": name, **_row(key, options)}
        except MissingDataError as error:
            skipped.append(f"- Skipped {name}: {error}.")
            continue
        if not started:
            _print_cells(row)
            _print_cells(["---"] * len(row))
            started = True
        _print_cells(row.values())
    if skipped:
        print("", *skipped, sep="\n")


def _matches(key, pattern):
    return any(fnmatch.fnmatchcase(part, pattern) for part in (key, *key.split("/")))


def add_scale_option(parser):
    parser.add_argument(
        "--scale", type=float, default=SCALE, help="share of the generated rows to keep"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "filters", nargs="*", default=["*"], help="groups, names or group/name; * is a wildcard"
    )
    parser.add_argument("--list", action="store_true", help="name the workloads, and run none")
    add_scale_option(parser)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contender gets")
    parser.add_argument(
        "--patience",
        type=float,
        default=1.5,
        help="stop a peer whose fit takes this many times the best peer's",
    )
    parser.add_argument("--limit", type=float, default=60, help="most seconds for a peer's fit")
    parser.add_argument("--peer", action="append", help="time this peer alone; may be repeated")
    options = parser.parse_args()
    keys = [*WORKLOADS, *STARTUP]
    for pattern in options.filters:
        if not any(_matches(key, pattern) for key in keys):
            parser.error(f"no workload matches {pattern!r}; --list names them")
    keys = [key for key in keys if any(_matches(key, pattern) for pattern in options.filters)]
    if options.list:
        print(*keys, sep="\n")
        return

    print(prepare_process() + (f"; rows scaled by {options.scale:g}" if options.scale != 1 else ""))
    if any(WORKLOADS[key].is_fit for key in keys if key in WORKLOADS):
        print(f"\n{_FIT_NOTE}")
    for group, members in itertools.groupby(keys, lambda key: key.partition("/")[0]):
        _print_table(group, members, options)


if __name__ == "__main__":
    main()
