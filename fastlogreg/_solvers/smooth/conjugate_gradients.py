"""Preconditioned conjugate gradients. The caller says when to stop."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._kernels.vectors import dot
from ..._types import Floats

Operator = Callable[[Floats], Floats]


def conjugate_gradients(
    product: Operator, precondition: Operator, target: Floats
) -> Iterator[tuple[Floats, float]]:
    """The solution so far, from zero on, and its squared residual. Ends where curvature does."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = dot(residual, direction)
    while True:
        yield solution, size
        image = product(direction)
        if not (bend := dot(direction, image)) > 0:
            return
        solution += size / bend * direction
        residual -= size / bend * image
        preconditioned = precondition(residual)
        size, before = dot(residual, preconditioned), size
        direction = preconditioned + size / before * direction
