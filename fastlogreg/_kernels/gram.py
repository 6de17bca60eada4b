"""Weighted sums of outer products of rows: gather a panel, then multiply it with itself."""

import math

from .jit import Flag, Indices, MatrixOut, Table, TableOut, Vector, kernel
from .simd import add_to, lane_count, load, load_down, opaque, prefetch, store, zeros, zeros_of
from .tile import LANES, multiply_add

# Eight accumulators, four rows of two registers, keep two multiply-add pipes full.
TILE_ROWS = 4
TILE_BYTES = 16 * LANES
# Rows summed in registers before they join the float64 result. Their strip stays in L1.
_DEPTH = 128
# Gathered rows are too scattered for the CPU to predict.
_ROWS_AHEAD = 4


@kernel
def gather(
    table: Table,
    transposed: Flag,
    rows: Indices,
    weights: Vector,
    center: Vector,
    scale: Vector,
    panel: TableOut,
) -> None:
    """Fill each row of the panel with sqrt(weight) * (1, x - center) * scale.

    The panel needs a tile's width to spare, some of which is zeroed.
    """
    features = len(center)
    zero = zeros(1, LANES)
    for at in range(len(rows)):
        root = math.sqrt(weights[at])
        panel[at, 0] = root
        if transposed is None:
            row, ahead = rows[at], rows[min(at + _ROWS_AHEAD, len(rows) - 1)]
            column = 0
            while column < features:
                count = features - column
                prefetch(table, ahead, column)
                values = load(zero, table, row, column, count)
                values = values - load(zero, center, None, column, count)
                values = values * load(zero, scale, None, column, count) * root
                store(values, panel, at, 1 + column, None)
                column = opaque(column + LANES)
    if transposed is not None:
        top = 0
        while top < len(rows):
            bottom = min(top + _DEPTH, len(rows))
            for column in range(features):
                middle, factor = center[column], scale[column]
                at = top
                while at < bottom:
                    prefetch(table, column + 1, rows[at])
                    value = (table[column, rows[at]] - middle) * factor
                    panel[at, 1 + column] = value * panel[at, 0]
                    at = opaque(at + 1)
            top = bottom


@kernel
def add_outer_products(panel: Table, top: int, bottom: int, subtract: bool, out: MatrixOut) -> None:
    """Add rows top to bottom of panel.T @ panel to `out`, on and above the diagonal.

    Both have a whole number of tiles in a row. Entries just under the diagonal change too.
    """
    zero = zeros_of(panel, TILE_ROWS, TILE_BYTES)
    lanes = lane_count(zero)
    start = 0
    while start < len(panel):
        stop = min(start + _DEPTH, len(panel))
        column = top & -lanes
        while column < out.shape[1]:
            row = top
            while row < min(bottom, column + lanes):
                sums = zero
                at = start
                while at < stop:
                    right = load(zero, panel, at, column, None)
                    sums = multiply_add(load_down(zero, panel, at, row), right, sums)
                    at += 1
                add_to(zero - sums if subtract else sums, out, row, column)
                row += TILE_ROWS
            column += lanes
        start = stop
