"""Foresee a path's next optimum from its last three.

A `trail` comes zeroed. Each of its first rows has an optimum's parameters, the loss's gradient
there and the strength; its last row is the anchor, which has the same for the next strength.
Coefficients that come or go bend the path away from the anchor, but its parameters and gradient
still belong together, so a quadratic model is far more accurate about it than about an optimum.
"""

import math

from .jit import MatrixOut, Vector, kernel
from .vectors import add_multiple, clear, copy_multiple

ANCHOR = 3
# Evenly spaced points have weights whose sizes sum to 7. Far more would magnify their own errors.
_MOST_WEIGHT = 12.0
# Past this ratio between two strengths, a parabola foresees nothing.
_LONGEST_STEP = 2.0


def trail_shape(size: int) -> tuple[int, int]:
    return ANCHOR + 1, 2 * size + 1


@kernel
def foresee(
    trail: MatrixOut, turn: int, parameters: Vector, gradient: Vector, old: float, new: float
) -> bool:
    """Note the optimum at the `old` strength, and say whether there is an anchor for the `new`.

    It lies on parabolas in the strength's logarithm. An `old` of zero breaks the trail.
    """
    size, noted, total = len(parameters), trail[turn % ANCHOR], 0.0
    copy_multiple(parameters, 1.0, noted[:size])
    copy_multiple(gradient, 1.0, noted[size : 2 * size])
    noted[2 * size] = old
    clear(trail[ANCHOR])
    for row in range(ANCHOR):
        weight = 1.0
        for other in range(ANCHOR):
            if other != row:
                there = math.log(trail[other, 2 * size])
                weight *= (math.log(new) - there) / (math.log(trail[row, 2 * size]) - there)
        add_multiple(trail, row, weight, trail[ANCHOR], 0, 2 * size)
        total += abs(weight)
    # A strength that is zero or repeated has left a weight that is not finite.
    return total <= _MOST_WEIGHT and old <= _LONGEST_STEP * new
