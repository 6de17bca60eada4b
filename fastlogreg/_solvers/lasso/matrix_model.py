"""A quadratic model of the loss from a Hessian matrix, which each step then corrects."""

import numpy as np

from ..._data.protocol import Data
from ..._kernels.active_set import (
    ON_FACE,
    SPARE_COLUMNS,
    WORK_ROWS,
    add_image,
    least_pivot,
    minimise_quadratic,
    secant_update,
    symmetrise,
)
from ..._kernels.vectors import in_units, move_intercepts
from ..._linalg import PRECISION, Cholesky, padded_widths
from ..._types import Array, Floats
from ..objective import Point
from ..smooth.costs import SINGLE_WIDTH
from .penalty import Penalty

# A Hessian takes as many rows as cost this many passes, in a fit and along a path, within these
# limits for each parameter.
_HESSIAN_PASSES, _ROWS_PER_PARAMETER = (2.0, 4.0), (12, 600)
# The Python around a step, and around a Hessian, in cycles; and a step's work on a matrix entry.
_STEP_OVERHEAD, _HESSIAN_OVERHEAD, _CYCLES_PER_ENTRY = 200e3, 500e3, 3
# The diagonal grows by this many times its rounding error, so that collinear columns have a factor.
# float32 serves while every pivot is this many times larger again.
DAMPING, _SINGLE_MARGIN = 30, 30
# No column alone moves a typical row's margin by more than this in one step.
_TRUSTED_MOVE = 8.0
# A step that finds its curvature off by more than this has left the model's reach.
_LEAST_RATIO = 0.1
_COLD_SWEEPS = 8
# Up to this size a face is factored a parameter at a time. A blocked factor of a larger one costs
# as much as changing this share of it.
_SMALL_FACE, _FACTOR_SHARE = 200, 1 / 12
_MAX_ROUNDS = 12


class MatrixModel:
    """It works in centred columns, which changes the meaning of the intercepts alone."""

    def __init__(self, data: Data, *, lasting: bool = False) -> None:
        self._data, size = data, len(data.columns.scale)
        self._units = data.columns.center, np.ones(size), data.columns.width
        self._single = size >= SINGLE_WIDTH
        cycles = _HESSIAN_PASSES[lasting] * data.pass_cycles()
        affordable = cycles / data.hessian_row_cycles(self._single)
        fewest, most = (count * size for count in _ROWS_PER_PARAMETER)
        self._n_rows = min(data.n_rows, max(fewest, min(most, int(affordable))))
        self._row_scale = data.features.scale
        if data.sparse and 2 * self._n_rows < data.n_rows:
            # Thinning must favour the rows of rare columns, which their scales do not show.
            self._row_scale = self._leverage_scale(data.moments().variance * self._row_scale**2)
        self._factor, self._order = (
            np.zeros((size, size + SPARE_COLUMNS | 1)),
            np.empty(size, np.int64),
        )
        self._matrix, self._work = np.empty((size, size)), np.zeros((WORK_ROWS, size))
        # The face to factor before the next solve, if the factor is void.
        self._face: Array | None = None

    def _leverage_scale(self, scaled_variance: Floats) -> Floats:
        return self._data.features.scale / np.sqrt(np.maximum(scaled_variance, 1e-12))

    @property
    def cost(self) -> float:
        """The steps that take as long as a new Hessian."""
        data, size = self._data, len(self._order)
        exact = 2 * self._n_rows >= data.n_rows
        rows, passes = (data.n_rows, 0.5) if exact else (self._n_rows, 1.5)
        cycles = rows * data.hessian_row_cycles(self._single) + passes * data.pass_cycles()
        step = data.pass_cycles() + _CYCLES_PER_ENTRY * size**2 + _STEP_OVERHEAD
        return (cycles + size**2 * (size / 40 + 10) + _HESSIAN_OVERHEAD) / step

    def refine(self) -> None:
        self._n_rows = min(self._data.n_rows, 3 * self._n_rows)

    def build(self, point: Point, penalty: Penalty) -> None:
        data, size = self._data, len(self._order)
        hessian = data.hessian(point.parameters, self._n_rows, self._row_scale, self._single)
        scale, scaled = data.columns.scale, hessian.matrix.diagonal()[:size]
        spreads = 1 / np.where(scale > 0, scale, 1.0)
        symmetrise(hessian.matrix, spreads, self._matrix)
        if data.n_outputs > 1:
            self._free_the_gauge((penalty.penalised | ~penalty.unbounded)[: penalty.width])
        floor = DAMPING * hessian.precision * np.maximum(scaled, 1e-6 * scaled[0] + 1e-300)
        self._damping, diagonal = floor * spreads * spreads, self._matrix.ravel()[:: size + 1]
        trusted = penalty.excess(point, data.features.center) * spreads[: penalty.width]
        by_class = (diagonal + self._damping).reshape(data.n_outputs, -1)
        diagonal[:] = np.maximum(by_class, trusted / _TRUSTED_MOVE).ravel()

        summed = (scaled + floor).reshape(data.n_outputs, -1).sum(axis=0)
        self.mass, self._row_scale = diagonal[0], self._leverage_scale(summed / summed[0])
        self._l2, self._count = penalty.l2, 0
        # The Hessian is `_size` times the matrix: along a path, curvature falls with the loss.
        self._loss, self._size = max(point.value, 1e-300), 1.0
        self._face = np.flatnonzero(point.parameters)
        self._work[ON_FACE] = 0.0

    def _free_the_gauge(self, columns: Array) -> None:
        """Take out the curvature that `hessian` adds where all classes move together.

        The loss is level that way, but the penalties and bounds of these columns are not.
        """
        classes, at = self._data.n_outputs, np.flatnonzero(columns)
        blocks = self._matrix.reshape(classes, len(columns), classes, len(columns))
        own = blocks[:, at, :, at]
        blocks[:, at, :, at] = own - own.mean(axis=(1, 2), keepdims=True)

    def _factor_face(self, face: Array, ridges: Floats) -> None:
        self._work[ON_FACE], self._count = 0.0, 0
        if (count := len(face)) <= _SMALL_FACE:
            return
        block = np.zeros((padded_widths(count, np.float64)[0],) * 2)
        block[:count, :count] = self._matrix.take(face, 0).take(face, 1)
        block.ravel()[:: len(block) + 1][:count] += ridges[face]
        upper = Cholesky(block, np.zeros(count), PRECISION[np.float64] / 100, self._data.n_threads)
        self._factor[:count, :count] = upper.upper[:count, :count]
        self._order[:count], self._work[ON_FACE, face], self._count = face, 1.0, count

    def _centred_step(self, old: Floats, new: Floats) -> Floats:
        (center, _, width), step = self._units, new - old
        move_intercepts(center, width, 1.0, old, new, step)
        return step

    def minimise(
        self, point: Point, penalty: Penalty, enough: float, anchor: Point | None
    ) -> tuple[Floats, float]:
        """The minimum of the model plus the penalty, and its gain over the point.

        The model's gradient is exact at any `anchor`, or else at the point.
        """
        if anchor:
            self._size = max(point.value / self._loss, _LEAST_RATIO)
        penalty = penalty.at(penalty.l1 / self._size, penalty.l2 / self._size)
        start = point.parameters
        values, slopes = start.copy(), (anchor or point).gradient / self._size
        in_units(*self._units, True, slopes)
        if anchor:
            add_image(self._matrix, self._centred_step(anchor.parameters, start), slopes)
        if penalty.l2:
            slopes += penalty.ridges * start
        if penalty.l2 != self._l2:
            self._l2, self._face = penalty.l2, np.flatnonzero(start)

        def run(sweeps: int, changes: int) -> tuple[int, bool, float]:
            problem = self._matrix, penalty.terms, penalty.l1, penalty.l2
            state = self._factor, self._order, self._count
            return minimise_quadratic(*problem, *state, sweeps, changes, self._work, values, slopes)

        gain = 0.0
        # With no face to go by, coordinate descent finds one far more cheaply.
        sweeps = _COLD_SWEEPS * (self._face is not None and len(self._face) <= self._data.n_outputs)
        for turn in range(_MAX_ROUNDS):
            if self._face is not None:
                self._factor_face(self._face, penalty.ridges)
            changes = int((_FACTOR_SHARE * self._count or _SMALL_FACE) + 32) << turn
            self._count, done, more = run(sweeps, changes)
            gain, self._face = gain + more, None
            if done or not gain < np.inf:
                break
            # No changes are allowed in this call, so it only sweeps.
            gain += run(_COLD_SWEEPS, -1)[2]
            self._face, sweeps = np.flatnonzero(self._work[ON_FACE]), 0
        self._data.columns.uncenter(values, start)
        return values, gain * self._size if done else np.inf

    def resolves(self, gain: float) -> bool:
        """Whether the last minimum can be trusted. If not, the next Hessian is more precise."""
        if self._single:
            pivots = least_pivot(self._factor, self._order[: self._count], self._damping)
            self._single = gain < np.inf and pivots > _SINGLE_MARGIN
            return self._single
        return True

    def learn(self, old: Point, new: Point) -> bool:
        """Correct the matrix by a step. Returns whether it still describes the loss."""
        step = self._centred_step(old.parameters, new.parameters)
        in_units(*self._units, True, change := (new.gradient - old.gradient) / self._size)
        change += self._damping * step
        state = self._matrix, self._factor, self._order, self._count, self._work
        ratio, holds = secant_update(*state, step, change, _LEAST_RATIO)
        if not holds:
            self._face = np.flatnonzero(new.parameters)
        return _LEAST_RATIO < ratio < 1 / _LEAST_RATIO
