"""Which preconditioner to build, from how many rows, and when a new one pays for itself."""

import numpy as np

from ..._data.protocol import Data
from ..._linalg import PRECISION
from ..objective import Objective, Point
from .block_plan import BlockPlan
from .costs import (
    DEAR,
    SINGLE_WIDTH,
    can_factor,
    factor_cycles,
    is_wide,
    n_coefficients,
    step_cycles,
)
from .factored import Factored
from .matrix_free import MatrixFree
from .tenure import Tenure, steps_needed

Preconditioner = Factored | MatrixFree

# A Hessian takes as many rows as cost this many passes, within these limits for each column.
_HESSIAN_PASSES = 1.5
_ROWS_PER_COLUMN = (10, 2000)
# One that only has to bound the gap takes this many.
_WITNESS_ROWS = 3
# A factor that costs more passes than this waits, if X is sparse or the Hessian is round.
_CHEAP_FACTOR = 5
# A preconditioner serves for a third of a new one's cost in steps, at least. In sparse data rare
# columns soon make any Hessian stale, so it serves for the whole cost, up to this many.
_SPARSE_STEPS = 5
# A first factor soon goes stale unless the fit is near its optimum: the objective has fallen by
# under this share in steps worth this share of the factor. The rate then shows within so many.
_NEAR, _FAIR_TRIAL = 0.1, 10
# A sketch and its secants come from memory at each step, at this cost for each element.
_SOLVE_CYCLES = 4
# A fit is hard once its steps have cost as much as a factor, within these limits. Steps would then
# run out before time does, so a factor counts as cheap, and may be this wide.
_HARD_STEPS, _HARD_COST, _HARD_SQUARE = (200, 600), 15, 4096
# float32 serves while every pivot is this many times its rounding error.
_SINGLE_MARGIN = 100


class Plan:
    def __init__(self, objective: Objective) -> None:
        self.objective, data = objective, objective.data
        self._single = n_coefficients(data) >= SINGLE_WIDTH
        fewest, most = (count * (1 + n_coefficients(data)) for count in _ROWS_PER_COLUMN)
        self._step_cycles = step_cycles(data)
        affordable = _HESSIAN_PASSES * self._step_cycles / self._row_cycles()
        self.n_rows = min(data.n_rows, max(fewest, min(most, int(affordable))))
        # From so few rows, a round Hessian's estimate is worse than its diagonal.
        self._noisy = affordable < fewest and not self.exact
        self.factors, self._literal = can_factor(data), False
        self._hard = False
        self.blocks = BlockPlan(objective)

    def _row_cycles(self) -> float:
        return self.objective.data.hessian_row_cycles(self._single)

    @property
    def exact(self) -> bool:
        return 2 * self.n_rows >= self.objective.data.n_rows

    def cost(self) -> float:
        """The passes that the next factor would cost."""
        data = self.objective.data
        rows, choosing = (data.n_rows, 0.5) if self.exact else (self.n_rows, 1.5)
        cycles = rows * self._row_cycles() + factor_cycles(n_coefficients(data))
        return choosing + cycles / self._step_cycles

    def starts_factored(self) -> bool:
        if not self.factors or is_wide(self.objective.data):
            return False
        data, cost = self.objective.data, self.cost()
        if (self._noisy or cost > _CHEAP_FACTOR) and self.blocks.is_round:
            return False
        return not self.objective.penalised or cost <= (_CHEAP_FACTOR if data.sparse else DEAR / 2)

    def grow(self, times: float) -> None:
        self.n_rows = int(min(self.objective.data.n_rows, self.n_rows * times))

    def first(self, point: Point) -> Preconditioner:
        if self.starts_factored():
            return self.build(point, None)
        return self.blocks.first(point)

    def build(
        self, point: Point, previous: Preconditioner | None, *, damped: bool = False
    ) -> Preconditioner:
        if not self.factors:
            return self.blocks.at(point.parameters)
        return self.factor(self.objective.data, point, previous, damped=damped)

    def witness(self, point: Point, model: Preconditioner) -> Preconditioner:
        """What to bound the gap with. Without a penalty, only a factor gives a proof."""
        data = self.objective.data
        needless = self.objective.penalised or isinstance(model, Factored)
        if needless or not (self.factors and self.blocks.is_round):
            return model
        return self.factor(data, point, model, n_rows=_WITNESS_ROWS * (1 + n_coefficients(data)))

    def factor(
        self,
        source: Data,
        point: Point,
        previous: Preconditioner | None,
        *,
        damped: bool = False,
        n_rows: int = 0,
    ) -> Factored:
        """A factor from the rows of `source`, which is the data or a sample of it."""
        scale = previous.row_scale() if previous else source.columns.scale[: source.columns.width]
        hessian = source.hessian(point.parameters, n_rows or self.n_rows, scale, self._single)
        self._literal |= isinstance(previous, Factored) and previous.needs_literal
        factored = Factored(
            self.objective, hessian, point if damped else None, literal=self._literal
        )
        if hessian.precision > PRECISION[np.float64] and factored.factor.weakest < _SINGLE_MARGIN:
            self._single = False
            return self.factor(source, point, previous, damped=damped, n_rows=n_rows)
        return factored

    def note_steps(self, steps: int) -> None:
        """Hear how many steps the fit has taken."""
        fewest, most = _HARD_STEPS
        if steps >= fewest and not self._hard and steps >= min(most, self.cost()):
            self._hard = True
            self.factors |= n_coefficients(self.objective.data) <= _HARD_SQUARE

    def pays(self, model: Preconditioner, tenure: Tenure, decrement: float, wanted: float) -> bool:
        """Whether a new factor would bring the relative decrement down to `wanted` sooner."""
        if not self.factors or (remaining := steps_needed(tenure.rate, decrement, wanted)) < 1:
            return False
        data = self.objective.data
        cost = self.cost() / tenure.passes_per_step()
        if isinstance(model, MatrixFree):
            cost /= 1 + _SOLVE_CYCLES * model.solve_work / self._step_cycles
        cost = min(cost, _HARD_COST) if self._hard else cost
        trial = cost / 3
        if isinstance(model, MatrixFree):
            near = tenure.fall(1 + int(cost * _NEAR)) < _NEAR
            trial = min(trial, _FAIR_TRIAL) if near else cost
            if self.blocks.is_round and not self.exact:
                trial = max(trial, _FAIR_TRIAL)  # its first steps are slow under any Hessian
        if remaining < cost + 1 or tenure.age < max(trial, min(cost, _SPARSE_STEPS) * data.sparse):
            return False
        sampling = 0.0 if self.exact else n_coefficients(data) / self.n_rows
        fresh_rate = max(sampling, min(0.02, decrement), 1e-12)
        return remaining - max(1.0, steps_needed(fresh_rate, decrement, wanted)) > cost
