"""One read of X for three or more classes: margins, the softmax, then the gradient, by blocks.

Classes lie along the lanes, padded to whole registers with a margin of -inf.
"""

import math
from typing import Any

from . import pointwise
from .jit import Matrix, MatrixOut, MaybeSparse, MaybeStrided, Vector, helper, kernel
from .simd import (
    STREAMS,
    add_to,
    lane,
    lane_count,
    lane_sums,
    load,
    load_column,
    opaque,
    prefetch,
    store,
    zeros,
)
from .sparse import add_class_products
from .sweep import (
    COMBINATION,
    CURVATURE,
    LOSS,
    LOSS_SUM,
    MARGINS,
    OFFSET_FLAG,
    PRODUCT,
    RANGE_FLAG,
    WEIGHT_SUM,
)
from .tile import LANES, multiply_add

# Modes beside `sweep`'s. Here PRODUCT takes the probabilities at which to apply the Hessian, and
# COMBINATION takes the offsets as its residuals.
PROBABILITIES, LOG_PROBABILITIES = CURVATURE + 1, CURVATURE + 2

BLOCK = 64
# Rows of a chunk's sums beside one for each feature: the totals, the intercepts, and room to spare.
EXTRA_ROWS = 2 + STREAMS

_TWO, _FOUR = 2 * LANES, 4 * LANES


@helper
def _add_strip(zero: Any, more: Any, left: Any, right: Any, column: int, out: Any) -> None:
    """A strip as wide as `zero` and `more`, or None, together: LLVM wants powers of two."""
    row, beside = 0, column + lane_count(zero)
    while row < left.shape[0]:
        sums, others, at = zero, more, 0
        while at < left.shape[1]:
            values = load(zero, right, at, column, None)
            sums = multiply_add(load_column(zero, left, row, at), values, sums)
            if more is not None:
                values = load(more, right, at, beside, None)
                others = multiply_add(load_column(more, left, row, at), values, others)
            at += 1
        add_to(sums, out, row, column)
        if more is not None:
            add_to(others, out, row, beside)
        row += STREAMS


@helper
def _add_product(left: Any, right: Any, out: Any) -> None:
    """out += left @ right, in strips as wide as the registers allow. Spare rows get rubbish."""
    column, one, two = 0, zeros(STREAMS, LANES), zeros(STREAMS, _TWO)
    while column < out.shape[1]:
        rest = out.shape[1] - column
        if rest == LANES:
            _add_strip(one, None, left, right, column, out)
            column += LANES
        elif rest in (_TWO, _FOUR):
            _add_strip(two, None, left, right, column, out)
            column += _TWO
        else:
            _add_strip(two, one, left, right, column, out)
            column += _TWO + LANES


@helper
def _subtract_top(margins: Any, row: int, classes: int) -> float:
    """Make the row's greatest margin zero. Returns zero if all were finite, else NaN."""
    top, flag, at = -math.inf, 0.0, 0
    while at < classes:
        margin = margins[row, at]
        top, flag, at = margin if margin > top else top, flag + 0 * margin, opaque(at + 1)
    like, at = zeros(1, LANES), 0
    while at < margins.shape[1]:
        below = pointwise.below(load(like, margins, row, at, None), like + top)
        store(below, margins, row, at, None)
        at = opaque(at + LANES)
    return flag


@helper
def _other_odds(margins: Any, odds: Any, row: int) -> float:
    """The sum of the row's odds, less the 1 of its top class: as for two, the loss is its log1p."""
    lesser = tops = like = zeros(1, LANES)
    at = 0
    while at < margins.shape[1]:
        top = pointwise.is_top(load(like, margins, row, at, None))
        lesser, tops = lesser + (load(like, odds, row, at, None) - top), tops + top
        at = opaque(at + LANES)
    return lane(lane_sums(lesser), 0) + (lane(lane_sums(tops), 0) - 1)


@helper
def _apply_curvature(margins: Any, row: int, weight: float, held: Any, held_row: int) -> None:
    """Replace the margins s with weight * (diag(p) - outer(p)) @ s."""
    mean = 0.0
    for at in range(held.shape[1]):
        mean += held[held_row, at] * margins[row, at]
    for at in range(margins.shape[1]):
        share = weight * held[held_row, at] if at < held.shape[1] else 0.0
        margins[row, at] = share * (margins[row, at] - mean) if share > 0 else 0.0


@kernel
def softmax_sweep(
    table: MaybeStrided,
    sparse: MaybeSparse,
    mode: int,
    classes: int,
    parameters: Matrix,
    rows: int,
    chunk: int,
    labels: Vector,
    weights: Vector,
    offsets: Matrix,
    held: Matrix,
    out: MatrixOut,
    margins: MatrixOut,
    odds: MatrixOut,
    sums: MatrixOut,
) -> None:
    """Sweep the rows of X, which is `table` or `sparse`. Weights and offsets may be empty.

    `parameters` has a row of intercepts, then one for each feature. `margins` and `odds` are room
    for a block. `sums` comes zeroed, with rows for each chunk where there is a gradient.
    """
    features, width = len(parameters) - 1, parameters.shape[1]
    height = features + EXTRA_ROWS if mode < MARGINS else 1
    like, wide = zeros(1, LANES), zeros(1, _FOUR)
    flat_margins, flat_odds, first = margins.reshape(-1), odds.reshape(-1), 0
    while first < rows:
        index = first // chunk
        count = min(BLOCK, rows - first, (index + 1) * chunk - first)
        results = sums[index * height : (index + 1) * height]
        loss = weight_sum = flag = 0.0

        for row in range(count):
            at = 0
            while at < width:
                margin = load(like, parameters, 0, at, None)
                if len(offsets) > 0:
                    margin = margin + load(like, offsets, first + row, at, classes - at)
                store(margin, margins, row, at, None)
                at = opaque(at + LANES)
        used = 0 if mode == COMBINATION else count
        if table is not None:
            _add_product(table[first : first + used], parameters[1:], margins)
        if sparse is not None:
            add_class_products(sparse, first, used, features, True, parameters[1:], margins)

        if not PRODUCT <= mode <= MARGINS:
            for row in range(count):
                flag += _subtract_top(margins, row, classes)
            # The rows of a block are contiguous, so exp runs across their ends.
            at = 0
            while at < count * width:
                many = pointwise.minor_odds(load(wide, flat_margins, None, at, None))
                store(many, flat_odds, None, at, None)
                at = opaque(at + _FOUR)

        for row in range(used):
            if table is not None:
                # Keep memory busy meanwhile, with the next block.
                at = 0
                while at < features and table.strides[1] == 8:
                    prefetch(table, first + BLOCK + row, at)
                    at = opaque(at + 8)
            weight = weights[first + row] if len(weights) > 0 else 1.0
            weight_sum += weight
            if mode == PRODUCT:
                _apply_curvature(margins, row, weight, held, first + row)
                continue
            others = 0.0 if mode == MARGINS else _other_odds(margins, odds, row)
            share = weight / (1 + others)
            if mode <= LOSS:
                given = labels[first + row]
                label = int(given) if 0 <= given < classes else 0
                if label != given or not weight >= 0:
                    results[0, RANGE_FLAG] = 1.0
                own, at = margins[row, label], 0
                while at < width:
                    residual = pointwise.times(like + share, load(like, odds, row, at, None))
                    store(residual, margins, row, at, None)
                    at = opaque(at + LANES)
                if weight != 0:
                    loss += weight * (math.log1p(others) - own)
                    margins[row, label] = -share * (others + (1 - odds[row, label]))
                if mode == LOSS:
                    continue
            logarithm, at = math.log1p(others) if mode == LOG_PROBABILITIES else 0.0, 0
            while at < classes:
                value = margins[row, at] - logarithm
                if mode == MARGINS:
                    flag += 0 * value
                elif mode == PROBABILITIES:
                    value = share * odds[row, at]
                elif mode == CURVATURE:
                    value = share * odds[row, at] * (others + (1 - odds[row, at])) / (1 + others)
                out[first + row, at] = value
                at = opaque(at + 1)

        if mode < MARGINS:
            for row in range(count):
                at = 0
                while at < width:
                    add_to(load(like, margins, row, at, None), results, 1, at)
                    at = opaque(at + LANES)
            if table is not None:
                _add_product(table[first : first + count].T, margins, results[2:])
            if sparse is not None:
                add_class_products(sparse, first, count, features, False, margins, results[2:])
        results[0, LOSS_SUM] += loss
        results[0, WEIGHT_SUM] += weight_sum
        results[0, OFFSET_FLAG] += flag
        first += count
