"""Stand-ins for one class's own block of the Hessian. Two classes have one block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._data.fields import Fields
from ..._data.low_rank import LowRank, condensed
from ..._data.protocol import TwoClassData
from ..._kernels.vectors import in_units
from ..._linalg import PRECISION, Cholesky
from ..._types import Array, Floats
from ..objective import Objective
from .factored import Factored

_LEAST_CURVATURE = 1e-12
# A field's least curvature, against the intercept's. It keeps rounding out of the steps.
_LEAST_FIELD = 1e-10
# The elements swept for each parameter in a solve with the diagonal.
_DIAGONAL_WORK = 2


@dataclass(frozen=True, slots=True)
class Sketch:
    """How many rows to sample, and how many combinations to keep in their place, if any."""

    n_rows: int
    rank: int | None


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
    """The diagonal in centred columns, corrected by a sketch and by fields. Nothing is d x d."""

    def __init__(
        self,
        data: TwoClassData,
        parameters: Floats,
        ridges: Floats,
        fields: Fields | None = None,
        sketch: Sketch | None = None,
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
        self._low_rank: LowRank | None = None
        self.solve_work = _DIAGONAL_WORK * len(scale)
        if sketch and len(rows := data.sketch(parameters, sketch.n_rows, self.center, self._root)):
            if sketch.rank and len(rows) > sketch.rank:
                rows = condensed(rows, sketch.rank, data.n_threads)
            share = float(np.mean(ridges[1:] * self._root[1:] ** 2))
            self._low_rank = LowRank(rows, share, data.n_threads)
            self.solve_work += 2 * rows.size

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


class Square:
    """The block's own factor, for classes that are too many to factor together."""

    def __init__(
        self, data: TwoClassData, parameters: Floats, ridges: Floats, n_rows: int, single: bool
    ) -> None:
        columns = data.columns
        hessian = data.hessian(parameters, n_rows, columns.scale, single)
        factored = Factored(Objective(data, ridges), hessian)
        self.solve, self.row_scale = factored.factor.solve, factored.row_scale
        self.solve_work = columns.width**2
        # The factor's first row regresses each column on the intercept.
        first = factored.factor.upper[0, : columns.width]
        self.center = columns.center + first / first[0] / np.where(columns.scale, columns.scale, 1)
        self.center[0] = 0.0


# From a two-class problem, a point of it and the ridges.
BlockMaker = Callable[[TwoClassData, Floats, Floats], Diagonal | Square]
