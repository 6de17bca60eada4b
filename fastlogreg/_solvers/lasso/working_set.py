"""Solve on a copy of the columns that matter, then check the optimality conditions on all."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from ..._data.protocol import Data, SelectableData, places_of
from ..._kernels.trail import ANCHOR, foresee, trail_shape
from ..._types import Array, Floats
from ..objective import Monitor, Objective, Point, Result, StopReason
from .penalty import Penalty
from .proximal import ProximalNewton
from .stretch import Limits, Stretch

# A set holds the non-zero columns and some others: at least a few and a share of those, and at most
# more and a multiple.
_LEAST_SPARE, _SPARE_SHARE = 32, 0.6
_MOST_SPARE, _SPARE_MULTIPLE = 100, 2.0
# From this round on each set is larger than the last, so that the rounds end.
_GROWING_ROUND, _GROWTH = 3, 1.25
# A set with this share of the columns saves too little to be worth its copy and its checks.
_MOST_COLUMNS = 0.6
# So does one with that share of the entries, if it is too large ever to shrink to a matrix.
_LARGE_SET = 10_000
# A path's point takes about one pass, which a set would repeat: up to this size, that is more than
# it saves on Hessians.
_NARROW = 200
# While more columns may join, a set is solved until a step gains this share of its first.
_ROUGH_SHARE = 2e-2


def most_pressing(excess: Floats, kept: Array, size: int) -> Array:
    """The `kept` features, and those nearest to moving, up to that many in all."""
    if size >= len(excess):
        return np.arange(len(excess))
    order = np.argpartition(
        np.where(kept, -np.inf, np.where(excess > -np.inf, -excess, np.inf)), size
    )
    return np.sort(order[:size])


def nonzero_features(parameters: Floats, width: int) -> Array:
    return np.logical_or.reduce(parameters.reshape(-1, width)[:, 1:] != 0)


class WorkingSet:
    """The set and its solver last from one penalty to the next."""

    def __init__(
        self, data: Data, point: Point, *, in_memory: bool = True, lasting: bool = False
    ) -> None:
        """`point` holds the loss and its gradient, with no penalty."""
        self.data, self.point = data, point
        narrow = lasting and not data.sparse and len(point.parameters) <= _NARROW
        self._selects = in_memory and not narrow
        self._newton = partial(ProximalNewton, in_memory=in_memory, lasting=lasting)
        self.separating: Floats | None = None
        self._solver: ProximalNewton | None = None
        self._features = self._places = np.empty(0, np.int64)

    def _excess(self, penalty: Penalty) -> Floats:
        columns = self.data.features
        return (penalty.excess(self.point, columns.center) * columns.scale)[1:]

    def _choose(self, penalty: Penalty, excess: Floats, least: int) -> ProximalNewton:
        data, point = self.data, self.point
        kept = nonzero_features(point.parameters, penalty.width)
        count, waiting = int(np.count_nonzero(kept)), int(np.count_nonzero((excess > 0) & ~kept))
        # Dense columns often stop waiting once a few others move. Sparse ones seldom do.
        spare = waiting if data.sparse else min(waiting, _MOST_SPARE + _SPARE_MULTIPLE * count)
        size = max(least, int(count + max(spare, _LEAST_SPARE + _SPARE_SHARE * count)))
        tall = data.n_rows > data.n_features
        selects = penalty.l1 and self._selects
        if size >= data.n_features * (_MOST_COLUMNS if tall else 1) or not selects:
            return self._newton(data, point)
        self._features = most_pressing(excess, kept, size)
        self._places = places_of(self._features, penalty.width, data.n_outputs)
        self._part = penalty.select(self._features)
        # The last copy goes first.
        self._solver = None
        part = cast("SelectableData", data).select(self._features)
        if size > _LARGE_SET and part.n_entries > _MOST_COLUMNS * data.n_entries:
            del part
            return self._newton(data, point)
        return self._newton(part, self._narrowed(point))

    def _narrowed(self, point: Point) -> Point:
        return Point(point.parameters[self._places], point.value, point.gradient[self._places])

    def _spread(self, values: Floats) -> Floats:
        whole = np.zeros(len(self.point.parameters))
        whole[self._places] = values
        return whole

    def _watch(self, monitor: Monitor, point: Point) -> StopReason | None:
        return monitor(Point(self._spread(point.parameters), point.value, point.gradient))

    def minimise(
        self,
        penalty: Penalty,
        tol: float,
        monitor: Monitor,
        *,
        careful: bool,
        anchor: Point | None = None,
    ) -> Result:
        """Penalties may differ from call to call in their strengths alone."""
        stop_reason = monitor(self._with_penalty(penalty))
        rough = careful and self._solver is None
        if self._solver is None:
            self._solver = self._choose(penalty, self._excess(penalty), 0)
        for turn in itertools.count():
            solver = self._solver
            if solver.data is self.data:
                solver.separating = self.separating
                within, stop_reason = solver.minimise(
                    penalty, tol, monitor, stop_reason, careful=careful, anchor=anchor
                )
                self.point, self.separating = solver.point, solver.separating
                break
            if self.separating is not None:
                solver.separating = self.separating[self._places]
            part = self._part.at(penalty.l1, penalty.l2)
            before, share = solver.point, _ROUGH_SHARE * rough
            within, stop_reason = solver.minimise(
                part,
                tol,
                partial(self._watch, monitor),
                stop_reason,
                careful=careful,
                share=share,
                anchor=anchor and self._narrowed(anchor),
            )
            anchor = None
            if solver.separating is not None:
                self.separating = self._spread(solver.separating)
            if solver.point is not before:
                self.point = Objective(self.data, 0.0).at(self._spread(solver.point.parameters))
            excess = self._excess(penalty)
            missing = excess > 0
            missing[self._features] = False
            if stop_reason == "stalled" and (rough or missing.any()) and turn < _GROWING_ROUND:
                stop_reason = None
            if missing.any():
                within = False
                if stop_reason is not None:
                    break
                least = math.ceil(_GROWTH * len(self._features)) * (turn >= _GROWING_ROUND)
                del solver
                self._solver = self._choose(penalty, excess, least)
            elif not rough:
                break
            else:
                rough = False

        point = self._with_penalty(penalty)
        if self.separating is not None:
            reason = "separation" if within else stop_reason or "stalled"
            return Result(point, reason, separating=self.separating)
        if within:
            return Result(point, "callback" if stop_reason == "callback" else "converged", True)
        return Result(point, stop_reason or "stalled")

    def _with_penalty(self, penalty: Penalty) -> Point:
        return Point(self.point.parameters, penalty.objective(self.point), self.point.gradient)


def point_by_point(
    data: Data, penalties: Sequence[Penalty], start: Point, limits: Limits
) -> Iterator[Stretch]:
    """Each optimum in turn. `start` holds the loss and its gradient."""
    solver, known = WorkingSet(data, start, lasting=not penalties[0].l2), -1
    size, last = len(start.parameters), 0.0
    trail = np.zeros(trail_shape(size))
    anchor = Point(trail[ANCHOR, :size], math.nan, trail[ANCHOR, size:-1])
    for turn, penalty in enumerate(penalties):
        # Whether an optimum exists depends on which columns are loose, and on nothing else.
        changed = known < 0 or not penalty.l1 + penalty.l2
        loose = len(penalty.loose_features()) if changed else known
        history, careful, known = limits.history(), loose > max(0, known), loose
        before, strength = solver.point, penalty.l1 + penalty.l2
        foreseen = foresee(trail, turn, before.parameters, before.gradient, last, strength)
        result = solver.minimise(
            penalty, limits.tol, history, careful=careful, anchor=anchor if foreseen else None
        )
        last = strength * (result.converged and solver.point is not before)
        yield Stretch.lone(result, history)
