"""Rows that are never in memory together. Each sum over them is one read of their source.

A part is in-memory data in the columns that all parts share, so it runs the same kernels.
Functions of a part may be pickled: they refer to small values alone, and never to `self`.
"""

import copy
import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from .._linalg import padded_widths
from .._types import Floats
from .binary import BinaryData
from .protocol import Data, Hessian, LocalCurvature, Moments, Part, RowSpace, T, TwoClassData
from .softmax import SoftmaxData, solve_intercept_block

HeldData = BinaryData | SoftmaxData

_SKETCH_ELEMENTS = 2**22
# A source that fits in the sample is read, and so checked, no more often than a large one.
_USUAL_READS = 5


class Parts(Protocol):
    @property
    def reads(self) -> int: ...

    def sum(self, function: Callable[[Any], T], add: Callable[[T, T], T]) -> T:
        """`function` of each part that has weight, added up in a fixed order."""


def _pooled(first: Moments, second: Moments) -> Moments:
    mass = first.mass + second.mass
    share, apart = second.mass / mass if mass else 0.0, second.mean - first.mean
    within = first.variance + share * (second.variance - first.variance)
    return Moments(mass, first.mean + share * apart, within + share * (1 - share) * apart * apart)


class _Marginal:
    """As much of one class's two-class problem as a diagonal preconditioner asks for."""

    def __init__(self, moments: Moments, sampled: TwoClassData) -> None:
        self._moments, self._sampled = moments, sampled
        self.columns, self.n_threads = sampled.columns, sampled.n_threads

    def curvature_moments(self, parameters: Floats) -> Moments:
        return self._moments

    def sketch(self, parameters: Floats, n_rows: int, center: Floats, scale: Floats) -> Floats:
        n_rows = min(n_rows, self._sampled.n_rows // 2, _SKETCH_ELEMENTS // len(scale))
        return self._sampled.sketch(parameters, max(1, n_rows), center, scale)


class PartitionedData:
    # Whatever the parts are, no solver may ask for a dense copy or for the row space.
    sparse = True

    def __init__(
        self,
        parts: Parts,
        sample: HeldData,
        complete: bool,
        class_totals: Sequence[float],
        n_rows: int,
        n_entries: int,
    ) -> None:
        """The sample is `complete` if it has every row with weight. No row of it may weigh more
        than it does in its part, or a bound on the gap from its Hessian would prove nothing."""
        self._parts, self._sample, self._complete = parts, sample, complete
        self._class_totals, self.total_weight = class_totals, sum(class_totals)
        self.n_rows, self.n_entries = n_rows, n_entries
        self.n_features, self.n_outputs = sample.n_features, sample.n_outputs
        self.n_threads, self.fit_intercept = sample.n_threads, sample.fit_intercept
        self.shift, self.features, self.columns = sample.shift, sample.features, sample.columns
        self._changes: tuple[Callable[[Any], Part], ...] = ()

    @property
    def rows_read(self) -> int:
        """Every read of the source counts, and no work on the sample does."""
        return self._parts.reads * self.n_rows

    def count_passes(self, passes: int) -> None:
        pass

    def sum_parts(self, function: Callable[[Any], T], add: Callable[[T, T], T] = operator.add) -> T:
        if self._complete and self._parts.reads >= _USUAL_READS:
            return function(self._sample)
        changes = self._changes

        def of_part(part: Any) -> T:
            for change in changes:
                part = change(part)
            return function(part)

        return self._parts.sum(of_part, add)

    def map_parts(self, function: Callable[[Any], Part]) -> Data:
        """Counting the new weights would take a read, so means are over the number of rows."""
        other = copy.copy(self)
        other._changes, other.total_weight = (*self._changes, function), float(self.n_rows)
        other._sample = cast("HeldData", function(self._sample))
        return other

    def _mean(self, function: Callable[[HeldData], Any]) -> Any:
        """The mean over all rows, from each part's own."""
        total = self.total_weight
        return self.sum_parts(lambda part: part.total_weight / total * function(part))

    def pass_cycles(self) -> float:
        return self._sample.pass_cycles() * self.n_rows / self._sample.n_rows

    def hessian_row_cycles(self, single: bool) -> float:
        return self._sample.hessian_row_cycles(single)

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]:
        means = self._mean(lambda part: np.append(*part.loss_and_gradient(parameters)))
        return float(means[0]), means[1:]

    def null_model(self) -> tuple[Floats, float | None]:
        """The classes' shares are exact. Any mean offset is the sample's."""
        sample, shares = self._sample, np.divide(self._class_totals, self.total_weight)
        totals = tuple((shares * sample.total_weight).tolist())
        outcomes = dataclasses.replace(sample.outcomes, class_totals=totals)
        return sample.holding(sample.table, outcomes).null_model()

    def _moments(self, function: Callable[[HeldData], list[Moments]]) -> list[Moments]:
        total = self.total_weight

        def of_part(part: HeldData) -> list[Moments]:
            for each in (found := function(part)):
                each.mass *= part.total_weight / total
            return found

        pooled = self.sum_parts(of_part, lambda *pair: list(map(_pooled, *pair)))
        for each in pooled:
            each.variance[self.features.scale == 0] = 0.0
        return pooled

    def moments(self) -> Moments:
        return self._moments(lambda part: [part.moments()])[0]

    def marginals(self, parameters: Floats) -> list[tuple[TwoClassData, Floats]]:
        moments = self._moments(
            lambda part: [each.curvature_moments(at) for each, at in part.marginals(parameters)]
        )
        return [
            (cast("TwoClassData", _Marginal(own, sampled)), at)
            for own, (sampled, at) in zip(moments, self._sample.marginals(parameters), strict=True)
        ]

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        if self._complete:
            return self._sample.hessian(parameters, n_rows, scale, single)
        all_rows, total, size = self.n_rows, self.total_weight, len(parameters)

        def own(part: HeldData) -> Hessian:
            return part.hessian(parameters, -(-n_rows * part.n_rows // all_rows), scale, single)

        def share(part: HeldData) -> tuple[Floats, float, int]:
            hessian = own(part)
            matrix = hessian.matrix[:size, :size] * (part.total_weight / total)
            return matrix, hessian.precision, hessian.n_rows

        def dual_gap(at: Floats, step: Floats, total_weight: float) -> float:
            def of_part(part: HeldData) -> float:
                # Nothing stays with a part between reads, so it chooses the same rows again.
                return own(part).dual_gap(at, step * (part.total_weight / total), total_weight)

            return self.sum_parts(of_part)

        matrix, precision, kept = self.sum_parts(
            share, lambda one, other: (one[0] + other[0], max(one[1], other[1]), one[2] + other[2])
        )
        padding = padded_widths(size, np.float64)[0] - size
        return Hessian(np.pad(matrix, (0, padding)), precision, kept, dual_gap)

    def curvature(self, parameters: Floats) -> LocalCurvature:
        def product(vector: Floats) -> Floats:
            return self._mean(lambda part: part.curvature(parameters).product(vector))

        def solve_intercepts(slopes: Floats) -> Floats:
            if self.n_outputs == 1:
                return slopes / self._mean(partial(_intercept_curvature, parameters))
            block = self.sum_parts(lambda part: part.intercept_block(parameters))
            return solve_intercept_block(block, slopes * self.total_weight, self.n_threads)

        return LocalCurvature(product, solve_intercepts)

    def sample(self, least_rows: int) -> Data | None:
        sample = self._sample
        useful = sample.n_rows >= least_rows and min(sample.outcomes.class_totals) > 0
        return sample if useful else None

    def row_space(self, ridges: Floats) -> RowSpace:
        raise NotImplementedError("The row space needs all rows in memory.")


def _intercept_curvature(parameters: Floats, part: HeldData) -> Floats:
    return 1 / part.curvature(parameters).solve_intercepts(np.ones(1))
