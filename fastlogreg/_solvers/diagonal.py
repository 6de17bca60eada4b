"""Precondition with the Hessian's diagonal, for data too wide to factor: nothing here is d x d."""

import math

import numpy as np

from .._data.protocol import LocalCurvature, largest_margin
from .._data.table import Table
from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._kernels.vectors import dot
from .._linalg import PRECISION, Cholesky, gram
from .._types import Array, Floats
from .objective import Objective, Point
from .secants import Secants

# The secants do the work that a factor would, so there are as many as are cheap beside a pass.
_SECANTS = (10, 100)
_ROWS_PER_SECANT = 40
# Past this ratio to the gap, the penalty's bound is out of reach, and Newton's estimate serves.
_MAX_LOOSENESS = 1e8
_ESTIMATE_MARGIN = 4.0
# Conjugate gradients end when the squared residual has fallen this far.
_NEWTON_FORCING, _NULL_FORCING = 1e-8, 1e-22
_MAX_PRODUCTS = 1000
# A squared residual this small beside the objective is the gradient's own rounding.
_NOISE = 1e-21
# Newton's quadratic model holds while no margin moves more than this.
_MAX_MOVE = 0.25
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
            return Cholesky(matrix, self._zeros, PRECISION[np.float64], n_threads)

        self._table, self._unused = Table(rows, n_threads), np.zeros(1 + width)
        self._zeros, self._ones = np.zeros(count), np.ones(count)
        products = gram(fill, width, count, np.float64, n_threads)
        pivots = factor(products.copy()).upper.diagonal()[count // 2 : count] ** 2
        self._floor = max(ridge + float(np.median(pivots)), _LEAST_FLOOR * products.trace(), 1e-300)
        products[np.diag_indices(count)] += self._floor
        self._factor = factor(products)

    def solve(self, vector: Floats) -> Floats:
        shares = self._table.sweep(MARGINS, np.concatenate(([0.0], vector)))
        self._factor.solve(shares, self._zeros, self._ones)
        explained = self._table.sweep(COMBINATION, self._unused, weights=shares)[GRADIENT + 1 :]
        return (vector - explained) / self._floor


class Diagonal:
    sloped = False
    full_rank = False  # unknown
    provable = 1.0

    def __init__(self, objective: Objective, parameters: Floats, sketch_rows: int = 0) -> None:
        self._objective = objective
        self._curvature = objective.data.curvature(parameters)
        moments, scale = self._curvature.moments(True), objective.data.columns.scale
        self._mean, self._varying = moments.mean, scale > 0
        diagonal = moments.mass * moments.variance + objective.ridges
        # A column whose rows have all saturated would get a boundless step.
        least = _LEAST_CURVATURE * moments.mass / np.where(self._varying, scale, 1.0) ** 2
        self._inverse = self._varying / np.maximum(diagonal, np.maximum(least, 1e-300))
        self._root = np.sqrt(self._inverse)
        self._inverse[0] *= objective.data.fit_intercept
        self._low_rank = None
        if sketch_rows:
            rows = objective.data.sketch(parameters, sketch_rows, self._mean, self._root)
            ridge = float(np.mean(objective.ridges * self._inverse))
            self._low_rank = _LowRank(rows, ridge, objective.data.n_threads) if len(rows) else None

    def secants(self) -> Secants:
        fewest, most = _SECANTS
        memory = min(most, max(fewest, self._objective.data.n_rows // _ROWS_PER_SECANT))
        return Secants(len(self._mean), memory, rescale=True)

    def solve(self, gradient: Floats) -> Floats:
        step = (gradient - self._mean * gradient[0]) * self._root
        if self._low_rank:
            step[1:] = self._low_rank.solve(step[1:])
        step *= self._root
        step[0] = gradient[0] * self._inverse[0]
        step[0] -= dot(self._mean, step)
        return step

    def row_scale(self) -> Floats:
        return np.sqrt(self._inverse / (self._inverse[0] or 1.0))

    def _penalty_bound(self, gradient: Floats, mean: Floats) -> float:
        """With the intercept's slope moved into the rest, strong convexity bounds the gap."""
        if not self._objective.ridge > 0:
            return math.inf
        centred = ((gradient - mean * gradient[0]) * self._varying)[1:]
        return dot(centred, centred) / (2 * self._objective.ridge)

    def expected_bound(self, point: Point, decrement: float) -> float:
        bound = self._penalty_bound(point.gradient, self._mean)
        return bound if bound < _MAX_LOOSENESS * decrement else 100 * _ESTIMATE_MARGIN * decrement

    def gap_bound(self, point: Point, decrement: float) -> float:
        """A bound on the gap, or inf: proven from the penalty, or else from a Newton step."""
        data, gradient = self._objective.data, point.gradient
        curvature = data.curvature(point.parameters)
        moments = curvature.moments(False)
        bound = self._penalty_bound(gradient, moments.mean)
        if bound <= _MAX_LOOSENESS * decrement and abs(gradient[0]) <= moments.mass / 2:
            return bound + gradient[0] * gradient[0] / moments.mass
        step, solved = self._conjugate_gradients(
            curvature, gradient, _NEWTON_FORCING, _NOISE * point.value
        )
        if not (solved and largest_margin(data, step) <= _MAX_MOVE):
            return math.inf
        return _ESTIMATE_MARGIN * dot(gradient, step) / 2

    def null_part(self, parameters: Floats) -> Floats:
        """`parameters`, less a vector that has the same margins and no part without curvature."""
        image = self._curvature.product(parameters)
        return parameters - self._conjugate_gradients(self._curvature, image, _NULL_FORCING)[0]

    def _conjugate_gradients(
        self, curvature: LocalCurvature, target: Floats, forcing: float, noise: float = 0.0
    ) -> tuple[Floats, bool]:
        solution, residual = np.zeros_like(target), target.copy()
        direction = self.solve(residual)
        size = dot(residual, direction)
        enough, data = max(forcing * size, noise), self._objective.data
        for _ in range(min(_MAX_PRODUCTS, 2 * min(data.n_rows, data.n_features) + 10)):
            if not size > enough:
                return solution, True
            image = curvature.product(direction) + self._objective.ridges * direction
            if not (bend := dot(direction, image)) > 0:
                break
            solution += size / bend * direction
            residual -= size / bend * image
            preconditioned = self.solve(residual)
            size, before = dot(residual, preconditioned), size
            direction = preconditioned + size / before * direction
        return solution, False
