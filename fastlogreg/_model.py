"""A fitted model, and prediction from it."""

import reprlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._alignment import require_aligned
from ._data.csc import csc_margins, is_csc
from ._data.pieces import Pieces
from ._data.softmax_table import SoftmaxSweep
from ._data.table import NOTHING, Table, part
from ._inputs import as_parameters, optional_offsets, require_finite_offsets
from ._kernels.elementwise import probabilities, softmax_rows
from ._kernels.one_row import likeliest, predict_row
from ._kernels.softmax import LOG_PROBABILITIES, PROBABILITIES, TILE
from ._kernels.sweep import MARGINS, OFFSET_FLAG
from ._options import as_threads
from ._reading import named_table, read_matrix
from ._solvers.objective import StopReason
from ._sparse_inputs import as_csr
from ._storages import other_storage
from ._types import Array, Floats, MatrixLike, Names, PathLike

_NO_COLUMNS = np.empty(0, np.int64)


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

    def _labels(self, margins: Floats) -> Array:
        if margins.ndim == 1:
            return self.classes.take((margins >= 0).view(np.uint8))
        likeliest(margins, best := np.empty(len(margins), np.int64))
        return self.classes.take(best)

    def _one_row(self, X: Any, coef: Array, offsets: Array, mode: int) -> Floats | None:
        """The values of a mode. None leaves a bad row to the sweep, which names its fault."""
        if isinstance(X, np.ndarray):
            values, columns = X[0], _NO_COLUMNS
        elif X.dtype == bool:  # repeated entries do not add up
            return None
        else:
            stored = slice(X.indptr[1])
            values, columns = X.data[stored], X.indices[stored].astype(np.int64)
        by_feature = np.ascontiguousarray(coef.T if coef.ndim == 2 else coef[:, None], np.float64)
        found = np.empty(by_feature.shape[1])
        found[:] = self.intercept
        if len(offsets):
            with np.errstate(all="ignore"):
                found += offsets[0]
        if not predict_row(np.ascontiguousarray(values, np.float64), columns, by_feature, found):
            return None
        if len(found) > 1:
            row = found[None]
            if mode != MARGINS:
                softmax_rows(mode, row, NOTHING, NOTHING, row, np.empty((2 * len(found), TILE)))
            return row
        if mode == MARGINS:
            return found
        probabilities(found, both := np.empty(2), mode == LOG_PROBABILITIES)
        return both[None]

    def _fill(
        self, coef: Array, mode: int, labels: bool, table: Table, offsets: Array, result: Array
    ) -> bool:
        """Write those rows' values or labels, and say whether all was finite."""
        outputs = len(coef) if coef.ndim == 2 else 1

        # Each finishes a run of rows while it is in cache.
        def two_classes(rows: slice) -> bool:
            out = None if labels or mode != MARGINS else result[rows]
            margins = table.sweep(MARGINS, parameters, offsets=offsets, rows=rows, out=out)
            if mode != MARGINS:
                return probabilities(margins, result[rows].ravel(), mode == LOG_PROBABILITIES) == 0
            if labels:
                result[rows] = self._labels(margins)
            return bool(np.isfinite(margins).all())

        def many_classes(rows: slice) -> bool:
            values = np.empty((rows.stop - rows.start, outputs)) if labels else result[rows]
            finite = softmax.fill(values, rows)[OFFSET_FLAG] == 0
            if labels:
                result[rows] = self._labels(values)
            return bool(finite)

        if outputs > 1:
            softmax = SoftmaxSweep(table, mode, (self.intercept, coef), offsets=offsets)
        else:
            parameters = np.concatenate(((self.intercept,), coef), dtype=np.float64)
        return all(table.map_strata(many_classes if outputs > 1 else two_classes, outputs))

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
        if offset is not None:
            require_aligned(X=X, offset=offset)
        matrix, names = read_matrix(
            X, n_threads, names=self.feature_names, allow_empty=True, predicting=True
        )
        coef, (n_rows, n_features) = np.asarray(self.coef), matrix.shape
        if n_features != (fitted := coef.shape[-1]):
            raise ValueError(f"X has {n_features} columns, but the model was fitted on {fitted}.")
        outputs = len(coef) if coef.ndim == 2 else 1
        if len(self.classes) != max(2, outputs):
            raise ValueError(
                f"The model has {len(self.classes)} classes, but coef is {coef.shape}."
            )
        offsets = optional_offsets(offset, n_rows, outputs)
        if is_csc(matrix):
            margins = csc_margins(matrix, coef, offsets, n_threads) if n_rows > 1 else None
            if margins is None:
                matrix = as_csr(matrix)
            else:  # the rest is the work of a model with no features
                matrix, coef, offsets = np.empty((n_rows, 0)), coef[..., :0], margins
        if n_rows == 1 and (row := self._one_row(matrix, coef, offsets, mode)) is not None:
            return self._labels(row) if labels else row
        by_class = not labels and (outputs > 1 or mode != MARGINS)
        shape = (n_rows, len(self.classes))[: 1 + by_class]
        result = np.empty(shape, self.classes.dtype if labels else np.float64)
        fill = partial(self._fill, coef, mode, labels)
        if isinstance(matrix, Pieces):

            def fill_run(table: Table, rows: slice) -> bool:
                return fill(table, part(offsets, rows), result[rows])

            if all(matrix.map_runs(fill_run, n_threads, outputs)):
                return result
            matrix = matrix.whole(n_threads)
        if not fill(table := named_table(matrix, names, n_threads), offsets, result):
            table.require_finite()
            as_parameters(self.coef, self.intercept, fitted)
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
