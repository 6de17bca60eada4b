"""The two products of a table with a vector, on two blocks of it at once.

A row-major X takes its margins from the dot product and its gradient from the combination. A
column-major X arrives transposed, so the two swap roles and no loop is written twice. One block
comes from memory while the other is still in cache, so memory never idles.
"""

from typing import Any

from .jit import helper
from .simd import (
    CACHE_LINE,
    STREAMS,
    add_to,
    lane_count,
    lane_sums,
    load,
    load_down,
    load_rows,
    opaque,
    prefetch_rows,
    weighted_row_sum,
    zeros,
    zeros_of,
)
from .tile import LANES, multiply_add

# The CPU fails to predict runs of a column this short, so they are asked for some columns ahead.
_SHORT_RUN, _COLUMNS_AHEAD = 512, 2 * STREAMS
# Nor do some follow masked loads, which are all that rows narrower than a register get.
_ROWS_AHEAD = 64


@helper
def _shifted(
    table: Any, transposed: Any, shift: Any, row: int, spacing: Any, column: int, count: Any
) -> Any:
    """A tile of the table, less each feature's shift."""
    tile = load_rows(zeros(STREAMS, LANES), table, row, spacing, column, count)
    if shift is None:
        return tile
    if transposed is None:
        return tile - load(tile, shift, None, column, None)
    return tile - load_down(tile, shift, None, row)


@helper
def _dot(tile: Any, values: Any, sums: Any, squared: Any) -> Any:
    if squared is None:
        return multiply_add(tile, values, sums)
    terms = tile * values
    return multiply_add(terms, terms, sums)


@helper
def _combine(tile: Any, weights: Any, squared: Any) -> Any:
    if squared is None:
        return weighted_row_sum(tile, weights)
    terms = tile * weights
    return weighted_row_sum(terms, terms)


@helper
def _ask_ahead(table: Any, height: int, width: int, row: int, column: int) -> None:
    """Ask for later rows of a transposed table, which past its end are the next block's first."""
    rows = (height + STREAMS - 1) & -STREAMS
    row += min(_COLUMNS_AHEAD, rows)
    if row >= rows:
        row, column = row - rows, column + width
    prefetch_rows(zeros(STREAMS, LANES), table, row, None, column)


@helper
def add_products(
    table: Any,
    transposed: Any,
    shift: Any,
    squared: Any,
    height: int,
    width: int,
    spacing: Any,
    dot: Any,
    combination: Any,
) -> None:
    """Add block @ vector to the `dot`'s output, and vector @ block to the `combination`'s.

    Each is (wanted, first row, first column, vector, output). The blocks are height x width, with
    rows dealt from streams `spacing` apart. If `squared`, each term of the sums is squared.
    """
    dots, dot_row, dot_column, dot_vector, dot_out = dot
    combines, combined_row, combined_column, combined_vector, combined_out = combination
    zero, advance, step = zeros(STREAMS, LANES), 1, LANES
    if transposed is not None:
        advance, step = STREAMS, lane_count(zeros_of(table, 1, CACHE_LINE))
    whole, row = width & -step, 0
    while row < height:
        sums, weights, at = zero, load_down(zero, combined_vector, None, row), 0
        while at < whole:
            if transposed is not None and combines and width <= _SHORT_RUN:
                _ask_ahead(table, height, width, row, combined_column + at)
            within = 0
            while within < step:
                if dots:
                    column = dot_column + at
                    tile = _shifted(table, transposed, shift, dot_row, spacing, column, None)
                    sums = _dot(tile, load(tile, dot_vector, None, at, None), sums, squared)
                if combines:
                    column = combined_column + at
                    tile = _shifted(table, transposed, shift, combined_row, spacing, column, None)
                    add_to(_combine(tile, weights, squared), combined_out, None, at)
                within, at = within + LANES, at + LANES
            at = opaque(at)
        if transposed is None and whole == 0:
            ahead = (dot_row if dots else combined_row) + _ROWS_AHEAD
            prefetch_rows(zero, table, ahead, spacing, 0)
        at = whole
        while at < width:
            rest = min(LANES, width - at)
            if dots:
                tile = _shifted(table, transposed, shift, dot_row, spacing, dot_column + at, rest)
                sums = _dot(tile, load(tile, dot_vector, None, at, None), sums, squared)
            if combines:
                column = combined_column + at
                tile = _shifted(table, transposed, shift, combined_row, spacing, column, rest)
                add_to(_combine(tile, weights, squared), combined_out, None, at)
            at = width if transposed is None else at + LANES
        if dots:
            add_to(lane_sums(sums), dot_out, None, row)
        row = opaque(row + STREAMS)
        dot_row += advance
        combined_row += advance
