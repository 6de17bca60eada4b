"""Two classes, or proportions, in memory."""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.elementwise import probabilities
from .._kernels.sweep import (
    CURVATURE,
    CURVED,
    GRADIENT,
    LOSS,
    LOSS_SUM,
    MARGINS,
    PADDING,
    PRODUCT,
    RESIDUALS,
)
from .._kernels.thinning import dual_moves
from .._linalg import PRECISION, gram, gram_row_cycles
from .._types import Array, Floats
from .hessians import around, choose_rows, kept_in
from .in_memory import InMemoryData
from .protocol import Hessian, LocalCurvature, Moments, T, TwoClassData, dual_bound
from .rows import Outcomes
from .selection import combine_rows
from .softmax_table import SoftmaxSweep
from .sparse_table import SparseTable
from .table import NOTHING, part


class BinaryData(InMemoryData):
    def pass_cycles(self) -> float:
        return self.n_rows * (4 + 0.8 * self.table.row_cost)

    def hessian_row_cycles(self, single: bool) -> float:
        cycles = gram_row_cycles(self.n_features, single)
        return (
            min(cycles, self.table.pair_cycles) if isinstance(self.table, SparseTable) else cycles
        )

    def _sweep(self, mode: int, parameters: Floats, rows: slice | None = None) -> Floats:
        """A sweep with these rows' outcomes; margins come bare."""
        if mode == MARGINS:
            return self.table.sweep(mode, parameters, shift=self._kernel_shift, rows=rows)
        given = self.outcomes
        labels = given.labels if mode == LOSS else NOTHING
        return self.table.sweep(
            mode, parameters, labels, given.weights, given.offsets, self._kernel_shift, rows=rows
        )

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        sums = self._sweep(LOSS, parameters)
        self.count_passes(1)
        self._check_first_pass(sums)
        sums /= self.total_weight
        return float(sums[LOSS_SUM]), sums[GRADIENT:]

    def null_model(self) -> tuple[Floats, float | None]:
        parameters, has_offsets = (
            np.zeros(self.features.width),
            self.outcomes.offsets is not NOTHING,
        )
        if not self.fit_intercept:
            return parameters, None if has_offsets else math.log(2)
        negative, positive = self.outcomes.class_totals
        parameters[0] = math.log(positive) - math.log(negative)
        if has_offsets:
            parameters[0] -= self._mean_offset()
            return parameters, None
        loss = positive * math.log1p(negative / positive)
        return parameters, (loss + negative * math.log1p(positive / negative)) / self.total_weight

    def _choose(self, parameters: Floats, n_rows: int, scale: Floats) -> tuple[Array, Floats]:
        rows, weights = choose_rows(
            self, lambda run: self._sweep(CURVATURE, parameters, run), n_rows, scale
        )
        weights /= self.total_weight
        return rows, weights

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        rows, weights = self._choose(parameters, n_rows, scale)
        table, units = self.table, (self.stored_center, self.features.scale[1:])

        def fill(run: slice, panel: Array) -> None:
            table.gather(rows[run], weights[run], *units, panel)

        def dual_gap(parameters: Floats, step: Floats, total_weight: float) -> float:
            def moves(stratum: slice) -> tuple[float, float]:
                kept = kept_in(rows, stratum)
                data, run, at = around(self, stratum, rows[kept] - stratum.start)
                curvatures = data._sweep(CURVATURE, parameters, run)[at]
                return dual_moves(weights[kept], curvatures, data._sweep(MARGINS, step, run)[at])

            divergences, shares = zip(*table.map_strata(moves), strict=True)
            return dual_bound(sum(divergences) * total_weight, max(shares) * total_weight)

        def build(single: bool) -> Hessian:
            dtype = np.float32 if single else np.float64
            by_panels = gram_row_cycles(self.n_features, single)
            if isinstance(table, SparseTable) and table.pair_cycles < by_panels:
                dtype, matrix = np.float64, table.pair_products(rows, weights, *units)
            else:
                matrix = gram(fill, len(rows), self.features.width, dtype, self.n_threads)
            return Hessian(matrix, PRECISION[dtype], len(rows), dual_gap)

        return self._checked_hessian(build, single)

    def sketch(self, parameters: Floats, n_rows: int, center: Floats, scale: Floats) -> Floats:
        rows, weights = self._choose(parameters, n_rows, scale)
        panel = np.empty((len(rows), self.features.width + PADDING))
        if self.sparse:
            self.table.gather(rows, weights, self.stored_center, scale[1:], panel)
            panel[:, 1:-PADDING] -= panel[:, :1] * (center * scale)[1:]
        else:
            self.table.gather(rows, weights, (center + self.shift)[1:], scale[1:], panel)
        return panel[:, 1:-PADDING]

    def _curved(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Each row's curvature, and the sum of the rows times those, from one read."""
        given, out = self.outcomes, np.empty(self.n_rows)
        per_row = NOTHING, given.weights, given.offsets
        sums = self.table.sweep(CURVED, parameters, *per_row, self._kernel_shift, out=out)
        return out, sums[GRADIENT:]

    def curvature_moments(self, parameters: Floats) -> Moments:
        return self._moments_from(*self._curved(parameters), self.fit_intercept)

    def row_residuals(self, parameters: Floats, rows: slice) -> Floats:
        given, out = self.outcomes, np.empty(rows.stop - rows.start)
        per_row = given.labels, given.weights, given.offsets
        self.table.sweep(RESIDUALS, parameters, *per_row, self._kernel_shift, rows=rows, out=out)
        return out

    def residuals(self, points: Floats) -> Floats:
        given, rows = self.outcomes, slice(0, self.n_rows)
        out = SoftmaxSweep(self.table, MARGINS, points, shift=self._kernel_shift).values()
        if given.offsets is not NOTHING:
            out += part(given.offsets, rows)[:, None]
        probabilities(out.ravel(), out.ravel(), False)
        out -= part(given.labels, rows)[:, None]
        out *= 1.0 if given.weights is NOTHING else part(given.weights, rows)[:, None]
        return out / self.total_weight

    def column_slopes(self, residuals: Floats) -> Floats:
        if self.fit_intercept:
            # Centred residuals give what centred columns would.
            weights = part(self.outcomes.weights, slice(0, self.n_rows))
            shares = (1.0 if weights is NOTHING else weights[:, None]) / self.total_weight
            residuals = residuals - residuals.sum(axis=0) * shares
        self.count_passes(1)
        return combine_rows(self.table, residuals)

    def row_curvatures(self, parameters: Floats) -> tuple[Floats, Floats]:
        return self._sweep(CURVATURE, parameters)[None] / self.total_weight, np.empty((1, 0))

    def marginals(self, parameters: Floats) -> list[tuple[TwoClassData, Floats]]:
        return [(self, parameters)]

    def curvature(self, parameters: Floats) -> LocalCurvature:
        curvatures, with_intercept = self._curved(parameters)
        with_intercept /= self.total_weight
        mass = max(float(with_intercept[0]), np.finfo(np.float64).tiny)
        self.count_passes(1)

        def product(vector: Floats) -> Floats:
            if not vector[1:].any():
                return vector[0] * with_intercept
            self.count_passes(1)
            sums = self.table.sweep(PRODUCT, vector, weights=curvatures, shift=self._kernel_shift)
            return sums[GRADIENT:] / self.total_weight

        return LocalCurvature(product, lambda slopes: slopes / mass)

    def map_gains(
        self, function: Callable[[Floats, int], T], parameters: Floats, *, offsets: bool = False
    ) -> list[T]:
        given = self.outcomes

        def run(rows: slice) -> T:
            margins, labels = self._sweep(MARGINS, parameters, rows), given.labels[rows]
            if offsets and given.offsets is not NOTHING:
                margins += given.offsets[rows]
            gains = np.minimum(
                np.where(labels > 0, margins, np.inf), np.where(labels < 1, -margins, np.inf)
            )
            if given.weights is not NOTHING:
                gains[given.weights[rows] == 0] = 0.0
            return function(gains, rows.start)

        return self.table.map_strata(run)

    def gain_gradients(self, contests: Array, parameters: Floats) -> Floats:
        values, labels = self._design_rows(contests)
        against = -np.sign((values * parameters).sum(axis=1))
        return values * np.where(labels == 1, 1, np.where(labels == 0, -1, against))[:, None]

    def restricted(self, kept: Array) -> "BinaryData":
        kept = kept & self._weighted()
        half = max(1, int(np.count_nonzero(kept))) / 2
        return self._with(self.table, Outcomes(self.outcomes.labels, kept, NOTHING, (half, half)))
