"""Products with the rows of a CSR matrix.

Entries may be unsorted or repeated. An index out of range is never followed: it makes its row's
margin NaN.
"""

import math
from typing import Any

import numpy as np

from .jit import Indices, MatrixOut, Sparse, TableOut, Vector, helper, kernel
from .simd import add_to, load, opaque, prefetch, zeros
from .tile import LANES

# What `survey` finds of each column.
ROWS, REPEATED, LEAST, GREATEST, SMALLEST, LAST_ROW = range(6)
_AHEAD = 24
# A vector over more columns than this outgrows the near caches.
_CACHED_COLUMNS = 2**15


@helper
def _span(rows: Any, row: int) -> tuple[Any, Any]:
    # Unsigned, here and below, so that Numba adds no test for negative indices.
    return np.uint64(rows[2][np.uint64(row)]), np.uint64(rows[2][np.uint64(row + 1)])


@helper
def _next(at: Any) -> Any:
    """Rows are short and uneven, so each branch of an unrolled loop would be mispredicted."""
    return np.uint64(opaque(np.int64(at) + 1))


@helper
def _index(rows: Any, at: Any) -> Any:
    return np.uint64(np.int64(rows[1][at]))


@helper
def _entry(rows: Any, at: Any, features: int) -> tuple[Any, float]:
    """An entry's column, held in range, and its value less that column's shift."""
    column, value = min(_index(rows, at), np.uint64(features - 1)), np.float64(rows[0][at])
    return column, value - rows[3][column] if len(rows[3]) else value


@helper
def _ahead(rows: Any, at: Any) -> Any:
    """The column of a later entry, whose cache lines are worth asking for now."""
    return np.int64(rows[1][min(at + np.uint64(_AHEAD), np.uint64(len(rows[1]) - 1))])


@helper
def add_margins(rows: Any, first: int, count: int, coef: Any, out: Any) -> None:
    squared, features = rows[4], len(coef)
    for row in range(count):
        at, stop = _span(rows, first + row)
        # Two sums, as one would wait on each multiply-add.
        total, other, highest = 0.0, 0.0, np.uint64(0)
        while at < stop:
            column, value = _entry(rows, at, features)
            if features > _CACHED_COLUMNS:
                prefetch(coef, None, _ahead(rows, at))
            highest, factor = max(highest, _index(rows, at)), coef[column]
            total, other = other + (value * value * factor if squared else value) * factor, total
            at = _next(at)
        out[row] += total + other if highest < np.uint64(max(1, features)) else math.nan


@helper
def add_gradient(rows: Any, first: int, count: int, residuals: Any, work: Any, out: Any) -> None:
    """`work` is zero before and after. Squares need it to add up repeated entries first."""
    squared, features = rows[4], len(work)
    sums = work if squared else out
    for row in range(count):
        start, stop = _span(rows, first + row)
        at, residual = start, residuals[row]
        while at < stop:
            column, value = _entry(rows, at, features)
            if features > _CACHED_COLUMNS:
                prefetch(sums, None, _ahead(rows, at))
            sums[column] += value * residual
            at = _next(at)
        while squared and start < stop:
            column, _ = _entry(rows, start, features)
            out[column] += work[column] * work[column]
            work[column] = 0.0
            start = _next(start)


@helper
def add_class_products(
    rows: Any, first: int, count: int, features: int, gather: bool, source: Any, out: Any
) -> None:
    """Add X @ source to `out` if `gather`, else X.T @ source. Both have a column for each class."""
    like, scattered = zeros(1, LANES), source if gather else out
    for row in range(count):
        at, stop = _span(rows, first + row)
        while at < stop:
            unsigned, value = _entry(rows, at, features)
            value = value if unsigned == _index(rows, at) else math.nan
            read, written = (np.int64(unsigned), row) if gather else (row, np.int64(unsigned))
            ahead, lane = _ahead(rows, at), 0
            while lane < out.shape[1]:
                prefetch(scattered, ahead, lane)
                add_to(load(like, source, read, lane, None) * value, out, written, lane)
                lane = opaque(lane + LANES)
            at = _next(at)


@kernel
def survey(rows: Sparse, weights: Vector, found: MatrixOut) -> int:
    """Fill a zeroed row of `found` for each column, from the rows that have weight.

    Returns the first row with an entry that is not
    finite or not in range, or -1.
    """
    for row in range(len(rows[2]) - 1):
        start, stop = _span(rows, row)
        for at in range(start, stop):
            column, value = _entry(rows, at, len(found))
            if not math.isfinite(value) or column != _index(rows, at):
                return row
            if len(weights) == 0 or weights[row] > 0:
                seen = found[np.int64(column)]
                new = seen[ROWS] == 0
                seen[REPEATED if seen[LAST_ROW] == row + 1 else ROWS] += 1
                seen[LEAST] = value if new else min(seen[LEAST], value)
                seen[GREATEST] = value if new else max(seen[GREATEST], value)
                if value != 0:
                    seen[SMALLEST] = min(seen[SMALLEST] or math.inf, abs(value))
                seen[LAST_ROW] = row + 1
    return -1


@kernel
def scatter(rows: Sparse, picked: Indices, weights: Vector, scale: Vector, panel: TableOut) -> None:
    """Add sqrt(weight) * (1, x * scale) of each picked row to a row of the panel."""
    for row in range(len(picked)):
        start, stop = _span(rows, picked[row])
        root, values = math.sqrt(weights[row]), panel[row][1:]
        panel[row, 0] = root
        for at in range(start, stop):
            column, value = _entry(rows, at, len(scale))
            values[column] += root * value * scale[column]


@kernel
def add_pair_products(
    rows: Sparse, picked: Indices, weights: Vector, scale: Vector, out: MatrixOut
) -> None:
    """Add a half of the sum of weight * outer(x * scale): the whole is `out` plus its transpose.

    Row and column 0 stand for a column of ones.
    """
    ones = out[0][1:]
    for row in range(len(picked)):
        start, stop = _span(rows, picked[row])
        out[0, 0] += weights[row] / 2
        for at in range(start, stop):
            column, value = _entry(rows, at, len(scale))
            value *= scale[column]
            weighted, sums = weights[row] * value, out[np.int64(column) + 1][1:]
            ones[column] += weighted
            sums[column] += weighted * value / 2
            for earlier in range(start, at):
                column, value = _entry(rows, earlier, len(scale))
                sums[column] += weighted * (value * scale[column])
