"""Choose the rows that carry a Hessian, sum their outer products, and weigh a step on them.

A row's part is weight * outer(p ⊗ x), where `held` has its probabilities p. For two classes the
weight is the curvature, and `held` is one.
"""

import functools
import math
from typing import Any

import numpy as np

from ..thinning import GOLDEN, LEAST_CHANCE, NEGLIGIBLE
from .memory import get, load_float32, load_float64, put, read, small
from .toolkit import THREADS, Kernel, Strided, cuda, helper, variant

# A block's threads form a square, and each sums a square of this side.
_SIDE, _OWN = math.isqrt(THREADS), 4
TILE = _SIDE * _OWN
# Rows in shared memory at a time, and rows that are summed apart before they join the total.
_STAGED, DEPTH = _SIDE, 128
_LOADERS = THREADS // TILE


def thin(
    weights: Strided,
    held: Strided,
    lengths: Strided,
    n_rows: int,
    outputs: int,
    rate: float,
    average: float,
    total_weight: float,
    starts: Strided,
    kept: Strided,
    out: Strided,
) -> None:
    """Keep each row with the chance rate * curvature * length, within the CPU's limits.

    `out` gets each thread's rows that are certain, the importance of the rest, and the rows kept.
    Given their `starts`, threads also write each kept row, and its share of the weight over its
    chance.
    """
    thread, certain, rest, count = cuda.grid(1), 0, 0.0, 0
    start = int(read(starts, thread, 0, 0.0))
    for row in range(thread, n_rows, cuda.gridsize(1)):
        weight, spread = read(weights, row, 0, 1.0), 1.0 if outputs == 1 else 0.0
        for at in range(outputs if outputs > 1 else 0):
            spread += get(held, row, at) * (1 - get(held, row, at))
        importance = weight * spread * read(lengths, row, 0, 1.0)
        chance = importance * rate
        if chance >= 1 or importance > 1e300:
            certain, chance = certain + 1, 1.0
        elif importance > 0:
            rest += importance
            chance = max(chance, LEAST_CHANCE * average) if chance > NEGLIGIBLE * average else 0.0
        # These draws are even, and never fall in step with the data. Hardware may fuse the product
        # into the difference, which can then be just under zero.
        draw = (row + 1) * GOLDEN
        if chance > 0 and draw - int(draw) < chance:
            if starts.address != 0:
                put(kept, start + count, 0, row)
                put(kept, start + count, 1, weight / chance / total_weight)
            count += 1
    put(out, thread, 0, certain)
    put(out, thread, 1, rest)
    put(out, thread, 2, count)


def dual_moves(
    kept: Strided,
    count: int,
    outputs: int,
    held: Strided,
    margins: Strided,
    room: Strided,
    out: Strided,
) -> None:
    """Each thread's sum of move² / room, and its largest |move| / room, for a step's `margins`."""
    thread, divergence, largest = cuda.grid(1), 0.0, 0.0
    for index in range(thread, count, cuda.gridsize(1)):
        row, weight, mean = int(get(kept, index, 0)), get(kept, index, 1), 0.0
        for at in range(outputs if outputs > 1 else 0):
            mean += get(held, row, at) * get(margins, row, at)
        for at in range(outputs):
            move = weight * get(held, row, at) * (get(margins, row, at) - mean)
            if move != 0:
                share = move / get(room, row, at)
                divergence, largest = divergence + share * move, max(largest, abs(share))
    put(out, thread, 0, divergence)
    put(out, thread, 1, largest)


@helper
def _column(X: Strided, units: Strided, width: int, size: int, parameter: int) -> Any:
    """A parameter's class, the address of its column, its centre, its scale and its constant."""
    if parameter >= size:
        return 0, X.address, 0.0, 0.0, 0.0
    output, column = parameter // width, parameter % width
    if column == 0:
        return output, X.address, 0.0, 0.0, 1.0
    address = X.address + (column - 1) * X.across
    return output, address, get(units, 0, column - 1), get(units, 1, column - 1), 0.0


@functools.cache
def gram_for(itemsize: int) -> Kernel:
    load = load_float32 if itemsize == 4 else load_float64

    @helper
    def entry(X: Strided, held: Strided, row: int, column: Any) -> float:
        output, address, center, scale, constant = column
        value = (load(address + row * X.down) - center) * scale
        return (value + constant) * get(held, row, output)

    @variant(itemsize)
    def gram(
        X: Strided,
        units: Strided,
        kept: Strided,
        count: int,
        held: Strided,
        width: int,
        size: int,
        pitch: int,
        span: int,
        out: Strided,
    ) -> None:
        """Each `span` kept rows give a row of `out`: a square of side `pitch`, upper triangular.

        A block sums one tile of one square. `units` has the columns' centres, then their scales.
        """
        left = cuda.shared.array((_STAGED, TILE), np.float64)
        right = cuda.shared.array((_STAGED, TILE), np.float64)
        sums = cuda.local.array((_OWN, _OWN), np.float64)
        totals = cuda.local.array((_OWN, _OWN), np.float64)
        thread, block, tiles = cuda.threadIdx.x, cuda.blockIdx.x, -(-pitch // TILE)
        square, top, side = block // tiles // tiles, block // tiles % tiles, block % tiles
        down, across, place = small(thread // _SIDE), small(thread % _SIDE), small(thread % TILE)
        left_column = _column(X, units, width, size, top * TILE + place)
        right_column = _column(X, units, width, size, side * TILE + place)
        for i in range(_OWN):
            for j in range(_OWN):
                sums[i, j] = totals[i, j] = 0.0

        first = square * span
        last = min(count, first + span) if top <= side and side * TILE < size else first
        for start in range(first, last, _STAGED):
            for turn in range(_STAGED // _LOADERS):
                at = turn * _LOADERS + thread // TILE
                index = min(start + at, last - 1)
                row, weight = int(get(kept, index, 0)), get(kept, index, 1)
                weight = weight if start + at < last else 0.0
                left[at, place] = weight * entry(X, held, row, left_column)
                right[at, place] = entry(X, held, row, right_column)
            cuda.syncthreads()
            for at in range(_STAGED):
                for i in range(_OWN):
                    for j in range(_OWN):
                        sums[i, j] += left[at, i * _SIDE + down] * right[at, j * _SIDE + across]
            cuda.syncthreads()
            if start % DEPTH == 0:
                for i in range(_OWN):
                    for j in range(_OWN):
                        totals[i, j], sums[i, j] = totals[i, j] + sums[i, j], 0.0

        for i in range(_OWN):
            for j in range(_OWN):
                row, column = top * TILE + i * _SIDE + down, side * TILE + j * _SIDE + across
                if row < pitch and column < pitch:
                    total = totals[i, j] + sums[i, j] if row <= column < size else 0.0
                    put(out, square, row * pitch + column, total)

    return gram
