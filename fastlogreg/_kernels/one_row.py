"""Prediction a row at a time: the likeliest class, and a single row, for which a sweep is slow."""

import math

from .jit import Indices, IndicesOut, Matrix, Vector, VectorOut, helper, kernel
from .simd import lane, lane_sums, load, opaque, store, zeros
from .tile import LANES, multiply_add

# A register's multiply-adds wait on each other, so several go side by side.
_STRIP = 4 * LANES


@helper
def _dot(values: Vector, coef: Vector) -> float:
    """It adds in the sweep's order, unlike `dot_from`, so a row has the same bits alone."""
    sums = like = zeros(1, LANES)
    at = 0
    while at < len(coef):
        rest = len(coef) - at
        factors = load(like, coef, None, at, rest)
        sums = multiply_add(load(like, values, None, at, rest), factors, sums)
        at = opaque(at + LANES)
    return lane(lane_sums(sums), 0)


@kernel
def likeliest(margins: Matrix, out: IndicesOut) -> None:
    """NumPy's argmax takes longer over a short row than the sweep that made it."""
    for row in range(len(margins)):
        best, top, at = 0, margins[row, 0], 1
        while at < margins.shape[1]:
            # Arithmetic, since the CPU could not predict a branch.
            margin = margins[row, at]
            best, top, at = max(best, at * (margin > top)), max(top, margin), opaque(at + 1)
        out[row] = best


@kernel
def predict_row(values: Vector, columns: Indices, coef: Matrix, out: VectorOut) -> bool:
    """Add a row's products to the intercepts in `out`, and say whether all was valid and finite.

    `coef` has a row for each feature, and `columns` is empty for a dense row.
    """
    features, outputs = coef.shape
    for column in columns:
        if not 0 <= column < features:
            return False
    if outputs == 1 and len(columns) == 0 and len(values) > 0:
        out[0] += _dot(values, coef.reshape(-1))
    else:
        zero = zeros(1, _STRIP)
        for first in range(0, outputs, _STRIP):
            sums, rest = zero, outputs - first
            for at in range(len(values)):
                factors = load(zero, coef, columns[at] if len(columns) else at, first, rest)
                sums = multiply_add(zero + values[at], factors, sums)
            store(load(zero, out, None, first, rest) + sums, out, None, first, rest)
    finite = True
    for margin in out:
        finite &= math.isfinite(margin)
    return finite
