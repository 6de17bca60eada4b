"""A Hessian from the rows of a dense X that matter most, and the bound on the gap that it gives."""

import math
from typing import TYPE_CHECKING

import numpy as np

from .._kernels.sweep import CURVATURE, MARGINS
from .._kernels.thinning import thin
from .._linalg import PRECISION, gram
from .._types import Array, Floats
from .protocol import Hessian
from .table import padded

if TYPE_CHECKING:
    from .dense import DenseData

# Kept rows cost 32 bytes each at the peak, and this many are as good as all.
_MAX_ROWS = 2**20
# A dual point may move a probability this share of the way to 0 or 1. Separation needs all of it.
_MAX_MOVE = 0.5


def _choose_rows(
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
    rows, weights = _choose_rows(data, parameters, n_rows, scale)
    weights /= data.total_weight
    center, column_scale = data.stored_center, data.columns.scale[1:]

    def fill(run: slice, panel: Array) -> None:
        data.table.gather(rows[run], weights[run], center, column_scale, panel)

    dtype = np.float32 if single else np.float64
    matrix = gram(fill, len(rows), 1 + data.n_features, dtype, data.n_threads)

    def dual_gap(parameters: Floats, step: Floats, total_weight: float) -> float:
        """Moving each kept row's probability by its share of the Newton step cancels the whole
        gradient. If all stay inside (0, 1), they are a dual point: an optimum exists, and the gap
        is at most their divergence from the model's own. docs/method.md has the argument."""

        def bound(stratum: slice) -> tuple[float, float]:
            curvatures = data.sweep(CURVATURE, parameters, stratum)
            moves = data.sweep(MARGINS, step, stratum)
            kept = stratum
            if len(rows) < data.n_rows:
                kept = slice(*rows.searchsorted((stratum.start, stratum.stop)))
                inside = rows[kept] - stratum.start
                curvatures, moves = curvatures[inside], moves[inside]
            with np.errstate(all="ignore"):
                moves *= weights[kept]
                # Rows with neither curvature nor weight give 0 / 0; they stay where they are.
                shares = moves / np.maximum(curvatures, 5e-324, out=curvatures)
                return np.add.reduce(shares * moves), np.abs(shares).max(initial=0.0)

        divergences, shares = zip(*data.table.map_strata(bound), strict=True)
        move = float(max(shares)) * total_weight
        if not move <= _MAX_MOVE or math.isnan(divergence := float(sum(divergences))):
            return math.inf
        return divergence * total_weight / (2 * (1 - move))

    return Hessian(matrix, PRECISION[dtype], len(rows), dual_gap)
