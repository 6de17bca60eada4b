"""Matrix products and inverse factors, which like `_linalg` have the same bits on any threads."""

import numpy as np

from ._kernels.matrices import SPARE_ROWS, STRIP_COLUMNS, add_product, invert_strip
from ._linalg import PRODUCTS_PER_ELEMENT, Cholesky, gram, padded_widths
from ._threads import map_slices
from ._types import Array, Floats

# Rows or columns of a product in one task: a whole number of strips of any width.
_BAND = 96


class RightFactor:
    """A matrix, laid out once for many products."""

    def __init__(self, matrix: Floats, *, triangular: bool = False) -> None:
        self._triangular, self._width = triangular, matrix.shape[1]
        self.padded = np.zeros((len(matrix), padded_widths(self._width, np.float64)[0]))
        self.padded[:, : self._width] = matrix

    def after(self, left: Floats) -> Floats:
        """left @ matrix, in this thread. `left` may have columns to spare."""
        out = np.zeros((len(left) + SPARE_ROWS, self.padded.shape[1]))
        add_product(np.ascontiguousarray(left), self.padded, self._triangular, out)
        return out[: len(left), : self._width]


def multiply(
    left: Floats, right: Floats, n_threads: int | None, *, triangular: bool = False
) -> Floats:
    """left @ right, where `right` may be upper `triangular`."""
    out = np.empty((len(left), right.shape[1]))
    if len(left) < right.shape[1] and not triangular:
        left = np.ascontiguousarray(left)

        def across(columns: slice) -> None:
            out[:, columns] = RightFactor(right[:, columns]).after(left)

        map_slices(across, right.shape[1], _BAND, n_threads, left.size // PRODUCTS_PER_ELEMENT)
        return out
    factor = RightFactor(right, triangular=triangular)

    def down(rows: slice) -> None:
        out[rows] = factor.after(left[rows])

    map_slices(down, len(left), _BAND, n_threads, right.size // PRODUCTS_PER_ELEMENT)
    return out


def symmetric(upper: Floats) -> Floats:
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)


def cross_product(rows: Floats, n_threads: int | None) -> Floats:
    """The upper triangle of rows.T @ rows."""
    count, size = rows.shape

    def fill(run: slice, panel: Array) -> None:
        panel[:, :size] = rows[run]

    return gram(fill, count, size, np.float64, n_threads)[:size, :size]


def factor_without(
    upper: Floats, dropped: Array, noise: Floats, precision: float, n_threads: int | None
) -> Cholesky:
    """The factor of a copy in which the `dropped` rows and columns are the identity's."""
    size = len(upper)
    matrix = np.zeros((padded_widths(size, np.float64)[0],) * 2)
    matrix[:size, :size] = upper
    if len(at := dropped.nonzero()[0]):
        matrix[at] = matrix[:, at] = 0.0
        matrix[at, at] = 1.0
    return Cholesky(matrix, noise, precision, n_threads)


def inverse_root(factor: Cholesky, dropped: Array, n_threads: int | None) -> Floats:
    """The upper triangular T for which T @ T.T is the inverse. It is zero where `dropped`."""
    size, width = len(dropped), STRIP_COLUMNS
    root = np.zeros((size, size))

    def run(columns: slice) -> None:
        strip = np.zeros((columns.stop, width))
        invert_strip(factor.upper, size, columns.start, strip)
        root[: columns.stop, columns] = strip[:, : columns.stop - columns.start]

    map_slices(run, size, width, n_threads, size * size // (3 * PRODUCTS_PER_ELEMENT))
    root[dropped] = 0.0
    return root
