"""Run the softmax kernel over a table."""

import numpy as np

from .._kernels.softmax import BLOCK, EXTRA_ROWS, softmax_sweep
from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._kernels.tile import LANES
from .._types import Array, Floats, PerRow
from .table import NOTHING, Table, is_kernel_vector, part

_NO_MATRIX = np.empty((0, 0))


def by_feature(intercepts: Array, coef: Array, mode: int) -> Floats:
    """The parameters as the kernel takes them."""
    classes, features = coef.shape
    laid_out = np.empty((1 + features, -(-classes // LANES) * LANES))
    if mode != COMBINATION:
        laid_out[1:, :classes], laid_out[1:, classes:] = coef.T, 0.0
    laid_out[0, :classes], laid_out[0, classes:] = intercepts, 0.0
    return laid_out


class SoftmaxSweep:
    """Sweeps in one mode at one point, which is a row of parameters for each class, or a pair
    (intercepts, coef)."""

    def __init__(
        self,
        table: Table,
        mode: int,
        parameters: Floats | tuple[Array, Array],
        labels: PerRow = NOTHING,
        weights: PerRow = NOTHING,
        offsets: PerRow = NOTHING,
        shift: Floats | None = None,
        held: Floats = _NO_MATRIX,
    ) -> None:
        self._table, self._mode, self._shift, self._held = table, mode, shift, held
        self._labels, self._weights, self._offsets = labels, weights, offsets
        if not isinstance(parameters, tuple):
            parameters = parameters[:, 0], parameters[:, 1:]
        self._classes, self._parameters = (
            len(parameters[1]),
            by_feature(parameters[0], parameters[1], mode),
        )

    def _run(self, rows: slice | None, out: Array) -> Floats:
        table, lanes = self._table, self._parameters.shape[1]
        height = table.n_features + EXTRA_ROWS if self._mode < MARGINS else 1
        first, chunk = 0 if rows is None else rows.start, table.chunk_for(self._classes)

        def run(here: slice) -> Floats:
            count = here.stop - here.start
            sums = np.zeros((-(-count // chunk), height * lanes))
            softmax_sweep(
                *table.softmax_operands(here, self._shift),
                self._mode,
                self._classes,
                self._parameters,
                count,
                chunk,
                part(self._labels, here),
                part(self._weights, here),
                _NO_MATRIX if self._offsets is NOTHING else part(self._offsets, here),
                self._held[here],
                out[here.start - first : here.stop - first],
                np.zeros((BLOCK, lanes)),
                np.zeros((BLOCK, lanes)),
                sums.reshape(-1, lanes),
            )
            return sums

        converts = not all(map(is_kernel_vector, (self._labels, self._weights, self._offsets)))
        longest = 0 if table.softmax_converts(self._shift) else table.longest_task(converts)
        cost = table.cost_of(self._classes)
        return table.sum_chunks(run, rows, chunk, longest // cost, cost).reshape(height, lanes)

    def sums(self, out: Floats | None = None) -> tuple[Floats, Floats]:
        """The totals that start a row of `sweep`'s sums, and the gradient of each class."""
        totals, gradient = self.sums_by_feature(out)
        return totals, np.ascontiguousarray(gradient.T)

    def sums_by_feature(self, out: Floats | None = None) -> tuple[Floats, Floats]:
        sums = self._run(None, _NO_MATRIX if out is None else out)
        return sums[0, :GRADIENT], sums[1 : 2 + self._table.n_features, : self._classes]

    def fill(self, out: Floats, rows: slice | None = None) -> Floats:
        """Write the value of each row and class, and return the totals."""
        return self._run(rows, out)[0]

    def values(self, rows: slice | None = None) -> Floats:
        count = self._table.n_rows if rows is None else rows.stop - rows.start
        self.fill(out := np.empty((count, self._classes)), rows)
        return out
