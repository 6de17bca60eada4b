"""One fit of a problem: its start, its history, and its model in the caller's units."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._data.protocol import places_of
from ._inputs import as_parameters
from ._model import Model
from ._problem import Problem
from ._solvers.objective import History, Point, Result, StopReason
from ._types import Array, Floats
from ._warnings import warn, warning_for


@dataclass(frozen=True, eq=False)
class Iteration:
    """One entry of a fit's history, as its `callback` receives it."""

    iteration: int
    objective: float
    coef: Floats
    intercept: Any  # a float for two classes, else one for each


Init = Model | tuple[ArrayLike, ArrayLike] | None
Callback = Callable[[Iteration], object] | None


def as_callback(callback: Callback) -> Callback:
    """Solvers run with NumPy's warnings off, so it keeps the present settings."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, not {type(callback).__name__}.")
    return None if callback is None else np.errstate(**np.geterr())(callback)


class Run:
    def __init__(
        self,
        problem: Problem,
        on_step: Callable[[], None],
        callback: Callback = None,
        *,
        levels_classes: bool = True,
    ) -> None:
        """A penalty `levels_classes` if it is least where they sum to zero, as a ridge is."""
        self.problem, self.callback, self._levels_classes = problem, callback, levels_classes
        self.history = History(problem.max_iter, on_step)
        # Other storages serve one fit, which pays for the read that opened them.
        self._rows_counted = problem.data.rows_read * problem.in_memory

    def start(self, init: Init, *, fold_constants: bool = True) -> Floats | None:
        """`init` in the solver's coordinates."""
        if init is None:
            return None
        if isinstance(init, Model):
            coef, theirs, ours = init.coef, init.feature_names, self.problem.feature_names
            if theirs and ours and theirs != ours and set(theirs) == set(ours):
                places = {name: at for at, name in enumerate(theirs)}
                coef = coef[..., [places[name] for name in ours]]
            init = coef, init.intercept
        if not isinstance(init, tuple | list) or len(init) != 2:
            raise TypeError("init must be a Model or a pair (coef, intercept).")
        data = self.problem.data
        parameters = as_parameters(
            init[0], init[1], data.n_features, ("init's coef", "init's intercept")
        )
        if (given := len(parameters) if parameters.ndim == 2 else 1) != data.n_outputs:
            wanted = (data.n_outputs, data.n_features)[data.n_outputs == 1 :]
            raise ValueError(
                f"init's coef has {given} rows, but {len(self.problem.classes)} classes need the "
                f"shape {wanted}."
            )
        parameters = parameters.reshape(given, -1)
        parameters[:, 0] += (parameters * data.shift).sum(axis=1)
        parameters[:, 0] *= data.fit_intercept
        if fold_constants:
            # No centred step moves a constant column's coefficient: the intercept takes it over.
            constant = data.features.scale == 0
            parameters[:, 0] += (parameters * data.features.center * constant).sum(axis=1)
            parameters[:, constant] = 0.0
            if given > 1 and self._levels_classes:
                parameters -= parameters.mean(axis=0)
        return parameters.ravel()

    def in_caller_units(
        self, points: Floats, features: Array | None = None
    ) -> tuple[Floats, Floats]:
        """The coefficients and intercepts of each row of parameters, which cover those features."""
        data = self.problem.data
        shift = data.shift if features is None else data.shift[places_of(features, 0, 1)]
        by_class = points.reshape(len(points), data.n_outputs, len(shift))
        intercepts = by_class[..., 0] - np.einsum("pkj,j->pk", by_class, shift)
        if data.n_outputs == 1:
            return by_class[:, 0, 1:], intercepts[:, 0]
        # Only differences between classes matter. As in scikit-learn, the classes sum to zero.
        with np.errstate(all="ignore"):
            if self._levels_classes:
                by_class = by_class - by_class.mean(axis=1, keepdims=True)
            return by_class[..., 1:], intercepts - intercepts.mean(axis=1, keepdims=True)

    def _coef_and_intercept(self, point: Point) -> tuple[Floats, Any]:
        coefs, intercepts = self.in_caller_units(point.parameters[None])
        # By feature, as prediction reads it.
        return coefs[0].copy("F"), intercepts[0] if intercepts.ndim == 2 else intercepts.item()

    def monitor(self, point: Point) -> StopReason | None:
        iteration, stop_reason = len(self.history.values), self.history(point)
        if self.callback is not None:
            coef, intercept = self._coef_and_intercept(point)
            coef.flags.writeable = False
            answer = self.callback(Iteration(iteration, point.value, coef, intercept))
            if isinstance(answer, bool | np.bool_) and answer:
                return "callback"
        return stop_reason

    def ending(self, result: Result, history: list[float], fits: int = 1) -> dict[str, Any]:
        """The fields that the models of so many fits share, if they have just ended with `result`.

        If it falls short, a warning goes to the public function's caller.
        """
        problem, data = self.problem, self.problem.data
        counted, self._rows_counted = self._rows_counted, data.rows_read
        names = problem.feature_names
        if warning := warning_for(result, data.features.scale, names, len(history) - 1):
            warn(warning, stacklevel=4)
        return {
            "classes": problem.classes,
            "feature_names": names,
            "n_passes": (self._rows_counted - counted) / data.n_rows / fits,
            "converged": result.converged,
            "stop_reason": result.stop_reason,
            "requires_offset": problem.has_offset,
        }

    def model(self, result: Result) -> Model:
        history = self.history.values
        ending = self.ending(result, history)
        return model_of(
            *self._coef_and_intercept(result.point), result.point.value, history, ending
        )


def model_of(
    coef: Floats, intercept: Any, objective: float, history: list[float], ending: dict[str, Any]
) -> Model:
    steps: dict[str, Any] = {"history": np.array(history), "n_iter": len(history) - 1}
    return Model(coef=coef, intercept=intercept, objective=objective, **steps, **ending)
