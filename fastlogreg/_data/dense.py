"""Rows in one dense array."""

import copy
import math
from collections.abc import Callable

import numpy as np

from .._kernels.sweep import (
    COMBINATION,
    CURVATURE,
    GRADIENT,
    LOSS,
    LOSS_SUM,
    MARGINS,
    PADDING,
    PRODUCT,
)
from .._kernels.vectors import dot
from .._threads import map_slices
from .._types import Array, Floats, PerRow
from .columns import describe_columns, out_of_range
from .dense_hessian import choose_rows, sampled_hessian
from .dense_rows import factor_row_space, sample_rows
from .protocol import Columns, Hessian, LocalCurvature, Moments, RowSpace, T
from .rows import Computed, Outcomes
from .table import NOTHING, Table, padded, part

# Up to this many spreads from zero, centring after the sums loses only a few bits. Further out,
# the kernel subtracts the centre from each value as it reads it.
_FAR_FROM_ZERO = 64
_VECTOR_STEP = 2**16


class DenseData:
    """Solvers see X less `shift`, so their intercept differs from the caller's by shift @ coef."""

    def __init__(
        self, X: Array, outcomes: Outcomes, fit_intercept: bool, n_threads: int | None
    ) -> None:
        self.fit_intercept, self.n_threads = fit_intercept, n_threads
        self._hold(X, outcomes)
        self._whole = self.table
        # Shared with samples, like the description of the columns.
        self._rows_read = [0]
        self.columns: Columns = describe_columns(self.table, outcomes.weights, fit_intercept)
        self.stored_center = self.columns.center[1:].copy()
        self.shift = np.zeros(1 + self.n_features)
        self._kernel_shift = None
        if np.abs(self.columns.center * self.columns.scale).max() > _FAR_FROM_ZERO:
            self.shift, self.columns.center = self.columns.center, self.shift
            self._kernel_shift = padded(self.stored_center)

    def _hold(self, X: Array, outcomes: Outcomes) -> None:
        self.table, self.outcomes = Table(X, self.n_threads), outcomes
        self.n_rows, self.n_features = X.shape
        self.total_weight = sum(outcomes.class_totals)
        self._known_finite = False

    def _with(self, X: Array, outcomes: Outcomes) -> "DenseData":
        other = copy.copy(self)
        other._hold(X, outcomes)
        return other

    @property
    def rows_read(self) -> int:
        return self._rows_read[0]

    def count_passes(self, passes: int) -> None:
        self._rows_read[0] += passes * self.n_rows

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        X, given, rows = self.table.X, self.outcomes, slice(0, self.n_rows)
        X = np.ascontiguousarray(
            X if self._kernel_shift is None else X - self.shift[1:], np.float64
        )
        return X, part(given.labels, rows), part(given.weights, rows), part(given.offsets, rows)

    def sweep(self, mode: int, parameters: Floats, rows: slice | None = None) -> Floats:
        """A sweep with these rows' outcomes; margins come bare."""
        if mode == MARGINS:
            return self.table.sweep(mode, parameters, shift=self._kernel_shift, rows=rows)
        given = self.outcomes
        labels = given.labels if mode == LOSS else NOTHING
        return self.table.sweep(
            mode, parameters, labels, given.weights, given.offsets, self._kernel_shift, rows=rows
        )

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        sums = self.sweep(LOSS, parameters)
        self.count_passes(1)
        if not self._known_finite and not np.isfinite(sums).all():
            self._whole.require_finite()
        self._known_finite = True
        sums /= self.total_weight
        return float(sums[LOSS_SUM]), sums[GRADIENT:]

    def null_model(self) -> tuple[Floats, float | None]:
        parameters, offsets = np.zeros(1 + self.n_features), self.outcomes.offsets
        if not self.fit_intercept:
            return parameters, math.log(2) if offsets is NOTHING else None
        negative, positive = self.outcomes.class_totals
        parameters[0] = math.log(positive) - math.log(negative)
        if offsets is NOTHING:
            loss = positive * math.log1p(negative / positive)
            loss += negative * math.log1p(positive / negative)
            return parameters, loss / self.total_weight

        def weighted_sum(rows: slice) -> float:
            values, weights = part(offsets, rows), part(self.outcomes.weights, rows)
            return float(values.sum()) if weights is NOTHING else dot(values, weights)

        sums = map_slices(weighted_sum, self.n_rows, _VECTOR_STEP, self.n_threads)
        parameters[0] -= sum(sums) / self.total_weight
        return parameters, None

    def _moments(self, weights: PerRow, with_variance: bool) -> Moments:
        unused = np.zeros(1 + self.n_features)
        sums = self.table.sweep(COMBINATION, unused, weights=weights, shift=self._kernel_shift)
        mass = max(float(sums[GRADIENT]), np.finfo(np.float64).tiny)
        mean = sums[GRADIENT:] / mass if self.fit_intercept else np.zeros_like(unused)
        mean[0] = 0.0
        variance = unused
        if with_variance:
            roots = (
                weights if weights is NOTHING else Computed(lambda at: np.sqrt(part(weights, at)))
            )
            center = padded((mean + self.shift)[1:])
            sums = self.table.sweep(COMBINATION, unused, weights=roots, shift=center, squared=True)
            variance = np.where(self.columns.scale > 0, sums[GRADIENT:] / mass, 0.0)
            variance[0] = 1.0
            if not (finite := np.isfinite(variance)).all():
                self._whole.require_finite()
                raise out_of_range(int(np.argmin(finite)) - 1)
        return Moments(mass / self.total_weight, mean, variance)

    def moments(self) -> Moments:
        return self._moments(self.outcomes.weights, True)

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        hessian = sampled_hessian(self, parameters, n_rows, scale, single)
        if math.isfinite(np.maximum.reduce(hessian.matrix.diagonal())):
            return hessian
        if single:
            return self.hessian(parameters, n_rows, scale, False)
        self._whole.require_finite()
        raise out_of_range(int(np.argmin(np.isfinite(hessian.matrix.diagonal()))) - 1)

    def sketch(self, parameters: Floats, n_rows: int, center: Floats, scale: Floats) -> Floats:
        rows, weights = choose_rows(self, parameters, n_rows, scale)
        panel = np.empty((len(rows), 1 + self.n_features + PADDING))
        weights /= self.total_weight
        self.table.gather(rows, weights, (center + self.shift)[1:], scale[1:], panel)
        return panel[:, 1:-PADDING]

    def curvature(self, parameters: Floats) -> LocalCurvature:
        curvatures = self.sweep(CURVATURE, parameters)

        def product(vector: Floats) -> Floats:
            self.count_passes(1)
            sums = self.table.sweep(PRODUCT, vector, weights=curvatures, shift=self._kernel_shift)
            return sums[GRADIENT:] / self.total_weight

        return LocalCurvature(product, lambda variances: self._moments(curvatures, variances))

    def sample(self, least_rows: int) -> "DenseData | None":
        sampled = sample_rows(self.table, self.outcomes, least_rows)
        return sampled and self._with(*sampled)

    def row_space(self, ridge: float) -> RowSpace:
        Z, expand_coef = factor_row_space(
            self.table,
            self.outcomes.weights,
            self.stored_center,
            self.columns.scale[1:],
            ridge * self.n_rows,
        )
        self.count_passes(2)
        reduced = DenseData(Z, self.outcomes, self.fit_intercept, self.n_threads)

        def expand(small: Floats) -> Floats:
            parameters = np.concatenate(([0.0], expand_coef(small[1:])))
            parameters[0] = (
                small[0] - dot(reduced.shift, small) - dot(self.columns.center, parameters)
            )
            return parameters

        return RowSpace(reduced, expand)

    def map_gains(
        self, function: Callable[[Floats, int], T], parameters: Floats, *, offsets: bool = False
    ) -> list[T]:
        given = self.outcomes

        def run(rows: slice) -> T:
            margins, labels = self.sweep(MARGINS, parameters, rows), given.labels[rows]
            if offsets and given.offsets is not NOTHING:
                margins += given.offsets[rows]
            gains = np.minimum(
                np.where(labels > 0, margins, np.inf), np.where(labels < 1, -margins, np.inf)
            )
            if given.weights is not NOTHING:
                gains[given.weights[rows] == 0] = 0.0
            return function(gains, rows.start)

        return self.table.map_strata(run)

    def gain_gradients(self, rows: Array, parameters: Floats) -> Floats:
        values = np.column_stack((np.ones(len(rows)), self.table.X[rows])) - self.shift
        labels = np.array([self.outcomes.labels[row : row + 1][0] for row in rows])
        against = -np.sign((values * parameters).sum(axis=1))
        return values * np.where(labels == 1, 1, np.where(labels == 0, -1, against))[:, None]

    def restricted(self, kept: Array) -> "DenseData":
        given = self.outcomes
        if given.weights is not NOTHING:
            weighted = map_slices(
                lambda rows: given.weights[rows] > 0, self.n_rows, _VECTOR_STEP, self.n_threads
            )
            kept = kept & np.concatenate(weighted)
        half = max(1, int(np.count_nonzero(kept))) / 2
        return self._with(self.table.X, Outcomes(given.labels, kept, NOTHING, (half, half)))
