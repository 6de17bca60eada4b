"""Gram matrices and Cholesky factors, threaded over the package's own kernels.

BLAS and LAPACK would do, but their bits change with their thread count, and the only way to pin
that count is process-wide: it would slow the host's other threads for the length of a fit.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._kernels.cholesky import factor_rows, substitute
from ._kernels.gram import TILE_BYTES, add_outer_products
from ._kernels.simd import CACHE_LINE
from ._threads import parallel_map, threads_for
from ._types import Array, Floats

# Rows of the result in one task, and in one step of the factorisation.
_STRIP = 64
# Up to this width each group of rows sums a matrix of its own; past it, threads share one.
_PRIVATE_WIDTH = 528
_MAX_GROUPS, _GROUPS_BYTES = 64, 2**25
_PRIVATE_PANEL_BYTES = 2**18  # stays in L2
_SHARED_PANEL_BYTES = 2**22
_FILL_ROWS = 128
_WORTH_ALIGNING = 2**10
# Multiply-adds that take as long as sweeping one element.
PRODUCTS_PER_ELEMENT = 6

# The relative rounding error of a Gram matrix, by the type of its panel.
PRECISION = {np.float64: 1e-14, np.float32: 1e-7}


def _add_strips(
    panel: Array, first: int, size: int, subtract: bool, out: Floats, n_threads: int | None
) -> None:
    def add(index: int) -> None:
        top = first + index * _STRIP
        add_outer_products(panel, top, min(top + _STRIP, size), subtract, out)

    work = len(panel) * (size - first) ** 2 / 2 / PRODUCTS_PER_ELEMENT
    parallel_map(add, -(-(size - first) // _STRIP), threads_for(work, n_threads))


def padded_widths(size: int, dtype: DTypeLike) -> tuple[int, int]:
    """The widths of a Gram matrix and of its panel, in whole tiles."""
    lanes = TILE_BYTES // np.dtype(dtype).itemsize
    tiles = -(-size // lanes)
    # Rows a power of two apart would compete for the same few cache sets.
    return (tiles + (tiles * lanes % 256 == 0)) * lanes, (tiles + 1 | 1) * lanes


def gram_row_cycles(size: int, single: bool) -> float:
    """The rough cost of gathering one row and adding it to a Gram matrix."""
    return size * (size + 16) / (26 if single else 14) + 1.5 * size + 10


def gram(
    fill: Callable[[slice, Array], None],
    count: int,
    size: int,
    dtype: DTypeLike,
    n_threads: int | None,
) -> Floats:
    """The upper triangle of A.T @ A, padded with zeros, for A of `count` rows and `size` columns.

    `fill(rows, panel)` writes those rows of A into the first columns of the panel.
    """
    itemsize = np.dtype(dtype).itemsize
    width, stride = padded_widths(size, dtype)

    if width > _PRIVATE_WIDTH:
        total = np.zeros((width, width))
        height = max(1, _SHARED_PANEL_BYTES // (stride * itemsize * _FILL_ROWS)) * _FILL_ROWS
        shared = np.zeros((min(height, count), stride), dtype)
        for start in range(0, count, height):
            panel = shared[: count - start]

            def fill_part(index: int, start: int = start, panel: Array = panel) -> None:
                part = panel[index * _FILL_ROWS : (index + 1) * _FILL_ROWS]
                first = start + index * _FILL_ROWS
                fill(slice(first, first + len(part)), part)

            parts = -(-len(panel) // _FILL_ROWS)
            parallel_map(fill_part, parts, threads_for(2 * panel.size, n_threads))
            _add_strips(panel, 0, size, False, total, n_threads)
        return total

    height = max(_FILL_ROWS, _PRIVATE_PANEL_BYTES // (stride * itemsize))
    groups = min(_MAX_GROUPS, _GROUPS_BYTES // (8 * width**2), count // (4 * height))
    groups = max(1, groups & -2)  # an even number keeps a pair of cores level

    def sum_group(group: int) -> Floats:
        first, last = count * group // groups, count * (group + 1) // groups
        total, buffer = np.zeros((width, width)), np.zeros((min(height, count), stride), dtype)
        for start in range(first, last, height):
            panel = buffer[: last - start]
            fill(slice(start, start + len(panel)), panel)
            add_outer_products(panel, 0, size, False, total)
        return total

    work = count * size * (2 + size / 2 / PRODUCTS_PER_ELEMENT)
    total, *others = parallel_map(sum_group, groups, threads_for(work, n_threads))
    for other in others:
        total += other
    return total


class Cholesky:
    """The factor of a matrix from `gram`, which it overwrites. Rank may be missing.

    `noise` is each column's relative rounding error: what lies under it counts as collinear.
    With the `units` of `change_units` that the matrix is in, solves are in the plain ones.
    """

    def __init__(
        self,
        matrix: Floats,
        noise: Floats,
        precision: float,
        n_threads: int | None,
        units: tuple[Floats, Floats, int] | None = None,
    ) -> None:
        size = len(noise)
        self._units = units or (np.zeros(size), np.ones(size), size)
        self.upper = matrix
        self.diagonal = matrix.diagonal()[:size].copy()
        self._slack, work = np.full(size, -1.0), np.empty(size)
        # The least ratio of a pivot to its rounding error. At 1 or under, its direction is lost.
        self.weakest = math.inf
        for top in range(0, size, _STRIP):
            bottom = min(top + _STRIP, size)
            weakest = factor_rows(
                matrix, top, bottom, self.diagonal, precision, noise, self._slack, work
            )
            self.weakest = min(self.weakest, weakest)
            if bottom < size:
                _add_strips(matrix[top:bottom], bottom, size, True, matrix, n_threads)

    @property
    def lost(self) -> Array:
        """Which columns are, within rounding, combinations of the earlier ones."""
        return self._slack >= 0

    def solve(self, vector: Floats) -> bool:
        """Overwrite b with H⁻¹b. Returns whether b has a real part along a lost direction."""
        return substitute(self.upper, self._slack, *self._units, True, vector)

    def solve_upper(self, vector: Floats) -> None:
        """The second half of `solve`, with U alone."""
        substitute(self.upper, self._slack, *self._units, False, vector)


def aligned(make: Callable[[Any], Floats], rows: int, width: int) -> Floats:
    """A matrix that starts on a cache line, since loads that straddle two are slower."""
    if rows * width < _WORTH_ALIGNING:
        return make((rows, width))
    values = make(rows * width + CACHE_LINE // 8)
    return np.ndarray((rows, width), np.float64, values, -values.ctypes.data % CACHE_LINE)
