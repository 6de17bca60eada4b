"""A path's models, which keep coefficients only for the features that some of them use."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._model import Model
from ._run import Run, model_of
from ._solvers.lasso.stretch import Stretch
from ._types import Array, Floats


class PathModels(Sequence[Model]):
    """Each is made whole when it is asked for. `values` is by model, `used` feature and class."""

    def __init__(self, run: Run, stretches: Iterable[Stretch], order: Array) -> None:
        """The points come in that `order` of their places."""
        data, pieces, done = run.problem.data, [], 0
        self._is_used, self.used = np.zeros(data.n_features, bool), np.empty(0, np.int64)
        self._endings: dict[int, tuple[list[float], dict[str, Any]]] = {}
        classes = (data.n_outputs,) * (data.n_outputs > 1)
        self.intercepts = np.empty((len(order), *classes))
        for stretch in stretches:
            places, done = order[done : done + len(stretch)], done + len(stretch)
            ending = run.ending(stretch.result, stretch.histories[-1], len(stretch))
            for at, history in zip(places.tolist(), stretch.histories, strict=True):
                self._endings[at] = history, ending
            coefs, self.intercepts[places] = run.in_caller_units(
                stretch.parameters, stretch.features
            )
            pieces.append((places, *self._compressed(coefs.swapaxes(1, -1), stretch.features)))
        self.values = np.zeros((len(order), len(self.used), *classes))
        while pieces:  # each is freed once it is copied
            places, used, values = pieces.pop()
            if used is self.used:
                self.values[places] = values
            else:
                self.values[places[:, None], self.used.searchsorted(used)] = values

    def _compressed(self, values: Floats, features: Array | None) -> tuple[Array, Floats]:
        """Note the features in use, and return some that include them, with their values."""
        if len(self.used) < len(self._is_used):
            is_used = values.any(axis=(0, 2)[: values.ndim - 1])
            self._is_used[slice(None) if features is None else features] |= is_used
            if np.count_nonzero(self._is_used) > len(self.used):
                self.used = np.flatnonzero(self._is_used)
        if features is None:
            return self.used, values[:, self.used]
        kept = self._is_used[features]
        return features[kept], values[:, kept]

    def coefs(self, run: slice) -> Floats:
        """Those models' coefficients, stacked. Each lies by feature, as prediction reads it."""
        values = whole = self.values[run]
        if len(self.used) < len(self._is_used):
            whole = np.zeros((len(values), len(self._is_used), *values.shape[2:]))
            whole[:, self.used] = values
        return whole.swapaxes(1, -1)

    def __len__(self) -> int:
        return len(self._endings)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(at := range(len(self))[index], range):
            return tuple(self[each] for each in at)
        (history, ending), intercept = self._endings[at], self.intercepts[at]
        intercept = intercept.copy() if intercept.ndim else float(intercept)
        return model_of(self.coefs(slice(at, at + 1))[0], intercept, history[-1], history, ending)
