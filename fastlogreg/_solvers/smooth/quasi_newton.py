"""L-BFGS on a preconditioner that is rebuilt whenever that saves passes.

On a small problem the Hessian is exact and cheap, and this is Newton's method. On a large one a
single sampled Hessian lasts the whole fit.
"""

import math

from ..._data.protocol import largest_margin
from ..._kernels.newton import NEARLY_POLISHED, POLISHED
from ..._kernels.vectors import dot
from ..line_search import line_search
from ..objective import ROUNDING, Monitor, Point, Result
from .factored import Factored
from .matrix_free import MatrixFree
from .plan import Plan, Preconditioner
from .separation import separates_completely
from .stopping import judge, rechecked, stalled, verdict
from .tenure import Tenure, steps_needed

# Problems of up to this many elements are polished to rounding, whatever `tol` is.
_POLISHED_ELEMENTS = 100_000
# Under this relative decrement the Hessian barely moves, so a slow one has too few rows.
_SETTLED = 1e-4
# A line search that cuts a step to less than this shows curvature missing from the Hessian.
_SHORT_STEP = 0.2
# A bound that fails by less than this factor is loose, and not wrong about the curvature.
_MERELY_LOOSE = 1e3
# After this many failed proofs, a fit may have run away until rounding hid its slope.
_SUSPECT_PROOFS = 4
# Steps at the level of rounding that gain nothing, before the fit has stalled.
_MAX_IDLE = 8
# Each creeping step adds about 1 to a margin, and the largest value allowed needs 345.
_CREEP, _MAX_CREEPS = 0.25, 400
# New blocks may pay once the objective has fallen by the first share, and in the last two steps
# by under the second. They do after a long drift.
_STALE, _ARRIVED, _BLOCKS_LIFE = 0.3, 0.1, 150
# They also pay once the line search has spent this many passes on cutting their steps short.
_WASTED_PASSES = 10


class QuasiNewton:
    """The iteration alone. Its callers say when to stop."""

    def __init__(self, plan: Plan, point: Point, model: Preconditioner | None = None) -> None:
        self.plan, self.point = plan, point
        self._length, self._steps = 1.0, 0
        self._adopt(model or plan.first(point))

    def _adopt(self, model: Preconditioner, *, keep_secants: bool = False) -> None:
        self.model, self.tenure = model, Tenure(self.plan.objective.data, self.point.value)
        if not keep_secants:
            self._secants = model.secants()
        self._aim()

    @property
    def cut_short(self) -> bool:
        return self._length < _SHORT_STEP

    def _aim(self) -> None:
        self._step = self._secants.solve(self.point.gradient, self.model.solve)
        self.decrement = dot(self.point.gradient, self._step)

    def rebuild(self, growth: float = 1.0) -> None:
        # Only the secants know the curvature in directions that an exact factor has lost.
        keep_secants = self.model.sloped and self.plan.exact and self._length >= 1
        self.plan.grow(growth)
        model = self.plan.build(self.point, self.model, damped=self.cut_short)
        self._length = 1.0
        self._adopt(model, keep_secants=keep_secants)

    def steps_to(self, wanted: float) -> float:
        return steps_needed(self.tenure.rate, self.decrement, wanted)

    def rebuild_if_slow(self, wanted: float) -> None:
        """Rebuild if that is the faster way to bring the decrement down to `wanted`."""
        value, tenure, blocks = self.point.value, self.tenure, isinstance(self.model, MatrixFree)
        if blocks and (tenure.passes_per_step() - 1) * tenure.age > _WASTED_PASSES:
            self._adopt(self.plan.blocks.at(self.point.parameters))
        elif self.plan.pays(self.model, tenure, self.decrement / value, wanted / value):
            self.rebuild(2.0 if self.decrement < _SETTLED * value and not blocks else 1.0)
        elif blocks:
            arrived = tenure.fall(tenure.age) > _STALE and tenure.fall(2) < _ARRIVED
            pays = arrived and self.steps_to(wanted) > self.plan.blocks.cost
            if pays or tenure.age >= _BLOCKS_LIFE:
                self._adopt(self.plan.blocks.at(self.point.parameters))

    def creep(self) -> bool:
        """Take a step on trust, whole or one unit of margin long, if the objective stays level.

        Past a huge outlier's margin of about 35, its loss is under rounding while its curvature
        still rules the Hessian. Newton's steps get clear of it, though nothing shows that they do.
        """
        objective = self.plan.objective
        if not (move := largest_margin(objective.data, self._step)) > _CREEP:
            return False
        for length in sorted({1.0, min(1.0, 1 / move)}, reverse=True):
            trial = objective.at(self.point.parameters - length * self._step)
            if trial.value <= self.point.value * (1 + 100 * ROUNDING):
                self.point = trial
                self._aim()
                return True
        return False

    def advance(self) -> bool:
        """Take a step, if any lowers the objective."""
        found = line_search(
            self.plan.objective,
            self.point,
            self._step,
            self.decrement,
            newton=not self._secants.count,
        )
        if found is None:
            self._length = 0.0
            return False
        before = self.decrement
        self._secants.remember(self.point, found[0])
        self.point, self._length = found
        self._aim()
        self._steps += 1
        self.plan.note_steps(self._steps)
        self.tenure.note_step(self.point.value, self.decrement / before)
        return True


def approach(solver: QuasiNewton, relative_gap: float, max_steps: int) -> None:
    """Go near the optimum, with no proof of it."""
    for _ in range(max_steps):
        wanted = 2 * relative_gap * solver.point.value
        if solver.decrement <= wanted:
            return
        solver.rebuild_if_slow(wanted)
        if not solver.advance():
            return


class _Progress:
    """Takes the steps of a fit, and counts those in a row that gain no more than rounding."""

    def __init__(self, solver: QuasiNewton) -> None:
        self._solver, self._least_decrement = solver, math.inf
        self.idle, self._creeps_left = 0, _MAX_CREEPS

    def step(self) -> bool:
        """Whether the point has moved."""
        solver, before = self._solver, self._solver.point.value
        if self.idle and self._creeps_left and solver.creep():
            self._creeps_left -= 1
            self.idle = int(solver.point.value >= before * (1 - 100 * ROUNDING))
            return True
        if not solver.advance():
            self.idle += 1
            return False
        if solver.point.value < before * (1 - ROUNDING) or solver.decrement < self._least_decrement:
            self._least_decrement, self.idle = min(self._least_decrement, solver.decrement / 2), 0
        elif solver.cut_short and self._creeps_left:
            self._creeps_left -= 1  # closing in on a row that holds its column in place
        elif solver.plan.factors or solver.decrement < ROUNDING**1.5 * before:
            self.idle += 1
        return True


def minimize(solver: QuasiNewton, tol: float, monitor: Monitor) -> Result:
    """Iterate until the gap is proven to be within `tol`, or `monitor` gives a reason to stop."""
    objective, progress = solver.plan.objective, _Progress(solver)
    # After a failed proof has cost a Hessian, the next waits for the decrement to fall this far.
    retry_under, failed_proofs = math.inf, 0
    stop_reason = monitor(solver.point)
    while True:
        point, model, decrement = solver.point, solver.model, solver.decrement
        if not objective.penalised and separates_completely(objective, point):
            return Result(point, "separation", separating=point.parameters)
        allowed = min(max(tol, ROUNDING), model.provable) * point.value
        expected = model.expected_bound(point, decrement, allowed)
        proving = progress.idle or (expected <= allowed and decrement <= retry_under)
        witness = solver.plan.witness(point, model) if proving else None
        if witness and (result := verdict(objective, witness, point, decrement, tol)):
            if result.converged and failed_proofs >= _SUSPECT_PROOFS:
                result = rechecked(objective, result)
            polish = result.converged and stop_reason is None and _wants_polish(solver, tol)
            return _polish(solver, tol, monitor) if polish else result
        if stop_reason is not None:
            return judge(objective, point, tol, stop_reason)
        if progress.idle > _MAX_IDLE:
            return stalled(objective, model, point, tol)

        if proving:
            failed_proofs += 1
            # A bound that is merely looser than expected needs another step, not a Hessian.
            expected = model.expected_bound(point, decrement, allowed)
            if progress.idle or not allowed < expected < _MERELY_LOOSE * allowed:
                solver.rebuild(4.0 if retry_under < math.inf else 1.0)
                retry_under = solver.decrement / 2
        elif expected > 0:
            solver.rebuild_if_slow(decrement * allowed / expected)
        if progress.step():
            stop_reason = monitor(solver.point)


def _wants_polish(solver: QuasiNewton, tol: float) -> bool:
    data = solver.plan.objective.data
    small = data.n_rows * data.n_features <= _POLISHED_ELEMENTS
    return tol < ROUNDING or (small and isinstance(solver.model, Factored))


def _polish(solver: QuasiNewton, tol: float, monitor: Monitor) -> Result:
    """Go on from a converged point while steps still gain digits."""
    wanted = max(tol, POLISHED) if tol < ROUNDING else POLISHED
    while (before := solver.decrement) > wanted * solver.point.value:
        solver.rebuild_if_slow(wanted * solver.point.value)
        if not solver.advance():
            break
        if (stop_reason := monitor(solver.point)) == "callback":
            return Result(solver.point, "callback", converged=True)
        if stop_reason or before < NEARLY_POLISHED * solver.point.value or solver.tenure.rate > 0.5:
            break
    return Result(solver.point, "converged", converged=True)
