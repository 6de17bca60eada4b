"""Small jobs on arrays. Each thread takes every so-manyth row, and keeps results of its own."""

import math

import numpy as np

from .memory import address_of, copy_element, get, put, read
from .toolkit import THREADS, Strided, cuda, helper

# `add_up` gives a block this many columns, which fill a burst of memory, and rows.
ADDED_COLUMNS, ADDED_ROWS = 8, 1024


def add_up(terms: Strided, n_rows: int, width: int, out: Strided) -> None:
    """Sum each run of rows into a row of `out`, in an order that the shape alone decides."""
    partial = cuda.shared.array(THREADS, np.float64)
    thread, strips = cuda.threadIdx.x, -(-width // ADDED_COLUMNS)
    run, strip = cuda.blockIdx.x // strips, cuda.blockIdx.x % strips
    column, first = strip * ADDED_COLUMNS + thread % ADDED_COLUMNS, run * ADDED_ROWS
    last, total = min(n_rows, first + ADDED_ROWS) if column < width else 0, 0.0
    for row in range(first + thread // ADDED_COLUMNS, last, THREADS // ADDED_COLUMNS):
        total += get(terms, row, column)
    partial[thread] = total
    cuda.syncthreads()
    if thread < ADDED_COLUMNS and column < width:
        for at in range(thread + ADDED_COLUMNS, THREADS, ADDED_COLUMNS):
            total += partial[at]
        put(out, run, column, total)


def take(
    source: Strided,
    rows: Strided,
    columns: Strided,
    first: int,
    count: int,
    width: int,
    itemsize: int,
    out: Strided,
) -> None:
    """out = source[rows - first][:, columns], where absent indices stand for all."""
    for at in range(cuda.grid(1), count * width, cuda.gridsize(1)):
        row, column = at // width, at % width
        source_row = int(read(rows, row, 0, np.float64(row))) - first
        source_column = int(read(columns, column, 0, np.float64(column)))
        value = address_of(source, source_row, source_column)
        copy_element(value, address_of(out, row, column), itemsize)


def survey(values: Strided, n_rows: int, width: int, out: Strided) -> None:
    """The least value, the greatest, and the sum of the fractions: NaN if any is not finite."""
    thread, least, greatest, fractions = cuda.grid(1), math.inf, -math.inf, 0.0
    for row in range(thread, n_rows, cuda.gridsize(1)):
        for column in range(width):
            value = read(values, row, column, 0.0)
            least, greatest = min(least, value), max(greatest, value)
            fractions += abs(value) % 1.0
    put(out, thread, 0, least)
    put(out, thread, 1, greatest)
    put(out, thread, 2, fractions)


@helper
def _count(out: Strided, thread: int, index: int, share: float, weight: float) -> None:
    for power in range(3):
        put(out, thread, 3 * index + power, get(out, thread, 3 * index + power) + share)
        share *= weight


def tally(
    labels: Strided, weights: Strided, n_rows: int, first: int, span: int, out: Strided
) -> None:
    """For each of `span` labels from `first`: its rows, their weights and their squared weights.

    Two labels share a row that lies between them.
    """
    thread = cuda.grid(1)
    for at in range(3 * span):
        put(out, thread, at, 0.0)
    for row in range(thread, n_rows, cuda.gridsize(1)):
        label, weight = read(labels, row, 0, 0.0) - first, read(weights, row, 0, 1.0)
        if span == 2 and 0 < label < 1:
            _count(out, thread, 0, 1 - label, weight)
            _count(out, thread, 1, label, weight)
        elif 0 <= label < span:
            _count(out, thread, int(label), 1.0, weight)
