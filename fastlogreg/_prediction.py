"""Margins, probabilities and labels from a model's parameters."""

from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ._alignment import require_aligned
from ._data.csc import csc_margins, is_csc
from ._data.pieces import Pieces
from ._data.softmax_table import SoftmaxSweep
from ._data.table import NOTHING, Table, part
from ._inputs import as_parameters, optional_offsets, require_finite_offsets
from ._kernels.elementwise import probabilities, softmax_room, softmax_rows
from ._kernels.one_row import likeliest, predict_row
from ._kernels.softmax import LOG_PROBABILITIES
from ._kernels.sweep import MARGINS, OFFSET_FLAG
from ._options import as_threads
from ._reading import named_table, read_matrix
from ._sparse_inputs import as_csr
from ._storages import other_storage
from ._types import Array, Floats, MatrixLike, Names

_NO_COLUMNS = np.empty(0, np.int64)


class Fitted(Protocol):
    """As much of a `Model` as prediction reads."""

    @property
    def coef(self) -> Floats: ...
    @property
    def intercept(self) -> Any: ...
    @property
    def classes(self) -> Array: ...
    @property
    def feature_names(self) -> Names | None: ...
    @property
    def requires_offset(self) -> bool: ...


def result_shape(
    model: Fitted, given: tuple[int, ...], mode: int, labels: bool
) -> tuple[int, tuple[int, ...]]:
    """The margins in a row and the result's shape, for an X of the `given` shape."""
    (n_rows, n_features), own, classes = given, np.shape(model.coef), len(model.classes)
    if n_features != own[-1]:
        raise ValueError(f"X has {n_features} columns, but the model was fitted on {own[-1]}.")
    outputs = own[0] if len(own) == 2 else 1
    if classes != max(2, outputs):
        raise ValueError(f"The model has {classes} classes, but coef is {own}.")
    by_class = not labels and (outputs > 1 or mode != MARGINS)
    return outputs, (n_rows, classes)[: 1 + by_class]


def refuse_non_finite(model: Fitted, table: Any, offsets: Any) -> NoReturn:
    """Name the cause of a margin that is not finite."""
    table.require_finite()
    as_parameters(model.coef, model.intercept, np.shape(model.coef)[-1])
    require_finite_offsets(offsets)
    raise ValueError("X is too large: its product with the coefficients overflows.")


def _labels(classes: Array, margins: Floats) -> Array:
    if margins.ndim == 1:
        return classes.take((margins >= 0).view(np.uint8))
    likeliest(margins, best := np.empty(len(margins), np.int64))
    return classes.take(best)


def _one_row(model: Fitted, X: Any, coef: Array, offsets: Array, mode: int) -> Floats | None:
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
    found[:] = model.intercept
    if len(offsets):
        with np.errstate(all="ignore"):
            found += offsets[0]
    if not predict_row(np.ascontiguousarray(values, np.float64), columns, by_feature, found):
        return None
    if len(found) > 1:
        row = found[None]
        if mode != MARGINS:
            softmax_rows(mode, row, NOTHING, NOTHING, row, softmax_room(len(found)))
        return row
    if mode == MARGINS:
        return found
    probabilities(found, both := np.empty(2), mode == LOG_PROBABILITIES)
    return both[None]


def _fill(
    model: Fitted, coef: Array, mode: int, labels: bool, table: Table, offsets: Array, result: Array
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
            result[rows] = _labels(model.classes, margins)
        return bool(np.isfinite(margins).all())

    def many_classes(rows: slice) -> bool:
        values = np.empty((rows.stop - rows.start, outputs)) if labels else result[rows]
        finite = softmax.fill(values, rows)[OFFSET_FLAG] == 0
        if labels:
            result[rows] = _labels(model.classes, values)
        return bool(finite)

    if outputs > 1:
        softmax = SoftmaxSweep(table, mode, (model.intercept, coef), offsets=offsets)
    else:
        parameters = np.concatenate(((model.intercept,), coef), dtype=np.float64)
    return all(table.map_strata(many_classes if outputs > 1 else two_classes, outputs))


def predict(
    model: Fitted,
    X: MatrixLike,
    offset: ArrayLike | None,
    n_threads: int | None,
    mode: int,
    labels: bool = False,
) -> Array:
    """The values of a `softmax_sweep` mode or, from the margins, the `labels`."""
    n_threads = as_threads(n_threads)
    if offset is None and model.requires_offset:
        raise ValueError("offset is required: the model was fitted with one. 0 is allowed.")
    if storage := other_storage(X):
        return storage.predict(model, X, offset, n_threads, mode, labels)
    if offset is not None:
        require_aligned(X=X, offset=offset)
    matrix, names = read_matrix(
        X, n_threads, names=model.feature_names, allow_empty=True, predicting=True
    )
    coef, n_rows = np.asarray(model.coef), matrix.shape[0]
    outputs, shape = result_shape(model, matrix.shape, mode, labels)
    offsets = optional_offsets(offset, n_rows, outputs)
    if is_csc(matrix):
        margins = csc_margins(matrix, coef, offsets, n_threads) if n_rows > 1 else None
        if margins is None:
            matrix = as_csr(matrix)
        else:  # the rest is the work of a model with no features
            matrix, coef, offsets = np.empty((n_rows, 0)), coef[..., :0], margins
    if n_rows == 1 and (row := _one_row(model, matrix, coef, offsets, mode)) is not None:
        return _labels(model.classes, row) if labels else row
    result = np.empty(shape, model.classes.dtype if labels else np.float64)
    fill = partial(_fill, model, coef, mode, labels)
    if isinstance(matrix, Pieces):

        def fill_run(table: Table, rows: slice) -> bool:
            return fill(table, part(offsets, rows), result[rows])

        if all(matrix.map_runs(fill_run, n_threads, outputs)):
            return result
        matrix = matrix.whole(n_threads)
    if not fill(table := named_table(matrix, names, n_threads), offsets, result):
        refuse_non_finite(model, table, offsets)
    return result
