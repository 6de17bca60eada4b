"""Run the softmax kernel over a table."""

import numpy as np

from .._kernels.softmax import BLOCK, EXTRA_ROWS, WIDENED_ROOM, softmax_sweep
from .._kernels.sweep import COMBINATION, GRADIENT, MARGINS
from .._kernels.tile import LANES
from .._linalg import aligned
from .._types import Array, Floats, PerRow
from .table import NOTHING, Table, is_kernel_vector, part

_NO_MATRIX = np.empty((0, 0))
# Elements of X and the offsets that are converted at a time; the copy stays in cache.
_CONVERTED_ELEMENTS = 2**17


def _by_feature(intercepts: Array, coef: Array, mode: int) -> Floats:
    """The parameters as the kernel takes them."""
    classes, features = coef.shape
    laid_out = aligned(np.empty, 1 + features, -(-classes // LANES) * LANES)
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
        intercepts, coef = parameters
        self._classes, self._parameters = len(coef), _by_feature(intercepts, coef, mode)

    def _run(self, rows: slice | None, out: Array) -> Floats:
        table, lanes = self._table, self._parameters.shape[1]
        height = table.n_features + EXTRA_ROWS if self._mode < MARGINS else 1
        first, chunk = 0 if rows is None else rows.start, table.chunk_for(self._classes)
        cost = table.cost_of(self._classes)
        longest = table.longest_task(not all(map(is_kernel_vector, (self._labels, self._weights))))
        longest //= cost
        if table.softmax_converts(self._shift) or not is_kernel_vector(self._offsets):
            longest = min(longest, _CONVERTED_ELEMENTS // (table.row_cost + lanes))
        # A chunk grows with the classes, so one may be read in many steps, of whole blocks.
        step = BLOCK * (1 + longest // BLOCK)

        def run(task: slice) -> Floats:
            sums = aligned(np.zeros, -((task.start - task.stop) // chunk), height * lanes)
            margins, odds = np.zeros((BLOCK, lanes)), np.zeros((BLOCK, lanes))
            for start in range(task.start, task.stop, step):
                here = slice(start, min(start + step, task.stop))
                dense, sparse = table.softmax_operands(here, self._shift)
                softmax_sweep(
                    dense,
                    np.empty(WIDENED_ROOM) if sparse is None and dense.itemsize < 8 else None,
                    sparse,
                    self._mode,
                    self._classes,
                    self._parameters,
                    here.stop - start,
                    chunk,
                    part(self._labels, here),
                    part(self._weights, here),
                    _NO_MATRIX if self._offsets is NOTHING else part(self._offsets, here),
                    self._held[here],
                    out[start - first : here.stop - first],
                    margins,
                    odds,
                    sums.reshape(-1, lanes),
                )
            return sums

        return table.sum_chunks(run, rows, chunk, longest, cost).reshape(height, lanes)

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
