"""Smaller stand-ins for a dense problem: a sample of its rows, and its row space."""

import math
from collections.abc import Callable

import numpy as np

from .._kernels.sweep import COMBINATION, GRADIENT
from .._kernels.vectors import dot
from .._linalg import PRECISION, Cholesky, gram
from .._threads import parallel_map, threads_for
from .._types import Array, Floats, PerRow
from .columns import out_of_range
from .rows import Outcomes
from .table import NOTHING, Table, padded, part

# A sample is one run of rows in this many, or in twice as many where memory is short.
_PERIOD = 8
_SAMPLE_BYTES = 40e6
# Runs are long enough to read at speed, and short enough to cover sorted rows evenly.
_RUN_BYTES = 512
_LEAST_RUNS = 256
_COPY_ELEMENTS = 2**19
# A few columns spread far more widely than the rest, and than the penalty's root, would drown the
# rest in rounding. They are shrunk to this ratio, where their penalty is still as good as none.
_MAX_SPREAD_RATIO = 1e4


def sample_rows(table: Table, outcomes: Outcomes, least_rows: int) -> tuple[Array, Outcomes] | None:
    """A copy of evenly spaced runs of rows, if it is worth `least_rows` balanced ones."""
    X = table.X
    row_bytes = table.n_features * X.itemsize + 8 * (
        1 + (outcomes.weights is not NOTHING) + (outcomes.offsets is not NOTHING)
    )
    period = _PERIOD
    while table.n_rows * row_bytes / period > max(_SAMPLE_BYTES, 0.07 * X.nbytes):
        period *= 2
    if table.n_rows < period * least_rows:
        return None
    by_column = abs(X.strides[0]) < abs(X.strides[1])
    run = _RUN_BYTES // (X.itemsize if by_column else row_bytes)
    run = max(1, min(run, table.n_rows // (period * _LEAST_RUNS)))
    # An odd period is unlikely to fall in step with the data, as with alternating labels.
    period += 1
    runs = table.n_rows // (run * period)
    batch = max(1, min(_COPY_ELEMENTS // (run * (table.n_features + 1)), 2**17 // (run * period)))

    def copy(source: PerRow, out: Array) -> Array:
        def copy_batch(index: int) -> None:
            first, last = index * batch, min(runs, (index + 1) * batch)
            whole = source[first * run * period : last * run * period]
            picked = whole.reshape(last - first, period, run, *out.shape[1:])[:, period // 2]
            out[first * run : last * run].reshape(picked.shape)[...] = picked

        parallel_map(copy_batch, -(-runs // batch), threads_for(4 * out.size, table.n_threads))
        return out

    labels, weights, offsets = (
        NOTHING if source is NOTHING else copy(source, np.empty(runs * run))
        for source in (outcomes.labels, outcomes.weights, outcomes.offsets)
    )
    totals = []
    for shares in (1 - labels, labels):
        shares = shares if weights is NOTHING else shares * weights  # noqa: PLW2901
        totals.append(float(shares.sum()))
        # Kish's effective size of the class.
        if not totals[-1] * totals[-1] > least_rows / 4 * dot(shares, shares):
            return None
    rows = np.empty((runs * run, table.n_features), X.dtype, order="F" if by_column else "C")
    return copy(X, rows), Outcomes(labels, weights, offsets, (totals[0], totals[1]))


def factor_row_space(
    table: Table, weights: PerRow, center: Floats, scale: Floats, l2: float
) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Z with Z @ Z.T = X @ X.T for centred X, and the map from Z's coefficients to X's.

    The two give the same margins at the same penalty, and Z has no more columns than rows.
    """
    n_rows = table.n_rows
    if l2 > 0 and len(varying := np.sort(scale[scale > 0])):
        usual = max(1 / varying[min(n_rows, len(varying) - 1)], math.sqrt(l2))
        scale = np.minimum(1.0, _MAX_SPREAD_RATIO * usual * scale)
    dropped = np.flatnonzero(part(weights, slice(0, n_rows)) == 0)

    def fill(features: slice, panel: Array) -> None:
        np.subtract(table.X[:, features].T, center[features, None], out=panel[:, :n_rows])
        panel[:, dropped] = 0.0
        if scale[features].min() != 1 or scale[features].max() != 1:
            panel *= scale[features, None]

    products = gram(fill, table.n_features, n_rows, np.float64, table.n_threads)
    if not np.isfinite(products.trace()):
        table.require_finite()
        raise out_of_range(int(np.argmax(np.maximum(table.X.max(axis=0), -table.X.min(axis=0)))))
    factor = Cholesky(products, np.zeros(n_rows), PRECISION[np.float64], table.n_threads)
    kept = np.flatnonzero(~factor.lost)

    def expand(coef: Floats) -> Floats:
        shares = np.zeros(n_rows)
        shares[kept] = coef
        factor.solve_upper(shares, np.zeros(n_rows), np.ones(n_rows))
        unused = np.zeros(1 + table.n_features)
        sums = table.sweep(COMBINATION, unused, weights=shares, shift=padded(center))
        return sums[GRADIENT + 1 :] * scale * scale

    return np.ascontiguousarray(factor.upper[kept, :n_rows].T), expand
