"""Sweeps for the loops that run whole in one compiled call, with all rows as one chunk.

There are `two` classes or `many`, and the other flag is None. `rows` is X, the labels, the weights
and the offsets. Callers make a mode `opaque`: a constant would compile the sweep once for each.
"""

from typing import Any

import numpy as np

from .jit import helper, inner
from .simd import opaque
from .softmax import BLOCK, EXTRA_ROWS, softmax_sweep
from .sweep import GRADIENT, LOSS, LOSS_SUM, PADDING, sweep
from .tile import LANES
from .vectors import clear, copy_multiple

_sweep, _softmax_sweep = inner(sweep), inner(softmax_sweep)

# The rows of a block for two classes, and of a Hessian's panel.
BLOCK_ROWS = 128
# An objective may rise by this share as rounding.
BLUR = 1e-14


def room_shape(width: int, outputs: int) -> tuple[int, int]:
    """The sums or, for many classes, the parameters, two blocks and then the sums."""
    if outputs == 1:
        return 2, GRADIENT + width + PADDING
    return 2 * (width + BLOCK) + EXTRA_ROWS, -(-outputs // LANES) * LANES


@helper
def small_sweep(
    two: Any, many: Any, mode: int, rows: Any, parameters: Any, room: Any, out: Any
) -> None:
    """`out` has a row for each of X's, and a column for each output."""
    table, labels, weights, offsets = rows
    n, width = len(table), 1 + table.shape[1]
    if two is not None:
        per_row = labels, labels[:0].view(np.float32), weights, offsets.reshape(-1), out.reshape(-1)
        _sweep(table, None, None, None, None, 0, n, mode, parameters, n, BLOCK_ROWS, *per_row, room)
    if many is not None:
        classes, laid_out, blocks = out.shape[1], room[:width], room[width:]
        for at in range(classes):
            for column in range(width):
                laid_out[column, at] = parameters[at * width + column]
        clear(blocks[2 * BLOCK :].reshape(-1))
        given = labels, weights, offsets, offsets, out
        work = blocks[:BLOCK], blocks[BLOCK : 2 * BLOCK], blocks[2 * BLOCK :]
        _softmax_sweep(table, None, None, mode, classes, laid_out, n, n, *given, *work)


@helper
def small_loss(
    two: Any, many: Any, rows: Any, parameters: Any, room: Any, by_row: Any, gradient: Any
) -> float:
    """Return the summed loss, and write its gradient. `by_row` is shaped like a sweep's `out`."""
    small_sweep(two, many, opaque(LOSS), rows, parameters, room, by_row)
    width, sums = 1 + rows[0].shape[1], room
    if two is not None:
        copy_multiple(sums[0][GRADIENT:], 1.0, gradient)
    if many is not None:
        sums = room[width + 2 * BLOCK :]
        for output in range(by_row.shape[1]):
            for column in range(width):
                gradient[output * width + column] = sums[1 + column, output]
    return float(sums[0, LOSS_SUM])
