"""A Hessian's strong directions, from a few of its rows, which are swept like any table."""

import numpy as np

from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._linalg import PRECISION, Cholesky, gram
from .._types import Array, Floats
from .dense_table import DenseTable
from .selection import combine_rows
from .softmax_table import SoftmaxSweep

# Woodbury's identity subtracts, so it loses as many digits as the floor is small.
_LEAST_FLOOR = 1e-9


def condensed(rows: Floats, rank: int, n_threads: int | None) -> Floats:
    """`rank` orthonormal combinations of the rows, which keep their strong directions.

    This is Nyström's approximation, from one step of subspace iteration that some of them start.
    """
    from .._matrices import cross_product, factor_without, inverse_root, multiply

    table, none = DenseTable(rows, n_threads), np.zeros(rank)
    some = rows[np.arange(rank) * len(rows) // rank]
    images = SoftmaxSweep(table, MARGINS, (none, some)).values()
    factor = factor_without(cross_product(images, 1), none, none, PRECISION[np.float64], 1)
    mixing = inverse_root(factor, factor.lost, 1) * ~factor.lost
    return combine_rows(table, multiply(images, mixing, 1))


class LowRank:
    """The inverse of floor * I + B.T @ B, by Woodbury's identity, for a few sampled rows B.

    They catch the strong directions of correlated columns. The floor is what a row adds to the
    earlier ones: under that level, a sample shows only its own noise.
    """

    def __init__(self, rows: Floats, ridge: float, n_threads: int | None) -> None:
        count, width = rows.shape

        def fill(columns: slice, panel: Array) -> None:
            panel[:, :count] = rows[:, columns].T

        def factor(matrix: Floats) -> Cholesky:
            return Cholesky(matrix, np.zeros(count), PRECISION[np.float64], n_threads)

        self._table, self._unused = DenseTable(rows, n_threads), np.zeros(1 + width)
        products = gram(fill, width, count, np.float64, n_threads)
        pivots = factor(products.copy()).upper.diagonal()[3 * count // 4 : count] ** 2
        self._floor = max(ridge + float(np.median(pivots)), _LEAST_FLOOR * products.trace(), 1e-300)
        products[np.diag_indices(count)] += self._floor
        self._factor = factor(products)

    def solve(self, vector: Floats) -> Floats:
        shares = self._table.sweep(MARGINS, np.concatenate(([0.0], vector)))
        self._factor.solve(shares)
        explained = self._table.sweep(COMBINATION, self._unused, weights=shares)[GRADIENT + 1 :]
        return (vector - explained) / self._floor
