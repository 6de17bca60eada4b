"""What rows held in memory offer a solver, whatever the number of classes."""

import operator
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from .._kernels.sparse import TERMS
from .._kernels.sweep import COMBINATION, GRADIENT
from .._threads import map_slices
from .._types import Array, Floats, PerRow
from .columns import describe_columns, describe_sparse_columns, out_of_range
from .dense_table import DenseTable
from .protocol import Columns, Data, Hessian, Moments, Part, RowSpace, T, places_of
from .row_space import factor_row_space
from .rows import Computed, Outcomes
from .samples import sample_rows
from .selection import by_column, select_columns
from .sparse_table import SparseTable
from .table import NOTHING, Table, padded, part

# Up to this many spreads from zero, centring after the sums loses only a few bits. Further out,
# the kernel subtracts the centre from each value as it reads it.
_FAR_FROM_ZERO = 64
_VECTOR_STEP = 2**16

Kind = TypeVar("Kind", bound="InMemoryData")


def table_for(X: Any, n_threads: int | None) -> Table:
    if isinstance(X, Table):
        return X
    return (DenseTable if isinstance(X, np.ndarray) else SparseTable)(X, n_threads)


class InMemoryData:
    def __init__(
        self, X: Any, outcomes: Outcomes, fit_intercept: bool, n_threads: int | None
    ) -> None:
        self.fit_intercept, self.n_threads = fit_intercept, n_threads
        self._hold(table_for(X, n_threads), outcomes)
        # Shared with samples, like the description of the columns.
        self._whole, self._rows_read = self.table, [0.0]
        self._column_share = 1.0
        if isinstance(self.table, SparseTable):
            table, features = describe_sparse_columns(self.table, outcomes.weights, fit_intercept)
            self._hold(table, outcomes)
            far = bool(features.center.any())
        else:
            features = describe_columns(self.table, outcomes.weights, fit_intercept)
            far = np.abs(features.center * features.scale).max() > _FAR_FROM_ZERO
        self.stored_center = features.center[1:]
        self.shift = np.zeros(1 + self.n_features)
        self._kernel_shift = None
        if far:
            self.shift, features.center = features.center, self.shift
            self._kernel_shift = padded(self.stored_center)
        self.features, self.columns = features, features.repeated(self.n_outputs)

    def _hold(self, table: Table, outcomes: Outcomes) -> None:
        self.table, self.outcomes = table, outcomes
        self.n_rows, self.n_features = table.n_rows, table.n_features
        self.n_entries, self.sparse = table.n_entries, table.sparse
        self.n_outputs, self.total_weight = outcomes.n_outputs, sum(outcomes.class_totals)
        self._known_finite = False

    def _as(self, kind: type[Kind], table: Table, outcomes: Outcomes) -> Kind:
        """Other rows or outcomes, in the same columns."""
        other = kind.__new__(kind)
        vars(other).update(vars(self))
        other._hold(table, outcomes)
        if other.n_outputs != self.n_outputs:
            other.columns = self.features.repeated(other.n_outputs)
        return other

    def _with(self, table: Table, outcomes: Outcomes) -> Self:
        return self._as(type(self), table, outcomes)

    def holding(self, table: Table, outcomes: Outcomes) -> Self:
        """Rows in the same columns, which keep no tie to these."""
        other = self._with(table, outcomes)
        other._whole, other._rows_read, other.n_threads = table, [0.0], table.n_threads
        return other

    @property
    def rows_read(self) -> int:
        return round(self._rows_read[0])

    def sum_parts(self, function: Callable[[Any], T], add: Callable[[T, T], T] = operator.add) -> T:
        return function(self)

    def map_parts(self, function: Callable[[Any], Part]) -> Data:
        return function(self)

    def count_passes(self, passes: int) -> None:
        self._rows_read[0] += passes * self.n_rows * self._column_share

    def _check_first_pass(self, sums: Floats) -> None:
        if not self._known_finite and not np.isfinite(sums).all():
            self._whole.require_finite()
        self._known_finite = True

    def _checked_hessian(self, build: Callable[[bool], Hessian], single: bool) -> Hessian:
        hessian = build(single)
        diagonal = hessian.matrix.diagonal()
        if np.isfinite(np.maximum.reduce(diagonal)):
            return hessian
        if single:
            return self._checked_hessian(build, False)
        self._whole.require_finite()
        raise out_of_range(int(np.argmin(np.isfinite(diagonal))) % self.features.width - 1)

    def _mean_offset(self) -> Any:
        def weighted_sum(rows: slice) -> Any:
            values, weights = part(self.outcomes.offsets, rows), part(self.outcomes.weights, rows)
            return (values.T if weights is NOTHING else values.T * weights).sum(axis=-1)

        sums = map_slices(weighted_sum, self.n_rows, _VECTOR_STEP, self.n_threads)
        return sum(sums) / self.total_weight

    def _weighted(self) -> Array:
        """Which rows have weight."""
        if (weights := self.outcomes.weights) is NOTHING:
            return np.ones(self.n_rows, bool)
        runs = map_slices(lambda at: weights[at] > 0, self.n_rows, _VECTOR_STEP, self.n_threads)
        return np.concatenate(runs)

    def _design_rows(self, rows: Array) -> tuple[Floats, Floats]:
        """Those rows as solvers see them, after a one, and their labels."""
        values = np.column_stack((np.ones(len(rows)), self.table.dense_rows(rows))) - self.shift
        return values, np.array([self.outcomes.labels[row : row + 1][0] for row in rows])

    def moments(self, *, always_centred: bool = False) -> Moments:
        weights, unused = self.outcomes.weights, np.zeros(1 + self.n_features)
        sums = self.table.sweep(COMBINATION, unused, weights=weights, shift=self._kernel_shift)
        return self._moments_from(weights, sums[GRADIENT:], self.fit_intercept or always_centred)

    def _moments_from(self, given: PerRow, sums: Floats, centred: bool) -> Moments:
        """Under the `given` weights, with which the rows have those `sums`."""
        unused, shift = np.zeros(1 + self.n_features), self._kernel_shift
        mass = max(float(sums[0]), np.finfo(np.float64).tiny)
        mean = sums / mass if centred else np.zeros_like(unused)
        mean[0] = 0.0
        roots = given if given is NOTHING else Computed(lambda rows: np.sqrt(part(given, rows)))
        if not self.sparse:
            shift = padded((mean + self.shift)[1:])
        sums = self.table.sweep(COMBINATION, unused, weights=roots, shift=shift, squared=True)
        variance = sums[GRADIENT:] / mass
        if self.sparse:
            # Columns far from zero are shifted already, so this cancels little.
            variance = np.maximum(variance - mean * mean, 0.0)
        variance[self.features.scale == 0], variance[0] = 0.0, 1.0
        if not (finite := np.isfinite(variance)).all():
            self._whole.require_finite()
            raise out_of_range(int(np.argmin(finite)) - 1)
        return Moments(mass / self.total_weight, mean, variance)

    def sample(self, least_rows: int) -> Self | None:
        if self.sparse or not (sampled := sample_rows(self.table, self.outcomes, least_rows)):
            return None
        return self._with(DenseTable(sampled[0], self.n_threads), sampled[1])

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        given, rows = self.outcomes, slice(0, self.n_rows)
        X = self.table.dense_rows(rows)
        X = np.ascontiguousarray(X if self._kernel_shift is None else X - self.shift[1:])
        return X, part(given.labels, rows), part(given.weights, rows), part(given.offsets, rows)

    def select(self, features: Array) -> Self:
        other = self._with(select_columns(self.table, features), self.outcomes)
        at, own = places_of(features, self.features.width, 1), self.features
        other.features = Columns(own.center[at], own.scale[at], own.noise[at], len(at))
        other.columns = other.features.repeated(self.n_outputs)
        other.shift, other.stored_center = self.shift[at], self.stored_center[features]
        other._kernel_shift = padded(other.stored_center) if other.shift.any() else None
        other._column_share *= other.table.row_cost / self.table.row_cost
        other._known_finite = self._known_finite
        return other

    def by_column(self) -> tuple[tuple[Any, ...], Floats]:
        # A median of a few rows leaves enough in common with the intercept to slow a descent.
        center = np.zeros_like(self.shift)
        if not self.sparse:
            # An outlier would drag the mean away from every other row.
            median, spread = self.features.center, 1 / self.features.scale
            center = np.clip(self.moments().mean, median - spread, median + spread)
        return (*by_column(self.table), center + self.shift, TERMS), center

    def row_space(self, ridges: Floats) -> RowSpace:
        features, weights = self.features, self.outcomes.weights
        Z, ridge, expand_coef = factor_row_space(
            self.table, weights, self.stored_center, features.scale[1:], ridges[1 : features.width]
        )
        self.count_passes(2)
        reduced: Any = type(self)(Z, self.outcomes, self.fit_intercept, self.n_threads)

        def expand(small: Floats) -> Floats:
            small = small.reshape(self.n_outputs, -1)
            parameters = np.zeros((self.n_outputs, features.width))
            parameters[:, 1:] = [expand_coef(each[1:]) for each in small]
            parameters[:, 0] = small[:, 0] - (small * reduced.shift).sum(axis=1)
            parameters[:, 0] -= (parameters * features.center).sum(axis=1)
            return parameters.ravel()

        return RowSpace(reduced, ridge, expand)
