"""One read of X: a block holds a tile in its registers from the margins to the gradient.

The threads of a block form groups of `lanes`. A group takes a few rows, and each lane a few columns
of them, so neighbouring threads read neighbouring values. A margin is a sum across lanes, through
shared memory. The gradient needs no such sum: each group has its own row of `sums`.

Rows and columns past the end of X repeat its last, with no effect. Every load is then
unconditional, so all of a tile's are in flight at once, and every thread meets every barrier.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..softmax import LOG_PROBABILITIES, PROBABILITIES
from ..sweep import (
    COMBINATION,
    CURVATURE,
    GRADIENT,
    LOSS,
    LOSS_SUM,
    MARGINS,
    OFFSET_FLAG,
    PRODUCT,
    RANGE_FLAG,
    WEIGHT_SUM,
)
from . import pointwise
from .memory import (
    address_of,
    get,
    load_float32,
    load_float64,
    opaque,
    prefetch,
    put,
    read,
    small,
    store_float64,
)
from .toolkit import THREADS, Kernel, Strided, cuda, helper, variant

# One more mode: the index of each row's likeliest class.
LIKELIEST = LOG_PROBABILITIES + 1

# A thread's part of a tile. It fills a quarter of the registers that it may use.
_COLUMNS, _COLUMN_BYTES = 4, 32
_SLOPES = _COLUMNS + 1
# Reads of shared memory that wait together.
_READ_TOGETHER = 4


class Tiling(NamedTuple):
    """The host works this out, as kernels divide slowly and their arguments take no registers."""

    lanes: int
    groups: int
    height: int  # the rows of a tile
    panel: int  # its columns
    padded: int  # the columns of X, rounded up to whole panels
    parts: int  # the threads that share the sum of a row's terms
    threads: int  # in a block


def tiling_for(features: int, itemsize: int) -> Tiling:
    n_own = _COLUMN_BYTES // itemsize
    # Each row of a tile needs a thread for its pointwise maths, hence the least.
    lanes = max(n_own, min(THREADS, -(-features // _COLUMNS)))
    groups, panel, warp = THREADS // lanes, lanes * _COLUMNS, THREADS // 8
    height, padded = groups * n_own, -(-max(1, features) // panel) * panel
    # A block has no idle warps, which leaves their registers to another block.
    threads = -(-groups * lanes // warp) * warp
    parts = min(threads // height, math.isqrt(lanes))
    return Tiling(lanes, groups, height, panel, padded, parts, threads)


@helper
def _two_classes(
    mode: int, margin: float, label: float, weight: float, out: Strided, row: int, totals: Any
) -> float:
    """Finish a row, and return its residual."""
    odds = pointwise.minor_odds(margin)
    if mode == LOSS:
        loss = pointwise.hinge(margin, label) + pointwise.log1p(odds)
        totals[LOSS_SUM] += pointwise.times(weight, loss)
        totals[RANGE_FLAG] = pointwise.add_outside_unit(totals[RANGE_FLAG], label)
        return pointwise.times(weight, pointwise.residual(margin, label, odds))
    if mode < MARGINS:
        return pointwise.times(weight, 1.0 if mode == COMBINATION else margin)
    if mode == MARGINS:
        put(out, row, 0, margin)
    elif mode == CURVATURE:
        put(out, row, 0, pointwise.times(weight, pointwise.curvature(odds)))
    elif mode == PROBABILITIES:
        put(out, row, 0, pointwise.sigmoid(-margin, odds))
        put(out, row, 1, pointwise.sigmoid(margin, odds))
    elif mode == LOG_PROBABILITIES:
        put(out, row, 0, pointwise.log_sigmoid(-margin, odds))
        put(out, row, 1, pointwise.log_sigmoid(margin, odds))
    else:
        put(out, row, 0, 1.0 if margin >= 0 else 0.0)
    totals[OFFSET_FLAG] += 0 * margin
    return 0.0


@helper
def _apply_curvature(classes: int, own: Strided, weight: float, held: Strided, row: int) -> None:
    """Replace a row's margins s with weight * (diag(p) - outer(p)) @ s."""
    mean = 0.0
    for at in range(classes):
        mean += get(held, row, at) * get(own, at, 0)
    for at in range(classes):
        put(own, at, 0, pointwise.times(weight * get(held, row, at), get(own, at, 0) - mean))


@helper
def _many_classes(
    mode: int,
    classes: int,
    own: Strided,
    label: float,
    weight: float,
    offsets: Strided,
    out: Strided,
    row: int,
    totals: Any,
) -> None:
    """Finish a row. The column `own` holds its margins without offsets, and gets its residuals."""
    top, likeliest = -math.inf, 0
    for at in range(classes):
        offset = read(offsets, row, at, 0.0)
        margin = get(own, at, 0) + offset
        put(own, at, 0, margin)
        totals[OFFSET_FLAG] += 0 * (offset if mode == LOSS else margin)
        if margin > top:
            top, likeliest = margin, at
        if mode == MARGINS:
            put(out, row, at, margin)
    if mode == LIKELIEST:
        put(out, row, 0, likeliest)
    if mode in (MARGINS, LIKELIEST):
        return
    # The top class's odds of 1 would round the others away.
    others = 0.0
    for at in range(classes):
        odds = pointwise.minor_odds(pointwise.below(get(own, at, 0), top))
        others += odds - 1 if at == likeliest else odds
    share, logarithm = weight / (1 + others), math.log1p(others)
    index = int(label) if 0 <= label < classes else 0
    if mode == LOSS and index != label:
        totals[RANGE_FLAG] = -1.0
    for at in range(classes):
        below = pointwise.below(get(own, at, 0), top)
        odds = pointwise.minor_odds(below)
        if mode == LOSS and at == index:
            totals[LOSS_SUM] += pointwise.times(weight, logarithm - below)
            put(own, at, 0, pointwise.times(weight, (odds - 1 - others) / (1 + others)))
        elif mode == LOSS:
            put(own, at, 0, pointwise.times(weight, odds / (1 + others)))
        elif mode == CURVATURE:
            put(out, row, at, share * odds * (others + (1 - odds)) / (1 + others))
        else:
            put(out, row, at, share * odds if mode == PROBABILITIES else below - logarithm)


@helper
def _load_spaced(address: int, spacing: int, values: Any) -> None:
    for at in range(len(values)):
        values[at] = load_float64(address + at * 8 * spacing)


@helper
def _prefetch_tile(address: int, size: int) -> None:
    """Keep memory busy while the block computes, with its next tile."""
    for turn in range(_COLUMNS):
        offset = small((turn * cuda.blockDim.x + cuda.threadIdx.x) * _COLUMN_BYTES)
        if offset < size:
            prefetch(address + offset)


@helper
def _add_to(address: int, value: float, fresh: bool) -> None:
    store_float64(address, value if fresh else value + load_float64(address))


@helper
def _sum_spaced(values: Any, start: int, stop: int, spacing: int) -> float:
    total, start, stop = 0.0, small(start), small(stop)
    while start < stop:
        for _ in range(_READ_TOGETHER):
            value = values[min(start, small(stop - 1))]
            total, start = total + (value if start < stop else 0.0), small(start + spacing)
    return total


@helper
def _sum_lanes(terms: Any, partial: Any, tiling: Tiling, row: int, part: int) -> float:
    """The sum of each row of the terms, in the thread of that number. All take a part in it."""
    thread, start = cuda.threadIdx.x, row * (tiling.lanes | 1)
    cuda.syncthreads()
    if part < tiling.parts:
        partial[thread] = _sum_spaced(terms, start + part, start + tiling.lanes, tiling.parts)
    cuda.syncthreads()
    return _sum_spaced(
        partial, row, tiling.parts * tiling.height if part == 0 else 0, tiling.height
    )


@functools.cache
def sweep_for(itemsize: int, many: bool) -> Kernel:
    """The kernel for one float type, and for two classes or more."""
    dtype, load = (np.float32, load_float32) if itemsize == 4 else (np.float64, load_float64)
    n_own = _COLUMN_BYTES // itemsize
    n_terms = (n_own + 1) * THREADS

    @helper
    def load_tile(X: Strided, start: int, rows: Any, columns: Any, tile: Any) -> None:
        """`rows` and `columns` are each a thread's first, their spacing and the last of all."""
        for row in range(n_own):
            address = start + min(small(rows[0] + row * rows[1]), small(rows[2])) * X.down
            for at in range(_COLUMNS):
                column = min(small(columns[0] + at * columns[1]), small(columns[2]))
                tile[row, at] = load(address + column * X.across)

    @helper
    def multiply(tile: Any, shift: Any, coef: Any, squared: bool, terms: Any, places: Any) -> None:
        """A thread's terms of its rows' margins, to `places`: the first, and their spacing."""
        for row in range(n_own):
            total = 0.0
            for at in range(_COLUMNS):
                term = (tile[row, at] - shift[at]) * coef[at]
                total += term * term if squared else term
            terms[small(places[0] + row * places[1])] = total

    @helper
    def combine(tile: Any, shift: Any, residuals: Any, squared: bool, gradient: Any) -> None:
        for row in range(n_own):
            gradient[_COLUMNS] += residuals[row]
            for at in range(_COLUMNS):
                term = (tile[row, at] - shift[at]) * residuals[row]
                gradient[at] += term * term if squared else term

    @variant(itemsize, many)
    def sweep(
        X: Strided,
        n_rows: int,
        features: int,
        classes: int,
        tiling: Tiling,
        mode: int,
        squared: int,
        parameters: Strided,
        labels: Strided,
        weights: Strided,
        offsets: Strided,
        held: Strided,
        out: Strided,
        margins: Strided,
        sums: Strided,
    ) -> None:
        """Sweep X in a mode of the CPU's kernels. Every block must have a tile.

        `parameters` has a row for each output and a last one for the shift, each padded with zeros
        to whole panels, as are the gradients in `sums`. For many classes, `margins` is room for a
        tile's, with a row for each block and class. These three have contiguous rows.
        """
        terms = cuda.shared.array(n_terms, np.float64)
        partial = cuda.shared.array(THREADS, np.float64)
        finished = cuda.shared.array(THREADS, np.float64)
        all_totals = cuda.shared.array((GRADIENT, THREADS), np.float64)
        tile = cuda.local.array((n_own, _COLUMNS), dtype)
        shift = cuda.local.array(_COLUMNS, np.float64)
        coef = cuda.local.array(_COLUMNS, np.float64)
        residuals = cuda.local.array(n_own, np.float64)
        gradient = cuda.local.array(_SLOPES, np.float64)  # the intercept's comes last

        lanes, groups, height, panel, padded, _, _ = tiling
        thread, block, outputs = cuda.threadIdx.x, cuda.blockIdx.x, classes if many else 1
        totals = all_totals[:, thread]
        gradient[:], totals[:] = 0.0, 0.0
        # A spare thread repeats the last one's work, and writes none of it.
        worker = min(thread, groups * lanes - 1)
        group, lane = worker // lanes, worker % lanes
        if abs(X.down) < abs(X.across):
            group, lane = worker % groups, worker // groups
        place, part = small(thread % height), small(thread // height)
        room = margins.address + block * classes * margins.down
        own = Strided(room + 8 * thread, margins.down, 0, 0)
        shifts = parameters.address + outputs * parameters.down + 8

        first, stride = block * height, cuda.gridDim.x * height
        while first < n_rows:
            # Else all that follows from these is worked out ahead, and outgrows the registers.
            group, lane, place, part = opaque(group), opaque(lane), opaque(place), opaque(part)
            start, rows = (
                X.address + first * X.down,
                (group, groups, min(height, n_rows - first) - 1),
            )
            load_tile(X, start, rows, (lane, lanes, max(0, features - 1)), tile)
            if X.down == features * itemsize:
                _prefetch_tile(
                    start + stride * X.down, min(height, n_rows - first - stride) * X.down
                )
            has_row, row = thread <= rows[2], first + thread
            label = weight = offset = margin = 0.0
            if has_row:
                label, weight = read(labels, row, 0, 0.0), read(weights, row, 0, 1.0)
                offset = 0.0 if many else read(offsets, row, 0, 0.0)

            # An odd pitch spreads the rows of the terms over the banks of shared memory.
            places, column = (group * (lanes | 1) + lane, groups * (lanes | 1)), lane
            while column < padded:
                if column >= panel:
                    load_tile(X, start, rows, (column, lanes, features - 1), tile)
                _load_spaced(shifts + 8 * column, lanes, shift)
                for output in range(outputs):
                    _load_spaced(address_of(parameters, output, 1) + 8 * column, lanes, coef)
                    if column < panel:
                        margin = get(parameters, output, 0)
                    elif many and has_row:
                        margin = get(own, output, 0)
                    if squared and not many:
                        multiply(tile, shift, coef, True, terms, places)
                    else:
                        multiply(tile, shift, coef, False, terms, places)
                    margin += _sum_lanes(terms, partial, tiling, place, part)
                    if many and thread < height:
                        put(own, output, 0, margin if has_row else 0.0)
                column = small(column + panel)

            residual = 0.0
            if has_row:
                totals[WEIGHT_SUM] += weight
                totals[RANGE_FLAG] = pointwise.add_negative_part(totals[RANGE_FLAG], weight)
                if not many:
                    totals[OFFSET_FLAG] += 0 * offset
                    residual = _two_classes(mode, margin + offset, label, weight, out, row, totals)
                elif mode == PRODUCT:
                    _apply_curvature(classes, own, weight, held, row)
                else:
                    _many_classes(mode, classes, own, label, weight, offsets, out, row, totals)
            finished[thread] = residual
            cuda.syncthreads()

            # The gradient of one output in one panel stays in registers to the end.
            keeps, column = not many and padded == panel, lane
            while column < padded and mode < MARGINS:
                if padded > panel:
                    load_tile(X, start, rows, (column, lanes, features - 1), tile)
                    _load_spaced(shifts + 8 * column, lanes, shift)
                for output in range(outputs):
                    if many:
                        _load_spaced(room + output * margins.down + 8 * group, groups, residuals)
                    for at in range(0 if many else n_own):
                        residuals[at] = finished[small(group + at * groups)]
                    if squared and not many:
                        combine(tile, shift, residuals, True, gradient)
                    else:
                        combine(tile, shift, residuals, False, gradient)
                    if keeps and first + stride < n_rows:
                        continue
                    fresh, own_sums = keeps or first < stride, block * groups + group
                    intercept = address_of(sums, own_sums, GRADIENT + output * (1 + padded))
                    for at in range(_COLUMNS):
                        if thread < groups * lanes:
                            _add_to(intercept + 8 * (1 + column + at * lanes), gradient[at], fresh)
                    if column == 0:
                        _add_to(intercept, gradient[_COLUMNS], fresh)
                    gradient[:] = 0.0
                column = small(column + panel)
            first += stride

        cuda.syncthreads()
        if lane < GRADIENT and thread < groups * lanes:
            total = _sum_spaced(all_totals[lane], group, height, groups)
            put(sums, block * groups + group, lane, total)

    return sweep
