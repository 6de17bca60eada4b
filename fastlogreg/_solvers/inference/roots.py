"""Newton's method in one dimension, kept inside what is known to bracket the root."""

import math
from collections.abc import Callable

from .descent import NotConvergedError

_MAX_STEPS = 300


def find_root(
    function: Callable[[float], tuple[float, float]],
    start: float,
    tolerance: float,
    low: float = -math.inf,
) -> float:
    """Where a rising function, which gives its value and slope, is zero.

    Once the value is within `tolerance`, one more step is taken on trust.
    """
    at, high, reach = start, math.inf, 2.0
    for _ in range(_MAX_STEPS):
        value, slope = function(at)
        if value == 0:
            return at
        step = -value / slope if 0 < slope < math.inf else math.copysign(math.inf, -value)
        if abs(step) > reach:
            step, reach = math.copysign(reach, step), 4 * reach
        elif abs(value) <= tolerance or at + step == at:
            return at + step
        low, high = (at, high) if value < 0 else (low, at)
        at = at + step if low < at + step < high else (low + high) / 2
        if not low < at < high:
            break
    raise NotConvergedError("The likelihood is too rough to be searched: rounding hides its slope.")
