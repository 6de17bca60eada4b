"""Which preconditioner to build, from how many rows, and when a new one pays for itself.

Costs are rough CPU cycles worked out from the shape. No clock is read, so every run of a problem
takes the same route.
"""

import math

from .._data.protocol import Data
from .diagonal import Diagonal
from .factored import Factored
from .objective import Objective, Point

Preconditioner = Factored | Diagonal

# A square matrix up to the first width is always cheap; past the second, never.
_ALWAYS_FACTOR, _NEVER_FACTOR = 256, 8192
# The Python around a pass, and around a Hessian.
_PASS_OVERHEAD, _HESSIAN_OVERHEAD = 60e3, 100e3
# A Hessian takes as many rows as cost this many passes, within these limits for each column.
_HESSIAN_PASSES = 1.5
_ROWS_PER_COLUMN = (10, 2000)
# A preconditioner that costs more passes than this is built only once the diagonal proves slow.
DEAR = 40
# From this width, float32 products save more than the risk of having to repeat them.
_SINGLE_WIDTH = 96
# float32 serves while every pivot is this many times its rounding error.
_SINGLE_MARGIN = 100


def can_factor(data: Data) -> bool:
    return data.n_features <= max(_ALWAYS_FACTOR, min(data.n_rows, _NEVER_FACTOR))


def _pass_cycles(data: Data) -> float:
    return data.n_rows * (10 + 0.8 * data.n_features) + _PASS_OVERHEAD


def _row_cycles(width: int, single: bool) -> float:
    return width * (width + 16) / (26 if single else 14) + 1.5 * width + 10


def _factor_cycles(width: int) -> float:
    return width**3 / 30 + _HESSIAN_OVERHEAD


def row_space_passes(data: Data) -> float:
    """The cost of solving in the row space; inf where that is no smaller, or too large."""
    if not data.n_rows < min(data.n_features, _NEVER_FACTOR) or can_factor(data):
        return math.inf
    cycles = data.n_features * _row_cycles(data.n_rows, False) + _factor_cycles(data.n_rows)
    return cycles / _pass_cycles(data)


class Plan:
    def __init__(self, objective: Objective) -> None:
        self.objective, data = objective, objective.data
        self._single = data.n_features >= _SINGLE_WIDTH
        fewest, most = (count * (1 + data.n_features) for count in _ROWS_PER_COLUMN)
        affordable = _HESSIAN_PASSES * _pass_cycles(data) / self._row_cycles()
        self.n_rows = min(data.n_rows, max(fewest, min(most, int(affordable))))
        self.factors = can_factor(data)

    def _row_cycles(self) -> float:
        return _row_cycles(self.objective.data.n_features, self._single)

    @property
    def exact(self) -> bool:
        return 2 * self.n_rows >= self.objective.data.n_rows

    def cost(self) -> float:
        """The passes that the next factor would cost."""
        data = self.objective.data
        rows, choosing = (data.n_rows, 0.5) if self.exact else (self.n_rows, 1.5)
        cycles = rows * self._row_cycles() + _factor_cycles(data.n_features)
        return choosing + cycles / _pass_cycles(data)

    def starts_factored(self) -> bool:
        return self.factors and (self.cost() <= DEAR or not self.objective.penalised)

    def grow(self, times: float) -> None:
        self.n_rows = int(min(self.objective.data.n_rows, self.n_rows * times))

    def first(self, point: Point) -> Preconditioner:
        if self.starts_factored():
            return self.build(point, None)
        return Diagonal(self.objective, point.parameters)

    def build(
        self, point: Point, previous: Preconditioner | None, *, damped: bool = False
    ) -> Preconditioner:
        if not self.factors:
            return Diagonal(self.objective, point.parameters)
        return self.factor(self.objective.data, point, previous, damped=damped)

    def factor(
        self, source: Data, point: Point, previous: Preconditioner | None, *, damped: bool = False
    ) -> Factored:
        """A factor from the rows of `source`, which is the data or a sample of it."""
        scale = previous.row_scale() if previous else source.columns.scale
        hessian = source.hessian(point.parameters, self.n_rows, scale, self._single)
        factored = Factored(self.objective, hessian, point if damped else None)
        if self._single and factored.factor.weakest < _SINGLE_MARGIN:
            self._single = False
            return self.factor(source, point, previous, damped=damped)
        return factored

    def pays(self, rate: float, decrement: float, wanted: float, value: float, age: int) -> bool:
        """Whether a new factor would save more passes than it costs.

        The decrement now shrinks by `rate` in a step, and the preconditioner is `age` steps old.
        """
        if not self.factors or not 0 < wanted < decrement or age < (cost := self.cost()) / 3:
            return False
        sampling = 0.0 if self.exact else self.objective.data.n_features / self.n_rows
        fresh_rate = max(sampling, min(0.02, decrement / value), 1e-12)
        digits = math.log(decrement / wanted)
        now, fresh = (
            digits / -math.log(min(each, 0.95)) for each in (max(rate, 1e-300), fresh_rate)
        )
        return now - max(1.0, fresh) > cost
