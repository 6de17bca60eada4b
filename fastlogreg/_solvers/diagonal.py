"""Precondition with the Hessian's diagonal and a few of its rows: nothing here is d x d."""

import numpy as np

from .._data.dense_table import DenseTable
from .._data.fields import Fields
from .._data.protocol import TwoClassData
from .._data.table import NOTHING
from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._kernels.vectors import in_units
from .._linalg import PRECISION, Cholesky, gram
from .._types import Array, Floats

_LEAST_CURVATURE = 1e-12
# Woodbury's identity subtracts, so it loses as many digits as the floor is small.
_LEAST_FLOOR = 1e-9
# A field's least curvature, against the intercept's. It keeps rounding out of the steps.
_LEAST_FIELD = 1e-10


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


class _FieldMoves:
    """Newton's step among the directions that move all levels of a one-hot field alike."""

    def __init__(self, fields: Fields, mass: float, ridges: Floats, root: Floats) -> None:
        self._fields, self._shape = fields, fields.factors / root[fields.members]
        matrix, count = mass * fields.covariance, fields.count
        stiffness = self._sums(ridges[fields.members] * fields.factors**2)
        matrix[np.diag_indices(count)] += stiffness + _LEAST_FIELD * mass
        self._factor = Cholesky(matrix, np.zeros(count), PRECISION[np.float64], 1)

    def _sums(self, values: Floats) -> Array:
        return np.bincount(self._fields.field_of, values, self._fields.count)

    def solve(self, vector: Floats) -> tuple[Array, Floats]:
        """The parameters that move, and how far."""
        moves = self._sums(vector[self._fields.members] * self._shape)
        self._factor.solve(moves)
        return self._fields.members, moves[self._fields.field_of] * self._shape


class Diagonal:
    def __init__(
        self,
        data: TwoClassData,
        parameters: Floats,
        ridges: Floats,
        sketch_rows: int,
        fields: Fields | None,
    ) -> None:
        moments, scale = data.curvature_moments(parameters), data.columns.scale
        self.center, varying = moments.mean, scale > 0
        # A column whose rows have all saturated would get a boundless step, with no penalty.
        least = _LEAST_CURVATURE * (ridges == 0) * moments.mass / np.where(varying, scale, 1.0) ** 2
        diagonal = np.maximum(moments.mass * moments.variance + ridges, np.maximum(least, 1e-300))
        self._root = varying / np.sqrt(diagonal)
        self._mass = max(moments.mass, 1e-300)
        self._root[0] = self._mass**-0.5
        self._fields = fields and _FieldMoves(fields, self._mass, ridges, self._root)
        self._ridges = ridges
        self._low_rank: _LowRank | None = None
        self._sketch = (
            data.sketch(parameters, sketch_rows, self.center, self._root)
            if sketch_rows
            else NOTHING
        )

    def factor(self, n_threads: int | None) -> None:
        """Finish the work that needs no data. Solves use as many threads."""
        if len(self._sketch):
            share = float(np.mean(self._ridges[1:] * self._root[1:] ** 2))
            self._low_rank = _LowRank(self._sketch, share, n_threads)

    def solve(self, step: Floats) -> None:
        """Overwrite a gradient with its step."""
        in_units(self.center, self._root, len(step), True, step)
        together = self._fields and self._fields.solve(step)
        if self._low_rank:
            step[1:] = self._low_rank.solve(step[1:])
        if together:
            step[together[0]] += together[1]
        step[0] /= self._mass
        in_units(self.center, self._root, len(step), False, step)

    def row_scale(self) -> Floats:
        return self._root / self._root[0]
