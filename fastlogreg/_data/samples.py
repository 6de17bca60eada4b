"""A sample of the rows of a dense X, to start from."""

import mmap

import numpy as np

from .._threads import parallel_map, threads_for
from .._types import Array, Floats, PerRow
from .rows import Outcomes, class_sums
from .table import NOTHING, Table

# A sample is one run of rows in this many, or in twice as many where memory is short.
_PERIOD = 8
_SAMPLE_BYTES = 40e6
# Runs are long enough to read at speed, and short enough to cover sorted rows evenly.
_RUN_BYTES = 512
_LEAST_RUNS = 256
_COPY_ELEMENTS = 2**19


def owner_of(values: Array) -> Array:
    """The array of which this one is a view, or else itself."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    return values


def is_worth(least_rows: int, totals: Floats, squares: Floats, outputs: int) -> bool:
    """By Kish's effective size of each class, from the sums of its weights and their squares."""
    return bool((totals * totals > least_rows / (4 * outputs) * squares).all())


def sample_rows(table: Table, outcomes: Outcomes, least_rows: int) -> tuple[Array, Outcomes] | None:
    """A copy of evenly spaced runs of rows, if it is worth `least_rows` balanced ones."""
    X = table.X
    row_bytes = table.n_features * X.itemsize + 8 * (
        1
        + (outcomes.weights is not NOTHING)
        + (outcomes.offsets is not NOTHING) * outcomes.n_outputs
    )
    period = _PERIOD
    # A mapped file may be many times the size of memory.
    most = max(_SAMPLE_BYTES, 0.0 if isinstance(owner_of(X).base, mmap.mmap) else 0.07 * X.nbytes)
    while table.n_rows * row_bytes / period > most:
        period *= 2
    if table.n_rows < period * least_rows:
        return None
    run = _RUN_BYTES // (X.itemsize if table.runs_down else row_bytes)
    run = max(1, min(run, table.n_rows // (period * _LEAST_RUNS)))
    # An odd period is unlikely to fall in step with the data, as with alternating labels.
    period += 1
    runs = table.n_rows // (run * period)
    batch = max(1, min(_COPY_ELEMENTS // (run * (table.n_features + 1)), 2**17 // (run * period)))

    def copy(source: PerRow, out: Array) -> Array:
        def copy_batch(index: int) -> None:
            first, last = index * batch, min(runs, (index + 1) * batch)
            whole = source[first * run * period : last * run * period]
            picked = whole.reshape(last - first, period, run, *out.shape[1:])[:, period // 2]
            out[first * run : last * run].reshape(picked.shape)[...] = picked

        parallel_map(copy_batch, -(-runs // batch), threads_for(4 * out.size, table.n_threads))
        return out

    labels, weights, offsets = (
        NOTHING
        if source is NOTHING
        else copy(source, np.empty((runs * run, *source[:1].shape[1:])))
        for source in (outcomes.labels, outcomes.weights, outcomes.offsets)
    )
    classes = len(outcomes.class_totals)
    totals = class_sums(labels, weights, classes)
    squares = class_sums(labels, weights if weights is NOTHING else weights * weights, classes)
    if not is_worth(least_rows, totals, squares, outcomes.n_outputs):
        return None
    rows = np.empty((runs * run, table.n_features), X.dtype, order="F" if table.runs_down else "C")
    return copy(X, rows), Outcomes(labels, weights, offsets, tuple(totals.tolist()))
