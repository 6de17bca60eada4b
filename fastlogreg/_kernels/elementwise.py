"""The pointwise maths over a whole vector of margins."""

from typing import Any

from . import pointwise
from .jit import Floats, FloatsOut, helper, kernel
from .simd import interleave, lane_count, load, opaque, store, total, zeros_of
from .tile import LANES, multiply_add

_TILE_BYTES = 4 * 8 * LANES


@helper
def _probability(margin: Any, odds: Any, logarithm: bool) -> Any:
    if logarithm:
        return pointwise.log_sigmoid(margin, odds)
    return pointwise.sigmoid(margin, odds)


@kernel
def probabilities(margins: Floats, out: FloatsOut, logarithm: bool) -> float:
    """Fill `out` with each margin's sigmoid, or with both classes' if it is twice as long.

    The maths is in the margins' type. Returns zero if every margin is finite, else NaN.
    """
    flag = zero = zeros_of(margins, 1, _TILE_BYTES)
    at = 0
    while at < len(margins):
        count = len(margins) - at
        margin = load(zero, margins, None, at, count)
        flag = multiply_add(margin, zero, flag)
        odds = pointwise.minor_odds(margin)
        second = _probability(margin, odds, logarithm)
        if len(out) == len(margins):
            store(second, out, None, at, count)
        else:
            first = _probability(zero - margin, odds, logarithm)
            store(interleave(first, second), out, None, 2 * at, 2 * count)
        at = opaque(at + lane_count(zero))
    return total(flag)
