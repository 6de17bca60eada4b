"""The two products of a table with a vector, on two blocks of it at once.

A row-major X takes its margins from the dot product and its gradient from the combination. A
column-major X arrives transposed, so the two swap roles and no loop is written twice. One block
comes from memory while the other is still in cache, so memory never idles.
"""

from typing import Any

from .jit import helper
from .simd import (
    STREAMS,
    add_to,
    lane_sums,
    load,
    load_down,
    load_rows,
    opaque,
    weighted_row_sum,
    zeros,
)
from .tile import LANES, multiply_add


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
    advance = 1 if transposed is None else STREAMS
    whole = width & -LANES
    row = 0
    while row < height:
        sums = zeros(STREAMS, LANES)
        weights = load_down(sums, combined_vector, None, row)
        at = 0
        while at < whole:
            if dots:
                tile = _shifted(table, transposed, shift, dot_row, spacing, dot_column + at, None)
                sums = _dot(tile, load(tile, dot_vector, None, at, None), sums, squared)
            if combines:
                column = combined_column + at
                tile = _shifted(table, transposed, shift, combined_row, spacing, column, None)
                add_to(_combine(tile, weights, squared), combined_out, None, at)
            at = opaque(at + LANES)
        if whole < width:
            rest = width - whole
            if dots:
                column = dot_column + whole
                tile = _shifted(table, transposed, shift, dot_row, spacing, column, rest)
                sums = _dot(tile, load(tile, dot_vector, None, whole, None), sums, squared)
            if combines:
                column = combined_column + whole
                tile = _shifted(table, transposed, shift, combined_row, spacing, column, rest)
                add_to(_combine(tile, weights, squared), combined_out, None, whole)
        if dots:
            add_to(lane_sums(sums), dot_out, None, row)
        row = opaque(row + STREAMS)
        dot_row += advance
        combined_row += advance
