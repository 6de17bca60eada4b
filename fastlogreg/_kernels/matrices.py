"""Products and triangular inverses of float64 matrices, whose rows hold a whole number of tiles."""

from .gram import TILE_ROWS
from .jit import Indices, Matrix, MatrixOut, Vector, kernel
from .simd import add_to, load, load_column, opaque, store, zeros
from .tile import LANES, multiply_add
from .vectors import add_multiple

_TILE = 2 * LANES
STRIP_COLUMNS = 4 * LANES
# Rows of the right factor whose strip stays in L1.
_DEPTH = 128


@kernel
def add_product(
    left: Matrix, right: Matrix, triangular: bool, sparse: bool, out: MatrixOut
) -> None:
    """Add left[:, :len(right)] @ right to `out`, which has a whole number of tiles down it too.

    The flags say that `right` is upper triangular, and that `left` is mostly zeros.
    """
    depth, width = right.shape
    if sparse:
        for row in range(len(left)):
            for at in range(depth):
                if left[row, at] != 0:
                    add_multiple(right, at, left[row, at], out[row], at * triangular, width)
        return
    zero = zeros(TILE_ROWS, _TILE)
    for start in range(0, depth, _DEPTH):
        for column in range(start * triangular, width, _TILE):
            stop = min(start + _DEPTH, depth, column + _TILE if triangular else depth)
            for row in range(0, len(left), TILE_ROWS):
                sums, at = zero, start
                while at < stop:
                    values = load(zero, right, at, column, None)
                    sums = multiply_add(load_column(zero, left, row, at), values, sums)
                    at = opaque(at + 1)
                add_to(sums, out, row, column)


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
