"""The one line search. Each trial is a pass, so it takes the first step that is good enough."""

import math
from collections.abc import Callable

from .._kernels.vectors import dot
from .._types import Floats
from .objective import ROUNDING, Objective, Point

_SUFFICIENT_DECREASE = 1e-4
# The share of the slope from which to go further. A Newton step on an exponential tail leaves 1/e.
# Any other step is followed by one that corrects its length, so a trial would be a wasted pass.
_STILL_STEEP = {True: 0.35, False: 0.9}
# A tail is followed for at most this many steps, which takes its loss near to rounding.
_LONGEST_TAIL = 16
# No step is tried whose slope promises more than this many times the whole objective.
_MOST_PROMISED = 30
_MAX_TRIALS = 40
# A slope this far reversed is no parabola's: some row has crossed to its wrong side.
_WALL = -30
# Values this close say nothing; the slope, which keeps its accuracy, decides between them.
_BLUR = 1e5 * ROUNDING


def line_search(
    objective: Objective, start: Point, step: Floats, descent: float, *, newton: bool = False
) -> tuple[Point, float] | None:
    """A better point at start - length * step, with that length. `descent` is gradient @ step."""

    def trial_at(length: float) -> tuple[Point, float, float]:
        trial = objective.at(start.parameters - (step if length == 1 else length * step))
        return trial, trial.value, dot(trial.gradient, step)

    return search(trial_at, start.value, descent, extend=True, newton=newton)


def search(
    trial_at: Callable[[float], tuple[Point, float, float]],
    value: float,
    descent: float,
    *,
    extend: bool,
    newton: bool = False,
) -> tuple[Point, float] | None:
    """The same on any convex line. `trial_at(length)` gives a point, its value and its fall."""
    if not 0 < descent < math.inf:
        return None
    length = min(1.0, _MOST_PROMISED * value / descent)
    best: tuple[Point, float] | None = None
    least = value
    for _ in range(_MAX_TRIALS):
        trial, reached, fall = trial_at(length)
        # The slope is 1 at the start, and 0 at the line's minimum.
        rise, slope = reached - least, fall / descent
        # By convexity, the objective has fallen all the way wherever it still falls.
        better = rise <= -_SUFFICIENT_DECREASE * length * descent or (
            rise <= _BLUR * value and (slope >= 0 or (slope > -0.8 and best is None))
        )
        if better:
            best, least, tail = (trial, length), reached, 1 < length < _LONGEST_TAIL
            steep = slope > (0.7 * math.exp(-length) if tail and newton else _STILL_STEEP[newton])
            if not (steep and extend) or length * descent < ROUNDING * ROUNDING * value:
                return best
            length *= min(100.0, max(2.0, 1 / (1 - slope))) if slope < 1 else 10.0
        elif best:
            return best
        elif descent * length < ROUNDING * ROUNDING * value and not slope < _WALL:
            return None
        else:
            extend = False
            length *= _shrinkage(rise / (length * descent), slope)
    return best


def _shrinkage(rise: float, slope: float) -> float:
    """Where the tangents at both ends meet: the minimum of a parabola, and of a sharp bend."""
    if not (math.isfinite(rise) and -math.inf < slope < 0):
        return 0.1
    meeting = (-slope - rise) / (1 - slope)
    if slope < _WALL:
        return min(0.5, max(1e-12, 0.999 * meeting))
    return min(0.5, max(1e-3, min(meeting, 1 / (1 - slope))))
