"""A Hessian from the rows of a dense X that matter most, and the bound on the gap that it gives."""

from typing import TYPE_CHECKING

import numpy as np

from .._kernels.sweep import CURVATURE, MARGINS
from .._kernels.thinning import dual_moves, thin
from .._linalg import PRECISION, gram
from .._types import Array, Floats
from .protocol import Hessian, dual_bound
from .table import padded

if TYPE_CHECKING:
    from .dense import DenseData

# Kept rows cost 32 bytes each at the peak, and this many are as good as all.
_MAX_ROWS = 2**19


def choose_rows(
    data: "DenseData", parameters: Floats, n_rows: int, scale: Floats
) -> tuple[Array, Floats]:
    """The rows to keep, in order, and the weights that make their sum unbiased."""
    if min(2 * n_rows, _MAX_ROWS) >= data.n_rows:
        return np.arange(data.n_rows), data.sweep(CURVATURE, parameters)
    share, center = min(n_rows, _MAX_ROWS) / data.n_rows, padded(data.stored_center)

    def choose(stratum: slice) -> tuple[Array, Floats]:
        curvatures = data.sweep(CURVATURE, parameters, stratum)
        lengths = data.table.sweep(MARGINS, scale, shift=center, rows=stratum, squared=True)
        rows, weights = np.empty(len(lengths), np.int64), np.empty(len(lengths))
        kept = thin(curvatures, lengths, share * len(lengths), rows, weights)
        return rows[:kept] + stratum.start, weights[:kept].copy()

    rows, weights = zip(*data.table.map_strata(choose), strict=True)
    return np.concatenate(rows), np.concatenate(weights)


def sampled_hessian(
    data: "DenseData", parameters: Floats, n_rows: int, scale: Floats, single: bool
) -> Hessian:
    rows, weights = choose_rows(data, parameters, n_rows, scale)
    weights /= data.total_weight
    center, column_scale = data.stored_center, data.columns.scale[1:]

    def fill(run: slice, panel: Array) -> None:
        data.table.gather(rows[run], weights[run], center, column_scale, panel)

    dtype = np.float32 if single else np.float64
    matrix = gram(fill, len(rows), 1 + data.n_features, dtype, data.n_threads)

    def dual_gap(parameters: Floats, step: Floats, total_weight: float) -> float:
        def bound(stratum: slice) -> tuple[float, float]:
            curvatures = data.sweep(CURVATURE, parameters, stratum)
            margins = data.sweep(MARGINS, step, stratum)
            kept = stratum
            if len(rows) < data.n_rows:
                kept = slice(*rows.searchsorted((stratum.start, stratum.stop)))
            return dual_moves(rows[kept], weights[kept], stratum.start, curvatures, margins)

        divergences, shares = zip(*data.table.map_strata(bound), strict=True)
        return dual_bound(sum(divergences) * total_weight, max(shares) * total_weight)

    return Hessian(matrix, PRECISION[dtype], len(rows), dual_gap)
