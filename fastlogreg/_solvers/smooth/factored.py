"""Precondition with the Cholesky factor of a Hessian, which makes the columns' units irrelevant."""

import math

import numpy as np

from ..._data.protocol import Hessian, largest_margin
from ..._kernels.vectors import dot, in_units
from ..._linalg import Cholesky
from ..._types import Floats
from ..objective import Objective, Point
from ..secants import Secants

_SECANTS = 12
_PROVABLE = 1e-4
# How much further the decrement has to fall after a Newton step has proved too long for the bound.
_OVERREACH = 300
# Rounding adds to a margin at most this many times a typical value's, which allows for long tails.
_ROUNDING_REACH, _LEAST_NOISE = 300, 1e-10
# The rounding error of a gradient's sum: at most, and at least.
_SUM_NOISE, _LEAST_SUM_NOISE = 1e-14, 1e-16
# Lost directions are measured one by one, up to this many, and may move a margin this far.
_MAX_MEASURED, _MAX_MOVE = 200, 0.5
# When damped, no column alone moves a typical row's margin by more than this in one step.
_TRUSTED_MOVE = 8.0
# A ridge is capped here, in scaled columns, so that its products stay finite.
_STIFFEST = 1e250


class Factored:
    def __init__(
        self,
        objective: Objective,
        hessian: Hessian,
        damp_at: Point | None = None,
        *,
        literal: bool = False,
    ):
        """`damp_at` bounds the step from that point in columns that have lost their curvature.

        Columns that differ by their storage's rounding alone count as collinear, unless `literal`.
        """
        data = objective.data
        self._objective, self.hessian = objective, hessian
        self._center, self._scale, self._width = (
            data.columns.center,
            data.columns.scale,
            data.columns.width,
        )
        units = self._center, self._scale, self._width
        size, matrix = len(self._scale), hessian.matrix
        diagonal = matrix.ravel()[:: len(matrix) + 1][:size]
        if not data.fit_intercept:
            masses = diagonal[:: self._width].copy()
            matrix[: size : self._width] = matrix[:, : size : self._width] = 0.0
            diagonal[:: self._width] = masses
        diagonal += np.minimum(objective.ridges * self._scale * self._scale, _STIFFEST)
        diagonal[self._scale == 0] = 1.0
        self._damped = False
        if damp_at is not None:
            in_units(*units, True, slopes := damp_at.gradient.copy())
            least = np.abs(slopes) / _TRUSTED_MOVE
            self._damped = bool((least > diagonal).any())
            np.maximum(diagonal, least, out=diagonal)
        self.literal = literal
        noise = np.full(size, _LEAST_SUM_NOISE) if literal else data.columns.noise + _SUM_NOISE
        self.factor = Cholesky(matrix, noise, hessian.precision, data.n_threads, units)
        # How far the bound on the gap is expected to exceed the gap.
        self._looseness = data.n_rows / max(1, hessian.n_rows)
        # The relative gap from which a Newton step is short enough for the bound to hold.
        self.provable = _PROVABLE / self._looseness
        self.needs_literal = self.trusts_lost = self._overreached = False
        # Whether the last vector solved had a real part where the curvature is unknown.
        self.sloped = False

    def secants(self) -> Secants:
        return Secants(len(self._scale), _SECANTS, rescale=False)

    def solve(self, gradient: Floats) -> Floats:
        step = gradient.copy()
        self.sloped = self.factor.solve(step)
        return self._objective.data.columns.level(step)

    @property
    def full_rank(self) -> bool:
        return not self.factor.lost.any()

    def row_scale(self) -> Floats:
        """Column scales under which a row's squared length approximates its leverage."""
        diagonal = self.factor.diagonal.reshape(-1, self._width).sum(axis=0)
        mass = max(diagonal[0], 1e-200)
        return self._scale[: self._width] / np.sqrt(np.maximum(diagonal / mass, 1e-12))

    def expected_bound(self, point: Point, decrement: float, allowed: float) -> float:
        return decrement / 2 * self._looseness

    def gap_bound(self, point: Point, decrement: float) -> float:
        """A proven bound on the gap over all rows, or inf."""
        step = self.solve(point.gradient)
        if self.sloped or self._damped:
            return math.inf
        objective = self._objective
        gap, uneven = 0.0, self._scale * (1 + np.sqrt(np.arange(len(step))) % 1)
        if not (self.full_rank or self.trusts_lost) and self._reach(self.null_part(uneven)):
            # Not collinear columns, then: uneven curvature has hidden a direction.
            self.needs_literal = True
            gap = self._gap_along_lost(point) if self.literal else math.inf
            if gap == math.inf:
                return gap
        gap += self.hessian.dual_gap(point.parameters, step, objective.data.total_weight)
        gap += dot(objective.ridges * step, step) / 2
        if gap < math.inf and decrement > 0:
            self._looseness = max(self._looseness, 2 * gap / decrement)
        elif objective.penalised and not self._overreached:
            # An optimum exists, so shorter steps will bring the rows that moved too far in line.
            self._looseness, self._overreached = self._looseness * _OVERREACH, True
        return gap

    def _reach(self, direction: Floats) -> float:
        """The most that the direction moves a margin, or zero if rounding explains that."""
        data = self._objective.data
        deviations = np.abs(direction) / np.where(self._scale > 0, self._scale, 1.0)
        rounding = _ROUNDING_REACH * dot(deviations, data.columns.noise + _LEAST_NOISE)
        return 0.0 if (reach := largest_margin(data, direction)) <= rounding else reach

    def _gap_along_lost(self, point: Point) -> float:
        """A product with the Hessian resolves curvature that the matrix itself cannot."""
        if len(basis := self.null_basis()) > _MAX_MEASURED:
            return math.inf
        objective, gap = self._objective, 0.0
        curvature = objective.data.curvature(point.parameters)
        for direction in basis:
            if (slope := abs(dot(point.gradient, direction))) and (reach := self._reach(direction)):
                bend = dot(curvature.product(direction) + objective.ridges * direction, direction)
                if not slope * reach <= _MAX_MOVE * bend:
                    return math.inf
                gap += slope * slope / bend
        return gap

    def null_basis(self) -> Floats:
        """A row for each direction without curvature: one typical deviation of its lost column."""
        lost = np.flatnonzero(self.factor.lost)
        basis = np.zeros((len(lost), len(self._scale)))
        for direction, column in zip(basis, lost, strict=True):
            direction[column] = self.factor.upper[column, column]
            self.factor.solve_upper(direction)
        return basis

    def null_part(self, parameters: Floats) -> Floats:
        """The direction without curvature that agrees with `parameters` in the lost columns."""
        lost = self.factor.lost
        direction = np.zeros_like(parameters)
        direction[lost] = parameters[lost] / self._scale[lost]
        shifts = (self._center * parameters).reshape(-1, self._width).sum(axis=1)
        direction[:: self._width] += shifts * lost[:: self._width]
        direction *= self.factor.upper.diagonal()[: len(lost)]
        self.factor.solve_upper(direction)
        return direction
