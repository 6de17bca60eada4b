"""One read of X: margins, the pointwise maths, then the gradient, a block at a time.

A row-major chunk is read as four far-apart streams of rows. Each is sequential, which the CPU's
own prefetcher follows at the speed of memory; four adjacent rows at a time defeat it.
"""

import math
from typing import Any

import numpy as np

from . import pointwise
from .jit import (
    Flag,
    MatrixOut,
    MaybeSparse,
    MaybeTable,
    MaybeVector,
    NarrowVector,
    Table,
    Vector,
    VectorOut,
    helper,
    kernel,
)
from .products import add_products
from .simd import (
    STREAMS,
    keep_first,
    lane,
    load,
    load_dealt,
    none_if,
    opaque,
    stack_vector,
    store,
    store_dealt,
    total,
    zeros,
)
from .sparse import MERGED_SQUARES, add_gradient, add_margins
from .tile import LANES, multiply_add
from .vectors import add_multiple, clear

# What a sweep computes from each row. The first five sum residual * (1, x); the rest fill `out`.
RESIDUALS = -1  # as LOSS, and `out` gets each residual
LOSS = 0  # the residual is weight * (p - label), and the loss is summed too
CURVED = 1  # the residual is CURVATURE's value, and `out` gets it
PRODUCT = 2  # the residual is weight * margin
COMBINATION = 3  # the residual is the weight
MARGINS = 4
CURVATURE = 5  # weight * p (1 - p)

# A chunk's row of sums. The flags stay zero on valid labels and weights, and on finite offsets.
LOSS_SUM, WEIGHT_SUM, RANGE_FLAG, OFFSET_FLAG, GRADIENT = range(5)
# Vectors over the features end in this many spare elements, so that tiles can overrun them.
PADDING = 16
NO_NARROW_LABELS = np.empty(0, np.float32)

MAX_BLOCK = 2048
# exp is one long chain of dependent steps, so four registers go through it side by side.
_EXP_LANES = 4 * LANES
_LANES = 2 * LANES
_OVERRUN_BLOCK = MAX_BLOCK + _EXP_LANES
# Each row at most doubles a lane's compounded odds: take their logarithm before they overflow.
_ROWS_PER_LOGARITHM = 4096


@helper
def _next_block(done: int, rows: int, block: int, transposed: Any) -> tuple[int, int, int]:
    """The first row, the spacing of the streams and the size of the block after `done` rows."""
    if transposed is not None:
        return done, 0, min(block, rows - done)
    dealt = rows & -STREAMS
    if done < dealt:
        return done >> 2, dealt >> 2, min(block, dealt - done)
    return done, 0, min(1, rows - done)


@kernel
def sweep(
    table: MaybeTable,
    sparse: MaybeSparse,
    transposed: Flag,
    shift: MaybeVector,
    squared: Flag,
    start: int,
    stop: int,
    mode: int,
    parameters: Vector,
    chunk: int,
    block: int,
    labels: Vector,
    narrow_labels: NarrowVector,
    weights: Vector,
    offsets: Vector,
    out: VectorOut,
    sums: MatrixOut,
) -> None:
    """Sweep rows start to stop of X, which is `table` or its transpose, less `shift`, or `sparse`.

    `parameters` is the intercept, then the coefficients. The vectors over rows begin at `start`;
    weights and offsets may be empty, and labels come in either float type, with the other empty.
    `sums` has a row for each chunk and one more to work in. Sparse rows count as transposed, since
    they too are taken in order.
    """
    features, coef = len(parameters) - 1, sums[len(sums) - 1]
    if sparse is None or sparse[4] == MERGED_SQUARES:
        clear(coef)
    if table is not None:
        for feature in range(features):
            coef[feature] = parameters[1 + feature]
    margins = stack_vector(_OVERRUN_BLOCK)
    odds = stack_vector(MAX_BLOCK)
    residuals = stack_vector(MAX_BLOCK)
    zero, wide = zeros(1, _LANES), zeros(1, _EXP_LANES)
    stride = 2 if transposed is None else 0
    weighted, curved, leading_zeros = len(weights) > 0, mode in (CURVED, CURVATURE), 0
    # First curvatures are often taken where every coefficient is zero, and then need no product.
    while curved and leading_zeros < features and parameters[1 + leading_zeros] == 0:
        leading_zeros = opaque(leading_zeros + 1)
    multiplies = mode != COMBINATION and leading_zeros < features

    for index in range(len(sums) - 1):
        base = index * chunk
        rows = min(chunk, stop - start - base)
        results = sums[index]
        gradient = results[GRADIENT + 1 :]
        clear(results)
        losses = compounded = weight_sum = residual_sum = range_flag = offset_flag = zero
        done = compounding = waiting = waiting_first = waiting_spacing = 0
        while done < rows or waiting > 0:
            first, apart, size = _next_block(done, rows, block, transposed)
            if waiting > 0 and (size != waiting or apart != waiting_spacing):
                size, apart = 0, waiting_spacing
            spacing = none_if(transposed, apart)

            at = 0
            while at < size:
                margin = zero + parameters[0]
                if len(offsets) > 0:
                    row = base + first + (at >> stride)
                    offset = load_dealt(zero, offsets, row, spacing, size - at)
                    offset_flag = multiply_add(offset, zero, offset_flag)
                    margin = margin + offset
                store(margin, margins, None, at, None)
                at = opaque(at + _LANES)

            new, old = start + base + first, start + base + waiting_first
            wanted, span = size > 0 and multiplies, max(size, waiting)
            if table is not None and (wanted or waiting > 0):
                if transposed is None:
                    dot = (wanted, new, 0, coef, margins)
                    combination = (waiting > 0, old, 0, residuals, gradient)
                    height, width = span, features
                else:
                    dot = (waiting > 0, 0, old, residuals, gradient)
                    combination = (wanted, 0, new, coef, margins)
                    height, width = features, span
                add_products(
                    table, transposed, shift, squared, height, width, spacing, dot, combination
                )
            if sparse is not None:
                add_gradient(sparse, old, waiting, residuals, coef[:features], gradient)
                add_margins(sparse, new, size if wanted else 0, parameters[1:], margins)

            if mode <= LOSS or curved:
                # Lanes past the block are then sure of label 0, so they add nothing to any sum.
                store(wide - math.inf, margins, None, size, None)
                at = 0
                while at < size:
                    many = pointwise.minor_odds(load(wide, margins, None, at, None))
                    store(many, odds, None, at, None)
                    at = opaque(at + _EXP_LANES)

            at = 0
            while at < size and mode <= LOSS:
                row, count = base + first + (at >> stride), size - at
                margin = load(zero, margins, None, at, None)
                minor = load(zero, odds, None, at, None)
                if len(labels) > 0:
                    label = load_dealt(zero, labels, row, spacing, count)
                else:
                    label = load_dealt(zero, narrow_labels, row, spacing, count)
                range_flag = pointwise.add_outside_unit(range_flag, label)
                loss = pointwise.hinge(margin, label)
                residual = pointwise.residual(margin, label, minor)
                if weighted:
                    weight = load_dealt(zero, weights, row, spacing, count)
                    range_flag = pointwise.add_negative_part(range_flag, weight)
                    weight_sum = weight_sum + weight
                    loss = pointwise.times(weight, loss + pointwise.log1p(minor))
                    residual = pointwise.times(weight, residual)
                else:
                    compounded = pointwise.compound(compounded, minor)
                losses = losses + loss
                residual_sum = residual_sum + residual
                store(residual, residuals, None, at, None)
                if mode == RESIDUALS:
                    store_dealt(residual, out, row, spacing, count)
                at = opaque(at + _LANES)

            while at < size:
                row, count = base + first + (at >> stride), size - at
                value = load(zero, margins, None, at, None)
                if curved:
                    value = pointwise.curvature(load(zero, odds, None, at, None))
                elif mode == COMBINATION:
                    value = zero + 1.0
                if weighted:
                    value = pointwise.times(load_dealt(zero, weights, row, spacing, count), value)
                if mode >= MARGINS or curved:
                    store_dealt(value, out, row, spacing, count)
                if mode < MARGINS:
                    value = keep_first(value, count)
                    residual_sum = residual_sum + value
                    store(value, residuals, None, at, None)
                at = opaque(at + _LANES)

            done += size
            waiting = size if mode < MARGINS else 0
            waiting_first, waiting_spacing = first, apart
            compounding += size
            if mode <= LOSS and (compounding >= _ROWS_PER_LOGARITHM or size == 0):
                at = 0
                while at < _LANES:
                    results[LOSS_SUM] += math.log1p(lane(compounded, at))
                    at = opaque(at + 1)
                compounded, compounding = zero, 0

        results[LOSS_SUM] += total(losses)
        results[WEIGHT_SUM] = total(weight_sum) if weighted else rows
        results[RANGE_FLAG] = total(range_flag)
        results[OFFSET_FLAG] = total(offset_flag)
        results[GRADIENT] = total(residual_sum)


@kernel
def add_chunks(sums: Table, out: VectorOut) -> None:
    for index in range(len(sums)):
        add_multiple(sums, index, 1.0, out, 0, len(out))
