"""The L-BFGS correction to a preconditioner, from the latest steps."""

from collections.abc import Callable

import numpy as np

from .._kernels.vectors import dot, secant_loop
from .._types import Floats
from .objective import Point

# Two pairs that disagree by more than this about their cross term do not describe one quadratic.
_ASYMMETRY = 3e-3
_LEAST_LEFT = 1e-4


class Secants:
    def __init__(self, size: int, memory: int, *, rescale: bool) -> None:
        """`rescale` suits a preconditioner that has the right shape but not the right size."""
        self._steps, self._changes = np.empty((2, memory, size))
        self._products, self._shares = np.empty((2, memory))
        self._rescale, self._size, self._newest, self.count = rescale, 1.0, -1, 0

    def remember(self, old: Point, new: Point) -> None:
        step, change = new.parameters - old.parameters, new.gradient - old.gradient
        product = dot(step, change)
        if self.count and product > 0:
            # Where the objective is near quadratic, make the pair conjugate to the last one. That
            # gives what an exact line search would have, without its passes.
            last = self._newest
            there, back = dot(step, self._changes[last]), dot(change, self._steps[last])
            share = there / self._products[last]
            left = product - share * back
            symmetric = (there - back) * (there - back) < _ASYMMETRY * left * self._products[last]
            if symmetric and left > _LEAST_LEFT * product:
                step -= share * self._steps[last]
                change -= share * self._changes[last]
                product = left
        if product > 0:
            at = self._newest = (self._newest + 1) % len(self._products)
            self._steps[at], self._changes[at], self._products[at] = step, change, product
            self.count = min(self.count + 1, len(self._products))

    def solve(self, gradient: Floats, precondition: Callable[[Floats], Floats]) -> Floats:
        if not self.count:
            return precondition(gradient)
        pairs = (self._steps, self._changes, self._products, self._newest, self.count)
        vector = gradient.copy()
        secant_loop(*pairs, True, self._shares, vector)
        vector = precondition(vector)
        if self._rescale:
            # The size settles early, and costs a second solve.
            if self.count < 3 or self._newest % 4 == 0:
                change = self._changes[self._newest]
                self._size = self._products[self._newest] / max(
                    dot(change, precondition(change)), 1e-300
                )
            vector *= self._size
        secant_loop(*pairs, False, self._shares, vector)
        return vector
