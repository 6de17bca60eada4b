"""Prediction from a single row, where laying out a sweep would take far longer than the sums."""

import math

from .jit import Indices, Matrix, Vector, VectorOut, helper, kernel
from .simd import lane, lane_sums, load, opaque, store, zeros
from .softmax import LOG_PROBABILITIES
from .sweep import MARGINS
from .tile import LANES, multiply_add

# A register's multiply-adds wait on each other, so several go side by side.
_STRIP = 4 * LANES


@helper
def _dot(values: Vector, coef: Vector) -> float:
    sums = like = zeros(1, LANES)
    at = 0
    while at < len(coef):
        rest = len(coef) - at
        factors = load(like, coef, None, at, rest)
        sums = multiply_add(load(like, values, None, at, rest), factors, sums)
        at = opaque(at + LANES)
    return lane(lane_sums(sums), 0)


@helper
def _softmax(margins: VectorOut, logarithm: bool) -> None:
    best = 0
    for at in range(len(margins)):
        best = at if margins[at] > margins[best] else best
    top, others = margins[best], 0.0
    for at in range(len(margins)):
        odds = math.exp(margins[at] - top)
        others += 0.0 if at == best else odds
        margins[at] = margins[at] - top if logarithm else odds
    shift, share = math.log1p(others), 1 / (1 + others)
    for at in range(len(margins)):
        margins[at] = margins[at] - shift if logarithm else margins[at] * share


@kernel
def predict_row(values: Vector, columns: Indices, coef: Matrix, mode: int, out: VectorOut) -> bool:
    """Add a row's products to the intercepts in `out`, and say whether all was valid and finite.

    `coef` has a row for each feature, and `columns` is empty for a dense row. Three or more margins
    then become the values of the `mode`.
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
    for margin in out:
        if not math.isfinite(margin):
            return False
    if outputs > 1 and mode != MARGINS:
        _softmax(out, mode == LOG_PROBABILITIES)
    return True
