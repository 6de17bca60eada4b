"""What every fitting function does before and after its solver."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _reading
from ._data.protocol import Data
from ._inputs import as_parameters
from ._kernels.penalty import STIFFEST
from ._kernels.vectors import dot
from ._model import Model
from ._options import as_count, as_flag, as_number, as_threads
from ._solvers.objective import Point, Result, StopReason
from ._storages import Given, other_storage
from ._types import Floats
from ._warnings import warn, warning_for


@dataclass(frozen=True, eq=False)
class Iteration:
    """One entry of a fit's history, as its `callback` receives it."""

    iteration: int
    objective: float
    coef: Floats
    intercept: Any  # a float for two classes, else one for each


Bounds = tuple[ArrayLike | None, ArrayLike | None] | None
Init = Model | tuple[ArrayLike, ArrayLike] | None
Callback = Callable[[Iteration], object] | None


class Problem:
    def __init__(
        self,
        given: Given,
        l2: float,
        fit_intercept: bool,
        max_iter: int,
        callback: Callback,
        n_threads: int | None,
        device: str | None = None,
    ) -> None:
        l2, n_threads = as_number("l2", l2, least=0), as_threads(n_threads)
        fit_intercept = as_flag("fit_intercept", fit_intercept)
        self.max_iter = as_count("max_iter", max_iter, least=0)
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be callable, not {type(callback).__name__}.")
        storage = other_storage(given.X, device) or _reading
        opened = storage.open_rows(given, fit_intercept, n_threads)
        self.data, self.classes = opened.data, opened.classes
        self.feature_names = opened.feature_names
        self.ridge = min(l2 / self.data.total_weight, STIFFEST)
        self.default_tol = 1e-8 if opened.single_precision else 1e-10
        self.callback, self._has_offset = callback, opened.has_offset
        self.history: list[float] = []
        self._rows_counted = 0
        self.in_memory = storage is _reading
        self.on_step: Callable[[], None] | None = None
        # Whether the penalty is least where each column's classes sum to zero, as a ridge is.
        self.levels_classes = True
        # Solvers run with NumPy's warnings off, and the callback must not.
        self._caller_errors = np.geterr()

    def on(self, data: Data) -> "Problem":
        """The same problem with other weights on its rows."""
        other = copy.copy(self)
        other.data, other.history, other._rows_counted = data, [], 0
        return other

    def start(self, init: Init, *, fold_constants: bool = True) -> Floats | None:
        """`init` in the solver's coordinates."""
        if init is None:
            return None
        if isinstance(init, Model):
            coef, theirs, ours = init.coef, init.feature_names, self.feature_names
            if theirs and ours and theirs != ours and set(theirs) == set(ours):
                places = {name: at for at, name in enumerate(theirs)}
                coef = coef[..., [places[name] for name in ours]]
            init = coef, init.intercept
        if not isinstance(init, tuple | list) or len(init) != 2:
            raise TypeError("init must be a Model or a pair (coef, intercept).")
        data = self.data
        parameters = as_parameters(
            init[0], init[1], data.n_features, ("init's coef", "init's intercept")
        )
        if (given := len(parameters) if parameters.ndim == 2 else 1) != data.n_outputs:
            wanted = (data.n_outputs, data.n_features)[data.n_outputs == 1 :]
            raise ValueError(
                f"init's coef has {given} rows, but {len(self.classes)} classes need the shape "
                f"{wanted}."
            )
        parameters = parameters.reshape(given, -1)
        parameters[:, 0] += (parameters * data.shift).sum(axis=1)
        parameters[:, 0] *= data.fit_intercept
        if fold_constants:
            # No centred step moves a constant column's coefficient: the intercept takes it over.
            constant = data.features.scale == 0
            parameters[:, 0] += (parameters * data.features.center * constant).sum(axis=1)
            parameters[:, constant] = 0.0
            if given > 1 and self.levels_classes:
                parameters -= parameters.mean(axis=0)
        return parameters.ravel()

    def _in_caller_units(self, parameters: Floats) -> tuple[Floats, Any]:
        shift = self.data.shift
        if self.data.n_outputs == 1:
            return parameters[1:].copy(), float(parameters[0] - dot(shift, parameters))
        by_class = parameters.reshape(-1, len(shift))
        # Only differences between classes matter. As in scikit-learn, the classes sum to zero.
        with np.errstate(all="ignore"):
            if self.levels_classes:
                by_class = by_class - by_class.mean(axis=0)
            intercepts = by_class[:, 0] - (by_class * shift).sum(axis=1)
            # By feature, as prediction reads it.
            return by_class[:, 1:].copy("F"), intercepts - intercepts.mean()

    def monitor(self, point: Point) -> StopReason | None:
        iteration = len(self.history)
        self.history.append(point.value)
        if self.on_step is not None:
            self.on_step()
        if self.callback is not None:
            coef, intercept = self._in_caller_units(point.parameters)
            coef.flags.writeable = False
            with np.errstate(**self._caller_errors):
                answer = self.callback(Iteration(iteration, point.value, coef, intercept))
            if isinstance(answer, bool | np.bool_) and answer:
                return "callback"
        return "max_iter" if iteration >= self.max_iter else None

    def model(self, result: Result) -> Model:
        """End a fit, and make ready for another.

        If it falls short, a warning goes to the public function's caller.
        """
        history, self.history = self.history, []
        counted, self._rows_counted = self._rows_counted, self.data.rows_read
        n_iter = len(history) - 1
        if warning := warning_for(result, self.data.features.scale, self.feature_names, n_iter):
            warn(warning, stacklevel=3)
        coef, intercept = self._in_caller_units(result.point.parameters)
        return Model(
            coef=coef,
            intercept=intercept,
            classes=self.classes,
            feature_names=self.feature_names,
            objective=result.point.value,
            history=np.array(history),
            n_iter=n_iter,
            n_passes=(self._rows_counted - counted) / self.data.n_rows,
            converged=result.converged,
            stop_reason=result.stop_reason,
            requires_offset=self._has_offset,
        )
