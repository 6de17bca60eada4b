"""Precondition with the Hessian's diagonal and a few of its rows: nothing here is d x d."""

import numpy as np

from .._data.dense_table import DenseTable
from .._data.protocol import TwoClassData
from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._kernels.vectors import in_units
from .._linalg import PRECISION, Cholesky, gram
from .._types import Array, Floats

_LEAST_CURVATURE = 1e-12
# Woodbury's identity subtracts, so it loses as many digits as the floor is small.
_LEAST_FLOOR = 1e-9


class _LowRank:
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
        pivots = factor(products.copy()).upper.diagonal()[count // 2 : count] ** 2
        self._floor = max(ridge + float(np.median(pivots)), _LEAST_FLOOR * products.trace(), 1e-300)
        products[np.diag_indices(count)] += self._floor
        self._factor = factor(products)

    def solve(self, vector: Floats) -> Floats:
        shares = self._table.sweep(MARGINS, np.concatenate(([0.0], vector)))
        self._factor.solve(shares)
        explained = self._table.sweep(COMBINATION, self._unused, weights=shares)[GRADIENT + 1 :]
        return (vector - explained) / self._floor


class Diagonal:
    def __init__(
        self, data: TwoClassData, parameters: Floats, ridges: Floats, sketch_rows: int
    ) -> None:
        moments, scale = data.curvature_moments(parameters), data.columns.scale
        self.center, varying = moments.mean, scale > 0
        # A column whose rows have all saturated would get a boundless step, with no penalty.
        least = _LEAST_CURVATURE * (ridges == 0) * moments.mass / np.where(varying, scale, 1.0) ** 2
        diagonal = np.maximum(moments.mass * moments.variance + ridges, np.maximum(least, 1e-300))
        self._root = varying / np.sqrt(diagonal)
        self._mass, self._low_rank = max(moments.mass, 1e-300), None
        self._root[0] = self._mass**-0.5
        if sketch_rows and len(
            rows := data.sketch(parameters, sketch_rows, self.center, self._root)
        ):
            share = float(np.mean(ridges[1:] * self._root[1:] ** 2))
            self._low_rank = _LowRank(rows, share, data.n_threads)

    def solve(self, gradient: Floats) -> Floats:
        step = gradient.copy()
        in_units(self.center, self._root, len(step), True, step)
        if self._low_rank:
            step[1:] = self._low_rank.solve(step[1:])
        step[0] /= self._mass
        in_units(self.center, self._root, len(step), False, step)
        return step

    def row_scale(self) -> Floats:
        return self._root / self._root[0]
