"""Choose among the columns of X: their slopes at several points, and a copy of some."""

import numpy as np

from .gram import TILE_ROWS
from .jit import (
    FloatsOut,
    IndicesOut,
    Matrix,
    MatrixOut,
    NarrowIndices,
    NarrowIndicesOut,
    Sparse,
    Table,
    kernel,
)
from .simd import add_to, load, load_down, opaque, prefetch, zeros
from .tile import LANES, multiply_add

_TILE = 2 * LANES
# Rows that are read side by side, and how many columns ahead they are asked for.
_DEPTH, _AHEAD = 20, 32


@kernel
def keep_columns(
    rows: Sparse,
    places: NarrowIndices,
    values: FloatsOut,
    indices: NarrowIndicesOut,
    ends: IndicesOut,
) -> None:
    """Copy from CSR rows whose indices have been checked.

    `places` has each column's new index, or -1. The outputs have room for every entry.
    """
    count = np.uint64(0)
    for row in range(len(ends)):
        for at in range(np.uint64(rows[2][row]), np.uint64(rows[2][row + 1])):
            # Each entry is written and only the kept ones advance: a branch would be mispredicted.
            place = places[np.uint64(rows[1][at])]
            values[count], indices[count] = rows[0][at], place
            count += np.uint64(place >= 0)
        ends[row] = count


@kernel
def add_combinations(table: Table, residuals: Matrix, first: int, out: MatrixOut) -> None:
    """Add residuals.T @ table to `out`, from that column on. Both have whole tiles."""
    zero = zeros(TILE_ROWS, _TILE)
    for top in range(0, len(table), _DEPTH):
        bottom, column = min(top + _DEPTH, len(table)), 0
        while column < table.shape[1]:
            count, point = table.shape[1] - column, 0
            while point < len(out):
                sums, row = zero, top
                while row < bottom:
                    values = load(zero, table, row, column, count)
                    sums = multiply_add(load_down(zero, residuals, row, point), values, sums)
                    row = opaque(row + 1)
                add_to(sums, out, point, first + column)
                point += TILE_ROWS
            for row in range(top, bottom):
                prefetch(table, row, column + _AHEAD)
            column += _TILE
