"""Prove that no optimum exists, by finding a direction in which no row loses and some gain.

Rows that the fit has saturated may be running away; the others hold it in place. A separating
direction leaves the holding rows' margins alone, so it lies in the null space of those rows.
Working from that rank, and not from sizes, tells separation from strong signal or an outlier.
"""

import numpy as np

from .._data.protocol import Data
from .._types import Array, Floats
from .diagonal import Diagonal
from .factored import Factored
from .objective import Objective, Point
from .plan import can_factor

# A row with this margin on its own side has a loss under 5e-5.
_SATURATED = 10.0
# A direction must gain this much on some row, and lose no more than rounding on any.
_REAL_GAIN, _ROUNDING_LOSS = 0.1, 1e-6
_MAX_ROUNDS = 8


def _null_part(data: Data, rows: Array, parameters: Floats) -> Floats:
    """The part of the parameters that changes no margin among the marked rows."""
    held, origin = Objective(data.restricted(rows), 0.0), np.zeros_like(parameters)
    if not can_factor(data):
        return Diagonal(held, origin).null_part(parameters)
    hessian = held.data.hessian(origin, data.n_rows, data.columns.scale, False)
    return Factored(held, hessian).null_part(parameters)


def separates_completely(data: Data, point: Point) -> bool:
    """Whether the parameters themselves are such a direction. A pass is spent only on a loss
    so small that no row of average weight can be on the wrong side."""
    if point.value * data.n_rows > 0.5:
        return False
    gains = data.gains(point.parameters, False)
    return bool(gains.min() >= 0 and gains.max() > _REAL_GAIN)


def separating_direction(data: Data, point: Point) -> Floats | None:
    holding = data.gains(point.parameters, True) < _SATURATED
    for _ in range(_MAX_ROUNDS):
        if holding.all():
            break
        direction = _null_part(data, holding, point.parameters)
        gains = data.gains(direction, False)
        if gains.max() < _REAL_GAIN:
            # Rows that other columns saturate can leave the direction's sign to chance.
            direction = -direction
            gains = data.gains(direction, False)
        if not gains.max() >= _REAL_GAIN:
            break
        losing = gains < -_ROUNDING_LOSS
        if not losing.any():
            if not can_factor(data):
                return direction
            # Collinear columns would otherwise be named as well.
            return direction - _null_part(data, np.ones_like(holding), direction)
        if holding[losing].all():
            break
        holding |= losing
    return None
