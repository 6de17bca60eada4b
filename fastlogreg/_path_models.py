"""A path's models, which keep coefficients only for the features that some of them use."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._model import Model
from ._types import Floats


class PathModels(Sequence[Model]):
    """Each is made whole when it is asked for. `values` is by model, `used` feature and class."""

    def __init__(self, found: Iterable[tuple[int, Model]], n_features: int) -> None:
        """`found` gives each model with its place, in any order."""
        self._fields, pieces = dict[int, dict[str, Any]](), []
        self._is_used, self.used = np.zeros(n_features, bool), np.empty(0, np.int64)
        for at, model in found:
            coef = model.coef
            if len(self.used) < n_features:
                self._is_used |= coef != 0 if coef.ndim == 1 else coef.any(axis=0)
            if np.count_nonzero(self._is_used) > len(self.used):
                self.used = np.flatnonzero(self._is_used)
            pieces.append((at, self.used, coef.T[self.used]))
            self._fields[at] = vars(model) | {"coef": None}
        self.values = np.zeros((len(pieces), *pieces[-1][2].shape))
        while pieces:  # each is freed once it is copied
            at, used, values = pieces.pop()
            places = slice(None) if used is self.used else self.used.searchsorted(used)
            self.values[at, places] = values
        self.intercepts = np.array([self._fields[at]["intercept"] for at in range(len(self))])

    def coefs(self, run: slice) -> Floats:
        """Those models' coefficients, stacked. Each lies by feature, as prediction reads it."""
        values = whole = self.values[run]
        if len(self.used) < len(self._is_used):
            whole = np.zeros((len(values), len(self._is_used), *values.shape[2:]))
            whole[:, self.used] = values
        return whole.swapaxes(1, -1)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(at := range(len(self))[index], range):
            return tuple(self[each] for each in at)
        return Model(**self._fields[at] | {"coef": self.coefs(slice(at, at + 1))[0]})
