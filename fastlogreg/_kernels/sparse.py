"""Products with the rows of a CSR matrix.

Entries may be unsorted or repeated. An index out of range is never followed: it makes its term
NaN.
"""

import math
from typing import Any

import numpy as np

from .jit import (
    Indices,
    IndicesOut,
    Matrix,
    MatrixOut,
    Sparse,
    TableOut,
    Vector,
    VectorOut,
    helper,
    kernel,
)
from .simd import (
    add_to,
    keep_first,
    lane,
    lane_count,
    load,
    opaque,
    prefetch,
    stack_vector,
    store,
    total,
    zeros,
)
from .tile import LANES, multiply_add
from .vectors import copy_multiple, dot_from

# What `survey` finds of each column. All but the count of rows are maxima, so two are negated.
ROWS, REPEATED, MINUS_LEAST, GREATEST, MINUS_SMALLEST, LAST_ROW = range(6)
# What the rows ask for: their terms, or the squares of those, or of the sums of repeated entries.
TERMS, SQUARES, MERGED_SQUARES = range(3)

# Entries taken at a time, which makes for fewer branches and shorter chains.
_GROUP = 4
_PAIR = 2 * LANES
_AHEAD, _ROWS_AHEAD = 24, 4
# The survey of more columns than this outgrows the near caches.
_CACHED_COLUMNS = 2**12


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
def entry(rows: Any, at: Any, features: int) -> tuple[Any, float]:
    """An entry's column, held in range, and its value less that column's shift."""
    column, value = min(_index(rows, at), np.uint64(features - 1)), np.float64(rows[0][at])
    return column, value - rows[3][column] if len(rows[3]) else value


@helper
def _checked_entry(rows: Any, at: Any, features: int) -> tuple[Any, float]:
    column, value = entry(rows, at, features)
    return column, value if column == _index(rows, at) else math.nan


@helper
def _ahead(rows: Any, at: Any) -> Any:
    """The column of a later entry, whose cache lines are worth asking for now."""
    return np.int64(rows[1][min(at + np.uint64(_AHEAD), np.uint64(len(rows[1]) - 1))])


@helper
def _is_plain(rows: Any, first: int, count: int, features: int) -> bool:
    """Whether those rows have no shift, and can be read unchecked up to a group past their end."""
    start, stop = rows[2][first], rows[2][first + count] + _GROUP
    if len(rows[3]) or stop > min(len(rows[0]), len(rows[1])):
        return False
    indices = rows[1][start:stop]
    lowest = highest = indices[0]
    for at in range(len(indices)):
        lowest, highest = min(lowest, indices[at]), max(highest, indices[at])
    return bool(lowest >= 0 and highest < features)


@helper
def _group_terms(rows: Any, at: Any, last: Any, coef: Any, work: Any) -> Any:
    """A group of entries times their coefficients. Unless `last` is None, none past it is read."""
    like = zeros(1, _GROUP)
    if last is None:
        for step in range(_GROUP):
            work[step] = coef[_index(rows, np.uint64(at + step))]
        return load(like, work, None, 0, None) * load(like, rows[0], None, at, None)
    for step in range(_GROUP):
        column, value = _checked_entry(rows, np.uint64(min(at + step, last)), len(coef))
        work[step] = value * coef[column]
    return load(like, work, None, 0, None)


@helper
def _add_sums(rows: Any, first: int, count: int, last: Any, coef: Any, out: Any) -> None:
    work = stack_vector(_GROUP)
    for row in range(count):
        start, stop = _span(rows, first + row)
        at, sums = np.int64(start), zeros(1, _GROUP)
        while True:
            terms, left = _group_terms(rows, at, last, coef, work), np.int64(stop) - at
            if rows[4]:
                terms = terms * terms
            if left <= _GROUP:
                break
            sums, at = sums + terms, opaque(at + _GROUP)
        out[np.uint64(row)] += total(sums + keep_first(terms, left))


@helper
def add_margins(rows: Any, first: int, count: int, coef: Any, out: Any) -> None:
    if count > 0 and _is_plain(rows, first, count, len(coef)):
        _add_sums(rows, first, count, None, coef, out)
    elif count > 0 and rows[2][first + count] > 0:
        _add_sums(rows, first, count, rows[2][first + count] - 1, coef, out)


@helper
def _add_groups(rows: Any, first: int, count: int, residuals: Any, out: Any) -> None:
    """A row's last group adds zeros to the columns that follow it."""
    like = zeros(1, _GROUP)
    for row in range(count):
        start, stop = _span(rows, first + row)
        at, residual = np.int64(start), like + residuals[row]
        while at < np.int64(stop):
            terms = keep_first(load(like, rows[0], None, at, None) * residual, np.int64(stop) - at)
            if rows[4]:
                terms = terms * terms
            for step in range(_GROUP):
                out[_index(rows, np.uint64(at + step))] += lane(terms, step)
            at = opaque(at + _GROUP)


@helper
def add_gradient(rows: Any, first: int, count: int, residuals: Any, work: Any, out: Any) -> None:
    """`work` is zero before and after. It adds up repeated entries before they are squared."""
    merges, features = rows[4] == MERGED_SQUARES, len(work)
    if count > 0 and not merges and _is_plain(rows, first, count, features):
        _add_groups(rows, first, count, residuals, out)
        return
    sums = work if merges else out
    for row in range(count):
        start, stop = _span(rows, first + row)
        at = start
        while at < stop:
            column, value = _checked_entry(rows, at, features)
            term = value * residuals[row]
            sums[column] += term * term if rows[4] == SQUARES else term
            at = _next(at)
        while merges and start < stop:
            column, _ = entry(rows, start, features)
            out[column] += work[column] * work[column]
            work[column] = 0.0
            start = _next(start)


@helper
def _add_class_rows(
    like: Any, rows: Any, first: int, count: int, gather: Any, by_row: Any, by_column: Any
) -> None:
    """A row's first classes stay in registers, or each entry would wait on the last's store."""
    one = zeros(1, LANES)
    for row in range(count):
        (at, stop), held = _span(rows, first + row), load(like, by_row, row, 0, None)
        while at < stop:
            unsigned, value = _checked_entry(rows, at, len(by_column))
            column, ahead, place = np.int64(unsigned), _ahead(rows, at), lane_count(like)
            prefetch(by_column, ahead, 0)
            if gather is None:
                add_to(held * value, by_column, column, 0)
            else:
                held = multiply_add(load(like, by_column, column, 0, None), value, held)
            while place < by_row.shape[1]:
                prefetch(by_column, ahead, place)
                if gather is None:
                    add_to(load(one, by_row, row, place, None) * value, by_column, column, place)
                else:
                    add_to(load(one, by_column, column, place, None) * value, by_row, row, place)
                place = opaque(place + LANES)
            at = _next(at)
        store(held, by_row, row, 0, None)


@helper
def add_class_products(
    rows: Any, first: int, count: int, gather: Any, by_row: Any, by_column: Any
) -> None:
    """Add X @ by_column to `by_row` or, if `gather` is None, X.T @ by_row to `by_column`."""
    if by_row.shape[1] == LANES:
        _add_class_rows(zeros(1, LANES), rows, first, count, gather, by_row, by_column)
    else:
        _add_class_rows(zeros(1, _PAIR), rows, first, count, gather, by_row, by_column)


@kernel
def product_lengths(rows: Sparse, matrix: Matrix, product: MatrixOut, out: VectorOut) -> None:
    """|(1, x) @ matrix|² for each row. `product` is room for one."""
    for row in range(len(out)):
        copy_multiple(matrix[0], 1.0, product[0])
        add_class_products(rows, row, opaque(1), True, product, matrix[1:])
        out[row] = dot_from(product, 0, product[0], 0, product.shape[1])


@helper
def _raise_to(values: Any, at: int, value: float) -> None:
    values[at] = value if value > values[at] else values[at]


@helper
def picked_span(rows: Any, picked: Any, at: int) -> tuple[Any, Any]:
    """A picked row's entries. Later ones are too scattered for the CPU to fetch unasked."""
    prefetch(rows[2], None, picked[min(at + 2 * _ROWS_AHEAD, len(picked) - 1)])
    start = rows[2][picked[min(at + _ROWS_AHEAD, len(picked) - 1)]]
    for step in range(0, 32, 8):
        prefetch(rows[0], None, start + step)
        prefetch(rows[1], None, start + step)
    return _span(rows, picked[at])


@kernel
def survey(rows: Sparse, weights: Vector, found: MatrixOut) -> int:
    """Fill a row of `found` for each column, from the rows that have weight.

    Returns the first row with an entry that is not finite or not in range, or -1.
    """
    for each in range(len(found)):
        for at in range(LAST_ROW + 1):
            found[each, at] = 0.0 if at <= REPEATED else -math.inf
    for row in range(len(rows[2]) - 1):
        at, stop = _span(rows, row)
        counted = len(weights) == 0 or weights[row] > 0
        while at < stop:
            column, value = _index(rows, at), np.float64(rows[0][at])
            if not (abs(value) < math.inf and column < np.uint64(len(found))):
                return row
            if counted:
                seen = found[column]
                if len(found) > _CACHED_COLUMNS:
                    prefetch(found, _ahead(rows, at), MINUS_LEAST)
                seen[REPEATED if seen[LAST_ROW] == row else ROWS] += 1
                _raise_to(seen, MINUS_LEAST, -value)
                _raise_to(seen, GREATEST, value)
                _raise_to(seen, MINUS_SMALLEST, -abs(value) if value != 0 else -math.inf)
                seen[LAST_ROW] = row
            at = _next(at)
    return -1


@kernel
def complete(
    rows: Sparse,
    columns: Indices,
    slot_of: Indices,
    values: VectorOut,
    indices: IndicesOut,
    starts: IndicesOut,
) -> None:
    """Copy the rows, each beginning with just one entry for each of `columns`.

    `slot_of` has the place of each column among those, or -1.
    """
    end = starts[0] = 0
    for row in range(len(starts) - 1):
        (start, stop), head = _span(rows, row), end
        for column in columns:
            values[end], indices[end], end = 0.0, column, end + 1
        for at in range(start, stop):
            index = _index(rows, at)
            if index < np.uint64(len(slot_of)) and slot_of[index] >= 0:
                values[head + slot_of[index]] += rows[0][at]
            else:
                values[end], indices[end], end = rows[0][at], rows[1][at], end + 1
        starts[row + 1] = end


@kernel
def scatter(
    rows: Sparse, picked: Indices, weights: Vector, scale: Vector, places: Indices, panel: TableOut
) -> None:
    """Add sqrt(weight) * (1, x * scale) of each picked row to a row of the panel.

    Each column goes to its place, or to its own where `places` is empty.
    """
    for row in range(len(picked)):
        start, stop = picked_span(rows, picked, row)
        root, values = math.sqrt(weights[row]), panel[row][1:]
        panel[row, 0] = root
        for at in range(start, stop):
            column, value = entry(rows, at, len(scale))
            place = np.uint64(places[column]) if len(places) else column
            values[place] += root * value * scale[column]


@kernel
def add_pair_products(
    rows: Sparse, picked: Indices, weights: Vector, scale: Vector, out: MatrixOut
) -> None:
    """Add a half of the sum of weight * outer(x * scale): the whole is `out` plus its transpose.

    Row and column 0 stand for a column of ones.
    """
    ones = out[0][1:]
    for row in range(len(picked)):
        start, stop = picked_span(rows, picked, row)
        out[0, 0] += weights[row] / 2
        for at in range(start, stop):
            column, value = entry(rows, at, len(scale))
            value *= scale[column]
            weighted, sums = weights[row] * value, out[np.int64(column) + 1][1:]
            ones[column] += weighted
            sums[column] += weighted * value / 2
            for earlier in range(start, at):
                column, value = entry(rows, earlier, len(scale))
                sums[column] += weighted * (value * scale[column])
