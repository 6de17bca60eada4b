"""The row space of a wide, dense X: the same problem, with a column for each row."""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.sweep import COMBINATION, GRADIENT
from .._linalg import PRECISION, Cholesky, gram
from .._types import Array, Floats, PerRow
from .columns import out_of_range
from .table import Table, padded, part

# A few columns spread far more widely than the rest, and than the penalty's root, would drown the
# rest in rounding. They are shrunk to this ratio, where their penalty is still as good as none.
_MAX_SPREAD_RATIO = 1e4


def factor_row_space(
    table: Table, weights: PerRow, center: Floats, scale: Floats, ridges: Floats
) -> tuple[Floats, float, Callable[[Floats], Floats]]:
    """Z with Z @ Z.T = X @ X.T, one ridge for Z, and the map from Z's coefficients to X's.

    X is centred, and scaled so that its ridges agree. The two give the same margins at the same
    penalty, and Z has no more columns than rows.
    """
    n_rows, ridge = table.n_rows, float(ridges.max())
    if ridge > 0 and (held := (scale > 0) & (ridges > 0)).any():
        stretch = np.sqrt(ridge / ridges)
        spreads = np.sort(stretch[held] / scale[held])
        usual = max(spreads[-min(n_rows + 1, len(spreads))], math.sqrt(ridge * n_rows))
        scale = np.minimum(stretch, _MAX_SPREAD_RATIO * usual * scale)
    dropped = np.flatnonzero(part(weights, slice(0, n_rows)) == 0)

    def fill(features: slice, panel: Array) -> None:
        np.subtract(table.X[:, features].T, center[features, None], out=panel[:, :n_rows])
        panel[:, dropped] = 0.0
        if scale[features].min() != 1 or scale[features].max() != 1:
            panel *= scale[features, None]

    products = gram(fill, table.n_features, n_rows, np.float64, table.n_threads)
    if not np.isfinite(products.trace()):
        table.require_finite()
        raise out_of_range(int(np.argmax(np.abs(table.dense_rows(slice(0, n_rows))).max(axis=0))))
    factor = Cholesky(products, np.zeros(n_rows), PRECISION[np.float64], table.n_threads)
    kept = np.flatnonzero(~factor.lost)

    def expand(coef: Floats) -> Floats:
        shares = np.zeros(n_rows)
        shares[kept] = coef
        factor.solve_upper(shares)
        unused = np.zeros(1 + table.n_features)
        sums = table.sweep(COMBINATION, unused, weights=shares, shift=padded(center))
        return sums[GRADIENT + 1 :] * scale * scale

    return np.ascontiguousarray(factor.upper[kept, :n_rows].T), ridge, expand
