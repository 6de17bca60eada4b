"""The checked data and options of a fitting function, which may serve many fits."""

import copy

from numpy.typing import ArrayLike

from . import _reading
from ._data.protocol import Data
from ._kernels.penalty import STIFFEST
from ._options import as_count, as_flag, as_number, as_threads
from ._storages import Given, other_storage

Bounds = tuple[ArrayLike | None, ArrayLike | None] | None


class Problem:
    def __init__(
        self,
        given: Given,
        l2: float,
        fit_intercept: bool,
        max_iter: int,
        n_threads: int | None,
        device: str | None = None,
    ) -> None:
        l2, n_threads = as_number("l2", l2, least=0), as_threads(n_threads)
        fit_intercept = as_flag("fit_intercept", fit_intercept)
        self.max_iter = as_count("max_iter", max_iter, least=0)

        storage = other_storage(given.X, device) or _reading
        opened = storage.open_rows(given, fit_intercept, n_threads)
        self.data, self.classes = opened.data, opened.classes
        self.feature_names = opened.feature_names
        self.ridge = min(l2 / self.data.total_weight, STIFFEST)
        self.default_tol = 1e-8 if opened.single_precision else 1e-10
        self.has_offset, self.in_memory = opened.has_offset, storage is _reading

    def on(self, data: Data) -> "Problem":
        """The same problem with other weights on its rows."""
        other = copy.copy(self)
        other.data = data
        return other
