"""Products and triangular inverses of float64 matrices, whose rows hold a whole number of tiles."""

from typing import Any

from .jit import Indices, Matrix, MatrixOut, Vector, helper, inner, kernel
from .simd import (
    add_outer,
    add_strips_to,
    load,
    load_strip,
    opaque,
    prefetch_past,
    row_count,
    store,
    zeros,
)
from .tile import LANES, multiply_add
from .vectors import add_multiple

STRIP_COLUMNS = 4 * LANES
# A product may write this many rows past its last.
SPARE_ROWS = 8
# Rows of the right factor whose strip stays in L1.
_DEPTH = 128
# Columns of a triangular factor that are taken to the same depth.
_STRIPS = 6 * LANES
# Values that are asked for at a time.
_RUN = 16


@helper
def _add_strip(
    zero: Any, strip: Any, left: Any, right: Any, column: int, ahead: Any, out: Any
) -> int:
    """The product's columns from `column`, as many as the strip holds. Returns the next."""
    row, height = 0, row_count(zero) // row_count(strip)
    while row < left.shape[0]:
        sums, at = zero, 0
        while at < left.shape[1]:
            stop = left.shape[1]
            if ahead is not None and column == 0:
                # Apart from the sums, as among those they make the compiler spill registers.
                stop = min(stop, at + _RUN)
                for step in range(_RUN):
                    prefetch_past(ahead[0], row + (step & (height - 1)), at + step, ahead[1])
            while at < stop:
                sums = add_outer(sums, load_strip(strip, right, at, column), left, row, at)
                at = opaque(at + 1)
        add_strips_to(sums, strip, out, row, column)
        row += height
    return column + row_count(strip) * LANES


@inner
def add_strips(left: Any, right: Any, first: int, last: int, ahead: Any, out: Any) -> None:
    """Add those columns of left @ right to `out`, in strips as wide as the registers allow.

    `left` has any strides. Any `ahead` is a table like it and a count of bytes: what lies that far
    past the table is asked for. This is not inlined, as it needs every register.
    """
    while first < last:
        rest = (last - first) // LANES
        # Eight sums or more keep two multiply-add pipes full.
        if rest == 1:
            first = _add_strip(zeros(8, LANES), zeros(1, LANES), left, right, first, ahead, out)
        elif rest in (2, 4):
            first = _add_strip(zeros(8, LANES), zeros(2, LANES), left, right, first, ahead, out)
        else:
            first = _add_strip(zeros(12, LANES), zeros(3, LANES), left, right, first, ahead, out)


@kernel
def add_product(left: Matrix, right: Matrix, triangular: bool, out: MatrixOut) -> None:
    """Add left[:, :len(right)] @ right to `out`, which has spare rows."""
    depth, width = right.shape
    for start in range(0, depth, _DEPTH):
        for first in range(start * triangular, width, _STRIPS):
            last = min(first + _STRIPS, width)
            stop = min(start + _DEPTH, depth, last if triangular else depth)
            add_strips(left[:, start:stop], right[start:stop], first, last, None, out)


@kernel
def invert_strip(upper: Matrix, size: int, first: int, strip: MatrixOut) -> None:
    """Fill a zeroed strip with the columns of the inverse from `first` on."""
    last = min(size, first + STRIP_COLUMNS)
    for row in range(last - 1, -1, -1):
        if row >= first:
            strip[row, row - first] = 1.0
        sums, at = load(zeros(1, STRIP_COLUMNS), strip, row, 0, None), row + 1
        while at < last:
            sums = multiply_add(load(sums, strip, at, 0, None), -upper[row, at], sums)
            at = opaque(at + 1)
        store(sums * (1 / upper[row, row]), strip, row, 0, None)


@kernel
def add_rows(panel: Matrix, factors: Vector, targets: Indices, out: MatrixOut) -> None:
    """Add each row of the panel, times its factor, to its target row of `out`."""
    for row in range(len(targets)):
        add_multiple(panel, row, factors[row], out[targets[row]], 0, out.shape[1])
