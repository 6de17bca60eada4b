"""The L-BFGS correction to a preconditioner, from the latest steps."""

from collections.abc import Callable

import numpy as np

from .._kernels.vectors import add_scaled, dot, secant_loop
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
        # The pair is made in place of the oldest, which is lost even if this one is of no use.
        at = (self._newest + 1) % len(self._products)
        self.count = min(self.count, len(self._products) - 1)
        step = np.subtract(new.parameters, old.parameters, out=self._steps[at])
        change = np.subtract(new.gradient, old.gradient, out=self._changes[at])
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
                add_scaled(self._steps[last], -share, step)
                add_scaled(self._changes[last], -share, change)
                product = left
        if product > 0:
            self._newest, self._products[at] = at, product
            self.count += 1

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
