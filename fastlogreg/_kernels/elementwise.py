"""Probabilities and losses of margins that are given, with no X."""

from typing import Any

import numpy as np

from . import pointwise
from .jit import Floats, FloatsOut, MatrixOut, Table, Vector, helper, inner, kernel
from .simd import (
    interleave,
    lane,
    lane_count,
    load,
    opaque,
    stack_vector,
    store,
    total,
    zeros,
    zeros_of,
)
from .softmax import TILE, softmax_tile
from .sweep import GRADIENT, LOSS, LOSS_SUM, OFFSET_FLAG, PADDING, RANGE_FLAG, WEIGHT_SUM, sweep
from .tile import LANES, multiply_add
from .vectors import clear

_sweep = inner(sweep)

_TILE_BYTES = 4 * 8 * LANES
_BLOCK, _SUMS_SIZE = 512, 2 * (GRADIENT + 1 + PADDING)

# The first four of a sweep's sums.
Totals = tuple[float, float, float, float]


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


@kernel
def probability(margin: float, logarithm: bool) -> float:
    tile = zeros(1, LANES) + margin
    return lane(_probability(tile, pointwise.minor_odds(tile), logarithm), 0)


@helper
def _totals(sums: Any) -> Totals:
    return sums[0, LOSS_SUM], sums[0, WEIGHT_SUM], sums[0, RANGE_FLAG], sums[0, OFFSET_FLAG]


@kernel
def sum_losses(margins: Vector, labels: Vector, weights: Vector) -> Totals:
    """A sweep with no features, whose offsets are the margins."""
    n, sums, zero = len(margins), stack_vector(_SUMS_SIZE).reshape(2, -1), stack_vector(1)
    zero[0] = 0.0
    given = labels, labels[:0].view(np.float32), weights, margins, zero[:0], sums
    _sweep(None, None, n >= 0, None, None, 0, n, opaque(LOSS), zero, n, opaque(_BLOCK), *given)
    return _totals(sums)


def softmax_room(classes: int) -> MatrixOut:
    return np.empty((2 * classes, TILE))


@kernel
def softmax_rows(
    mode: int, margins: Table, labels: Vector, weights: Vector, out: MatrixOut, room: MatrixOut
) -> Totals:
    """The same for a mode with no gradient. `room` is from `softmax_room`."""
    sums, work = stack_vector(GRADIENT).reshape(1, -1), room.reshape(-1)
    given, (n, classes) = (labels, weights, room[:0], room[:0]), margins.shape
    clear(sums[0])
    for first in range(0, n, TILE):
        count = min(TILE, n - first)
        softmax_tile(mode, classes, first, count, given, margins[first:], work, out, sums)
    return _totals(sums)
