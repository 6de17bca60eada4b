"""Batches and Dask against the array fit and dask-ml: `python -m benchmarks.scale [case ...]`."""

import argparse
import importlib.util
import itertools
import multiprocessing
import os
import pickle
import re
import statistics
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import fastlogreg as flr

from . import datasets, timing

_COLUMNS = 28
_BATCH_ROWS = (10_000, 100_000, 1_000_000)
_PARTITION_ROWS = 500_000
_LEAST_CAP = 10**9
_ACCURACY = 1e-6
# L-BFGS bounds a gradient that is summed over the rows, and Newton's method a step.
_PEER_TOLERANCES = {
    "admm": (1e-2, 1e-3, 1e-4),
    "lbfgs": (1e4, 3e3, 1e3, 1e2),
    "newton": (1e-1, 1e-2, 1e-3),
}


def _table(header, rows):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _gap(model, optimum):
    return f"{max(model.objective / optimum.objective - 1, 0):.0e}"


def _slices(data, step):
    return ((data.X[at : at + step], data.y[at : at + step]) for at in range(0, len(data.y), step))


def in_memory(data, options):
    sources = {
        f"batches of {rows:,}": flr.Batches(partial(_slices, data, rows)) for rows in _BATCH_ROWS
    }
    calls = [
        partial(flr.fit, data.X, data.y),
        *(partial(flr.fit, each) for each in sources.values()),
    ]
    models = [call() for call in calls]
    seconds = timing.race(calls, options.rounds, warm=True)
    _table(
        ("In memory", "Seconds", "Against the array", "Passes", "Gap"),
        (
            (
                name,
                f"{took:.2f}",
                f"{took / seconds[0]:.2f}x",
                f"{model.n_passes:.1f}",
                _gap(model, models[0]),
            )
            for name, took, model in zip(("one array", *sources), seconds, models, strict=True)
        ),
    )


def _against_the_array(name, data, rows, options):
    import dask.array as da

    slices = [
        (data.X[at : at + rows], data.y[at : at + rows]) for at in range(0, len(data.y), rows)
    ]
    copies = [(X.copy(), y.copy()) for X, y in slices]
    sources = [(data.X, data.y), *((flr.Batches(each.__iter__),) for each in (slices, copies))]
    if not data.is_sparse:
        chunks = len(data.y) // 8
        sources.append(
            [da.from_array(each, (chunks, *each.shape[1:])).persist() for each in sources[0]]
        )
    array, *others = timing.race([partial(flr.fit, *at, l2=1.0) for at in sources], options.rounds)
    ratios = [f"{each / array:.1f}x" for each in others]
    return name, f"{rows:,}", f"{array:.2f}", *ratios, *[""] * data.is_sparse


def other_shapes(_, options):
    """The time over the array's, on shapes that nothing was tuned on."""
    shapes = (
        ("3M x 17", partial(datasets.generate, 3_000_000, 17), 25_000),
        ("1.2M x 70", partial(datasets.generate, 1_200_000, 70), 4096),
        ("1M x 20, 4 classes", partial(datasets.many_classes, 1_000_000, 20, 4), 8000),
        ("150k x 60k, sparse", partial(datasets.text, 150_000, 60_000, 30), 2000),
    )
    _table(
        ("Shape", "Rows a batch", "Array, seconds", "Slices", "Copies", "Dask threads, 8 chunks"),
        (_against_the_array(name, make(), rows, options) for name, make, rows in shapes),
    )


def _read_parquet(path):
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(batch_size=100_000):
            yield batch.drop_columns("y"), batch["y"]


def _fit_under_cap(path, cap):
    """For a process of its own, on Linux."""
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    read = partial(_read_parquet, path)
    flr.fit(flr.Batches(lambda: itertools.islice(read(), 2)))
    reading = timing.timed(lambda: sum(1 for _ in read()))[0]
    seconds, model = timing.timed(partial(flr.fit, flr.Batches(read)))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return seconds, model.n_passes, reading * model.n_passes, int(peak) * 1024


def parquet(data, options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    names, cap = [*map(str, range(_COLUMNS)), "y"], max(_LEAST_CAP, data.X.nbytes // 4)
    schema = pa.record_batch([*data.X[:1].T, data.y[:1]], names).schema
    # Arrow's own allocator reserves gigabytes that it never touches, which the cap would count.
    os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
            for X, y in _slices(data, 100_000):
                writer.write_batch(pa.record_batch([*X.T, y], names))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds, passes, reading, peak = pool.submit(_fit_under_cap, path, cap).result()
    sizes = (f"{each / 1e9:.2f}" for each in (data.X.nbytes, cap, peak))
    _table(
        ("Parquet, GB of X", "Cap", "Peak", "Seconds", "Passes", "Seconds of the reads alone"),
        [(*sizes, f"{seconds:.1f}", int(passes), f"{reading:.1f}")],
    )


def _peer_rows(X, y, optimum, ours, options):
    """Each solver at the loosest tolerance that is accurate enough, or at the last one tried."""
    from dask_ml.linear_model import LogisticRegression

    for solver in options.solvers:
        for tol in options.tolerances or _PEER_TOLERANCES[solver]:
            # A huge C stands for no penalty, which it does not offer.
            own = {"abstol": tol, "reltol": tol} if solver == "admm" else None
            peer = LogisticRegression(solver=solver, tol=tol, C=1e30, solver_kwargs=own)
            try:
                with warnings.catch_warnings(action="ignore"), timing.time_limit(options.limit):
                    seconds, _ = timing.timed(partial(peer.fit, X, y))
            except TimeoutError:
                row = f"over {options.limit}", f"over {options.limit / ours:.0f}x", "", "stopped"
                break
            gap = flr.loss_and_gradient(X, y, peer.coef_, peer.intercept_)[0] / optimum - 1
            ratio = f"{seconds / ours:.1f}x" if gap <= _ACCURACY else "not reached"
            row = f"{seconds:.1f}", ratio, "", f"{max(gap, 0):.0e}"
            if gap <= _ACCURACY:
                break
        yield f"dask-ml `{solver}`, tol {tol:g}", *row


def _round_rows(X, y):
    """The seconds and bytes of each round of one fit, as the client sees them."""
    import cloudpickle

    from fastlogreg._partitions.task_graph import TaskGraph

    compute, found = TaskGraph._compute, []

    def measured(graph, tasks):
        seconds, result = timing.timed(partial(compute, graph, tasks))
        sent = cloudpickle.dumps(graph.graph | {task.key: task for task in tasks})
        found.append((seconds, len(sent), len(pickle.dumps(result))))
        return result

    with mock.patch.object(TaskGraph, "_compute", measured):
        flr.fit(X, y)
    later = map(statistics.median, zip(*found[1:], strict=True))
    for name, (seconds, out, back) in {"first": found[0], "later": later}.items():
        shape = f"{X.npartitions} of {X.chunksize[0]:,} rows"
        yield shape, name, f"{seconds:.2f}", f"{out:,.0f}", f"{back:,.0f}"


def _spread(client, values, step):
    """A Dask array that lies on the two workers, with no copy in its graph."""
    import dask.array as da
    from distributed import wait

    parts = [values[at : at + step] for at in range(0, len(values), step)]
    futures = [client.scatter(parts[at::2], workers=[at], hash=False) for at in range(2)]
    blocks = [
        da.from_delayed(futures[at % 2][at // 2], each.shape, each.dtype)
        for at, each in enumerate(parts)
    ]
    wait(lazy := da.concatenate(blocks).persist())
    return lazy


def cluster(data, options):
    from distributed import Client, LocalCluster

    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with LocalCluster(n_workers=2, threads_per_worker=1, **place) as local, Client(local) as client:
        X, y = (_spread(client, each, _PARTITION_ROWS) for each in (data.X, data.y))
        model = flr.fit(X, y)
        ours = min(timing.timed(partial(flr.fit, X, y))[0] for _ in range(options.rounds))
        # Tiny partitions show what a task costs besides its rows.
        tiny = (_spread(client, each[:200_000], 500) for each in (data.X, data.y))
        _table(
            ("Partitions", "Round", "Seconds", "Bytes out", "Bytes back"),
            [*_round_rows(X, y), *_round_rows(*tiny)],
        )
        rows = [("fastlogreg", f"{ours:.2f}", "1x", int(model.n_passes), "under 1e-10")]
        if importlib.util.find_spec("dask_ml"):
            rows = itertools.chain(rows, _peer_rows(X, y, model.objective, ours, options))
        _table(("2 workers", "Seconds", "Against fastlogreg", "Rounds", "Gap"), rows)


def main():
    cases = {each.__name__: each for each in (in_memory, other_shapes, parquet, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--solvers", nargs="*", default=list(_PEER_TOLERANCES))
    parser.add_argument("--tolerances", nargs="+", type=float)
    parser.add_argument("--limit", type=int, default=600, help="seconds for each fit of dask-ml")
    options = parser.parse_args()
    tall = set(options.cases) != {"other_shapes"}
    data = datasets.generate(options.rows, _COLUMNS) if tall else None
    for name in options.cases:
        cases[name](data, options)


if __name__ == "__main__":
    main()
