"""Minimise to rounding, given a preconditioner that is close to the true curvature."""

import functools
import math
from collections.abc import Callable
from typing import Protocol, TypeVar, cast

from ..._kernels.vectors import dot
from ..._types import Floats
from ..line_search import line_search
from ..objective import Objective, Point
from ..secants import Secants

P = TypeVar("P", bound=Point)
P_co = TypeVar("P_co", bound=Point, covariant=True)

_MEMORY = 20
# Under this relative decrement, so many steps that fail to halve it show that it is rounding.
_LEVEL, _MAX_IDLE = 1e-10, 4
# Nearly collinear columns blur the value by up to this share. The slope then judges a step.
_BLUR, _FLATTER = 1e-7, 0.8


class Surface(Protocol[P_co]):
    def at(self, parameters: Floats, /) -> P_co: ...


class NotConvergedError(RuntimeError):
    """No optimum was reached, and so nothing can be inferred."""


def _advance(surface: Surface[P], point: P, step: Floats, decrement: float) -> P | None:
    if 0 < decrement <= _BLUR * point.value:
        trial = surface.at(point.parameters - step)
        flatter = abs(dot(trial.gradient, step)) < _FLATTER * decrement
        if flatter and trial.value <= point.value * (1 + _BLUR):
            return trial
    found = line_search(cast("Objective", surface), point, step, decrement)
    return cast("P", found[0]) if found else None


def descend(
    surface: Surface[P],
    point: P,
    precondition: Callable[[P, Floats], Floats],
    enough: float,
    on_step: Callable[[P], None] | None = None,
    *,
    newton: bool = False,
    max_steps: int = 500,
) -> tuple[P, Floats] | None:
    """A point whose decrement is small `enough`, and the step still to subtract; or None.

    Secants correct the preconditioner, unless it is the inverse Hessian of `newton`'s method.
    """
    secants, least, idle = Secants(len(point.gradient), _MEMORY, rescale=False), math.inf, 0
    for _ in range(max_steps if point.value < math.inf else 0):
        step = secants.solve(point.gradient, functools.partial(precondition, point))
        decrement = dot(point.gradient, step)
        least, idle = (decrement, 0) if decrement < least / 2 else (least, idle + 1)
        level = abs(decrement) <= _LEVEL * point.value
        if abs(decrement) <= enough or (level and idle >= _MAX_IDLE):
            return point, step
        if not (found := _advance(surface, point, step, decrement)):
            return (point, step) if level else None
        if not newton:
            secants.remember(point, found)
        point = found
        if on_step:
            on_step(point)
    return None


def is_lower(found: tuple[P, Floats], than: tuple[P, Floats] | None) -> bool:
    """Whether a result of `descend` is another and a better minimum."""
    return than is None or found[0].value < than[0].value * (1 - _LEVEL)
