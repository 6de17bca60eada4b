"""A fitted model, and prediction from it."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._data.softmax_table import SoftmaxSweep
from ._inputs import (
    as_parameters,
    as_threads,
    optional_offsets,
    require_aligned,
    require_finite_offsets,
)
from ._kernels.elementwise import probabilities
from ._kernels.softmax import LOG_PROBABILITIES, PROBABILITIES
from ._kernels.sweep import MARGINS, OFFSET_FLAG
from ._reading import named_table, read_matrix
from ._solvers.objective import StopReason
from ._storages import other_storage
from ._types import Array, Floats, MatrixLike, Names, PathLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """A fitted model.

    With two classes, sigmoid(x @ coef + intercept) is the chance of `classes[1]`. With more, `coef`
    has a row and `intercept` an entry for each class, and the chances are their margins' softmax.

    Each prediction method takes rows X, the `offset` that a model fitted with one requires, and
    `n_threads`. Non-finite rows are an error. A data frame's columns are matched to
    `feature_names`, if the model has them.
    """

    coef: Floats
    intercept: Any
    classes: Array
    feature_names: Names | None = None
    objective: float
    history: Floats
    n_iter: int
    n_passes: float
    converged: bool
    stop_reason: StopReason
    requires_offset: bool = False

    def __repr__(self) -> str:
        used: Any = np.atleast_2d(self.coef).any(axis=0)
        features = f"{len(used)} feature{'s' * (len(used) != 1)}"
        if not used.all():
            features += f" ({np.count_nonzero(used)} used)"
        ending = "converged" if self.converged else f"not converged ({self.stop_reason})"
        return (
            f"<Model: {features}{' and an offset' * self.requires_offset}, classes "
            f"{reprlib.repr(self.classes.tolist())}, objective {self.objective:.6g}, {ending} at "
            f"step {self.n_iter}>"
        )

    def save(self, path: PathLike) -> None:
        """Write every field to one file, for `load`. Only a whole file replaces an old one."""
        from ._saving import save

        save(self, path)

    def _predict(
        self,
        X: MatrixLike,
        offset: ArrayLike | None,
        n_threads: int | None,
        mode: int,
        labels: bool = False,
    ) -> Array:
        """The values of a `softmax_sweep` mode or, from the margins, the `labels`."""
        n_threads = as_threads(n_threads)
        if offset is None and self.requires_offset:
            raise ValueError("offset is required: the model was fitted with one. 0 is allowed.")
        if storage := other_storage(X):
            return storage.predict(self, X, offset, n_threads, mode, labels)
        require_aligned(X=X, offset=offset)
        matrix, names = read_matrix(X, n_threads, names=self.feature_names, allow_empty=True)
        table = named_table(matrix, names, n_threads)
        if table.n_features != (fitted := np.shape(self.coef)[-1]):
            raise ValueError(
                f"X has {table.n_features} columns, but the model was fitted on {fitted}."
            )
        coef = np.asarray(self.coef)
        outputs = len(coef) if coef.ndim == 2 else 1
        offsets = optional_offsets(offset, table.n_rows, outputs)
        by_class = not labels and (outputs > 1 or mode != MARGINS)
        shape = (table.n_rows, len(self.classes))[: 1 + by_class]
        result = np.empty(shape, self.classes.dtype if labels else np.float64)

        # Each finishes a run of rows while it is in cache, and says whether it was all finite.
        def two_classes(rows: slice) -> bool:
            margins = table.sweep(MARGINS, parameters, offsets=offsets, rows=rows)
            if mode != MARGINS:
                return probabilities(margins, result[rows].ravel(), mode == LOG_PROBABILITIES) == 0
            result[rows] = self.classes.take((margins >= 0).view(np.uint8)) if labels else margins
            return bool(np.isfinite(margins).all())

        def many_classes(rows: slice) -> bool:
            values = np.empty((rows.stop - rows.start, outputs)) if labels else result[rows]
            finite = softmax.fill(values, rows)[OFFSET_FLAG] == 0
            if labels:
                result[rows] = self.classes.take(values.argmax(axis=1))
            return bool(finite)

        if outputs > 1:
            softmax = SoftmaxSweep(table, mode, (self.intercept, coef), offsets=offsets)
        else:
            parameters = np.concatenate(((self.intercept,), coef), dtype=np.float64)
        if not all(table.map_strata(many_classes if outputs > 1 else two_classes, outputs)):
            table.require_finite()
            as_parameters(coef, self.intercept, fitted)
            require_finite_offsets(offsets)
            raise ValueError("X is too large: its product with the coefficients overflows.")
        return result

    def decision_function(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The margins: the log-odds of `classes[1]`, or a column for each of three or more."""
        return self._predict(X, offset, n_threads, MARGINS)

    def predict_proba(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The probabilities, with a column for each of `classes`."""
        return self._predict(X, offset, n_threads, PROBABILITIES)

    def predict_log_proba(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Floats:
        """The logarithms of the probabilities, finite even where those round to zero."""
        return self._predict(X, offset, n_threads, LOG_PROBABILITIES)

    def predict(
        self, X: MatrixLike, *, offset: ArrayLike | None = None, n_threads: int | None = None
    ) -> Array:
        """Each row's likeliest class. A tie goes to the second of two, or the first of more."""
        return self._predict(X, offset, n_threads, MARGINS, labels=True)
