"""A fitted model, and prediction from it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ._data.table import Table
from ._inputs import (
    as_matrix,
    as_parameters,
    as_threads,
    optional_per_row,
    require_finite_offsets,
)
from ._kernels.elementwise import probabilities
from ._kernels.sweep import MARGINS
from ._solvers.objective import StopReason
from ._types import Array, Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A two-class model, in which sigmoid(x @ coef + intercept) is the chance of `classes[1]`.

    Each prediction method takes rows X, the `offset` that a model fitted with one requires, and
    `n_threads`. Non-finite rows are an error.
    """

    coef: Floats
    intercept: float
    classes: Array
    feature_names: tuple[str, ...] | None = field(default=None, repr=False)
    objective: float
    history: Floats = field(repr=False)
    n_iter: int
    n_passes: float = field(repr=False)
    converged: bool
    stop_reason: StopReason
    requires_offset: bool = field(default=False, repr=False)

    def _map_margins(
        self,
        X: ArrayLike,
        offset: ArrayLike | None,
        n_threads: int | None,
        allocate: Callable[[int], Array],
        finish: Callable[[Floats, Array], bool],
    ) -> Array:
        """`finish(margins, out)` fills a run of the result while its margins are in cache, and
        says whether they were all finite."""
        table = Table(as_matrix(X, allow_empty=True), as_threads(n_threads))
        if table.n_features != len(self.coef):
            raise ValueError(
                f"X has {table.n_features} columns, but the model was fitted on {len(self.coef)}."
            )
        if offset is None and self.requires_offset:
            raise ValueError("offset is required: the model was fitted with one. 0 is allowed.")
        offsets = optional_per_row("offset", offset, table.n_rows)
        parameters = as_parameters(self.coef, self.intercept, table.n_features)
        result = allocate(table.n_rows)

        def run(rows: slice) -> bool:
            return finish(
                table.sweep(MARGINS, parameters, offsets=offsets, rows=rows), result[rows]
            )

        if not all(table.map_strata(run)):
            table.require_finite()
            require_finite_offsets(offsets)
            raise ValueError("X is too large: its product with the coefficients overflows.")
        return result

    def _probabilities(
        self, X: ArrayLike, offset: ArrayLike | None, n_threads: int | None, logarithm: bool
    ) -> Floats:
        def finish(margins: Floats, out: Array) -> bool:
            return probabilities(margins, out.ravel(), logarithm) == 0

        return self._map_margins(X, offset, n_threads, lambda rows: np.empty((rows, 2)), finish)

    def decision_function(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """Each row's margin: the log-odds of `classes[1]`."""

        def finish(margins: Floats, out: Array) -> bool:
            out[:] = margins
            return bool(np.isfinite(margins).all())

        return self._map_margins(X, offset, n_threads, np.empty, finish)

    def predict_proba(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The probabilities, with a column for each of `classes`."""
        return self._probabilities(X, offset, n_threads, False)

    def predict_log_proba(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The logarithms of the probabilities, finite even where those round to zero."""
        return self._probabilities(X, offset, n_threads, True)

    def predict(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Array:
        """Each row's class: `classes[1]` where the margin is zero or more."""

        def finish(margins: Floats, out: Array) -> bool:
            self.classes.take((margins >= 0).view(np.uint8), out=out, mode="clip")
            return bool(np.isfinite(margins).all())

        return self._map_margins(
            X, offset, n_threads, lambda rows: np.empty(rows, self.classes.dtype), finish
        )
