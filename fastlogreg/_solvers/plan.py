"""Which preconditioner to build, from how many rows, and when a new one pays for itself.

Costs are rough CPU cycles worked out from the shape. No clock is read, so every run of a problem
takes the same route.
"""

import math

import numpy as np

from .._data.fields import Fields, find_fields
from .._data.protocol import Data
from .._linalg import PRECISION, gram_row_cycles
from .._types import Floats
from .factored import Factored
from .matrix_free import MatrixFree
from .objective import Objective, Point

Preconditioner = Factored | MatrixFree

# A square matrix is cheap up to the first width. Up to the second, it is a last resort even where
# it outgrows X. Past the third there is none.
_CHEAP_SQUARE, _BEARABLE_SQUARE, _LARGEST_SQUARE = 256, 2048, 8192
# The Python around a pass, and around a Hessian.
_PASS_OVERHEAD, _HESSIAN_OVERHEAD = 60e3, 100e3
# The solver's own work in a step.
_CYCLES_PER_PARAMETER = 30
# Up to this cost, a Hessian at every step beats the general solver's Python.
_SMALL_HESSIAN = 600e3
# A Hessian takes as many rows as cost this many passes, within these limits for each column.
_HESSIAN_PASSES = 1.5
_ROWS_PER_COLUMN = (10, 2000)
# A preconditioner that costs more passes than this is built only once the diagonal proves slow.
DEAR = 60
# A preconditioner serves for a third of a new one's cost in steps, at least. In sparse data rare
# columns soon make any Hessian stale, so it serves for the whole cost, up to this many.
_SPARSE_STEPS = 5
# A fit is hard once its steps have cost as much as a factor, within these limits. Steps would then
# run out before time does, so a factor counts as cheap, and may be this wide.
_HARD_STEPS, _HARD_COST, _HARD_SQUARE = (200, 600), 15, 4096
# A sketch of m rows costs m² / 10n passes to build and 2m / n to apply, and holds m / n of X.
_SKETCH_SQUARE, _SKETCH_SHARE, _LEAST_SKETCH = 40, 12, 8
# Classes share a pass and have a sketch each, which makes sketches dearer.
_CLASS_SKETCH_SQUARE = 12
# Sparser rows show their own rare entries, and nothing that the others share.
_SKETCH_DENSITY = 0.08
# Fields are sought in this many rows, times the loss over a usual column's ridge.
_FIELD_ROWS, _PROBED_COLUMNS = 0.4, 1000
# From this width, float32 products save more than the risk of having to repeat them.
_SINGLE_WIDTH = 96
# float32 serves while every pivot is this many times its rounding error.
_SINGLE_MARGIN = 100


def _size(data: Data) -> int:
    return data.n_outputs * data.n_features


def can_factor(data: Data) -> bool:
    return _size(data) <= max(_BEARABLE_SQUARE, min(math.sqrt(data.n_entries), _LARGEST_SQUARE))


def _is_wide(data: Data) -> bool:
    return data.n_features > max(_CHEAP_SQUARE, data.n_rows)


def _pass_cycles(data: Data) -> float:
    return data.pass_cycles() + _PASS_OVERHEAD + _CYCLES_PER_PARAMETER * _size(data)


def _factor_cycles(width: int) -> float:
    return width**3 / 30 + _HESSIAN_OVERHEAD


def is_small(data: Data) -> bool:
    cycles = data.n_rows * gram_row_cycles(_size(data), False) + _factor_cycles(_size(data))
    return not data.sparse and cycles <= _SMALL_HESSIAN and data.n_rows > data.n_features


def row_space_passes(data: Data) -> float:
    """The cost of solving in the row space; inf where that is no smaller, or too large."""
    if not _is_wide(data) or data.sparse or data.n_rows > _LARGEST_SQUARE:
        return math.inf
    cycles = data.n_features * gram_row_cycles(data.n_rows, False) + _factor_cycles(data.n_rows)
    return cycles / _pass_cycles(data)


def matrix_free(
    objective: Objective, parameters: Floats, fields: Fields | None = None
) -> MatrixFree:
    data = objective.data
    # As many full rows as hold X's entries, which for a dense X is its rows.
    rows = data.n_entries // max(1, data.n_features)
    square = _SKETCH_SQUARE if data.n_outputs == 1 else _CLASS_SKETCH_SQUARE
    rows = min(math.isqrt(square * rows), rows // _SKETCH_SHARE, data.n_features // 2)
    useful = (
        rows >= _LEAST_SKETCH and data.n_entries >= _SKETCH_DENSITY * data.n_rows * data.n_features
    )
    return MatrixFree(objective, parameters, rows if useful else 0, fields)


def _fields(objective: Objective, point: Point) -> Fields | None:
    """A level matters once its rows outweigh its ridge, so a weak ridge takes more rows."""
    data = objective.data
    if not data.sparse:
        return None
    varying = np.flatnonzero(data.features.scale > 0)[1:]
    some = varying[:: 1 + len(varying) // _PROBED_COLUMNS]
    ridges = np.sort(objective.ridges[some] * data.features.scale[some] ** 2)
    if not len(ridges) or not (usual := ridges[len(ridges) // 2]) > 0:
        return None
    return find_fields(data, int(min(data.n_rows, _FIELD_ROWS * point.value / usual)))


class Plan:
    def __init__(self, objective: Objective) -> None:
        self.objective, data = objective, objective.data
        self._single = _size(data) >= _SINGLE_WIDTH
        fewest, most = (count * (1 + _size(data)) for count in _ROWS_PER_COLUMN)
        affordable = _HESSIAN_PASSES * _pass_cycles(data) / self._row_cycles()
        self.n_rows = min(data.n_rows, max(fewest, min(most, int(affordable))))
        self.factors, self._literal = can_factor(data), False
        self._hard = False
        self._fields: list[Fields | None] = []  # sought once

    def _row_cycles(self) -> float:
        return self.objective.data.hessian_row_cycles(self._single)

    @property
    def exact(self) -> bool:
        return 2 * self.n_rows >= self.objective.data.n_rows

    def cost(self) -> float:
        """The passes that the next factor would cost."""
        data = self.objective.data
        rows, choosing = (data.n_rows, 0.5) if self.exact else (self.n_rows, 1.5)
        cycles = rows * self._row_cycles() + _factor_cycles(_size(data))
        return choosing + cycles / _pass_cycles(data)

    def starts_factored(self) -> bool:
        if not self.factors or _is_wide(self.objective.data):
            return False
        return self.cost() <= DEAR / 2 or not self.objective.penalised

    def grow(self, times: float) -> None:
        self.n_rows = int(min(self.objective.data.n_rows, self.n_rows * times))

    def diagonal(self, point: Point) -> MatrixFree:
        self._fields = self._fields or [_fields(self.objective, point)]
        return matrix_free(self.objective, point.parameters, *self._fields)

    def first(self, point: Point) -> Preconditioner:
        if self.starts_factored():
            return self.build(point, None)
        return self.diagonal(point)

    def build(
        self, point: Point, previous: Preconditioner | None, *, damped: bool = False
    ) -> Preconditioner:
        if not self.factors:
            return self.diagonal(point)
        return self.factor(self.objective.data, point, previous, damped=damped)

    def factor(
        self, source: Data, point: Point, previous: Preconditioner | None, *, damped: bool = False
    ) -> Factored:
        """A factor from the rows of `source`, which is the data or a sample of it."""
        scale = previous.row_scale() if previous else source.columns.scale[: source.columns.width]
        hessian = source.hessian(point.parameters, self.n_rows, scale, self._single)
        self._literal |= isinstance(previous, Factored) and previous.needs_literal
        factored = Factored(
            self.objective, hessian, point if damped else None, literal=self._literal
        )
        if hessian.precision > PRECISION[np.float64] and factored.factor.weakest < _SINGLE_MARGIN:
            self._single = False
            return self.factor(source, point, previous, damped=damped)
        return factored

    def note_steps(self, steps: int) -> None:
        """Hear how many steps the fit has taken."""
        fewest, most = _HARD_STEPS
        if steps >= fewest and not self._hard and steps >= min(most, self.cost()):
            self._hard = True
            self.factors |= _size(self.objective.data) <= _HARD_SQUARE

    def pays(self, remaining: float, decrement: float, wanted: float, age: int) -> bool:
        """Whether a new factor would save more than it costs of the `remaining` steps.

        The decrements are relative, and the preconditioner is `age` steps old.
        """
        if not self.factors:
            return False
        cost = min(self.cost(), _HARD_COST) if self._hard else self.cost()
        if remaining < cost + 1:
            return False
        if age < max(cost / 3, min(cost, _SPARSE_STEPS) * self.objective.data.sparse):
            return False
        sampling = 0.0 if self.exact else _size(self.objective.data) / self.n_rows
        fresh_rate = max(sampling, min(0.02, decrement), 1e-12)
        return remaining - max(1.0, steps_needed(fresh_rate, decrement, wanted)) > cost


def steps_needed(rate: float, decrement: float, wanted: float) -> float:
    """The steps that bring the decrement down to `wanted`, if each shrinks it by `rate`."""
    if not 0 < wanted < decrement < math.inf or not rate > 0:
        return 0.0
    return math.log(wanted / decrement) / math.log(min(rate, 0.99))
