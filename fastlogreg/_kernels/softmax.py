"""One read of X for three or more classes: margins, the softmax, then the gradient, by blocks.

In the products, classes lie along the lanes, padded to whole registers. In the softmax, rows do.
"""

import math
from typing import Any

from . import pointwise
from .jit import Matrix, MatrixOut, MaybeRoom, MaybeSparse, MaybeTable, Vector, helper, kernel
from .matrices import SPARE_ROWS, add_strips
from .simd import keep_first, load, load_across, none_if, opaque, store, store_across, total, zeros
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
    RESIDUALS,
    WEIGHT_SUM,
)
from .tile import LANES, multiply_add

# Modes beside `sweep`'s. Here PRODUCT takes the probabilities at which to apply the Hessian, and
# COMBINATION takes the offsets as its residuals.
PROBABILITIES, LOG_PROBABILITIES = CURVATURE + 1, CURVATURE + 2

LOSS_ALONE = RESIDUALS - 1

BLOCK = 64
# Rows of a chunk's sums beside one for each feature: the totals, the intercepts, and room to spare.
EXTRA_ROWS = 2 + SPARE_ROWS

# Rows that go through the softmax side by side.
TILE = 4 * LANES
# Columns of a column-major block at a time: more would leave cache before their lines were used up.
_SLAB = 16
# Past this many features, asking for the whole of the next block would push this one out of cache.
_WIDE = 128
# Columns of a float32 block that are converted at a time, and the spare ones after each run.
_WIDENED, _GAP = 128, 2 * LANES
WIDENED_ROOM = (BLOCK + _GAP) * (_WIDENED + _GAP)


@helper
def _widen(source: Any, out: Any) -> None:
    like, width = zeros(1, _GAP), source.shape[1]
    for row in range(len(source)):
        at = 0
        while at < width:
            store(load(like, source, row, at, width - at), out, row, at, None)
            at = opaque(at + _GAP)


@helper
def _add_slab(slab: Any, room: Any, no_room: Any, held: bool, product: Any) -> None:
    """`product` is whether to transpose the slab, and the other arguments of `add_strips`.

    It would convert a float32 value anew for each strip of classes, at the cost of a multiply-add,
    so those are first copied to the `room`, unless they are `held` there already.
    """
    transposed, right, ahead, out = product
    if no_room is not None:
        add_strips(slab.T if transposed else slab, right, opaque(0), right.shape[1], ahead, out)
    if room is not None:
        by_column = slab.strides[1] != slab.itemsize and slab.shape[1] > 1
        source = slab.T if by_column else slab
        height, width = source.shape
        copy = room[: height * (width + _GAP)].reshape(height, width + _GAP)
        _widen(source[: 0 if held else height], copy)
        left = copy[:, :width].T if transposed != by_column else copy[:, :width]
        add_strips(left, right, opaque(0), right.shape[1], ahead, out)


@helper
def _add_margins(block: Any, room: Any, coef: Any, margins: Any) -> None:
    (down, across), features = block.strides, len(coef)
    in_slabs = abs(down) < abs(across) or room is not None
    step = _WIDENED if room is not None else _SLAB if in_slabs else max(1, features)
    for start in range(0, features, step):
        ahead = down * (BLOCK if features < _WIDE else SPARE_ROWS)
        if in_slabs:
            ahead = across * step if start + step < features else down * BLOCK - across * start
        slab = block[:, start : start + step]
        product = False, coef[start : start + step], (slab, ahead), margins
        _add_slab(slab, room, none_if(room, 0), False, product)


@helper
def _add_gradient(block: Any, room: Any, known: bool, residuals: Any, out: Any) -> None:
    """If the margins are `known`, any `room` still holds their last slab."""
    features = block.shape[1]
    step = _WIDENED if room is not None else max(1, features)
    for start in range((features - 1) // step * step, -1, -step):
        slab, held = block[:, start : start + step], known and start + step >= features
        _add_slab(slab, room, none_if(room, 0), held, (True, residuals, None, out[start:]))


@helper
def softmax_tile(
    mode: int,
    classes: int,
    first: int,
    count: int,
    given: Any,
    margins: Any,
    work: Any,
    out: Any,
    results: Any,
) -> None:
    """Turn the margins of a tile of rows into residuals, or into their values in `out`."""
    (labels, weights, offsets, held), zero = given, zeros(1, TILE)
    weight = (
        load(zero, weights, None, first, count) if len(weights) else keep_first(zero + 1.0, count)
    )
    label = load(zero, labels, None, first, count) if mode <= LOSS else zero
    top, flag, odds = zero - math.inf, zero, work[classes * TILE :]
    for at in range(classes):
        margin = load_across(zero, margins, 0, at, count)
        if len(offsets) > 0:
            margin = margin + load_across(zero, offsets, first, at, count)
        top, flag = pointwise.larger(margin, top), multiply_add(margin, zero, flag)
        store(margin, work, None, at * TILE, None)
    results[0, OFFSET_FLAG] += total(flag)
    results[0, WEIGHT_SUM] += total(weight)

    linear, mean, own = PRODUCT <= mode <= MARGINS, zero, zero + math.nan
    for at in range(classes if mode == PRODUCT else 0):
        chance = load_across(zero, held, first, at, count)
        mean = multiply_add(chance, load(zero, work, None, at * TILE, None), mean)
        store(chance, odds, None, at * TILE, None)
    for at in range(0 if linear else classes):
        below = pointwise.below(load(zero, work, None, at * TILE, None), top)
        store(below, work, None, at * TILE, None)
        store(pointwise.minor_odds(below), odds, None, at * TILE, None)
    # The top class's odds of 1 stay out of the sum: as for two classes, the loss is its log1p.
    lesser, tops = zero, zero - 1.0
    for at in range(0 if linear else classes):
        value = load(zero, odds, None, at * TILE, None)
        is_top = pointwise.where_equal(value, 1.0, value, zero)
        lesser, tops = lesser + (value - is_top), tops + is_top
    others = lesser + tops
    share, loss = pointwise.top_chance(others), zero
    if mode <= LOSS or mode == LOG_PROBABILITIES:
        loss = pointwise.top_loss(others)
    if mode <= LOSS:
        for at in range(classes):
            below = load(zero, work, None, at * TILE, None)
            own = pointwise.where_equal(label, float(at), below, own)
        results[0, LOSS_SUM] += total(pointwise.times(weight, loss - own))
        # A label that names no class has left a NaN.
        flag = pointwise.add_negative_part(pointwise.add_negative_part(zero, weight), own * own)
        results[0, RANGE_FLAG] += total(flag)

    for at in range(0 if mode == LOSS_ALONE else classes):
        value, own_odds = (
            load(zero, work, None, at * TILE, None),
            load(zero, odds, None, at * TILE, None),
        )
        if mode == PRODUCT:
            value = pointwise.times(own_odds, value - mean)
        elif linear or mode == LOG_PROBABILITIES:
            value = value - loss
        else:
            value, rest = own_odds * share, (others - (own_odds - 1.0)) * share
            if mode == CURVATURE:
                value = value * rest
            elif mode <= LOSS:
                value = pointwise.where_equal(label, float(at), zero - rest, value)
        value = pointwise.times(weight, value)
        if mode < MARGINS:
            results[1, at] += total(value)
            store_across(value, margins, 0, at, count)
        if mode >= MARGINS or mode == RESIDUALS:
            store_across(value, out, first, at, count)


@kernel
def softmax_sweep(
    table: MaybeTable,
    room: MaybeRoom,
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

    A float32 table has contiguous rows or columns, and comes with `WIDENED_ROOM` values of `room`.
    `parameters` has a row of intercepts, then one for each feature. `margins` and `odds` are room
    for a block. `sums` comes zeroed, with rows for each chunk where there is a gradient.
    """
    features, width = len(parameters) - 1, parameters.shape[1]
    height = features + EXTRA_ROWS if mode < MARGINS else 1
    like, given, first = zeros(1, LANES), (labels, weights, offsets, held), 0
    while first < rows:
        index = first // chunk
        count = min(BLOCK, rows - first, (index + 1) * chunk - first)
        results = sums[index * height : (index + 1) * height]
        for row in range(count):
            at = 0
            while at < width:
                store(load(like, parameters, 0, at, None), margins, row, at, None)
                at = opaque(at + LANES)
        used = 0 if mode == COMBINATION else count
        if table is not None:
            _add_margins(table[first : first + used], room, parameters[1:], margins)
        if sparse is not None:
            add_class_products(sparse, first, used, True, margins, parameters[1:])

        for row in range(0, count, TILE):
            some, work = min(TILE, count - row), odds.reshape(-1)
            softmax_tile(mode, classes, first + row, some, given, margins[row:], work, out, results)

        if table is not None and mode < MARGINS:
            _add_gradient(table[first : first + count], room, used > 0, margins, results[2:])
        if sparse is not None and mode < MARGINS:
            add_class_products(sparse, first, count, None, margins, results[2 : 2 + features])
        first += count
