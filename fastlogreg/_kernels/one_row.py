"""Prediction a row at a time: the likeliest class, and a single row, for which a sweep is slow."""

import math

from .jit import Indices, IndicesOut, Matrix, Vector, VectorOut, helper, kernel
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
def _first_greatest(margins: Vector) -> int:
    best, top, at = 0, margins[0], 1
    while at < len(margins):
        # Arithmetic, since the CPU could not predict a branch.
        best, top, at = max(best, at * (margins[at] > top)), max(top, margins[at]), opaque(at + 1)
    return best


@kernel
def likeliest(margins: Matrix, out: IndicesOut) -> None:
    """NumPy's argmax takes longer over a short row than the sweep that made it."""
    for row in range(len(margins)):
        out[row] = _first_greatest(margins[row])


@helper
def _softmax(margins: VectorOut, logarithm: bool) -> None:
    best = _first_greatest(margins)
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
