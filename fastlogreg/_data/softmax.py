"""Three or more classes in memory.

Adding one vector to every class's parameters changes no probability. Solvers stay where the
classes sum to zero, which is where a penalised optimum lies.
"""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.class_pairs import from_pair_products
from .._kernels.softmax import PROBABILITIES
from .._kernels.sweep import CURVATURE, LOSS, LOSS_SUM, MARGINS, PADDING, PRODUCT
from .._linalg import PRECISION, Cholesky, gram, gram_row_cycles
from .._types import Array, Floats, PerRow
from .binary import BinaryData
from .hessians import around, choose_rows, kept_in
from .in_memory import InMemoryData
from .protocol import Hessian, LocalCurvature, T, TwoClassData, dual_bound
from .rows import Computed, Outcomes
from .softmax_table import SoftmaxSweep
from .table import NOTHING, part

# Smaller probabilities would make float32 products subnormal, which is slow on many CPUs.
_LEAST_SINGLE = 1e-14


def solve_intercept_block(matrix: Floats, slopes: Floats, n_threads: int | None) -> Floats:
    """Solve with an `intercept_block`, which this overwrites."""
    factor = Cholesky(matrix, np.zeros(len(slopes)), PRECISION[np.float64], n_threads)
    step = slopes.copy()
    return step * math.inf if factor.solve(step) else step


class SoftmaxData(InMemoryData):
    def pass_cycles(self) -> float:
        return self.n_rows * (60 + self.n_outputs * (6 + 0.3 * self.table.row_cost))

    def hessian_row_cycles(self, single: bool) -> float:
        return gram_row_cycles(len(self.columns.scale), single) + 40 * self.n_outputs

    def _sweep(
        self, mode: int, parameters: Floats, weights: PerRow = NOTHING, *, bare: bool = False
    ) -> SoftmaxSweep:
        given, by_class = self.outcomes, parameters.reshape(self.n_outputs, -1)
        labels, offsets = given.labels if mode == LOSS else NOTHING, given.offsets
        offsets = NOTHING if bare else offsets
        return SoftmaxSweep(
            self.table, mode, by_class, labels, weights, offsets, self._kernel_shift
        )

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        totals, gradient = self._sweep(LOSS, parameters, self.outcomes.weights).sums()
        self.count_passes(1)
        self._check_first_pass(gradient)
        gradient /= self.total_weight
        return float(totals[LOSS_SUM]) / self.total_weight, gradient.ravel()

    def null_model(self) -> tuple[Floats, float | None]:
        parameters = np.zeros((self.n_outputs, self.features.width))
        loss = math.log(self.n_outputs)
        has_offsets = self.outcomes.offsets is not NOTHING
        if self.fit_intercept:
            shares = np.array(self.outcomes.class_totals) / self.total_weight
            logarithms = np.log(shares)
            loss = -float((shares * logarithms).sum())
            intercepts = logarithms - self._mean_offset() if has_offsets else logarithms
            parameters[:, 0] = intercepts - intercepts.mean()
        return parameters.ravel(), None if has_offsets else loss

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        classes, width, given = self.n_outputs, self.features.width, self.outcomes.weights
        curvatures = self._sweep(CURVATURE, parameters, given)
        found = {}

        def keep(run: slice, rows: Array, summed: Floats) -> None:
            data, some, at = around(self, run, rows)
            found[run.start] = data._sweep(PROBABILITIES, parameters).values(some)[at], summed

        rows, weights = choose_rows(
            self, lambda run: np.einsum("ik->i", curvatures.values(run)), n_rows, scale, keep
        )
        held, summed = map(np.concatenate, zip(*(found[at] for at in sorted(found)), strict=True))
        # What stands for each kept row's own weight, over the total.
        weights = np.divide(weights, summed, out=np.zeros(len(rows)), where=summed > 0)
        weights /= self.total_weight
        if given is not NOTHING:
            weights *= (own := self._row_weights(rows))

        def fill(run: slice, panel: Array) -> None:
            plain = np.empty((len(panel), width + PADDING))
            self.table.gather(
                rows[run], weights[run], self.stored_center, self.features.scale[1:], plain
            )
            shares = held[run]
            if panel.itemsize == 4:
                shares = np.where(shares < _LEAST_SINGLE, 0.0, shares)
            by_class = panel[:, : classes * width].reshape(len(panel), classes, width)
            factors = shares.astype(panel.dtype), plain[:, :width].astype(panel.dtype)
            np.multiply(factors[0][:, :, None], factors[1][:, None, :], out=by_class)

        def dual_gap(parameters: Floats, step: Floats, total_weight: float) -> float:
            def moves(stratum: slice) -> tuple[float, float]:
                kept = kept_in(rows, stratum)
                data, run, at = around(self, stratum, rows[kept] - stratum.start)
                margins = data._sweep(MARGINS, step, bare=True).values(run)[at]
                room = data._sweep(PROBABILITIES, parameters).values(run)[at]
                margins -= np.einsum("ik,ik->i", held[kept], margins)[:, None]
                moved = margins * held[kept] * weights[kept, None]
                room *= 1.0 if given is NOTHING else own[kept, None]
                shares = np.divide(moved, room, out=np.zeros_like(moved), where=moved != 0)
                return float((shares * moved).sum()), float(np.abs(shares).max(initial=0.0))

            divergences, shares = zip(*self.table.map_strata(moves, classes), strict=True)
            return dual_bound(sum(divergences) * total_weight, max(shares) * total_weight)

        def build(single: bool) -> Hessian:
            dtype = np.float32 if single else np.float64
            matrix = gram(fill, len(rows), classes * width, dtype, self.n_threads)
            from_pair_products(matrix, classes, width)
            return Hessian(matrix, PRECISION[dtype], len(rows), dual_gap)

        return self._checked_hessian(build, single)

    def _row_weights(self, rows: Array) -> Floats:
        def pick(run: slice) -> Floats:
            return part(self.outcomes.weights, run)[rows[kept_in(rows, run)] - run.start]

        return np.concatenate(self.table.map_strata(pick))

    def row_curvatures(self, parameters: Floats) -> tuple[Floats, Floats]:
        chances = np.ascontiguousarray(self._sweep(PROBABILITIES, parameters).values().T)
        weights = part(self.outcomes.weights, slice(0, self.n_rows))
        return chances * ((1.0 if weights is NOTHING else weights) / self.total_weight), chances

    def marginals(self, parameters: Floats) -> list[tuple[TwoClassData, Floats]]:
        def binary(weights: PerRow) -> BinaryData:
            outcomes = Outcomes(NOTHING, weights, NOTHING, (self.total_weight, 0.0))
            return self._as(BinaryData, self.table, outcomes)

        points = np.zeros((self.n_outputs, self.features.width))
        if self.outcomes.offsets is NOTHING and not parameters.reshape(points.shape)[:, 1:].any():
            # All rows are alike: each class stands against the rest, and like ones share a block.
            intercepts, shared = parameters[:: points.shape[1]], binary(self.outcomes.weights)
            rivals = np.where(np.eye(len(points), dtype=bool), -np.inf, intercepts)
            points[:, 0] = intercepts - np.logaddexp.reduce(rivals, axis=1)
            return [(shared, point) for point in points]
        curvatures = self._sweep(CURVATURE, parameters, self.outcomes.weights).values()
        # At zero, a binary row's curvature is a quarter of its weight.
        curvatures *= 4
        return [(binary(weights), points[0]) for weights in curvatures.T]

    def curvature(self, parameters: Floats) -> LocalCurvature:
        classes, given = self.n_outputs, self.outcomes.weights
        held = self._sweep(PROBABILITIES, parameters).values()

        def product(vector: Floats) -> Floats:
            self.count_passes(1)
            by_class, shift = vector.reshape(classes, -1), self._kernel_shift
            sweep = SoftmaxSweep(
                self.table, PRODUCT, by_class, weights=given, shift=shift, held=held
            )
            return sweep.sums()[1].ravel() / self.total_weight

        def solve_intercepts(slopes: Floats) -> Floats:
            block = self.intercept_block(parameters, held)
            return solve_intercept_block(block, slopes * self.total_weight, self.n_threads)

        return LocalCurvature(product, solve_intercepts)

    def intercept_block(self, parameters: Floats, held: Floats | None = None) -> Floats:
        """The summed curvature among the intercepts, where the probabilities may be `held`."""
        classes, given = self.n_outputs, self.outcomes.weights
        chances = self._sweep(PROBABILITIES, parameters).values() if held is None else held

        def fill(run: slice, panel: Array) -> None:
            roots = 1.0 if given is NOTHING else np.sqrt(part(given, run))[:, None]
            panel[:, :classes] = chances[run] * roots

        products = gram(fill, self.n_rows, classes, np.float64, self.n_threads)
        from_pair_products(products, classes, 1)
        return products

    def map_gains(
        self, function: Callable[[Floats, int], T], parameters: Floats, *, offsets: bool = False
    ) -> list[T]:
        given, sweep = self.outcomes, self._sweep(MARGINS, parameters, bare=not offsets)

        def run(rows: slice) -> T:
            margins, labels = sweep.values(rows), given.labels[rows].astype(np.intp)
            gains = np.take_along_axis(margins, labels[:, None], axis=1) - margins
            if given.weights is not NOTHING:
                gains[given.weights[rows] == 0] = 0.0
            return function(gains.ravel(), rows.start * self.n_outputs)

        return self.table.map_strata(run, self.n_outputs)

    def gain_gradients(self, contests: Array, parameters: Floats) -> Floats:
        rows, rivals = np.divmod(contests, self.n_outputs)
        values, labels = self._design_rows(rows)
        gradients = np.zeros((len(rows), self.n_outputs, self.features.width))
        gradients[np.arange(len(rows)), labels.astype(np.intp)] = values
        gradients[np.arange(len(rows)), rivals] -= values
        return gradients.reshape(len(rows), -1)

    def restricted(self, kept: Array) -> "SoftmaxData":
        classes, labels = self.n_outputs, self.outcomes.labels

        def offsets(rows: slice) -> Floats:
            """A rival that is not kept has no chance."""
            own = labels[rows][:, None] == np.arange(classes)
            return np.where(kept.reshape(-1, classes)[rows] | own, 0.0, -np.inf)

        weighted = self._weighted()
        totals = (int(np.count_nonzero(weighted)) / classes,) * classes
        return self._with(self.table, Outcomes(labels, weighted, Computed(offsets), totals))
